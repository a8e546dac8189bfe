"""Each condition's gain and accuracy, and how the conditions differ on paired rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import pandas as pd

from mechground.probes.shared.topics import GAIN
from mechground.report import charts
from mechground.report.figure import Figure
from mechground.report.findings import Finding, amount, difference_finding
from mechground.report.group import Group, cached, select
from mechground.report.view import Across, Overlay, Placement, Topic, View
from mechground.stats.estimation import holm
from mechground.stats.judgement import Judgement
from mechground.stats.means import Unit

_TOPIC = Topic(
    "conditions",
    "How do the conditions differ?",
    15,
    "Intervals cover words and contexts, and seeds where a group has several.",
)
_MOST_FINDINGS = 6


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


def _against_first(group: Group, step: int) -> dict[str, Judgement]:
    first = _names(group)[0]
    return {name: j for (name, other), j in _differences(group, step).items() if other == first}


def _judgements(group: Group, step: int) -> dict[str, Judgement]:
    differences = {" − ".join(pair): j for pair, j in _differences(group, step).items()}
    return _conditions(group, step) | differences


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


def _findings(group: Group) -> Iterator[Finding]:
    """The page compares each condition with the first. summary.json has every pair."""
    first = _names(group)[0]
    said = {
        name: f"In “{name}”, gain is {amount(gain.estimate)} and accuracy {amount(*gain.beside)}."
        for name, gain in _conditions(group, group.last).items()
    }
    for name, difference in [*_against_first(group, group.last).items()][:_MOST_FINDINGS]:
        question = f"Does “{name}” differ from “{first}”?"
        sides = " ".join(said[n] for n in (name, first) if n in said)
        if difference.estimate.prompts:
            yield difference_finding(question, "gain", difference, sides)
        else:
            yield Finding(question, "They share no word, so they cannot be paired.", sides)


def _rows(group: Group, judged: Callable[[Group, int], Any], measure: str) -> pd.DataFrame:
    rows = select(group.rows_of("conditions", judged, ["series"]), measure=measure)
    return rows.drop(columns=["measure", "p"])


def _figures(group: Group) -> Iterator[Figure]:
    caption = "Each condition has only its own mismatches."
    data = _rows(group, _conditions, "gain")
    yield group.curve("condition_gain", "Gain by condition", caption, data, GAIN)

    caption = "How often the word is likelier after the match. Chance is a half."
    data = _rows(group, _conditions, "accuracy")
    figure = group.curve("condition_accuracy", "Accuracy by condition", caption, data, "Accuracy")
    dots = charts.intervals(data, "series", None, "Accuracy", baseline=0.5)
    yield replace(figure, chart=dots) if len(group.steps) == 1 else figure

    if len(data := _rows(group, _against_first, "difference").dropna(subset="mean")):
        data = data.assign(series=data["series"] + f" − {_names(group)[0]}")
        caption = "A word's nth row in one condition is paired with its nth row in the other."
        axis = "Difference in gain (bits)"
        yield group.curve("condition_differences", "Paired differences", caption, data, axis)


def _overlays(group: Group) -> Iterator[Overlay]:
    rows = group.estimate("conditions", ["gain"], ["condition"])
    data = pd.concat(select(rows, step=group.last, condition=name) for name in _names(group))
    title = "Gain by condition"
    yield Overlay("conditions", title, data, GAIN, "condition", with_controls=True, ordered=False)


VIEW = View(
    "conditions",
    _summary,
    _findings,
    _figures,
    "Conditions were scored apart. Their differences pair each word's nth rows, with "
    "Bonferroni's correction for the number of differences.",
    keys=["conditions", "condition_differences"],
    placement=Placement(
        _TOPIC,
        "Conditions",
        lambda group: f"The rest of this page is about the condition “{group.stimuli.condition}”.",
        lambda group: "conditions" in group.stimuli.traits,
    ),
    across=Across(_overlays, pools=True),
    judgements=_judgements,
)
