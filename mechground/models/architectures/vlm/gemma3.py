"""Gemma 3: the picture is stretched to a square, and its tokens attend to each other both ways."""

import math
from collections.abc import Callable
from typing import Any

import torch

from mechground.models.architectures.vlm.family import Family, Tokens
from mechground.vision.boxes import Cells, grid_cells


def _masks(config: Any, tokens: Tokens, cells_of: Callable[[int], Cells]) -> dict[str, Any]:
    positions = torch.arange(tokens.shape[1], device=tokens.device)
    behind = positions[:, None] - positions  # how far each source lies before each destination
    # A picture's tokens have equally many words before them.
    words, patch = (tokens >= 0).cumsum(1), tokens < 0
    together = (words[:, :, None] == words[:, None]) & patch[:, :, None] & patch[:, None]
    full = ((behind >= 0) | together)[:, None]
    allowed = {"full_attention": full, "sliding_attention": full & (behind < config.sliding_window)}
    never = torch.finfo(torch.float32).min
    return {"attention_mask": {kind: torch.where(m, 0.0, never) for kind, m in allowed.items()}}


FAMILY = Family(
    lambda processor, size, inputs, n: grid_cells(math.isqrt(n), math.isqrt(n)),
    _masks,
    whole={"do_pan_and_scan": False},
)
