"""The pieces of work that a worker does for a cell, and the record of how far each cell is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from mechground.core.errors import MechgroundError
from mechground.core.files import write_json
from mechground.core.hashing import digest
from mechground.core.text import read_json
from mechground.pipeline.reporting import make_report
from mechground.pipeline.request import Request
from mechground.probes.catalogue import select_probes
from mechground.probes.probe import Probe
from mechground.report.results import Results
from mechground.series import layout
from mechground.series.record import Record
from mechground.series.run import open_run
from mechground.series.store import Store, StoredTables
from mechground.stimuli.base import Trait
from mechground.study.plan import Cell
from mechground.training.start import train


@dataclass(frozen=True)
class Job:
    cell: Cell
    out: Path  # the study's folder
    annotations: Path | None
    discard_weights: bool = False
    custom: Sequence[Probe] = ()

    @property
    def run(self) -> Path:
        return self.out / "runs" / self.cell.name

    @property
    def _record(self) -> Path:
        return self.out / "status" / f"{self.cell.name}.json"

    @property
    def _store(self) -> Store:
        return Store(self.run / layout.RESULTS / layout.STORE)

    @cached_property
    def _asked(self) -> str:
        """A hash of all that the cell asks for. Files count by their content."""
        cell = self.cell
        named = [cell.resolved.stimuli, cell.norms, cell.reference_frames, self.annotations]
        files = [Path(n) if n and Path(n).is_absolute() and Path(n).is_file() else n for n in named]
        tables = select_probes(cell.probes, self.custom, get_args(Trait)).tables
        return digest(
            cell.resolved.model_dump(mode="json", exclude={"stimuli"}),
            [cell.norms_language, cell.condition, [(t.name, t.version) for t in tables]],
            *files,
        )

    def status(self) -> dict[str, Any]:
        """It has `entries` if the job is done and the store has them, and `error` if it failed."""
        try:
            status = read_json(self._record)
        except MechgroundError:
            return {}
        if "error" in status:
            return status
        entries = (e for by_step in status.get("entries", {}).values() for e in by_step.values())
        return (
            status
            if status.get("asked") == self._asked and all(map(self._store.has, entries))
            else {}
        )

    def is_done(self, data_hash: str | None) -> bool:
        status = self.status()
        if "entries" not in status or status["data"] != data_hash:
            return False
        views = [f"{layout.RESULTS}/{name}.parquet" for name in status["entries"]]
        earlier = open_run(self.run).checkpoints[:-1] if self.discard_weights else []
        written = all(
            (self.run / name).is_file() for name in (*views, f"{layout.REPORT}/index.html")
        )
        return written and all(checkpoint.discarded for checkpoint in earlier)

    def fail(self, reason: str) -> None:
        """Results that still answer the cell stay in the study."""
        if "entries" not in self.status():
            write_json(self._record, {"error": reason})

    def results(self, status: Mapping[str, Any]) -> Results:
        """Of a job that is done, as the store has them."""
        run = open_run(self.run)
        entries = {
            name: {int(step): entry for step, entry in by_step.items()}
            for name, by_step in status["entries"].items()
        }
        stimuli = run.stimuli()
        return Results(
            run,
            stimuli.in_condition(self.cell.condition) if self.cell.condition else stimuli,
            run.settings,
            Record(**status["record"]),
            [checkpoint["step"] for checkpoint in status["record"]["checkpoints"]],
            StoredTables(self._store, entries, self.cell.seed),
            entries,
            status["model"],
            notes=status["notes"],
        )

    def train(self, data: Path, device: str) -> list[int]:
        cell = self.cell
        run = train(
            data,
            self.run,
            recipe=cell.recipe,
            arch=cell.arch,
            seed=cell.seed,
            overrides=cell.overrides,
            device=device,
        )
        run.stimuli(annotations=self.annotations, device=device)  # encodes pictures once, for all
        return run.steps

    def probe(self, step: int, device: str) -> None:
        request = Request(
            annotations=self.annotations,
            condition=self.cell.condition,
            reference_frames=self.cell.reference_frames,
            probes=self.cell.probes,
            custom=self.custom,
        )
        request.sweep(open_run(self.run), self.run / layout.REPORT, device).store_step(step)

    def report(self, device: str) -> None:
        [results] = make_report(
            self.run,
            out=self.run / layout.REPORT,
            probes=self.cell.probes,
            custom=self.custom,
            condition=self.cell.condition,
            reference_frames=self.cell.reference_frames,
            annotations=self.annotations,
            device=device,
            norms=self.cell.norms,
            norms_language=self.cell.norms_language,
            discard_weights=self.discard_weights,
        ).results
        manifest = results.run.manifest
        # Seeds are pooled checkpoint by checkpoint, so a run with a gap cannot take part.
        if lost := set(manifest["recipe"]["checkpoints"]) - set(results.steps):
            raise MechgroundError(
                f"{self.run}: step {min(lost)} cannot be read. Delete the run to train it again."
            )
        status = {
            "asked": self._asked,
            "data": manifest["data"]["hash"],
            "entries": results.entries,
        }
        found = {"record": results.record.as_json(), "model": results.model, "notes": results.notes}
        write_json(self._record, status | found)
