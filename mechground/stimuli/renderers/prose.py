"""For a model with no ENV tokens: the scene and the utterance are ordinary text.

    The child looks at the [animal that barks]. She says: I see the → " dog"

The ground is the referent, in brackets here. A mismatch has another word's referent in its place.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from mechground.core.errors import NotApplicable, note
from mechground.core.writing import as_usually_typed, joined
from mechground.models.examples import Example, Prompt
from mechground.models.subject import Subject
from mechground.models.tokenising import Tokenised, tokenise
from mechground.stimuli import Context, Stimuli
from mechground.stimuli.contexts import Prose
from mechground.stimuli.contrasts import Contrast, Frame
from mechground.stimuli.renderers.flaws import FORM_LEFT_IN_SCENE, LeftOut
from mechground.stimuli.renderers.words import word_contrasts
from mechground.stimuli.rows import form_left_in_prose, mentions_of

_BREAK = " 0 "  # between referents that are searched together, so that no phrase spans two


def accepts(subject: Subject, stimuli: Any) -> bool:
    return True


class _Text(NamedTuple):
    """A row as the model reads it."""

    pieces: tuple[str, ...]  # of the prompt, around each mention of the referent
    mentions: tuple[str, ...]
    answer: str

    @classmethod
    def of(cls, prose: Prose) -> "_Text":
        text = joined(prose.environment, prose.utterance)
        bounds = [0, *(bound for place in prose.places for bound in place), len(text)]
        parts = tuple(as_usually_typed(text[a:b]) for a, b in pairwise(bounds))
        return cls(parts[::2], parts[1::2], prose.answer_after(prose.environment))

    def tokenised(
        self, subject: Subject, bos: bool, referent: str | None = None
    ) -> tuple[Tokenised, range]:
        """With its own mentions or with `referent`. The ground is the last of them."""
        mentions = self.mentions if referent is None else [referent] * len(self.mentions)
        text = "".join(map("".join, zip_longest(self.pieces, mentions, fillvalue="")))
        tokens = tokenise(subject.tokenizer, text, [self.answer], bos=bos)
        end = len(text) - len(self.pieces[-1])
        return tokens, tokens.positions(end - len(mentions[-1]), end)


def _filled(
    subject: Subject, bos: bool, text: _Text, referents: Mapping[str, str], word: str
) -> tuple[Prompt, range]:
    tokens, ground = text.tokenised(subject, bos, referents[word])
    return tokens.prompt, ground


def _matches(
    subject: Subject, stimuli: Stimuli, left_out: LeftOut
) -> dict[int, tuple[_Text, Example]]:
    """By row, those that have no flaw."""
    found = {}
    for index, context in enumerate(stimuli.contexts):
        if context.prose is None:
            raise NotApplicable("this model has no ENV tokens, and these stimuli have no prose")
        text = _Text.of(context.prose)
        (prompt, _, (target,)), ground = text.tokenised(subject, stimuli.bos)
        if not target or subject.unknown_id in (*target, *(prompt[n] for n in ground)):
            left_out.add("prompt", "whose word or referent cannot be spelled", context.place)
        elif form := form_left_in_prose(context):
            left_out.add("prompt", FORM_LEFT_IN_SCENE, f"{form!r} for {context.place}")
        else:
            found[index] = text, Example(prompt, target, ground)
    return found


def _unfit_foils(firsts: Mapping[str, Context], left_out: LeftOut) -> set[tuple[str, str]]:
    """A foil whose referent names the word would put that word into its mismatch."""
    referents = [context.prose.referent for context in firsts.values() if context.prose]
    starts, foils = np.cumsum([len(r) + len(_BREAK) for r in referents]), list(firsts)
    unfit = set()
    for word, context in firsts.items():
        for start, _ in mentions_of(context, _BREAK.join(referents)):
            if (foil := foils[np.searchsorted(starts, start, "right")]) != word:
                unfit.add((word, foil))
    for word, foil in sorted(unfit):
        left_out.add("foil", "whose referent names the word", f"{foil} for {word}")
    return unfit


def render(
    subject: Subject, stimuli: Stimuli, foils: int, seed: int, left_out: LeftOut
) -> Iterator[Contrast]:
    rows, contexts = _matches(subject, stimuli, left_out), stimuli.contexts
    firsts: dict[str, int] = {}
    for index in rows:
        firsts.setdefault(contexts[index].word, index)
    if len(firsts) < 2:
        raise left_out.refusal("fewer than two words remain")
    unfit = _unfit_foils({word: contexts[index] for word, index in firsts.items()}, left_out)
    unfit_counts = Counter(word for word, _ in unfit)
    referents = {
        word: as_usually_typed(prose.referent)
        for word, index in firsts.items()
        if (prose := contexts[index].prose)
    }
    frames: dict[tuple[str, ...], Frame] = {}
    matches = {}
    for index, (text, match) in rows.items():
        context = contexts[index]
        if unfit_counts[context.word] == len(firsts) - 1:
            left_out.add("prompt", "with no foil", context.place)
            continue
        if text.pieces not in frames:
            fill = cache(partial(_filled, subject, stimuli.bos, text, referents))
            utterance = as_usually_typed(context.prose.utterance if context.prose else "")
            bare = tokenise(subject.tokenizer, utterance, [text.answer], bos=stimuli.bos).prompt
            frames[text.pieces] = Frame(len(frames), fill, bare)
        matches[index] = match, frames[text.pieces]
    if unread := sum(subject.unknown_id in match.prompt for match, _ in matches.values()):
        note(f"{unread} prompts have a word that is read as {subject.tokenizer.unk_token}.")
    targets = {word: rows[index][1].target for word, index in firsts.items()}
    return word_contrasts(stimuli, matches, targets, foils, seed, unfit)
