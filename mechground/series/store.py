"""The one store of results: a table for each probe and checkpoint, under a key of its content.

The store only grows. Pages, studies and `results/*.parquet` are views of it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from mechground.core.damage import is_whole
from mechground.core.errors import MechgroundError
from mechground.core.files import atomic
from mechground.older.results import upgraded
from mechground.series import layout
from mechground.series.base import Series

FORMAT = 1

Entries = Mapping[str, Mapping[int, str]]  # by table and step, the name of an entry


def write_table(path: Path, table: pd.DataFrame) -> None:
    """`table.attrs` is stored with it."""
    table.attrs["format"] = FORMAT
    with atomic(path) as new:
        table.to_parquet(new, index=False)


def joined_steps(parts: Mapping[int, pd.DataFrame], seed: int | None) -> pd.DataFrame:
    """One table from each step's, with the columns `step` and `seed`."""
    stamped = [parts[step].assign(step=step, seed=seed) for step in sorted(parts)]
    for part in stamped:
        part.attrs = {}
    return pd.concat(stamped, ignore_index=True)


@dataclass(frozen=True)
class Store:
    folder: Path
    archive: Path | None = None  # a read-only run's own store, which is read but never written

    def _whole_file(self, entry: str) -> Path | None:
        files = (folder / f"{entry}.parquet" for folder in (self.folder, self.archive) if folder)
        return next(filter(is_whole, files), None)

    def has(self, entry: str) -> bool:
        return self._whole_file(entry) is not None

    def get(self, entry: str) -> pd.DataFrame | None:
        """None if the entry is absent or unreadable, so that it is computed again."""
        try:
            if (file := self._whole_file(entry)) is None:
                return None
            table = pd.read_parquet(file)
        except (OSError, ValueError):
            return None
        if table.attrs.get("format") != FORMAT:
            return None
        return upgraded(entry.rpartition("-")[0], table)

    def put(self, entry: str, table: pd.DataFrame) -> None:
        write_table(self.folder / f"{entry}.parquet", table)


def store_of(series: Series, out: Path) -> Store:
    """The store beside a series' checkpoints, or else in the report's folder `out`."""
    if results := series.writable_results():
        return Store(results / layout.STORE)
    archive = series.results_folder()
    return Store(out / layout.RESULTS / layout.STORE, archive and archive / layout.STORE)


class StoredTables(Mapping[str, pd.DataFrame]):
    """One series' tables, each read when it is asked for. A study's would not fit in memory."""

    def __init__(self, store: Store, entries: Entries, seed: int | None) -> None:
        self.store, self.entries, self.seed = store, entries, seed

    def __getitem__(self, name: str) -> pd.DataFrame:
        parts = {}
        for step, entry in self.entries[name].items():
            if (part := self.store.get(entry)) is None:
                raise MechgroundError(f"{self.store.folder}: {entry} is damaged. Delete it.")
            parts[step] = part
        return joined_steps(parts, self.seed)

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)
