"""Which heads gather the referent, which carry it to the word, and in a study since when."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd

from mechground.core.progress import counted, listing
from mechground.probes.heads.explorer import WIDGET
from mechground.probes.heads.patterns import pattern_figure
from mechground.probes.shared.evidence import add_onset, grounded, onset
from mechground.probes.shared.roles import (
    ROLES,
    SINK_SHARE,
    a_sink,
    candidates,
    grid,
    has_role,
    ranked,
    scores,
    weight_name,
)
from mechground.probes.shared.topics import GATHER_PAPER, HEADS, SALIENCY_PAPER
from mechground.report import charts
from mechground.report.figure import Figure, in_layer_order, named_series
from mechground.report.findings import Finding, amount, answer_for, head_name, number
from mechground.report.group import Group, cached, interval, ordinary, select
from mechground.report.view import Across, Overlay, Placement, StudyPart, View
from mechground.stats.estimation import LABELS, estimate_table
from mechground.stats.judgement import Judgement, strongest
from mechground.stats.means import Mean, Unit

_AGGREGATE = "Are there aggregate heads, as in the paper?"
_KEYS = {"flow": "head_saliency", "aggregate": "aggregate_scores", "gather": "gather_scores"}
_KEYS |= {"sink": "sink_shares"}
_NAMED_HEADS = 5


def _summary(group: Group, step: int) -> dict[str, Any]:
    top = ranked(group, "aggregate", step).iloc[0]
    best = {
        "head": f"{top['layer']}.{top['head']}",
        "score": top["mean"],
        "score_ci": interval(top),
    }
    grids = {key: grid(select(scores(group, name), step=step)) for name, key in _KEYS.items()}
    return grids | {"top_aggregate_head": best}


@cached
def _judgements(group: Group, step: int) -> dict[str, Judgement]:
    """Whether a head's aggregate score passes the threshold, the highest score first."""
    rule: dict[str, Any] = {"unit": Unit.SHARE, "threshold": group.settings.threshold}
    heads = group.judge_each(group.at("heads", step), "aggregate", by=["layer", "head"], **rule)
    highest_first = sorted(heads.items(), key=lambda entry: -entry[1].estimate.mean)
    return {head_name(*head): judgement for head, judgement in highest_first}


def _which(group: Group) -> Finding:
    heads = _judgements(group, group.last)
    clear, top = [name for name, head in heads.items() if head.is_effect], next(iter(heads))
    detail = (
        f"{top} has the highest aggregate score: {amount(heads[top].estimate)} of its saliency "
        f"runs from the referent to the word. The score is clearly above the threshold in "
        f"{len(clear) or 'none'} of {len(heads)} heads."
    )
    no = "No: on average over the words, every head stays below the threshold."
    answer = answer_for(strongest(heads.values()), f"Yes: {listing(clear, 4)}.", no)
    return Finding(_AGGREGATE, answer, detail)


def _headless(group: Group) -> Iterator[Finding]:
    if grounded(group) and not group.model["heads"]:
        reason = group.skipped.get("head_effects")
        detail = f"This model has no heads that can be probed{f', as {reason}' if reason else ''}."
        yield Finding(HEADS.question, "Not applicable.", detail)


def _highest(group: Group, role: str) -> Figure:
    rows, top = candidates(group, role), ranked(group, role, group.last)["name"][:_NAMED_HEADS]
    rest = rows[~rows["name"].isin(top)].groupby("step", as_index=False)["mean"].max()
    data = named_series(rows, {name: name for name in top}, by="name")
    data = pd.concat([data, rest.assign(series="top other")]) if len(rest) else data
    title = f"{role.capitalize()} scores through training"
    caption = "The heads that score highest at the end, and at each step the highest of the rest."
    if len(group.steps) > 1:
        data = data.drop(columns=["low", "high"])  # so many bands would hide the lines
    else:
        title = f"The highest {role} scores"
        caption = "The last row is the highest of the rest."
    caption += " Sinks are left out." if len(rows) < len(scores(group, role)) else ""
    caption += f" {group.sample_size('heads', 'none')}"
    axis = f"{role.capitalize()} score (share of saliency)"
    return group.curve(f"{role}_scores", title, caption, data, axis)


def _top_head(group: Group, role: str) -> Figure:
    caption = {
        "aggregate": "In an aggregate head, the last row reads the referent (★).",
        "gather": "In a gather head, the referent's row (★) reads earlier tokens.",
    }[role]
    title, threshold = f"The head with the highest {role} score", group.settings.threshold

    def label(head: pd.Series) -> str:
        short = f", under {threshold}: no {role} head" if head["mean"] < threshold else ""
        return f"{head['name']} scores {number(head['mean'])}{short}"

    ranking = partial(ranked, group, role)
    return pattern_figure(group, f"{role}_head", title, caption, ranking, label)


def _figures(group: Group) -> Iterator[Figure | str]:
    roles = [role for role in ROLES if len(ranked(group, role, group.last))]
    yield from (_highest(group, role) for role in roles)
    yield from (_top_head(group, role) for role in roles if group.has("patterns"))
    if "gather" not in roles:
        yield f"Every head is {a_sink(group)}, so none is a gather head."


def _guide(group: Group) -> str:
    sinks = int((select(scores(group, "sink"), step=group.last)["mean"] > SINK_SHARE).sum())
    return (
        "A gather head pools earlier tokens into the referent. An aggregate head carries the "
        "referent to the last position. Each score is the share of the head's saliency that does "
        f"so, and a head has the role if it scores {group.settings.threshold} or more. "
        f"{a_sink(group).capitalize()} puts "
        f"most of its {weight_name(group)} on the first token, whatever that is. It is never "
        "called a gather head, but can be an aggregate head. This model has "
        f"{counted(sinks, 'sink')}"
        f"{' at the last step' if len(group.steps) > 1 else ''}."
    )


@cached
def _counted(group: Group, by: str) -> pd.DataFrame:
    """How many heads have each role, on each prompt, at each step or in each layer of the last."""
    table = group.tables["heads"] if by == "step" else group.at_last("heads")
    roles = has_role(table, group.settings.threshold)
    keys = [table[name] for name in (*LABELS, by) if name in table]
    return roles.groupby(keys, dropna=False).sum().reset_index()


def _curve(counts: pd.DataFrame, role: str, by: str) -> pd.DataFrame:
    found = estimate_table(counts.fillna({"seed": 0}), [role], [by])
    return found.assign(low=found["low"].clip(lower=0))  # no count is negative


def _lag(gain: pd.Series, heads: pd.Series) -> pd.Series:
    """By prompt, how many steps the onset of gain comes after that of the heads.

    Heads are scored on a sample of the prompts. The lag takes its spread from those prompts, and
    its mean from the difference between the two onsets.
    """
    paired = gain.reindex(heads.index) - heads
    return paired + (Mean.of(gain).mean - Mean.of(heads).mean - Mean.of(paired).mean)


def _overlays(group: Group) -> Iterator[Overlay]:
    """Count the heads that reach the threshold. An attention sink is no gather head."""
    axis, by_step = "Heads a prompt", _curve(_counted(group, "step"), "aggregate", "step")
    yield Overlay("aggregate_heads", "Aggregate heads", by_step, axis)
    for role in ROLES:
        data = in_layer_order(_curve(_counted(group, "layer"), role, "layer"))
        title = f"{role.capitalize()} heads by layer"
        yield Overlay(f"{role}_by_layer", title, data, axis, *charts.LAYER)


def _study_part(part: StudyPart, groups: Sequence[Group]) -> None:
    for group in ordinary(groups, "heads", "gain"):
        heads = onset(_counted(group, "step"), "aggregate")
        add_onset(part, group, "aggregate heads", "Aggregate heads appear", heads)
        lag = _lag(onset(group.tables["gain"], "gain"), heads)
        add_onset(part, group, "lag", "Gain lags by", lag)


VIEW = (
    View(
        "heads",
        _summary,
        lambda group: [_which(group)] if grounded(group) else [],
        _figures,
        lambda group: (
            "A head counts as a gather or aggregate head (after Bick et al., 2025) when at least "
            f"{group.settings.threshold} of its saliency flows into the referent, or from it to "
            f"the last position. One with over half of its {weight_name(group)} on the first token "
            "is a sink, and no gather head. These definitions are mechground's own."
        ),
        keys=[*_KEYS.values(), "top_aggregate_head"],
        judgements=lambda group, step: dict(islice(_judgements(group, step).items(), _NAMED_HEADS)),
        references=[SALIENCY_PAPER, GATHER_PAPER],
        terms={
            r"L\d+H\d": "A head is one of a layer's ways of reading earlier tokens. L0H2 is head 2 "
            "of layer 0, and both count from 0.",
            "aggregate": "An aggregate head carries the referent to the position that predicts "
            "the word.",
            "gather": "A gather head pools earlier tokens into the referent.",
            "(attention )?sink": "A sink is a head that mostly reads the first token.",
        },
        placement=Placement(HEADS, "Gather and aggregate scores", guide=_guide, widget=WIDGET),
        across=Across(_overlays, part=_study_part),
    ),
    View(findings=_headless, placement=Placement(HEADS)),
)
