"""What removing the gather and aggregate heads does, and what removing each head alone does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from mechground.core.progress import counted
from mechground.probes.shared.effects import Effect, EffectTable, Result
from mechground.probes.shared.evidence import is_transformer
from mechground.probes.shared.leaders import untried
from mechground.probes.shared.roles import ROLES, a_sink, grid, has_role
from mechground.probes.shared.set_view import (
    Answer,
    as_evidence,
    held_out,
    set_answer,
    surprisal_in_words,
)
from mechground.probes.shared.threshold_sets import (
    SET_SIZES,
    limits_in_words,
    on_judged_prompts,
    sides,
    was_cut,
    with_limits,
)
from mechground.probes.shared.topics import CAUSES, CAUSES_GUIDE, GATHER_PAPER, LOST
from mechground.report import charts
from mechground.report.claims import Claim
from mechground.report.figure import Figure, dots, in_layer_order, named_series
from mechground.report.findings import signed
from mechground.report.group import Group, select
from mechground.report.overlays import colours
from mechground.report.results import Results
from mechground.report.view import BY_LAYER, Across, Overlay, Placement, StudyPart, View
from mechground.stats.estimation import holm
from mechground.stats.judgement import EVIDENCE_BITS

_HEAD = ["layer", "head"]
_BY = ["role", "selection", "mode"]
_AS_IN_PAPER: dict[str, Any] = {"selection": "per-prompt", "mode": "zero"}
_MEASURED = [f"{name}{end}" for name in ("intact", "ablated", "control") for end in ("", "_gain")]


def _prepared(rows: pd.DataFrame, keep_sinks: bool = False) -> pd.DataFrame:
    """A sink is no gather head, so the page leaves out the gather sets that hold one."""
    has_sink = (rows["role"] == "gather") & (rows["sink_heads"] > 0)
    rows = rows.assign(left_out=has_sink & (not keep_sinks), unpaired=rows["ablated"])
    rows = on_judged_prompts(rows, "ablated", [*_MEASURED, "whole", "whole_gain"], _BY)
    for side, prefix in (("ablated", ""), ("control", "control_"), ("whole", "whole_")):
        rows[f"{prefix}cost"] = rows[side] - rows["intact"]
        rows[f"{prefix}lost"] = rows["intact_gain"] - rows[f"{side}_gain"]
    return rows


_ZEROED = Effect("lost", "control_lost", "excess_lost", ["whole_lost", *SET_SIZES], "p")
_SURPRISAL = Effect("cost", "control_cost", beside=["whole_cost"])
_JUDGED = EffectTable(
    "ablation",
    {"zeroed": _ZEROED, "surprisal": _SURPRISAL},
    _BY,
    _prepared,
    comparisons=lambda cells: 1,  # each cell answers a question of its own
    amend=with_limits,
)
# The paper's own numbers keep the sets that hold a sink. They are reported, and never judged.
_PAPER_MEANS = [*_MEASURED, "heads", "unpaired", "sink_heads"]
_PAPERS = replace(
    _JUDGED,
    effects={"zeroed": _ZEROED, "surprisal": _SURPRISAL._replace(beside=_PAPER_MEANS)},
    prepare=partial(_prepared, keep_sinks=True),
    amend=None,
)
# Each summary key's ending after the role, and the mean that it holds.
_PAPER_KEYS = {f"_{name}".replace("_ablated", ""): name for name in _PAPER_MEANS}


def _paper_keys(result: Result) -> dict[str, Any]:
    keys: dict[str, Any] = {end: result.means[name].mean for end, name in _PAPER_KEYS.items()}
    for end, effect in (("", "surprisal"), ("_gain", "zeroed")):
        excess = result[effect].tested
        keys |= {f"{end}_excess_ci": excess.ci, f"{end}_p": excess.p}
    keys["_prompts"], keys["_unfair_prompts"] = result.rows[["judged", "unfair"]].sum()
    return {result.cell["role"] + end: value for end, value in keys.items()}


def _summary(group: Group, step: int) -> dict[str, Any]:
    variants: dict[str, dict[str, Any]] = {}
    intact = group.estimate("ablation", ["intact"], _BY)
    for result in _PAPERS.results(group, step):
        _, selection, mode = result.cell.values()
        first = {"intact": select(intact, step=step, **result.cell)["mean"].item()}
        variants.setdefault(selection, {}).setdefault(mode, first).update(_paper_keys(result))
    tests = [
        result.cell | result.summary() | {"prompts": result["zeroed"].tested.prompts}
        for result in _JUDGED.results(group, step)
        if not result.rows["left_out"].all()
    ]
    return {
        "ablation": variants["per-prompt"]["zero"],
        "ablation_variants": variants,
        "ablation_tests": tests,
    }


def _answer(role: str, group: Group) -> Answer:
    """Judge a role by the gain lost. The paper's match surprisal rises with any damage."""
    result = _JUDGED.result(group, role=role, **_AS_IN_PAPER)
    more, yes = [surprisal_in_words(result)], "Yes, when they are chosen on the prompt itself."
    held_out_cell = result.cell | {"selection": "strict"}
    strict = next((r["zeroed"] for r in _JUDGED.results(group) if r.cell == held_out_cell), None)
    if strict and not strict.reason:
        others = held_out(group.at_last("ablation"))
        beyond = signed(strict.tested)
        more.append(f"Heads chosen on {others} lose {beyond} than their control.")
        yes = f"Yes, even when they are chosen on {others}." if strict.is_effect else yes
    sinks, sets = result.rows["left_out"].sum(), (result.rows["heads"] > 0).sum()
    if sinks:
        more.append(
            f"On {sinks:,} of {sets:,} prompts the set holds {a_sink(group)}. A sink is no gather "
            "head, so those prompts are left out."
        )
    whole = signed(result.means["whole_lost"], "lowers gain by {}", "raises gain by {}")
    more.append(limits_in_words(result, f"Zeroing all that passed {whole}, with no control."))
    question, heads = f"Do {role} heads cause it?", f"each prompt's {role} heads"
    judgement, finding = set_answer(question, result, ["zeroed"], heads, *more, yes=yes)
    if 2 * sinks > sets:
        answer = f"This test cannot tell, because most sets hold {a_sink(group)}."
        finding = finding._replace(answer=answer)
    return Answer(judgement, finding)


def _role_figures(group: Group, role: str) -> Iterator[Figure | str]:
    means, table = _JUDGED.means(group, role=role), select(group.tables["ablation"], role=role)
    sizes = select(means, measure="tested_heads").set_index(["step", *_BY])["mean"].rename("heads")
    means = means.join(sizes, on=["step", *_BY])
    has_sinks = role == "gather" and table["sink_heads"].any()
    as_in_paper = select(means, **_AS_IN_PAPER)
    if select(as_in_paper, measure="cost")["mean"].isna().all():
        lack = f"No head reaches the {role} threshold on any prompt"
        lack = f"Every set of {role} heads holds {a_sink(group)}" if has_sinks else lack
        yield f"{lack}, so there is none to ablate."
        return
    heads, is_series = f"{role} heads", len(group.steps) > 1
    sinks = f" Prompts whose set holds {a_sink(group)} are left out." if has_sinks else ""
    gaps = " A gap means that no prompt had any." if is_series else ""
    zeroed = (
        f"Each prompt's {heads} are zeroed, against {group.settings.control_draws} draws of other "
        f"heads from the same layers.{sinks}{gaps}"
    )
    lost = sides(table, "lost", "control_lost", "whole_lost")
    cost = sides(table, "cost", "control_cost", "whole_cost")
    same = "The same in the paper's measure, which general damage also raises."
    for name, measure, series, caption, axis in (
        (f"ablation_{role}_gain", "gain", lost, zeroed, LOST),
        (f"ablation_{role}", "surprisal", cost, same, "Rise in match surprisal (bits)"),
    ):
        data = named_series(as_in_paper, series, "heads")
        prompts = f"{'up to ' if is_series else ''}{counted(data['prompts'].max(), 'prompt')}"
        caption += f" It rests on {prompts}."
        yield group.curve(name, f"Zeroing {heads}: {measure}", caption, data, axis)
    means = means.assign(test=means["selection"] + ", " + means["mode"])
    means = means.sort_values(["selection", "mode"], ascending=[True, False])
    caption = (
        f"In the strict tests, each prompt's heads are chosen on {held_out(table)}. An empty row "
        "had no heads to test, or too few others for a control."
    )
    data = named_series(means, lost, "test", "heads")
    yield dots(f"ablation_{role}_tests", f"Every test of the {heads}", caption, data, "test", LOST)


def _figures(group: Group) -> list[Figure | str]:
    """Each role's two measures side by side, and then the roles' further tests."""
    given = [entry for role in ROLES for entry in _role_figures(group, role)]
    return sorted(given, key=lambda entry: isinstance(entry, Figure) and entry.per_step)


def _overlays(group: Group) -> Iterator[Overlay]:
    rows = _JUDGED.means(group, role="aggregate", measure="excess_lost", **_AS_IN_PAPER)
    data = rows[["step", "mean", "low", "high", "prompts", "p"]].dropna(subset="mean")
    axis = "Gain lost beyond the control (bits)"
    yield Overlay("ablation", "Zeroing aggregate heads", data, axis)


def _methods(group: Group) -> str:
    is_cut = was_cut(group.tables["ablation"])
    half = ", at most half of any layer and the highest scores first," if is_cut else ""
    return (
        f"Each prompt's gather and aggregate heads{half} were zeroed, and compared with "
        f"{group.settings.control_draws} draws of other heads from the same layers. Heads count as "
        "causal when the whole intervals of the gain lost, and of its excess over the control's, "
        f"lie above {EVIDENCE_BITS} bit."
    )


_RULES = {
    "aggregate": (
        f"Supported if zeroing each prompt's heads loses over {EVIDENCE_BITS} bit of gain, and "
        f"over {EVIDENCE_BITS} bit more than zeroing others of their layers. Not supported if "
        "either falls short, unless a set was cut to half of a layer, which can hide an effect. "
        "Inconclusive if a seed has no such head, or no fair control on most prompts that have "
        "one, or if there is no clear gain."
    ),
    "gather": "As for aggregate heads, leaving out prompts on which one is an attention sink.",
}
_CLAIMS = [
    Claim(
        f"{role}_causal",
        f"{role.capitalize()} heads are causal.",
        rule,
        is_transformer,
        as_evidence("ablation", partial(_answer, role)),
    )
    for role, rule in _RULES.items()
]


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
        chart = charts.effect_map(data, charts.HEAD, charts.LAYER, ("gain_lost", LOST))
        yield Figure(
            f"head_ablation_{mode}", f"Each head alone: {mode}", caption, data, chart, True
        )


def _head_tests(group: Group, member: Results) -> pd.DataFrame:
    """For each head of one run, whether zeroing it loses gain at the last step."""
    table = member.table("heads", last=True)
    scores = table.groupby(_HEAD)[[*ROLES, "sink"]].mean()
    roles = scores[list(ROLES)] * has_role(scores, member.settings.threshold)
    zeroed = select(member.table("head_ablation", last=True), mode="zero")
    judged = group.judge_each(zeroed, "gain_lost", by=_HEAD)
    lost = pd.DataFrame(
        [(*head, j.estimate.mean, j.estimate.p, j.is_effect) for head, j in judged.items()],
        columns=[*_HEAD, "gain_lost", "p", "needed"],
    ).set_index(_HEAD)
    tests = scores[list(ROLES)].join(lost[["gain_lost", "p"]])
    tests["p_holm"] = holm(tests["p"])
    tests["role"] = roles.idxmax(axis=1).where(roles.any(axis=1), "neither")
    tests["needed"] = lost["needed"]
    return pd.concat({(group.label, member.seed): tests}, names=["group", "seed"]).reset_index()


def _study_part(part: StudyPart, groups: Sequence[Group]) -> None:
    """Count the heads that each layer needs."""
    runs = [_head_tests(g, m) for g in groups if g.has("head_ablation", "heads") for m in g.members]
    if not runs:
        return
    tests = pd.concat(runs, ignore_index=True)
    counts = tests.groupby(["group", "layer", "seed"], sort=False)["needed"].sum()
    data = counts.groupby(["group", "layer"], sort=False).agg(mean="mean", low="min", high="max")
    data = in_layer_order(data.reset_index().rename(columns={"group": "series"}))
    data = data.astype({"series": colours(groups)})
    caption = (
        f"Heads whose zeroing clearly loses over {EVIDENCE_BITS} bit of gain, with Bonferroni's "
        "correction for all heads of the run. The band is the range over seeds."
    )
    chart = charts.lines(data, "Heads", "layer", "Layer")
    figure = Figure("needed_heads", "Heads that are needed", caption, data, chart)
    part.figures.append((BY_LAYER, figure))
    part.files["heads.csv"] = "Each head's test", tests


VIEW = (
    _JUDGED.view(
        _summary,
        lambda group: [_answer(role, group).finding for role in ROLES],
        _figures,
        _methods,
        keys=["ablation", "ablation_variants", "ablation_tests"],
        references=[GATHER_PAPER],
        terms={"ablat": "Ablation replaces a head's output, to see whether it is needed."},
        placement=Placement(CAUSES, "Ablation", CAUSES_GUIDE),
        across=Across(overlays=_overlays, claims=_CLAIMS, part=_study_part),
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
