"""Delete the weights of probed checkpoints, and keep what finds their results in the store."""

from collections.abc import Collection

from mechground.core.errors import MechgroundError
from mechground.core.files import write_json
from mechground.core.progress import log, spelled_bytes
from mechground.series import layout
from mechground.series.base import Series


def require_discardable(series: Series, is_own_report: bool) -> None:
    if not (series.manifest and series.results_folder()):
        raise MechgroundError(
            f"{series.label} is no writable run that mechground trained, so its weights are not "
            "ours to delete. Leave out --discard-weights."
        )
    if not is_own_report:
        raise MechgroundError(
            f"This is not the report of the whole run {series.label} on its own stimuli, which "
            "could never be made without the weights. Leave out --discard-weights."
        )


def discard_probed_weights(series: Series, measured_steps: Collection[int], device: str) -> None:
    """The last checkpoint keeps its weights, and must first prove that it loads."""
    if not measured_steps:
        raise MechgroundError(f"No probe measured anything, so {series.label} keeps its weights.")
    earlier = (series.checkpoint(step) for step in measured_steps if step != series.steps[-1])
    if not (checkpoints := [checkpoint for checkpoint in earlier if not checkpoint.discarded]):
        return
    try:
        series.subject(device=device)
    except MechgroundError as fault:
        raise MechgroundError(
            f"The report is written, but no weights are discarded, since the last checkpoint would "
            f"be the only one left. {fault}"
        ) from None
    freed = 0
    for checkpoint in checkpoints:
        record = {"format": layout.FORMAT, **checkpoint.identity()._asdict()}
        write_json(checkpoint.path / layout.DISCARDED, record)
        freed += (weights := checkpoint.path / layout.WEIGHTS).stat().st_size
        weights.unlink()
    log.info("%s: discarded %s of weights", series.label, spelled_bytes(freed))
