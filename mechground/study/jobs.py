"""The pieces of work that a worker does for a cell, and the record of how far each cell is."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.files import write_json
from mechground.core.hashing import digest
from mechground.core.text import read_json
from mechground.corpus.kinds import has_images
from mechground.pipeline.reporting import make_report
from mechground.probes.catalogue import select_probes
from mechground.probes.sweep import Sweep
from mechground.series import layout
from mechground.series.run import open_run
from mechground.study.plan import Cell
from mechground.training.start import train


@dataclass(frozen=True)
class Job:
    cell: Cell
    out: Path  # the study's folder
    annotations: Path | None
    discard_weights: bool = False

    @property
    def run(self) -> Path:
        return self.out / "runs" / self.cell.name

    @property
    def _record(self) -> Path:
        return self.out / "status" / f"{self.cell.name}.json"

    def _stamp(self) -> str:
        """Of what was asked, and of the files that answer it."""
        cell, stimuli = self.cell, Path(self.cell.resolved.stimuli)
        files = [*self.run.glob("checkpoints/*/*.safetensors"), *self.run.glob("results/*.parquet")]
        files += [*self.run.glob("report/index.html"), *filter(None, [self.annotations])]
        files += filter(Path.is_absolute, [Path(cell.norms or "")])
        return digest(
            cell.resolved.model_dump(mode="json", exclude={"stimuli"}),
            stimuli if stimuli.is_absolute() and stimuli.is_file() else str(stimuli),
            [
                (t.name, t.version)
                for p in select_probes(cell.probes, [], ["tagged", "pictures"])
                for t in p.tables
            ],
            [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)],
            *([cell.norms, cell.norms_language] if cell.norms else []),
        )

    def status(self) -> dict[str, Any]:
        """`tables` and `data` if it is done and still current; `error` if it failed; else empty."""
        try:
            record = read_json(self._record)
        except MechgroundError:
            return {}
        return record if "error" in record or record.get("stamp") == self._stamp() else {}

    def is_done(self, data_hash: str | None) -> bool:
        if self.status().get("data") != data_hash:
            return False
        earlier = open_run(self.run).checkpoints[:-1] if self.discard_weights else []
        return all(checkpoint.discarded for checkpoint in earlier)

    def fail(self, reason: str) -> None:
        write_json(self._record, {"error": reason})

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
        run = open_run(self.run)
        stimuli = run.stimuli(annotations=self.annotations, device=device)
        probes = select_probes(
            self.cell.probes, [], ["tagged", *["pictures"] * has_images(run.kind)]
        )
        Sweep(run, stimuli, run.settings, probes, self.run / layout.RESULTS, device).cache_step(
            step
        )

    def report(self, device: str) -> None:
        summary = make_report(
            self.run,
            probes=self.cell.probes,
            annotations=self.annotations,
            device=device,
            norms=self.cell.norms,
            norms_language=self.cell.norms_language,
            discard_weights=self.discard_weights,
        ).summary
        run = open_run(self.run)
        # Seeds are pooled checkpoint by checkpoint, so a run with a gap cannot take part.
        if lost := set(run.manifest["recipe"]["checkpoints"]) - {
            c["step"] for c in summary["checkpoints"]
        }:
            raise MechgroundError(
                f"{self.run}: step {min(lost)} cannot be read. Delete the run to train it again."
            )
        done = {"tables": list(summary["prompts"]), "data": run.manifest["data"]["hash"]}
        write_json(self._record, done | {"stamp": self._stamp()})
