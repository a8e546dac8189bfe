"""Whether the leading heads are the model's heads for copying."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.progress import counted, listing
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.judging import beyond_control
from mechground.probes.shared.leaders import (
    LEADING,
    effects,
    head_names,
    set_estimates,
    set_summary,
    with_intervals,
)
from mechground.probes.shared.roles import grid
from mechground.probes.shared.set_figure import set_figure
from mechground.probes.shared.topics import CARRIED
from mechground.report import charts
from mechground.report.estimates import estimates, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import (
    EVIDENCE_BITS,
    Finding,
    head_name,
    number,
    percent,
    percentage,
    quantity,
    too_little,
)
from mechground.report.group import Group, remembered
from mechground.report.view import Placement, View

LEADERS_ON_RANDOM, COPIERS_ON_WORDS = "leading heads on random tokens", "copying heads on words"
_GENERIC = "Is it generic copying?"
_COPIERS = "Do the best copying heads carry the gain?"
_SHARES = {"gain_lost": "leading heads", "control": "control heads"}
_KINDS = ("leading heads", "other heads")
_LABELS = ("item", "word", "context", "frame", "step", "seed")


def _rows(group: Group, test: str, step: int) -> pd.DataFrame:
    rows = select(group.tables["copying"], test=test, step=step)
    return rows.drop(columns=[name for name in _LABELS if name in rows and rows[name].isna().all()])


@remembered
def _set(group: Group, test: str, step: int) -> pd.DataFrame:
    return set_estimates(_rows(group, test, step)).set_index("measure")


@remembered
def _scores(group: Group) -> pd.DataFrame:
    """By step, layer and head."""
    return (
        group.tables["copy_scores"]
        .groupby(["step", "layer", "head"], as_index=False)[["induction", "copying"]]
        .mean()
    )


def _as_shares(rows: pd.DataFrame) -> pd.DataFrame:
    """Each loss as a share of the whole gain, with an interval by the delta method."""
    rows = rows.eval("excess = gain_lost - control")
    means = rows.groupby("word")[["gain", *_SHARES, "excess"]].mean().mean()
    shares = {}
    for name in (*_SHARES, "excess"):
        ratio = means[name] / means["gain"]
        shares[name] = ratio + (rows[name] - ratio * rows["gain"]) / means["gain"]
    return estimates(rows.assign(**shares), list(shares)).set_index("measure")


@remembered
def _harm(group: Group, step: int) -> dict[str, pd.DataFrame]:
    """What zeroing the leading heads loses of each task. Nothing, unless both have clear gain."""
    if not group.has("head_sets"):
        return {}
    random = _rows(group, LEADERS_ON_RANDOM, step)
    tasks = {"gain": select(group.tables["head_sets"], step=step, k=random["k"].iloc[0])}
    tasks["copying"] = random
    clear = [(estimates(t, ["gain"])["low"] > EVIDENCE_BITS).any() for t in tasks.values()]
    return {task: _as_shares(rows) for task, rows in tasks.items()} if all(clear) else {}


def _gaps(harm: dict[str, pd.DataFrame]) -> list[tuple[float, float]]:
    """Intervals for the share of gain less that of copying: as lost, and beyond the controls.

    The two samples are independent, so the squares of their intervals' widths add up.
    """
    found = []
    for measure in ("gain_lost", "excess"):
        gain, copying = (harm[task].loc[measure] for task in ("gain", "copying"))
        gap = gain["mean"] - copying["mean"]
        reach = np.hypot(gain["high"] - gain["mean"], copying["high"] - copying["mean"])
        found.append((gap - reach, gap + reach))
    return found


def _summary(group: Group, step: int) -> dict[str, Any]:
    scores, harm = select(_scores(group), step=step), _harm(group, step)
    copiers = {"heads": _rows(group, COPIERS_ON_WORDS, step)["chosen"].iloc[0].split()}
    lost = {task: with_intervals(rows, [*_SHARES, "excess"]) for task, rows in harm.items()}
    return {
        "induction_scores": grid(scores, "induction"),
        "copying_scores": grid(scores, "copying"),
        "copying": with_intervals(_set(group, LEADERS_ON_RANDOM, step), ["gain", *_SHARES])
        | {"shares_lost": lost or None}
        | {"copying_heads": copiers | set_summary(_set(group, COPIERS_ON_WORDS, step))},
    }


def _generic(group: Group) -> Finding:
    copying = _set(group, LEADERS_ON_RANDOM, group.last).loc["gain"]
    detail = f"On repeated random tokens the model gains {quantity(copying)}."
    if short := too_little(_GENERIC, copying):
        return short
    if not copying["low"] > EVIDENCE_BITS:
        return Finding(_GENERIC, "There is no evidence that the model copies at all.", detail)
    if not (harm := _harm(group, group.last)):
        return Finding(
            _GENERIC, "The sampled words are too few, or gain too little, to tell.", detail
        )
    gain, copies, gaps = harm["gain"], harm["copying"], _gaps(harm)
    detail += (
        f" Zeroing the leading heads loses {percentage(gain.loc['gain_lost'])} of the words' gain "
        f"and {percentage(copies.loc['gain_lost'])} of the copying. Random heads of the same "
        f"layers lose {percentage(gain.loc['control'])} and {percentage(copies.loc['control'])}."
    )
    lost = [percent(task.loc["gain_lost", "mean"]) for task in (gain, copies)]
    shares = f"zeroing them loses {lost[0]} of gain and {lost[1]} of copying"
    if not gain.loc[["gain_lost", "excess"], "low"].gt(0).all():
        answer = "It cannot be told, as zeroing the leading heads loses no clear gain."
    elif all(low > 0 for low, _ in gaps):
        answer = f"The leading heads matter more to gain: {shares}."
    elif all(high < 0 for _, high in gaps):
        answer = f"The leading heads matter more to copying: {shares}."
    else:
        answer = f"There is no evidence that the leading heads matter more to either: {shares}."
    return Finding(_GENERIC, answer, detail)


def _copiers(group: Group) -> Finding:
    rows = _set(group, COPIERS_ON_WORDS, group.last)
    if short := too_little(_COPIERS, rows.loc["excess"]):
        return short
    names = head_names(_rows(group, COPIERS_ON_WORDS, group.last)["chosen"].iloc[0])
    leading = head_names(_rows(group, LEADERS_ON_RANDOM, group.last)["chosen"].iloc[0])
    detail = (
        f"They are {listing(names)}, of which {len(set(names) & set(leading))} also lead for the "
        f"words. Less their control, zeroing them loses {quantity(rows.loc['excess'])}."
    )
    if pd.notna(rows.loc["excess_restored", "mean"]):
        detail += f" Patching them restores {quantity(rows.loc['excess_restored'])}."
    answer = "There is no evidence that they do."
    for effect, excess, whole, verb in (
        ("gain_lost", "excess", "gain", "zeroing them loses"),
        ("restored", "excess_restored", "restorable", "patching them restores"),
    ):
        if beyond_control(rows.loc[effect], rows.loc[excess], 2):
            part, of = rows.loc[effect, "mean"], rows.loc[whole, "mean"]
            verdict = "Yes" if 2 * part >= of else "In part"
            if not answer.startswith("Yes"):
                answer = f"{verdict}: {verb} {number(part)} of {number(of)} bits."
    return Finding(_COPIERS, answer, detail)


def _copies(group: Group) -> bool:
    return bool(_set(group, LEADERS_ON_RANDOM, group.last).loc["gain", "low"] > EVIDENCE_BITS)


def _findings(group: Group) -> Iterator[Finding]:
    if grounded(group):
        yield _generic(group)
        if _copies(group):
            yield _copiers(group)


def _by_head(group: Group) -> Figure:
    heads = effects(group)[["step", "layer", "head", "mean"]].rename(columns={"mean": "effect"})
    leads = heads.groupby("step")["effect"].rank(method="first", ascending=False) <= LEADING
    heads["series"] = pd.Categorical(np.where(leads, *_KINDS), _KINDS)
    data = heads.merge(_scores(group))
    data["head"] = list(map(head_name, data.pop("layer"), data["head"]))
    axes = ("copying", "Effect on copying (bits)"), ("effect", "Effect on the word (bits)")
    caption = f"A dot for each head. {counted(group.prompts('copy_scores'), 'random sequence')}."
    if data["induction"].notna().any():
        top = select(data, step=group.last).nlargest(3, "induction")["head"].tolist()
        at = " at the last step" if len(group.steps) > 1 else ""
        caption += f" The highest induction scores{at} are those of {listing(top)}."
    chart = charts.scatter(data, *axes, fitted=False)
    return Figure("copying_scores", "Each head's signed effects", caption, data, chart, True)


def _figures(group: Group) -> Iterator[Figure]:
    yield _by_head(group)
    shares = [
        named_series(rows.reset_index(), _SHARES).assign(task=task)
        for step in group.tables["copying"]["step"].unique()
        for task, rows in _harm(group, step).items()
    ]
    if shares:
        chart = charts.intervals(data := pd.concat(shares), "task", None, "Share lost")
        caption = "Copying is the gain on repeated random tokens. It needs clear gain in both."
        yield Figure("copying_lost", "Zeroing the leading heads", caption, data, chart, True)
    if _copies(group):
        means = set_estimates(select(group.tables["copying"], test=COPIERS_ON_WORDS))
        caption = "They were chosen on random tokens, and are tested on the words."
        yield set_figure(group, "copying_heads", "The best copying heads", caption, means)


VIEW = View(
    "copying",
    _summary,
    _findings,
    _figures,
    lambda group: (
        "Copying was the gain on a repeated sequence of random tokens, against one whose first "
        "copy lacks the answer. A head's copying score was its signed effect there, and its "
        "induction score (Olsson et al., 2022) that of TransformerLens's detector."
    ),
    keys=["copying", "induction_scores", "copying_scores"],
    references=["Olsson et al. (2022). In-context learning and induction heads."],
    terms={
        "induction": "An induction head looks at what followed the current token the last time."
    },
    placement=Placement(CARRIED, "Copying"),
)
