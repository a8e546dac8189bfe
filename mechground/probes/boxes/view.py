"""Where in the picture: blanking, saliency against boxes, and the gallery of overlays."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.boxes import gallery
from mechground.probes.gain.estimates import grounded
from mechground.report.analysis import Analysis, estimates, interval, one, remembered, select
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, quantity, too_little
from mechground.report.view import Topic, View

TOPIC = Topic("pictures", "Where in the picture?", 20)
_SIDES = {"blanking": ["gain", "control"], "patch_saliency": ["inside", "area"]}


@remembered
def _means(a: Analysis, table: str) -> pd.DataFrame:
    rows, (found, chance) = a.tables[table], _SIDES[table]
    return estimates(rows.assign(excess=rows[found] - rows[chance]), [found, chance, "excess"])


def _keys(a: Analysis, table: str, step: int) -> dict[str, Any]:
    rows = select(_means(a, table), step=step).set_index("measure")
    return rows["mean"].drop("excess").to_dict() | {"excess_ci": interval(rows.loc["excess"])}


def _boxed(a: Analysis) -> bool:
    return a.has("patch_saliency") and a.tables["patch_saliency"]["area"].notna().any()


def _findings(a: Analysis) -> Iterator[Finding]:
    if not grounded(a):
        return
    question = "Does it rely on the object itself?"
    excess = one(_means(a, "blanking"), step=a.last, measure="excess")
    detail = f"Blanking it costs {quantity(excess)} more than blanking an equal area elsewhere."
    if _boxed(a):
        shares = select(_means(a, "patch_saliency"), step=a.last).set_index("measure")
        detail += (
            f" Its box holds {quantity(shares.loc['inside'], '')} of the saliency, in "
            f"{shares.loc['area', 'mean']:.2f} of the area."
        )
    answer = "Yes." if excess["low"] > 0 else "There is no evidence that it does."
    yield too_little(question, excess) or Finding(question, answer, detail)


def _blanking_figures(a: Analysis) -> Iterator[Figure]:
    data = named_series(_means(a, "blanking"), {"gain": "the object", "control": "an equal area"})
    caption = (
        f"Pixels are blanked before encoding. {a.prompts('blanking'):,} boxed objects"
        f"{' in held-out pictures' * (a.form == 'pictures')}."
    )
    yield a.curve("blanking", "Blanking the object", caption, data, "Rise in surprisal (bits)")


def _saliency_figures(a: Analysis) -> Iterator[Figure]:
    if _boxed(a):
        names = {"inside": "of the saliency", "area": "of the area"}
        data = named_series(_means(a, "patch_saliency"), names)
        caption = (
            "Saliency that ignored the object would follow the area. "
            f"{a.prompts('patch_saliency'):,} boxed objects."
        )
        yield a.curve(
            "box_saliency", "Saliency inside the box", caption, data, "Share inside the box"
        )


VIEW = (
    View(
        "blanking",
        lambda a, step: {"blanking": _keys(a, "blanking", step)},
        _findings,
        _blanking_figures,
        lambda a: (
            f"In {a.prompts('blanking'):,} pictures the object's boxes were painted grey before "
            "encoding, against as many pixels elsewhere."
        ),
        keys=["blanking"],
        terms={"blank": "Blanking paints an area grey before the model sees the picture."},
        title="Blanking",
        topic=TOPIC,
        relevant=lambda a: a.form in ("pictures", "chat"),
    ),
    View(
        "patch_saliency",
        lambda a, step: {"box_saliency": _keys(a, "patch_saliency", step) if _boxed(a) else None},
        figures=_saliency_figures,
        keys=["box_saliency"],
        title="Saliency by patch",
        topic=TOPIC,
        guide=lambda a: (
            "The brighter a patch, the more saliency flows from it to the word; an orange frame "
            "is the object's box. A patch embedding also carries its surroundings, so blanking "
            "pixels is the stricter test."
        ),
        relevant=lambda a: a.form in ("pictures", "chat"),
        widget=gallery.WIDGET,
    ),
)
