"""Give stimuli their pictures: held-out ones, the same with the object blanked, or a user's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mechground.core.errors import MechgroundError
from mechground.core.files import write_array
from mechground.core.hashing import digest
from mechground.core.progress import listing, log, progress
from mechground.corpus.inflection import plurals
from mechground.stimuli.base import Stimuli
from mechground.stimuli.contexts import Context, Pictures
from mechground.stimuli.flaws import LeftOut
from mechground.stimuli.loading import PAIR_COLUMNS, visual_nouns
from mechground.vision.boxes import (
    blanked,
    box_mask,
    control_mask,
    picture_key,
    read_boxes,
    within_view,
)
from mechground.vision.pictures import open_upright
from mechground.vision.scenes import Scenes

if TYPE_CHECKING:
    from mechground.vision.encoder import Encoder

BOXED_PER_WORD = 3
# A smaller object is a few pixels; a larger one leaves no room for a control of its size.
_AREA_RANGE = (0.01, 0.5)
_BATCH = 16


@dataclass(frozen=True)
class Reencoder:
    """This encodes new pictures with the encoder that the run was trained on, and caches them."""

    scenes: Scenes
    cache: Path
    name: str | None  # where that encoder is now, if it has moved
    device: str

    @cached_property
    def encoder(self) -> "Encoder":
        from mechground.vision.encoder import load_encoder  # torch

        wanted = self.scenes.encoder
        encoder = load_encoder(self.name or wanted["name"], self.device)
        if encoder.fingerprint != wanted["fingerprint"]:
            raise MechgroundError(
                f"{encoder.name} is not the encoder that this run was trained with "
                f"({wanted['name']}). Give that one with --encoder."
            )
        return encoder

    def features(
        self, key: str, count: int, crops: Callable[[], Iterator[Image.Image]]
    ) -> NDArray[np.float16]:
        file = self.cache / f"features-{digest(key, self.scenes.encoder)}.npy"
        try:
            return np.load(file)
        except (OSError, ValueError, EOFError):
            parts, waiting = [], crops()
        with progress("encoding", count, "image") as bar:
            while batch := list(islice(waiting, _BATCH)):
                parts.append(self.encoder.encode(batch, self.scenes.encoder["grid"]))
                bar.update(len(batch))
        write_array(file, features := np.concatenate(parts))
        return features


def _by_word(stimuli: Stimuli) -> list[tuple[str, list[Context]]]:
    """Group the rows by word and condition, so that each condition gets the same pictures."""
    found: dict[tuple[str, str], list[Context]] = {}
    for context in stimuli.contexts:
        found.setdefault((context.word, context.condition), []).append(context)
    return [(word, rows) for (word, _), rows in found.items()]


def with_held_out_pictures(stimuli: Stimuli, scenes: Scenes) -> Stimuli:
    """A match is a picture whose captions name the word, and every other picture is its foil.

    A word's contexts take its pictures in turn, so that every word has equally many prompts.
    """
    contexts, left_out = [], LeftOut()
    firsts = {context.word: context for context in reversed(stimuli.contexts)}
    for word, of_word in _by_word(stimuli):
        forms = {word, *plurals(word)}
        shows = np.array([not forms.isdisjoint(scene.words) for scene in scenes.scenes], bool)
        matches, foils = np.flatnonzero(shows).tolist(), tuple(np.flatnonzero(~shows).tolist())
        if matches and foils:
            contexts += [
                replace(c, image=matches[i % len(matches)], foil_images=foils)
                for i, c in enumerate(of_word)
            ]
        elif of_word[0] is firsts[word]:  # a word is named once, whatever its conditions
            left_out.add("word", "that no held-out picture shows, or all do", word)
    if not contexts:
        raise MechgroundError(
            f"None of the stimuli's words is in some but not all of the {len(scenes.scenes)} "
            "held-out pictures. Give other --stimuli, or prepare with a larger --validation."
        )
    files = [scenes.picture(index) for index in range(len(scenes.scenes))]
    pictures = Pictures(
        [scene.name for scene in scenes.scenes], files, scenes.features, scenes.encoder["side"]
    )
    notes = (*stimuli.notes, *left_out.messages())
    return replace(stimuli, contexts=tuple(contexts), pictures=pictures, notes=notes)


def with_own_pictures(stimuli: Stimuli, reencoder: Reencoder) -> Stimuli:
    """Each context names its `match` and its `mismatch` picture."""
    files = list(
        dict.fromkeys(Path(c.extra[column]) for c in stimuli.contexts for column in PAIR_COLUMNS)
    )

    def crops() -> Iterator[Image.Image]:
        encoder = reencoder.encoder
        for file in files:
            try:
                yield encoder.crop(file).image
            except MechgroundError as fault:
                raise MechgroundError(f"{file}: {fault}. Replace it, or remove its row.") from None

    features = reencoder.features(digest(*files), len(files), crops)
    index = {str(file): i for i, file in enumerate(files)}
    contexts = [
        replace(
            c,
            image=index[c.extra["match"]],
            foil_images=(index[c.extra["mismatch"]],),
            extra=dict(c.extra) | {column: Path(c.extra[column]).name for column in PAIR_COLUMNS},
        )
        for c in stimuli.contexts
    ]
    side, source = reencoder.scenes.encoder["side"], files[0].resolve().parent.name
    pictures = Pictures([file.name for file in files], files, features, side, source)
    return replace(stimuli, contexts=tuple(contexts), pictures=pictures)


def _boxed_contexts(
    stimuli: Stimuli, scenes: Scenes, annotations: Path
) -> tuple[list[Context], list[str]]:
    keys = [picture_key(scene.name) for scene in scenes.scenes]
    annotated, categories = read_boxes(annotations, set(keys)), visual_nouns()
    present = {i: annotated[key] for i, key in enumerate(keys) if key in annotated}
    misshapen = [
        i for i, a in present.items() if abs(a.aspect / scenes.scenes[i].aspect - 1) > 0.02
    ]
    smallest, largest = _AREA_RANGE
    contexts = []
    for word, of_word in _by_word(stimuli):
        found = []
        for index in sorted(present.keys() - misshapen):
            by_category = present[index].boxes
            whole = by_category.get(word) or by_category.get(categories.get(word, ""), [])
            within = within_view(whole, scenes.scenes[index].view)
            if smallest <= box_mask(within, scenes.encoder["side"]).mean() <= largest:
                found.append((index, tuple(within)))
        contexts += [
            replace(of_word[i % len(of_word)], image=index, boxes=boxes)
            for i, (index, boxes) in enumerate(found[:BOXED_PER_WORD])
        ]
    if not misshapen:
        return contexts, []
    note = f"Boxes were not used for {len(misshapen)} pictures of another shape than annotated"
    log.warning("%s: %s", note, listing([scenes.scenes[i].name for i in misshapen]))
    return contexts, [f"{note}."]


def boxed_stimuli(stimuli: Stimuli, annotations: Path, reencoder: Reencoder) -> Stimuli:
    """Take the held-out pictures in which a word has a box, and encode them partly blanked."""
    scenes = reencoder.scenes
    contexts, notes = _boxed_contexts(stimuli, scenes, annotations)
    if not contexts:
        raise MechgroundError(
            f"{annotations} has no box of a test word, covering {_AREA_RANGE[0]:.0%} to "
            f"{_AREA_RANGE[1]:.0%} of a held-out picture. Give the instances file of these images."
        )
    shown = [context.image or 0 for context in contexts]

    def crops() -> Iterator[Image.Image]:
        for index, context in zip(shown, contexts, strict=True):
            image = open_upright(scenes.picture(index))
            mask = box_mask(context.boxes, scenes.encoder["side"])
            rng = np.random.default_rng([index, *context.word.encode()])
            yield blanked(image, mask)
            yield blanked(image, control_mask(mask, rng))

    key = digest(scenes.features, [(c.word, c.image, c.boxes) for c in contexts])
    features = np.concatenate(
        [scenes.features[shown], reencoder.features(key, 2 * len(shown), crops)]
    )
    originals = [*shown, *np.repeat(shown, 2).tolist()]
    pictures = Pictures(
        [scenes.scenes[i].name for i in originals],
        [scenes.picture(i) for i in originals],
        features,
        scenes.encoder["side"],
    )
    placed = [
        replace(
            c, image=shown.index(shown[i]), foil_images=(len(shown) + 2 * i, len(shown) + 2 * i + 1)
        )
        for i, c in enumerate(contexts)
    ]
    boxed = replace(stimuli, contexts=tuple(placed), pictures=pictures, notes=tuple(notes))
    return replace(boxed, chosen=stimuli.condition)  # whichever of its own rows comes first
