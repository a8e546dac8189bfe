"""Checks on what users type and save, each with one clear message. None imports torch."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from mechground.core.errors import MechgroundError

_LONGEST_VALUE = 80  # characters of a wrong value that a message repeats


@contextmanager
def explained(where: str | Callable[[str], str], remedy: str = "") -> Iterator[None]:
    """Turn pydantic's error in the block into "WHERE: key = value. Cause. REMEDY".

    `where` names the file or flag. It may be a function of the dotted key at fault, which is
    empty when several keys contradict each other.
    """
    from pydantic import ValidationError  # slow to import

    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        # Beside keys, pydantic's location holds list indices and the members of a union.
        members = r"(constrained-)?(int|float|str|bool)|.*\[.*"
        key = ".".join(
            p for p in fault["loc"] if isinstance(p, str) and not re.fullmatch(members, p)
        )
        cause, value = fault["msg"].removeprefix("Value error, "), repr(fault["input"])
        if fault["type"] == "missing":
            cause = f"the key {key!r} is missing"
        elif key:
            shown = value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}…"
            cause = f"{key} = {shown}. {cause}"
        place = where if isinstance(where, str) else where(key)
        raise MechgroundError(f"{place}: {cause}. {remedy}".strip()) from None


def built_in_name(given: object, names: Iterable[str]) -> str | None:
    """The one of `names` that `given` spells in any letter case, or else None."""
    spelt = str(given).strip().lower() if isinstance(given, str | os.PathLike) else None
    return next((name for name in names if name.lower() == spelt), None)


def check_device(name: str) -> None:
    """Refuse what is no device's name. `choose_device` also asks whether this machine has it."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]{0,2}))?", str(name)):
        raise MechgroundError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")


def names_in(given: str | Iterable[str]) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given
    return [name.strip() for name in names if name.strip()]
