"""Llama, as in SmolLM2: rotary positions, RMS norm, a gated MLP and grouped-query attention."""

from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

from mechground.models.architectures.architecture import Architecture
from mechground.models.architectures.shape import Shape
from mechground.models.architectures.stages import (
    attention_block,
    bridged_stages,
    rotation,
    unhooked,
)
from mechground.models.engine.tree import Stages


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


def _feed_forward(mlp: Any, normed: Tensor) -> Tensor:
    gate = mlp.act_fn(unhooked(mlp.gate_proj)(normed))
    return unhooked(mlp.down_proj)(gate * unhooked(mlp.up_proj)(normed))


def _stages(bridge: Any, config: Any) -> Stages:
    blocks = [
        attention_block(
            block,
            config.num_attention_heads,
            partial(_feed_forward, unhooked(block.mlp)),
            key_heads=config.num_key_value_heads,
            rotate=rotation(bridge),
        )
        for block in bridge.blocks
    ]
    return bridged_stages(bridge, blocks)


ARCHITECTURE = Architecture(build=_build, stages=_stages)
