"""A dictionary's definitions as referents, so that the scenes are written by people."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import regex

from mechground.core.errors import MechgroundError
from mechground.core.progress import listing, log
from mechground.corpus.tokens import normalised
from mechground.stimuli.columns import read_table
from mechground.stimuli.contexts import Context
from mechground.stimuli.reference_rows import without_article
from mechground.stimuli.rows import mentions_of

_SENSE_NUMBER = re.compile(r"(?<=[^\W\d])\d$")  # as in mouse2
_QUOTED = re.compile(r'["“]([^"“”]*|.*\s["“].*)["”]')
_CAPITAL_WITHIN_SENTENCE = regex.compile(r"(?<=\p{Ll},? )\p{Lu}\p{Ll}+")


def _unquoted(cell: str) -> str:
    text = " ".join(cell.split())
    return quoted[1].strip() if (quoted := _QUOTED.fullmatch(text)) else text


def _mostly(truths: Iterable[object]) -> bool:
    found = list(map(bool, truths))
    return sum(found) > 0.8 * len(found)


def _as_within_a_sentence(entries: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Undo the capitals of a dictionary that gives one to every headword or every definition.

    A word that the definitions capitalise within a sentence is a name, and keeps its capital.
    German capitalises a noun in nearly every definition, so there nothing is changed.
    """
    capitals = [_CAPITAL_WITHIN_SENTENCE.findall(text) for _, text in entries]
    names = {name for found in capitals for name in found}
    all_words = set(" ".join(text for _, text in entries).split())
    names -= {name for name in names if name.lower() in all_words}
    if _mostly(capitals):
        return entries

    def lowered(text: str) -> str:
        first = re.split(r"\W", text)[0]
        return text[0].lower() + text[1:] if first[1:].islower() and first not in names else text

    if _mostly(word.isupper() for word, _ in entries):
        entries = [(word.capitalize(), text) for word, text in entries]
    if _mostly(word[0].isupper() for word, _ in entries):
        entries = [(" ".join(map(lowered, word.split())), text) for word, text in entries]
    if _mostly(text[0].isupper() for _, text in entries):
        entries = [(word, lowered(text)) for word, text in entries]
    return entries


def read_definitions(path: Path, wanted: Collection[str] | None) -> dict[str, dict[str, str]]:
    """Give each word, as its `referent`, the first of its definitions that does not name it."""
    # A row may have no word: a table of categories ends in a row of totals.
    rows = read_table(path, ["word"], filled=[])
    if not (column := next((name for name in rows[0][1] if name.startswith("definition")), None)):
        raise MechgroundError(f"{path}: the header has no column that starts with `definition`.")
    found, self_naming = dict[str, dict[str, str]](), dict[str, None]()
    entries = [
        (_SENSE_NUMBER.sub("", _unquoted(row["word"])), _unquoted(row[column]).rstrip("."))
        for _, row in rows
    ]
    for written, text in _as_within_a_sentence(list(filter(all, entries))):
        word = normalised(written)
        if not word or word in found or (wanted is not None and word not in wanted):
            continue
        if mentions_of(Context(word, (), ()), text):
            self_naming[word] = None
        else:
            found[word] = {"word": written, "referent": without_article(text)}
    if left_out := [word for word in self_naming if word not in found]:
        log.warning(
            "left out %d definitions that hold their own word: %s",
            len(left_out),
            listing(left_out, 200),
        )
    if absent := [word for word in wanted or () if word not in found and word not in self_naming]:
        log.warning("%s has no definition of: %s", path, listing(absent, 200))
    return found


def seeded_sample(words: dict[str, dict[str, str]], size: int) -> dict[str, dict[str, str]]:
    kept = set(np.random.default_rng(0).permutation(len(words))[:size].tolist())
    return {word: row for n, (word, row) in enumerate(words.items()) if n in kept}
