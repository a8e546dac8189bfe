"""GPT-2 without its MLPs, so that only attention can carry or transform the referent.

Each head is three times as wide as GPT-2's, which gives a block the same 12 · width² weights.
Importing this module lets `AutoModelForCausalLM` open its checkpoints.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers import initialization as init

from mechground.models.architectures.architecture import Architecture
from mechground.models.architectures.shape import Shape
from mechground.models.architectures.stack import Stack, StackConfig, Stream
from mechground.models.architectures.stages import transformer_stages, unhooked

_WIDENING = 3
_TAPS = ("hook_q", "hook_k", "hook_v", "hook_attn_scores", "hook_pattern", "hook_z")

Heads = Float[Tensor, "batch pos head size"]
Taps = Mapping[str, Callable[[Tensor], Tensor]]


class AttentionOnlyConfig(StackConfig):
    model_type = "mechground-attention-only"

    num_attention_heads: int = 4
    head_dim: int = 96
    max_position_embeddings: int = 64


def _hooked_attention(q: Heads, k: Heads, v: Heads, taps: Taps) -> Heads:
    q, k, v = taps["hook_q"](q), taps["hook_k"](k), taps["hook_v"](v)
    scores = torch.einsum("bihd,bjhd->bhij", q, k) * q.shape[-1] ** -0.5
    later = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    scores = taps["hook_attn_scores"](scores.masked_fill(later, -torch.inf))
    pattern = taps["hook_pattern"](scores.softmax(-1))
    return taps["hook_z"](torch.einsum("bhij,bjhd->bihd", pattern, v))


class Attention(nn.Module):
    """Without the hook points in `taps`, it is one fused operation that builds no pattern."""

    taps: Taps | None = None

    def __init__(self, config: AttentionOnlyConfig) -> None:
        super().__init__()
        self.heads, self.dropout = config.num_attention_heads, config.dropout
        width, inner = config.hidden_size, self.heads * config.head_dim
        self.q, self.k, self.v = (nn.Linear(width, inner) for _ in range(3))
        self.o = nn.Linear(inner, width)

    def forward(self, normed: Stream) -> Stream:
        q, k, v = (
            rearrange(part(normed), "b t (h d) -> b t h d", h=self.heads)
            for part in (self.q, self.k, self.v)
        )
        if self.taps is None:
            q, k, v = (rearrange(part, "b t h d -> b h t d") for part in (q, k, v))
            dropout = self.dropout if self.training else 0.0
            z = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
            return self.o(rearrange(z, "b h t d -> b t (h d)"))
        return self.o(rearrange(_hooked_attention(q, k, v, self.taps), "b t h d -> b t (h d)"))


class AttentionOnlyBlock(nn.Module):
    def __init__(self, config: AttentionOnlyConfig) -> None:
        super().__init__()
        self.ln1 = nn.LayerNorm(config.hidden_size)
        self.attn = Attention(config)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, resid: Stream) -> Stream:
        return resid + self.dropout(self.attn(self.ln1(resid)))


class AttentionOnlyForCausalLM(Stack):
    config_class, block_class = AttentionOnlyConfig, AttentionOnlyBlock

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, Attention):  # as in GPT-2, a deeper model starts with smaller outputs
            init.normal_(module.o.weight, std=0.02 * self.config.num_hidden_layers**-0.5)


def _build(shape: Shape, common: dict[str, Any], _: torch.device) -> AttentionOnlyForCausalLM:
    config = AttentionOnlyConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        num_attention_heads=shape.heads,
        head_dim=_WIDENING * shape.width // shape.heads,
        max_position_embeddings=shape.window,
        dropout=shape.dropout,
        **common,
    )
    return AttentionOnlyForCausalLM(config)


def _tap(block: Any, new_point: Callable[[], nn.Module]) -> None:
    unhooked(block).attn.taps = points = {name: new_point() for name in _TAPS}
    block.attn = nn.ModuleDict(points)


ARCHITECTURE = Architecture(_build, Stack.final_hidden, tap=_tap, stages=transformer_stages)
AutoConfig.register(AttentionOnlyConfig.model_type, AttentionOnlyConfig)
AutoModelForCausalLM.register(AttentionOnlyConfig, AttentionOnlyForCausalLM)
