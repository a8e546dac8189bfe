"""Delete the weights of probed checkpoints, and keep what finds their results in the cache."""

from collections.abc import Iterable

from mechground.core.errors import MechgroundError
from mechground.core.files import write_json
from mechground.core.progress import log, spelled_bytes
from mechground.series import layout
from mechground.series.base import Series


def require_discardable(series: Series) -> None:
    if not (series.manifest and series.results_folder()):
        raise MechgroundError(
            f"{series.label} is no writable run that mechground trained, so its weights are not "
            "ours to delete. Leave out --discard-weights."
        )


def discard_probed_weights(series: Series, probed_steps: Iterable[int]) -> None:
    """The last checkpoint always keeps its weights."""
    freed = 0
    for checkpoint in map(series.checkpoint, set(probed_steps) - {series.steps[-1]}):
        if not checkpoint.discarded:
            record = {"format": layout.FORMAT, **checkpoint.identity()._asdict()}
            write_json(checkpoint.path / layout.DISCARDED, record)
            freed += (weights := checkpoint.path / layout.WEIGHTS).stat().st_size
            weights.unlink()
    if freed:
        log.info("%s: discarded %s of weights", series.label, spelled_bytes(freed))
