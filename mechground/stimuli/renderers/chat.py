"""For a pretrained vision-language model: a chat in which the user shows a picture.

    User: [picture] What do you see?  Assistant: I can see the → " dog"

The ground is the picture's tokens. A mismatch has another picture, or the same one partly blanked.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from PIL import Image

from mechground.core.errors import NotApplicable
from mechground.core.hashing import digest
from mechground.core.writing import as_usually_typed
from mechground.models.examples import Prompt
from mechground.models.registry import vision_language_titles
from mechground.models.subject import Subject
from mechground.models.tokenising import tokenise, unknown_id
from mechground.models.vlm.sight import Shown, Sight
from mechground.stimuli import Context, Stimuli
from mechground.stimuli.contexts import BLANKED, Pictures
from mechground.stimuli.contrasts import Contrast, Frame, shuffled
from mechground.stimuli.renderers.flaws import LeftOut
from mechground.vision.boxes import blanked_in_view, box_mask, grid_of, view_of, within_view
from mechground.vision.pictures import open_upright

_LARGEST_SHARE = 0.5  # of what the model sees; a larger object leaves no room for a control


def accepts(subject: Subject, stimuli: Any) -> bool:
    return isinstance(stimuli, Stimuli) and stimuli.is_chat


def _shower(sight: Sight, pictures: Pictures) -> Callable[[Context, int], Shown]:
    """Gives a picture by its number, or a context's own picture as one of BLANKED."""
    content = cache(lambda number: digest(pictures.files[number]))

    def show(key: str, number: int, picture: Callable[[], Image.Image]) -> Shown:
        size = pictures.sizes[number]
        return sight.show(key, size, picture, split=pictures.split, cache=pictures.cache)

    def shown(context: Context, foil: int) -> Shown:
        number = context.image or 0 if foil in BLANKED else foil
        whole = show(content(number), number, partial(open_upright, pictures.files[number]))
        if foil not in BLANKED:
            return whole
        key, view = digest(content(number), context.boxes, foil), view_of(whole.cells)
        seed = None if foil == BLANKED[0] else int(key, 16)
        return show(key, number, lambda: blanked_in_view(whole.open(), context.boxes, view, seed))

    return shown


def _filled(
    sight: Sight, text: str, shown: Callable[[int], Shown], foil: int
) -> tuple[Prompt, range]:
    prompt = sight.prompt(text, shown(foil))
    patches = np.flatnonzero(np.array(prompt) < 0).tolist()
    return prompt, range(patches[0], patches[-1] + 1)


def _fault(context: Context, picture: Shown) -> str | None:
    seen = within_view(context.boxes, view_of(picture.cells))
    if context.boxes and not seen:
        return "whose object lies outside the model's crop"
    if context.foil_images == BLANKED and box_mask(seen, 256).mean() > _LARGEST_SHARE:
        return "whose boxes cover over half of the picture"
    return None


def render(
    subject: Subject, stimuli: Stimuli, foils: int, seed: int, left_out: LeftOut
) -> Iterator[Contrast]:
    if not isinstance(sight := subject.pictures, Sight):
        raise NotApplicable(
            f"this {subject.architecture} model cannot be shown pictures. The families that can "
            f"are {vision_language_titles()}"
        )
    assert stimuli.pictures is not None
    shown, names = _shower(sight, stimuli.pictures), stimuli.pictures.names
    tokenizer = sight.processor.tokenizer
    chat, bare = cache(sight.chat), cache(partial(sight.prompt, shown=None))
    kept = []
    for index, context in enumerate(stimuli.contexts):
        assert context.prose is not None and context.image is not None
        texts = (
            as_usually_typed(context.prose.environment),
            as_usually_typed(context.prose.utterance),
        )
        # A space that ends the template belongs to the word.
        text = chat(*texts).rstrip(" ")
        [target] = tokenise(tokenizer, text, [context.prose.answer_after(text)]).targets
        if not target or unknown_id(tokenizer) in target:
            left_out.add("prompt", "whose word cannot be spelled", context.place)
        elif fault := _fault(context, shown(context, context.image)):
            left_out.add("prompt", fault, f"{context.place} in {names[context.image]}")
        else:
            kept.append((index, context, context.image, texts, target))
    if not kept:
        return

    count = min(foils, *(len(context.foil_images) for _, context, *_ in kept))
    numbers: dict[tuple[str, str], int] = {}
    for index, context, image, texts, target in kept:
        # Each has a frame of its own, or gain would score every word after every picture.
        fill = partial(_filled, sight, chat(*texts).rstrip(" "), partial(shown, context))
        number = numbers.setdefault(texts, len(numbers))
        frame = Frame(number, fill, bare(chat(*texts, picture=False).rstrip(" ")))
        match = frame.example(image, target)
        others = {n: frame.example(n, target) for n in shuffled(context.foil_images, seed, index)}
        grid = grid_of(cells := shown(context, image).cells)
        # Qwen-VL gives an upright and a wide picture equally many tokens, in other places.
        aligned = [e for n, e in others.items() if grid_of(shown(context, n).cells) == grid]
        yield Contrast(
            index=index,
            word=context.word,
            place=f"{context.place} in {names[image]}",
            context=image,
            match=match,
            mismatches=tuple(sorted(others.values(), key=lambda e: e not in aligned))[:count],
            donor=aligned[-1] if aligned else None,
            frame=frame,
            foils=context.foil_images,
            labels={"frame": number},
            columns=context.extra,
            cells=cells,
            off_grid=frozenset(e.prompt for e in others.values() if e not in aligned),
        )
