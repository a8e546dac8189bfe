"""LLaVA: the picture may be padded to a square, and is then resized and cropped at its centre."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from mechground.models.architectures.vlm.family import Family
from mechground.vision.boxes import Cells, grid_cells

_ENCODERS = ("clip_vision_model", "siglip_vision_model")


def _cells(processor: Any, size: tuple[int, int], inputs: Mapping[str, Tensor], n: int) -> Cells:
    steps, picture = processor.image_processor, np.array(size)
    padded = hasattr(steps, "pad_to_square") and steps.do_pad
    canvas = resized = np.full(2, picture.max()) if padded else picture
    seen = np.array(inputs["pixel_values"].shape[-2:][::-1])
    if steps.do_resize and (edge := steps.size.get("shortest_edge")):
        resized = edge * canvas // canvas.min()
    elif steps.do_resize:
        resized = np.array([steps.size["width"], steps.size["height"]])
    corner = (resized - seen) // 2
    patch = processor.patch_size  # pixels that fill no whole patch are not read
    corners = np.array([corner, corner + seen // patch * patch]) * canvas / resized
    view = (corners - (canvas - picture) // 2) / picture
    return grid_cells(math.isqrt(n), math.isqrt(n), view.ravel())


def _refusal(config: Any) -> str | None:
    encoder = config.vision_config.model_type
    if encoder not in _ENCODERS:
        return f"LLaVA with the encoder {encoder}"
    with_class_token = config.vision_feature_select_strategy == "full"
    if with_class_token == (encoder == "clip_vision_model"):
        return "a LLaVA whose picture is not one token for each patch"
    return None


FAMILY = Family(_cells, refusal=_refusal)
