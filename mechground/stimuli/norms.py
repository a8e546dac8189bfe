"""The ages at which children learn words: the shipped ones, a user's, or Wordbank's exports."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special

from mechground.core.errors import MechgroundError, unknown
from mechground.core.files import StrPath
from mechground.core.progress import listing
from mechground.core.spreadsheets import has_columns
from mechground.corpus.ages import read_ages
from mechground.corpus.tokens import normalised
from mechground.stimuli.columns import read_table

WORDBANK = "wordbank"
MAX_MONTHS = 360  # rated ages reach 25 years. Above this, and from 0 down, a number is a code.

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
_OUTSIDE = re.compile(r"(before|after|<|>) ?(\d{1,3})", re.ASCII)
# After a slash, these are endings of the first word: bota/s, mucho/a, blanc/he, bon/ne.
_ENDING = re.compile(
    r"(?:/[se]|\w\w[^e]/es|(?:[ao]s?|or|est?e)/[ao]s?|c/c?he|g/ue|f/ve|x/[cs]e|([lnst])/\1e|/ère)$"
)
_GLOSS = re.compile(r"[(（\[].*?[)）\]]")


class Observed(NamedTuple):
    """The ages in months between which children were observed. NaN where that is not known."""

    youngest: float = np.nan
    oldest: float = np.nan


class _Age(NamedTuple):
    months: float  # -inf before the months observed, inf after them, and NaN if missing
    bound: float = np.nan  # the end of those months that an infinite age lies beyond


class _Entry(NamedTuple):
    line: int
    text: str  # such as `chicken (food)` or `carro/coche`
    age: _Age
    is_noun: bool


@dataclass(frozen=True)
class Norms:
    """An age outside the months observed is -inf or inf: its rank is known, and its value not."""

    name: str
    from_wordbank: bool
    # Ages by word, for each language in the file. One that names none has the key "".
    languages: Mapping[str, Mapping[str, float]] = field(repr=False)
    observed: Mapping[str, Observed] = field(repr=False)  # by language
    notes: tuple[str, ...] = ()  # what was left out, and why

    def language_for(self, words: Iterable[str]) -> str:
        """Return the language whose norms have the most of these words."""
        wanted = set(map(normalised, words))
        return max(self.languages, key=lambda name: len(wanted & self.languages[name].keys()))

    def ages_of(self, words: Collection[str]) -> list[float]:
        """Return each word's age in that language, or NaN if the norms lack it."""
        ages = self.languages[self.language_for(words)]
        return [ages.get(normalised(word), np.nan) for word in words]

    def observed_for(self, words: Iterable[str]) -> Observed:
        return self.observed[self.language_for(words)]


def written_age(months: float, observed: Observed) -> float | str:
    """Write an age as a file of norms gives it: as a number, or as `before 16`."""
    if not np.isinf(months):
        return months
    return f"before {observed.youngest:g}" if months < 0 else f"after {observed.oldest:g}"


def _number(path: Path, line: int, cell: str) -> float:
    if (text := cell.strip().lower()) in _MISSING:
        return np.nan
    if not re.fullmatch(r"-?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d\d?)? ?%?", text, re.ASCII):
        raise MechgroundError(
            f"{path}, line {line}: {cell!r} is no number. Write one such as 18.5."
        )
    return float(text.replace(",", ".").rstrip("%")) / (100 if text.endswith("%") else 1)


def _given_age(path: Path, line: int, cell: str) -> _Age:
    if outside := _OUTSIDE.fullmatch(cell.strip().lower()):
        return _Age(-np.inf if outside[1] in ("before", "<") else np.inf, float(outside[2]))
    if ";" in cell and (ages := read_ages(cell)):
        return _Age(ages.youngest[0] + ages.youngest[1] / 31)
    return _Age(_number(path, line, cell))


def half_age(months: np.ndarray, shares: np.ndarray) -> float:
    """Fit a logistic curve and return the age at which it reaches one half, if it rises."""
    if not np.ptp(shares):
        return np.nan
    centre, weights = months.mean(), np.zeros(2)
    inputs = np.column_stack([np.ones(len(months)), months - centre])
    for _ in range(25):  # Newton's method
        fitted = special.expit(inputs @ weights)
        curvature = inputs.T * (fitted * (1 - fitted)) @ inputs + 1e-9 * np.eye(2)
        weights += np.linalg.solve(curvature, inputs.T @ (shares - fitted))
    return float(centre - weights[0] / weights[1]) if weights[1] > 1e-9 else np.nan


def _fitted_age(path: Path, line: int, row: Mapping[str, str]) -> _Age:
    cells = {int(m[1]): cell for name, cell in row.items() if (m := _MONTH.fullmatch(name))}
    if len(cells) < 3:
        raise MechgroundError(
            f"{path}: no column `age`, and no columns of months as in Wordbank's item data. "
            "Give it the header word,age."
        )
    shares = np.array([_number(path, line, cell) for cell in cells.values()])
    if (shares < 0).any() or (shares > 1).any():
        raise MechgroundError(f"{path}, line {line}: write shares of children from 0 to 1.")
    months, shares = np.array(list(cells), float)[~np.isnan(shares)], shares[~np.isnan(shares)]
    if len(months) < 3:
        return _Age(np.nan)
    age = half_age(months, shares)
    # A curve that is nearly flat crosses one half anywhere, even before birth.
    if age < months.min() or (np.isnan(age) and shares.min() > 0.5):
        return _Age(-np.inf, months.min())
    if age > months.max() or (np.isnan(age) and shares.max() < 0.5):
        return _Age(np.inf, months.max())
    return _Age(age)


def _spellings(text: str) -> list[str]:
    """`sofa, couch` and `inside/in` are two words, `bota/s` has a plural, `(food)` is a gloss."""
    spellings = []
    for alternative in re.split("[,;，；、]", _GLOSS.sub(" ", text)):
        first, *others = map(normalised, re.split("[/／]", alternative))
        endings = [part for part in others if _ENDING.search(f"{first}/{part}")]
        plurals = [first + ending for ending in endings if ending in ("s", "es")]
        spellings += [first, *(part for part in others if part not in endings), *plurals]
    return list(filter(None, spellings))


def _by_word(path: Path, entries: list[_Entry], senses: bool) -> dict[str, float]:
    """A word with several entries has the age of its earliest noun, or else of its earliest."""
    firsts: dict[str, _Entry] = {}
    for entry in entries:
        first = firsts.setdefault(normalised(entry.text), entry)
        if first.age.months != entry.age.months and not senses:
            raise MechgroundError(
                f"{path}: {entry.text!r} has two ages, on lines {first.line} and {entry.line}. "
                "Give each word one row."
            )
    ages: dict[str, float] = {}
    for entry in sorted(entries, key=lambda entry: (not entry.is_noun, entry.age.months)):
        for word in _spellings(entry.text):
            ages.setdefault(word, entry.age.months)
    return ages


def _observed(entries: list[_Entry]) -> Observed:
    """Return the widest span of months that the ages show to have been observed."""
    exact = [e.age.months for e in entries if np.isfinite(e.age.months)]
    known = exact + [e.age.bound for e in entries if np.isinf(e.age.months)]
    if len(known) == len(exact):
        return Observed()
    return Observed(float(min(known)), float(max(known)))


def _can_be_ranked(age: _Age, observed: Observed) -> bool:
    """An age such as `after 18` has no rank if other words were observed up to 30 months."""
    if np.isfinite(age.months):
        return True
    return age.bound == (observed.youngest if age.months < 0 else observed.oldest)


def _read_entries(path: Path) -> dict[str, list[_Entry]]:
    """Read the entries that have an age, grouped by language."""
    rows = read_table(path, ["word"], aliases=_ALIASES)
    if any(row.get("measure", "").strip().lower() == "produces" for _, row in rows):
        rows = [(n, row) for n, row in rows if row["measure"].strip().lower() == "produces"]
    entries = defaultdict(list)
    for line, row in rows:
        age = _given_age(path, line, row["age"]) if "age" in row else _fitted_age(path, line, row)
        kinds = {row.get(name, "").strip().lower() for name in ("category", "lexical_category")}
        if not np.isnan(age.months):
            entry = _Entry(line, row["word"].strip(), age, kinds.isdisjoint(_NO_NOUNS))
            entries[row.get("language", "").strip()].append(entry)
    return entries


def _of_language(
    path: Path, entries: dict[str, list[_Entry]], language: str
) -> dict[str, list[_Entry]]:
    if not any(entries):
        raise MechgroundError(f"{path} has no column `language`. Leave out --norms-language.")
    named = {n: found for n, found in entries.items() if n.lower() == language.strip().lower()}
    if not named:
        raise unknown(f"language in {path.name}", language, entries)
    return named


def _left_out(path: Path, entries: list[_Entry], reason: str) -> tuple[str, ...]:
    names = [f"{entry.text} (line {entry.line})" for entry in entries]
    return (f"In {path.name}, left out ages that {reason}: {listing(names)}.",) if names else ()


def load_norms(source: StrPath, language: str | None = None) -> Norms:
    """Load `wordbank`, or a table's file. `language` picks one of a file's languages."""
    shipped = isinstance(source, str) and source.strip().lower() == WORDBANK
    path = Path(__file__).with_name("wordbank.csv") if shipped else Path(source)
    if not path.is_file():
        raise MechgroundError(f"{path}: no such norms. Give a table's file, or `{WORDBANK}`.")
    entries = _read_entries(path)
    if language is not None and entries:
        entries = _of_language(path, entries, language)
    exported = not has_columns(path, ["word"])  # Wordbank calls its words definitions
    # With a row for each word and month, `age` is that month and no age of acquisition.
    senses = exported and (not has_columns(path, ["age"]) or has_columns(path, ["aoa"]))
    languages, observed, codes, unranked = {}, {}, [], []
    for name, found in entries.items():
        possible = [e for e in found if np.isinf(e.age.months) or 0 < e.age.months <= MAX_MONTHS]
        observed[name] = _observed(possible)
        ranked = [entry for entry in possible if _can_be_ranked(entry.age, observed[name])]
        codes += sorted(set(found) - set(possible))
        unranked += sorted(set(possible) - set(ranked))
        languages[name] = _by_word(path, ranked, senses)
    if not any(languages.values()):
        raise MechgroundError(f"{path}: no word has an age. Fill in at least one.")
    notes = _left_out(path, codes, "no child has, as codes for a missing value")
    notes += _left_out(path, unranked, "were observed over too few months to rank")
    name = "Wordbank" if shipped else path.name
    return Norms(name, shipped or exported, languages, observed, notes)
