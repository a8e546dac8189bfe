"""A model on the Hugging Face hub, and its revisions."""

from collections.abc import Sequence

from mechground.core.errors import MechgroundError
from mechground.core.progress import listing
from mechground.models.loading.hub import HubCommit, MissingRevision
from mechground.series.base import Series
from mechground.series.checkpoint import Checkpoint
from mechground.series.timeline import STEPS, Moment, moment_of, timeline

MAX_REVISIONS = 2000


def open_hub(name: str, revisions: Sequence[str] = (), allow_pickle: bool = False) -> Series:
    """Each checkpoint's weights are downloaded when they are first needed."""
    if len(revisions) > MAX_REVISIONS:
        raise MechgroundError(f"Give at most {MAX_REVISIONS:,} revisions.")
    moments = {}
    for revision in (wanted := dict.fromkeys(revisions or ["main"])):
        if (moment := moment_of(revision)) is None and len(wanted) > 1:
            raise MechgroundError(
                f"The revision {revision!r} does not tell its step. Give names such as step1000."
            )
        moments[revision] = moment or Moment(1, 0, STEPS)
    order = timeline(moments)
    found, missing = [], []
    for revision, step in order.steps.items():
        try:
            commit = HubCommit(name, revision)
        except MissingRevision:
            missing.append(revision)
        else:
            label = f"{name} at {revision}" if revisions else name
            found.append(Checkpoint(step, label, commit, allow_pickle))
    absent = f"{name} has no revision {listing(missing, 200)}."
    if not found:
        raise MissingRevision(f"{absent} Its page on the hub lists them.")
    notes = (*order.notes, absent) if missing else order.notes
    return Series(label=name, checkpoints=tuple(found), unit=order.unit, notes=notes)
