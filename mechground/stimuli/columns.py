"""What all tables of stimuli share: missing values, one spelling for a label, no near misses."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from mechground.core.errors import MechgroundError
from mechground.core.spreadsheets import read_rows
from mechground.corpus.tokens import normalised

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
    "foil": "The answer's rival goes in a column named foil.",
}

# R, Excel, pandas and databases write these for an empty cell. `na` and `nan` are words.
_MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "NULL"])
_QUOTING_COLUMNS = {"referent", "ground", "answer", "foil"}  # these may quote the row's prompt
_LISTS = ("answers.", "foils.", "forms.")

Rows = list[tuple[int, dict[str, str]]]  # each with its line


@contextmanager
def located(path: object, line: object) -> Iterator[None]:
    """Turn a ValueError about one row into an error that names its file and line."""
    try:
        yield
    except ValueError as error:
        raise MechgroundError(f"{path}, line {line}: {error}.") from None


def _with_lists_joined(row: dict[str, str]) -> dict[str, str]:
    """Write a JSON list as a spreadsheet's cell would hold it, in the columns that take several."""
    joined = {name: cell for name, cell in row.items() if not name.startswith(_LISTS)}
    for name, cell in row.items():
        if name.startswith(_LISTS):
            column = name.partition(".")[0]
            joined[column] = "|".join(filter(None, [joined.get(column), cell]))
    return joined


def without_missing(row: dict[str, str], columns: Collection[str] = ()) -> dict[str, str]:
    """Empty the cells that say `NA` or the like, in `columns` or else in all of them.

    `NA` is itself meant in the column `word`, and where it quotes the row's prompt.
    """
    row = _with_lists_joined(row)
    cells = {
        name: cell if name in ("answer", "foil") else cell.strip() for name, cell in row.items()
    }
    if len(row) > 1 and _MISSING.issuperset(cells.values()):
        return {}
    missing = {name for name in columns or row if cells.get(name) in _MISSING} - {"word"}
    prompts = " ".join(row.get(name, "") for name in ("environment", "clean", "corrupt"))
    quoted = {n for n in missing & _QUOTING_COLUMNS if re.search(rf"\b{cells[n]}\b", prompts)}
    return row | dict.fromkeys(missing - quoted, "")


read_table = partial(read_rows, most_rows=MAX_CONTEXTS, tidy=without_missing)


def refuse_lookalikes(
    path: object, header: Collection[str], lookalikes: Mapping[str, Collection[str]]
) -> None:
    """Refuse a column that looks like one of ours, since it would silently be only a label."""
    for name, others in lookalikes.items():
        misspelt = difflib.get_close_matches(name, header, cutoff=0.85)
        if name not in header and (found := [*(c for c in header if c in others), *misspelt]):
            raise MechgroundError(
                f"{path}: the column {found[0]!r} would change nothing. {_HOLDS[name]} Give "
                f"--columns {name}={found[0]}. If it is only a label, give it another name, as in "
                f"--columns {found[0]}_label={found[0]}."
            )


def unify_conditions(path: object, rows: Rows) -> None:
    """Spell each condition as its first row does, so that `Plain` and `plain` are one."""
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
    """Spell each category as its first row does, and refuse a word that has two."""
    spellings: dict[str, str] = {}
    firsts: dict[str, tuple[int, str]] = {}
    for line, row in rows:
        if cell := row.get("category", "").strip():
            row["category"] = spellings.setdefault(normalised(cell) or cell, cell)
            word = normalised(row["word"])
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
