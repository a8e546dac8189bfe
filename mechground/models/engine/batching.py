"""Batches of equally long prompts, within a budget of tokens."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from mechground.core.devices import free_bytes
from mechground.core.errors import MechgroundError
from mechground.core.progress import log

T = TypeVar("T")

_MOST_TOKENS = {"cpu": 4096, "cuda": 32_768}  # Larger batches are no faster.


def token_budget(device: torch.device, floats_per_token: float) -> int:
    """The number of tokens that fill at most half of the free memory.

    It is a power of two, so that small changes in that memory leave the rounding of sums alone.
    """
    fitting = max(1, int(free_bytes(device) / 2 / (4 * floats_per_token)))
    return min(_MOST_TOKENS.get(device.type, _MOST_TOKENS["cpu"]), 1 << fitting.bit_length() - 1)


def in_batches(
    lengths: Sequence[int], work: Callable[[list[int]], T], budget_at: Callable[[int], int]
) -> Iterator[tuple[list[int], T]]:
    """Yield each batch's indices and their `work`. `budget_at` gives the tokens for a length.

    No batch is padded, and the budget halves if memory runs out all the same.
    """
    by_length: dict[int, list[int]] = {}
    for index, length in enumerate(lengths):
        by_length.setdefault(length, []).append(index)
    for length, indices in by_length.items():
        done, budget = 0, budget_at(max(1, length))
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
