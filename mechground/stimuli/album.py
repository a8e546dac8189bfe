"""Stimuli for a pretrained vision-language model: from COCO's annotations, or from a CSV."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from platformdirs import user_cache_path

from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.core.progress import log
from mechground.corpus.tokens import words_of
from mechground.stimuli.columns import read_table
from mechground.stimuli.contexts import Context, Pictures, Prose
from mechground.stimuli.flaws import LeftOut
from mechground.stimuli.loading import frames_of
from mechground.stimuli.rows import chat_context, contexts_of
from mechground.vision.boxes import Annotated, box_mask, read_annotated
from mechground.vision.pictures import Box, PictureFolder, open_upright

FOIL_PICTURES = 10  # for each word
PICTURES_PER_WORD = 10

_COLUMNS = ("word", "image", "question", "utterance")
# An object of this size is preferred: it fills a few patches, and leaves room for a control.
_CLEAR_AREA = (0.05, 0.5)
_OVERHANG = 0.05  # of the picture's side; a box that reaches further out is not this picture's
_MASK_SIDE = 1024
_CACHE_BYTES = 2e9


def shared_cache() -> Path | None:
    """Return the folder in which all reports keep encoded pictures, or None if there can be none.

    The embeddings are as private as the pictures, so only the user may read them. Once they fill
    more than `_CACHE_BYTES`, the oldest are deleted.
    """
    folder, room = user_cache_path("mechground") / "pictures", _CACHE_BYTES
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError:
        return None
    with suppress(OSError):  # Another report may be deleting the same files.
        for file in sorted(folder.glob("picture-*.npy"), key=os.path.getmtime, reverse=True):
            if (room := room - file.stat().st_size) < 0:
                file.unlink()
    return folder


class Album:
    """An album numbers the pictures that are used, and records what was left out.

    With `cache`, encoded pictures are kept on disk: in the shared folder, or else in that one.
    """

    def __init__(self, folder: Path, split: bool = False, cache: Path | None = None) -> None:
        self.split, self.cache = split, cache and (shared_cache() or cache)
        self.folder, self.finder = folder, PictureFolder(folder)
        self.names, self.files, self.sizes = list[str](), list[Path](), list[tuple[int, int]]()
        self._numbers: dict[Path, int | None] = {}
        self.left_out, self._reported = LeftOut(), set[tuple[str, ...]]()

    def leave_out(self, noun: str, flaw: str, name: str) -> None:
        if (noun, flaw, name) not in self._reported:
            self._reported.add((noun, flaw, name))
            self.left_out.add(noun, flaw, name)

    def find(self, name: str) -> Path | None:
        try:
            exact = self.folder / name.replace("\\", "/")
            return exact if exact.is_file() else self.finder.find(name)
        except (MechgroundError, OSError) as fault:
            reason = fault.strerror if isinstance(fault, OSError) else fault
            self.leave_out("picture", f"({reason})", name)
            return None

    def number(self, name: str) -> int | None:
        """Return the picture's number, or None if it is missing or cannot be read."""
        if (file := self.find(name)) is None:
            return None
        if file not in self._numbers:
            self._numbers[file] = None
            try:
                self.sizes.append(open_upright(file).size)
            except MechgroundError:
                self.leave_out("picture", "that cannot be read", name)
            else:
                self._numbers[file] = len(self.files)
                self.names.append(name)
                self.files.append(file)
        return self._numbers[file]

    def inside(self, boxes: Sequence[Box], name: str) -> tuple[Box, ...]:
        """Clip the boxes to the picture, and leave out those that are empty or far outside it."""
        kept = []
        for box in boxes:
            left, top, right, bottom = (min(max(edge, 0.0), 1.0) for edge in box)
            if left < right and top < bottom and min(box) >= -_OVERHANG <= 1 - max(box):
                kept.append((left, top, right, bottom))
            else:
                self.leave_out("object", "with a box that is empty or outside the picture", name)
        return tuple(kept)

    def notes(self) -> tuple[str, ...]:
        """Say what was left out. A page shows this, so file names go only to the log."""
        for message in self.left_out.messages():
            log.warning("%s", message)
        return tuple(self.left_out.messages(unnamed=("picture", "object", "annotation", "row")))

    def pictures(self) -> Pictures:
        source = self.folder.resolve().name
        return Pictures(
            self.names, self.files, None, _MASK_SIDE, source, self.sizes, self.split, self.cache
        )


def _matches(
    album: Album, word: str, annotated: dict[str, Annotated], seed: int
) -> Iterator[tuple[bool, str, tuple[Box, ...]]]:
    """Yield (is unclear, picture, boxes) for each picture of a word, the clear ones first."""
    ranked = []
    for name in (name for name, a in annotated.items() if word in a.boxes):
        if boxes := album.inside(annotated[name].boxes[word], f"{word} in {name}"):
            unclear = not _CLEAR_AREA[0] <= box_mask(boxes, 256).mean() <= _CLEAR_AREA[1]
            ranked.append((unclear, digest(seed, word, name), name, boxes))
    for unclear, _, name, boxes in sorted(ranked):
        yield unclear, name, boxes


def _framed(word: str, question: str, utterance: str) -> Context:
    before = utterance.partition(" {word}")[0]
    prose = Prose(question, before, f" {word}", "", ())
    return Context(word, (), tuple(words_of(before)), kind="prose", prose=prose)


def from_annotations(
    path: Path, album: Album, most: int, seed: int
) -> tuple[list[Context], list[Context]]:
    """Return up to `most` matches in every frame, and one row of each match for its boxes.

    Every word gets a picture before any gets a second.

    A word is a category's name. Its foils are other words' pictures that lack that category.
    """
    words, annotated = read_annotated(path)
    annotated = {name: a for name, a in annotated.items() if album.find(name)}
    wanted = sorted(
        (turn, unclear, digest(seed, word), word, name, boxes)
        for word in words
        for turn, (unclear, name, boxes) in enumerate(_matches(album, word, annotated, seed))
    )
    matches: dict[str, list[tuple[int, tuple[Box, ...]]]] = {word: [] for word in words}
    untried = set()
    for *_, word, name, boxes in wanted:
        if sum(map(len, matches.values())) >= most:
            untried.add(word)
        elif len(matches[word]) < PICTURES_PER_WORD and (image := album.number(name)) is not None:
            width, height = album.sizes[image]
            if abs(annotated[name].aspect * height / width - 1) > 0.02:
                album.leave_out("annotation", "made for a picture of another shape", name)
                boxes = ()
            matches[word].append((image, boxes))

    frames, pool, contexts, boxed = frames_of("chat"), list(album.names), [], list[Context]()
    for word, of_word in matches.items():
        lacking = (name for name, a in annotated.items() if a.lacks(word))
        names = [name for name in pool if annotated[name].lacks(word)]
        in_order = sorted(names or lacking, key=lambda name: digest(seed, word, name))
        readable = (n for n in map(album.number, in_order) if n is not None)
        foils = tuple(islice(readable, FOIL_PICTURES)) if of_word else ()
        if not foils:
            if of_word or word not in untried:
                album.leave_out("word", "with too few pictures, with it or without it", word)
            continue
        for image, boxes in of_word:
            placed = [
                replace(_framed(word, *f), image=image, foil_images=foils, boxes=boxes)
                for f in frames
            ]
            contexts += placed
            boxed.append(placed[len(boxed) % len(placed)])
    return contexts, boxed


def _box(cell: str) -> list[float]:
    """Read four numbers, in brackets or not. Semicolons between them allow decimal commas."""
    cell = cell.strip("()[] ")
    parts = cell.replace(",", ".").split(";") if ";" in cell else re.split(r"[,\s]+", cell)
    try:
        if len(numbers := list(map(float, parts))) == 4 and all(map(math.isfinite, numbers)):
            return numbers
    except ValueError:
        pass
    raise ValueError(f"the box {cell!r} is not x, y, width, height in pixels")


def _row(album: Album, row: dict[str, str], line: int) -> Context | None:
    """Make a context from one row, or return None if one of its pictures cannot be used."""
    box = row.pop("box", "").strip()
    context, numbers = chat_context(row, line), _box(box) if box else None
    names = [name for column in ("image", "mismatch") if (name := row.get(column, "").strip())]
    found = [number for name in names if (number := album.number(name)) is not None]
    if len(found) < len(names):
        return None
    image, *foils = found
    if image in foils:
        album.leave_out("row", "whose mismatch is the picture itself", names[0])
        return None
    boxes: tuple[Box, ...] = ()
    if numbers:
        (x, y, w, h), (width, height) = numbers, album.sizes[image]
        shares = x / width, y / height, (x + w) / width, (y + h) / height
        boxes = album.inside([shares], f"{context.word} in {names[0]}")
    return replace(context, image=image, foil_images=tuple(foils), boxes=boxes)


def from_csv(path: Path, album: Album, seed: int) -> list[Context]:
    """A row with no `mismatch` gets the pictures of other words as its foils."""
    if not path.is_file():
        raise MechgroundError(
            f"{path}: no such file. With --images, give a CSV with the columns "
            "word,image,mismatch,question,utterance."
        )
    rows = read_table(path, _COLUMNS, aliases={"match": "image"})
    usable = contexts_of(path, rows, partial(_row, album))
    shown: dict[int, set[str]] = defaultdict(set)
    for context in usable:
        shown[context.image or 0].add(context.word)
    others = {}
    for word, condition in {(c.word, c.condition) for c in usable if not c.foil_images}:
        offered = {c.image or 0 for c in usable if c.condition == condition}
        lacking = [image for image in offered if word not in shown[image]]
        in_order = sorted(lacking, key=lambda image: digest(seed, word, album.names[image]))
        others[word, condition] = tuple(in_order[:FOIL_PICTURES])
    contexts = []
    for context in usable:
        if foils := context.foil_images or others[context.word, context.condition]:
            contexts.append(replace(context, foil_images=foils))
        else:
            album.leave_out("word", "with no other picture to compare with", context.word)
    return contexts
