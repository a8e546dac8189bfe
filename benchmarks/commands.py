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

import loky
import psutil

from benchmarks.race import Lap, Row
from benchmarks.setting import Setting
from mechground.core.text import read_json

_RELEASE = "b7af1ce"
_ONLY_THE_RELEASE_NEEDS = ["beautifulsoup4"]


def run_python(*arguments: object, threads: int | None, folder: Path | None = None) -> Lap:
    """A new process, with its default threads if None. The result is its time on all cores."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "OPENBLAS_"))}
    environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    began, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    with (
        tempfile.TemporaryFile() as log,
        psutil.Popen(command, stdout=log, stderr=log, env=environment, cwd=folder) as process,
    ):
        peak, used = 0, 0.0
        while process.poll() is None:  # the system's own peak would include this parent's memory
            with contextlib.suppress(psutil.NoSuchProcess):
                peak, used = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
            time.sleep(0.05)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read().decode())
    return Lap(time.perf_counter() - began, peak / 1e6, used)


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
        yield Row(work, "one thread", default, one, 1, check)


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
        yield Row("A report with every result cached", "importing torch", ours, torch, 0.5, check)


def beside_the_release(setting: Setting) -> Iterator[Row]:
    """GPT-2's default report, against the code that git has for the last release."""
    root = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", _RELEASE, "mechground"], cwd=root)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--target", scratch
        subprocess.run([*pip, *_ONLY_THE_RELEASE_NEEDS], check=True)
        laps, gains = [], []
        for name, folder in (("ours", root), ("released", Path(scratch))):
            out = Path(scratch, name)
            flags = "--model", "openai-community/gpt2", "--out", out, "--device", setting.device
            lap = run_python("-m", "mechground", "report", *flags, threads=1, folder=folder)
            laps.append(lap._replace(seconds=lap.result))
            gains.append(read_json(out / "summary.json")["checkpoints"][0]["gain"])
    if abs(gains[0] - gains[1]) > 1e-3:
        raise RuntimeError(f"the gains differ: {gains}")
    work = "GPT-2's default report, in CPU time"
    yield Row(work, _RELEASE, laps[0], laps[1], 2, f"both gain {gains[0]:.2f} bits")
