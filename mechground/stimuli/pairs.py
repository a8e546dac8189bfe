"""A file of clean and corrupt prompts, in any model's own text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.core.progress import listing, log
from mechground.core.spreadsheets import has_columns
from mechground.core.writing import as_usually_typed, is_unspaced
from mechground.corpus.tokens import words_of
from mechground.stimuli.columns import (
    CONDITION_LOOKALIKES,
    located,
    read_table,
    refuse_lookalikes,
    unify_conditions,
)

_PROMPTS = ("clean", "corrupt")
# The names in the files of EAP-IG and MIB.
_ALIASES = {"corrupted": "corrupt", "correct_idx": "answer_id", "incorrect_idx": "foil_id"}
_LOOKALIKES = {"ground": ("referent",), "condition": CONDITION_LOOKALIKES}
_YEARS = tuple(f"{year:02}" for year in range(100))
# The end of a prompt, a line break, and the start of an answer that should have a space before it.
_GLUED = re.compile(r"(?:[^\W_]|\w\ws['’]|[\w.,!?][\"”)]|\S[,;:!?]|\.(?=\n[^\Wa-z]))\n[^\W_]")
# These go on with the same word or number: 13|52, 3.|14, walk|ed, 5|th.
_CONTINUED = re.compile(r"\d[.,:]?\n\d|\w\n(?:s|ed|ing|n't)$|\d\n(?:st|nd|rd|th)$")

Answer = str | int | tuple[str, ...]  # text, a token id, or several texts of which any will do


@dataclass(frozen=True)
class Pair:
    clean: str
    corrupt: str
    answer: Answer
    foil: Answer
    line: int = 0
    ground: str = ""  # the part of `clean` that acts as the ground
    extra: Mapping[str, str] = field(default_factory=dict, hash=False)  # further columns

    @property
    def word(self) -> str:
        """A pair's word is its answer. A token id is given as its digits."""
        return str(self.answer)

    @property
    def condition(self) -> str:
        return self.extra.get("condition", "")

    def stray_space(self) -> str | None:
        """Name any stray space that would make the prompts differ in more than is meant."""
        outer = [(text[0].isspace(), text[-1].isspace()) for text in (self.clean, self.corrupt)]
        if outer[0] != outer[1]:
            return "in which a space starts or ends only one of the two prompts"
        texts = [text for text in (self.answer, self.foil) if isinstance(text, str)]
        is_indented = self.clean.rstrip(" ").endswith("\n")
        gap = self.clean[len(self.clean.rstrip(" ")) :]
        if not is_indented and any((gap + text).startswith("  ") for text in texts):
            return "with several spaces before the answer or the foil"
        return None


def _take_target(row: dict[str, str], column: str) -> Answer:
    """Take the column's text out of the row, or else its set of texts or its token id."""
    if (text := row.pop(column, "")).strip():
        return text
    if texts := [text for text in row.pop(f"{column}s", "").split("|") if text.strip()]:
        return tuple(dict.fromkeys(texts))
    cell = row.pop(f"{column}_id", "").strip()
    if not cell:
        raise ValueError(f"{column!r} is empty or NA. Give its text, or a token id in {column}_id")
    if not re.fullmatch(r"\d{1,9}(\.0)?", cell):
        raise ValueError(f"{cell!r} is no token id. Give a whole number, or text under {column!r}")
    return int(float(cell))


def _later_and_earlier(clean: str, label: str) -> tuple[Answer, Answer]:
    """Give the right and the wrong years for a greater-than prompt: "from 1352 to 13"."""
    century = re.search(r"\b\d\d$", clean)
    if not century or not re.fullmatch(r"\d\d?(\.0)?", label) or float(label) > 98:
        raise ValueError(
            "with no answer and foil, `label` must be the last two digits of a year, and the "
            "prompt must end with a century. Otherwise give the columns answer and foil"
        )
    first = int(float(label)) + 1
    return _YEARS[first:], _YEARS[:first]


def _pair(line: int, row: dict[str, str], corrupt_column: str, years: bool) -> Pair:
    row = {name: as_usually_typed(cell) for name, cell in row.items()}
    clean, corrupt = row.pop("clean"), row.pop(corrupt_column)
    ground = row.pop("ground", "").strip()
    if ground not in clean:
        raise ValueError(f"the clean prompt does not hold the ground {ground!r}. Copy it exactly")
    if years:
        answer, foil = _later_and_earlier(clean, row["label"].strip())
    else:
        answer, foil = _take_target(row, "answer"), _take_target(row, "foil")
    extra = {name: cell.strip() for name, cell in row.items()}
    return Pair(clean, corrupt, answer, foil, line, ground, extra)


def members(answer: Answer) -> tuple[str | int, ...]:
    return answer if isinstance(answer, tuple) else (answer,)


def _lacks_space(pair: Pair, prompt: str, text: str | int) -> bool:
    """Tell whether an answer is a word of its own that would be glued to the prompt's last word."""
    if not isinstance(text, str) or is_unspaced(prompt[-1] + text[0]) or prompt[-1].isspace():
        return False
    ending = prompt.split()[-1]
    if not _GLUED.search(f"{ending}\n{text[0]}") or _CONTINUED.search(f"{ending}\n{text}"):
        return False
    # A prompt may break off within a name that it has given before, as in `Dursley … Durs|ley`.
    known = set(words_of(f"{pair.clean} {pair.corrupt}"))
    texts = map(str, (*members(pair.answer), *members(pair.foil)))
    completed = (words_of(ending + text)[-1] for text in texts if text.isalpha())
    return not ending[-1].isalpha() or known.isdisjoint(completed)


def _with_spaces(path: Path, pairs: list[Pair]) -> list[Pair]:
    """Published pairs usually give their answers with no leading space, so one is supplied.

    A file in which other answers have a space may mean a word's ending, so it is refused.
    """
    answers = (m for pair in pairs for m in (*members(pair.answer), *members(pair.foil)))
    has_spaces = any(str(member).startswith(" ") for member in answers)

    def spaced(pair: Pair, answer: Any) -> Any:
        if isinstance(answer, tuple):
            return tuple(spaced(pair, member) for member in answer)
        lacking = {_lacks_space(pair, prompt, answer) for prompt in (pair.clean, pair.corrupt)}
        if any(lacking) and (has_spaces or not all(lacking)):
            raise MechgroundError(
                f"{path}, line {pair.line}: {answer!r} has no leading space, so it would join the "
                "prompt's last word. Put a space before it. If it is that word's ending, move the "
                "whole word into it."
            )
        return f" {answer}" if any(lacking) else answer

    return [replace(p, answer=spaced(p, p.answer), foil=spaced(p, p.foil)) for p in pairs]


def _looks_like_ids(pair: Pair) -> bool:
    """Tell whether both answers are numerals that do not continue a number in the prompt."""
    numerals = all(isinstance(t, str) and t.strip().isdecimal() for t in (pair.answer, pair.foil))
    return numerals and not pair.clean[-1].isdecimal()


def _numerals_read_as_text(path: Path, pairs: list[Pair]) -> list[str]:
    """Digits that run on from a letter, as in `to5335`, were never meant as text."""
    if not all(map(_looks_like_ids, pairs)):
        return []
    remedy = "If they are ids, name the columns answer_id and foil_id."
    ends = [pair.clean[-1] for pair in pairs if str(pair.answer).isdecimal()]
    if len(ends) == len(pairs) and all(end.isalpha() and not is_unspaced(end) for end in ends):
        raise MechgroundError(
            f"{path}: answer and foil look like token ids. {remedy} If they are text, put a space "
            "before them."
        )
    return [f"answer and foil are numerals, and are read as text. {remedy}"]


def is_pairs_file(path: StrPath) -> bool:
    """Tell whether `path` is a table whose header has the columns clean and corrupt."""
    return Path(path).is_file() and has_columns(Path(path), _PROMPTS, _ALIASES)


def read_pairs(path: Path, corrupt: str | None) -> tuple[tuple[Pair, ...], tuple[str, ...]]:
    """Return the file's pairs, and notes on what may have been misread."""
    column = (corrupt or "corrupt").strip().lower()
    aliases = {alias: name for alias, name in _ALIASES.items() if alias != column}
    rows = read_table(path, ("clean", column), aliases=aliases)
    header = set(rows[0][1])
    refuse_lookalikes(path, header, _LOOKALIKES)
    unify_conditions(path, rows)
    lacking = [name for name in ("answer", "foil") if not {name, f"{name}s", f"{name}_id"} & header]
    years = len(lacking) == 2 and "label" in header
    if lacking and not years:
        raise MechgroundError(
            f"{path}: the header has no column {lacking[0]}. Give clean,corrupt,answer,foil, or "
            "answer_id and foil_id for token ids."
        )
    pairs = []
    for line, row in rows:
        with located(path, line):
            pairs.append(_pair(line, row, column, years))
    warnings = _numerals_read_as_text(path, pairs)
    if years:
        warnings.append("every year above `label` is taken as right, and every other as wrong.")
    elif (spaced := _with_spaces(path, pairs)) != pairs:
        pairs = spaced
        warnings.append("the answers have no leading space, so each was given one.")
    if corrupt is None and (others := sorted(n for n in header - {column} if "corrupt" in n)):
        warnings.append(
            f"{listing(others)} is not used. To use it instead, name it with --corrupt."
        )
    notes = tuple(f"In {path.name}, {warning}" for warning in warnings)
    for note in notes:
        log.warning("%s", note)
    return tuple(pairs), notes
