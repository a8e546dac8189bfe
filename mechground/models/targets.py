"""The forms in which a subject takes prompts and targets."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.models.engine.examples import Prompt

Target = str | Prompt


def is_integer(item: Any) -> bool:
    """Python counts True and False as 1 and 0, but nobody means them as a token or a position."""
    return isinstance(item, Integral) and not isinstance(item, bool)


def as_python(item: Any) -> Any:
    """Turn an array or a tensor into lists and numbers."""
    return item.tolist() if hasattr(item, "tolist") else item


def _is_list(item: Any) -> bool:
    return isinstance(item, Sequence) and not isinstance(item, str)


def as_ids(given: Any, what: str) -> Prompt:
    """Read token ids from a sequence, an array or a tensor. `what` names them in an error."""
    items = as_python(given)
    if not isinstance(items, Sequence) or not all(map(is_integer, items)):
        raise MechgroundError(f"{what} is text or a sequence of token ids, not {given!r:.60}.")
    return tuple(items)


def is_one_prompt(given: Any) -> bool:
    """Whether this is a single prompt rather than a list of prompts."""
    items = as_python(given)
    return not _is_list(items) or all(isinstance(item, Integral) for item in items)


def _target(given: Any) -> Target:
    if is_integer(given := as_python(given)):
        return (given,)
    if not (target := given if isinstance(given, str) else as_ids(given, "A target")):
        raise MechgroundError(f"The target {given!r} has no tokens.")
    return target


def read_targets(targets: Any, prompts: int) -> tuple[list[list[Target]], tuple[int, ...]]:
    """Each prompt's targets, and the shape of the result: (prompt,) or (prompt, target)."""
    if not _is_list(targets := as_python(targets)) or len(targets) != prompts:
        raise MechgroundError(
            f"Give a list with a target, or a list of targets, for each of the {prompts} prompts."
        )
    entries = [as_python(entry) for entry in targets]
    widths = {len(entry) if _is_list(entry) else None for entry in entries} or {None}
    if len(widths) > 1:
        raise MechgroundError(
            "Every prompt needs equally many targets. Give a target of several tokens as text, "
            "or inside a list: [[(5, 6)], [(7,)]]."
        )
    [width] = widths
    if width is None:
        return [[_target(entry)] for entry in entries], (prompts,)
    return [list(map(_target, entry)) for entry in entries], (prompts, width)
