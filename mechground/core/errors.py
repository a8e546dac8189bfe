"""The errors that mechground raises on purpose."""

import difflib
import re
import warnings
from collections.abc import Iterable

_LONGEST_CAUSE = 300  # characters


class MechgroundError(Exception):
    """Bad input or an impossible request. The message names the cause and the remedy."""


class NotApplicable(MechgroundError):
    """A probe needs something that this model or these stimuli lack. A sweep skips it."""


class Conflict(MechgroundError):
    """What is asked contradicts what a folder already holds. A whole study stops at it."""


class ProbeWarning(UserWarning):
    """A probe left something out. A sweep stores the message with the result and shows it."""


def note(message: str) -> None:
    warnings.warn(message, ProbeWarning, stacklevel=2)


def unknown(what: str, name: str, choices: Iterable[str]) -> MechgroundError:
    """The error for a misspelt name, with the nearest choice or else all of them."""
    choices = list(choices)
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
    return MechgroundError(f"Unknown {what} {name!r}. {hint}")


def is_out_of_memory(error: BaseException) -> bool:
    """For Python, NumPy and torch on any device. On the CPU, torch raises a bare RuntimeError."""
    causes = r"(can't|cannot) allocate memory|not enough memory|out of memory|bad.alloc"
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, RuntimeError | OSError) and bool(re.search(causes, str(error), re.I)))
    )


def first_line(error: BaseException) -> str:
    """A library's message up to the first line that ends a sentence, and never half a sentence."""
    text = " ".join(re.split(r"(?<=[.!?])[ \t]*\n|\n\n", str(error).strip())[0].split())
    if len(text) > _LONGEST_CAUSE:
        whole = re.match(r".*[.!?](?= )", text[:_LONGEST_CAUSE])
        text = whole[0] if whole else f"{text[:_LONGEST_CAUSE]}…"
    return text or type(error).__name__
