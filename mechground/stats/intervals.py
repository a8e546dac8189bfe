"""Intervals for a mean over prompts, when words and contexts are both samples."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 2**22


def _draws(labels: ArrayLike, rng: np.random.Generator, resamples: int) -> NDArray[np.int64]:
    """How often each prompt's label is drawn in each resample."""
    kinds, index = np.unique(labels, return_inverse=True)
    return rng.multinomial(len(kinds), np.full(len(kinds), 1 / len(kinds)), resamples)[:, index]


def mean_interval(values: ArrayLike, words: ArrayLike, contexts: ArrayLike) -> NDArray[np.float64]:
    """The mean and its 95% interval, as rows (mean, low, high), for each column of `values`.

    Each word counts equally, however many prompts it has. Words and contexts are resampled
    independently, and a prompt is weighted by the product of their counts (Owen's pigeonhole
    bootstrap). NaN values are left out. A column with values for only one word has no interval.
    """
    words = np.asarray(words)
    table = np.asarray(values, dtype=float).reshape(len(words), -1)
    present = np.isfinite(table)
    _, word_index, prompts = np.unique(words, return_inverse=True, return_counts=True)
    word_index = word_index[:, None]
    counted = present / prompts[word_index]
    filled = np.where(present, table, 0.0) * counted
    rng = np.random.default_rng(0)
    at_once = max(1, min(RESAMPLES, _WEIGHTS_AT_ONCE // len(words)))
    means = []
    with np.errstate(invalid="ignore", divide="ignore"):
        for done in range(0, RESAMPLES, at_once):
            size = min(at_once, RESAMPLES - done)
            weights = (_draws(words, rng, size) * _draws(contexts, rng, size)).astype(float)
            means.append((weights @ filled) / (weights @ counted))
        result = np.full((3, table.shape[1]), np.nan)
        result[0] = filled.sum(0) / counted.sum(0)
    several = np.where(present, word_index, -1).max(0) > np.where(
        present, word_index, len(words)
    ).min(0)
    if several.any():
        result[1:, several] = np.nanpercentile(np.vstack(means)[:, several], [2.5, 97.5], axis=0)
    return result
