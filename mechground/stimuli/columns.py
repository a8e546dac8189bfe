"""What all tables of stimuli share: missing values, one spelling for a label, no near misses."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mechground.core.errors import MechgroundError
from mechground.core.spreadsheets import TABLE_NAME, read_rows
from mechground.corpus.tokens import words_of

if TYPE_CHECKING:
    import pandas as pd

MAX_CONTEXTS = 100_000
MAX_CONDITIONS = 50
CONDITION_LOOKALIKES = ("cond", "treatment", "manipulation")
_LOOKALIKES = {
    "mismatch": (
        *("foil", "foils", "distractor", "distractors", "control", "counterfactual"),
        *("corrupt", "corrupted", "mismatch_environment", "mismatch_scene", "foil_environment"),
    ),
    "condition": CONDITION_LOOKALIKES,
    "referent": ("ground",),
}
_HOLDS = {
    "mismatch": "A row's own mismatching scene goes, whole, in a column named mismatch.",
    "condition": "A row's condition goes in a column named condition.",
    "referent": "The words that stand for the thing go in a column named referent.",
    "ground": "The words that stand for the thing go in a column named ground.",
}

# R, Excel, pandas and databases write these for an empty cell. `na` and `nan` are words.
_MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "NULL"])
_QUOTING_COLUMNS = ("referent", "ground", "answer", "foil")  # these may quote the row's prompt
STIMULI_COLUMNS = (
    "environment", "utterance", "mismatch", "referent", "category", "condition", "forms", "speaker",
    "match",
)  # fmt: skip

Rows = list[tuple[int, dict[str, str]]]  # each with its line


@contextmanager
def located(path: object, line: object) -> Iterator[None]:
    """Turn a ValueError about one row into an error that names its file and line."""
    try:
        yield
    except ValueError as error:
        raise MechgroundError(f"{path}, line {line}: {error}.") from None


def _is_missing(row: Mapping[str, str], name: str) -> bool:
    """`NA` is itself meant in the column `word`, and where it quotes the row's prompt."""
    cell = row[name] if name in ("answer", "foil") else row[name].strip()
    if cell not in _MISSING or name == "word":
        return False
    prompts = " ".join(row.get(column, "") for column in ("environment", "clean", "corrupt"))
    return not (name in _QUOTING_COLUMNS and re.search(rf"(?<!\w){cell}(?!\w)", prompts))


def read_table(
    source: "Path | pd.DataFrame",
    columns: Sequence[str],
    filled: Sequence[str] | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    most_rows: int = MAX_CONTEXTS,
    interpreted: Collection[str] | None = None,
) -> Rows:
    """Read as `read_rows` does, but take `NA` and its like for an empty cell.

    If `interpreted` is given, the other columns are labels and stay as they are written.
    """
    path, rows = source if isinstance(source, Path) else TABLE_NAME, []
    for line, row in read_rows(source, columns, filled, aliases=aliases, most_rows=most_rows):
        if len(row) > 1 and {cell.strip() for cell in row.values()} <= _MISSING:
            continue
        missing = [name for name in interpreted or row if name in row and _is_missing(row, name)]
        if needed := [name for name in missing if name in (columns if filled is None else filled)]:
            raise MechgroundError(
                f"{path}, line {line}: {needed[0]!r} is {row[needed[0]].strip()}, which stands "
                "for an empty cell. Fill it in or remove the row."
            )
        rows.append((line, row | dict.fromkeys(missing, "")))
    if not rows:
        raise MechgroundError(f"{path}: no rows under the header. Add at least one.")
    return rows


def refuse_lookalikes(
    path: object, header: Collection[str], lookalikes: Mapping[str, Collection[str]]
) -> None:
    """Refuse a column that looks like one of ours, since it would silently be only a label."""
    for name, others in lookalikes.items():
        misspelt = difflib.get_close_matches(name, header, cutoff=0.85)
        if name not in header and (found := [*(c for c in header if c in others), *misspelt]):
            raise MechgroundError(
                f"{path}: the column {found[0]!r} would change nothing. {_HOLDS[name]} If it is "
                f"only a label, give it another name, such as {found[0]}_label."
            )


def unify_conditions(path: object, rows: Rows) -> None:
    """`Plain` becomes `plain` if that came first."""
    if not any(row.get("condition", "").strip() for _, row in rows):
        return
    spellings: dict[str, str] = {}
    for line, row in rows:
        if not (name := " ".join(row["condition"].split())):
            raise MechgroundError(
                f"{path}, line {line}: 'condition' is empty or NA, and others are not. Fill it in."
            )
        row["condition"] = spellings.setdefault(name.casefold(), name)
    if len(spellings) > MAX_CONDITIONS:
        raise MechgroundError(
            f"{path}: {len(spellings):,} conditions are more than the limit of {MAX_CONDITIONS}. "
            "If the column is only a label, give it another name."
        )


def _unify_categories(path: object, rows: Rows) -> None:
    """`Toy.` becomes `toy` if that came first. A word may have only one category."""
    spellings: dict[str, str] = {}
    firsts: dict[str, tuple[int, str]] = {}
    for line, row in rows:
        if cell := row.get("category", "").strip():
            row["category"] = spellings.setdefault(" ".join(words_of(cell)) or cell, cell)
            word = " ".join(words_of(row["word"]))
            first, category = firsts.setdefault(word, (line, row["category"]))
            if category != row["category"]:
                raise MechgroundError(
                    f"{path}: {word!r} has the category {category!r} on line {first} and {cell!r} "
                    f"on line {line}. Give each word one category."
                )


def tidy_labels(path: object, rows: Rows) -> None:
    refuse_lookalikes(path, list(rows[0][1]), _LOOKALIKES)
    unify_conditions(path, rows)
    _unify_categories(path, rows)
