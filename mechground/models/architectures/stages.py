"""Parts from which an architecture's file puts together the stages that `tree` runs.

Stages call the very modules that the hooked model does, so an edited weight reaches both.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from mechground.models.engine.parts import Features, Sublayer, attention_part, mlp_part
from mechground.models.engine.tree import Block, Nodes, Stages

Heads = Float[Tensor, "row head pos size"]


def unhooked(component: Any) -> Any:
    """Without the hook points around it, if it has any."""
    return getattr(component, "original_component", component)


def causal(mix: Callable[[Tensor], Tensor]) -> Callable[[Tensor, bool], Tensor]:
    return lambda rows, last: mix(rows)[:, -1:] if last else mix(rows)


def rotation(bridge: Any) -> Callable[[Heads], Heads]:
    """Rotary positions: dimensions i and i + n/2 turn together, and any past n stay as they are."""
    angles = unhooked(bridge.rotary_emb)

    def rotate(heads: Heads) -> Heads:
        cos, sin = angles(heads, torch.arange(heads.shape[2], device=heads.device)[None])
        half = cos.shape[-1] // 2
        cos, sin = cos[..., :half], sin[..., :half]
        x, y, rest = heads.tensor_split([half, 2 * half], dim=-1)
        return torch.cat([x * cos - y * sin, y * cos + x * sin, rest], dim=-1)

    return rotate


def attention_block(
    block: Any,
    heads: int,
    mlp: Callable[[Nodes], Nodes] | None = None,
    *,
    key_heads: int | None = None,  # fewer than `heads` in grouped-query attention
    rotate: Callable[[Heads], Heads] | None = None,
    parallel: bool = False,
) -> Block:
    """A block that normalises before attention and before `mlp`."""
    attention, key_heads = block.attn, key_heads or heads

    def project(stream: Nodes) -> tuple[Nodes, Nodes]:
        normed = unhooked(block.ln1)(stream)
        qkv = [unhooked(part)(normed) for part in (attention.q, attention.k, attention.v)]
        return torch.cat(qkv, dim=1), stream

    def attend(qkv: Features, last: bool = False, cuts: Tensor | None = None) -> Features:
        groups = (qkv.shape[2] - heads) // 2
        qk, v = rearrange(qkv, "b t h d -> b h t d").split([heads + groups, groups], dim=1)
        q, k = (rotate(qk) if rotate else qk).split([heads, groups], dim=1)
        dests = slice(-1 if last else 0, None)
        z = F.scaled_dot_product_attention(
            q[:, :, dests],
            k,
            v,
            attn_mask=None if cuts is None else (~cuts).tril()[:, :, dests],
            is_causal=cuts is None and not last,
            enable_gqa=groups < heads,
        )
        return rearrange(z, "b h t d -> b t h d")

    def mix(qkv: Tensor, last: bool, cuts: Tensor | None = None) -> Tensor:
        return attend(qkv.unflatten(2, (heads + 2 * key_heads, -1)), last, cuts).flatten(2)

    def parts() -> list[Sublayer]:
        qkv = [unhooked(part) for part in (attention.q, attention.k, attention.v)]
        first = attention_part(unhooked(block.ln1), qkv, unhooked(attention.o), heads, attend)
        return [first, mlp_part(unhooked(block.ln2), mlp, parallel)] if mlp else [first]

    return Block(
        project,
        mix,
        heads=lambda mixed, _: mixed,
        write=lambda stream, z: stream + unhooked(attention.o)(z),
        mlp=(lambda stream: mlp(unhooked(block.ln2)(stream))) if mlp else None,
        mix_without=mix,
        parallel=parallel,
        margins={"q": (0, 2 * key_heads), "k": (heads, key_heads), "v": (heads + key_heads, 0)},
        parts=parts,
    )


def bridged_stages(bridge: Any, blocks: list[Block], *, learned_positions: bool = False) -> Stages:
    return Stages(
        embed=lambda tokens: unhooked(bridge.embed)(tokens),
        place=(lambda places: unhooked(bridge.pos_embed)(places)) if learned_positions else None,
        blocks=blocks,
        logits=lambda stream: unhooked(bridge.unembed)(unhooked(bridge.ln_final)(stream)),
    )
