"""Probe results on disk, each under a hash of all that it was computed from."""

from pathlib import Path

import pandas as pd

from mechground.core.files import atomic

FORMAT = 1


def write_table(path: Path, table: pd.DataFrame) -> None:
    """`table.attrs` is stored with it."""
    table.attrs["format"] = FORMAT
    with atomic(path) as new:
        table.to_parquet(new, index=False)


def cached_path(results: Path, probe: str, key: str) -> Path:
    return results / "cache" / f"{probe}-{key}.parquet"


def read_cached(path: Path) -> pd.DataFrame | None:
    """None if the table is absent or unreadable: it can always be computed again."""
    try:
        table = pd.read_parquet(path)
    except (OSError, ValueError):
        return None
    return table if table.attrs.get("format") == FORMAT else None
