"""A unidirectional LSTM language model that saves and loads like any Hugging Face model.

Each block is LayerNorm, one LSTM layer and a projection back to the model's width, added to the
residual stream unless `residual` is off. So it differs from GPT-2 only in its blocks.
Importing this module lets `AutoModelForCausalLM` open its checkpoints.
"""

from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers import initialization as init

from mechground.core.arithmetic import full_precision
from mechground.models.architectures.architecture import Architecture
from mechground.models.architectures.shape import Shape
from mechground.models.architectures.stack import Stack, StackConfig, Stream
from mechground.models.architectures.stages import bridged_stages, unhooked
from mechground.models.engine.tree import Block, Stages

# 4h(w + h) + hw = 12w² gives an LSTM block as many weights as a GPT-2 block of width w.
_CELLS_PER_WIDTH = 1.216


class LSTMConfig(StackConfig):
    model_type = "mechground-lstm"

    cell_size: int = 156
    residual: bool = True


class LSTMBlock(nn.Module):
    def __init__(self, config: LSTMConfig) -> None:
        super().__init__()
        self.residual = config.residual
        self.norm = nn.LayerNorm(config.hidden_size)
        self.lstm = nn.LSTM(config.hidden_size, config.cell_size, batch_first=True)
        self.proj = nn.Linear(config.cell_size, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, resid: Stream) -> Stream:
        # cuDNN refuses a backward pass in eval mode. This module has no dropout of its own.
        self.lstm.train()
        # Under autocast cuDNN would recur in float16, and oneDNN often cannot run at all.
        with torch.autocast(resid.device.type, enabled=False), full_precision():
            hidden, _ = self.lstm(self.norm(resid.to(self.norm.weight.dtype)))
        update = self.dropout(self.proj(hidden))
        return resid + update if self.residual else update


class LSTMForCausalLM(Stack):
    config_class, block_class = LSTMConfig, LSTMBlock

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if not isinstance(module, nn.LSTM):
            super()._init_weights(module)
            return
        size = module.hidden_size
        init.uniform_(module.weight_ih_l0, -(size**-0.5), size**-0.5)
        init.uniform_(module.weight_hh_l0, -(size**-0.5), size**-0.5)
        init.zeros_(module.bias_hh_l0)
        # The gates are stacked as input, forget, cell, output. The forget gate starts open.
        init.copy_(module.bias_ih_l0, torch.tensor([0.0, 1.0, 0.0, 0.0]).repeat_interleave(size))


def _build(shape: Shape, common: dict[str, Any], _: torch.device) -> LSTMForCausalLM:
    config = LSTMConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        cell_size=4 * round(_CELLS_PER_WIDTH * shape.width / 4),
        dropout=shape.dropout,
        residual=shape.lstm_residual,
        **common,
    )
    return LSTMForCausalLM(config)


def _stages(hooked: Any, _: LSTMConfig) -> Stages:
    """The fast path treats a whole block as the stage that mixes positions."""
    blocks = [Block(lambda h: h, unhooked(block), lambda _, new: new) for block in hooked.blocks]
    return bridged_stages(hooked, blocks)


ARCHITECTURE = Architecture(build=_build, final_hidden=Stack.final_hidden, sites={}, stages=_stages)
AutoConfig.register(LSTMConfig.model_type, LSTMConfig)
AutoModelForCausalLM.register(LSTMConfig, LSTMForCausalLM)
