"""How words and tokens are spelled. Every reader and the stimuli share these rules."""

import unicodedata
from typing import Literal

import numpy as np
import regex
from numpy.typing import NDArray

Stream = Literal["ENV", "LAN"]

PAD, UNK, EOS = "<pad>", "<unk>", "<eos>"
SPECIAL_TOKENS = (PAD, UNK, EOS)

# Soft hyphens, zero-width spaces and joiners, and marks of direction are no part of a spelling.
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_TYPOGRAPHY = str.maketrans("’‘ʼ´`׳‐‑־", "''''''---")
_SPELLING = _TYPOGRAPHY | str.maketrans("İ", "i", _INVISIBLE)

_LETTERS = rf"[\p{{L}}\p{{Nd}}][\p{{L}}\p{{M}}\p{{Nd}}{_INVISIBLE}]*"
_JOINER = r"['-]|(?<=l)·(?=l)"  # Catalan writes pel·lícula
# French, Italian and Catalan. One comes before a vowel or h, so `c'mon` and `d'you` are none.
# It may also stand alone, as in `l' avion`, unless the apostrophe closes a quotation.
_ELIDED = r"(?:[cdjlmnst]|(?:jus|lors|puis|quoi)?qu|un|quest|(?:a|da|de|ne|que|su)ll)'"
_ELISION = (
    rf"{_ELIDED}(?=[aeiouhàáâäèéêëìíîïòóôöùúûüæœ]|y\b|yeux)|(?<!'){_ELIDED}(?![\p{{L}}\p{{Nd}}])"
)
_WORD = regex.compile(rf"{_ELISION}|{_LETTERS}(?:(?:{_JOINER}){_LETTERS})*")
_WORD_IN_ANY_CASE = regex.compile(_WORD.pattern, regex.IGNORECASE)


def _spelled(text: str) -> str:
    lower = text.translate(_SPELLING).lower().replace("i\u0307", "i")
    return unicodedata.normalize("NFC", lower)


def words_of(text: str) -> list[str]:
    """Split text into lower-case words. `don't` and `uh-oh` stay whole, and `l'eau` is two."""
    return _WORD.findall(_spelled(text))


def normalised(text: str) -> str:
    """Spell text so that letter case, punctuation and spacing make no difference."""
    return " ".join(words_of(text))


def word_spans(text: str) -> list[tuple[str, int, int]]:
    """Return each of `words_of(text)` with its start and end in `text`."""
    matches = _WORD_IN_ANY_CASE.finditer(text.translate(_TYPOGRAPHY))
    return [(_spelled(match[0]), match.start(), match.end()) for match in matches]


def word_token(word: str, stream: Stream) -> str:
    return f"{word}:<{stream}>"


def speaker_token(speaker: str) -> str:
    return f"<{speaker}>"


def patch_ids(picture: int, patches: int) -> range:
    """Return the token ids of a picture. Patch p of picture n is −1 − (n × patches + p)."""
    return range(-1 - picture * patches, -1 - (picture + 1) * patches, -1)


def picture_and_patch(ids: NDArray[np.integer], patches: int) -> tuple[NDArray, NDArray]:
    """Return the picture and the patch of each id that `patch_ids` gave."""
    return np.divmod(-1 - ids, patches)


def stream_of(token: str) -> Stream | None:
    """Return the token's stream, or None for a speaker or a special token."""
    if token.endswith(":<ENV>"):
        return "ENV"
    return "LAN" if token.endswith(":<LAN>") else None
