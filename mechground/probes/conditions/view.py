"""Each condition's gain and accuracy, and how the conditions differ on paired rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import pandas as pd

from mechground.probes.shared.evidence import GAIN
from mechground.report import charts
from mechground.report.estimates import as_shares, estimates, interval, one, select
from mechground.report.figure import Figure
from mechground.report.findings import (
    ALPHA,
    Finding,
    number,
    p_value,
    percentage,
    quantity,
    too_little,
)
from mechground.report.group import Group, remembered
from mechground.report.view import Across, Overlay, Placement, Topic, View
from mechground.stats.estimation import holm

_TOPIC = Topic(
    "conditions",
    "How do the conditions differ?",
    15,
    "Intervals cover words and contexts, and seeds where a group has several.",
)
_MOST_FINDINGS = 6


def _names(group: Group) -> list[str]:
    return group.tables["conditions"]["condition"].unique().tolist()


@remembered
def _means(group: Group, measure: str) -> pd.DataFrame:
    """In the order of the stimuli."""
    rows = pd.concat(
        estimates(select(group.tables["conditions"], condition=name), [measure], ["condition"])
        for name in _names(group)
    )
    return as_shares(rows) if measure == "accuracy" else rows


@remembered
def _differences(group: Group) -> pd.DataFrame:
    """Each condition less each earlier one. A word's nth rows are a pair, and share a context."""
    table = group.tables["conditions"].fillna({"seed": 0})
    gains = table.pivot(index=["step", "seed", "word", "row"], columns="condition", values="gain")
    prompts, parts = gains.index.to_frame(index=False).rename(columns={"row": "context"}), []
    for against, name in combinations(_names(group), 2):
        rows = prompts.assign(difference=(gains[name] - gains[against]).to_numpy())
        parts.append(estimates(rows, ["difference"]).assign(condition=name, against=against))
    if not parts:
        return pd.DataFrame(columns=["step", "condition", "against", "mean"])
    found = pd.concat(parts, ignore_index=True)
    return found.assign(p_holm=found.dropna(subset="p").groupby("step")["p"].transform(holm))


def _summary(group: Group, step: int) -> dict[str, Any]:
    conditions = {}
    for _, gain in select(_means(group, "gain"), step=step).iterrows():
        accuracy = one(_means(group, "accuracy"), step=step, condition=gain["condition"])
        conditions[gain["condition"]] = {
            "gain": gain["mean"],
            "gain_ci": interval(gain),
            "accuracy": accuracy["mean"],
            "accuracy_ci": interval(accuracy),
            "prompts": gain["prompts"] // len(group.members),
        }
    differences = [
        row[["condition", "against", "mean"]].to_dict()
        | {"ci": interval(row), "p": row["p"], "p_holm": row["p_holm"]}
        | {"pairs": row["prompts"] // len(group.members)}
        for _, row in select(_differences(group), step=step).iterrows()
    ]
    return {"conditions": conditions, "condition_differences": differences}


def _described(group: Group, name: str) -> str:
    gain, accuracy = (
        one(_means(group, measure), step=group.last, condition=name)
        for measure in ("gain", "accuracy")
    )
    return f"In “{name}”, gain is {quantity(gain)} and accuracy {percentage(accuracy)}."


def _findings(group: Group) -> Iterator[Finding]:
    """Against the first condition. summary.json has every pair."""
    every, first = select(_differences(group), step=group.last), _names(group)[0]
    for _, row in select(every, against=first)[:_MOST_FINDINGS].iterrows():
        question = f"Does “{row['condition']}” differ from “{first}”?"
        sides = f"{_described(group, row['condition'])} {_described(group, first)}"
        if not row["prompts"]:
            yield Finding(question, "They share no word, so they cannot be paired.", sides)
            continue
        if short := too_little(question, row):
            yield short._replace(detail=f"{short.detail} {sides}")
            continue
        corrected = f", corrected for {len(every)} differences" if len(every) > 1 else ""
        detail = (
            f"The paired difference is {quantity(row)}, with {p_value(row['p_holm'])}{corrected}. "
            f"{sides}"
        )
        answer = "There is no evidence of a difference."
        if row["p_holm"] < ALPHA:
            direction = "higher" if row["mean"] > 0 else "lower"
            answer = f"Its gain is {number(abs(row['mean']))} bits {direction}."
        yield Finding(question, answer, detail)


def _figures(group: Group) -> Iterator[Figure]:
    columns = ["step", "series", "mean", "low", "high", "prompts"]
    for measure, axis, caption in (
        ("gain", GAIN, "Each condition has only its own mismatches."),
        (
            "accuracy",
            "Accuracy",
            "How often the word is likelier after the match. Chance is a half.",
        ),
    ):
        data = _means(group, measure).rename(columns={"condition": "series"})[columns]
        title = f"{measure.capitalize()} by condition"
        figure = group.curve(f"condition_{measure}", title, caption, data, axis)
        if measure == "accuracy" and len(group.steps) == 1:
            figure = replace(
                figure, chart=charts.intervals(data, "series", None, axis, baseline=0.5)
            )
        yield figure
    first = _names(group)[0]
    if len(rows := select(_differences(group), against=first).dropna(subset="mean")):
        data = rows.assign(series=rows["condition"] + f" − {first}")[columns]
        caption = "A word's nth row in one condition is paired with its nth row in the other."
        yield group.curve(
            "condition_differences",
            "Paired differences",
            caption,
            data,
            "Difference in gain (bits)",
        )


def _overlays(group: Group) -> Iterator[Overlay]:
    data = select(_means(group, "gain"), step=group.last)
    yield Overlay(
        "conditions",
        "Gain by condition",
        data,
        GAIN,
        "condition",
        with_controls=True,
        ordered=False,
    )


VIEW = View(
    "conditions",
    _summary,
    _findings,
    _figures,
    lambda group: (
        "Conditions were scored apart. Their differences pair each word's nth rows, with Holm's "
        "correction for the number of differences."
    ),
    keys=["conditions", "condition_differences"],
    placement=Placement(
        _TOPIC,
        "Conditions",
        lambda group: f"The rest of this page is about the condition “{group.stimuli.condition}”.",
        lambda group: "conditions" in group.stimuli.traits,
    ),
    across=Across(_overlays, pools=True),
)
