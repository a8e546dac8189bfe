"""Clean and corrupt prompts in any model's own text, for probes that need no ENV tokens."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.core.hashing import digest
from mechground.core.progress import listing, log
from mechground.core.spreadsheets import has_columns, read_rows
from mechground.core.text import LOOKALIKES, has_lookalikes

MAX_PAIRS = 100_000

_PROMPTS = ("clean", "corrupt")
# The names in the files of EAP-IG and MIB.
_ALIASES = {"corrupted": "corrupt", "correct_idx": "answer_id", "incorrect_idx": "foil_id"}


@dataclass(frozen=True)
class Pair:
    clean: str
    corrupt: str
    answer: str | int  # text, or a token id
    foil: str | int
    line: int = 0
    ground: str = ""  # the part of `clean` that acts as the ground
    extra: Mapping[str, str] = field(default_factory=dict, hash=False)  # further columns


@dataclass(frozen=True)
class Pairs:
    """Pairs read verbatim. Unless a pair names its ground, that is where its prompts differ."""

    name: str
    pairs: tuple[Pair, ...] = field(repr=False)
    bos: bool = False
    notes: tuple[str, ...] = field(default=(), repr=False)  # what may have been misread

    @property
    def words(self) -> list[str]:
        """The distinct answers. A token id is given as its digits."""
        return list(dict.fromkeys(str(pair.answer) for pair in self.pairs))

    def fingerprint(self) -> str:
        """A hash of everything here that a result can depend on."""
        return digest([vars(pair) | {"line": 0} for pair in self.pairs], self.bos)


def _take_target(row: dict[str, str], column: str) -> str | int:
    """Remove the column's text from the row, or failing that its token id."""
    if (text := row.pop(column, "")).strip():
        return text
    cell = row.pop(f"{column}_id", "").strip()
    if not cell:
        raise ValueError(f"{column!r} is empty. Give its text there, or a token id in {column}_id")
    if not re.fullmatch(r"\d{1,9}(\.0)?", cell):
        raise ValueError(f"{cell!r} is no token id. Give a whole number, or text under {column!r}")
    return int(float(cell))


def _pair(line: int, row: dict[str, str]) -> Pair:
    clean, corrupt, ground = row.pop("clean"), row.pop("corrupt"), row.pop("ground", "").strip()
    if ground not in clean:
        raise ValueError(f"the clean prompt does not hold the ground {ground!r}. Copy it exactly")
    answer, foil = _take_target(row, "answer"), _take_target(row, "foil")
    extra = {name: cell.strip() for name, cell in row.items()}
    return Pair(clean, corrupt, answer, foil, line, ground, extra)


def _looks_like_ids(pair: Pair) -> bool:
    """Bare numerals, unless they go on with a number that ends the prompt."""
    numerals = all(isinstance(t, str) and t.strip().isdecimal() for t in (pair.answer, pair.foil))
    return numerals and not pair.clean[-1].isdecimal()


def _outer_spaces(prompt: str) -> tuple[bool, bool]:
    return prompt[0].isspace(), prompt[-1].isspace()


def _doubts(pairs: list[Pair]) -> list[str]:
    doubts = []
    if all(map(_looks_like_ids, pairs)):
        doubts.append(
            "answer and foil look like token ids, but are read as text. If they are ids, name the "
            "columns answer_id and foil_id."
        )
    odd = [p for p in pairs if has_lookalikes(f"{p.clean} {p.corrupt} {p.answer} {p.foil}")]
    uneven = [p for p in pairs if _outer_spaces(p.clean) != _outer_spaces(p.corrupt)]
    for found, doubt in (
        (odd, LOOKALIKES),
        (uneven, "a space starts or ends only one of the two prompts, and changes its tokens"),
    ):
        if found:
            doubts.append(f"{doubt} (line {listing([str(pair.line) for pair in found])}).")
    return doubts


def is_pairs_file(path: StrPath) -> bool:
    """Whether `path` is a CSV whose header has the columns clean and corrupt."""
    return Path(path).is_file() and has_columns(Path(path), _PROMPTS, _ALIASES)


def load_pairs(path: StrPath, *, bos: bool = False) -> Pairs:
    """Read a CSV with the columns clean, corrupt, answer and foil. `bos` prepends a BOS token.

    answer_id and foil_id take token ids instead of text. A column `ground` is optional.
    """
    rows = read_rows(Path(path), _PROMPTS, aliases=_ALIASES, most_rows=MAX_PAIRS)
    for column in ("answer", "foil"):
        if not {column, f"{column}_id"} & set(rows[0][1]):
            raise MechgroundError(
                f"{path}: the header has no column {column}. Give clean,corrupt,answer,foil, or "
                "answer_id and foil_id for token ids."
            )
    pairs = []
    for line, row in rows:
        try:
            pairs.append(_pair(line, row))
        except ValueError as error:
            raise MechgroundError(f"{path}, line {line}: {error}.") from None
    notes = tuple(f"In {Path(path).name}, {doubt}" for doubt in _doubts(pairs))
    for note in notes:
        log.warning("%s", note)
    return Pairs(str(path), tuple(pairs), bos, notes)
