"""Llama, as in SmolLM2: rotary positions, RMS norm, a gated MLP and grouped-query attention."""

from functools import partial
from typing import Any

from torch import Tensor

from mechground.models.architecture import Architecture
from mechground.models.stages import attention_block, bare, bridged_stages, rotation
from mechground.models.tree import Stages


def _feed_forward(mlp: Any, normed: Tensor) -> Tensor:
    gate = mlp.act_fn(bare(mlp.gate_proj)(normed))
    return bare(mlp.down_proj)(gate * bare(mlp.up_proj)(normed))


def _stages(bridge: Any, config: Any) -> Stages:
    blocks = [
        attention_block(
            block,
            config.num_attention_heads,
            partial(_feed_forward, bare(block.mlp)),
            key_heads=config.num_key_value_heads,
            rotate=rotation(bridge),
        )
        for block in bridge.blocks
    ]
    return bridged_stages(bridge, blocks)


ARCHITECTURE = Architecture(stages=_stages)
