"""For a model with no ENV tokens: the scene and the utterance are ordinary text.

    The child looks at the [animal that barks]. She says: I see the → " dog"

The ground is the referent, in brackets here. A mismatch has another word's referent in its place.
"""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

from mechground.core.errors import NotApplicable, note
from mechground.core.progress import listing
from mechground.models.examples import Example, Prompt
from mechground.models.subject import Subject
from mechground.stimuli import Stimuli
from mechground.stimuli.contexts import Prose
from mechground.stimuli.contrasts import Contrast, Frame
from mechground.stimuli.renderers.text import continuation, tokenise
from mechground.stimuli.renderers.words import word_contrasts


def accepts(subject: Subject, stimuli: Any) -> bool:
    return True


def _text(prose: Prose) -> str:
    return f"{prose.environment} {prose.utterance}" if prose.utterance else prose.environment


def _pieces(prose: Prose) -> tuple[str, ...]:
    """The prompt's text around each mention of its referent."""
    bounds = [0, *(bound for place in prose.places for bound in place), None]
    return tuple(_text(prose)[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True))


def _filled(
    subject: Subject, bos: bool, pieces: tuple[str, ...], referents: Mapping[str, str], word: str
) -> tuple[Prompt, range]:
    """The ground is the last mention."""
    text = referents[word].join(pieces)
    tokens, end = tokenise(subject, text, special=True, bos=bos), len(text) - len(pieces[-1])
    return tokens.ids, tokens.positions(end - len(referents[word]), end)


def render(subject: Subject, stimuli: Stimuli, foils: int, seed: int) -> Iterator[Contrast]:
    rows = {index: c.prose for index, c in enumerate(stimuli.contexts) if c.prose}
    if len(rows) < len(stimuli.contexts):
        raise NotApplicable("this model has no ENV tokens, and these stimuli have no prose")
    word_of = [context.word for context in stimuli.contexts]
    targets = {i: continuation(subject, _text(prose), prose.target) for i, prose in rows.items()}
    unknown = {word_of[i] for i, ids in targets.items() if not ids or subject.unknown_id in ids}
    firsts: dict[str, int] = {}
    for index in (index for index in rows if word_of[index] not in unknown):
        firsts.setdefault(word_of[index], index)
    if len(firsts) < 2:
        raise NotApplicable("this model's tokenizer can spell fewer than two of the words")
    if unknown:
        note(f"Left out {len(unknown)} words that cannot be spelled: {listing(sorted(unknown))}.")

    referents = {word: rows[index].referent for word, index in firsts.items()}
    frames: dict[tuple[str, ...], Frame] = {}
    matches = {}
    for index, prose in ((i, prose) for i, prose in rows.items() if word_of[i] in firsts):
        if (pieces := _pieces(prose)) not in frames:
            fill = cache(partial(_filled, subject, stimuli.bos, pieces, referents))
            bare = tokenise(subject, prose.utterance, special=True, bos=stimuli.bos).ids
            frames[pieces] = Frame(len(frames), fill, bare)
        tokens = tokenise(subject, _text(prose), special=True, bos=stimuli.bos)
        match = Example(tokens.ids, targets[index], tokens.positions(*prose.places[-1]))
        matches[index] = match, frames[pieces]
    if unread := sum(subject.unknown_id in match.prompt for match, _ in matches.values()):
        note(f"{unread} prompts have a word that is read as {subject.tokenizer.unk_token}.")
    first_targets = {word: targets[index] for word, index in firsts.items()}
    return word_contrasts(stimuli, matches, first_targets, foils, seed)
