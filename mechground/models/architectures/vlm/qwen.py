"""Qwen2-VL and Qwen2.5-VL: a picture keeps its shape, and a position has a time, row and column."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Qwen2Config, Qwen2VLProcessor

from mechground.models.architectures.vlm.family import Family, Tokens
from mechground.vision.boxes import Cells, grid_cells

# About 1,000 tokens. A phone's photo would be 15,000, and saliency grows with their square.
_MOST_PIXELS = 1024 * 28 * 28


class _WithoutVideo(Qwen2VLProcessor):
    """The processor loads the parts that `__init__` names. The one for video needs torchvision."""

    def __init__(
        self, image_processor: Any, tokenizer: Any, chat_template: Any = None, **rest: Any
    ) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)


def _cells(processor: Any, size: tuple[int, int], inputs: Mapping[str, Tensor], n: int) -> Cells:
    merged = inputs["image_grid_thw"][0, 1:] // processor.image_processor.merge_size
    return grid_cells(*merged.tolist())


def _places(prompt: list[int], cells_of: Callable[[int], Cells]) -> np.ndarray:
    """Give each position a time, row and column. A run starts after the largest number so far."""
    parts, start = [], 0
    for is_picture, run in groupby(prompt, lambda token: token < 0):
        ids = list(run)
        steps = np.tile(np.arange(len(ids)), (3, 1))
        if is_picture:
            columns = len(np.unique(cells_of(ids[0])[:, 0]))
            steps = np.stack([0 * steps[0], *np.divmod(steps[0], columns)])
        parts.append(start + steps)
        start = parts[-1].max() + 1
    return np.hstack(parts)


def _positions(config: Any, tokens: Tokens, cells_of: Callable[[int], Cells]) -> dict[str, Any]:
    places = np.stack([_places(prompt, cells_of) for prompt in tokens.tolist()], axis=1)
    return {"position_ids": torch.from_numpy(places).to(tokens.device)}


def _as_qwen2(config: Any) -> Qwen2Config:
    """The layers are Qwen2's. The rotation is left to the model's own module."""
    sizes = ("vocab_size", "hidden_size", "intermediate_size", "max_position_embeddings")
    counts = ("num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    kept = (*sizes, *counts, "hidden_act", "rms_norm_eps")
    return Qwen2Config(**{name: getattr(config, name) for name in kept})


FAMILY = Family(_cells, _positions, _WithoutVideo, text_config=_as_qwen2, most_pixels=_MOST_PIXELS)
