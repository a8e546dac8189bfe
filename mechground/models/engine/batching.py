"""Batches of prompts, within a budget of tokens."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch

from mechground.core.devices import free_bytes
from mechground.core.errors import MechgroundError
from mechground.core.progress import log

T = TypeVar("T")

_MOST_TOKENS = {"cpu": 4096, "cuda": 32_768}  # Larger batches are no faster.


def token_budget(device: torch.device, floats_per_token: float, most: int = 0) -> int:
    """The number of tokens that fill at most half of the free memory, up to `most` on a CPU.

    It is a power of two, so that small changes in that memory leave the rounding of sums alone.
    """
    fitting = int(free_bytes(device) / 2 / (4 * floats_per_token))
    most = max(most, _MOST_TOKENS.get(device.type, _MOST_TOKENS["cpu"]))
    return 1 << max(1, min(fitting, most)).bit_length() - 1


def in_batches(
    lengths: Sequence[int],
    work: Callable[[list[int]], T],
    budget_at: Callable[[int], int],
    padded: bool = False,
) -> Iterator[tuple[list[int], T]]:
    """Yield each batch's indices and their `work`. `budget_at` gives the tokens for a length.

    A batch has rows of one length, or if `padded`, consecutive rows that each count as the longest.
    The budget halves if memory runs out all the same.
    """
    groups: dict[int, list[int]] = {}
    for index, length in enumerate(lengths):
        groups.setdefault(0 if padded else length, []).append(index)
    for indices in groups.values():
        sizes = np.maximum(1, [lengths[index] for index in indices])
        done, budget = 0, budget_at(int(sizes.max()))
        while done < len(indices):
            longest = np.maximum.accumulate(sizes[done : done + budget])
            tokens = longest * np.arange(1, len(longest) + 1)
            rows = indices[done : done + max(1, int((tokens <= budget).sum()))]
            try:
                result = work(rows)
            except torch.OutOfMemoryError:
                if len(rows) == 1:
                    raise MechgroundError(
                        "The device has too little memory for one prompt. Use --device cpu."
                    ) from None
                budget = int(tokens[len(rows) // 2 - 1])
                log.debug("out of memory; trying %d prompts at a time", len(rows) // 2)
                continue
            done += len(rows)
            yield rows, result
