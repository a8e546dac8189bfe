"""Spearman's ρ across words, alone or with a third variable partialled out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy  # whose `stats` takes a second to load, and so waits until it is used
from numpy.typing import ArrayLike

from mechground.stats.association import pooled_correlations
from mechground.stats.means import Mean
from mechground.stats.variance import Floats


def _rho(ranks: Floats) -> float:
    """The correlation of the first two rows, after removing from both what a third row predicts."""
    x, y, *control = ranks - ranks.mean(axis=1, keepdims=True)
    for z in control:
        if z.any():
            x, y = x - z * (x @ z) / (z @ z), y - z * (y @ z) / (z @ z)
    return float(x @ y / np.sqrt((x @ x) * (y @ y))) if min(x @ x, y @ y) > 1e-9 else np.nan


def rank_correlations(x: ArrayLike, y: ArrayLike, control: ArrayLike | None = None) -> Floats:
    """ρ over all points, then without each in turn. Infinite values tie for the last rank."""
    ranks = scipy.stats.rankdata([x, y] if control is None else [x, y, control], axis=1)
    without = []
    for n, omitted in enumerate(ranks.T[..., None]):
        without.append(
            _rho(np.delete(ranks - (ranks > omitted) - (ranks == omitted) / 2, n, axis=1))
        )
    return np.array([_rho(ranks), *np.nan_to_num(without)])


def pooled_rho(runs: Sequence[Floats], words: Sequence[ArrayLike]) -> Mean:
    """Pool the `rank_correlations` of one run or of several seeds. It is NaN if any run's is."""
    [rho] = pooled_correlations([run[:, None] for run in runs], words)
    return replace(rho, mean=np.nan) if any(np.isnan(run[0]) for run in runs) else rho
