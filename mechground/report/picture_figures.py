"""Where in the picture: blanking, saliency against boxes, and the gallery of overlays."""

from collections.abc import Iterator
from typing import Any

from mechground.report import charts
from mechground.report.analysis import Analysis, select
from mechground.report.figure import Figure, named_series
from mechground.report.rendering import thumbnail

_GALLERY = 12
_THUMBNAIL = 224


def figures(a: Analysis) -> Iterator[Figure]:
    if a.has("blanking"):
        data = named_series(a.blanking, {"gain": "the object", "control": "an equal area"})
        caption = (
            f"Pixels are blanked before encoding. {a.prompts('blanking'):,} boxed objects in "
            "held-out pictures."
        )
        yield Figure(
            "blanking",
            "Blanking the object",
            caption,
            data,
            charts.lines(data, "Rise in surprisal (bits)"),
        )
    if a.has_boxed_saliency:
        data = named_series(a.patch_saliency, {"inside": "of the saliency", "area": "of the area"})
        caption = (
            "Saliency that ignored the object would follow the area. "
            f"{a.prompts('patch_saliency'):,} boxed objects."
        )
        yield Figure(
            "box_saliency",
            "Saliency inside the box",
            caption,
            data,
            charts.lines(data, "Share inside the box"),
        )


def gallery(a: Analysis, with_pictures: bool) -> list[dict[str, Any]]:
    """The first prompt of each of the first words, however well its saliency fits."""
    stimuli, table = (
        a.results.stimuli.boxed or a.results.stimuli,
        a.results.tables["patch_saliency"],
    )
    assert stimuli.pictures is not None
    entries = []
    for item in table.drop_duplicates("word")["item"][:_GALLERY]:
        context, rows = stimuli.contexts[item], select(table, item=item).set_index("step")
        entries.append(
            {
                "word": context.word,
                "name": stimuli.pictures.names[context.image or 0],
                "picture": thumbnail(stimuli.pictures.files[context.image or 0], _THUMBNAIL)
                if with_pictures
                else None,
                "boxes": context.boxes,
                "area": rows["area"].iloc[0],
                "inside": rows["inside"].to_dict(),
                "shares": {step: shares.round(4) for step, shares in rows["shares"].items()},
            }
        )
    return entries
