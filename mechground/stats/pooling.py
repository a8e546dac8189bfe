"""Intervals over seeds, words and contexts together.

*Draws* are arrays whose first row is a statistic as observed, and whose other rows are its
resamples. A word's weights follow from its spelling alone, and a context's from its number. So
the draws of any two tables are paired, and a difference of draws is the draws of the difference.
"""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 4000
_WEIGHTS_AT_ONCE = 2**22

Draws = NDArray[np.float64]


def _generator(label: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(label.encode(errors="replace")))


@lru_cache(maxsize=4096)
def _counts(label: str) -> NDArray[np.int8]:
    return np.append(1, _generator(label).poisson(1, RESAMPLES)).astype(np.int8)


def _weights(kind: str, labels: ArrayLike) -> NDArray[np.int8]:
    return np.stack([_counts(f"{kind} {label}") for label in np.asarray(labels).tolist()], axis=1)


def mean_draws(values: ArrayLike, words: ArrayLike, contexts: ArrayLike) -> Draws:
    """For each column of one run's `values`: the mean with words counting equally, NaN left out.

    A prompt's weight is its word's Poisson count times its context's (Owen and Eckles, 2012).
    """
    words, contexts = np.asarray(words), np.asarray(contexts)
    table = np.asarray(values, float).reshape(len(words), -1)
    _, index, prompts = np.unique(words, return_inverse=True, return_counts=True)
    counted = np.isfinite(table) / prompts[index, None]
    both, sums = np.hstack([np.where(counted, table, 0) * counted, counted]), 0.0
    for start in range(0, len(words), size := _WEIGHTS_AT_ONCE // RESAMPLES):
        rows = slice(start, start + size)
        weights = _weights("word", words[rows]).astype(float) * _weights("context", contexts[rows])
        sums = sums + weights @ both[rows]
    with np.errstate(invalid="ignore"):
        return np.divide(*np.hsplit(sums, 2))


def r_squared_draws(x: ArrayLike, y: ArrayLike, words: ArrayLike) -> Draws:
    """R² of each column of `y` on `x`, which have one row a word."""
    x, y = np.asarray(x, float)[:, None], np.asarray(y, float)
    x, y, weights = x - x.mean(), y - y.mean(0), _weights("word", words).astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        weights /= weights.sum(1, keepdims=True)
        mean_x, mean_y = weights @ x, weights @ y
        spread = (weights @ x**2 - mean_x**2) * (weights @ y**2 - mean_y**2)
        return np.where(spread > 1e-18, (weights @ (x * y) - mean_x * mean_y) ** 2 / spread, np.nan)


def over_seeds(runs: Sequence[Draws], label: str) -> Draws:
    """The mean of several seeds' draws, spread further by Student's t times its standard error.

    Resampling a handful of seeds would give too narrow an interval. Pools with different labels
    vary independently. Take a difference within each seed first, and pool that.
    """
    stack = np.stack(runs)
    pooled = stack.mean(0)
    if len(runs) > 1:
        error = stack[:, 0].std(0, ddof=1) / np.sqrt(len(runs))
        pooled[1:] += np.multiply.outer(
            _generator(label).standard_t(len(runs) - 1, RESAMPLES), error
        )
    return pooled


def interval(draws: Draws, tests: int = 1) -> tuple[float, float, float]:
    """(mean, low, high) of one statistic: 95%, or for one of several `tests` by Bonferroni."""
    defined = draws[1:][np.isfinite(draws[1:])]
    if not np.isfinite(draws[0]) or len(defined) < RESAMPLES / 2:
        return float(draws[0]), np.nan, np.nan
    low, high = np.percentile(defined, [2.5 / tests, 100 - 2.5 / tests])
    return float(draws[0]), float(low), float(high)


def half_way(steps: ArrayLike, curves: Draws) -> Draws:
    """The step from which a curve stays above the middle of its rise, between checkpoints linearly.

    NaN throughout unless the curve clearly ends higher than it starts.
    """
    steps, rise = np.asarray(steps, float), curves[:, -1] - curves[:, 0]
    if len(steps) < 3 or not interval(rise)[1] > 0:
        return np.full(len(curves), np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = (curves - curves[:, :1]) / rise[:, None]
        below = (len(steps) - 1 - (shares < 0.5)[:, ::-1].argmax(1)).clip(max=len(steps) - 2)
        before, after = (shares[range(len(curves)), below + n] for n in (0, 1))
        found = steps[below] + (0.5 - before) / (after - before) * np.diff(steps)[below]
    return np.where(rise > 0, found, np.nan)


def holm(p: ArrayLike) -> NDArray[np.float64]:
    """p-values adjusted so that the chance of any false positive among them stays at the level."""
    p = np.asarray(p, float)
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted
