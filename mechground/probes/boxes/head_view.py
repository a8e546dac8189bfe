"""Whether the leading heads look at the object."""

from collections.abc import Iterator
from typing import Any

from mechground.core.progress import counted, listing
from mechground.probes.boxes.view import TOPIC, has_boxes, has_pictures
from mechground.probes.shared.effects import Effect, EffectTable, Result
from mechground.report.figure import Figure, head_dots, named_series
from mechground.report.findings import Finding, amount, answer_for, brief
from mechground.report.group import Group
from mechground.report.view import Placement
from mechground.stats.judgement import Judgement, weakest
from mechground.stats.means import Unit

_SERIES = {"inside": "of its saliency", "usual": "on other pictures", "area": "of the area"}
_IN_BOX = EffectTable(
    "head_boxes",
    {
        "beyond_area": Effect("inside", "area", rule={"unit": Unit.SHARE}),
        "beyond_usual": Effect("inside", "usual", "beyond_usual", rule={"unit": Unit.SHARE}),
    },
    ["rank", "layer", "head"],
)


def _summary(group: Group, step: int) -> dict[str, Any]:
    heads = [head.summary() for head in _IN_BOX.results(group, step)]
    return {"head_boxes": heads if has_boxes(group, "head_boxes") else None}


def _looks(head: Result) -> Judgement:
    """If no other picture has the same grid of patches, the area alone decides."""
    return weakest(head.judgements.values()) if head.means["usual"].words else head["beyond_area"]


def _findings(group: Group) -> Iterator[Finding]:
    if not has_boxes(group, "head_boxes"):
        return
    heads = _IN_BOX.results(group)
    looking = [head.name for head in heads if _looks(head).is_effect]
    best = max(heads, key=lambda head: (_looks(head).outcome.strength, head.means["inside"].mean))
    inside, area, usual = (best.means[name] for name in ("inside", "area", "usual"))
    detail = f"It holds for {listing(looking)}. " if looking else ""
    detail += (
        f"The box holds {amount(inside)} of the saliency of {best.name}, in {brief(area)} of the "
        "area."
    )
    if usual.words:
        detail += f" On other pictures, that head puts {brief(usual)} in the same place."
    extent = "Yes" if 2 * len(looking) > len(heads) else "In part"
    yes = f"{extent}: it is clear in {len(looking)} of {counted(len(heads), 'head')}."
    yield Finding("Do the leading heads look at the object?", answer_for(_looks(best), yes), detail)


def _figures(group: Group) -> Iterator[Figure]:
    if has_boxes(group, "head_boxes"):
        data = named_series(_IN_BOX.means(group), _SERIES, "name")
        caption = (
            "A head that looks at the object puts more in its box than the box's share of the "
            "area, and more than it puts in that place on other pictures. "
            f"{group.prompts('head_boxes'):,} boxed objects."
        )
        title, axis = "The leading heads and the box", "Share inside the box"
        yield head_dots("head_boxes", title, caption, data, axis)


VIEW = _IN_BOX.view(
    _summary,
    _findings,
    _figures,
    lambda group: (
        "A leading head counts as looking at the object if its share of saliency inside the box "
        "exceeds both the box's share of the area and the share that the head puts in that place "
        "on other pictures, with Bonferroni's correction for the number of heads."
        if has_boxes(group, "head_boxes")
        else ""
    ),
    placement=Placement(TOPIC, "Saliency by head", relevant=has_pictures),
)
