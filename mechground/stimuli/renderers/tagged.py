"""For a model with two streams: `ball:<ENV>` is the ground, and `ball:<LAN>` the target."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mechground.core.errors import MechgroundError, NotApplicable, note
from mechground.core.progress import listing
from mechground.corpus.tokens import UNK, Stream, speaker_token, word_token
from mechground.models.examples import Example, Prompt
from mechground.models.subject import Subject
from mechground.stimuli import Context, Stimuli
from mechground.stimuli.contrasts import Contrast, Frame
from mechground.stimuli.renderers.flaws import FORM_LEFT_IN_SCENE, LeftOut
from mechground.stimuli.renderers.words import word_contrasts
from mechground.stimuli.rows import form_left_in_tokens

_SLOT = -1
_NO_WORD = "?"


def accepts(subject: Subject, stimuli: Any) -> bool:
    return subject.tagged


def token_ids(subject: Subject, tokens: Iterable[str]) -> Prompt:
    vocabulary = subject.vocabulary
    unknown = vocabulary.get(subject.tokenizer.unk_token or UNK)
    try:
        return tuple([int(vocabulary.get(token, unknown)) for token in tokens])  # type: ignore[arg-type]
    except TypeError:
        raise NotApplicable("a prompt has a word outside a vocabulary that has no <unk>") from None


def note_unknown(subject: Subject, prompts: Iterable[Iterable[str]]) -> None:
    if unknown := set().union(*prompts) - subject.vocabulary.keys():
        note(f"{len(unknown)} context words are read as <unk>: {listing(sorted(unknown))}.")


def as_trained(subject: Subject, stimuli: Stimuli) -> Stimuli:
    """In the spelling of the model's dataset, and with the speakers that it knows."""
    stimuli = stimuli.spelled_for(subject.vocabulary)
    if not (speakers := subject.exposure.speakers):
        return stimuli
    contexts = tuple(replace(c, speakers=c.speakers or speakers) for c in stimuli.contexts)
    return replace(stimuli, contexts=contexts)


def word_ids(
    subject: Subject, words: Sequence[str], streams: Sequence[Stream], left_out: LeftOut
) -> dict[str, Prompt]:
    """Each word's id in each stream. <unk> never stands in for a word."""
    vocabulary, ids = subject.vocabulary, {}
    for word in words:
        tokens = [word_token(word, stream) for stream in streams]
        if not all(token in vocabulary for token in tokens):
            left_out.add("word", "not in the vocabulary", word)
        elif not subject.exposure.unseen.isdisjoint(tokens):
            left_out.add("word", f"that training never showed as {' or as '.join(streams)}", word)
        else:
            ids[word] = tuple(vocabulary[token] for token in tokens)
    if len(ids) < len(streams):  # a word in text needs another as its foil
        raise left_out.refusal(
            f"too few of the stimuli's words have {' and '.join(streams)} tokens in this model; "
            "train with --set stimuli=FILE to keep them"
        )
    return ids


def _is_sound(subject: Subject, context: Context, left_out: LeftOut) -> bool:
    speaker = context.own_speaker
    if speaker and not (
        speaker_token(speaker) in subject.vocabulary and subject.exposure.knows_speaker(speaker)
    ):
        flaw = "whose speaker the model hardly saw"
        left_out.add("prompt", flaw, f"{speaker} for {context.place}")
        return False
    if form := form_left_in_tokens(context):
        left_out.add("prompt", FORM_LEFT_IN_SCENE, f"{form!r} for {context.place}")
    return not form


def _filled(template: Prompt, ids: Mapping[str, Prompt], word: str) -> tuple[Prompt, range]:
    """The ground is the last mention."""
    last, env = len(template) - 1 - template[::-1].index(_SLOT), ids[word][1]
    return tuple([env if token == _SLOT else token for token in template]), range(last, last + 1)


def render(
    subject: Subject, stimuli: Stimuli, foils: int, seed: int, left_out: LeftOut
) -> Iterator[Contrast]:
    if not stimuli.contexts[0].environment:
        raise NotApplicable("these stimuli need pictures; get them from `run.stimuli(...)`")
    stimuli = as_trained(subject, stimuli)
    ids = word_ids(subject, stimuli.words, ("LAN", "ENV"), left_out)
    contexts = {
        index: context
        for index, context in enumerate(stimuli.contexts)
        if context.word in ids and _is_sound(subject, context, left_out)
    }
    frames: dict[Prompt, Frame] = {}
    matches = {}
    for index, context in contexts.items():
        if context.word not in context.environment:
            raise MechgroundError(
                f"In {stimuli.name}, a scene does not name its word {context.word!r}. A model with "
                "ENV tokens needs the word itself as the referent."
            )
        tokens, (lan, env) = context.prompt(), ids[context.word]
        prompt = token_ids(subject, tokens)
        kept = zip(prompt, tokens, context.prompt(_NO_WORD), strict=True)
        template = tuple([token if before == after else _SLOT for token, before, after in kept])
        if template not in frames:
            bare = token_ids(subject, context.speech())
            frames[template] = Frame(len(frames), partial(_filled, template, ids), bare)
        last = len(prompt) - 1 - prompt[::-1].index(env)
        matches[index] = Example(prompt, (lan,), range(last, last + 1)), frames[template]
    note_unknown(subject, (context.prompt() for context in contexts.values()))
    targets = {word: (lan,) for word, (lan, _) in ids.items()}
    return word_contrasts(stimuli, matches, targets, foils, seed)
