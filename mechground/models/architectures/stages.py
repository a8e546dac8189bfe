"""Parts from which an architecture's file puts together the stages that `tree` runs.

Stages call the very modules that the hooked model does, so an edited weight reaches both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from mechground.models.engine.parts import Features, Sublayer, attention_part, mlp_part
from mechground.models.engine.tree import Block, Nodes, Stages

Heads = Float[Tensor, "row head pos size"]


def unhooked(component: Any) -> Any:
    """Return the module without the hook points around it, if it has any."""
    return getattr(component, "original_component", component)


def causal(mix: Callable[[Tensor], Tensor]) -> Callable[[Tensor, bool], Tensor]:
    return lambda rows, last: mix(rows)[:, -1:] if last else mix(rows)


def rotation(bridge: Any, *kind: str) -> Callable[[Heads], Heads]:
    """Rotary positions: dimensions i and i + n/2 turn together, and any past n stay as they are.

    `kind` is the layer's, in a family whose kinds of layer turn at different rates.
    """
    angles = unhooked(bridge.rotary_emb)

    def rotate(heads: Heads) -> Heads:
        cos, sin = angles(heads, torch.arange(heads.shape[2], device=heads.device)[None], *kind)
        half = cos.shape[-1] // 2
        cos, sin = cos[..., :half], sin[..., :half]
        x, y, rest = heads.tensor_split([half, 2 * half], dim=-1)
        return torch.cat([x * cos - y * sin, y * cos + x * sin, rest], dim=-1)

    return rotate


class Attention(NamedTuple):
    """How a family's attention departs from GPT-2's."""

    key_heads: int | None = None  # fewer than the heads in grouped-query attention
    # These normalise the queries and the keys, as (row, position, head, size), before `rotate`.
    norms: tuple[Callable[[Tensor], Tensor], ...] = ()
    rotate: Callable[[Heads], Heads] | None = None
    scale: float | None = None  # of the scores; by default 1 / √size
    cap: float | None = None  # a score s becomes cap · tanh(s / cap)
    window: int | None = None  # how many positions a position sees, with its own

    def outputs(self, heads: int, qkv: Features, last: bool, cuts: Tensor | None) -> Features:
        groups, length = (qkv.shape[2] - heads) // 2, qkv.shape[1]
        q, k, v = qkv.split([heads, groups, groups], dim=2)
        if self.norms:
            q, k = (norm(x) for norm, x in zip(self.norms, (q, k), strict=True))
        qk, v = (rearrange(x, "b t h d -> b h t d") for x in (torch.cat([q, k], dim=2), v))
        q, k = (self.rotate(qk) if self.rotate else qk).split([heads, groups], dim=1)
        dests, mask = slice(-1 if last else 0, None), None
        if cuts is not None or self.cap or (self.window or length) < length:
            allowed = qkv.new_ones(length, length, dtype=torch.bool) if cuts is None else ~cuts
            mask = allowed.tril().triu(1 - (self.window or length))[..., dests, :]
        if self.cap and mask is not None:
            k, v = (x.repeat_interleave(heads // groups, dim=1) for x in (k, v))
            scores = q[:, :, dests] @ k.mT * (self.scale or q.shape[-1] ** -0.5)
            capped = self.cap * (scores / self.cap).tanh()
            z = capped.masked_fill(~mask, -torch.inf).softmax(-1) @ v
        else:
            options: Any = {"scale": self.scale, "enable_gqa": groups < heads}
            options["is_causal"] = mask is None and not last
            z = F.scaled_dot_product_attention(q[:, :, dests], k, v, mask, **options)
        return rearrange(z, "b h t d -> b t h d")


def _norm(block: Any, name: str) -> Callable[[Tensor], Tensor]:
    return unhooked(block._modules[name]) if name in block._modules else lambda x: x


def _attention_block(
    block: Any, heads: int, mlp: Callable[[Nodes], Nodes] | None, attend: Attention, parallel: bool
) -> Block:
    """The bridge's `ln1` and `ln2` come before attention and the MLP, and their `_post` after."""
    attention, key_heads = block.attn, attend.key_heads or heads

    def project(stream: Nodes) -> tuple[Nodes, Nodes]:
        normed = _norm(block, "ln1")(stream)
        qkv = [unhooked(part)(normed) for part in (attention.q, attention.k, attention.v)]
        return torch.cat(qkv, dim=1), stream

    def mix(qkv: Tensor, last: bool, cuts: Tensor | None = None) -> Tensor:
        by_head = qkv.unflatten(2, (heads + 2 * key_heads, -1))
        return attend.outputs(heads, by_head, last, cuts).flatten(2)

    def parts() -> list[Sublayer]:
        if "ln1_post" in block._modules:  # its heads do not each add to the stream
            return []
        qkv = [unhooked(part) for part in (attention.q, attention.k, attention.v)]
        act = partial(attend.outputs, heads, last=False, cuts=None)
        first = attention_part(unhooked(block.ln1), qkv, unhooked(attention.o), heads, act)
        return [first, mlp_part(unhooked(block.ln2), mlp, parallel)] if mlp else [first]

    return Block(
        project,
        mix,
        heads=lambda mixed, _: mixed,
        write=lambda stream, z: stream + _norm(block, "ln1_post")(unhooked(attention.o)(z)),
        mlp=(lambda stream: mlp(_norm(block, "ln2")(stream))) if mlp else None,
        after_mlp=lambda update: _norm(block, "ln2_post")(update),
        mix_without=mix,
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
    attention: Callable[[int], Attention] = lambda layer: Attention(),
    parallel: bool = False,
) -> Stages | None:
    """`feed_forward` runs a given MLP module, and `parallel` puts the MLP beside attention."""
    if "longrope" in str(getattr(config, "rope_parameters", None)):
        return None  # Its angles depend on a prompt's length, so prompts cannot share a prefix.
    blocks, heads = [], config.num_attention_heads
    for layer, block in enumerate(bridge.blocks):
        mlp = partial(feed_forward, unhooked(block.mlp)) if feed_forward else None
        block = block if hasattr(bridge, "adapter") else unhooked(block)
        blocks.append(_attention_block(block, heads, mlp, attention(layer), parallel))
    return bridged_stages(bridge, blocks)
