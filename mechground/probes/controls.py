"""Choose gather and aggregate heads, and draw the control sets that they are compared with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mechground.probes.intervene import Units
from mechground.probes.items import Item
from mechground.series.settings import ProbeSettings


class Choice(NamedTuple):
    heads: Units
    controls: list[Units]  # empty if no heads were chosen, or no fair control exists

    def describe(self) -> dict[str, object]:
        return {
            "heads": len(self.heads),
            "chosen": " ".join(f"{layer}.{head}" for layer, head in self.heads),
            "unfair": bool(self.heads) and not self.controls,
        }


def choose(scores: NDArray[np.float64], item: Item, settings: ProbeSettings) -> Choice:
    """The heads whose score (layer, head) reaches the threshold, and draws of as many other heads
    from each of their layers. A layer with more than half of its heads chosen allows no draw.
    """
    chosen = scores >= settings.threshold
    heads = tuple((int(layer), int(head)) for layer, head in np.argwhere(chosen))
    needed = chosen.sum(axis=1)
    if not heads or (2 * needed > chosen.shape[1]).any():
        return Choice(heads, [])
    rng = np.random.default_rng([settings.seed, item.index, 1])
    controls = [
        tuple(
            (int(layer), int(head))
            for layer in np.flatnonzero(needed)
            for head in np.sort(rng.permutation(np.flatnonzero(~chosen[layer]))[: needed[layer]])
        )
        for _ in range(settings.control_draws)
    ]
    return Choice(heads, controls)


def scores_from_other_words(
    scores: NDArray[np.float64], items: Sequence[Item], seed: int
) -> NDArray[np.float64]:
    """Split the words in two; each item gets the mean scores of the half that it is not in."""
    words = np.array([item.word for item in items])
    distinct = np.random.default_rng(seed).permutation(np.unique(words))
    first = np.isin(words, distinct[: len(distinct) // 2])
    if not first.any():
        return np.zeros_like(scores)
    return np.where(first[:, None, None], scores[~first].mean(0), scores[first].mean(0))
