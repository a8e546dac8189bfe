"""The fast path of Llama and its kin, which all have rotary positions and a gated MLP."""

from collections.abc import Callable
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
    gate = mlp.act_fn(unhooked(mlp.gate_proj)(normed))
    return unhooked(mlp.down_proj)(gate * unhooked(mlp.up_proj)(normed))


def _over_heads(norm: Any) -> Callable[[Tensor], Tensor]:
    """Qwen 3 and Gemma 3 normalise each head, and OLMo 2 all of them together."""
    return lambda x: norm(x.reshape(*x.shape[:2], -1, len(norm.weight))).view(x.shape)


def _attention(bridge: Any, config: Any, layer: int) -> Attention:
    own = unhooked(bridge.blocks[layer].attn)
    norms = [unhooked(getattr(own, name)) for name in ("q_norm", "k_norm") if hasattr(own, name)]
    by_kind = "rope_type" not in config.rope_parameters
    return Attention(
        key_heads=config.num_key_value_heads,
        norms=tuple(map(_over_heads, norms)),
        rotate=rotation(bridge, *([config.layer_types[layer]] if by_kind else [])),
        scale=own.scaling,
        # Gemma 3 has this setting too, and never applies it.
        cap=config.attn_logit_softcapping if config.model_type == "gemma2" else None,
        # Mistral has one window for all layers, and the others one for each layer or none.
        window=config.sliding_window
        if config.model_type == "mistral"
        else getattr(own, "sliding_window", None),
    )


def gated_stages(bridge: Any, config: Any) -> Stages:
    blocks = [
        attention_block(
            block,
            config.num_attention_heads,
            partial(_feed_forward, unhooked(block.mlp)),
            _attention(bridge, config, layer),
        )
        for layer, block in enumerate(bridge.blocks)
    ]
    return bridged_stages(bridge, blocks)


ARCHITECTURE = Architecture(stages=gated_stages)
