"""Correlations across words, with intervals from the jackknife, and across seeds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy  # whose `stats` takes a second to load, and so waits until it is used
from numpy.typing import ArrayLike

from mechground.stats.means import Mean, Unit, fisher_z
from mechground.stats.variance import Floats, Means, crossed_means


def correlations(x: ArrayLike, y: ArrayLike) -> Floats:
    """Pearson's r of `x` with each column of `y`. Row 0 uses all points, and the rest omit one."""
    x, y = np.asarray(x, float)[:, None], np.asarray(y, float).reshape(np.size(x), -1)
    x, y = x - x[0], y - y[0]  # a constant becomes exactly zero
    x, y, n = x - x.mean(), y - y.mean(0), len(x)
    xy, xx, yy = (
        np.vstack([part.sum(0), part.sum(0) - part * n / (n - 1)]) for part in (x * y, x * x, y * y)
    )
    varies = (xx > 1e-12 * xx[0]) & (yy > 1e-12 * yy[0])
    with np.errstate(invalid="ignore", divide="ignore"):
        r = np.where(varies, xy / np.sqrt(xx * yy), 0).clip(-1, 1)
    return np.where(varies[0], r, np.nan)


def pseudo_values(statistic: Floats) -> Floats:
    """The jackknife's pseudo-values, from a statistic over all words (row 0) and without each.

    Their mean is the statistic, and the variance of that mean is the statistic's variance.
    """
    without = statistic[1:]
    return statistic[0] + (len(without) - 1) * (without.mean(0) - without)


def jackknifed(runs: Sequence[Floats], words: Sequence[ArrayLike]) -> Means:
    seeds = np.repeat(np.arange(len(runs)), [len(statistic) - 1 for statistic in runs])
    return crossed_means(np.vstack([*map(pseudo_values, runs)]), np.concatenate(words), seeds=seeds)


def pooled_correlations(runs: Sequence[Floats], words: Sequence[ArrayLike]) -> list[Mean]:
    """Pool each column of the runs' `correlations` as Fisher's z, over words and seeds."""
    z, sample = jackknifed([fisher_z(r) for r in runs], words), min(len(r) - 1 for r in runs)
    return Mean.each_of(replace(z, mean=np.tanh(z.mean)), "r", Unit.CORRELATION, sample, sample)


def pooled_r_squared(runs: Sequence[Floats], words: Sequence[ArrayLike]) -> Floats:
    """Rows of R², low and high, from the `correlations` of one run or of several seeds' runs.

    The 95% interval is found for r and squared last. Squaring first would hide an r that may be
    zero.
    """
    mean = np.mean([r[0] ** 2 for r in runs], axis=0)
    low, high = np.transpose([r.interval() for r in pooled_correlations(runs, words)])
    nearest = np.where(low * high <= 0, 0, np.minimum(low**2, high**2))
    bounds = np.minimum(nearest, mean), np.maximum(np.maximum(low**2, high**2), mean)
    return np.array([mean, *bounds])


def r_squared_changes(
    runs: Sequence[Floats], words: Sequence[ArrayLike], base: int, columns: Sequence[int]
) -> Means:
    """R² in each of `columns` minus R² in the column `base`, paired by word and seed."""
    return jackknifed([r[:, columns] ** 2 - r[:, [base]] ** 2 for r in runs], words)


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


def pearson(x: ArrayLike, y: ArrayLike) -> tuple[Mean, float]:
    """Pearson's r with Fisher's interval, and its exact p, over the points that have both."""
    points = np.array([x, y], float)
    points = points[:, np.isfinite(points).all(axis=0)]
    n = points.shape[1]
    if n < 4 or not np.ptp(points, axis=1).all():
        return Mean("r", unit=Unit.CORRELATION, prompts=n, words=n), np.nan
    r, p = scipy.stats.pearsonr(*points)
    return Mean("r", r, 1 / (n - 3), np.inf, Unit.CORRELATION, n, n), p
