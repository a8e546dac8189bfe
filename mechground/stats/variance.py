"""The variance of a mean over rows that share words, contexts and seeds.

Each factor, and each combination of factors, adds a random effect. A sum of squares is taken for
each, and their exact expectations give the one combination that is unbiased for the variance of the
mean. In a full table of words by contexts that is the textbook's

    (MS_word + MS_context − MS_residual) / rows

The same equations cover gaps, and a factor that is nested in another.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]  # each row's level of a factor, counted from zero
_FEW = 4.5  # degrees of freedom: five levels or fewer


@dataclass(frozen=True)
class Means:
    """Some means, with the variance of each and that variance's degrees of freedom."""

    mean: Floats
    variance: Floats
    degrees_of_freedom: Floats

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        half = special.stdtrit(self.degrees_of_freedom, (1 + level) / 2) * np.sqrt(self.variance)
        return self.mean - half, self.mean + half

    @property
    def p(self) -> Floats:
        """The two-sided p-value against zero."""
        with np.errstate(invalid="ignore", divide="ignore"):
            t = np.where(self.mean == 0, 0, np.abs(self.mean) / np.sqrt(self.variance))
        return 2 * special.stdtr(self.degrees_of_freedom, -t)


def satterthwaite(variances: ArrayLike, degrees: ArrayLike) -> Floats:
    """The degrees of freedom of each column's sum of `variances`, never fewer than any term has.

    A variance from a handful of levels is often small by luck, and the usual formula then trusts
    the sum too far. So its share of the sum is not squared, which is close to Cochran and Cox's.
    """
    variances = np.asarray(variances)
    degrees = np.reshape(degrees, (len(variances), -1))
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = variances / variances.sum(0)
        weights = np.where(degrees < _FEW, np.maximum(shares, shares**2), shares**2)
        found = 1 / (weights / degrees).sum(0)
    return np.fmax(found, degrees.min(0))


def encode(labels: ArrayLike) -> Codes:
    return pd.factorize(np.asarray(labels), use_na_sentinel=False)[0]


def _cross(first: Codes, second: Codes) -> Codes:
    return encode(first * (second.max() + 1) + second)


def _weights(words: Codes, seeds: Codes) -> Floats:
    """Each seed counts equally, each word within it, and each row within that."""
    cells = _cross(words, seeds)
    weights = 1 / np.bincount(cells)[cells]
    return weights / np.bincount(seeds, weights)[seeds] / (seeds.max() + 1)


def _degrees_of_freedom(shares: Floats) -> float:
    """For a sum of squares over weighted levels. With n equal weights, the result is n − 1."""
    squares = shares**2
    shift = squares.sum() / 2 - shares
    trace = squares @ (1 + 2 * shift)
    norm = squares**2 @ (1 + 4 * shift) + 2 * squares.sum() * (squares @ shift**2)
    return max(1.0, float(trace**2 / (norm + 2 * (squares @ shift) ** 2)))


def _outermost(factors: Sequence[Codes]) -> list[Codes]:
    """The factors that vary and are not nested in another, whose variance includes theirs."""
    kept: list[Codes] = []
    for codes in sorted((f for f in factors if f.any()), key=np.max):
        if all(_cross(codes, outer).max() > codes.max() for outer in kept):
            kept.append(codes)
    return kept


def _complete(values: Floats, words: Codes, seeds: Codes, others: Sequence[Codes]) -> Means:
    """The mean and its variance for each column of `values`, none of which has a gap."""
    weights, rows = _weights(words, seeds), np.arange(len(values))
    mean = values[0] + weights @ (values - values[0])  # exact for a constant column
    if not words.any():
        return Means(mean, mean * np.nan, mean * np.nan)

    outer = _outermost([words, seeds, *others])
    effects = {frozenset([n]): codes for n, codes in enumerate(outer)}
    for size in range(2, len(outer) + 1):
        for first, *rest in combinations(range(len(outer)), size):
            effects[frozenset([first, *rest])] = _cross(outer[first], effects[frozenset(rest)])
    # The weight of the level that each row is in. The last effect is the row's own.
    share = {key: np.bincount(codes, weights)[codes] for key, codes in effects.items()}
    shares = np.array([*share.values(), weights])
    loadings = shares @ weights  # what a unit of each effect's variance adds to the mean's
    overlap = np.full((len(loadings), len(loadings)), loadings[-1])
    overlap[:-1, :-1] = [[share[a | b] @ weights for b in share] for a in share]
    expected = overlap - 2 * (shares * weights) @ shares.T + np.outer(loadings, loadings)

    def squares(codes: Codes) -> Floats:
        return ((sparse.csr_array((weights, (codes, rows))) @ (values - mean)) ** 2).sum(0)

    observed = np.array([squares(codes) for codes in (*effects.values(), rows)])
    unbiased = np.linalg.lstsq(expected, loadings, rcond=1e-10)[0] @ observed
    # Each of these is the variance if its effect were the only one. The true variance lies between
    # the largest of them and their sum, so an estimate from few levels is clipped to that range.
    if_sole = observed * (loadings / expected.diagonal())[:, None]
    main_effects = if_sole[: len(outer)]
    variance = np.maximum(
        np.minimum(unbiased, main_effects.sum(0)), np.maximum(main_effects.max(0), if_sole[-1])
    )
    degrees = [_degrees_of_freedom(np.bincount(codes, weights).astype(float)) for codes in outer]
    residual = max(len(rows) - 1 - sum(degrees), *degrees)
    degrees_of_freedom = satterthwaite(
        [*main_effects, variance - main_effects.sum(0)], [*degrees, residual]
    )
    return Means(mean, variance, degrees_of_freedom)


def crossed_means(
    values: ArrayLike, words: ArrayLike, *others: ArrayLike, seeds: ArrayLike | None = None
) -> Means:
    """The mean of each column of `values`, without NaN. `others` are factors such as contexts.

    A column with one word has no variance. Any other factor with one level is taken as given.
    """
    table = np.asarray(values, float)
    table = table[:, None] if table.ndim == 1 else table
    seeds = np.zeros(len(table)) if seeds is None else seeds
    factors = [encode(labels) for labels in (words, seeds, *others)]
    present = ~np.isnan(table)
    same_gaps: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(present.any(0) & ~np.isinf(table).any(0)).tolist():
        same_gaps.setdefault(present[:, column].tobytes(), []).append(column)
    result = np.full((3, table.shape[1]), np.nan)
    for columns in same_gaps.values():
        rows = present[:, columns[0]]
        kept = [encode(codes[rows]) for codes in factors]
        found = _complete(table[np.ix_(rows, columns)], kept[0], kept[1], kept[2:])
        result[:, columns] = found.mean, found.variance, found.degrees_of_freedom
    return Means(*result)
