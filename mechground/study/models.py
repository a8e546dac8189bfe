"""A study of pretrained models. Each is one job, and the page is that of `report --model …`."""

import re
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.core.progress import log, progress, spelled_bytes
from mechground.pipeline.reporting import measured
from mechground.pipeline.request import Request
from mechground.pipeline.sizing import (
    announce_needs,
    largest_of,
    needs_of_series,
    parameters_of,
    request_seconds,
)
from mechground.probes.catalogue import select_probes
from mechground.probes.costs import in_words
from mechground.probes.probe import Probe
from mechground.probes.watching import JobWatcher
from mechground.report.group import Group
from mechground.report.page import write_report
from mechground.report.rendering import Report
from mechground.series.base import Series
from mechground.series.opening import open_model
from mechground.series.store import store_of
from mechground.study.executors import Submit, failure_reason
from mechground.study.model_plan import ModelCell
from mechground.study.status import StatusFile, stored_results

# An adapter's model needs this many bytes per parameter: four for float32, and four to run it.
_ADAPTED_BYTES = 8


@dataclass(frozen=True, eq=False)
class ModelJob:
    cell: ModelCell
    request: Request
    out: Path

    @property
    def file_name(self) -> str:
        return re.sub(r"[^\w.-]+", "_", self.cell.label)

    @cached_property
    def status_file(self) -> StatusFile:
        asked = digest(self.cell.model, self.request.key())
        return StatusFile(self.out / "status" / f"{self.file_name}.json", asked)

    def probe(self, device: str) -> None:
        """It is quick if the store has everything, so it is always run, and notices new weights."""
        series = open_model(self.cell.model)
        announce_needs(series, self.request, device)
        sweep = self.request.sweep(series, self.out, device)
        with JobWatcher([sweep], None):
            self.status_file.write_results(measured(sweep, self.request))

    def memory_bytes(self) -> int:
        """About how much the model needs. It is 0 if that is unknown, and the job will say why."""
        with suppress(MechgroundError):
            series = open_model(self.cell.model)
            needs = needs_of_series(series)
            return needs.memory_bytes if needs else _ADAPTED_BYTES * parameters_of(series)
        return 0

    def group(self, status: dict[str, Any]) -> Group:
        """The group of a job that is done, as the store has it. No weights are read."""
        series = open_model(self.cell.model)
        results = stored_results(status, series, self.request, store_of(series, self.out))
        results.tables = dict(results.tables)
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
        with suppress(MechgroundError):  # the study will name the fault
            if needs := needs_of_series(series := open_model(job.cell.model)):
                row["parameters"] = f"{needs.parameters:,}"
                row["memory"] = spelled_bytes(needs.memory_bytes)
                row["one core"] = in_words(request_seconds(series, job.request))
        rows.append(row)
    return (
        f"{pd.DataFrame(rows).to_string(index=False)}\n\nRough figures. Each worker holds one "
        "model."
    )


def probe_models(jobs: list[ModelJob], submit: Submit) -> None:
    """They start in the order given. One that fails stops no other."""
    futures = {
        submit(job.out / "logs" / f"{job.file_name}.log", job.probe, job.memory_bytes()): job
        for job in jobs
    }
    with progress("study", len(jobs), "model") as bar:
        for future in as_completed(futures):
            if error := future.exception():
                reason = failure_reason(error)
                log.warning("%s failed: %s", futures[future].cell.label, reason)
                futures[future].status_file.write_error(reason)
            bar.update()


def write_models_page(name: str, out: Path, jobs: list[ModelJob], command: str) -> Report:
    statuses = {job: job.status_file.read() for job in jobs}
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
    if any(job.status_file.read() != status for job, status in statuses.items()):
        # Another shard has finished some work meanwhile.
        return write_models_page(name, out, jobs, command)
    return replace(report, results=[group.first for group in groups])
