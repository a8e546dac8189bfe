"""The frames of the reference tests: the built-in ones, which are model-written, or a user's."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mechground.corpus.inflection import article_for, mostly_english
from mechground.corpus.tokens import words_of
from mechground.stimuli.columns import Rows, located, read_table

TESTS = ("binding", "negation", "new_word", "place")  # both scenes hold the same things
CONTROLS = ("scrambled", "aside")  # these say what ordinary gain is made of
TAGGED_TESTS = ("binding", "scrambled")  # a model with ENV tokens has only these
PLAIN = "plain"  # ordinary gain, where the user's stimuli measure something else
FEWEST_FRAMES = 3  # or an interval could say nothing of other wordings
_MOST_FRAMES = 1000
GAP = re.compile(r"\{\s*([^{}]*?)\s*\}")
_ARTICLE_BEFORE_GAP = re.compile(r"\b([Aa])n? (?=\[?\{)")
_OPEN_ARTICLE = re.compile(r"\b([Aa])/an (?=\[?(.*))")


class ReferenceFrame(NamedTuple):
    """`{referent}` stands for the word's own referent, and `{other}` for another word's."""

    test: str
    environment: str  # with the referent first; for `place`, the question about the left
    reordered: str  # with the referent second; for `place`, the question about the right
    utterance: str
    reordered_utterance: str
    speaker: str = ""  # of the utterance, for a model with ENV tokens


def reference_name(source: object) -> str | None:
    """Return the name of the test or control that `source` is, or else None."""
    name = source.strip().lower() if isinstance(source, str) else None
    return name if name in (*TESTS, *CONTROLS) else None


def read_frames(
    path: Path, columns: Sequence[str], most_rows: int, open_articles: bool = True
) -> Rows:
    """Read a table of frames, with the names of the gaps in lower case.

    In English, an article before a gap becomes `a/an`, which `filled` settles for each word.
    """
    rows = read_table(path, columns, most_rows=most_rows)
    english = mostly_english(words_of(" ".join(row[name] for name in columns)) for _, row in rows)
    for _, row in rows:
        for name, cell in row.items():
            cell = GAP.sub(lambda gap: f"{{{gap[1].lower()}}}", cell.strip())
            row[name] = (
                _ARTICLE_BEFORE_GAP.sub(r"\1/an ", cell) if english and open_articles else cell
            )
    return rows


def filled(text: str, /, **values: str) -> str:
    text = GAP.sub(lambda gap: values[gap[1]], text)
    return _OPEN_ARTICLE.sub(lambda found: f"{found[1]}{article_for(found[2])[1:]} ", text)


def frames_for(test: str, *sources: Iterable[ReferenceFrame]) -> list[ReferenceFrame]:
    """Return the test's frames from the first source that has any."""
    found = ([frame for frame in source if frame.test == test] for source in sources)
    return next(filter(None, found), [])


def _frame(row: dict[str, str]) -> ReferenceFrame:
    """Make a frame from one row of a table. A ValueError says what is wrong with the row."""
    test = re.sub(r"[ -]", "_", row["test"].lower())
    if test not in (*TESTS, "aside"):
        raise ValueError(f"the test {row['test']!r} is none of {', '.join(TESTS)} and aside")
    row["reordered_utterance"] = row.get("reordered_utterance") or row["utterance"]
    frame = ReferenceFrame(test, *(row.get(name, "") for name in ReferenceFrame._fields[1:]))
    scenes = {"place": ([], []), "aside": (["referent"], [])}.get(
        test, (["referent", "other"], ["other", "referent"])
    )
    for name, gaps in zip(frame._fields[1:5], (*scenes, ["word"], ["word"]), strict=True):
        if GAP.findall(getattr(frame, name)) != gaps:
            wanted = " and then ".join(f"{{{gap}}}" for gap in gaps) or "no gap"
            raise ValueError(f"`{name}` must have {wanted}")
    if test == "place" and frame.reordered in ("", frame.environment):
        raise ValueError("`reordered` must ask about the right, as `environment` does the left")
    return frame


def read_reference_frames(path: Path, kind: str | None = None) -> tuple[ReferenceFrame, ...]:
    """Read a user's frames, or the built-in ones of a `kind`, which are used as written."""
    frames, columns = [], ["test", "environment", "utterance"]
    for line, row in read_frames(path, columns, _MOST_FRAMES, open_articles=kind is None):
        with located(path, line):
            if kind is None or row["kind"] == kind:
                frames.append(_frame(row))
    return tuple(dict.fromkeys(frames))


@cache
def built_in_frames(kind: str) -> tuple[ReferenceFrame, ...]:
    return read_reference_frames(Path(__file__).with_suffix(".csv"), kind)
