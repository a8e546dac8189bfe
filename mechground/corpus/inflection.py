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
# Further endings of a singular and its plural. The last three are French.
_RARE_ENDINGS = (
    ("louse", "lice"), ("die", "dice"), ("tus", "ti"), ("pus", "pi"), ("z", "zzes"),
    ("us", "usses"), ("au", "aux"), ("eu", "eux"), ("al", "aux"),
)  # fmt: skip
_ENDINGS = (("y", "ies"), ("f", "ves"), ("fe", "ves"), ("man", "men"))


def _with_endings(word: str, *changes: tuple[str, str]) -> set[str]:
    return {word.removesuffix(old) + new for old, new in changes if word.endswith(old)}


def plurals(word: str) -> set[str]:
    changed = _with_endings(word, *_ENDINGS)
    return {f"{word}s", f"{word}es", _IRREGULAR.get(word, f"{word}s"), *changed}


def _noun_plurals(word: str) -> set[str]:
    forms = plurals(word) | _with_endings(word, *_IRREGULAR.items(), *_RARE_ENDINGS)
    return forms if word.endswith(("s", "x", "z", "ch", "sh", "o")) else forms - {f"{word}es"}


def _singulars(word: str) -> set[str]:
    """What `word` may be the plural of. The shortest are chance, as `to` is for `toes`."""
    endings = (("", "s"), ("", "es"), *_ENDINGS, *_RARE_ENDINGS, *_IRREGULAR.items())
    guesses = _with_endings(word, *((plural, singular) for singular, plural in endings))
    return {g for g in guesses if word in _noun_plurals(g) and (len(g) > 2 or g in _IRREGULAR)}


@lru_cache(maxsize=2**14)
def noun_forms(word: str) -> frozenset[str]:
    """The noun's singular, plurals and possessives, and no other word: `cares` is not `car`."""
    forms = {word, *_noun_plurals(word), *_singulars(word)}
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
