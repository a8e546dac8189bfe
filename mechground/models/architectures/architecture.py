"""What an architecture's file declares, as its `ARCHITECTURE`.

The defaults suit any transformer that TransformerLens can bridge, so such a family needs no file.
"""

from collections.abc import Callable, Mapping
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


def _last_hidden_state(model: PreTrainedModel, embedded: Tensor) -> Tensor:
    return model.base_model(inputs_embeds=embedded, use_cache=False).last_hidden_state


class Architecture(NamedTuple):
    # Builds a model on the CPU, given its shape, the vocabulary's settings and its later device.
    build: Callable[[Shape, dict[str, Any], torch.device], PreTrainedModel] | None = None
    # Runs the model from its embeddings to the input of its unembedding.
    final_hidden: Callable[[PreTrainedModel, Tensor], Tensor] = _last_hidden_state
    kernels: Callable[[Shape, torch.device], str] = lambda *_: "torch"  # for a run's record
    # These change a loaded model in place, before and after it gives the trial's expected logits.
    make_runnable: Callable[[PreTrainedModel], None] = lambda _: None
    prepare: Callable[[PreTrainedModel], None] = lambda _: None
    # Adds the hook points that a hooked block lacks, given a function that makes one.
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
    cut_value: float = -torch.inf  # setting an entry of the site `edge` to this cuts the edge
    convolution_reach: Callable[[Any], int] = lambda config: 0
    # Builds the fast path from the hooked model and its config, or gives None if it is not exact.
    stages: Callable[[Any, Any], Stages | None] = lambda hooked, config: None


def architecture_named(name: str) -> Architecture:
    if name not in REGISTRY:
        raise unknown("architecture", name, REGISTRY)
    file = REGISTRY[name].file or name.replace("-", "_")
    return import_module(f"mechground.models.architectures.{file}").ARCHITECTURE


def architecture_of(config: Any) -> tuple[str, Architecture]:
    """Return the name and the declaration of the architecture that a config describes."""
    for name, entry in REGISTRY.items():
        if entry.model_type == config.model_type:
            return name, architecture_named(name)
    return config.model_type, Architecture()


def register_with_transformers() -> None:
    """An architecture that transformers lacks makes itself known when its file is imported."""
    for name in REGISTRY:
        architecture_named(name)
