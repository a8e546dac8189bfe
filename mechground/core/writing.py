"""How written text is put together, in scripts with spaces between words and in those without."""

import unicodedata

import regex

# Chinese and Japanese, with their own punctuation, put no space between words or sentences.
_NO_SPACES = r"\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\u30fc\uff00-\uffef"
# These put one between sentences only.
_NO_WORD_SPACES = rf"{_NO_SPACES}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}"
_SPACED_LETTER = rf"[\w--[{_NO_WORD_SPACES}]]"
_UNSPACED = regex.compile(f"[{_NO_SPACES}]")
_UNSPACED_WORD = regex.compile(f"[{_NO_WORD_SPACES}]")

Span = tuple[int, int]  # a first character, and the one after the last


def space_between(first: str, second: str) -> str:
    """One space, unless `first` ends in white space or the two are written without spaces."""
    if not first or not second or first[-1].isspace():
        return ""
    return "" if _UNSPACED.match(first[-1]) and _UNSPACED.match(second[0]) else " "


def joined(first: str, second: str) -> str:
    return first + space_between(first, second) + second


def is_unspaced(text: str) -> bool:
    """Whether it is in a script that does not show where a word ends."""
    return bool(_UNSPACED_WORD.search(text))


def occurrences(text: str, phrase: str) -> list[Span]:
    """Where `text` has `phrase` in any letter case, but not as a part of a longer word."""
    start = "" if is_unspaced(phrase[0]) else f"(?<!{_SPACED_LETTER})"
    end = "" if is_unspaced(phrase[-1]) else f"(?!{_SPACED_LETTER})"
    pattern = start + regex.escape(phrase) + end
    return [match.span() for match in regex.finditer(pattern, text, regex.IGNORECASE | regex.V1)]


def as_usually_typed(text: str) -> str:
    """A no-break space, or an accent that is stored apart from its letter, looks as usual. But a
    tokenizer gives it other tokens, which a model has seldom seen.
    """
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")
