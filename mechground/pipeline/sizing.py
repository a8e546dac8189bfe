"""How large a pretrained model is, and what it will need, before its weights are downloaded."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mechground.core.errors import MechgroundError
from mechground.core.progress import log, spelled_bytes
from mechground.models.loading.files import CONFIG
from mechground.pipeline.request import Request
from mechground.probes.costs import in_words, probing_seconds
from mechground.series.base import Series

if TYPE_CHECKING:
    from mechground.models.loading.needs import Needs


def needs_of_series(series: Series) -> "Needs | None":
    """Return None for a subject in memory, and for an adapter, which has no config of its own."""
    from mechground.models.loading.load import causal_config
    from mechground.models.loading.needs import needs_of

    checkpoint = series.checkpoint()
    if series.is_loaded or not (checkpoint.path / CONFIG).is_file():
        return None
    return needs_of(causal_config(checkpoint.path, checkpoint.label))


def parameters_of(series: Series) -> int:
    needs = needs_of_series(series)
    return needs.parameters if needs else series.checkpoint().parameters()


def largest_of(opened: Iterable[Series]) -> int | None:
    """Return the number of parameters of the largest model that has no recipe."""
    sizes = []
    for series in opened:
        with suppress(MechgroundError):  # its own sweep will name the fault
            sizes += [] if series.manifest else [parameters_of(series)]
    return max(sizes, default=None)


def request_seconds(series: Series, request: Request) -> float:
    """Estimate the time that one core needs for the whole request, without reading any weights."""
    sized = replace(request, budget_parameters=request.budget_parameters or parameters_of(series))
    sweep = sized.sweep(series, Path(), "cpu")  # it is never run, so it writes nothing
    seconds = probing_seconds(sweep.series, sweep.stimuli, sweep.probes.tables, sweep.values)
    return seconds * len(series.at_steps(request.steps))


def announce_needs(series: Series, request: Request, device: str) -> None:
    """Before a download, say what the job will need, and refuse a model that cannot fit."""
    if not series.checkpoints or series.checkpoint().is_downloaded:
        return
    from mechground.core.devices import choose_device
    from mechground.models.loading.needs import require_memory

    if needs := needs_of_series(series):
        require_memory(series.label, needs, choose_device(device))
        log.info(
            "%s has %s parameters. It needs about %s of memory, and on one core %s.",
            series.label,
            f"{needs.parameters:,}",
            spelled_bytes(needs.memory_bytes),
            in_words(request_seconds(series, request)),
        )
