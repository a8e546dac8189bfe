"""Datasets of release 51832cd split words in another way. A model must be asked in its own."""

import unicodedata
from collections.abc import Container
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import regex

from mechground.corpus.tokens import word_token

Row = TypeVar("Row", bound=Any)  # a Context, whose module imports this one

_FORMER_LETTERS = r"[\p{L}\p{Nd}][\p{L}\p{M}\p{Nd}]*"
_FORMER_WORD = regex.compile(rf"{_FORMER_LETTERS}(?:['-]{_FORMER_LETTERS})*")
_FORMER_SPELLING = str.maketrans("’‘ʼ´`‐‑", "'''''--", "\u00ad\u200b\ufeff")


def former_words_of(text: str) -> list[str]:
    """Split text as earlier datasets did: `l'eau` is one word, and `İnek` keeps its dot."""
    lower = text.translate(_FORMER_SPELLING).lower()
    return _FORMER_WORD.findall(unicodedata.normalize("NFC", lower))


class Spelling(NamedTuple):
    word: str
    environment: tuple[str, ...]
    utterance: tuple[str, ...]


def former_spelling(word: str, scene: str, utterance: str, before: str) -> Spelling | None:
    """Return the row as those datasets split it, or None if they lack its word, such as `eau`."""
    word, environment = " ".join(former_words_of(word)), former_words_of(scene)
    if word not in former_words_of(utterance) or (scene and word not in environment):
        return None
    if environment[:2] == ["the", "child"] and word in environment[2:]:
        environment = environment[2:]
    return Spelling(word, tuple(environment), tuple(former_words_of(before)))


def as_formerly(context: Row) -> Row:
    if context.former is None:
        return context
    word, scene, utterance = context.former
    scene = scene if context.environment else ()  # a picture has taken its place
    return replace(context, word=word, environment=scene, utterance=utterance, former=None)


def spelled_for(contexts: tuple[Row, ...], vocabulary: Container[str]) -> tuple[Row, ...]:
    """Return the contexts in the former spelling, if the vocabulary is from such a dataset.

    A vocabulary does not say which release made it, so two signs must agree. It has a token that
    only the former spelling gives, such as `c'est`. And it lacks fewer of the contexts' tokens in
    the former spelling than in today's.
    """
    if not any(context.former for context in contexts):
        return contexts
    former = tuple(map(as_formerly, contexts))
    old, new = (
        {token for c in spelled for token in (*c.prompt(), word_token(c.word, "LAN"))}
        for spelled in (former, contexts)
    )
    old_lacking, new_lacking = (sum(t not in vocabulary for t in tokens) for tokens in (old, new))
    fits = old_lacking < new_lacking and any(token in vocabulary for token in old - new)
    return former if fits else contexts
