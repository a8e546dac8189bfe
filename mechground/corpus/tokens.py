"""How words and tokens are spelled. Every reader and the stimuli share these rules."""

import unicodedata
from typing import Literal

import numpy as np
import regex
from numpy.typing import NDArray

Stream = Literal["ENV", "LAN"]

PAD, UNK, EOS = "<pad>", "<unk>", "<eos>"
SPECIAL_TOKENS = (PAD, UNK, EOS)

_LETTERS = r"[\p{L}\p{Nd}][\p{L}\p{M}\p{Nd}]*"
_WORD = regex.compile(rf"{_LETTERS}(?:['-]{_LETTERS})*")
_TYPOGRAPHY = str.maketrans("’‘ʼ´`‐‑", "'''''--", "\u00ad\u200b\ufeff")


def words_of(text: str) -> list[str]:
    """Lower-case words without punctuation. `don't` and `uh-oh` stay whole."""
    return _WORD.findall(unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY).lower()))


def word_token(word: str, stream: Stream) -> str:
    return f"{word}:<{stream}>"


def speaker_token(speaker: str) -> str:
    return f"<{speaker}>"


def patch_ids(picture: int, patches: int) -> range:
    """The token ids of a picture: patch p of picture n is −1 − (n × patches + p)."""
    return range(-1 - picture * patches, -1 - (picture + 1) * patches, -1)


def picture_and_patch(ids: NDArray[np.integer], patches: int) -> tuple[NDArray, NDArray]:
    """The inverse of `patch_ids`."""
    return np.divmod(-1 - ids, patches)


def stream_of(token: str) -> Stream | None:
    """None for speakers and special tokens."""
    if token.endswith(":<ENV>"):
        return "ENV"
    return "LAN" if token.endswith(":<LAN>") else None
