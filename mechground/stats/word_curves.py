"""When each word is learnt, from its own curves. A word that never is has an infinite step."""

import numpy as np
import pandas as pd
from scipy import special

from mechground.stats.variance import Floats, crossed_means

_MIDPOINTS = 400
_SLOPES = np.geomspace(0.5, 50, 120)  # logits for a tenfold number of steps
_WORDS_AT_ONCE = 100


def _last_crossing(steps: Floats, curves: Floats) -> Floats:
    """For each row, the step from which it stays above zero. NaN if it is never below."""
    below = curves < 0
    n = np.minimum(len(steps) - 1 - below[:, ::-1].argmax(axis=1), len(steps) - 2)
    before, after = (np.take_along_axis(curves, (n + k)[:, None], 1)[:, 0] for k in (0, 1))
    with np.errstate(invalid="ignore", divide="ignore"):
        crossing = steps[n] + (steps[n + 1] - steps[n]) * before / (before - after)
    return np.where(below.any(axis=1), crossing, np.nan)


def word_onsets(curves: pd.DataFrame, least: float) -> pd.DataFrame:
    """`onset`, `low` and `high` by word, from a row for each word and context and a column a step.

    The onset is the step from which the word's mean stays above half of its last value. It is
    interpolated, and no earlier than the first step. A word has one only if the 95% interval of its
    last value, over its contexts, lies above `least`; with one context, if the value itself does.

    `low` and `high` are where the ends of the 95% band around (value − half of the last value)
    cross zero. So the interval widens by itself where a curve is flat.
    """
    words, steps = curves.index.get_level_values("word"), curves.columns.to_numpy(float)
    codes, names = pd.factorize(words)
    places = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    values = np.full((places.max() + 1, len(names), len(steps)), np.nan)  # context, word, step
    values[places, codes] = curves.to_numpy(float)
    excess = (values - values[..., -1:] / 2).reshape(len(values), -1)
    means = crossed_means(excess, np.arange(len(values)))  # here the contexts are the sample
    mean, low, high = (part.reshape(values.shape[1:]) for part in (means.mean, *means.interval()))
    learnt = 2 * np.fmin(low[:, -1], mean[:, -1]) > least
    onset, latest = (np.fmax(_last_crossing(steps, curve), steps[0]) for curve in (mean, low))
    earliest, known = np.nan_to_num(_last_crossing(steps, high)), learnt & ~np.isnan(low[:, -1])
    return pd.DataFrame(
        {
            "onset": np.where(learnt, onset, np.inf),
            "low": np.where(known, earliest, np.nan),
            "high": np.where(known, latest, np.nan),
        },
        names.rename("word"),
    )


def sigmoid_midpoints(surprisal: pd.DataFrame, least: float) -> pd.Series:
    """Chang and Bergen's age of acquisition, from a row for each word and a column a step.

    It is the midpoint of the least-squares sigmoid over log10(1 + step). Midpoint and slope are
    found on a grid, which cannot fail to converge; the two levels then follow exactly. A word has
    none if the sigmoid falls by `least` or less, or has its midpoint at the last step or later.
    """
    time = np.log10(1 + surprisal.columns.to_numpy(float))
    midpoints = np.repeat(np.linspace(time[0], time[-1], _MIDPOINTS), len(_SLOPES))
    shapes = special.expit(np.tile(_SLOPES, _MIDPOINTS)[:, None] * (midpoints[:, None] - time))
    shapes -= shapes.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    found = []
    for curves in np.array_split(surprisal.to_numpy(float), len(surprisal) // _WORDS_AT_ONCE + 1):
        best = np.abs(curves @ shapes.T).argmax(axis=1)
        fall = (curves * shapes[best]).sum(axis=1) * (shapes[best, 0] - shapes[best, -1])
        learnt = (fall > least) & (midpoints[best] < time[-1])
        found.append(np.where(learnt, 10 ** midpoints[best] - 1, np.inf))
    return pd.Series(np.concatenate(found), surprisal.index)
