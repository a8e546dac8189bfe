"""Where in the picture: blanking, saliency against boxes, and the gallery of overlays."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.boxes import gallery
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.leaders import with_intervals
from mechground.report.estimates import estimates, one, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, quantity, too_little
from mechground.report.group import Group, remembered
from mechground.report.view import Placement, Topic, View

TOPIC = Topic("pictures", "Where in the picture?", 20)
_SIDES = {"blanking": ["gain", "control"], "patch_saliency": ["inside", "area"]}


@remembered
def _means(group: Group, table: str) -> pd.DataFrame:
    rows, (found, chance) = group.tables[table], _SIDES[table]
    return estimates(rows.assign(excess=rows[found] - rows[chance]), [found, chance, "excess"])


def _keys(group: Group, table: str, step: int) -> dict[str, Any]:
    rows = select(_means(group, table), step=step).set_index("measure")
    return with_intervals(rows, [*_SIDES[table], "excess"])


def _boxed(group: Group) -> bool:
    return group.has("patch_saliency") and group.tables["patch_saliency"]["area"].notna().any()


def _findings(group: Group) -> Iterator[Finding]:
    if not grounded(group):
        return
    question = "Does it rely on the object itself?"
    excess = one(_means(group, "blanking"), step=group.last, measure="excess")
    detail = f"Blanking it costs {quantity(excess)} more than blanking an equal area elsewhere."
    if _boxed(group):
        shares = select(_means(group, "patch_saliency"), step=group.last).set_index("measure")
        detail += (
            f" Its box holds {quantity(shares.loc['inside'], '')} of the saliency, in "
            f"{shares.loc['area', 'mean']:.2f} of the area."
        )
    answer = "Yes." if excess["low"] > 0 else "There is no evidence that it does."
    yield too_little(question, excess) or Finding(question, answer, detail)


def _blanking_figures(group: Group) -> Iterator[Figure]:
    data = named_series(
        _means(group, "blanking"), {"gain": "the object", "control": "an equal area"}
    )
    caption = (
        f"Pixels are blanked before encoding. {group.prompts('blanking'):,} boxed objects"
        f"{' in held-out pictures' if not group.run.is_pretrained else ''}."
    )
    yield group.curve("blanking", "Blanking the object", caption, data, "Rise in surprisal (bits)")


def _saliency_figures(group: Group) -> Iterator[Figure]:
    if _boxed(group):
        names = {"inside": "of the saliency", "area": "of the area"}
        data = named_series(_means(group, "patch_saliency"), names)
        caption = (
            "Saliency that ignored the object would follow the area. "
            f"{group.prompts('patch_saliency'):,} boxed objects."
        )
        yield group.curve(
            "box_saliency", "Saliency inside the box", caption, data, "Share inside the box"
        )


VIEW = (
    View(
        "blanking",
        lambda group, step: {"blanking": _keys(group, "blanking", step)},
        _findings,
        _blanking_figures,
        lambda group: (
            f"In {group.prompts('blanking'):,} pictures the object's boxes were painted grey "
            "before encoding, against as many pixels elsewhere."
        ),
        keys=["blanking"],
        terms={"blank": "Blanking paints an area grey before the model sees the picture."},
        placement=Placement(
            TOPIC, "Blanking", relevant=lambda group: "pictures" in group.stimuli.traits
        ),
    ),
    View(
        "patch_saliency",
        lambda group, step: {
            "box_saliency": _keys(group, "patch_saliency", step) if _boxed(group) else None
        },
        figures=_saliency_figures,
        methods=lambda group: (
            "A patch's saliency was summed over layers, and counted as inside the box as far as "
            "the box covered it."
        ),
        keys=["box_saliency"],
        placement=Placement(
            TOPIC,
            "Saliency by patch",
            guide=lambda group: (
                "The brighter a patch, the more saliency flows from it to the word; an orange "
                "frame is the object's box. A patch embedding also carries its surroundings, so "
                "blanking pixels is the stricter test."
            ),
            relevant=lambda group: "pictures" in group.stimuli.traits,
            widget=gallery.WIDGET,
        ),
    ),
)
