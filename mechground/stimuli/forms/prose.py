"""For a model with no ENV tokens: the scene and the utterance are ordinary text.

    The child looks at the [animal that barks]. She says: I see the → " dog"

The ground is the referent, in brackets here. A mismatch has another word's referent in its place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mechground.core.errors import NotApplicable, note
from mechground.core.writing import as_usually_typed, joined
from mechground.corpus.tokens import words_of
from mechground.models.engine.examples import Example, Positions, Prompt
from mechground.models.tokenising import Tokenised, tokenise
from mechground.stimuli.base import ShownPrompt, Stimuli, Wording
from mechground.stimuli.contexts import Context, Prose
from mechground.stimuli.contrasts import Contrast, Frame
from mechground.stimuli.flaws import FORM_LEFT_IN_SCENE, LeftOut
from mechground.stimuli.forms.tagged import TaggedStimuli
from mechground.stimuli.forms.text import OWN_MISMATCH_TASK, TextStimuli, TwoScenes, word_contrasts
from mechground.stimuli.reference_frames import PLAIN
from mechground.stimuli.reference_rows import (
    aside_rows,
    exchange_rows,
    is_english,
    scrambled_referent,
)
from mechground.stimuli.rows import form_left_in_prose, mentions_of

if TYPE_CHECKING:
    from mechground.models.subject import Subject

_BREAK = " 0 "  # between referents that are searched together, so that no phrase spans two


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
    ) -> tuple[Tokenised, Positions]:
        """With its own mentions or with `referent`. The ground is the last of them."""
        mentions = self.mentions if referent is None else [referent] * len(self.mentions)
        text = "".join(map("".join, zip_longest(self.pieces, mentions, fillvalue="")))
        tokens = tokenise(subject.tokenizer, text, [self.answer], bos=bos)
        if not mentions:
            return tokens, ()
        end = len(text) - len(self.pieces[-1])
        return tokens, tokens.positions(end - len(mentions[-1]), end)


def _filled(
    subject: Subject, bos: bool, text: _Text, referents: Mapping[str, str], word: str
) -> tuple[Prompt, Positions]:
    tokens, ground = text.tokenised(subject, bos, referents[word])
    return tokens.prompt, ground


def _matches(
    subject: Subject, rows: Mapping[int, Context], form: ProseStimuli, left_out: LeftOut
) -> dict[int, tuple[_Text, Example]]:
    """By row, those that have no flaw."""
    found = {}
    for index, context in rows.items():
        if context.prose is None:
            raise NotApplicable("this model has no ENV tokens, and these stimuli have no prose")
        text = _Text.of(form.as_read(subject, context.prose))
        (prompt, _, (target,)), ground = text.tokenised(subject, form.bos)
        if not target or subject.unknown_id in (*target, *(prompt[n] for n in ground)):
            left_out.add("prompt", "whose word or referent cannot be spelled", context.place)
        elif spelling := not context.mismatch and form_left_in_prose(context):
            left_out.add("prompt", FORM_LEFT_IN_SCENE, f"{spelling!r} for {context.place}")
        else:
            found[index] = text, Example(prompt, target, ground)
    return found


def _unfit_foils(firsts: Mapping[str, Context], left_out: LeftOut) -> set[tuple[str, str]]:
    """A foil whose referent names the word would put that word into its mismatch."""
    referents = [context.prose.referent for context in firsts.values() if context.prose]
    starts, foils = np.cumsum([len(r) + len(_BREAK) for r in referents]), list(firsts)
    unfit = set()
    for word, context in firsts.items():
        for start, _ in mentions_of(context, _BREAK.join(referents), doubtful=False):
            if (foil := foils[np.searchsorted(starts, start, "right")]) != word:
                unfit.add((word, foil))
    for word, foil in sorted(unfit):
        left_out.add("foil", "whose referent names the word", f"{foil} for {word}")
    return unfit


def _names(words: Sequence[str], word: str) -> bool:
    return f" {word} " in f" {' '.join(words)} "


@dataclass(frozen=True)
class ProseStimuli(TextStimuli):
    form = "prose"
    reference_tests = ("binding", "negation", "new_word", "scrambled", "aside")
    form_traits = frozenset(["referents", "words"])
    wording = Wording(
        "Does the model connect a word to its referent, the thing in the scene that the word "
        "stands for?"
    )

    def for_model(self, tagged: bool) -> Stimuli:
        return TaggedStimuli(**vars(self)) if tagged else self

    def in_a_chat(self) -> Stimuli:
        from mechground.stimuli.forms.text_chat import TextChatStimuli  # which builds on this form

        return TextChatStimuli(**vars(self))

    def as_read(self, subject: Subject, prose: Prose) -> Prose:
        """With whatever this form puts around the scene."""
        return prose

    def _without_scene(self, subject: Subject, context: Context, text: _Text) -> Prompt:
        assert context.prose is not None
        prose = self.as_read(subject, context.prose._replace(environment="", places=()))
        opening = as_usually_typed(joined(prose.environment, prose.utterance))
        return tokenise(subject.tokenizer, opening, [text.answer], bos=self.bos).prompt

    def _crossed(
        self, subject: Subject, rows: dict[int, Context], foils: int, seed: int, left_out: LeftOut
    ) -> Iterator[Contrast]:
        sound, contexts = _matches(subject, rows, self, left_out), self.contexts
        firsts: dict[str, int] = {}
        for index in sound:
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
        for index, (text, match) in sound.items():
            context = contexts[index]
            if unfit_counts[context.word] == len(firsts) - 1:
                left_out.add("prompt", "with no foil", context.place)
                continue
            if text.pieces not in frames:
                fill = cache(partial(_filled, subject, self.bos, text, referents))
                no_scene = self._without_scene(subject, context, text)
                frames[text.pieces] = Frame(len(frames), fill, no_scene)
            matches[index] = match, frames[text.pieces]
        if unread := sum(subject.unknown_id in match.prompt for match, _ in matches.values()):
            note(f"{unread} prompts have a word that is read as {subject.tokenizer.unk_token}.")
        targets = {word: sound[index][1].target for word, index in firsts.items()}
        return word_contrasts(self, matches, targets, foils, seed, unfit)

    def _two_scenes(
        self, subject: Subject, rows: dict[int, Context], left_out: LeftOut
    ) -> dict[int, TwoScenes]:
        sound, found = _matches(subject, rows, self, left_out), {}
        targets = {rows[index].word: match.target for index, (_, match) in sound.items()}
        for index, (text, match) in sound.items():
            context = rows[index]
            assert context.prose is not None
            scene = context.prose._replace(environment=context.mismatch, places=())
            other = _Text.of(self.as_read(subject, scene))
            mismatch, _ = other.tokenised(subject, self.bos)
            if mismatch.targets != (match.target,):
                left_out.add("prompt", "whose word has other tokens in the mismatch", context.place)
            else:
                no_scene = self._without_scene(subject, context, text)
                rival = targets.get(context.rival, ())
                found[index] = TwoScenes(match, mismatch.prompt, no_scene, rival)
        return found

    def for_test(self, test: str, items: int, seed: int, subject: Subject | None = None) -> Stimuli:
        if test not in (*self.reference_tests, PLAIN):
            return super().for_test(test, items, seed)
        rows = self._ordinary_rows("described", "prose")
        if test == PLAIN:
            return self._with_rows(test, rows)
        if test == "scrambled":
            if (scrambled := [scrambled_referent(context, seed) for context in rows]) and all(
                new.prose == old.prose for new, old in zip(scrambled, rows, strict=True)
            ):
                raise NotApplicable("every referent is one word")
            return self._with_rows(test, scrambled)
        frames = self._frames_of(test, "prose", is_english(rows))
        if test == "aside":
            return self._with_rows(test, aside_rows(rows, frames))
        return self._with_rows(
            test, exchange_rows(rows, frames, "prose", lambda _: True, items, seed)
        )

    def named_share(self) -> float:
        rows = self.rows().values()
        named = (c for c in rows if _names(c.environment, c.word))
        return sum(not _names(words_of(c.mismatch), c.word) for c in named) / len(rows)

    def task(self) -> str:
        if self._own_mismatches()[1]:
            return OWN_MISMATCH_TASK
        shown = "holds that noun" if self.named_share() else "describes the noun without naming it"
        return (
            f"The model reads a scene in prose, then predicts a noun. The scene {shown} (match), "
            "or has another noun's referent, a foil, in its place (mismatch)."
        )

    def foils_used(self) -> str:
        return f"{super().foils_used()} and surprisal summed over a word's tokens"

    def shown(self, item: int) -> ShownPrompt:
        prose = self.contexts[item].prose
        assert prose is not None
        cuts = [0, *(end for place in prose.places for end in place), None]
        text = joined(prose.environment, prose.utterance)
        pieces = [text[start:end] for start, end in pairwise(cuts)]
        return ShownPrompt(pieces, list(range(1, len(pieces), 2)), separator="")
