"""A study's note of how far one job is, from which its results are read back without a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.files import write_json
from mechground.core.privacy import without_paths
from mechground.core.text import read_json
from mechground.pipeline.request import Request
from mechground.report.results import Results
from mechground.series.base import Series
from mechground.series.record import Record
from mechground.series.settings import ProbeSettings
from mechground.series.store import Store, StoredTables

_COPIED = ("steps", "model", "skipped", "notes")  # fields of Results that JSON holds as they are


@dataclass(frozen=True)
class StatusFile:
    path: Path
    asked: str  # a hash of all that the job is asked for

    def read(self) -> dict[str, Any]:
        """It has `entries` if the job is done, `error` if it failed, and nothing if it is to do."""
        try:
            status = read_json(self.path)
        except MechgroundError:
            return {}
        return status if status.get("asked") == self.asked else {}

    def write_results(self, results: Results, **more: Any) -> None:
        status = {"asked": self.asked, "entries": results.entries, **more}
        status |= {"record": results.record.as_json(), "settings": results.settings.model_dump()}
        write_json(self.path, status | {name: getattr(results, name) for name in _COPIED})

    def write_error(self, reason: str) -> None:
        write_json(self.path, {"asked": self.asked, "error": without_paths(reason)})


def stored_results(
    status: dict[str, Any], series: Series, request: Request, store: Store
) -> Results:
    """The results of a job that is done. Each table is read from the store when it is needed."""
    settings = ProbeSettings(**status["settings"])
    entries = {
        name: {int(step): entry for step, entry in by_step.items()}
        for name, by_step in status["entries"].items()
    }
    return Results(
        series,
        request.stimuli_for(series, settings, store, "cpu"),
        settings,
        Record(**status["record"]),
        tables=StoredTables(store, entries, series.manifest.get("seed")),
        entries=entries,
        **{name: status[name] for name in _COPIED},
    )
