"""A paired permutation test, and the share of variance that a line explains."""

import numpy as np
from numpy.typing import ArrayLike

from mechground.stats.intervals import RESAMPLES

PERMUTATIONS = 9999


def paired_permutation_p(differences: ArrayLike, words: ArrayLike) -> float:
    """Two-sided p for a mean difference of zero.

    Prompts of one word are not independent, so their signs are flipped together. The test is exact
    up to 13 words, and above that cannot go below 1 / (PERMUTATIONS + 1).
    """
    sums = np.bincount(np.unique(words, return_inverse=True)[1], np.asarray(differences, float))
    if 2 ** len(sums) <= PERMUTATIONS:
        flips = (np.arange(2 ** len(sums))[:, None] >> np.arange(len(sums))) & 1
    else:
        flips = np.random.default_rng(0).integers(
            2, size=(PERMUTATIONS + 1, len(sums)), dtype=np.int8
        )
        flips[0] = 0  # the observed signs count as one arrangement
    totals = np.abs((1 - 2 * flips) @ sums)
    return float(np.mean(totals >= abs(sums.sum()) - 1e-12 * np.abs(sums).sum()))


def r_squared(x: ArrayLike, y: ArrayLike) -> float:
    """R² of the least-squares line; NaN with fewer than three points or a constant variable."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return float("nan")
    return float(np.corrcoef(x, y)[0, 1] ** 2)


def r_squared_interval(x: ArrayLike, y: ArrayLike) -> tuple[float, float]:
    """A 95% interval for R², from resampling the points."""
    if np.isnan(r_squared(x, y)):
        return float("nan"), float("nan")
    points = np.array([x, y], float)
    draws = points[
        :, np.random.default_rng(0).integers(points.shape[1], size=(RESAMPLES, points.shape[1]))
    ]
    xs, ys = draws[:, (np.ptp(draws, axis=2) > 0).all(axis=0)]
    xs, ys = xs - xs.mean(1, keepdims=True), ys - ys.mean(1, keepdims=True)
    r = (xs * ys).sum(1) / np.sqrt((xs * xs).sum(1) * (ys * ys).sum(1))
    low, high = np.percentile(r, [2.5, 97.5])
    # Squaring first would hide an r that may be zero.
    return 0.0 if low <= 0 <= high else min(low**2, high**2), max(low**2, high**2)
