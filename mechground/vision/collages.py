"""Two objects, cut from their pictures and set side by side. A collage is never written to disk."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from PIL import Image, ImageOps

from mechground.core.hashing import digest
from mechground.vision.pictures import Box, open_upright

_GREY = (128, 128, 128)
_MARGIN = 8  # pixels around each object


def box_area(box: Box) -> float:
    left, top, right, bottom = box
    return (right - left) * (bottom - top)


class Cutout(NamedTuple):
    source: "PictureSource"
    box: Box


@dataclass(frozen=True)
class Collage:
    left: Cutout
    right: Cutout

    SIZE: ClassVar[tuple[int, int]] = (512, 512)  # a square, so that no model crops a side off

    @staticmethod
    def half(side: int) -> Box:
        return side / 2, 0.0, (side + 1) / 2, 1.0

    def drawn(self) -> Image.Image:
        canvas, (width, height) = Image.new("RGB", self.SIZE, _GREY), self.SIZE
        for side, (source, box) in enumerate((self.left, self.right)):
            whole = open_source(source)
            left, top, right, bottom = (e * n for e, n in zip(box, whole.size * 2, strict=True))
            cut = whole.crop(
                (math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))
            )
            room = width // 2 - 2 * _MARGIN, height - 2 * _MARGIN
            canvas.paste(
                ImageOps.pad(cut, room, color=_GREY), (side * width // 2 + _MARGIN, _MARGIN)
            )
        return canvas


PictureSource = Path | Collage


def open_source(source: PictureSource) -> Image.Image:
    return source.drawn() if isinstance(source, Collage) else open_upright(source)


def source_hash(source: PictureSource) -> str:
    if isinstance(source, Collage):
        return digest(
            [(source_hash(part.source), part.box) for part in (source.left, source.right)]
        )
    return digest(source)
