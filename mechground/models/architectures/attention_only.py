"""GPT-2 without its MLPs, so that only attention can carry or transform the referent.

Each head is three times as wide as GPT-2's, which gives a block the same 12 · width² weights.
Importing this module lets `AutoModelForCausalLM` open its checkpoints.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import CausalLMOutput

from mechground.models.architectures.architecture import Architecture, Stack
from mechground.models.architectures.shape import Shape
from mechground.models.architectures.stages import attention_block, bridged_stages, unhooked
from mechground.models.engine.tree import Stages

_WIDENING = 3
_TAPS = ("hook_q", "hook_k", "hook_v", "hook_attn_scores", "hook_pattern", "hook_z")

Stream = Float[Tensor, "batch pos width"]
Heads = Float[Tensor, "batch pos head size"]
Taps = Mapping[str, Callable[[Tensor], Tensor]]


class AttentionOnlyConfig(PreTrainedConfig):
    model_type = "mechground-attention-only"

    vocab_size: int = 2048
    hidden_size: int = 128
    num_hidden_layers: int = 4
    num_attention_heads: int = 4
    head_dim: int = 96
    max_position_embeddings: int = 64
    dropout: float = 0.0
    tie_word_embeddings: bool = True
    pad_token_id: int | None = None
    bos_token_id: int | None = None
    eos_token_id: int | None = None


def _attend_in_the_open(q: Heads, k: Heads, v: Heads, taps: Taps) -> Heads:
    q, k, v = taps["hook_q"](q), taps["hook_k"](k), taps["hook_v"](v)
    scores = torch.einsum("bihd,bjhd->bhij", q, k) * q.shape[-1] ** -0.5
    later = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    scores = taps["hook_attn_scores"](scores.masked_fill(later, -torch.inf))
    pattern = taps["hook_pattern"](scores.softmax(-1))
    return taps["hook_z"](torch.einsum("bhij,bjhd->bihd", pattern, v))


class Attention(nn.Module):
    """Without `taps` it is one fused operation, and no pattern is ever built."""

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
        return self.o(rearrange(_attend_in_the_open(q, k, v, self.taps), "b t h d -> b t (h d)"))


class AttentionOnlyBlock(nn.Module):
    def __init__(self, config: AttentionOnlyConfig) -> None:
        super().__init__()
        self.ln1 = nn.LayerNorm(config.hidden_size)
        self.attn = Attention(config)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, resid: Stream) -> Stream:
        return resid + self.dropout(self.attn(self.ln1(resid)))


class AttentionOnlyForCausalLM(PreTrainedModel):
    config_class = AttentionOnlyConfig
    _tied_weights_keys: ClassVar = {"lm_head.weight": "embed.weight"}

    def __init__(self, config: AttentionOnlyConfig) -> None:
        super().__init__(config)
        self.embed = nn.Embedding(config.vocab_size, config.hidden_size)
        self.pos_embed = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(
            AttentionOnlyBlock(config) for _ in range(config.num_hidden_layers)
        )
        self.ln_final = nn.LayerNorm(config.hidden_size)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, Attention):  # as GPT-2: less, the more layers write to the stream
            init.normal_(module.o.weight, std=0.02 * self.config.num_hidden_layers**-0.5)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embed

    def final_hidden(self, embedded: Stream) -> Stream:
        places = torch.arange(embedded.shape[1], device=embedded.device)
        resid = self.dropout(embedded + self.pos_embed(places))
        for block in self.blocks:
            resid = block(resid)
        return self.ln_final(resid)

    def forward(
        self,
        input_ids: Int[Tensor, "batch pos"] | None = None,
        attention_mask: Int[Tensor, "batch pos"] | None = None,
        inputs_embeds: Stream | None = None,
        **unused: Any,
    ) -> CausalLMOutput:
        if attention_mask is not None and (attention_mask.long().diff() > 0).any():
            raise ValueError("This model reads every earlier token: pad on the right only.")
        embedded = self.embed(input_ids) if inputs_embeds is None else inputs_embeds
        return CausalLMOutput(logits=self.lm_head(self.final_hidden(embedded)))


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


def _stack(model: AttentionOnlyForCausalLM) -> Stack:
    heads, blocks = model.config.num_attention_heads, list(model.blocks)
    return Stack(model.embed, blocks, model.ln_final, model.lm_head, model.pos_embed, heads)


def _tap(block: Any, new_point: Callable[[], nn.Module]) -> None:
    unhooked(block).attn.taps = points = {name: new_point() for name in _TAPS}
    block.attn = nn.ModuleDict(points)


def _stages(hooked: Any, config: AttentionOnlyConfig) -> Stages:
    blocks = [
        attention_block(unhooked(block), config.num_attention_heads) for block in hooked.blocks
    ]
    return bridged_stages(hooked, blocks, learned_positions=True)


ARCHITECTURE = Architecture(
    build=_build,
    final_hidden=AttentionOnlyForCausalLM.final_hidden,
    stack=_stack,
    tap=_tap,
    stages=_stages,
)
AutoConfig.register(AttentionOnlyConfig.model_type, AttentionOnlyConfig)
AutoModelForCausalLM.register(AttentionOnlyConfig, AttentionOnlyForCausalLM)
