"""Heads as users write them: 10.0 or L10H0 is head 0 of layer 10."""

import re
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from mechground.core.errors import MechgroundError

Head = tuple[int, int]
_HEAD = re.compile(r"(\d{1,6})\.(\d{1,6})|L(\d{1,6})\.?H(\d{1,6})", re.IGNORECASE)


def written_names(given: Any) -> list[str]:
    """From text with commas or spaces, a (layer, head) tuple, or a list of those."""
    if isinstance(given, str):
        return re.findall(r"[^\s,;]+", given)
    if isinstance(given, tuple) and [isinstance(n, Integral) for n in given] == [True, True]:
        return [f"{given[0]}.{given[1]}"]
    if not isinstance(given, Iterable) or isinstance(given, bytes):
        # As numbers, head 1.1 and head 1.10 would be one.
        raise MechgroundError(f'Write a head as text, such as "10.0", and not as {given!r:.40}.')
    return [name for part in given for name in written_names(part)]


def as_head(name: str) -> Head | None:
    if not (found := _HEAD.fullmatch(name)):
        return None
    layer, head = (int(number) for number in found.groups() if number is not None)
    return layer, head


def read_heads(given: Any) -> tuple[Head, ...]:
    """Each head once, in the order given."""
    heads = []
    for name in written_names(given):
        if (head := as_head(name)) is None:
            raise MechgroundError(f"{name!r:.40} is no head. Write layer.head, as in 10.0,11.3.")
        heads.append(head)
    if not heads:
        raise MechgroundError("Name at least one head, as in 10.0,11.3.")
    return tuple(dict.fromkeys(heads))


def dotted(heads: Iterable[Head]) -> str:
    """As a table holds a set of heads."""
    return " ".join(f"{layer}.{head}" for layer, head in heads)
