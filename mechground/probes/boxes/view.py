"""Where in the picture: blanking, saliency against boxes, and the gallery of overlays."""

from collections.abc import Iterator

from mechground.probes.boxes import gallery
from mechground.probes.shared.effects import Effect, EffectTable
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, amount, answer_for, brief, detail_for
from mechground.report.group import Group
from mechground.report.view import Placement, Topic
from mechground.stats.means import Unit

TOPIC = Topic("pictures", "Where in the picture?", 20)
_BLANKING = EffectTable("blanking", {"object": Effect("gain", "control")})
_SALIENCY = EffectTable(
    "patch_saliency", {"inside": Effect("inside", "area", rule={"unit": Unit.SHARE})}
)


def has_pictures(group: Group) -> bool:
    return "pictures" in group.stimuli.traits


def has_boxes(group: Group, table: str = "patch_saliency") -> bool:
    return group.has(table) and group.tables[table]["area"].notna().any()


def _findings(group: Group) -> Iterator[Finding]:
    in_box = ""
    if has_boxes(group):
        shares = _SALIENCY.result(group).means
        in_box = (
            f"Its box holds {amount(shares['inside'])} of the saliency, in "
            f"{brief(shares['area'])} of the area."
        )
    blanked = _BLANKING.result(group)["object"]
    yes = f"Yes: blanking it costs {brief(blanked.tested)} more than blanking another area."
    stated = f"Blanking the object changes the word's surprisal by {amount(blanked.estimate)}."
    detail = detail_for(blanked, stated, in_box, control="an equal area blanked elsewhere")
    yield Finding("Does it rely on the object itself?", answer_for(blanked, yes), detail)


def _blanking_figures(group: Group) -> Iterator[Figure]:
    data = named_series(_BLANKING.means(group), {"gain": "the object", "control": "an equal area"})
    caption = (
        f"Pixels are blanked before encoding. {group.prompts('blanking'):,} boxed objects"
        f"{' in held-out pictures' if not group.run.is_pretrained else ''}."
    )
    yield group.curve("blanking", "Blanking the object", caption, data, "Rise in surprisal (bits)")


def _saliency_figures(group: Group) -> Iterator[Figure]:
    if has_boxes(group):
        names = {"inside": "of the saliency", "area": "of the area"}
        data = named_series(_SALIENCY.means(group), names)
        caption = (
            "Saliency that ignored the object would follow the area. "
            f"{group.prompts('patch_saliency'):,} boxed objects."
        )
        yield group.curve(
            "box_saliency", "Saliency inside the box", caption, data, "Share inside the box"
        )


VIEW = (
    _BLANKING.view(
        lambda group, step: {"blanking": _BLANKING.result(group, step).summary()},
        _findings,
        _blanking_figures,
        lambda group: (
            f"In {group.prompts('blanking'):,} pictures the object's boxes were painted grey "
            "before encoding, against as many pixels elsewhere."
        ),
        terms={"blank": "Blanking paints an area grey before the model sees the picture."},
        placement=Placement(TOPIC, "Blanking", relevant=has_pictures),
    ),
    _SALIENCY.view(
        lambda group, step: {
            "box_saliency": _SALIENCY.result(group, step).summary() if has_boxes(group) else None
        },
        lambda group: (),
        _saliency_figures,
        "A patch's saliency was summed over layers, and counted as inside the box as far as the "
        "box covered it.",
        keys=["box_saliency"],
        placement=Placement(
            TOPIC,
            "Saliency by patch",
            guide="The brighter a patch, the more saliency flows from it to the word; an orange "
            "frame is the object's box. A patch embedding also carries its surroundings, so "
            "blanking pixels is the stricter test.",
            relevant=has_pictures,
            widget=gallery.WIDGET,
        ),
    ),
)
