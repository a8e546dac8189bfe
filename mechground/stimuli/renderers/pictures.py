"""For a model trained on pictures: the patches are the ground, and other pictures the foils."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from mechground.models.examples import Prompt
from mechground.models.subject import Subject
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, Frame, shuffled
from mechground.stimuli.renderers.flaws import LeftOut
from mechground.stimuli.renderers.tagged import note_unknown, token_ids, word_ids
from mechground.vision.boxes import grid_cells


def accepts(subject: Subject, stimuli: Any) -> bool:
    return isinstance(stimuli, Stimuli) and stimuli.pictures is not None


def _filled(patches: Sequence[Prompt], speech: Prompt, picture: int) -> tuple[Prompt, range]:
    return patches[picture] + speech, range(len(patches[picture]))


def render(
    subject: Subject, stimuli: Stimuli, foils: int, seed: int, left_out: LeftOut
) -> Iterator[Contrast]:
    stimuli = stimuli.spelled_for(subject.vocabulary)
    assert stimuli.pictures is not None and stimuli.pictures.features is not None
    patches = [subject.encode_picture(features) for features in stimuli.pictures.features]
    cells = grid_cells(*[math.isqrt(len(patches[0]))] * 2)
    targets = word_ids(subject, stimuli.words, ["LAN"], left_out)
    contexts = {index: c for index, c in enumerate(stimuli.contexts) if c.word in targets}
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
