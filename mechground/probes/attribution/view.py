"""Which parts of the model write the answer."""

from collections.abc import Iterator
from typing import Any

from mechground.probes.shared.effects import Effect, EffectTable, Result
from mechground.probes.shared.topics import WRITING
from mechground.report.figure import Figure, dots
from mechground.report.findings import Finding, amount, node_name, number
from mechground.report.group import Group
from mechground.report.view import Placement
from mechground.stats.means import Unit

_DRAWN = 12
_WRITTEN = EffectTable(
    "attribution", {"writes": Effect("logits", rule={"unit": Unit.PLAIN})}, ["source"]
)


def _rival(group: Group) -> str:
    return "its foil's" if group.stimuli.has_rivals() else "the mean logit"


def _top_writer(group: Group, step: int) -> Result:
    return max(_WRITTEN.results(group, step), key=lambda part: part["writes"].estimate.mean)


def _summary(group: Group, step: int) -> dict[str, Any]:
    means, top = _WRITTEN.means(group, step=step).set_index("source"), _top_writer(group, step)
    return {
        "attribution": means["mean"][group.tables["attribution"]["source"].unique()].to_dict(),
        "attribution_total": means["mean"].sum(),
        "top_writer": top.cell | top.summary(),
    }


def _findings(group: Group) -> Iterator[Finding]:
    top, means = _top_writer(group, group.last), _WRITTEN.means(group, step=group.last)
    part, writes = node_name(top.cell["source"]), top["writes"]
    stated = (
        f"In a match, the word's logit minus {_rival(group)} is {number(means['mean'].sum())}. "
        f"The largest part of that, {amount(writes.estimate)}, comes directly from {part}."
    )
    yield Finding.of(WRITING.question, writes, f"{part} has the largest direct effect.", stated)


def _figures(group: Group) -> Iterator[Figure]:
    last = _WRITTEN.means(group, step=group.last).sort_values("mean", key=abs, ascending=False)
    drawn = last[:_DRAWN].sort_values("mean", ascending=False)[["source"]]
    data = drawn.merge(_WRITTEN.means(group))
    data = data[["step", "mean", "low", "high"]].assign(
        part=data["source"].map(node_name), series="logits"
    )
    caption = (
        f"The {len(drawn)} largest parts{' at the last step' if len(group.steps) > 1 else ''}. All "
        f"parts together make the word's logit minus {_rival(group)}. "
        f"{group.sample_size('attribution', 'none')}"
    )
    title, axis = "Direct logit attribution", "Logits written directly"
    yield dots("attribution", title, caption, data, "part", axis)


VIEW = _WRITTEN.view(
    _summary,
    _findings,
    _figures,
    "Direct logit attribution held the final norm's scale fixed.",
    judgements=lambda group, step: {"top_writer": _top_writer(group, step)["writes"]},
    keys=["attribution", "attribution_total", "top_writer"],
    terms={
        "logit(?! lens)": "A logit is the model's score for a word, before it is a probability."
    },
    placement=Placement(
        WRITING,
        "Direct logit attribution",
        "Every part of the model adds to the stream from which the answer is read. This counts "
        "only what it adds directly, and not what it does through later layers.",
    ),
)
