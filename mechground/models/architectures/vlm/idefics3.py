"""Idefics3, as in SmolVLM: the picture is stretched to a square, after any tiles of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from mechground.models.architectures.vlm.family import Family
from mechground.vision.boxes import Cells, grid_cells

_SPLIT = {"do_image_splitting": True}


def _cells(processor: Any, size: tuple[int, int], inputs: Mapping[str, Tensor], n: int) -> Cells:
    side, tiles = math.isqrt(processor.image_seq_len), np.empty((0, 4))
    if n > processor.image_seq_len:
        cut = processor.image_processor(Image.new("RGB", size), return_row_col_info=True, **_SPLIT)
        tiles = grid_cells(cut["rows"][0][0], cut["cols"][0][0])
    return np.vstack([*(grid_cells(side, side, tile) for tile in tiles), grid_cells(side, side)])


FAMILY = Family(_cells, whole={"do_image_splitting": False}, split=_SPLIT)
