"""What the file of a family of vision-language models declares, as its `FAMILY`."""

import math
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

import torch
import transformers
from jaxtyping import Int
from PIL import Image
from torch import Tensor
from transformers import PreTrainedModel

from mechground.models.architectures.registry import VISION_LANGUAGE
from mechground.vision.boxes import Cells

Tokens = Int[Tensor, "batch pos"]


class Family(NamedTuple):
    # Gives the area that each of a picture's tokens covers, from the processor, the picture's width
    # and height, the processor's output for it, and the number of its tokens.
    cells: Callable[[Any, tuple[int, int], Mapping[str, Tensor], int], Cells]
    # Gives the language model's masks or positions, if a picture's tokens are not treated as words
    # are, from the text config, the batch, and a function from a token id to its picture's cells.
    arguments: Callable[[Any, Tokens, Callable[[int], Cells]], dict[str, Any]] | None = None
    processor: Any = transformers.AutoProcessor
    whole: Mapping[str, Any] = {}  # the processor's options that leave a picture in one piece
    split: Mapping[str, Any] | None = None  # those that cut it into tiles, if `cells` can follow
    text_config: Callable[[Any], Any] = lambda config: config  # for a plain causal model
    refusal: Callable[[Any], str | None] = lambda config: None  # of a variant that does not work
    most_pixels: int | None = None  # a limit, if a larger picture gets more tokens

    def within_limit(self, picture: Image.Image) -> Image.Image:
        if self.most_pixels is None or math.prod(picture.size) <= self.most_pixels:
            return picture
        scale = math.sqrt(self.most_pixels / math.prod(picture.size))
        width, height = (max(1, int(side * scale)) for side in picture.size)
        return picture.resize((width, height), Image.Resampling.BICUBIC)


def family_of(config: Any) -> Family | None:
    if config.model_type not in VISION_LANGUAGE:
        return None
    _, file = VISION_LANGUAGE[config.model_type]
    return import_module(f"mechground.models.architectures.vlm.{file}").FAMILY


def language_model(whole: PreTrainedModel, family: Family) -> PreTrainedModel:
    """Return a plain causal model that is made of `whole`'s own modules."""
    config = family.text_config(whole.config.get_text_config())
    with torch.device("meta"):
        inner = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    setattr(inner, inner.base_model_prefix, whole.get_decoder())
    inner.set_output_embeddings(whole.get_output_embeddings())
    return inner.eval()
