"""GPT-2: learned positions, LayerNorm and a GELU MLP. The other architectures match its size."""

from typing import Any

import torch
import transformers
from torch import Tensor

from mechground.models.architectures.architecture import Architecture
from mechground.models.architectures.shape import Shape
from mechground.models.architectures.stages import transformer_stages, unhooked
from mechground.models.engine.tree import Stages


def _build(shape: Shape, common: dict[str, Any], _: torch.device) -> transformers.PreTrainedModel:
    config = transformers.GPT2Config(
        n_layer=shape.layers,
        n_embd=shape.width,
        n_head=shape.heads,
        n_positions=shape.window,
        activation_function=shape.activation,
        resid_pdrop=shape.dropout,
        embd_pdrop=shape.dropout,
        attn_pdrop=shape.dropout,
        **common,
    )
    return transformers.GPT2LMHeadModel(config)


def _prepare_for_scoring(model: transformers.PreTrainedModel) -> None:
    """Make GELU one operation in place of eight, and store Conv1D's weights column by column,
    where a CPU multiplies a tenth faster. The other weights are copied to release the mapped file.
    """
    for mlp in (block.mlp for block in model.transformer.h):
        if type(mlp.act).__name__ == "NewGELUActivation":
            mlp.act = torch.nn.GELU("tanh")
    for name, weight in model.named_parameters():
        if type(weight) is torch.nn.Parameter:
            is_conv = ".c_" in name and weight.ndim == 2
            weight.data = weight.data.T.contiguous().T if is_conv else weight.data.clone()


def _feed_forward(mlp: Any, normed: Tensor) -> Tensor:
    return unhooked(mlp.c_proj)(mlp.act(unhooked(mlp.c_fc)(normed)))


def _stages(bridge: Any, config: Any) -> Stages | None:
    if not config.scale_attn_weights or config.scale_attn_by_inverse_layer_idx:
        return None
    return transformer_stages(bridge, config, _feed_forward)


ARCHITECTURE = Architecture(build=_build, prepare=_prepare_for_scoring, stages=_stages)
