"""Means and correlations of numbers that come one to a seed. A `Mean` counts seeds as words."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from mechground.stats.means import Mean, Unit


def seed_mean(values: ArrayLike) -> Mean:
    """The mean with Student's interval, leaving NaN out. One value has no interval."""
    kept = np.asarray(values, float)
    n = len(kept := kept[np.isfinite(kept)])
    mean, variance = kept.mean() if n else np.nan, kept.var(ddof=1) / n if n > 1 else np.nan
    return Mean("mean", mean, variance, n - 1, Unit.PLAIN, n, n)


def pearson(x: ArrayLike, y: ArrayLike) -> tuple[Mean, float]:
    """Pearson's r with Fisher's interval, and its exact p, over the points that have both."""
    points = np.array([x, y], float)
    points = points[:, np.isfinite(points).all(axis=0)]
    n = points.shape[1]
    if n < 4 or not np.ptp(points, axis=1).all():
        return Mean("r", unit=Unit.CORRELATION, prompts=n, words=n), np.nan
    r, p = scipy.stats.pearsonr(*points)
    return Mean("r", r, 1 / (n - 3), np.inf, Unit.CORRELATION, n, n), p
