"""Progress and warnings. Both go to standard error, so that standard output holds results only."""

import logging
import sys

from tqdm.auto import tqdm

log = logging.getLogger("mechground")


def progress(label: str, total: int, unit: str, initial: int = 0, transient: bool = False) -> tqdm:
    """A progress bar that stays hidden for quick work and updates rarely in a log file."""
    interval = 0.2 if sys.stderr.isatty() else 15.0
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        initial=initial,
        disable=log.level > logging.WARNING,
        leave=not transient,
        delay=1 if sys.stderr.isatty() or not transient else 60,
        mininterval=interval,
        maxinterval=60,
    )


def spelled_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def listing(names: list[str], most: int = 20) -> str:
    """Names for a message, cut short after `most`."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
