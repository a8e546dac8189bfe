"""How a set of heads is compared with its control."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mechground.report.estimates import estimates
from mechground.report.findings import ALPHA, EVIDENCE_BITS
from mechground.report.view import Topic

CAUSES = Topic("ablation", "Do those heads cause it?", 60)
GUIDE = (
    "They do if removing them loses more gain than removing their neighbours, and they suffice if "
    "they alone bring the gain back."
)


def beyond_control(effect: pd.Series, excess: pd.Series, tests: int = 1) -> bool:
    """A control can move gain the other way, so the heads need an effect of their own as well."""
    clear = excess["low"] > EVIDENCE_BITS and excess["p"] < ALPHA / tests
    return bool(clear and effect["low"] > 0)


def against_control(
    table: pd.DataFrame, treated: str, measures: Sequence[str], by: Sequence[str] = ()
) -> pd.DataFrame:
    """Estimates over the prompts on which a set of heads is judged, with counts of those prompts.

    They are the prompts with a fair control, so that both sides are means over the same prompts.
    Where no prompt has one, they are all that have a set, and there is no control and no test.
    """
    keys = ["step", *by]
    fair = table["control"].notna()
    none_fair = ~fair.groupby([table[key] for key in keys]).transform("any")
    table = table.assign(judged=fair | (table[treated].notna() & none_fair))
    counts = table.groupby(keys).agg(
        of_prompts=("judged", "size"),
        judged_prompts=("judged", "sum"),
        unfair_prompts=("unfair", "sum"),
    )
    overall = estimates(table.assign(unpaired=table[treated]), ["heads", "unpaired"], by)
    overall = overall.pivot(index=keys, columns="measure", values="mean")
    table.loc[~table["judged"], list(measures)] = np.nan
    return estimates(table, measures, by).join(counts.join(overall), on=keys)


def judged_on(rows: pd.DataFrame) -> str:
    """For a caption: on how many of its prompts a comparison with control heads really rests."""
    last = rows.iloc[-1]
    at = "At the last step it" if rows["step"].nunique() > 1 else "It"
    text = f"{at} rests on {last['judged_prompts']:,} of them"
    if unfair := last["unfair_prompts"]:
        text += f"; on {unfair:,} a layer has too few other heads for a fair control"
    return f"{text}."
