"""What removing the gather and aggregate heads does, and what removing each head alone does."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.core.progress import counted
from mechground.probes.ablation.across import CLAIMS, study_part
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.judging import (
    CAUSES,
    GUIDE,
    against_control,
    beyond_control,
    judged_on,
)
from mechground.probes.shared.leaders import untried, with_intervals
from mechground.probes.shared.roles import ROLES, a_sink, grid
from mechground.probes.shared.topics import GATHER_PAPER
from mechground.report import charts
from mechground.report.estimates import interval, one, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import EVIDENCE_BITS, Finding, p_value, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Across, Overlay, Placement, View

_BY = ["role", "selection", "mode"]
_AS_IN_PAPER = {"selection": "per-prompt", "mode": "zero"}
_CANNOT = "This test cannot tell"
_LOST, _RISE = "Gain lost (bits)", "Rise in match surprisal (bits)"
# Each is its first column less its second.
_DIFFERENCES = {
    "cost": ("ablated", "intact"),
    "control_cost": ("control", "intact"),
    "excess": ("ablated", "control"),
    "lost": ("intact_gain", "ablated_gain"),
    "control_lost": ("intact_gain", "control_gain"),
    "excess_lost": ("control_gain", "ablated_gain"),
}


def _compared(table: pd.DataFrame) -> pd.DataFrame:
    differences = {name: table[first] - table[less] for name, (first, less) in _DIFFERENCES.items()}
    columns = [f"{name}{end}" for name in ("intact", "ablated", "control") for end in ("", "_gain")]
    return against_control(table.assign(**differences), "ablated", [*columns, *differences], _BY)


@remembered
def _means(group: Group) -> pd.DataFrame:
    return _compared(group.tables["ablation"])


@remembered
def _judged(group: Group) -> pd.DataFrame:
    """What the page says and draws. A sink is no gather head, so sets with one are left out."""
    table = group.tables["ablation"]
    return _compared(table[(table["sink_heads"] == 0) | (table["role"] != "gather")])


def _tests(group: Group, step: int) -> list[dict[str, Any]]:
    return [
        dict(zip(_BY, test, strict=True))
        | with_intervals(measures := rows.set_index("measure"), list(_DIFFERENCES))
        | {"p": measures.loc["excess_lost", "p"], "prompts": measures.loc["excess_lost", "prompts"]}
        for test, rows in select(_judged(group), step=step).groupby(_BY)
    ]


def _role_keys(group: Group, **where: Any) -> dict[str, Any]:
    rows, role = select(_means(group), **where).set_index("measure"), where["role"]
    mean, excess, excess_lost = rows["mean"], rows.loc["excess"], rows.loc["excess_lost"]
    return {
        role: mean["ablated"],
        f"{role}_control": mean["control"],
        f"{role}_heads": excess["heads"],
        f"{role}_sink_heads": one(group.estimate("ablation", ["sink_heads"], _BY), **where)["mean"],
        f"{role}_intact": mean["intact"],
        f"{role}_unpaired": excess["unpaired"],
        f"{role}_excess_ci": interval(excess),
        f"{role}_p": excess["p"],
        f"{role}_gain": mean["ablated_gain"],
        f"{role}_control_gain": mean["control_gain"],
        f"{role}_intact_gain": mean["intact_gain"],
        f"{role}_gain_excess_ci": interval(excess_lost),
        f"{role}_gain_p": excess_lost["p"],
        f"{role}_prompts": excess["judged_prompts"],
        f"{role}_unfair_prompts": excess["unfair_prompts"],
    }


def _summary(group: Group, step: int) -> dict[str, Any]:
    variants: dict[str, dict[str, Any]] = {}
    for row in select(group.estimate("ablation", ["intact"], _BY), step=step).itertuples():
        keys = variants.setdefault(row.selection, {}).setdefault(row.mode, {"intact": row.mean})
        keys |= _role_keys(group, step=step, role=row.role, selection=row.selection, mode=row.mode)
    return {
        "ablation": variants["per-prompt"]["zero"],
        "ablation_variants": variants,
        "ablation_tests": _tests(group, step),
    }


def _causal(group: Group, role: str) -> Finding:
    """Judged on the gain lost. The paper's measure, match surprisal, rises with any damage."""
    question = f"Do {role} heads cause it?"
    table = select(group.tables["ablation"], step=group.last, role=role, mode="zero")
    chosen = select(table, selection="per-prompt")
    with_set, with_sink = (int((chosen[column] > 0).sum()) for column in ("heads", "sink_heads"))
    if not with_set:
        detail = f"No head reaches the {role} threshold on any of {len(chosen):,} prompts."
        return Finding(question, "There is no evidence: it has none to test.", detail)
    limits = []
    if role == "gather" and with_sink:
        limits.append(
            f"On {with_sink:,} of {with_set:,} prompts {a_sink(group)} is among the heads that "
            "reach the threshold. A sink is no gather head, so those prompts are left out."
        )
        if with_sink == with_set:
            return Finding(question, f"{_CANNOT}: every set holds {a_sink(group)}.", limits[0])
    means = select(_judged(group), step=group.last, role=role, mode="zero")

    def row(selection: str, measure: str) -> pd.Series:
        return one(means, selection=selection, measure=measure)

    excess, surprisal = row("per-prompt", "excess_lost"), row("per-prompt", "excess")
    if unfair := excess["unfair_prompts"]:
        limits.append(f"On {unfair:,} prompts a layer has too few other heads for a fair control.")
    if not surprisal["prompts"]:
        return Finding(question, f"{_CANNOT}: no fair control exists.", " ".join(limits))
    if short := too_little(question, excess):
        return short._replace(detail=" ".join([short.detail, *limits]))
    details = [
        f"Zeroing them loses {quantity(excess)} more gain than zeroing other heads of the same "
        f"layers ({p_value(excess['p'])}, {excess['prompts']:,} prompts). Match surprisal, the "
        f"paper's measure, rises {quantity(surprisal)} more."
    ]
    strict = row("strict", "excess_lost")
    if strict_known := not too_little(question, strict):
        details.append(f"Chosen on other words, they lose {quantity(strict)} more gain.")
    answer = "There is no evidence that they do."
    if unfair > excess["judged_prompts"]:
        answer = f"{_CANNOT}: most prompts allow no fair control."
    elif role == "gather" and 2 * with_sink > with_set:
        answer = f"{_CANNOT}: most sets hold {a_sink(group)}."
    elif beyond_control(row("per-prompt", "lost"), excess):
        answer = "Yes, if chosen on the prompt itself."
        if strict_known and beyond_control(row("strict", "lost"), strict):
            answer = "Yes, even if chosen on other words."
    return Finding(question, answer, " ".join(details + limits))


def _role_figures(group: Group, role: str) -> Iterator[Figure | str]:
    rows, table = select(_judged(group), role=role), select(group.tables["ablation"], role=role)
    has_sinks = role == "gather" and table["sink_heads"].any()
    as_in_paper = select(rows, **_AS_IN_PAPER)
    if as_in_paper["mean"].isna().all():
        lack = f"No head reaches the {role} threshold on any prompt"
        lack = f"Every set of {role} heads holds {a_sink(group)}" if has_sinks else lack
        yield f"{lack}, so there is none to ablate."
        return
    heads = f"{role} heads"
    sinks = f" Prompts whose set holds {a_sink(group)} are left out." if has_sinks else ""
    zeroed = (
        f"Each prompt's {heads} are zeroed, against {group.settings.control_draws} draws of other "
        f"heads from the same layers.{sinks}"
        + (" A gap means that no prompt had any." if len(group.steps) > 1 else "")
    )
    lost = {"lost": "chosen heads", "control_lost": "control heads"}
    data = named_series(as_in_paper, lost, "heads")
    prompts = ("up to " if len(group.steps) > 1 else "") + counted(data["prompts"].max(), "prompt")
    caption = f"{zeroed} Gain is measured on {prompts}."
    yield group.curve(f"ablation_{role}_gain", f"Zeroing {heads}: gain", caption, data, _LOST)

    data = named_series(
        as_in_paper, {"cost": "chosen heads", "control_cost": "control heads"}, "heads"
    )
    caption = (
        "The same, in the paper's measure, which general damage also raises. "
        f"{group.sample_size('ablation', 'none')} {judged_on(as_in_paper)}"
    )
    yield group.curve(f"ablation_{role}", f"Zeroing {heads}: surprisal", caption, data, _RISE)

    rows = rows.assign(test=rows["selection"] + ", " + rows["mode"])
    rows = rows.sort_values(["selection", "mode"], ascending=[True, False])
    data = named_series(rows, lost, "test", "heads", "unfair_prompts")
    caption = (
        "Strict heads are chosen on half of the words and tested on the others. An empty row had "
        "no heads to test, or for its control too few others."
    )
    chart = charts.intervals(data, "test", None, _LOST)
    yield Figure(f"ablation_{role}_tests", f"Every test of the {heads}", caption, data, chart, True)


def _figures(group: Group) -> list[Figure | str]:
    """Each role's two measures side by side, and then the roles' further tests."""
    given = [entry for role in ROLES for entry in _role_figures(group, role)]
    return sorted(given, key=lambda entry: isinstance(entry, Figure) and entry.per_step)


def _overlays(group: Group) -> Iterator[Overlay]:
    rows = select(_means(group), role="aggregate", measure="excess_lost", **_AS_IN_PAPER)
    data = rows[["step", "mean", "low", "high", "prompts", "p"]].dropna(subset="mean")
    yield Overlay(
        "ablation", "Zeroing aggregate heads", data, "Gain lost beyond the control (bits)"
    )


def _alone(group: Group, measure: str) -> pd.DataFrame:
    return group.estimate("head_ablation", [measure], ["mode", "layer", "head"])


def _alone_summary(group: Group, step: int) -> dict[str, Any]:
    modes = select(_alone(group, "cost"), step=step).groupby("mode")
    return {"head_ablation": {mode: grid(rows) for mode, rows in modes}}


def _alone_figures(group: Group) -> Iterator[Figure]:
    edits = {"zero": "set to zero", "resample": "given its output under another referent"}
    for mode, edit in edits.items():
        if not len(rows := select(_alone(group, "gain_lost"), mode=mode).dropna(subset="mean")):
            continue
        data = rows[["step", "layer", "head"]].assign(
            gain_lost=rows["mean"], cost=select(_alone(group, "cost"), mode=mode)["mean"]
        )
        caption = f"One head at a time is {edit}. {group.sample_size('head_ablation')}"
        caption += untried(group)
        chart = charts.effect_map(data, charts.HEAD, charts.LAYER, ("gain_lost", _LOST))
        yield Figure(
            f"head_ablation_{mode}", f"Each head alone: {mode}", caption, data, chart, True
        )


VIEW = (
    View(
        "ablation",
        _summary,
        lambda group: [_causal(group, role) for role in ROLES if grounded(group)],
        _figures,
        lambda group: (
            f"Each prompt's gather and aggregate heads were zeroed, and compared with "
            f"{group.settings.control_draws} draws of other heads from the same layers. Heads "
            "count as causal when they lose gain, and the whole interval of their loss beyond the "
            f"control's lies above {EVIDENCE_BITS} bit."
        ),
        keys=["ablation", "ablation_variants", "ablation_tests"],
        references=[GATHER_PAPER],
        terms={"ablat": "Ablation replaces a head's output, to see whether it is needed."},
        placement=Placement(CAUSES, "Ablation", guide=lambda group: GUIDE),
        across=Across(overlays=_overlays, claims=CLAIMS, part=study_part),
    ),
    View(
        "head_ablation",
        _alone_summary,
        figures=_alone_figures,
        methods=lambda group: (
            f"Single heads were zeroed or resampled on {group.prompts('head_ablation'):,} prompts."
            f"{untried(group)}"
        ),
        keys=["head_ablation"],
        placement=Placement(CAUSES),
    ),
)
