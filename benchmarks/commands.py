"""Whole commands, start-up included: beside busy processes, and a first and a cached report."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from subprocess import DEVNULL
from typing import NamedTuple

import loky
import psutil

from benchmarks.race import Lap, Row
from benchmarks.setting import Setting
from mechground import MechgroundError


class Watched(NamedTuple):
    """What a process used, and what it printed on standard error."""

    seconds: float
    megabytes: float  # the peak
    errors: bytes
    samples: list[tuple[float, int]]  # the CPU seconds used and the bytes of `errors`, so far

    @property
    def cpu_seconds(self) -> float:
        return self.samples[-1][0]

    def cpu_seconds_until(self, text: str) -> float:
        """Return the CPU time that the process had used when it first printed `text`."""
        if (place := self.errors.find(text.encode())) < 0:
            raise MechgroundError(f"The command never printed {text!r} on standard error.")
        return next(seconds for seconds, size in self.samples if size > place)


def watch_python(
    *arguments: object, threads: int | None, folder: Path | None = None, **variables: str
) -> Watched:
    """Run a new process, with its default threads if `threads` is None."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "OPENBLAS_"))}
    environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    environment |= variables
    began, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    peak, used, samples = 0, 0.0, []
    with (
        tempfile.TemporaryFile() as log,
        psutil.Popen(command, stdout=DEVNULL, stderr=log, env=environment, cwd=folder) as process,
    ):
        while process.poll() is None:  # the system's own peak would include this parent's memory
            with contextlib.suppress(psutil.NoSuchProcess):
                peak, used = max(peak, process.memory_info().rss), sum(process.cpu_times()[:4])
            samples.append((used, os.fstat(log.fileno()).st_size))
            time.sleep(0.05)
        log.seek(0)
        errors = log.read()
    if process.returncode:
        raise RuntimeError(errors.decode())
    return Watched(time.perf_counter() - began, peak / 1e6, errors, [*samples, (used, len(errors))])


def run_python(*arguments: object, threads: int | None) -> Lap:
    """Time a new process by the clock. The lap's result is its CPU time on all cores."""
    watched = watch_python(*arguments, threads=threads)
    return Lap(watched.seconds, watched.megabytes, watched.cpu_seconds)


def _by_turns(sides: Sequence[Callable[[], Lap]], rounds: int) -> list[Lap]:
    laps = [[job() for job in sides] for _ in range(rounds)]
    return [
        Lap(*map(statistics.median, zip(*side, strict=True))) for side in zip(*laps, strict=True)
    ]


@contextlib.contextmanager
def _every_core_busy() -> Iterator[None]:
    spin = [sys.executable, "-c", f"import psutil\nwhile psutil.pid_exists({os.getpid()}): pass"]
    with contextlib.ExitStack() as processes:
        for _ in range(loky.cpu_count()):
            processes.callback(processes.enter_context(subprocess.Popen(spin)).kill)
        yield


def _unprobed_copy(setting: Setting, folder: Path) -> Path:
    skipped = shutil.ignore_patterns("results", "report")
    return shutil.copytree(setting.run("laptop").path, folder / "run", ignore=skipped)


def beside_busy_processes(setting: Setting) -> Iterator[Row]:
    short = ["--set", "steps=40", "--set", "checkpoints=40"]
    commands: dict[str, Callable[[Path], list[object]]] = {
        "train": lambda out: ["--data", setting.data, "--out", out / "run", *short],
        "report": lambda out: ["--ckpt-dir", _unprobed_copy(setting, out), "--steps", "last"],
        "game": lambda out: ["--out", out / "game", "--seeds", 1, "--loss", "ce"],
    }

    def timed(name: str, threads: int | None) -> Lap:
        with tempfile.TemporaryDirectory() as scratch:
            flags = [*commands[name](Path(scratch)), "--device", setting.device]
            with _every_core_busy():
                return run_python("-m", "mechground", name, *flags, threads=threads)

    for name in commands:
        default, one = timed(name, None), timed(name, 1)
        check = f"{default.result:.0f} and {one.result:.0f} core-seconds"
        work = f"`{name}` with default threads, beside one busy process a core"
        yield Row(work, "one thread", default, one, None, check)


def reports(setting: Setting) -> Iterator[Row | str]:
    with tempfile.TemporaryDirectory() as scratch:
        run = _unprobed_copy(setting, Path(scratch))

        def report() -> Lap:
            flags = "--ckpt-dir", run, "--device", setting.device
            return run_python("-m", "mechground", "report", *flags, threads=None)

        seconds, megabytes, used = report()
        yield (
            f"The first full report, with default threads: {seconds:.0f} s, {used:.0f} "
            f"core-seconds, {megabytes:,.0f} MB"
        )
        sides = [report, lambda: run_python("-c", "import torch", threads=None)]
        ours, torch = _by_turns(sides, rounds=3)
        check = f"{ours.seconds / torch.seconds:.1f} times as long"
        yield Row("A report with every result cached", "importing torch", ours, torch, None, check)
