"""Each condition's gain and accuracy, and how the conditions differ on paired rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import pandas as pd

from mechground.core.progress import counted
from mechground.probes.shared.plots import Plot
from mechground.probes.shared.topics import GAIN
from mechground.report import charts
from mechground.report.figure import Figure
from mechground.report.findings import (
    Finding,
    amount,
    brief,
    difference_finding,
    joined,
    over_seeds,
    sentences,
)
from mechground.report.group import Group, cached, select
from mechground.report.view import LINK, OVERVIEW, Across, Overlay, Placement, Topic, View
from mechground.stats.estimation import holm
from mechground.stats.judgement import Judgement
from mechground.stats.means import Unit

_TOPIC = Topic(
    "conditions",
    "How do the conditions differ?",
    15,
    "Intervals cover words and contexts, and seeds where a group has several.",
    under=LINK,
)
_MOST_FINDINGS = 10  # every pair of five conditions


def _names(group: Group) -> list[str]:
    return group.tables["conditions"]["condition"].unique().tolist()


@cached
def _conditions(group: Group, step: int) -> dict[str, Judgement]:
    """Each condition's gain, with its accuracy beside it, in the order of the stimuli."""
    rows, beside = group.at("conditions", step), {"accuracy": Unit.SHARE}
    found = group.judge_each(rows, "gain", by=["condition"], beside=beside)
    return {name: found[name] for name in _names(group) if name in found}


@cached
def _differences(group: Group, step: int) -> dict[tuple[str, str], Judgement]:
    """Each condition minus each earlier one. A word's nth rows are a pair, and share a context."""
    rows = group.at("conditions", step).fillna({"seed": 0})
    gains = rows.pivot(index=["seed", "word", "row"], columns="condition", values="gain")
    gains, pairs = gains.rename_axis(index={"row": "context"}), [*combinations(_names(group), 2)]
    gains = gains.reindex(columns=_names(group))
    return {
        (name, against): group.judge(
            (gains[name] - gains[against]).reset_index(name="difference"),
            "difference",
            direction=0,
            comparisons=len(pairs),
        )
        for against, name in pairs
    }


def _named_differences(group: Group, step: int) -> dict[str, Judgement]:
    return {" − ".join(pair): judgement for pair, judgement in _differences(group, step).items()}


def _summary(group: Group, step: int) -> dict[str, Any]:
    seeds, differences = len(group.members), _differences(group, step)
    p_holms = holm([j.estimate.p for j in differences.values()])
    return {
        "conditions": {
            name: j.summary() | {"prompts": j.estimate.prompts // seeds}
            for name, j in _conditions(group, step).items()
        },
        "condition_differences": [
            {"condition": name, "against": against, "mean": j.estimate.mean}
            | {"ci": j.estimate.ci, "p": j.estimate.p, "p_holm": p_holm}
            | {"pairs": j.estimate.prompts // seeds}
            for ((name, against), j), p_holm in zip(differences.items(), p_holms, strict=True)
        ],
    }


def _each_gain(group: Group) -> Iterator[Finding]:
    """The first screen is about one condition, so it also gives the gain in each."""
    if len(conditions := _conditions(group, group.last)) < 2:
        return
    gains = [f"{brief(gain.estimate)} in “{name}”" for name, gain in conditions.items()]
    detail = sentences(
        *(
            f"In “{name}”, gain is {amount(gain.estimate)} on "
            f"{counted(gain.estimate.prompts, 'prompt')}{over_seeds(gain.estimate)}, and the match "
            f"beats a mismatch in {amount(*gain.beside)} of comparisons."
            for name, gain in conditions.items()
        )
    )
    yield Finding("What is the gain in each condition?", f"Gain is {joined(gains)}.", detail)


def _findings(group: Group) -> Iterator[Finding]:
    """With many conditions, only the first differences are put in words. The figure has all."""
    for (name, against), difference in [*_differences(group, group.last).items()][:_MOST_FINDINGS]:
        question = f"Does “{name}” differ from “{against}”?"
        if difference.estimate.prompts:
            yield difference_finding(question, "gain", difference)
        else:
            yield Finding(question, "They cannot be compared.", "They have no word in common.")


def _figures(group: Group) -> Iterator[Figure]:
    means = group.rows_of("conditions", _conditions, ["series"])
    caption = "Each condition is scored against its own mismatches."
    plot = Plot("condition_gain", "Gain by condition", GAIN, caption)
    yield plot.by_step(group, select(means, measure="gain"))

    caption = "This is how often the word is likelier after the match. Chance is a half."
    plot = Plot("condition_accuracy", "Accuracy by condition", "Accuracy", caption)
    figure = plot.by_step(group, select(means, measure="accuracy"))
    dots = charts.intervals(figure.data, "series", None, "Accuracy", baseline=0.5)
    yield replace(figure, chart=dots) if len(group.steps) == 1 else figure

    caption = "A word's nth row in one condition is paired with its nth row in the other."
    plot = Plot("condition_differences", "Paired differences", "Difference in gain (bits)", caption)
    if len(
        means := group.rows_of("conditions", _named_differences, ["series"]).dropna(subset="mean")
    ):
        yield plot.by_step(group, means)


def _overlays(group: Group) -> Iterator[Overlay]:
    rows = group.estimate("conditions", ["gain"], ["condition"])
    data = pd.concat(select(rows, step=group.last, condition=name) for name in _names(group))
    title = "Gain by condition"
    yield Overlay("conditions", title, data, GAIN, "condition", with_controls=True, ordered=False)


VIEW = (
    View(
        "conditions",
        _summary,
        _findings,
        _figures,
        "Each condition was scored by itself. Two conditions were compared by pairing each word's "
        "nth rows, with Bonferroni's correction for the number of differences.",
        keys=["conditions", "condition_differences"],
        placement=Placement(
            _TOPIC,
            "Conditions",
            relevant=lambda g: "conditions" in g.stimuli.traits,
            by_condition=False,
        ),
        across=Across(_overlays, pools=True),
        judgements=lambda group, step: _conditions(group, step) | _named_differences(group, step),
    ),
    View("conditions", findings=_each_gain, placement=Placement(OVERVIEW, by_condition=False)),
)
