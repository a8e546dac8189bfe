"""The three architectures in the stages that `tree` runs.

They call the very modules that the hooked model does, so an edited weight reaches both.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from mechground.models.tree import Block, Stages


def _bare(component: Any) -> Any:
    """Without the bridge's hook points."""
    return component.original_component


def _causal(mix: Callable[[Tensor], Tensor]) -> Callable[[Tensor, bool], Tensor]:
    return lambda rows, last: mix(rows)[:, -1:] if last else mix(rows)


def _gpt2_block(block: Any, heads: int) -> Block:
    attention, mlp = block.attn, _bare(block.mlp)

    def project(stream: Tensor) -> tuple[Tensor, Tensor]:
        normed = _bare(block.ln1)(stream)
        qkv = [_bare(part)(normed) for part in (attention.q, attention.k, attention.v)]
        return torch.cat(qkv, dim=1), stream

    def mix(qkv: Tensor, last: bool) -> Tensor:
        q, k, v = rearrange(qkv, "b t (part h d) -> part b h t d", part=3, h=heads)
        z = F.scaled_dot_product_attention(q[:, :, -1:] if last else q, k, v, is_causal=not last)
        return rearrange(z, "b h t d -> b t (h d)")

    def feed_forward(stream: Tensor) -> Tensor:
        inner = _bare(mlp.c_fc)(_bare(block.ln2)(stream))
        stock = type(mlp.act).__name__ == "NewGELUActivation"  # the same, in eight operations
        return _bare(mlp.c_proj)(F.gelu(inner, approximate="tanh") if stock else mlp.act(inner))

    return Block(
        project,
        mix,
        heads=lambda mixed, _: mixed,
        write=lambda stream, z: stream + _bare(attention.o)(z),
        mlp=feed_forward,
    )


def _bridged(bridge: Any, blocks: list[Block], positions: bool) -> Stages:
    return Stages(
        embed=lambda tokens: _bare(bridge.embed)(tokens),
        place=(lambda places: _bare(bridge.pos_embed)(places)) if positions else None,
        blocks=blocks,
        logits=lambda stream: _bare(bridge.unembed)(_bare(bridge.ln_final)(stream)),
    )


def gpt2_stages(bridge: Any, config: Any) -> Stages | None:
    """None for the variants of GPT-2 that scale attention differently."""
    if not config.scale_attn_weights or config.scale_attn_by_inverse_layer_idx:
        return None
    return _bridged(bridge, [_gpt2_block(block, config.n_head) for block in bridge.blocks], True)


def _mamba2_block(block: Any) -> Block:
    mixer = _bare(block.mixer)

    def project(stream: Tensor) -> tuple[Tensor, Tensor]:
        both = _bare(mixer.in_proj)(_bare(block.norm)(stream))
        return both[:, mixer.intermediate_size :], both[:, : mixer.intermediate_size]

    return Block(
        project,
        _causal(mixer.mix_untapped),
        heads=lambda scanned, gate: _bare(mixer.norm)(scanned, gate),
        write=lambda stream, z: stream + _bare(mixer.out_proj)(z),
        mlp=None,
    )


def mamba2_stages(bridge: Any) -> Stages:
    return _bridged(bridge, [_mamba2_block(block) for block in bridge.blocks], False)


def lstm_stages(model: Any) -> Stages:
    """A whole block counts as mixing."""
    blocks = [
        Block(lambda h: (h, h), _causal(block), lambda mixed, _: mixed, lambda _, new: new, None)
        for block in model.blocks
    ]
    return Stages(model.embed, None, blocks, lambda stream: model.lm_head(model.ln_final(stream)))
