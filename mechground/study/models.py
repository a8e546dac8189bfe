"""A study of pretrained models. Each is one job, and the page is that of `report --model …`."""

import re
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mechground.core.errors import MechgroundError, first_line
from mechground.core.files import write_json
from mechground.core.hashing import digest
from mechground.core.progress import log, progress, spelled_bytes
from mechground.core.text import read_json
from mechground.pipeline.reporting import measured
from mechground.pipeline.request import Request, store_of
from mechground.pipeline.sizing import (
    announce_needs,
    core_seconds,
    largest_of,
    needs_of_series,
)
from mechground.probes.catalogue import select_probes
from mechground.probes.costs import in_words
from mechground.probes.probe import Probe
from mechground.probes.sweep import chosen_checkpoints
from mechground.report.group import Group
from mechground.report.page import write_report
from mechground.report.rendering import Report
from mechground.report.results import Results
from mechground.series.base import Series
from mechground.series.opening import open_model
from mechground.series.record import Record
from mechground.series.settings import ProbeSettings
from mechground.series.store import StoredTables
from mechground.study.executors import Submit
from mechground.study.model_plan import ModelCell


@dataclass(frozen=True, eq=False)
class ModelJob:
    cell: ModelCell
    request: Request
    out: Path

    @property
    def file_name(self) -> str:
        return re.sub(r"[^\w.-]+", "_", self.cell.label)

    @property
    def _record(self) -> Path:
        return self.out / "status" / f"{self.file_name}.json"

    @cached_property
    def _asked(self) -> str:
        """A hash of all that the cell asks for. Files count by their content."""
        request = self.request
        named = [str(name) for name in (request.stimuli, request.reference_frames)]
        tables = select_probes(request.probes, request.custom).tables
        return digest(
            [self.cell.model, request.chat, request.condition, request.budget_parameters],
            [dict(request.overrides), [(table.name, table.version) for table in tables]],
            *(
                Path(name) if Path(name).is_absolute() and Path(name).is_file() else name
                for name in named
            ),
        )

    def status(self) -> dict[str, Any]:
        """It has `entries` if the job is done, and `error` if it failed."""
        status = read_json(self._record) if self._record.is_file() else {}
        return status if status.get("asked") == self._asked else {}

    def fail(self, reason: str) -> None:
        write_json(self._record, {"asked": self._asked, "error": reason})

    def probe(self, device: str) -> None:
        """It is quick if the store has everything, so it is always run, and notices new weights."""
        series = open_model(self.cell.model)
        announce_needs(series, self.request, device)
        found = measured(
            self.request.sweep(series, self.out, device), chosen_checkpoints(series, None)
        )
        kept = {
            key: getattr(found, key) for key in ("entries", "steps", "model", "skipped", "notes")
        }
        facts = {"record": found.record.as_json(), "settings": found.settings.model_dump()}
        write_json(self._record, {"asked": self._asked} | kept | facts)

    def group(self, status: dict[str, Any]) -> Group:
        """Of a job that is done, as the store has it. No weights are read."""
        series, settings = open_model(self.cell.model), ProbeSettings(**status["settings"])
        store = store_of(series, self.out)
        entries = {
            name: {int(step): entry for step, entry in by_step.items()}
            for name, by_step in status["entries"].items()
        }
        results = Results(
            series,
            self.request.stimuli_for(series, settings, store, "cpu"),
            settings,
            Record(**status["record"]),
            tables=dict(StoredTables(store, entries, None)),
            entries=entries,
            **{key: status[key] for key in ("steps", "model", "skipped", "notes")},
        )
        return Group([results], select_probes(None, self.request.custom).views, self.cell.label)


def _opened(cell: ModelCell) -> list[Series]:
    """Empty if it cannot be opened. Its own job will say why."""
    try:
        return [open_model(cell.model)]
    except MechgroundError:
        return []


def model_jobs(cells: list[ModelCell], out: Path, custom: list[Probe]) -> dict[ModelJob, int]:
    """Each with its number of parameters, or 0 if that is unknown."""
    sizes = [largest_of(_opened(cell)) or 0 for cell in cells]
    shared: dict[str, Any] = {"custom": custom, "budget_parameters": max(sizes) or None}
    jobs = (ModelJob(cell, replace(cell.request, **shared), out) for cell in cells)
    return dict(zip(jobs, sizes, strict=True))


def estimate_models(jobs: list[ModelJob]) -> str:
    """For --dry-run. It downloads each model's config."""
    rows = []
    for job in jobs:
        row = {"model": job.cell.label, "parameters": "unknown", "memory": "", "one core": ""}
        needs = None
        with suppress(MechgroundError):  # the study will name the fault
            needs = needs_of_series(open_model(job.cell.model))
        if needs:
            row["parameters"], row["memory"] = (
                f"{needs.parameters:,}",
                spelled_bytes(needs.memory_bytes),
            )
            row["one core"] = in_words(core_seconds(needs, job.request))
        rows.append(row)
    return (
        f"{pd.DataFrame(rows).to_string(index=False)}\n\nRough figures. Each worker holds one "
        "model."
    )


def probe_models(jobs: list[ModelJob], submit: Submit) -> None:
    """They start in the order given. One that fails stops no other."""
    futures = {submit(job.out / "logs" / f"{job.file_name}.log", job.probe): job for job in jobs}
    with progress("study", len(jobs), "model") as bar:
        for future in as_completed(futures):
            if error := future.exception():
                cause = getattr(error, "cause", None) or error  # Ray wraps it
                reason = str(cause) if isinstance(cause, MechgroundError) else first_line(cause)
                log.warning("%s failed: %s", futures[future].cell.label, reason)
                futures[future].fail(reason)
            bar.update()


def write_models_page(name: str, out: Path, jobs: list[ModelJob], command: str) -> Report:
    statuses = {job: job.status() for job in jobs}
    groups = [job.group(status) for job, status in statuses.items() if "entries" in status]
    failed = {j.cell.label: status["error"] for j, status in statuses.items() if "error" in status}
    pending = [job.cell.label for job, status in statuses.items() if not status]
    if not groups:
        raise MechgroundError(f"No model succeeded. {next(iter(failed.values()), '')}".strip())
    keys = {
        "study": name,
        "done": len(groups),
        "failed": failed,
        "pending": pending,
        "verdicts": {},
    }
    absent = failed | dict.fromkeys(pending, "It has not been probed yet.")
    report = write_report(
        groups, out, groups, kind="study", failed=absent, more_keys=keys, command=command
    )
    if any(job.status() != status for job, status in statuses.items()):  # another shard's work
        return write_models_page(name, out, jobs, command)
    return replace(report, results=[group.first for group in groups])
