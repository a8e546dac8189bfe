"""A run's `results/*.parquet`: its own report's tables, as a view of the store for users."""

import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from mechground.core.damage import stored_attrs
from mechground.core.files import clear_partials, plain
from mechground.core.outputs import has_ledger, replacing, require_safe_output, written_files
from mechground.older.results import set_aside, tables_without_ledger
from mechground.series import layout
from mechground.series.record import Record
from mechground.series.store import write_table

_KIND = "tables"


def _unlisted(results: Path, names: Collection[str]) -> list[Path]:
    return [] if has_ledger(results, _KIND) else tables_without_ledger(results, names)


def require_our_tables(results: Path, names: Collection[str]) -> None:
    """Refuse, before any work is done, if one of these tables would replace a user's file."""
    files = {f"{name}.parquet" for name in names} - {f.name for f in _unlisted(results, names)}
    require_safe_output(results, _KIND, sheets=sorted(files))


def export_tables(results: Path, tables: Mapping[str, pd.DataFrame], record: Record) -> None:
    """Replace our tables in `results`. Those of other probes stay if they fit the same record."""
    settings = plain(next(iter(tables.values())).attrs["settings"])
    with replacing(results, _KIND) as new:
        for file in _unlisted(results, tables):
            set_aside(file)
        for file in written_files(results, _KIND):
            attrs = stored_attrs(file)
            if attrs.get("settings") == settings and record.agrees_with(attrs["record"]):
                shutil.copy(file, new)
        for name, table in tables.items():
            write_table(new / f"{name}.parquet", table)
    clear_partials(results / layout.STORE, others_write=True)
