"""Spearman's ρ across words, alone or with a third variable partialled out."""

from collections.abc import Sequence

import numpy as np
import scipy  # whose `stats` takes a second to load, and so waits until it is used
from numpy.typing import ArrayLike

from mechground.stats.association import jackknifed
from mechground.stats.estimation import Estimate
from mechground.stats.variance import Floats


def _rho(ranks: Floats) -> float:
    """Of the first two rows, after removing from both what a third row predicts."""
    x, y, *control = ranks - ranks.mean(axis=1, keepdims=True)
    for z in control:
        if z.any():
            x, y = x - z * (x @ z) / (z @ z), y - z * (y @ z) / (z @ z)
    return float(x @ y / np.sqrt((x @ x) * (y @ y))) if min(x @ x, y @ y) > 1e-9 else np.nan


def rank_correlations(x: ArrayLike, y: ArrayLike, control: ArrayLike | None = None) -> Floats:
    """ρ over all points, then without each in turn. Infinite values tie for the last rank."""
    ranks = scipy.stats.rankdata([x, y] if control is None else [x, y, control], axis=1)
    without = []
    for n, gone in enumerate(ranks.T[..., None]):
        without.append(_rho(np.delete(ranks - (ranks > gone) - (ranks == gone) / 2, n, axis=1)))
    return np.array([_rho(ranks), *np.nan_to_num(without)])


def pooled_rho(runs: Sequence[Floats], words: Sequence[ArrayLike]) -> Estimate:
    """From the `rank_correlations` of one run or of several seeds' runs; NaN if one has none.

    The mean, the interval and the test are those of Fisher's z, by the jackknife over words.
    """
    if any(np.isnan(run[0]) for run in runs):
        return Estimate(np.nan, np.nan, np.nan, np.nan)
    z = Estimate.of(jackknifed([np.arctanh(run[:, None] * (1 - 1e-12)) for run in runs], words))
    return Estimate(*np.tanh(z[:3]).tolist(), z.p)  # type: ignore[call-arg]
