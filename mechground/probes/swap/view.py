"""How often the leading heads of another scene change the answer."""

from collections.abc import Iterator
from typing import Any

from mechground.core.progress import counted
from mechground.probes.shared.effects import Effect, EffectTable
from mechground.probes.shared.set_view import held_out, tested_sets
from mechground.probes.shared.topics import CARRIED
from mechground.report.figure import Figure, named_series
from mechground.report.findings import RANDOM_HEADS, Finding, amount, answer_for, brief, detail_for
from mechground.report.group import Group
from mechground.report.view import Placement
from mechground.stats.judgement import weakest
from mechground.stats.means import Unit

_SHARE = {"unit": Unit.SHARE}
_SWAP = EffectTable(
    "swap",
    {
        "beyond_control": Effect("swapped", "control_swapped", p="p", rule=_SHARE),
        "beyond_unpatched": Effect("swapped", "unpatched", "rise", rule=_SHARE),
        "majority": Effect("swapped", rule=_SHARE | {"threshold": 0.5}),
    },
)
_CONTROLS = {"beyond_control": RANDOM_HEADS, "beyond_unpatched": "no patch"}


def _summary(group: Group, step: int) -> dict[str, Any]:
    tested = tested_sets(group.at("swap", step))
    return {"swap": {"tested": tested} | _SWAP.result(group, step).summary()}


def _findings(group: Group) -> Iterator[Finding]:
    result, k = _SWAP.result(group), int(group.at_last("swap")["k"].iloc[0])
    swap = weakest(result[name] for name in _CONTROLS)
    unpatched, control = (result.means[name] for name in ("unpatched", "control_swapped"))
    yes = (
        f"{'Yes' if result['majority'].is_effect else 'Sometimes'}: the other scene's word wins in "
        f"{brief(swap.estimate)} of prompts, against {brief(control)} with other heads."
    )
    detail = detail_for(
        swap,
        f"With the top {counted(k, 'head')} patched in from another scene, that scene's word beats "
        f"this scene's own in {amount(swap.estimate)} of prompts.",
        f"It wins in {amount(unpatched)} with no patch, and in {amount(control)} with the control.",
        control=next(words for name, words in _CONTROLS.items() if result[name] is swap),
    )
    yield Finding("Does swapping heads swap the answer?", answer_for(swap, yes), detail)


def _figures(group: Group) -> Iterator[Figure]:
    caption = (
        "Some heads get their output from another scene. The leading ones were chosen on "
        f"{held_out(group.tables['swap'])}. {group.sample_size('swap', 'none')}"
    )
    series = {"swapped": "leading heads", "control_swapped": "control heads"}
    data = named_series(_SWAP.means(group), series | {"unpatched": "no heads"})
    axis = "Share won by the other scene's word"
    yield group.curve("swap", "Swapping the leading heads", caption, data, axis)


VIEW = _SWAP.view(
    _summary,
    _findings,
    _figures,
    "In a swap, the leading heads were patched from a match into another word's scene, and we "
    "counted how often the match's word was then the likelier of the two.",
    placement=Placement(CARRIED, "Swapping"),
)
