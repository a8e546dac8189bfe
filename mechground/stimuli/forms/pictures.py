"""For a model trained on pictures: the patches are the ground, and other pictures the foils."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mechground.models.engine.examples import Positions, Prompt
from mechground.stimuli.base import ShownPrompt, Stimuli, Wording
from mechground.stimuli.contrasts import Contrast, Frame, shuffled
from mechground.stimuli.flaws import LeftOut
from mechground.stimuli.forms.images import ImageStimuli
from mechground.stimuli.forms.tagged import note_unknown, token_ids, word_ids
from mechground.stimuli.pictured import (
    Reencoder,
    boxed_stimuli,
    with_held_out_pictures,
    with_own_pictures,
)
from mechground.vision.boxes import grid_cells

if TYPE_CHECKING:
    from mechground.models.subject import Subject


def _filled(patches: Sequence[Prompt], speech: Prompt, picture: int) -> tuple[Prompt, Positions]:
    return patches[picture] + speech, tuple(range(len(patches[picture])))


@dataclass(frozen=True)
class PictureStimuli(ImageStimuli):
    form = "pictures"
    form_traits = frozenset(["tagged", "pictures", "words"])
    wording = Wording(
        "Does the model connect a spoken word, `ball:<LAN>`, to its referent in a picture, "
        "`<IMG>`? The picture's encoder never saw a word, so any link was learned."
    )

    @classmethod
    def load(cls, words: Stimuli, reencoder: Reencoder, annotations: Path | None) -> Stimuli:
        """Give each of the `words` the pictures that its row names, or else held-out ones."""
        stimuli = cls(**vars(words))
        if "mismatch" in stimuli.contexts[0].extra:
            pictured = with_own_pictures(stimuli, reencoder)
        else:
            pictured = with_held_out_pictures(stimuli, reencoder.scenes)
        if annotations is None:
            return pictured
        boxed = boxed_stimuli(stimuli, annotations, reencoder)
        return replace(pictured, boxed=boxed, notes=(*pictured.notes, *boxed.notes))

    def contrasts(
        self, subject: Subject, foils: int, seed: int, left_out: LeftOut
    ) -> Iterator[Contrast]:
        rows = self.spelled_for(subject.vocabulary).rows()
        assert self.pictures is not None and self.pictures.features is not None
        patches = [subject.encode_picture(features) for features in self.pictures.features]
        cells = grid_cells(*[math.isqrt(len(patches[0]))] * 2)
        words = list(dict.fromkeys(context.word for context in rows.values()))
        targets = word_ids(subject, words, ["LAN"], left_out)
        contexts = {index: c for index, c in rows.items() if c.word in targets}
        note_unknown(subject, (context.speech() for context in contexts.values()))
        count = min(foils, *(len(context.foil_images) for context in contexts.values()))
        frames: dict[Prompt, Frame] = {}
        for index, context in contexts.items():
            speech, target = token_ids(subject, context.speech()), targets[context.word]
            frame = frames.setdefault(
                speech, Frame(len(frames), partial(_filled, patches, speech), speech)
            )
            order = shuffled(context.foil_images, seed, index)
            yield Contrast(
                index=index,
                word=context.word,
                place=context.place,
                context=context.image or 0,
                match=frame.example(context.image or 0, target),
                mismatches=tuple(frame.example(picture, target) for picture in order[:count]),
                donor=frame.example(order[-1], target),
                frame=frame,
                foils=context.foil_images,
                labels={"frame": frame.number},
                columns=context.extra,
                cells=cells,
            )

    def task(self) -> str:
        return (
            "The model sees a picture, then predicts a spoken noun. The picture shows that noun "
            "(match) or does not (mismatch)."
        )

    def foils_used(self) -> str:
        if self._has_given_pairs():
            return "given pairs of pictures"
        return "held-out pictures whose captions name the word against those that do not"

    def shown(self, item: int) -> ShownPrompt:
        return ShownPrompt(self.contexts[item].prompt(), [0])
