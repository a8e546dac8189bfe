"""The order of a study's work. A trained run is probed before another run starts."""

import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from pathlib import Path
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.privacy import without_paths
from mechground.core.progress import log
from mechground.core.text import read_json
from mechground.corpus.dataset import MANIFEST as DATASET
from mechground.game.sweep import Game
from mechground.report.claims import FEWEST_SEEDS
from mechground.study.costs import core_seconds
from mechground.study.executors import Submit, failure_reason
from mechground.study.jobs import Job
from mechground.study.plan import Cell

PAGE_SECONDS = 600  # at least, between the pages of a study that is under way


def turns(cells: Sequence[Cell]) -> dict[str, int]:
    """Each cell's place in the queue.

    The longest runs come first, so that the last ones keep every worker busy. A setting stays
    beside its controls, and seeds beyond those that a verdict needs come after all the rest.
    """
    seen, settings, keys = Counter[str](), dict[str, tuple[float, int]](), {}
    for cell in cells:
        seen[cell.group] += 1
        further = max(0, seen[cell.group] - FEWEST_SEEDS)
        keys[cell.name] = (
            further,
            settings.setdefault(cell.setting, (-core_seconds(cell), len(settings))),
        )
    return {name: turn for turn, name in enumerate(sorted(keys, key=keys.__getitem__))}


class Scheduler:
    """A failure is recorded under its cell's name, and stops that cell alone."""

    def __init__(
        self, submit: Submit, out: Path, turns: Mapping[str, int], finished: Callable[[], Any]
    ) -> None:
        self.submit, self.out, self.turns, self.finished = submit, out, turns, finished
        self.waiting: dict[Future, tuple[str, Callable[[Any], Any], Sequence[Job]]] = {}
        self.held: dict[int, Callable[[], None]] = {}  # starts of runs and games, by turn
        self.failures: dict[str, str] = {}
        self.unreported = False  # a run has finished since the last page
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

    def drain(self, capacity: Callable[[], int], write_page: Callable[[], Any]) -> None:
        """Work is taken in the order given, so new runs are held back until a worker is idle."""
        page_due = time.monotonic() + PAGE_SECONDS
        while self.waiting or self.held:
            while self.held and len(self.waiting) < capacity():
                self.held.pop(min(self.held))()
            if self.unreported and time.monotonic() >= page_due:
                try:
                    write_page()
                except MechgroundError as error:  # no reason to stop training
                    log.warning("%s", error)
                self.unreported, page_due = False, time.monotonic() + PAGE_SECONDS
            patience = page_due - time.monotonic() if self.unreported else None
            for future in wait(self.waiting, patience, FIRST_COMPLETED).done:
                self._collect(future)

    def _collect(self, future: Future) -> None:
        name, then, jobs = self.waiting.pop(future)
        if name in self.failures:
            return
        if (error := future.exception()) is None:
            then(future.result())
            return
        log.warning("%s failed: %s", name, reason := failure_reason(error))
        self.failures[name] = without_paths(reason)  # for the study's page
        for job in jobs:
            job.fail(self.failures[name])
        for _ in range(len(jobs) or 1):
            self.finished()

    def after_preparing(self, jobs: Sequence[Job], data: Path) -> None:
        current = read_json(data / DATASET).get("hash")
        for job in jobs:
            if job.is_done(current):
                self.finished()
            else:
                name, then = job.cell.name, partial(self.after_training, job)
                work = partial(job.train, data)
                self.held[self.turns[name]] = partial(self.start, name, work, then, [job])

    def after_training(self, job: Job, steps: list[int]) -> None:
        name, left = job.cell.name, set(steps)
        log.info("%s is trained", name)

        def after_probing(step: int, _: None) -> None:
            left.remove(step)
            if not left:
                self.start(name, job.report, self.after_finishing, [job])

        for step in reversed(steps):
            self.start(name, partial(job.probe, step), partial(after_probing, step), [job])

    def after_finishing(self, _: None) -> None:
        self.unreported = True
        self.finished()

    def after_setting_up(self, share: slice, game: Game) -> None:
        self.game = game
        for turn, cell in enumerate(game.cells[share], len(self.turns)):
            if cell.stored() is None:
                self.held[turn] = partial(
                    self.start, f"game {cell}", cell.play, self.after_finishing
                )
            else:
                self.finished()
