"""Llama, as in SmolLM2: rotary positions, RMS norm, a gated MLP and grouped-query attention."""

from typing import Any

import torch
import transformers

from mechground.models.architectures.architecture import Architecture
from mechground.models.architectures.gated import gated_stages
from mechground.models.architectures.shape import Shape


def _build(shape: Shape, common: dict[str, Any], _: torch.device) -> transformers.PreTrainedModel:
    # Attention has (2 + 2 / group_size) · width² weights. The MLP's three matrices take the rest.
    mlp_width = (10 - 2 / shape.group_size) * shape.width / 3
    config = transformers.LlamaConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=8 * round(mlp_width / 8),
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.heads // shape.group_size,
        max_position_embeddings=shape.window,
        attention_dropout=shape.dropout,
        **common,
    )
    return transformers.LlamaForCausalLM(config)


ARCHITECTURE = Architecture(build=_build, stages=gated_stages)
