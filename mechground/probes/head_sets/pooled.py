"""Head sets in a study: does a model lose its gain with a few heads, and regain it with them?"""

from collections.abc import Sequence

from mechground.probes.ablation.pooled import causal
from mechground.probes.gain.claims import without_mechanism
from mechground.report.findings import EVIDENCE_BITS
from mechground.report.pooled import Part, Pooled, Size, Topic, lines
from mechground.report.pooled_claims import INCONCLUSIVE, SUPPORTED, Claim, Evidence, strength
from mechground.report.pooled_groups import Group, ordinary
from mechground.stats.estimation import estimate_table

_CAUSES = Topic(
    "head_sets",
    "Do a few heads cause it?",
    "Each run's heads with most flow from the referent are chosen on half of the words, and tested "
    "on the other half. The control is as many random heads of the same layers.",
)
_FIGURES = (
    ("gain_lost", "control", "Gain lost by zeroing them"),
    ("restored", "control_restored", "Gain restored by patching them"),
)


def _part(groups: Sequence[Group]) -> Part:
    part, caption = Part(), "At the last checkpoint. At zero, the chosen heads are like any others."
    tables = {g: g.table("head_sets", last=True) for g in ordinary(groups, "head_sets")}
    for chosen, control, title in _FIGURES:
        curves = {
            group: estimate_table(t.assign(excess=t[chosen] - t[control]), ["excess"], ["k"])
            for group, t in tables.items()
        }
        texts = f"head_sets_{chosen}", title, "Beyond the control (bits)", caption
        part.figures += lines(_CAUSES, groups, curves, ("k", "Heads"), texts)
    return part


def _few_heads(group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := without_mechanism(group):
        return lacking
    sets = group.table("head_sets", last=True).dropna(subset="control").groupby("k")
    found = {k: causal(rows, len(sets)) for k, rows in sets}
    if not found:
        return Evidence(INCONCLUSIVE, "No set of heads has a control.")
    best = max((evidence.verdict for evidence in found.values()), key=strength)
    # The smallest set that is enough. If none is, one head's failure would say little.
    k = (min if best == SUPPORTED else max)(k for k in found if found[k].verdict == best)
    heads = "head" if k == 1 else f"{k} heads"
    return Evidence(found[k].verdict, f"Zeroing the top {heads} {found[k].detail}")


def _passes(size: Size) -> float:
    sets = 4 * (1 + size.settings.control_draws) * bool(size.heads)
    return sets * size.settings.prompts * (1 + 2 * size.settings.foils)


_CLAIM = Claim(
    "head_sets_causal",
    "A few heads, chosen on other words, are causal.",
    f"Supported if zeroing the top 1, 2, 4 or 8 heads loses over {EVIDENCE_BITS} bit of gain, and "
    f"over {EVIDENCE_BITS} bit more than zeroing random heads of their layers. Not supported if "
    "every set falls short. Intervals are widened for the number of sets. Inconclusive if there "
    "is no clear gain.",
    lambda group: group.has("head_sets"),
    _few_heads,
)
POOLED = Pooled(_part, [_CLAIM], ("k",), passes=_passes)
