"""What an architecture's file declares, as its `ARCHITECTURE`.

The defaults suit any transformer that TransformerLens can bridge, so such a family needs no file.
"""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from mechground.core.errors import unknown
from mechground.models.architectures.registry import REGISTRY
from mechground.models.architectures.shape import Shape
from mechground.models.engine.network import Site
from mechground.models.engine.tree import Stages


class Stack(NamedTuple):
    """The parts of a model that is nothing but these, one after another."""

    embed: nn.Module
    blocks: Sequence[nn.Module]
    norm: nn.Module
    unembed: nn.Module
    place: nn.Module | None = None  # learned positions, added to the embedding
    heads: int = 0  # in a block


def _last_hidden_state(model: PreTrainedModel, embedded: Tensor) -> Tensor:
    return model.base_model(inputs_embeds=embedded, use_cache=False).last_hidden_state


class Architecture(NamedTuple):
    # A new model on the CPU, from its shape, the settings that all share, and the device to come.
    build: Callable[[Shape, dict[str, Any], torch.device], PreTrainedModel] | None = None
    # From embeddings to what the unembedding reads.
    final_hidden: Callable[[PreTrainedModel, Tensor], Tensor] = _last_hidden_state
    kernels: Callable[[Shape, torch.device], str] = lambda *_: "torch"  # for a run's record
    prepare: Callable[[PreTrainedModel], None] = lambda _: None  # a loaded model, in place
    stack: Callable[[PreTrainedModel], Stack] | None = None  # if TransformerLens has no bridge
    # Given a hooked block and a maker of hook points, adds those that it lacks.
    tap: Callable[[Any, Callable[[], nn.Module]], None] = lambda block, new_point: None
    # The hook of each site within a block. The residual stream's is the same everywhere.
    sites: Mapping[Site, str] = {
        "head": "attn.hook_z",
        "mlp": "hook_mlp_out",
        "mixing": "attn.hook_pattern",
        "edge": "attn.hook_attn_scores",
        "q": "attn.hook_q",
        "k": "attn.hook_k",
        "v": "attn.hook_v",
    }
    cut_value: float = -torch.inf
    convolution_reach: Callable[[Any], int] = lambda config: 0
    # From the hooked model and its config. None unless the stages are exact for that config.
    stages: Callable[[Any, Any], Stages | None] = lambda hooked, config: None


def architecture_named(name: str) -> Architecture:
    if name not in REGISTRY:
        raise unknown("architecture", name, REGISTRY)
    file = REGISTRY[name].file or name.replace("-", "_")
    return import_module(f"mechground.models.architectures.{file}").ARCHITECTURE


def architecture_of(config: Any) -> tuple[str, Architecture]:
    """The name and the declaration for a checkpoint's config."""
    for name, entry in REGISTRY.items():
        if entry.model_type == config.model_type:
            return name, architecture_named(name)
    return config.model_type, Architecture()


def register_with_transformers() -> None:
    """An architecture that transformers lacks makes itself known when its file is imported."""
    for name in REGISTRY:
        architecture_named(name)
