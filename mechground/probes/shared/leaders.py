"""The ranking of heads as a page reads it, and the estimates of a tested set."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from mechground.core.progress import listing
from mechground.report.estimates import estimates, interval, select
from mechground.report.findings import ALPHA, EVIDENCE_BITS, head_name
from mechground.report.group import Group, remembered

SIZES = (1, 2, 4, 8, 16, 32)  # of the sets that are tested
LEADING = 8  # heads, of which the other probes ask what they carry

SET_MEANS = ["gain", "gain_lost", "control", "cost", "control_cost", "restored", "control_restored"]
_EXCESS = {
    "excess": ("gain_lost", "control"),
    "excess_cost": ("cost", "control_cost"),
    "excess_restored": ("restored", "control_restored"),
}


@remembered
def effects(group: Group) -> pd.DataFrame:
    """An estimate of the signed effect for each step and head, with the head's `name`."""
    rows = group.estimate("head_effects", ["effect"], ["layer", "head"]).reset_index(drop=True)
    return rows.assign(name=list(map(head_name, rows["layer"], rows["head"])))


def by_effect(group: Group, step: int) -> pd.DataFrame:
    """The leading head comes first."""
    return select(effects(group), step=step).sort_values("mean", ascending=False, kind="stable")


def is_clear(heads: pd.DataFrame) -> pd.Series:
    """For all heads of one step: whether the effect, of either sign, is beyond doubt."""
    is_large = (heads["low"] > EVIDENCE_BITS) | (heads["high"] < -EVIDENCE_BITS)
    return is_large & (heads["p"] < ALPHA / len(heads))


def untried(group: Group) -> str:
    """For the caption of a map of single heads."""
    tried = group.settings.tried_heads
    if tried >= group.model["layers"] * group.model["heads"]:
        return ""
    return (
        f" Only the {tried} heads with the largest signed effect were tried. For the "
        "others, that estimate is all there is."
    )


def head_names(dotted: str | Sequence[str]) -> list[str]:
    heads = dotted.split() if isinstance(dotted, str) else dotted
    return [head_name(*head.split(".")) for head in heads]


def tested_sets(rows: pd.DataFrame) -> list[list[str]]:
    """One set if the two halves of the words chose alike, and otherwise two."""
    return [chosen.split() for chosen in rows["chosen"].unique()]


def sets_in_words(rows: pd.DataFrame) -> str:
    first, *others = (head_names(heads) for heads in tested_sets(rows))
    if not others:
        return f"Both halves of the words chose {listing(first)}."
    if shared := [name for name in first if name in others[0]]:
        return f"Both halves of the words chose {listing(shared)}; they differ in the rest."
    halves = [listing(names) or "none" for names in (first, *others)]
    return f"One half of the words chose {halves[0]}, and the other {halves[1]}."


def set_estimates(table: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Of a table from `zeroed_and_patched`, with each effect's excess over its control."""
    excess = {name: table[chosen] - table[control] for name, (chosen, control) in _EXCESS.items()}
    # Only a mismatch as long as its match can be patched, so `restored` may have fewer prompts.
    excess["restorable"] = table["gain"].where(table["restored"].notna())
    return estimates(table.assign(**excess), [*SET_MEANS, *excess], by)


def with_intervals(rows: pd.DataFrame, measures: Sequence[str]) -> dict[str, Any]:
    """For a summary, from estimates that are indexed by measure: `NAME` and `NAME_ci`."""
    means = {name: rows.loc[name, "mean"] for name in measures}
    return means | {f"{name}_ci": interval(rows.loc[name]) for name in measures}


def set_summary(rows: pd.DataFrame) -> dict[str, Any]:
    """From one set's estimates, indexed by measure."""
    return with_intervals(rows, [*SET_MEANS, *_EXCESS, "restorable"]) | {
        "p": rows.loc["excess", "p"],
        "p_restored": rows.loc["excess_restored", "p"],
    }
