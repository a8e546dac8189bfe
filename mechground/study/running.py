"""Run a study, or estimate what it will take."""

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath, write_json
from mechground.core.outputs import claim, require_safe_output
from mechground.core.progress import log, progress, spelled_bytes
from mechground.core.text import read_manifest
from mechground.core.validation import check_device
from mechground.game.sweep import set_up
from mechground.probes.catalogue import users_probes
from mechground.probes.custom import CustomProbe
from mechground.probes.probe import Probe
from mechground.report.command import command
from mechground.report.rendering import Report
from mechground.series.layout import STUDY_MANIFEST
from mechground.study import executors
from mechground.study.costs import cost_table, disk_bytes
from mechground.study.jobs import Job
from mechground.study.models import estimate_models, model_jobs, probe_models, write_models_page
from mechground.study.page import FORMAT, write_study_report
from mechground.study.plan import Plan, read_plan
from mechground.study.scheduling import Scheduler, turns
from mechground.study.sources import Located, dataset_for, locate, one_path, require_located
from mechground.training.identity import require_same_recipe


def _share(shard: str | None) -> slice:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard or "0/1")
    if not match or not int(match[1]) < int(match[2]):
        raise MechgroundError(f"--shard {shard}: write I/N with I from 0 to N - 1, such as 0/4.")
    return slice(int(match[1]), None, int(match[2]))


def _start(
    scheduler: Scheduler, plan: Plan, jobs: Sequence[Job], located: Located, share: slice
) -> None:
    for name, corpus in plan.corpora.items():
        if users := [job for job in jobs if job.cell.corpus == name]:
            work = partial(dataset_for, name, corpus, located, scheduler.out)
            then = partial(scheduler.after_preparing, users)
            scheduler.start(f"prepare {name}", work, then, users)
    if game := plan.game:
        images, annotations, pairs = (
            one_path(located, n) for n in (game.images, game.annotations, game.pairs)
        )
        setting_up = partial(
            set_up, game.grid(), images, annotations, pairs, scheduler.out / "game"
        )
        scheduler.start("game", setting_up, partial(scheduler.after_setting_up, share))


def _check_disk(folder: Path, jobs: Sequence[Job], at_once: int) -> None:
    """Only a warning, as the vocabulary's size is not known yet. Each run then checks exactly."""
    left = [job for job in jobs if "entries" not in job.status()]
    discarding = any(job.discard_weights for job in left)
    needed = disk_bytes([job.cell for job in left], at_once if discarding else len(left))
    if needed > (free := shutil.disk_usage(folder).free):
        log.warning(
            "this study may need up to %s of disk, and %s are free. A run that does not fit will "
            "not start.%s",
            spelled_bytes(needed),
            spelled_bytes(free),
            "" if discarding else " --discard-weights deletes weights once they are probed.",
        )


def estimate_study(file: StrPath, *, shard: str | None = None) -> str:
    """A study's cells with rough time and disk, as `--dry-run` prints them. It needs no data."""
    plan, share = read_plan(Path(file)), _share(shard)
    if plan.models:
        return estimate_models(list(model_jobs(plan.models, Path(), []))[share])
    return cost_table(plan, plan.cells[share], share.step)


def run_study(
    file: StrPath,
    out: StrPath,
    *,
    sources: Mapping[str, StrPath | Sequence[StrPath]] | None = None,
    executor: str = "local",
    shard: str | None = None,
    workers: int | None = None,
    device: str = "auto",
    discard_weights: bool = False,
    custom: Iterable[CustomProbe | Probe] = (),
) -> Report:
    """Train and probe what a study file asks for and `out` does not hold yet, and report on it.

    `sources` locates the file's corpora by name. `shard`, such as "0/4", takes a share of the
    cells; the report covers all that are done by then. `discard_weights` deletes each run's
    weights once it is probed, all but its last checkpoint's. `custom` adds your own probes to
    every run.
    """
    plan, share, folder = read_plan(Path(file)), _share(shard), Path(out).resolve()
    located = locate(plan, sources or {})
    check_device(device)
    require_safe_output(
        folder, "study", [file, *(path for paths in located.values() for path in paths)]
    )
    require_located(plan, located, folder)
    if (folder / STUDY_MANIFEST).is_file():
        read_manifest(folder / STUDY_MANIFEST, FORMAT, ())
    probes = users_probes(custom)
    sourced = [f"{name}={path.name}" for name in located for path in located[name]]
    repeated = command("study", Path(file), out=folder.name, source=sourced)
    if plan.models:
        from mechground.core.devices import choose_device

        sizes = model_jobs(plan.models, folder, probes)
        # Workers share this machine's memory, and one model may need most of it.
        if workers is None and executor == "local" and choose_device(device).type == "cpu":
            workers = 1
        with executors.executor(executor, device, workers) as submit:
            claim(folder, "study")
            write_json(folder / STUDY_MANIFEST, {"format": FORMAT})
            probe_models(sorted(list(sizes)[share], key=lambda job: -sizes[job]), submit)
        return write_models_page(Path(file).stem, folder, list(sizes), repeated)
    jobs = [
        Job(
            c,
            folder,
            one_path(located, plan.corpora[c.corpus].annotations),
            discard_weights,
            probes,
        )
        for c in plan.cells
    ]
    for job in jobs:
        require_same_recipe(job.run, job.cell.resolved)
    total = len(jobs[share]) + (len(range(len(plan.game.grid()))[share]) if plan.game else 0)

    def write_page() -> Report:
        name, game, failures = Path(file).stem, scheduler.game, scheduler.failures
        return write_study_report(name, folder, jobs, game, failures, repeated)

    with (
        executors.executor(executor, device, workers) as submit,
        progress("study", total, "run") as bar,
    ):
        claim(folder, "study")
        write_json(folder / STUDY_MANIFEST, {"format": FORMAT})
        _check_disk(folder, jobs[share], executors.capacity(executor, device, workers))
        log.info("each run's progress is in %s", folder / "logs")
        scheduler = Scheduler(submit, folder, turns(plan.cells), bar.update)
        _start(scheduler, plan, jobs[share], located, share)
        scheduler.drain(partial(executors.capacity, executor, device, workers), write_page)
    played = any(cell.stored() for cell in scheduler.game.cells) if scheduler.game else False
    if scheduler.failures and not played and not any("entries" in job.status() for job in jobs):
        name, reason = next(iter(scheduler.failures.items()))
        raise MechgroundError(f"No run succeeded. {name}: {reason}")
    return write_page()
