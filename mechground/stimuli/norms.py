"""The ages at which children learn words: the shipped ones, a user's, or Wordbank's exports."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special

from mechground.core.errors import MechgroundError, unknown
from mechground.core.files import StrPath
from mechground.core.spreadsheets import has_columns, read_rows
from mechground.corpus.ages import read_ages
from mechground.corpus.tokens import words_of

WORDBANK = "wordbank"
MAX_ROWS = 100_000

_ALIASES = {"definition": "word", "item_definition": "word", "aoa": "age"}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_MONTH = re.compile(r"x?(\d{1,2})")  # R puts an X before a column name that is a number
_NO_NOUNS = (
    "action_words",
    "descriptive_words",
    "helping_verbs",
    "verbs",
    "adjectives",
    "predicates",
)
_ENDING = re.compile(r"[a-z]{1,2}|ère")  # of `bota/s` and `blanc/he`


class _Entry(NamedTuple):
    line: int
    text: str  # such as `chicken (food)` or `carro/coche`
    age: float
    is_noun: bool


@dataclass(frozen=True)
class Norms:
    name: str
    from_wordbank: bool
    # Ages by word, for each language in the file. One that names none has the key "".
    languages: Mapping[str, Mapping[str, float]] = field(repr=False)

    def language_for(self, words: Iterable[str]) -> str:
        """The one that has most of these words."""
        wanted = set(words)
        return max(self.languages, key=lambda name: len(wanted & self.languages[name].keys()))


def _number(path: Path, line: int, cell: str) -> float:
    if (text := cell.strip().lower()) in _MISSING:
        return np.nan
    if not re.fullmatch(r"-?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d\d?)? ?%?", text, re.ASCII):
        raise MechgroundError(
            f"{path}, line {line}: {cell!r} is no number. Write one such as 18.5."
        )
    return float(text.replace(",", ".").rstrip("%")) / (100 if text.endswith("%") else 1)


def _months(path: Path, line: int, cell: str) -> float:
    if ";" in cell and (ages := read_ages(cell)):
        return ages.youngest[0] + ages.youngest[1] / 31
    return _number(path, line, cell)


def half_age(months: np.ndarray, shares: np.ndarray) -> float:
    """Where the logistic curve of greatest likelihood reaches one half. NaN unless it rises."""
    known = ~np.isnan(shares)
    if known.sum() < 3 or not np.ptp(shares[known]):
        return np.nan
    centre, weights = months[known].mean(), np.zeros(2)
    inputs = np.column_stack([np.ones(known.sum()), months[known] - centre])
    for _ in range(25):  # Newton's method
        fitted = special.expit(inputs @ weights)
        curvature = inputs.T * (fitted * (1 - fitted)) @ inputs + 1e-9 * np.eye(2)
        weights += np.linalg.solve(curvature, inputs.T @ (shares[known] - fitted))
    return float(centre - weights[0] / weights[1]) if weights[1] > 1e-9 else np.nan


def _fitted_age(path: Path, line: int, row: Mapping[str, str]) -> float:
    cells = {int(m[1]): cell for name, cell in row.items() if (m := _MONTH.fullmatch(name))}
    if len(cells) < 3:
        raise MechgroundError(
            f"{path}: no column `age`, and no columns of months as in Wordbank's item data. "
            "Save it as CSV with the header word,age."
        )
    shares = np.array([_number(path, line, cell) for cell in cells.values()])
    if (shares < 0).any() or (shares > 1).any():
        raise MechgroundError(f"{path}, line {line}: write shares of children from 0 to 1.")
    return half_age(np.array(list(cells), float), shares)


def _spellings(text: str) -> list[str]:
    """`carro/coche` is two words, `bota/s` a noun and its plural, and `(food)` a gloss."""
    first, *others = (" ".join(words_of(p)) for p in re.sub(r"[(（].*?[)）]", " ", text).split("/"))
    endings = [part for part in others if _ENDING.fullmatch(part)]
    plurals = [first + ending for ending in endings if ending in ("s", "es")]
    return [first, *(part for part in others if part not in endings), *plurals]


def _by_word(path: Path, entries: list[_Entry], senses: bool) -> dict[str, float]:
    """A word with several entries has the age of its earliest noun, or else of its earliest."""
    firsts: dict[str, _Entry] = {}
    for entry in entries:
        first = firsts.setdefault(" ".join(words_of(entry.text)), entry)
        if first.age != entry.age and not senses:
            raise MechgroundError(
                f"{path}: {entry.text!r} has two ages, on lines {first.line} and {entry.line}. "
                "Give each word one row."
            )
    ages: dict[str, float] = {}
    for entry in sorted(entries, key=lambda entry: (not entry.is_noun, entry.age)):
        for word in _spellings(entry.text):
            ages.setdefault(word, entry.age)
    return ages


def _read(path: Path) -> tuple[bool, dict[str, dict[str, float]]]:
    """Whether it is Wordbank's, and the ages by language and word."""
    rows = read_rows(path, ["word"], aliases=_ALIASES, most_rows=MAX_ROWS)
    columns = rows[0][1].keys()
    exported = not has_columns(path, ["word"])  # Wordbank calls its words definitions
    if any(row.get("measure", "").strip().lower() == "produces" for _, row in rows):
        rows = [(n, row) for n, row in rows if row["measure"].strip().lower() == "produces"]
    entries = defaultdict(list)
    for line, row in rows:
        age = _months(path, line, row["age"]) if "age" in row else _fitted_age(path, line, row)
        kinds = {row.get(name, "").strip().lower() for name in ("category", "lexical_category")}
        if not np.isnan(age):
            entry = _Entry(line, row["word"].strip(), age, kinds.isdisjoint(_NO_NOUNS))
            entries[row.get("language", "").strip()].append(entry)
    if not entries:
        raise MechgroundError(f"{path}: no word has an age. Fill in at least one.")
    # With a row for each word and month, `age` is that month and no age of acquisition.
    senses = exported and ("age" not in columns or has_columns(path, ["aoa"]))
    return exported, {name: _by_word(path, found, senses) for name, found in entries.items()}


def load_norms(source: StrPath, language: str | None = None) -> Norms:
    """`wordbank`, or a CSV file. `language` picks one of a file's languages."""
    shipped = isinstance(source, str) and source.strip().lower() == WORDBANK
    path = Path(__file__).with_name("wordbank.csv") if shipped else Path(source)
    if not path.is_file():
        raise MechgroundError(f"{path}: no such norms. Give a CSV file, or `{WORDBANK}`.")
    exported, languages = _read(path)
    if language is not None:
        named = {n: ages for n, ages in languages.items() if n.lower() == language.strip().lower()}
        if not any(languages):
            raise MechgroundError(f"{path} has no column `language`. Leave out --norms-language.")
        if not named:
            raise unknown(f"language in {path.name}", language, languages)
        languages = named
    return Norms("Wordbank" if shipped else path.name, shipped or exported, languages)
