"""Batches of equally long prompts, within a budget of tokens."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from mechground.core.errors import MechgroundError
from mechground.core.progress import log

T = TypeVar("T")


def in_batches(
    lengths: Sequence[int], work: Callable[[list[int]], T], budget: int
) -> Iterator[tuple[list[int], T]]:
    """Indices and their `work`. No batch is padded, and the budget halves if memory runs out."""
    by_length: dict[int, list[int]] = {}
    for index, length in enumerate(lengths):
        by_length.setdefault(length, []).append(index)
    for length, indices in by_length.items():
        done = 0
        while done < len(indices):
            rows = indices[done : done + max(1, budget // max(1, length))]
            try:
                result = work(rows)
            except torch.OutOfMemoryError:
                if len(rows) == 1:
                    raise MechgroundError(
                        "The device has too little memory for one prompt. Use --device cpu."
                    ) from None
                budget = len(rows) // 2 * length
                log.debug("out of memory; trying %d prompts at a time", len(rows) // 2)
                continue
            done += len(rows)
            yield rows, result
