"""The one estimator: a mean with its interval and test, for arrays and for probes' tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mechground.core.errors import MechgroundError, first_line
from mechground.stats.variance import Floats, Means, crossed_means, satterthwaite

LABELS = ("seed", "item", "word", "context", "frame")  # the columns that identify a prompt


class Estimate(NamedTuple):
    """A mean, its 95% interval, and a two-sided p against zero. What is unknown is NaN."""

    mean: float
    low: float
    high: float
    p: float

    @classmethod
    def of(cls, means: Means) -> "Estimate":
        return cls(*(part.item() for part in (means.mean, *means.interval(), means.p)))


def _column(name: str, given: ArrayLike, length: int | None = None) -> pd.Series:
    try:
        if not pd.api.types.is_list_like(given, allow_sets=False) or isinstance(given, dict):
            raise TypeError(f"it is a {type(given).__name__}")
        if getattr(given, "ndim", 1) != 1:
            raise TypeError(f"its shape is {np.shape(given)}")
        column = pd.Series(given).reset_index(drop=True)
        if length is None:
            return pd.to_numeric(column).astype("Float64").astype(float)
        codes = pd.Series(pd.factorize(column)[0])
    except (TypeError, ValueError) as error:
        kind = "numbers" if length is None else "labels"
        raise MechgroundError(
            f"`{name}` must be a flat list of {kind}: {first_line(error)}."
        ) from None
    if len(codes) != length:
        raise MechgroundError(
            f"There are {length:,} values but {len(codes):,} {name}. Give one for each value."
        )
    if (codes < 0).any():
        raise MechgroundError(f"`{name}` has no label at position {codes.idxmin()}.")
    return codes


def estimate(
    values: ArrayLike, words: ArrayLike, contexts: ArrayLike, *, seeds: ArrayLike | None = None
) -> Estimate:
    """The mean of `values`, its 95% interval and a two-sided p against zero.

    Give each value's word and context, and its run's seed if there are several runs. All three are
    taken as samples, so the interval is for other words, other contexts and other seeds. Each seed
    counts equally, and within it each word, over the values that it has. NaN is left out. With one
    word there is a mean but no interval.
    """
    numbers = _column("values", values)
    if numbers.empty:
        raise MechgroundError("`values` is empty, so there is nothing to estimate.")
    if (infinite := np.isinf(numbers)).any():
        raise MechgroundError(
            f"`values` is infinite at position {infinite.idxmax()}. Use NaN to leave a value out."
        )
    return Estimate.of(
        crossed_means(
            numbers,
            _column("words", words, len(numbers)),
            _column("contexts", contexts, len(numbers)),
            seeds=None if seeds is None else _column("seeds", seeds, len(numbers)),
        )
    )


def by_prompt(table: pd.DataFrame, measures: Sequence[str], by: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each prompt, indexed by its labels, and a column for each measure and cell of `by`.

    Several rows of one prompt and cell are averaged. A label that is always empty is left out.
    """
    labels = [name for name in LABELS if name in table and name not in by]
    keys = [*(name for name in labels if table.empty or table[name].notna().any()), *by]
    cells = table.groupby(keys, dropna=False, observed=True)[list(measures)].mean()
    cells = cells.astype(float).rename_axis(columns="measure")
    return pd.DataFrame(cells.unstack(list(by))) if by else cells


def column_means(wide: pd.DataFrame | pd.Series) -> Means:
    """The mean of each column of a table that is indexed by `word` and any others of LABELS."""
    labels = wide.index.to_frame(index=False)
    others = [labels[name] for name in ("context", "frame") if name in labels]
    return crossed_means(wide.to_numpy(float), labels["word"], *others, seeds=labels.get("seed"))


def sample_sizes(wide: pd.DataFrame) -> dict[str, list[int]]:
    """How many `prompts` and how many `words` have a value, in each column of `by_prompt`."""
    words = wide.notna().groupby(level="word").any()
    return {"prompts": wide.count().tolist(), "words": words.sum().tolist()}


def estimate_table(
    table: pd.DataFrame, measures: Sequence[str], by: Sequence[str] = ()
) -> pd.DataFrame:
    """A row of `mean`, `low`, `high`, `p`, `prompts` and `words` for each `measure` and cell.

    The interval covers `word`, and whichever of `context`, `frame` and `seed` the table has.
    """
    if table.empty:
        return pd.DataFrame(columns=["measure", *by, *Estimate._fields, "prompts", "words"])
    wide = by_prompt(table, measures, by)
    means = column_means(wide)
    low, high = means.interval()
    cells = wide.columns.to_frame(index=False)
    return cells.assign(mean=means.mean, low=low, high=high, p=means.p, **sample_sizes(wide))


def difference(first: pd.Series, second: pd.Series) -> Means:
    """The mean of `first` minus that of `second`, each a column of `by_prompt` with its own seeds.

    The sides are paired on the prompts that every run has, so what words and contexts share
    cancels. Seeds are not paired: each side adds the variance of its own seeds' means.
    """
    left, right = (side.unstack("seed").dropna() for side in (first, second))
    # A context's number depends on the run's vocabulary. An item's does not.
    extra = [name for name in ("context", "frame") if name in left.index.names]
    right = right.droplevel(extra).reindex(left.index.droplevel(extra)).set_axis(left.index)
    shared = right.notna().all(axis=1)
    left, right = left[shared], right[shared]
    paired = column_means(left.mean(axis=1) - right.mean(axis=1))
    runs = [column_means(side).mean for side in (left, right) if side.shape[1] > 1]
    variances = np.vstack([paired.variance, *(means.var(ddof=1) / len(means) for means in runs)])
    degrees = np.vstack([paired.degrees_of_freedom, *(len(means) - 1 for means in runs)])
    return Means(paired.mean, variances.sum(0), satterthwaite(variances, degrees))


def holm(p: ArrayLike) -> Floats:
    """Adjust p-values by Holm's method. A NaN stays NaN, and does not count as a test."""
    p = np.asarray(p, float)
    order, adjusted = np.argsort(p)[: np.isfinite(p).sum()], np.full_like(p, np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
