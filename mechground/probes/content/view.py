"""Whether each leading head carries the word itself, or its category."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.core.progress import counted, listing
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.judging import beyond_control
from mechground.probes.shared.leaders import with_intervals
from mechground.probes.shared.topics import CARRIED
from mechground.report import charts
from mechground.report.estimates import estimates, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import ALPHA, Finding, head_name, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Placement, View

_QUESTION = "Do heads carry the word, or only its category?"
_PARTS = ("raised", "own_word", "category")
_MEASURES = [prefix + part for part in _PARTS for prefix in ("", "control_", "excess_")]
_BY_CATEGORY = {"own_word": "the word, over its category", "category": "its category, over others"}
_BY_CATEGORY |= {"control_raised": "the word, by a control head"}
_WITHOUT = {"raised": "the word, over the others", "control_raised": "by a control head"}


@remembered
def _means(group: Group) -> pd.DataFrame:
    table = group.tables["content"].eval("category_lead = category - own_word")
    table = table.assign(**{f"excess_{p}": table[p] - table[f"control_{p}"] for p in _PARTS})
    heads = table.groupby(["step", "rank"])[["layer", "head"]].first()
    means = estimates(table, [*_MEASURES, "category_lead"], ["rank"]).join(heads, ["step", "rank"])
    return means.assign(name=list(map(head_name, means["layer"], means["head"])))


def _heads(group: Group, step: int) -> dict[str, pd.DataFrame]:
    """By name, the leading one first: its estimates by measure."""
    by_rank = select(_means(group), step=step).groupby("rank")
    return {rows["name"].iloc[0]: rows.set_index("measure") for _, rows in by_rank}


def _summary(group: Group, step: int) -> dict[str, Any]:
    return {
        "content": [
            {"head": f"{rows['layer'].iloc[0]}.{rows['head'].iloc[0]}"}
            | with_intervals(rows, [*_MEASURES, "category_lead"])
            for rows in _heads(group, step).values()
        ]
    }


def _has_categories(group: Group) -> bool:
    return bool(group.at_last("content")["category"].notna().any())


def _carrying(heads: dict[str, pd.DataFrame], part: str, tests: int) -> list[str]:
    return [
        n for n, r in heads.items() if beyond_control(r.loc[part], r.loc[f"excess_{part}"], tests)
    ]


def _without_categories(heads: dict[str, pd.DataFrame]) -> Finding:
    (name, first), raising = next(iter(heads.items())), _carrying(heads, "raised", len(heads))
    detail = (
        f"{len(raising)} of {counted(len(heads), 'leading head')} clearly raise the word more than "
        f"a control head does. {name} raises it {quantity(first.loc['raised'])} more than the "
        "other test words."
    )
    return Finding(_QUESTION, "It cannot be told without two or more categories of words.", detail)


def _finding(group: Group) -> Finding:
    heads = _heads(group, group.last)
    (name, first), tests = next(iter(heads.items())), 2 * len(heads)
    if short := too_little(_QUESTION, first.loc["raised"]):
        return short
    if not _has_categories(group):
        return _without_categories(heads)
    words, kinds = _carrying(heads, "own_word", tests), _carrying(heads, "category", tests)
    detail = (
        f"Patched in alone, {name} raises the word {quantity(first.loc['own_word'])} more than "
        f"the rest of its category, and those {quantity(first.loc['category'])} more than other "
        "words."
    )
    for part, names in (("word", words), ("category", kinds)):
        detail += f" For the {part}, these beat their control: {listing(names)}." if names else ""
    if lacking := [n for n, rows in heads.items() if pd.isna(rows.loc["control_raised", "mean"])]:
        detail += f" There is no control for {listing(lacking)}."
    if not words and not kinds:
        return Finding(
            _QUESTION, "There is no evidence that one head alone carries either.", detail
        )
    answer = (
        f"Of {counted(len(heads), 'head')}, the word itself is clear in {len(words) or 'none'}, "
        f"and its category in {len(kinds) or 'none'}"
    )
    leads = {n: heads[n].loc["category_lead"] for n in kinds}
    if mostly := [n for n, lead in leads.items() if lead["mean"] > 0 and lead["p"] < ALPHA / tests]:
        answer += f"; the category outweighs the word in {listing(mostly)}"
    return Finding(_QUESTION, f"{answer}.", detail)


def _figures(group: Group) -> Iterator[Figure]:
    names = _BY_CATEGORY if _has_categories(group) else _WITHOUT
    data = named_series(_means(group), names, "name")
    data = data.rename(columns={"name": "head"}).dropna(subset="mean")
    caption = (
        "Each head alone is patched into the mismatch. The head view lists the tokens that it "
        f"raises most. {group.sample_size('content', 'none')}"
    )
    if len(data):
        chart = charts.intervals(
            data, "head", "Head, by signed effect", "Rise (bits)", same_rows=False
        )
        yield Figure("content", "What each leading head raises", caption, data, chart, True)


VIEW = View(
    "content",
    _summary,
    lambda group: [_finding(group)] if grounded(group) else [],
    _figures,
    lambda group: (
        "Each leading head was patched alone into the mismatch, and the rise of the word's first "
        "token was split into what its category shares and what is its own, against a random other "
        "head of the layer and with Bonferroni's correction. These heads were ranked on the same "
        "words."
    ),
    keys=["content"],
    placement=Placement(CARRIED, "Content", relevant=lambda group: "words" in group.stimuli.traits),
)
