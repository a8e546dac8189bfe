"""When a curve appears: the step from which it stays above the middle of its rise."""

import numpy as np
import pandas as pd

from mechground.stats.estimation import column_means


def half_way(curves: pd.DataFrame) -> pd.Series:
    """Each prompt's contribution to the onset. `curves` has a row a prompt and a column a step.

    The onset is the mean curve's, interpolated between checkpoints. The values returned have it as
    their mean and vary as it does (the delta method), so their interval is the onset's. They are
    NaN unless there are three checkpoints and the curve clearly ends higher than it starts.
    """
    steps, mean = curves.columns.to_numpy(float), column_means(curves).mean
    first, last = curves.iloc[:, 0], curves.iloc[:, -1]
    if len(steps) < 3 or not column_means(last - first).interval()[0] > 0:
        return first * np.nan
    middle = (mean[0] + mean[-1]) / 2
    n = np.flatnonzero(mean < middle)[-1]
    share, gap = (middle - mean[n]) / (mean[n + 1] - mean[n]), steps[n + 1] - steps[n]
    at_onset = (1 - share) * curves.iloc[:, n] + share * curves.iloc[:, n + 1]
    return steps[n] + gap * (share + ((first + last) / 2 - at_onset) / (mean[n + 1] - mean[n]))
