"""Intervals for numbers that come one to a seed."""

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import special


def t_interval(values: ArrayLike) -> tuple[float, float, float]:
    """The mean and Student's 95% interval, leaving NaN out. One value has no interval."""
    kept = np.asarray(values, float)
    kept = kept[np.isfinite(kept)]
    if len(kept) < 2:
        return float(kept[0]) if len(kept) else np.nan, np.nan, np.nan
    half = special.stdtrit(len(kept) - 1, 0.975) * kept.std(ddof=1) / np.sqrt(len(kept))
    return kept.mean(), kept.mean() - half, kept.mean() + half


def pearson(x: ArrayLike, y: ArrayLike) -> dict[str, float]:
    """`r`, its 95% interval and `p`, over the `n` points at which both are defined."""
    points = np.array([x, y], float)
    points = points[:, np.isfinite(points).all(axis=0)]
    n = points.shape[1]
    if n < 4 or not np.ptp(points, axis=1).all():
        return dict.fromkeys(("r", "low", "high", "p"), np.nan) | {"n": n}
    result = scipy.stats.pearsonr(*points)
    low, high = result.confidence_interval()
    return {"r": result.statistic, "low": low, "high": high, "p": result.pvalue, "n": n}
