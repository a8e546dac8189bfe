"""Choose sets of heads, and draw the control sets that they are compared with.

Nothing here imports torch, so views and declarations may use it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mechground.core.head_names import Head
from mechground.stats.variance import Floats
from mechground.stimuli.contrasts import Contrast

Heads = tuple[Head, ...]

SIZES = (1, 2, 4, 8, 16, 32)  # of the sets that are tested
LEADING = 8  # the most heads that count as leading


def in_order(scores: Floats) -> list[Head]:
    """List every head of `scores`, which are by layer and head, with the highest first."""
    order = (-scores).argsort(axis=None, kind="stable")
    return [divmod(int(index), scores.shape[1]) for index in order]


def top_set(scores: Floats, k: int) -> list[Head]:
    """Give the k highest heads. At most half of a layer is taken, to leave room for a control."""
    rank_in_layer = (-scores).argsort(axis=1, kind="stable").argsort(axis=1)
    half = max(1, scores.shape[1] // 2)
    return [head for head in in_order(scores) if rank_in_layer[head] < half][:k]


def set_sizes(layers: int, heads: int) -> list[int]:
    """Give the sizes to test in a model with so many `layers`, each of so many `heads`.

    A set that is larger than the leading one may hold at most a quarter of the model's heads.
    """
    room = layers * max(1, heads // 2)
    return [k for k in SIZES if k <= room and (k <= LEADING or k <= layers * heads // 4)]


def leading(scores: Floats) -> list[Head]:
    """Give the leading heads, with the highest first: the top set of eight, or of fewer if the
    model is too small for that.
    """
    return top_set(scores, max(k for k in set_sizes(*scores.shape) if k <= LEADING))


class SetTest(NamedTuple):
    """The heads that are tested on one contrast, and their controls."""

    contrast: Contrast
    heads: Heads
    controls: list[Heads]  # There are none if no heads were chosen, or if they leave no room.
    passing: Heads = ()  # If a threshold chose the heads, these are all that reached it.


def with_controls(
    contrast: Contrast, chosen: Iterable[Head], per_layer: int, seed: int, draws: int
) -> SetTest:
    """Draw controls, each with as many heads in every layer as the `chosen` set, from outside it.

    The heads are sorted, so a control's nth head is in the layer of the nth chosen one.
    """
    heads = tuple(sorted(chosen))
    layers, counts = np.unique([layer for layer, _ in heads], return_counts=True)
    if not heads or 2 * counts.max() > per_layer:
        return SetTest(contrast, heads, [])
    rng = np.random.default_rng([seed, contrast.index, 1])

    def draw(layer: int, count: int) -> list[Head]:
        others = [head for head in range(per_layer) if (layer, head) not in heads]
        return [(layer, head) for head in sorted(rng.permutation(others)[:count].tolist())]

    controls = [
        tuple(
            head for heads_of_layer in map(draw, layers.tolist(), counts) for head in heads_of_layer
        )
        for _ in range(draws)
    ]
    return SetTest(contrast, heads, controls)


def in_first_half(contrasts: Sequence[Contrast], seed: int) -> NDArray[np.bool_]:
    """A seeded split of the words in two. A lone word is in the second half."""
    words = np.array([contrast.word for contrast in contrasts])
    distinct = np.random.default_rng(seed).permutation(np.unique(words))
    return np.isin(words, distinct[: len(distinct) // 2])


def scores_from_other_words(scores: Floats, contrasts: Sequence[Contrast], seed: int) -> Floats:
    """Each contrast gets the mean scores of the half of the words that it is not in."""
    first = in_first_half(contrasts, seed)
    if not first.any():
        return np.zeros_like(scores)
    return np.where(first[:, None, None], scores[~first].mean(0), scores[first].mean(0))
