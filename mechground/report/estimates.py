"""Picking rows from a table, and turning them into means with intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mechground.stats.estimation import estimate_table


def select(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """The rows whose columns have these values, or for a list, one of them."""
    chosen = [
        table[column].isin(value if isinstance(value, list) else [value]).to_numpy(bool)
        for column, value in values.items()
    ]
    return table.take(np.flatnonzero(np.all(chosen, axis=0))) if chosen else table


def one(table: pd.DataFrame, **values: Any) -> pd.Series:
    """The first row with these values, or a row of NaN if there is none."""
    rows = select(table, **values)
    return rows.iloc[0] if len(rows) else pd.Series(np.nan, table.columns)


def interval(row: pd.Series) -> list[float] | None:
    return None if pd.isna(row["low"]) else [row["low"], row["high"]]


def estimates(rows: pd.DataFrame, measures: Sequence[str], by: Sequence[str] = ()) -> pd.DataFrame:
    """`mean`, `low`, `high`, `p`, `prompts` and `words` for each step, cell of `by` and measure."""
    keys = ["step", *by]
    return estimate_table(rows, measures, keys).sort_values(keys, kind="stable")
