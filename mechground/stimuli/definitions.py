"""A dictionary's definitions as referents, so that the scenes are written by people."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from mechground.core.errors import MechgroundError
from mechground.core.progress import listing, log
from mechground.core.spreadsheets import read_rows
from mechground.corpus.tokens import words_of
from mechground.stimuli.columns import MAX_CONTEXTS
from mechground.stimuli.contexts import Context
from mechground.stimuli.reference_rows import without_article
from mechground.stimuli.rows import mentions_of

_SENSE_NUMBER = re.compile(r"(?<=[^\W\d])\d$")  # as in mouse2


def read_definitions(path: Path, wanted: Collection[str] | None) -> dict[str, dict[str, str]]:
    """By word, as `word` and `referent`. A word gets its first sense that does not give it away."""
    # A row may have no word: a table of categories ends in a row of totals.
    rows = read_rows(path, ["word"], filled=[], most_rows=MAX_CONTEXTS)
    if not (column := next((name for name in rows[0][1] if name.startswith("definition")), None)):
        raise MechgroundError(f"{path}: the header has no column that starts with `definition`.")
    found, telling = dict[str, dict[str, str]](), dict[str, None]()
    for _, row in rows:
        written = _SENSE_NUMBER.sub("", row["word"].strip())
        word, text = " ".join(words_of(written)), " ".join(row[column].split()).rstrip(".")
        if not (word and text) or word in found or (wanted is not None and word not in wanted):
            continue
        if mentions_of(Context(word, (), ()), text):
            telling[word] = None
        else:
            found[word] = {"word": written, "referent": without_article(text)}
    if left_out := [word for word in telling if word not in found]:
        log.warning(
            "left out %d definitions that hold their own word: %s",
            len(left_out),
            listing(left_out, 200),
        )
    if absent := [word for word in wanted or () if word not in found and word not in telling]:
        log.warning("%s has no definition of: %s", path, listing(absent, 200))
    return found


def seeded_sample(words: dict[str, dict[str, str]], size: int) -> dict[str, dict[str, str]]:
    kept = set(np.random.default_rng(0).permutation(len(words))[:size].tolist())
    return {word: row for n, (word, row) in enumerate(words.items()) if n in kept}
