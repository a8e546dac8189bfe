"""Choose sets of heads, and draw the control sets that they are compared with.

Nothing here imports torch, so views and declarations may use it.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mechground.core.head_names import Head
from mechground.stats.variance import Floats
from mechground.stimuli.contrasts import Contrast

Heads = tuple[Head, ...]

SIZES = (1, 2, 4, 8, 16, 32)  # of the sets that are tested
LEADING = 8  # the most heads that count as leading
MOST_OPPOSING = 4  # the most heads that count as working against the word
MOST_PATCHED = 32  # A model with more heads than this is ranked through a shortlist.
SHORTLIST, GRADIENT_PROMPTS = 16, 24  # So many heads are shortlisted, on so many prompts.


def ranking_passes(work: Any) -> float:
    """Estimate the cost of ranking the heads with one foil, for a table's declaration."""
    if work.heads <= MOST_PATCHED:
        return work.edit * work.prompts * (1 + work.heads)
    # The gradient takes two plain passes, and then five that go forward and back.
    return 12 * min(work.prompts, GRADIENT_PROMPTS) + work.edit * work.prompts * (
        SHORTLIST + MOST_OPPOSING
    )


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
    fold: int = (
        -1
    )  # If other prompts chose the heads, this numbers the fold that the contrast is in.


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


class Fold(NamedTuple):
    """Which prompts are tested together, and which others choose the heads for them."""

    tested: NDArray[np.bool_]
    choosing: NDArray[np.bool_]


def folds(labels: pd.DataFrame, seed: int) -> list[Fold]:
    """Split the prompts so that heads are tested on words and contexts that did not choose them.

    Words and contexts are each split in two, and each quarter is tested with the heads that the
    opposite one chose. For pictures, the `frame` of text is split as well. If each context belongs
    to one word, all the other half of the words may choose. A lone context cannot be held out. A
    fold for which no prompt may choose is left out.
    """
    rng = np.random.default_rng(seed)

    def in_first_half(column: pd.Series) -> NDArray[np.bool_]:
        levels = rng.permutation(np.unique(column))
        return column.isin(levels[: len(levels) // 2]).to_numpy()

    factors = [labels[name] for name in ("context", "frame") if name in labels]
    held_out = [
        f for f in factors if f.nunique() > 1 and labels["word"].groupby(f).nunique().max() > 1
    ]
    halves = np.stack([in_first_half(column) for column in (labels["word"], *held_out)], axis=1)
    found = []
    for cell in np.unique(halves, axis=0):
        tested, choosing = (halves == cell).all(axis=1), halves[:, 0] != cell[0]
        for column in held_out:
            choosing &= ~column.isin(column[tested]).to_numpy()
        found.append(Fold(tested, choosing))
    return [fold for fold in found if fold.choosing.any()]
