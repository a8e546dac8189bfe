"""How large a pretrained model is, and what it will need, before its weights are downloaded."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from mechground.core.errors import MechgroundError
from mechground.core.progress import log, spelled_bytes
from mechground.models.loading.files import CONFIG
from mechground.pipeline.request import Request
from mechground.probes.catalogue import select_probes
from mechground.probes.costs import CORE_OPERATIONS, Work, count_passes, in_words
from mechground.series.base import Series
from mechground.series.settings import settings_for_size

if TYPE_CHECKING:
    from mechground.models.loading.needs import Needs

_PROMPTS, _TOKENS, _TESTS = 1000, 20, 3  # as in the default stimuli


def needs_of_series(series: Series) -> "Needs | None":
    """None for a subject in memory, and for an adapter, which has no config of its own."""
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
    """In parameters, among those that have no recipe."""
    sizes = []
    for series in opened:
        with suppress(MechgroundError):  # its own sweep will name the fault
            sizes += [] if series.manifest else [parameters_of(series)]
    return max(sizes, default=None)


def core_seconds(needs: "Needs", request: Request) -> float:
    """For one checkpoint and stimuli of the usual size. Expect a factor of two."""
    settings, _ = request.settings_from(
        settings_for_size(request.budget_parameters or needs.parameters)
    )
    tables = select_probes(request.probes, request.custom, ("referents", "words")).tables
    work = Work(needs.layers, needs.heads, _PROMPTS, _PROMPTS, _TOKENS, tests=_TESTS, text=False)
    passes = count_passes(tables, settings.model_dump(), work)
    return 2 * needs.parameters * _TOKENS * passes / CORE_OPERATIONS


def announce_needs(series: Series, request: Request, device: str) -> None:
    """Refuses a model that cannot fit. One that is on disk is sized when it has to be loaded."""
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
            in_words(core_seconds(needs, request) * len(series.checkpoints)),
        )
