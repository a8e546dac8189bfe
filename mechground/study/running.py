"""Run a study: each piece of work starts as soon as the one before it is done."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from mechground.core.errors import MechgroundError, first_line
from mechground.core.files import StrPath, require_free_or_ours, write_json
from mechground.core.progress import log, progress
from mechground.core.text import read_json, read_manifest
from mechground.corpus.dataset import MANIFEST as DATASET
from mechground.game.sweep import Game, set_up
from mechground.report.rendering import Report
from mechground.study import executors
from mechground.study.costs import cost_table
from mechground.study.jobs import Job
from mechground.study.page import FORMAT, write_study_report
from mechground.study.plan import Plan, read_plan
from mechground.study.sources import Located, dataset_for, locate, one_path, require_located

MANIFEST = "study.json"


def _share(shard: str | None) -> slice:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard or "0/1")
    if not match or not int(match[1]) < int(match[2]):
        raise MechgroundError(f"--shard {shard}: write I/N with I from 0 to N - 1, such as 0/4.")
    return slice(int(match[1]), None, int(match[2]))


class _Scheduler:
    """A failure is recorded under its cell's name, and stops that cell alone."""

    def __init__(self, submit: executors.Submit, out: Path, finished: Callable[[], Any]) -> None:
        self.submit, self.out, self.finished = submit, out, finished
        self.waiting: dict[Future, tuple[str, Callable[[Any], Any], Sequence[Job]]] = {}
        self.failures: dict[str, str] = {}
        self.game: Game | None = None

    def start(
        self,
        name: str,
        work: Callable[..., Any],
        then: Callable[[Any], Any],
        jobs: Sequence[Job] = (),
    ) -> None:
        """`jobs` are those that cannot go on if this fails."""
        file = self.out / "logs" / f"{re.sub(r'[^a-zA-Z0-9_+-]+', '_', name)}.log"
        self.waiting[self.submit(file, work)] = name, then, jobs

    def drain(self) -> None:
        while self.waiting:
            for future in wait(self.waiting, return_when=FIRST_COMPLETED).done:
                name, then, jobs = self.waiting.pop(future)
                if name in self.failures:
                    continue
                if (error := future.exception()) is None:
                    then(future.result())
                    continue
                cause = getattr(error, "cause", None) or error  # Ray wraps it
                ours = isinstance(cause, MechgroundError)
                self.failures[name] = str(cause) if ours else first_line(cause)
                log.warning("%s failed: %s", name, self.failures[name])
                for job in jobs:
                    job.fail(self.failures[name])
                for _ in range(len(jobs) or 1):
                    self.finished()

    def after_preparing(self, jobs: Sequence[Job], data: Path) -> None:
        current = read_json(data / DATASET).get("hash")
        for job in jobs:
            if job.status().get("data") == current:
                self.finished()
            else:
                self.start(
                    job.cell.name,
                    partial(job.train, data),
                    partial(self.after_training, job),
                    [job],
                )

    def after_training(self, job: Job, steps: list[int]) -> None:
        name, left = job.cell.name, set(steps)
        log.info("%s is trained", name)

        def after_probing(step: int, _: None) -> None:
            left.remove(step)
            if not left:
                self.start(name, job.report, lambda _: self.finished(), [job])

        for step in reversed(steps):
            self.start(name, partial(job.probe, step), partial(after_probing, step), [job])

    def after_setting_up(self, share: slice, game: Game) -> None:
        self.game = game
        for cell in game.cells[share]:
            if cell.stored() is None:
                self.start(f"game {cell}", cell.play, lambda _: self.finished())
            else:
                self.finished()


def _start(
    scheduler: _Scheduler, plan: Plan, jobs: Sequence[Job], located: Located, share: slice
) -> None:
    for name, corpus in plan.corpora.items():
        if own := [job for job in jobs if job.cell.corpus == name]:
            work = partial(dataset_for, name, corpus, located, scheduler.out)
            scheduler.start(f"prepare {name}", work, partial(scheduler.after_preparing, own), own)
    if game := plan.game:
        images, annotations, pairs = (
            one_path(located, n) for n in (game.images, game.annotations, game.pairs)
        )
        setting_up = partial(
            set_up, game.grid(), images, annotations, pairs, scheduler.out / "game"
        )
        scheduler.start("game", setting_up, partial(scheduler.after_setting_up, share))


def estimate_study(file: StrPath, *, shard: str | None = None) -> str:
    """A study's cells with rough time and disk, as `--dry-run` prints them. It needs no data."""
    plan, share = read_plan(Path(file)), _share(shard)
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
) -> Report:
    """Train and probe what a study file asks for and `out` does not hold yet, and report on it.

    `sources` locates the file's corpora by name. `shard`, such as "0/4", takes a share of the
    cells; the report covers all that are done by then.
    """
    plan, share, folder = read_plan(Path(file)), _share(shard), Path(out).resolve()
    located = locate(plan, sources or {})
    require_free_or_ours(folder, MANIFEST, "a study's folder")
    require_located(plan, located, folder)
    if (folder / MANIFEST).is_file():
        read_manifest(folder / MANIFEST, FORMAT, ())
    jobs = [
        Job(c, folder, one_path(located, plan.corpora[c.corpus].annotations)) for c in plan.cells
    ]
    total = len(jobs[share]) + (len(range(len(plan.game.grid()))[share]) if plan.game else 0)
    with (
        executors.executor(executor, device, workers) as submit,
        progress("study", total, "run") as bar,
    ):
        write_json(folder / MANIFEST, {"format": FORMAT})
        log.info("each run's progress is in %s", folder / "logs")
        scheduler = _Scheduler(submit, folder, bar.update)
        _start(scheduler, plan, jobs[share], located, share)
        scheduler.drain()
    games = {name: why for name, why in scheduler.failures.items() if name.split()[0] == "game"}
    with FileLock(folder / ".report.lock"):
        report = write_study_report(Path(file).stem, folder, jobs, scheduler.game, games)
    if scheduler.failures and not report.summary["done"]:
        name, reason = next(iter(scheduler.failures.items()))
        raise MechgroundError(f"No run succeeded. {name}: {reason}")
    return report
