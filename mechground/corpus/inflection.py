"""The forms of an English noun. A form that is no word never occurs, so it does no harm."""

from functools import lru_cache

_IRREGULAR = {
    "child": "children",
    "foot": "feet",
    "goose": "geese",
    "mouse": "mice",
    "ox": "oxen",
    "person": "people",
    "tooth": "teeth",
}


def _with_endings(word: str, *changes: tuple[str, str]) -> set[str]:
    return {word.removesuffix(old) + new for old, new in changes if word.endswith(old)}


def plurals(word: str) -> set[str]:
    changed = _with_endings(word, ("y", "ies"), ("f", "ves"), ("fe", "ves"), ("man", "men"))
    return {f"{word}s", f"{word}es", _IRREGULAR.get(word, f"{word}s"), *changed}


@lru_cache(maxsize=2**14)
def noun_forms(word: str) -> frozenset[str]:
    """The noun, its plurals and their possessives, and no other word: `cares` is not `car`."""
    forms = {word, *plurals(word), *_with_endings(word, ("au", "aux"), ("eu", "eux"))}
    if not word.endswith(("s", "x", "z", "ch", "sh", "o")):
        forms.remove(f"{word}es")
    return frozenset(form + mark for form in forms for mark in ("", "'s"))


def word_forms(word: str) -> set[str]:
    """Singular, plurals, possessives, -ed and -ing, and diminutives such as `doggie`."""
    roots = {word, word.removesuffix("s"), *(k for k, v in _IRREGULAR.items() if v == word)}
    if word.endswith(("ses", "xes", "ches", "shes", "oes")):
        roots.add(word.removesuffix("es"))
    forms = set(roots)
    for root in filter(None, roots):
        stems = {root, root + root[-1], root.removesuffix("e")}
        forms |= {stem + ending for stem in stems for ending in ("ed", "ing", "y", "ie", "ies")}
        forms |= plurals(root) | _with_endings(root, ("y", "ied"), ("y", "ie"), ("ie", "y"))
    return {form + mark for form in forms for mark in ("", "'s", "'")}
