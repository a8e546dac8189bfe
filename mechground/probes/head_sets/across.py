"""Head sets in a study: does a model lose its gain with a few heads, and regain it with them?"""

from collections.abc import Sequence

from mechground.probes.shared.verdicts import causal, without_mechanism
from mechground.report.claims import INCONCLUSIVE, SUPPORTED, Claim, Evidence, strength
from mechground.report.findings import EVIDENCE_BITS
from mechground.report.group import Group


def _few_heads(group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := without_mechanism(group):
        return lacking
    sets = group.at_last("head_sets").dropna(subset="control").groupby("k")
    found = {k: causal(rows, len(sets)) for k, rows in sets}
    if not found:
        return Evidence(INCONCLUSIVE, "No set of heads has a control.")
    best = max((evidence.verdict for evidence in found.values()), key=strength)
    # The smallest set that is enough. If none is, one head's failure would say little.
    k = (min if best == SUPPORTED else max)(k for k in found if found[k].verdict == best)
    heads = "head" if k == 1 else f"{k} heads"
    return Evidence(found[k].verdict, f"Zeroing the top {heads} {found[k].detail}")


CLAIM = Claim(
    "head_sets_causal",
    "A few heads, chosen on other words, are causal.",
    f"Supported if zeroing any of the top sets of 1 to 32 heads loses over {EVIDENCE_BITS} bit of "
    f"gain, and over {EVIDENCE_BITS} bit more than zeroing random heads of their layers. Not "
    "supported if every set falls short. Intervals are widened for the number of sets. "
    "Inconclusive if there is no clear gain.",
    lambda group: group.has("head_sets"),
    _few_heads,
)
