"""The forms in which `Subject.surprisal_bits` takes its targets."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError

Ids = tuple[int, ...]


class Targets(NamedTuple):
    shape: tuple[int, ...]  # of the result: (prompt,) or (prompt, target)
    first: NDArray[np.int64]  # prompt, target: the first token of each
    longer: dict[tuple[int, int], Ids]  # by (prompt, target), those of several tokens


def as_ids(given: Any, what: str) -> Ids:
    """From a sequence, an array or a tensor of integers."""
    items = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(items, Sequence) or not all(isinstance(i, Integral) for i in items):
        raise MechgroundError(f"{what} is text or a sequence of token ids, not {given!r:.60}.")
    return tuple(items)


def read_targets(targets: Any, prompts: int, spell: Callable[[int, str], Ids]) -> Targets:
    """Each prompt has one target, or a list of them. `spell` encodes text after the nth prompt."""

    def plain(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else item

    def is_list(item: Any) -> bool:
        return isinstance(item, Sequence) and not isinstance(item, str)

    if not is_list(targets := plain(targets)) or len(targets) != prompts:
        raise MechgroundError(
            f"Give a list with a target, or a list of targets, for each of the {prompts} prompts."
        )
    entries = [plain(entry) for entry in targets]
    widths = {len(entry) if is_list(entry) else None for entry in entries} or {None}
    if len(widths) > 1:
        raise MechgroundError(
            "Every prompt needs equally many targets. Give a target of several tokens as text, "
            "or inside a list: [[(5, 6)], [(7,)]]."
        )
    [width] = widths
    first, longer = np.empty((prompts, 1 if width is None else width), np.int64), {}
    for row, entry in enumerate(entries):
        for column, target in enumerate([entry] if width is None else entry):
            if isinstance(target := plain(target), int):
                first[row, column] = target
                continue
            ids = spell(row, target) if isinstance(target, str) else as_ids(target, "A target")
            if not ids:
                raise MechgroundError(f"The target {target!r} has no tokens.")
            first[row, column] = ids[0]
            if len(ids) > 1:
                longer[row, column] = ids
    return Targets((prompts,) if width is None else first.shape, first, longer)
