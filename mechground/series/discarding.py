"""Delete the weights of probed checkpoints, and keep what finds their results in the store."""

from collections.abc import Collection

from mechground.core.errors import MechgroundError
from mechground.core.files import write_json
from mechground.core.progress import log, spelled_bytes
from mechground.series import layout
from mechground.series.base import Series


def require_discardable(series: Series, unusual_flags: Collection[str]) -> None:
    """Refuse to delete weights unless this is the usual report of a whole run that we trained."""
    if not (series.manifest and (results := series.writable_results())):
        raise MechgroundError(
            f"{series.label} is no writable run that mechground trained, so its weights are not "
            "ours to delete. Leave out --discard-weights."
        )
    if unusual_flags or not series.is_whole:
        cause = f"With {' and '.join(unusual_flags)}, this" if unusual_flags else "This"
        raise MechgroundError(
            f"{cause} is not the report of the whole run {series.label} as usual, which could "
            "never be made without the weights. Leave out --discard-weights, and give it with the "
            "usual report afterwards."
        )
    for checkpoint in series.checkpoints:
        if not checkpoint.path.resolve().is_relative_to(results.parent.resolve()):
            raise MechgroundError(
                f"{checkpoint.label} is a link to {checkpoint.path.resolve()}, so its weights may "
                "be another run's. Leave out --discard-weights."
            )


def discard_probed_weights(series: Series, measured_steps: Collection[int], device: str) -> None:
    """The last checkpoint keeps its weights, and must first prove that it loads."""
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
