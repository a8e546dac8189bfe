"""Choose sets of heads, and draw the control sets that they are compared with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mechground.models.engine.scoring import Bits, Units
from mechground.probes.probe import Controls
from mechground.stimuli.contrasts import Contrast


class Choice(NamedTuple):
    heads: Units
    controls: list[Units]  # empty if no heads were chosen, or no fair control exists

    @property
    def sets(self) -> list[Units]:
        """No heads, the chosen ones, and each control."""
        return [(), self.heads, *self.controls]

    def means(self, bits: Bits) -> tuple[Bits, Bits, Bits]:
        """From a row for each of `sets`: intact, chosen and control. What is empty gives NaN."""
        nothing = np.full_like(bits[0], np.nan)
        return (
            bits[0],
            bits[1] if self.heads else nothing,
            bits[2:].mean(0) if self.controls else nothing,
        )

    def describe(self) -> dict[str, object]:
        return {
            "heads": len(self.heads),
            "chosen": " ".join(f"{layer}.{head}" for layer, head in self.heads),
            "unfair": bool(self.heads) and not self.controls,
        }


def with_controls(chosen: NDArray[np.bool_], contrast: Contrast, settings: Controls) -> Choice:
    """The `chosen` heads, as (layer, head), and draws of as many others from each of their layers.

    A layer with more than half of its heads chosen allows no draw.
    """
    heads = tuple((int(layer), int(head)) for layer, head in np.argwhere(chosen))
    needed = chosen.sum(axis=1)
    if not heads or (2 * needed > chosen.shape[1]).any():
        return Choice(heads, [])
    rng = np.random.default_rng([settings.seed, contrast.index, 1])
    controls = [
        tuple(
            (int(layer), int(head))
            for layer in np.flatnonzero(needed)
            for head in np.sort(rng.permutation(np.flatnonzero(~chosen[layer]))[: needed[layer]])
        )
        for _ in range(settings.control_draws)
    ]
    return Choice(heads, controls)


def in_first_half(contrasts: Sequence[Contrast], seed: int) -> NDArray[np.bool_]:
    """A seeded split of the words in two. A lone word is in the second half."""
    words = np.array([contrast.word for contrast in contrasts])
    distinct = np.random.default_rng(seed).permutation(np.unique(words))
    return np.isin(words, distinct[: len(distinct) // 2])


def scores_from_other_words(scores: Bits, contrasts: Sequence[Contrast], seed: int) -> Bits:
    """Each contrast gets the mean scores of the half of the words that it is not in."""
    first = in_first_half(contrasts, seed)
    if not first.any():
        return np.zeros_like(scores)
    return np.where(first[:, None, None], scores[~first].mean(0), scores[first].mean(0))
