"""Time two ways of doing one job, turn and turn about, and check that they agree."""

import ctypes
import gc
import platform
import re
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from numpy.typing import ArrayLike

OURS = "mechground"


class Disagreement(Exception):
    """The two sides did not compute the same thing, so their times cannot be compared."""


class Lap(NamedTuple):
    seconds: float
    megabytes: float  # the peak, above what was in use at the start
    result: Any


def processor() -> str:
    """Name the processor's make and model, and the widest instructions that torch uses on it."""
    facts = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", facts.read_text()) if facts.is_file() else None
    name = named[1] if named else platform.processor() or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def timed(job: Callable[[], Any]) -> Lap:
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    on_gpu = torch.cuda.is_initialized()
    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    try:
        result = job()
        if on_gpu:
            torch.cuda.synchronize()
        elif torch.backends.mps.is_available():
            torch.mps.synchronize()
    finally:
        done.set()
    seconds = time.perf_counter() - began
    peak = torch.cuda.max_memory_allocated() - held if on_gpu else max(sizes) - sizes[0]
    return Lap(seconds, peak / 1e6, result)


def race(sides: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, Lap]:
    """Each side's median time and highest peak. Taking turns evens out a machine's moods."""
    if torch.cuda.is_initialized():  # a GPU loads each kernel at its first use
        for job in sides.values():
            job()
    laps = [{name: timed(job) for name, job in sides.items()} for _ in range(rounds)]
    return {
        name: Lap(
            statistics.median(lap[name].seconds for lap in laps),
            max(lap[name].megabytes for lap in laps),
            laps[-1][name].result,
        )
        for name in sides
    }


def agreement(ours: ArrayLike, theirs: ArrayLike, tolerance: float, unit: str) -> str:
    first, second = np.asarray(ours, float), np.asarray(theirs, float)
    if first.shape != second.shape or not (gap := np.abs(first - second).max()) <= tolerance:
        raise Disagreement(f"{first} against {second}")
    return f"agree to {gap:.0e} {unit}".rstrip()


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: Lap
    theirs: Lap
    target: float | None
    check: str
    scale: float = 1  # the peer did a sample: this many times its work makes ours
    at_least: bool = False  # the peer was stopped before it got there

    @property
    def peer_seconds(self) -> float:
        return self.theirs.seconds * self.scale

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.ours.seconds

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target

    def record(self) -> dict[str, Any]:
        return {
            "work": self.work,
            "peer": self.peer,
            "seconds": self.ours.seconds,
            "peer_seconds": self.peer_seconds,
            "megabytes": self.ours.megabytes,
            "peer_megabytes": self.theirs.megabytes,
            "ratio": self.ratio,
            "at_least": self.at_least,
            "target": self.target,
            "met": self.met,
            "check": self.check,
        }

    def __str__(self) -> str:
        bound, verdict = "≥ " * self.at_least, ""
        if self.target is not None:
            verdict = f", target {self.target:g}× {'met' if self.met else 'MISSED'}"
        return (
            f"{self.work}: {bound}{self.ratio:.2f}×{verdict}\n"
            f"  {OURS} {self.ours.seconds:.2f} s, {self.ours.megabytes:.0f} MB; {self.peer} "
            f"{bound}{self.peer_seconds:.2f} s, {self.theirs.megabytes:.0f} MB\n"
            f"  {self.check}"
        )
