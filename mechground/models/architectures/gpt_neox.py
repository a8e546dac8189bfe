"""GPT-NeoX, as in Pythia: rotary positions on part of each head, and the MLP beside attention."""

from functools import partial
from typing import Any

from torch import Tensor

from mechground.models.architectures.architecture import Architecture
from mechground.models.architectures.stages import (
    Attention,
    attention_block,
    bridged_stages,
    rotation,
    unhooked,
)
from mechground.models.engine.tree import Stages


def _feed_forward(mlp: Any, normed: Tensor) -> Tensor:
    return unhooked(mlp.dense_4h_to_h)(mlp.act(unhooked(mlp.dense_h_to_4h)(normed)))


def _stages(bridge: Any, config: Any) -> Stages:
    blocks = [
        attention_block(
            block,
            config.num_attention_heads,
            partial(_feed_forward, unhooked(block.mlp)),
            Attention(rotate=rotation(bridge)),
            parallel=config.use_parallel_residual,
        )
        for block in bridge.blocks
    ]
    return bridged_stages(bridge, blocks)


ARCHITECTURE = Architecture(stages=_stages)
