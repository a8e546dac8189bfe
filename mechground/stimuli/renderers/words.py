"""What the renderers of text share: every other word is a foil."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from mechground.models.examples import Example, Prompt
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, Frame, shuffled


def word_contrasts(
    stimuli: Stimuli,
    matches: Mapping[int, tuple[Example, Frame]],
    targets: Mapping[str, Prompt],
    foils: int,
    seed: int,
    unfit: Collection[tuple[str, str]] = (),
) -> Iterator[Contrast]:
    """`matches` are by row and `targets` by word. Foils as long as the match come first.

    `unfit` are the (word, foil) that may not meet.
    """
    words = list(targets)
    category = {c.word: c.extra["category"] for c in stimuli.contexts if c.extra.get("category")}
    others = {w: [o for o in words if o != w and (w, o) not in unfit] for w in words}
    near = {
        word: [other for other in others[word] if category.get(other, "") == category.get(word)]
        for word in words
    }

    def aligned(order: Sequence[str], match: Example, frame: Frame) -> Iterator[str]:
        return (foil for foil in order if len(frame.fill(foil)[0]) == len(match.prompt))

    for index, (match, frame) in matches.items():
        word = stimuli.contexts[index].word
        order = [o for o in shuffled(words, seed, index) if o != word and (word, o) not in unfit]
        chosen = list(islice(aligned(order, match, frame), foils))
        chosen = list(dict.fromkeys(chosen + order))[:foils]
        donor = next(aligned(order[::-1], match, frame), None)
        yield Contrast(
            index=index,
            word=word,
            place=stimuli.contexts[index].place,
            context=frame.number,
            match=match,
            mismatches=tuple(frame.example(foil, match.target) for foil in chosen),
            donor=None if donor is None else frame.example(donor, match.target),
            frame=frame,
            foils=others[word],
            near_foils=near[word],
            rival=targets[chosen[0]],
            columns=stimuli.contexts[index].extra,
        )
