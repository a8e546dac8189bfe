"""Parts from which an architecture's file puts together the stages that `tree` runs.

Stages call the very modules that the hooked model does, so an edited weight reaches both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mechground.models.engine.attention import Attention, Positions
from mechground.models.engine.parts import Features, Sublayer, attention_part, mlp_part
from mechground.models.engine.tree import Block, Nodes, Stages


def unhooked(component: Any) -> Any:
    """Return the module without the hook points around it, if it has any."""
    return getattr(component, "original_component", component)


def rotation(bridge: Any, *kind: str) -> Callable[[Features, Positions], Features]:
    """Rotary positions: dimensions i and i + n/2 turn together, and any past n stay as they are.

    `kind` is the layer's, in a family whose kinds of layer turn at different rates.
    """
    angles = unhooked(bridge.rotary_emb)

    def rotate(heads: Features, positions: Positions) -> Features:
        cos, sin = angles(heads, positions, *kind)
        half = cos.shape[-1] // 2
        cos, sin = cos[..., None, :half], sin[..., None, :half]
        x, y, rest = heads.tensor_split([half, 2 * half], dim=-1)
        return torch.cat([x * cos - y * sin, y * cos + x * sin, rest], dim=-1)

    return rotate


def _norm(block: Any, name: str) -> Callable[[Tensor], Tensor]:
    return unhooked(block._modules[name]) if name in block._modules else lambda x: x


def _attention_block(
    block: Any, mlp: Callable[[Nodes], Nodes] | None, attend: Attention, parallel: bool
) -> Block:
    """The bridge's `ln1` and `ln2` come before attention and the MLP, and their `_post` after."""
    attention, heads, key_heads = block.attn, attend.heads, attend.key_heads

    def project(stream: Nodes) -> Nodes:
        normed = _norm(block, "ln1")(stream)
        qkv = [unhooked(part)(normed) for part in (attention.q, attention.k, attention.v)]
        return torch.cat(qkv, dim=1)

    def parts() -> list[Sublayer]:
        if "ln1_post" in block._modules:  # its heads do not each add to the stream
            return []
        qkv = [unhooked(part) for part in (attention.q, attention.k, attention.v)]
        out = unhooked(attention.o)
        first = attention_part(unhooked(block.ln1), qkv, out, heads, attend.over_rows)
        return [first, mlp_part(unhooked(block.ln2), mlp, parallel)] if mlp else [first]

    return Block(
        project,
        attend,
        write=lambda stream, z: stream + _norm(block, "ln1_post")(unhooked(attention.o)(z)),
        mlp=(lambda stream: mlp(_norm(block, "ln2")(stream))) if mlp else None,
        after_mlp=lambda update: _norm(block, "ln2_post")(update),
        parallel=parallel,
        margins={"q": (0, 2 * key_heads), "k": (heads, key_heads), "v": (heads + key_heads, 0)},
        parts=parts,
    )


def bridged_stages(bridge: Any, blocks: list[Block]) -> Stages:
    # Gemma 2 caps its logits. A model that TransformerLens does not know has no adapter.
    adapter = getattr(bridge, "adapter", None)
    finish = adapter.apply_output_logits_transform if adapter else lambda logits: logits
    learned_positions = bridge._modules.get("pos_embed") is not None
    return Stages(
        embed=lambda tokens: unhooked(bridge.embed)(tokens),
        place=(lambda places: unhooked(bridge.pos_embed)(places)) if learned_positions else None,
        blocks=blocks,
        logits=lambda stream: finish(unhooked(bridge.unembed)(unhooked(bridge.ln_final)(stream))),
    )


def transformer_stages(
    bridge: Any,
    config: Any,
    feed_forward: Callable[[Any, Nodes], Nodes] | None = None,
    attention: Callable[[int], Attention] | None = None,
    parallel: bool = False,
) -> Stages | None:
    """`feed_forward` runs a given MLP module, and `parallel` puts the MLP beside attention."""
    if "longrope" in str(getattr(config, "rope_parameters", None)):
        return None  # Its angles depend on a prompt's length, so prompts cannot share a prefix.
    blocks, heads = [], config.num_attention_heads
    for layer, block in enumerate(bridge.blocks):
        mlp = partial(feed_forward, unhooked(block.mlp)) if feed_forward else None
        block = block if hasattr(bridge, "adapter") else unhooked(block)
        attend = attention(layer) if attention else Attention(heads, heads)
        blocks.append(_attention_block(block, mlp, attend, parallel))
    return bridged_stages(bridge, blocks)
