"""Find pictures, open them as a person sees them, and crop them as an encoder does."""

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

from mechground.core.errors import MechgroundError

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
MAX_MEGAPIXELS = 150
MAX_ASPECT = 50

Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of a width and height

_NUMBERED = re.compile(r"(?:coco_(?:train|val|test)201\d_|visualdialog_(?:val|test)2018_)?(\d{12})")


class Crop(NamedTuple):
    image: Image.Image
    view: Box  # the part of the upright picture that it shows
    aspect: float  # of the upright picture


def image_number(name: str) -> int | None:
    """The id in one of COCO's 2014 or 2017 names, or in one of Visual Dialog's."""
    match = _NUMBERED.fullmatch(Path(name).stem.lower())
    return int(match[1]) if match else None


class PictureFolder:
    """The pictures anywhere under a folder, by name or else by number."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise MechgroundError(
                f"{folder}: no such folder. Unpack the images and give their folder."
            )
        self._by_name: dict[str, list[Path]] = {}
        self._by_number: dict[int, Path] = {}
        seen = set()
        for parent, folders, names in os.walk(folder, followlinks=True):
            fresh = (real := os.path.realpath(parent)) not in seen
            seen.add(real)
            folders[:] = sorted(f for f in folders if fresh and not f.startswith((".", "__MACOSX")))
            for name in sorted(names):
                if fresh and name.lower().endswith(SUFFIXES) and not name.startswith("."):
                    self._by_name.setdefault(name.lower(), []).append(Path(parent, name))
                    if (number := image_number(name)) is not None:
                        self._by_number.setdefault(number, Path(parent, name))

    def __iter__(self) -> Iterator[Path]:
        return iter(sorted(path for paths in self._by_name.values() for path in paths))

    def has(self, name: str) -> bool:
        file_name = re.split(r"[\\/]", name.lower())[-1]
        return file_name in self._by_name or image_number(file_name) in self._by_number

    def find(self, name: str) -> Path:
        parts = tuple(re.split(r"[\\/]", name.lower()))
        found = self._by_name.get(parts[-1], [])
        number = image_number(parts[-1])
        if len(found) > 1 and number is None:
            found = [p for p in found if tuple(map(str.lower, p.parts[-len(parts) :])) == parts]
            if len(found) != 1:
                raise MechgroundError("several images have this name; put its folder in file_name")
        if found:
            return found[0]
        if number is None or number not in self._by_number:
            raise MechgroundError("no such image under --images")
        return self._by_number[number]


def open_upright(path: Path) -> Image.Image:
    """RGB, turned as its EXIF tag says, with anything transparent shown on white."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            if file.width * file.height > MAX_MEGAPIXELS * 1e6:
                raise ValueError(f"over the limit of {MAX_MEGAPIXELS} megapixels")
            if max(file.size) > MAX_ASPECT * min(file.size):
                raise ValueError(f"over the limit of {MAX_ASPECT} times as long as wide")
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
                image = image.convert("I").point(lambda value: value / 257)
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise MechgroundError(f"the image cannot be read ({error})") from None


def centre_crop(image: Image.Image, shortest_edge: int, side: int) -> Crop:
    short = min(image.size)
    width, height = (int(shortest_edge * length / short) for length in image.size)
    left, top = (width - side) // 2, (height - side) // 2
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    view = (left / width, top / height, (left + side) / width, (top + side) / height)
    return Crop(
        resized.crop((left, top, left + side, top + side)), view, image.width / image.height
    )
