"""Probe results on disk, each under a hash of all that it was computed from."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import parquet

from mechground.core.errors import MechgroundError
from mechground.core.files import atomic, clear_partials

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


def _attrs(path: Path) -> dict[str, Any] | None:
    """What was stored with a table, without reading it. None if it is no Parquet file."""
    try:
        return json.loads((parquet.read_schema(path).metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    except (OSError, ValueError):
        return None


def require_our_tables(results: Path, names: Iterable[str], in_a_run: bool) -> None:
    """In a run folder, a file that cannot be read is taken for a damaged table of ours."""
    for file in filter(Path.exists, (results / f"{name}.parquet" for name in names)):
        attrs = _attrs(file)
        if not (in_a_run and file.is_file() if attrs is None else "settings" in attrs):
            raise MechgroundError(
                f"{file} would be overwritten, and mechground did not write it. Move it away."
            )


def write_tables(results: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Our earlier tables on other stimuli go, so that none is taken for a result on these."""
    stimuli = {table.attrs["stimuli"] for table in tables.values()}
    for file in results.glob("*.parquet"):
        attrs = _attrs(file) or {}
        if stimuli and {"format", "settings"} <= attrs.keys() and attrs["stimuli"] not in stimuli:
            file.unlink(missing_ok=True)
    for name, table in tables.items():
        write_table(results / f"{name}.parquet", table)
    for folder in (results, results / "cache"):
        clear_partials(folder, others_write=True)
