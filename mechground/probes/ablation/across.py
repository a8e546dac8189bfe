"""Single-head ablation in a study: how many heads each layer needs."""

from collections.abc import Sequence

import pandas as pd

from mechground.probes.shared.roles import ROLES, has_role
from mechground.report import charts
from mechground.report.estimates import select
from mechground.report.figure import Figure, in_layer_order
from mechground.report.group import Group
from mechground.report.overlays import colours
from mechground.report.results import Results
from mechground.report.view import BY_LAYER, StudyPart
from mechground.stats.estimation import holm
from mechground.stats.judgement import EVIDENCE_BITS

_HEAD = ["layer", "head"]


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
        f"Heads whose zeroing clearly loses over {EVIDENCE_BITS} bit of gain, with Bonferroni's "
        "correction for all heads of the run. The band is the range over seeds."
    )
    chart = charts.lines(data, "Heads", "layer", "Layer")
    figure = Figure("needed_heads", "Heads that are needed", caption, data, chart)
    return StudyPart([(BY_LAYER, figure)], files={"heads.csv": ("Each head's test", tests)})
