"""Ablation in a study: which heads are needed, and whether a role's heads cause the gain."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from mechground.probes.shared.roles import ROLES, has_role
from mechground.probes.shared.verdicts import causal, is_transformer, without_mechanism
from mechground.report import charts
from mechground.report.claims import (
    INCONCLUSIVE,
    Claim,
    Evidence,
)
from mechground.report.estimates import select
from mechground.report.figure import Figure, in_layer_order
from mechground.report.findings import ALPHA, EVIDENCE_BITS
from mechground.report.group import Group
from mechground.report.overlays import colours
from mechground.report.results import Results
from mechground.report.view import BY_LAYER, StudyPart
from mechground.stats.estimation import estimate_table, holm

_HEAD = ["layer", "head"]


def _role_is_causal(role: str, group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := without_mechanism(group, "ablation"):
        return lacking
    table = group.at_last("ablation")
    rows = select(table, role=role, selection="per-prompt", mode="zero")
    rows = rows[rows["intact_gain"].notna()]  # gain is measured on a sample of the prompts
    chosen = rows["heads"] > 0
    sinks = chosen & (rows["sink_heads"] > 0) & (role == "gather")
    fair = chosen & ~sinks & ~rows["unfair"]
    by_seed = pd.DataFrame({"chosen": chosen, "sinks": sinks, "fair": fair}).groupby(rows["seed"])
    counts = by_seed.sum()
    if empty := (counts["chosen"] == 0).sum():
        detail = f"{empty} of {len(counts)} seeds have no {role} head on any prompt."
        return Evidence(INCONCLUSIVE, detail)
    if (2 * counts["fair"] < counts["chosen"]).any():
        mostly_sinks = sinks.sum() > (chosen & rows["unfair"]).sum()
        fault = "have an attention sink among them" if mostly_sinks else "allow no fair control"
        return Evidence(INCONCLUSIVE, f"In some seed, most prompts with such heads {fault}.")
    verdict, detail = causal(
        rows.assign(
            gain_lost=rows["intact_gain"] - rows["ablated_gain"],
            control=rows["intact_gain"] - rows["control_gain"],
            cost=rows["ablated"] - rows["intact"],
            control_cost=rows["control"] - rows["intact"],
        )[fair]
    )
    return Evidence(verdict, f"On {fair.mean():.0%} of prompts, zeroing them {detail}")


def _head_tests(group: Group, member: Results) -> pd.DataFrame:
    """Does zeroing a head lose gain at the last step? Corrected for all heads of its run."""
    table = member.table("heads", last=True)
    scores = table.groupby(_HEAD)[[*ROLES, "sink"]].mean()
    roles = scores[list(ROLES)] * has_role(scores, member.settings.threshold)
    zeroed = select(member.table("head_ablation", last=True), mode="zero")
    lost = estimate_table(zeroed, ["gain_lost"], _HEAD).set_index(_HEAD)
    tests = scores[list(ROLES)].assign(gain_lost=lost["mean"], p=lost["p"])
    tests["p_holm"] = holm(tests["p"])
    tests["role"] = roles.idxmax(axis=1).where(roles.any(axis=1), "neither")
    tests["needed"] = (tests["p_holm"] < ALPHA) & (tests["gain_lost"] > EVIDENCE_BITS)
    return pd.concat({(group.label, member.seed): tests}, names=["group", "seed"]).reset_index()


def study_part(groups: Sequence[Group]) -> StudyPart:
    runs = [_head_tests(g, m) for g in groups if g.has("head_ablation", "heads") for m in g.members]
    if not runs:
        return StudyPart()
    tests = pd.concat(runs, ignore_index=True)
    counts = tests.groupby(["group", "layer", "seed"], sort=False)["needed"].sum()
    data = counts.groupby(["group", "layer"], sort=False).agg(mean="mean", low="min", high="max")
    data = in_layer_order(data.reset_index().rename(columns={"group": "series"}))
    data = data.astype({"series": colours(groups)})
    caption = (
        f"Heads whose zeroing loses over {EVIDENCE_BITS} bit of gain, at p < {ALPHA} after Holm's "
        "correction for all heads of the run. The band is the range over seeds."
    )
    chart = charts.lines(data, "Heads", "layer", "Layer")
    figure = Figure("needed_heads", "Heads that are needed", caption, data, chart)
    return StudyPart([(BY_LAYER, figure)], files={"heads.csv": ("Each head's test", tests)})


_RULES = {
    "aggregate": (
        f"Supported if zeroing each prompt's heads loses over {EVIDENCE_BITS} bit of gain, and "
        f"over {EVIDENCE_BITS} bit more than zeroing others of their layers. Not supported if "
        "either falls short. Inconclusive if a seed has no such head, or no fair control on most "
        "prompts that have one, or if there is no clear gain."
    ),
    "gather": "As for aggregate heads, leaving out prompts on which one is an attention sink.",
}
CLAIMS = [
    Claim(
        f"{role}_causal",
        f"{role.capitalize()} heads are causal.",
        rule,
        is_transformer,
        partial(_role_is_causal, role),
    )
    for role, rule in _RULES.items()
]
