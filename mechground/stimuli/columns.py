"""The optional columns of a file of stimuli: one spelling for each label, and no near misses."""

import difflib
from collections.abc import Collection, Mapping

from mechground.core.errors import MechgroundError
from mechground.corpus.tokens import words_of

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

Rows = list[tuple[int, dict[str, str]]]  # each with its line


def refuse_lookalikes(
    path: object, header: Collection[str], lookalikes: Mapping[str, Collection[str]]
) -> None:
    """A column that is taken for a control, and is only carried along, gives a wrong answer."""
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
                f"{path}, line {line}: 'condition' is empty, and other rows have one. Fill it in."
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
