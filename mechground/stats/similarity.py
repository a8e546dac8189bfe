"""How alike two spaces are: representational similarity (RSA) and topographic similarity.

Both are Spearman's ρ between two distances over all pairs of the same items.
"""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from mechground.core.errors import MechgroundError, ProbeWarning

MAX_ITEMS = 2000  # two million pairs
PERMUTATIONS = 999

Pairwise = NDArray[np.float64]  # one value for each pair of items, in SciPy's condensed order


class Permuted(NamedTuple):
    """RSA beside what it is when the items of one space are shuffled (Mantel's test)."""

    rsa: float
    baseline: float
    baseline_low: float  # the middle 95% of the shuffles
    baseline_high: float
    p: float  # one-sided


def _warn(message: str) -> None:
    warnings.warn(message, ProbeWarning, stacklevel=4)


def _vectors(values: ArrayLike, name: str) -> NDArray[np.number]:
    try:
        vectors = np.asarray(values)
        finite = np.isfinite(vectors).all()
    except (ValueError, TypeError, RuntimeError) as error:
        raise MechgroundError(f"`{name}` is not an array of numbers ({error}).") from None
    if vectors.ndim != 2 or len(vectors) < 3:
        raise MechgroundError(
            f"`{name}` has the shape {vectors.shape}. Give one row an item, and three or more."
        )
    if not finite:
        raise MechgroundError(f"`{name}` holds NaN or infinity. Leave those items out.")
    if not (nonzero := vectors.any(axis=1)).all():
        raise MechgroundError(
            f"Row {nonzero.argmin()} of `{name}` is all zeros, so it has no cosine. Leave it out."
        )
    return vectors


def _sample(first: int, second: int, most: int, seed: int) -> NDArray[np.intp]:
    if first != second:
        raise MechgroundError(f"The two arguments have {first} and {second} items. Pair them up.")
    if most < 3:
        raise MechgroundError(f"max_items is {most}; a correlation needs three items or more.")
    if first <= most:
        return np.arange(first)
    _warn(f"Using a sample of {most:,} of the {first:,} items, drawn with seed {seed}.")
    return np.sort(np.random.default_rng(seed).choice(first, most, replace=False))


def cosine_distances(vectors: ArrayLike) -> Pairwise:
    """They are rounded, so that distances which differ by rounding error alone rank as ties."""
    unit = np.asarray(vectors, np.float64)
    unit = unit / np.linalg.norm(unit, axis=1, keepdims=True)
    return scipy.spatial.distance.squareform(1 - unit @ unit.T, checks=False).round(12)


def _before_end(message: Iterable[Hashable], end: Hashable | None) -> list[Hashable]:
    symbols = list(message.tolist() if hasattr(message, "tolist") else message)
    return symbols[: symbols.index(end)] if end in symbols else symbols


def edit_distances(messages: Iterable[Iterable[Hashable]], end: Hashable | None) -> Pairwise:
    codes: dict[Hashable, int] = {}
    coded = [[codes.setdefault(s, len(codes)) for s in _before_end(m, end)] for m in messages]
    return scipy.spatial.distance.squareform(
        cdist(coded, coded, scorer=Levenshtein.distance), checks=False
    ).astype(float)


def unit_ranks(distances: Pairwise) -> Pairwise:
    """Centred ranks of length 1, so that Spearman's ρ is a dot product. NaN if all tie."""
    ranks = scipy.stats.rankdata(distances) - (len(distances) + 1) / 2
    return ranks / (np.linalg.norm(ranks) or np.nan)


def _spearman(measure: str, distances: dict[str, Pairwise]) -> float:
    """`distances` are keyed by the reason to give if they are all equal."""
    for reason, values in distances.items():
        if not np.ptp(values):
            _warn(f"{measure} is undefined: {reason}.")
    first, second = map(unit_ranks, distances.values())
    return float(np.clip(first @ second, -1, 1))


def rsa(a: ArrayLike, b: ArrayLike, *, max_items: int = MAX_ITEMS, seed: int = 0) -> float:
    """Spearman's ρ between the pairwise cosine distances of two (item, feature) arrays.

    Past `max_items` it uses a seeded sample. That, and a result that is undefined (NaN), come with
    a `ProbeWarning`.
    """
    spaces = {"a": _vectors(a, "a"), "b": _vectors(b, "b")}
    rows = _sample(len(spaces["a"]), len(spaces["b"]), max_items, seed)
    return _spearman(
        "RSA",
        {
            f"all rows of `{n}` are equally far apart": cosine_distances(v[rows])
            for n, v in spaces.items()
        },
    )


def topsim(
    meanings: ArrayLike,
    messages: Sequence[Iterable[Hashable]] | NDArray[np.integer],
    *,
    end: Hashable | None = 0,
    max_items: int = MAX_ITEMS,
    seed: int = 0,
) -> float:
    """Spearman's ρ between the cosine distances of meanings and the edit distances of messages.

    A message is cut at its first `end` symbol; give `end=None` if 0 is an ordinary one. Samples
    and undefined results are as for `rsa`.
    """
    vectors = _vectors(meanings, "meanings")
    try:
        rows = _sample(len(vectors), len(messages), max_items, seed)
        listed = list(messages)
        edits = edit_distances([listed[row] for row in rows], end)
    except TypeError:
        raise MechgroundError("`messages` must hold one sequence of symbols an item.") from None
    sameness = "equally far apart" if edits.any() else "the same"
    return _spearman(
        "TOPSIM",
        {
            "all meanings are equally far apart": cosine_distances(vectors[rows]),
            f"all messages are {sameness}": edits,
        },
    )


def permuted_rsa(a: ArrayLike, b: ArrayLike, seed: int) -> Permuted:
    """Whole items are shuffled, not distances, since the distances of one item go together."""
    first, second = (unit_ranks(cosine_distances(space)) for space in (a, b))
    observed, rng = float(first @ second), np.random.default_rng(seed)
    if np.isnan(observed):
        return Permuted(*[np.nan] * 5)
    fixed, moved = (
        scipy.spatial.distance.squareform(first),
        scipy.spatial.distance.squareform(second),
    )
    orders = (rng.permutation(len(fixed)) for _ in range(PERMUTATIONS))
    null = np.array([np.vdot(fixed, moved[order][:, order]) / 2 for order in orders])
    p = (1 + (null >= observed - 1e-12).sum()) / (1 + PERMUTATIONS)
    low, high = np.percentile(null, [2.5, 97.5])
    return Permuted(observed, null.mean(), low, high, p)
