"""The data behind the page's pictures with saliency laid over them."""

from pathlib import Path
from typing import Any

import pandas as pd

from mechground.report.analysis import Analysis, select
from mechground.report.findings import head_name
from mechground.report.rendering import thumbnail
from mechground.report.view import Widget
from mechground.stimuli import Stimuli

_PICTURES = 12
_THUMBNAIL = 256
_ALL_HEADS = "all heads"


def head_names(rows: pd.DataFrame) -> list[str]:
    return list(map(head_name, rows["layer"], rows["head"]))


def _overlays(a: Analysis, item: int) -> dict[int, dict[str, Any]]:
    """By step, and then for all heads and for each leading one."""
    rows = select(a.tables["patch_saliency"], item=item).assign(name=_ALL_HEADS)
    if a.has("head_boxes"):
        heads = select(a.tables["head_boxes"], item=item)
        rows = pd.concat([rows, heads.assign(name=head_names(heads))])
    return {
        step: {
            name: {"inside": inside, "shares": shares.round(4)}
            for name, inside, shares in at_step[["name", "inside", "shares"]].to_numpy()
        }
        for step, at_step in rows.groupby("step")
    }


def _data(a: Analysis, room_bytes: float) -> list[dict[str, Any]]:
    """The first prompt of each of the first words, however well its saliency fits."""
    assert isinstance(a.stimuli, Stimuli)
    stimuli, entries = a.stimuli.boxed or a.stimuli, []
    pictures = stimuli.pictures
    assert pictures is not None
    for first in a.tables["patch_saliency"].drop_duplicates("word")[:_PICTURES].to_dict("records"):
        context = stimuli.contexts[first["item"]]
        number = context.image or 0
        width, height = pictures.sizes[number] if pictures.sizes else (1, 1)
        entries.append(
            {
                "word": context.word,
                "name": pictures.names[number],
                "picture": thumbnail(pictures.files[number], _THUMBNAIL)
                if a.with_pictures
                else None,
                "aspect": width / height,
                "boxes": context.boxes,
                "cells": first["cells"].reshape(-1, 4).round(4),
                "area": first["area"],
                "overlays": _overlays(a, first["item"]),
            }
        )
    return entries


WIDGET = Widget(Path(__file__).with_suffix(""), _data)
