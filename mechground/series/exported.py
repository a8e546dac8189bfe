"""A run's `results/*.parquet`: its own report's tables, as a view of the store for users."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import parquet

from mechground.core.errors import MechgroundError
from mechground.core.files import clear_partials
from mechground.older.results import set_aside
from mechground.series import layout
from mechground.series.record import Record
from mechground.series.store import write_table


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


def export_tables(results: Path, tables: Mapping[str, pd.DataFrame], record: Record) -> None:
    """Our tables of another record go, so that the folder never mixes two. The store has them."""
    for file in results.glob("*.parquet") if tables else ():
        attrs = _attrs(file) or {}
        if not {"format", "settings"} <= attrs.keys():
            continue
        if "record" not in attrs:
            set_aside(file)
        elif not record.agrees_with(attrs["record"]):
            file.unlink(missing_ok=True)
    for name, table in tables.items():
        write_table(results / f"{name}.parquet", table)
    for folder in (results, results / layout.STORE):
        clear_partials(folder, others_write=True)
