"""What the architectures that are defined here share. They save and load like any other model."""

from typing import Any, ClassVar

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

Stream = Float[Tensor, "batch pos width"]


class StackConfig(PreTrainedConfig):
    vocab_size: int = 2048
    hidden_size: int = 128
    num_hidden_layers: int = 4
    dropout: float = 0.0
    tie_word_embeddings: bool = True
    pad_token_id: int | None = None
    bos_token_id: int | None = None
    eos_token_id: int | None = None


class Stack(PreTrainedModel):
    """An embedding, learned positions if the config has any, blocks, a norm and an unembedding."""

    _tied_weights_keys: ClassVar = {"lm_head.weight": "embed.weight"}
    block_class: ClassVar[type[nn.Module]]

    def __init__(self, config: StackConfig) -> None:
        super().__init__(config)
        width, positions = config.hidden_size, getattr(config, "max_position_embeddings", None)
        self.embed = nn.Embedding(config.vocab_size, width)
        self.pos_embed = nn.Embedding(positions, width) if positions else None
        self.dropout = nn.Dropout(config.dropout)
        blocks = (self.block_class(config) for _ in range(config.num_hidden_layers))
        self.blocks = nn.ModuleList(blocks)
        self.ln_final = nn.LayerNorm(width)
        self.lm_head = nn.Linear(width, config.vocab_size, bias=False)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embed

    def final_hidden(self, resid: Stream) -> Stream:
        if self.pos_embed:
            positions = torch.arange(resid.shape[1], device=resid.device)
            resid = self.dropout(resid + self.pos_embed(positions))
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
