"""What a sweep found in one series."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mechground.core.privacy import without_paths
from mechground.core.progress import log
from mechground.series.base import Series
from mechground.series.record import Record
from mechground.series.settings import ProbeSettings
from mechground.stimuli.base import Stimuli


@dataclass(eq=False)
class Results:
    run: Series
    stimuli: Stimuli
    settings: ProbeSettings
    record: Record
    steps: list[int]  # of the checkpoints that could be read
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # each with `step` and `seed`
    # Where the store has each table's steps. A subject in memory is never stored.
    entries: dict[str, dict[int, str]] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # table: reason
    notes: list[str] = field(default_factory=list)
    is_partial: bool = False  # the sweep is still running, and will log the notes at its end

    @property
    def seed(self) -> int | None:
        return self.run.manifest.get("seed")

    def note(self, message: str) -> None:
        """The terminal gets the whole message, and the page gets it without its paths."""
        if (public := without_paths(message)) not in self.notes:
            self.notes.append(public)
            if not self.is_partial:
                log.warning("%s", message)

    def stored_steps(self) -> set[int]:
        return {step for by_step in self.entries.values() for step in by_step}

    def table(self, name: str, last: bool = False) -> pd.DataFrame:
        table = self.tables[name]
        return table[table["step"] == self.steps[-1]] if last else table

    def exported(self) -> dict[str, pd.DataFrame]:
        """The tables for `results/`, each with what it was computed from."""
        tables = {name: table.copy(deep=False) for name, table in self.tables.items()}
        for table in tables.values():
            table.attrs = {
                "stimuli": self.stimuli.name,
                "settings": self.settings.model_dump(),
                "model": self.model,
                "record": self.record.as_json(),
            }
        return tables
