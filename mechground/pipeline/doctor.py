"""Try a device on a tiny model of each architecture, and compare its numbers with the CPU's."""

import logging
import platform
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mechground.core.devices import choose_device, describe_device
from mechground.core.errors import MechgroundError, NotApplicable, ProbeWarning, first_line
from mechground.core.progress import log
from mechground.corpus.playroom import write_playroom
from mechground.corpus.preparing import prepare
from mechground.models.architectures.registry import TRAINABLE
from mechground.probes.catalogue import select_probes
from mechground.series import layout
from mechground.series.run import Run
from mechground.training.start import train

# These sizes suit mamba-ssm's kernels, so that they are tried where they are installed.
_RECIPE = {"stimuli": "playroom", "window": 32, "head_size": 16, "checkpoints": [0], "lr": 0.02}
_CONTEXTS_APART = 7  # every seventh of the stimuli is probed
# Rounding can tip a near tie, so these are not compared. The bits behind them are.
_COUNTED = ["accuracy", "rank", "unpatched", "swapped", "control_swapped"]
_LOSS_BITS = 0.1  # bfloat16 differs from float32 by less
_RTOL, _ATOL = 1e-2, 1e-4  # the first is relative to a column's largest value


@contextmanager
def _only_warnings() -> Iterator[None]:
    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    log.addFilter(is_warning)
    try:
        with warnings.catch_warnings(action="ignore", category=ProbeWarning):
            yield
    finally:
        log.removeFilter(is_warning)


def _trained(data: Path, arch: str, device: torch.device) -> tuple[Run, str]:
    """Train on the device, and say how that compares with training in float32 on the CPU."""

    def run(name: str, where: str, **changes: Any) -> Run:
        out, overrides = data.with_name(f"{arch}-{name}"), _RECIPE | changes
        return train(data, out, recipe="tiny", arch=arch, overrides=overrides, device=where)

    # Compiling takes most of a minute, so only one architecture is compiled.
    compiled = device.type == "cuda" and arch == TRAINABLE[0]
    tried = run("tried", str(device), compile="on" if compiled else "off")
    first, last = (checkpoint.record() for checkpoint in tried.checkpoints)
    before, after = first["validation_bits"], last["validation_bits"]
    summary = f"loss {before:.2f} to {after:.2f} bits in {last['precision']}"
    if not after < before:
        raise MechgroundError(f"{summary}, which is no fall")
    if (device.type, last["precision"]) != ("cpu", "float32"):
        expected = run("plain", "cpu", precision="float32").checkpoint().record()["validation_bits"]
        summary += f" (float32 on the CPU: {expected:.2f})"
        if abs(after - expected) > _LOSS_BITS:
            raise MechgroundError(summary)
    return tried, f"{summary}, {last['kernels']} kernels"


def largest_difference(found: pd.DataFrame, expected: pd.DataFrame) -> float:
    """The largest difference between two tables. It is an error if rounding cannot explain it."""
    if found.shape != expected.shape:
        raise MechgroundError(f"{len(found)} rows, but {len(expected)} on the CPU")
    largest = 0.0
    for column in expected.select_dtypes("float").columns.difference(_COUNTED):
        ours, theirs = (t[column].to_numpy(float, na_value=np.nan) for t in (found, expected))
        gap = np.where(np.isnan(ours) & np.isnan(theirs), 0, np.abs(ours - theirs)).max(initial=0)
        if not gap <= _ATOL + _RTOL * np.nanmax(np.abs(theirs), initial=0):
            raise MechgroundError(f"`{column}` differs from the CPU's by {gap:.2g}")
        largest = max(largest, gap)
    return largest


def _probed(run: Run, device: torch.device) -> tuple[str, list[str]]:
    """Compare each probe on the device with the CPU's hooked model. Return a summary and faults."""
    tried = replace(run.subject(device=str(device)), memory={})
    plain = replace(run.subject(device="cpu"), memory={}, stages=lambda: None)
    stimuli, settings = run.stimuli(), run.settings.model_dump()
    stimuli = replace(stimuli, contexts=stimuli.contexts[::_CONTEXTS_APART])
    gaps, faults = [0.0], []
    if tried.stages() is None:
        faults.append("the fast path does not give transformers' logits")
    for table in select_probes(["all"]).tables:
        try:
            try:
                expected = table.run(plain, stimuli, settings)
            except NotApplicable:
                continue
            gaps.append(largest_difference(table.run(tried, stimuli, settings), expected))
        except Exception as error:  # Any failure is a finding of this check.
            faults.append(f"{table.name}: {first_line(error)}")
    return f"{len(gaps) - 1} tables within {max(gaps):.0e} of the CPU's hooked model", faults


def _examined(data: Path, arch: str, device: torch.device) -> tuple[str, list[str]]:
    stage = "training"
    try:
        run, training = _trained(data, arch, device)
        stage = "loading"
        probing, faults = _probed(run, device)
    except Exception as error:
        return "", [f"{stage}: {first_line(error)}"]
    return f"{training}; {probing}", faults


def examine(device: str = "auto") -> Iterator[str]:
    """Yield the lines to print, and raise an error at the end if any check failed."""
    yield f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield ", ".join(f"{name} {version}" for name, version in layout.library_versions().items())
    cuda = torch.version.cuda
    yield f"torch was built for CUDA {cuda}" if cuda else "torch was built without CUDA"
    chosen, failed = choose_device(device), []
    yield f"Trying {describe_device(chosen)} on tiny models and synthetic transcripts:"
    with tempfile.TemporaryDirectory(prefix="mechground-", ignore_cleanup_errors=True) as scratch:
        corpus, data = Path(scratch, "corpus"), Path(scratch, "data")
        with _only_warnings():
            write_playroom(corpus, transcripts=20, scenes=100)
            prepare(corpus, data)
        for arch in TRAINABLE:
            with _only_warnings():
                summary, faults = _examined(data, arch, chosen)
            failed += [arch] if faults else []
            for line in [f"FAILED  {fault}" for fault in faults] or [f"ok      {summary}"]:
                yield f"  {arch:<{max(map(len, TRAINABLE))}}  {line}"
    if failed:
        raise MechgroundError(f"Checks failed on {describe_device(chosen)}: {', '.join(failed)}.")
    yield "All checks passed."
