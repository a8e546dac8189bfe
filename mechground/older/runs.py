"""What stands in for the things that an earlier release did not record in a run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError
from mechground.core.text import read_json
from mechground.series.checkpoint import Checkpoint
from mechground.series.speakers import common_speakers

# How a run was trained if its run.json is older than one of these keys.
RECIPE_BEFORE_ITS_KEYS: dict[str, Any] = {
    "withhold": [],
    "tie_embeddings": True,
    "embedding_lr": "lr",
}
# A run that names no filler is from a release that had only the English one.
PROBES_BEFORE_THEIR_KEYS: dict[str, Any] = {"filler": "english"}


def held_out_speakers(
    held_out: NDArray[np.int32] | None, checkpoints: Sequence[Checkpoint]
) -> dict[str, list[str]] | None:
    """For a run that has no record of its common speakers."""
    if held_out is None or not len(held_out):
        return None
    for checkpoint in reversed(checkpoints):
        try:
            ids = read_json(checkpoint.path / "tokenizer.json")["model"]["vocab"]
        except MechgroundError:
            continue
        return common_speakers(held_out, sorted(ids, key=ids.get))
    return None
