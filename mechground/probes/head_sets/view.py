"""Whether the few leading heads are needed, and whether they suffice."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.core.progress import counted, listing
from mechground.probes.head_sets import named_view
from mechground.probes.head_sets.across import CLAIM
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.judging import beyond_control
from mechground.probes.shared.leaders import head_names, set_estimates, set_summary, tested_sets
from mechground.probes.shared.topics import HEAD_SETS
from mechground.report import charts
from mechground.report.estimates import one, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, number, p_value, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Across, Overlay, Placement, View

_ACROSS = ("k", "Heads in the set (k)")


@remembered
def _means(group: Group) -> pd.DataFrame:
    table = group.tables["head_sets"]
    names = table.groupby(["step", "k"])["leading"].first()
    return set_estimates(table, ["k"]).join(names, on=["step", "k"])


def _halves(group: Group, step: int, k: int) -> list[list[str]]:
    return tested_sets(select(group.tables["head_sets"], step=step, k=k))


def _sets(group: Group, step: int) -> list[pd.DataFrame]:
    """Each set's estimates by measure, the smallest set first."""
    return [rows.set_index("measure") for _, rows in select(_means(group), step=step).groupby("k")]


def _summary(group: Group, step: int) -> dict[str, Any]:
    ranked = [
        {"k": (k := rows["k"].iloc[0]), "heads": rows["leading"].iloc[0].split()}
        | {"tested": _halves(group, step, k), "named": False}
        | set_summary(rows)
        for rows in _sets(group, step)
    ]
    return {"head_sets": ranked + named_view.summary_rows(group, step)}


def _finding(group: Group, question: str, effect: str, excess: str, whole: str) -> Finding:
    """Of the sets that beat their control, the smallest with half of the gain, or else the best."""
    sets = _sets(group, group.last)
    if short := too_little(question, one(_means(group), step=group.last, measure=excess)):
        return short
    beating = [
        rows for rows in sets if beyond_control(rows.loc[effect], rows.loc[excess], len(sets))
    ]
    halving = [rows for rows in beating if 2 * rows.loc[effect, "mean"] >= rows.loc[whole, "mean"]]
    rows = halving[0] if halving else max(beating or sets, key=lambda r: r.loc[excess, "mean"])
    names, zeroed = head_names(rows["leading"].iloc[0]), effect == "gain_lost"
    halves = [head_names(half) for half in _halves(group, group.last, len(names))]
    agreed = all(set(half) == set(names) for half in halves)
    top = "the top head" if len(names) == 1 else f"the top {len(names)} heads"
    heads = listing(names) if agreed else top
    doing = f"Zeroing {heads} loses" if zeroed else f"Patching {heads} into the mismatch restores"
    detail = (
        f"{doing} {quantity(rows.loc[effect])}. That is {quantity(rows.loc[excess])} more than "
        f"with random heads of the same layers ({p_value(rows.loc[excess, 'p'])})."
    )
    if zeroed:
        detail += f" Match surprisal rises {quantity(rows.loc['excess_cost'])} more."
    if not agreed:
        shared = len(set(halves[0]) & set(halves[-1]))
        detail += (
            f" Over all words, the set is {listing(names)}. Each half of the words was tested "
            f"with the other's choice, and the two choices share {counted(shared, 'head')}."
        )
    if not beating:
        detail = f"None of {counted(len(sets), 'set')} clearly beats its control. {detail}"
        return Finding(question, "There is no evidence that they do.", detail)
    verb = ("lose" if zeroed else "restore") + ("s" if len(names) == 1 else "")
    answer = (
        f"{'Yes' if halving else 'In part'}: {counted(len(names), 'head')} {verb} "
        f"{number(rows.loc[effect, 'mean'])} of {number(rows.loc[whole, 'mean'])} bits"
        f"{' when zeroed' if zeroed else ''}."
    )
    return Finding(question, answer, detail)


def _findings(group: Group) -> Iterator[Finding]:
    if grounded(group):
        yield _finding(group, "Do a few heads carry the gain?", "gain_lost", "excess", "gain")
        if group.tables["head_sets"]["restored"].notna().any():
            question = "Do a few heads bring it back?"
            yield _finding(group, question, "restored", "excess_restored", "restorable")


def _figure(group: Group, name: str, title: str, how: str, *measures: str) -> Figure | str:
    names = dict(zip(measures, ["top heads", "control heads", "the whole gain"], strict=True))
    data = named_series(_means(group), names, "k", "leading").astype({"k": str})
    leading = data["leading"].map(head_names).str.join(" ")
    data["leading"] = leading.where(data["series"] == "top heads", "")
    if not (prompts := data["prompts"].max()):
        return f"{title}: not applicable, as no prompt has a mismatch of its own length."
    chart = charts.lines(data, f"Gain {name} (bits)", *_ACROSS)
    caption = f"The set is {how}. {counted(prompts, 'prompt')}."
    return Figure(f"head_sets_{name}", title, caption, data, chart, True)


def _figures(group: Group) -> Iterator[Figure | str]:
    yield _figure(group, "lost", "Zeroing the top heads", "zeroed", "gain_lost", "control", "gain")
    how, measures = "patched into the mismatch", ("restored", "control_restored", "restorable")
    yield _figure(group, "restored", "Restoring the top heads", how, *measures)


def _overlays(group: Group) -> Iterator[Overlay]:
    for name, measure, title, effect in (
        ("head_sets", "excess", "Zeroing the top heads", "lost"),
        ("head_sets_restored", "excess_restored", "Restoring the top heads", "restored"),
    ):
        data = select(_means(group), step=group.last, measure=measure).astype({"k": str})
        data = data.drop(columns="leading").dropna(subset="mean")
        yield Overlay(name, title, data, f"Gain {effect} beyond the control (bits)", *_ACROSS)


VIEW = View(
    "head_sets",
    _summary,
    _findings,
    _figures,
    lambda group: (
        "The heads with the highest signed effect, at most half of any layer, were chosen on each "
        "half of the words in turn. On the other half each set was zeroed, and "
        f"patched into the mismatch, against {group.settings.control_draws} draws of other heads "
        "from the same layers, with Bonferroni's correction for the number of sets."
    ),
    keys=["head_sets"],
    terms={
        "zero(ing|ed)": "Zeroing a head sets its output to zero.",
        "patch(ing|ed)": "Patching copies a part of one prompt's run into another's.",
    },
    placement=Placement(
        HEAD_SETS,
        "Head sets",
        guide=lambda group: (
            "This test needs no threshold. The top heads are the k with the highest signed effect. "
            "They are chosen on half of the words and tested on the other half, both ways round. "
            "The control is as many random heads of the same layers."
        ),
    ),
    across=Across(overlays=_overlays, claims=[CLAIM]),
)
