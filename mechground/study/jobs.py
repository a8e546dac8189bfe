"""The pieces of work that a worker does for a cell, and the record of how far each cell is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.pipeline.reporting import Entry, report_on
from mechground.pipeline.request import Request
from mechground.probes.probe import Probe
from mechground.report.results import Results
from mechground.series import layout
from mechground.series.discarding import discard_probed_weights, require_discardable
from mechground.series.run import open_run
from mechground.series.store import Store
from mechground.study.plan import Cell
from mechground.study.status import StatusFile, stored_results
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
    def _store(self) -> Store:
        return Store(self.run / layout.RESULTS / layout.STORE)

    @cached_property
    def request(self) -> Request:
        """The probes are named, so that a seed with no gain still has every table of its group."""
        probes = self.cell.request.probes or ["default"]
        options: dict[str, Any] = {"annotations": self.annotations, "custom": self.custom}
        return replace(self.cell.request, probes=probes, **options)

    @cached_property
    def _status_file(self) -> StatusFile:
        recipe = self.cell.resolved
        words = Path(recipe.stimuli)
        asked = digest(
            self.request.key(),
            recipe.model_dump(mode="json", exclude={"stimuli"}),
            words if words.is_absolute() and words.is_file() else recipe.stimuli,
        )
        return StatusFile(self.out / "status" / f"{self.cell.name}.json", asked)

    def status(self) -> dict[str, Any]:
        """As the status file has it, but a job whose tables have left the store is to do again."""
        status = self._status_file.read()
        entries = (e for by_step in status.get("entries", {}).values() for e in by_step.values())
        return status if all(map(self._store.has, entries)) else {}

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
            self._status_file.write_error(reason)

    def results(self, status: dict[str, Any]) -> Results:
        request = replace(self.request, annotations=None)  # a study's page draws no boxes
        return stored_results(status, open_run(self.run), request, self._store)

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
        self.request.sweep(open_run(self.run), self.run / layout.REPORT, device).store_step(step)

    def report(self, device: str) -> None:
        run, named = open_run(self.run), {"ckpt_dir": self.run}
        if self.discard_weights:
            require_discardable(run, ())
        report = report_on([Entry(run)], self.request, self.run / layout.REPORT, device, named)
        [results] = report.results
        # Seeds are pooled checkpoint by checkpoint, so a run with a gap cannot take part.
        if lost := set(run.manifest["recipe"]["checkpoints"]) - set(results.steps):
            raise MechgroundError(
                f"{self.run}: step {min(lost)} cannot be read. Delete the run to train it again."
            )
        if self.discard_weights:
            discard_probed_weights(run, results.stored_steps(), device)
        self._status_file.write_results(results, data=run.manifest["data"]["hash"])
