"""English nouns and their articles. A guessed form that is no word never occurs in a text."""

import re
from collections.abc import Iterable
from functools import lru_cache

# These name the places in a scene that a foil fills. `english_forms` gives the others.
WORD, ARTICLE = "word", "article"
ARTICLES = ("a", "an")

# No other common language has many of these words.
_ENGLISH = frozenset(
    {"the", "this", "that", "with", "you", "she", "what", "there", "where", "have", "are", "and"}
    | {"look", "see", "of", "it", "its", "your", "his", "found", "holds", "takes", "picks"}
)
_VOWEL_SOUND = re.compile(
    r"(?i:(?!eu|ewe|one\b|once|uni(?![nmd])|u[bfklrstv][aeiou]|u\b)[aeiou]|hour|hones|hono|heir)"
    r"|(?i:[fhlmnrsx]\b(?!'))|[FHLMNRSX][B-DF-HJ-NP-TV-Z]{1,2}[A-Z]?\b|8|1[18]\b"  # x-ray, MRI
)
_UNCHANGED_IN_PLURAL = re.compile(r"(sheep|fish|deer|craft|people|[^sui]s(?<!gas)(?<!lens))$")
_PLURAL_ENDINGS = (
    (r"(kni|wi|li)fe", r"\1ves"), (r"(lea|loa|thie|scar|hoo|[aeo]l)f", r"\1ves"),
    (r"([^aeiou])y", r"\1ies"), (r"(s|x|z|(?<!stoma)ch|sh|[mt]ato|hero)", r"\1es"),
    (r"(?<!hu)man", "men"),
)  # fmt: skip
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
    """Guess what `word` is the plural of. Very short guesses, as `to` for `toes`, are dropped."""
    endings = (("", "s"), ("", "es"), *_ENDINGS, *_RARE_ENDINGS, *_IRREGULAR.items())
    guesses = _with_endings(word, *((plural, singular) for singular, plural in endings))
    return {g for g in guesses if word in _noun_plurals(g) and (len(g) > 2 or g in _IRREGULAR)}


@lru_cache(maxsize=2**14)
def noun_forms(word: str) -> frozenset[str]:
    """Return the noun's singular, plurals and possessives, but not `cares` for `car`."""
    forms = {word, *_noun_plurals(word), *_singulars(word)}
    return frozenset(form + mark for form in forms for mark in ("", "'s"))


@lru_cache(maxsize=2**14)
def plural_of(noun: str) -> str:
    """Return the one usual plural. A noun that already looks plural stays as it is."""
    if _UNCHANGED_IN_PLURAL.search(noun) or noun.lower() in _IRREGULAR.values():
        return noun
    irregular = ((rf"\b({one[0]}){one[1:]}", rf"\1{many[1:]}") for one, many in _IRREGULAR.items())
    for ending, plural in (*irregular, *_PLURAL_ENDINGS):
        if (changed := re.sub(f"(?i){ending}$", plural, noun)) != noun:
            return changed
    return f"{noun}s"


def english_forms(noun: str) -> dict[str, str]:
    plural = plural_of(noun)
    owners = f"{plural}'" if plural.endswith("s") else f"{plural}'s"
    return {"plural": plural, "possessive": f"{noun}'s", "plural possessive": owners}


def english_form(noun: str, mention: str) -> str:
    """Return the key in `english_forms` of the form that `mention` is, or else WORD."""
    if mention.removesuffix("'s") in _noun_plurals(noun):
        return "plural possessive" if mention.endswith("'s") else "plural"
    return "possessive" if mention == f"{noun}'s" else WORD


def article_for(phrase: str) -> str:
    return "an" if _VOWEL_SOUND.match(phrase) else "a"


def mostly_english(texts: Iterable[Iterable[str]]) -> bool:
    """Tell whether at least half of the texts, each given as its words, look English."""
    found = [not _ENGLISH.isdisjoint(words) for words in texts]
    return 2 * sum(found) >= len(found)


def word_forms(word: str) -> set[str]:
    """Return the noun's forms, those in -ed and -ing, and diminutives such as `doggie`."""
    roots = {word, word.removesuffix("s"), *(k for k, v in _IRREGULAR.items() if v == word)}
    if word.endswith(("ses", "xes", "ches", "shes", "oes")):
        roots.add(word.removesuffix("es"))
    forms = set(roots)
    for root in filter(None, roots):
        stems = {root, root + root[-1], root.removesuffix("e")}
        forms |= {stem + ending for stem in stems for ending in ("ed", "ing", "y", "ie", "ies")}
        forms |= plurals(root) | _with_endings(root, ("y", "ied"), ("y", "ie"), ("ie", "y"))
    return {form + mark for form in forms for mark in ("", "'s", "'")}
