"""Progress and warnings. Both go to standard error, so that standard output holds results only."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from tqdm.auto import tqdm
from tqdm.std import tqdm as plain_tqdm

log = logging.getLogger("mechground")
_job_bar = ContextVar[Any]("job_bar", default=None)


class _PartOfAJob(plain_tqdm):
    """It shows itself as a few words in the job's bar, so that there is only one bar."""

    def display(self, *_: Any, **__: Any) -> None:
        if (job := _job_bar.get()) is not None:
            job.set_postfix_str(f"{self.desc} {self.n:,}/{self.total:,}", refresh=False)
            job.update(0)


class _Job(tqdm):
    """It counts estimated seconds, and corrects them by the pace of the parts that are done."""

    done, seconds_when_done = 0.0, 0.0

    @property
    def format_dict(self) -> dict[str, Any]:
        values = super().format_dict
        if self.n != self.done:
            self.done, self.seconds_when_done = self.n, values["elapsed"]
        pace = self.seconds_when_done / self.done if self.done else 1
        left = max(0, self.total * pace - values["elapsed"])
        return values | {"left": self.format_interval(left)}


def progress(
    label: str, total: float, unit: str, initial: int = 0, transient: bool = False, bar: Any = tqdm
) -> tqdm:
    """A progress bar that stays hidden for quick work and updates rarely in a log file."""
    if _job_bar.get() is not None:
        return _PartOfAJob(desc=label, total=total, initial=initial, delay=1, file=io.StringIO())
    return bar(
        desc=label,
        total=total,
        unit=unit,
        initial=initial,
        disable=log.level > logging.WARNING,
        leave=not transient,
        delay=1 if sys.stderr.isatty() or not transient else 60,
        mininterval=0.2 if sys.stderr.isatty() else 15.0,
        maxinterval=60,
    )


@contextmanager
def job_progress(label: str, seconds: float) -> Iterator[tqdm]:
    """The one bar of a long job, which shows the time left, given an estimate of the whole."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} so far, about {left} left{postfix}"
    with progress(label, seconds, "", bar=partial(_Job, bar_format=layout, miniters=0)) as bar:
        token = _job_bar.set(bar)
        try:
            yield bar
        finally:
            _job_bar.reset(token)


def spelled_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def listing(names: list[str], most: int = 20) -> str:
    """Names for a message, cut short after `most`."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
