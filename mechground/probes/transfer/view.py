"""Whether what the leading heads say of a picture is understood in text, and the reverse."""

from collections.abc import Iterator
from typing import Any

from mechground.probes.shared.effects import Effect, EffectTable
from mechground.probes.shared.set_view import held_out, tested_sets
from mechground.probes.shared.topics import CARRIED
from mechground.report.figure import Figure, dots, named_series
from mechground.report.findings import Finding, amount, answer_for, brief, detail_for, joined
from mechground.report.group import Group
from mechground.report.view import Placement
from mechground.stats.judgement import strongest

DIRECTIONS = ("picture to text", "text to picture")
_SERIES = {"moved": "leading heads", "control": "control heads", "gain": "the source's own gain"}
_TRANSFER = EffectTable(
    "transfer", {"moved": Effect("moved", "control", beside=["gain"])}, ["direction"]
)


def _summary(group: Group, step: int) -> dict[str, Any]:
    results = _TRANSFER.results(group, step)
    ways = {result.cell["direction"].replace(" ", "_"): result.summary() for result in results}
    return {"transfer": {"tested": tested_sets(group.at("transfer", step))} | ways}


def _findings(group: Group) -> Iterator[Finding]:
    ways = {r.cell["direction"]: r["moved"] for r in _TRANSFER.results(group)}
    carried = [f"{brief(j.estimate)} from {name}" for name, j in ways.items() if j.is_effect]
    extent = "Yes, both ways" if len(carried) == len(ways) else "It is clear in one direction only"
    yes = f"{extent}: the leading heads carry {joined(carried)}."
    moves = "copying the leading heads' output moves the word by"
    detail = " ".join(
        detail_for(way, f"From {name}, {moves} {amount(way.estimate)}.")
        for name, way in ways.items()
    )
    if carried:
        detail += " It may be a code for the word that is to be said, and not for the thing."
    answer = answer_for(strongest(ways.values()), yes)
    yield Finding("Is there one code for pictures and words?", answer, detail)


def _figures(group: Group) -> Iterator[Figure]:
    data = named_series(_TRANSFER.means(group), _SERIES, "direction")
    caption = (
        "The heads' output at the last position is copied into a prompt of the other kind. They "
        f"were chosen on the pictures of {held_out(group.tables['transfer'])}. "
        f"{group.sample_size('transfer', 'none')}"
    )
    title, axis = "Between pictures and descriptions", "Gain carried across (bits)"
    yield dots("transfer", title, caption, data, "direction", axis)


VIEW = _TRANSFER.view(
    _summary,
    _findings,
    _figures,
    "The leading heads' output at the last position was copied from a picture into a prompt that "
    "describes another thing, and from a description into another thing's picture, each against "
    "the same copy from a mismatch. Descriptions were model-written, unless the stimuli gave "
    "their own.",
    placement=Placement(
        CARRIED, "Pictures and words", relevant=lambda group: "describable" in group.stimuli.traits
    ),
)
