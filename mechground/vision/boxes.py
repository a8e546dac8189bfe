"""Objects' boxes: reading COCO's, following a crop, and blanking them beside a control."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from mechground.core.errors import MechgroundError
from mechground.core.text import read_text
from mechground.vision.pictures import Box, image_number

_LIMIT_MB = 2048
_LONGEST_MASK = 1024  # pixels

Cells = NDArray[np.float64]  # for each of a picture's tokens, the Box that it stands for


class Annotated(NamedTuple):
    aspect: float
    # By word. A word is here only if each of its objects in the picture has a box of its own.
    boxes: dict[str, list[Box]]
    unboxed: set[str]  # words that it shows otherwise, as in a crowd
    verified_absent: set[str] | None  # None if all that is not annotated is absent, as in COCO

    def lacks(self, word: str) -> bool:
        if word in self.boxes or word in self.unboxed:
            return False
        return self.verified_absent is None or word in self.verified_absent


def picture_key(name: str) -> int | str:
    """What identifies a picture across COCO's and Visual Dialog's ways of naming it."""
    number = image_number(name)
    return name.lower().replace("\\", "/") if number is None else number


def _without_outline(fields: dict[str, Any]) -> dict[str, Any]:
    fields.pop("segmentation", None)  # most of the file, and of no use here
    return fields


def _number(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(value)):
            return number
    raise ValueError(f"a size or a box holds {value!r}, which is no number")


@contextmanager
def _instances(path: Path) -> Iterator[dict[str, Any]]:
    """The file's content. Whatever is wrong with it while it is used gets one message."""
    faults = (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RecursionError)
    try:
        yield json.loads(read_text(path, _LIMIT_MB), object_hook=_without_outline)
    except faults as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise MechgroundError(
            f"{path}: not a COCO instances file ({cause}). Give one such as instances_val2017.json."
        ) from None


def _file_name(image: dict[str, Any]) -> str:
    """An image's file name. LVIS gives only a URL, which ends in it."""
    if "file_name" not in image and "coco_url" in image:
        return image["coco_url"].strip().rpartition("/")[2]
    return image["file_name"].strip()


def _word(category: str) -> str:
    """LVIS's `bow_(weapon)` is `bow`, and its `ice_cream` is `ice cream`."""
    spaced = category.replace("_", " ").lower()
    return " ".join(re.sub(r"\(.*?\)", " ", spaced).split()) or spaced.strip()


def _annotated(
    image: dict[str, Any], annotations: list[dict[str, Any]], words: dict[Any, str]
) -> Annotated:
    width, height = _number(image["width"]), _number(image["height"])
    # A crowd's box spans many objects and what lies between them. LVIS lists the categories of
    # which only some objects have a box. In neither case would blanking remove just the object.
    unboxed = {words[a["category_id"]] for a in annotations if _number(a.get("iscrowd") or 0)}
    unboxed |= {words[n] for n in image.get("not_exhaustive_category_ids", ()) if n in words}
    boxes: dict[str, list[Box]] = {}
    for annotation in annotations:
        if (word := words[annotation["category_id"]]) not in unboxed:
            x, y, w, h = map(_number, annotation["bbox"])
            box = (x / width, y / height, (x + w) / width, (y + h) / height)
            boxes.setdefault(word, []).append(box)
    absent = None
    if "neg_category_ids" in image:
        absent = {words[n] for n in image["neg_category_ids"] if n in words}
    return Annotated(width / height, boxes, unboxed, absent)


def read_annotated(
    path: Path, wanted: Callable[[str], bool] = lambda name: True
) -> tuple[list[str], dict[str, Annotated]]:
    """The words of a COCO or LVIS instances file, and its pictures by file name."""
    with _instances(path) as content:
        words = {c["id"]: _word(c["name"]) for c in content["categories"]}
        images = {i["id"]: i for i in content["images"] if wanted(_file_name(i))}
        objects: dict[Any, list[dict[str, Any]]] = {n: [] for n in images}
        for annotation in content["annotations"]:
            if annotation["image_id"] in objects:
                objects[annotation["image_id"]].append(annotation)
        by_name = {_file_name(i): _annotated(i, objects[n], words) for n, i in images.items()}
    return list(dict.fromkeys(words.values())), by_name


def read_boxes(path: Path, wanted: Collection[int | str]) -> dict[int | str, Annotated]:
    """The boxes of the `wanted` pictures, by `picture_key`."""
    _, annotated = read_annotated(path, lambda name: picture_key(name) in wanted)
    return {picture_key(name): boxes for name, boxes in annotated.items()}


def read_supercategories(path: Path) -> tuple[dict[str, list[str]], bool]:
    """The file names that show each supercategory, and whether the file says it is synthetic.

    A category with no supercategory stands for itself.
    """
    with _instances(path) as content:
        groups = {
            c["id"]: (c.get("supercategory") or c["name"]).strip().lower()
            for c in content["categories"]
        }
        names = {image["id"]: _file_name(image) for image in content["images"]}
        found: dict[str, set[str]] = {}
        for annotation in content["annotations"]:
            if name := names.get(annotation["image_id"]):
                found.setdefault(groups[annotation["category_id"]], set()).add(name)
        info = content.get("info")
    synthetic = isinstance(info, dict) and info.get("synthetic") is True
    return {group: sorted(found[group]) for group in sorted(found)}, synthetic


def within_view(boxes: Sequence[Box], view: Box) -> list[Box]:
    """Boxes as shares of a crop, cut to it. Those outside it are dropped."""
    origin, size = np.tile(view[:2], 2), np.tile(np.subtract(view[2:], view[:2]), 2)
    moved = [((np.array(box) - origin) / size).clip(0, 1).tolist() for box in boxes]
    return [
        (left, top, right, bottom)
        for left, top, right, bottom in moved
        if left < right and top < bottom
    ]


def grid_cells(rows: int, columns: int, view: ArrayLike = (0, 0, 1, 1)) -> Cells:
    """A grid's boxes, row by row, over the part `view` of a picture. Padding is outside 0 to 1."""
    left, top, right, bottom = np.asarray(view)
    x, y = np.meshgrid(np.linspace(left, right, columns + 1), np.linspace(top, bottom, rows + 1))
    return np.stack([x[:-1, :-1], y[:-1, :-1], x[1:, 1:], y[1:, 1:]], axis=-1).reshape(-1, 4)


def grid_of(cells: Cells) -> bytes:
    """A key that is equal for pictures that have their tokens in the same rows and columns."""
    return np.array(
        [np.unique(edges, return_inverse=True)[1] for edges in cells.T.round(6)]
    ).tobytes()


def view_of(cells: Cells) -> Box:
    """The part of the picture that the model sees."""
    left, top, right, bottom = np.hstack([cells.min(0)[:2], cells.max(0)[2:]]).clip(0, 1).tolist()
    return left, top, right, bottom


def covered(cells: Cells, mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The share of each cell that lies in a square `mask`."""
    edges = np.rint(cells * len(mask)).astype(int)
    inside = [mask[top:bottom, left:right].sum() for left, top, right, bottom in edges.clip(min=0)]
    return inside / (edges[:, 2:] - edges[:, :2]).prod(1).clip(min=1)


def box_mask(boxes: Sequence[Box], side: int | tuple[int, int]) -> NDArray[np.bool_]:
    """Every pixel that a box touches, in a square or in a width and a height."""
    size = np.broadcast_to(side, 2)
    mask = np.zeros(size[::-1], bool)
    for box in boxes:
        scaled = np.round(np.multiply(box, np.tile(size, 2)), 6)
        (left, top), (right, bottom) = (
            np.floor(scaled[:2]).astype(int),
            np.ceil(scaled[2:]).astype(int),
        )
        mask[top:bottom, left:right] = True
    return mask


def control_mask(mask: NDArray[np.bool_], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Choose as many pixels as `mask` has, outside it, in a square around a random pixel."""
    free = np.argwhere(~mask)
    distance = np.abs(free - rng.choice(free)).max(axis=1)
    control = np.zeros_like(mask)
    control[tuple(free[np.argsort(distance, kind="stable")[: mask.sum()]].T)] = True
    return control


def blanked(image: Image.Image, mask: NDArray[np.bool_]) -> Image.Image:
    """Fill the mask with ImageNet's mean colour, which an encoder normalises to zero."""
    pixels = np.array(image)
    pixels[mask] = (124, 116, 104)
    return Image.fromarray(pixels)


def blanked_in_view(
    image: Image.Image, boxes: Sequence[Box], view: Box, seed: int | None
) -> Image.Image:
    """With `boxes` blanked, or given a `seed`, an equal area elsewhere. Both lie within `view`."""
    left, top, right, bottom = np.rint(np.multiply(view, image.size * 2)).astype(int).tolist()
    part = image.crop((left, top, right, bottom))
    width, height = (math.ceil(n * min(1, _LONGEST_MASK / max(part.size))) for n in part.size)
    mask = box_mask(within_view(boxes, view), (width, height))
    if seed is not None:
        mask = control_mask(mask, np.random.default_rng(seed))
    enlarged = np.array(Image.fromarray(mask).resize(part.size, Image.Resampling.NEAREST))
    changed = image.copy()
    changed.paste(blanked(part, enlarged), (left, top))
    return changed
