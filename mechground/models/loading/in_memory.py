"""A subject from a model that the caller has loaded. Hooking changes a model, so it gets a copy."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge
from transformers import PreTrainedModel

from mechground.core.devices import choose_device, full_precision
from mechground.core.errors import MechgroundError
from mechground.models.architectures.vlm.family import family_of
from mechground.models.loading.load import as_subject, from_tensors, require_causal
from mechground.models.loading.narrow import moved
from mechground.models.subject import Subject


def _bridged_tensors(bridge: Any) -> dict[str, Tensor]:
    """The bridge wraps each module, and lists its weights under further names of its own."""
    if bridge.compatibility_mode:
        raise MechgroundError(
            "This bridge is in compatibility mode, which has rewritten its weights. Give one that "
            "is not, or the model's name."
        )
    model = bridge.original_model
    with torch.device("meta"):
        names = type(model)(deepcopy(model.config)).state_dict()
    tensors = {key.replace("._original_component", ""): t for key, t in model.state_dict().items()}
    return {name: tensors[name] for name in names if name in tensors}


def _name(model: PreTrainedModel) -> str:
    """A folder's path is private, so only its last part is kept."""
    given = model.config.name_or_path
    is_folder = Path(given).is_absolute() or Path(given).exists()
    return (Path(given).name if is_folder else given) or model.config.model_type


@torch.inference_mode(False)
@full_precision()
def copied_subject(given: Any, tokenizer: Any, device: str) -> Subject:
    """The `tokenizer` of a vision-language model is its processor."""
    is_bridge = isinstance(given, TransformerBridge)
    model = given.original_model if is_bridge else given
    if not isinstance(model, PreTrainedModel) or getattr(model, "peft_config", None):
        raise MechgroundError(
            f"Cannot load a {type(given).__name__}. Give a name, a folder, a TransformerLens "
            "bridge, or a transformers model with any adapter merged into it."
        )
    name = _name(model)
    config = require_causal(deepcopy(model.config), name)
    if tokenizer is None and is_bridge:
        tokenizer = getattr(given, "processor", None) or given.tokenizer
    if tokenizer is None or (family_of(config) and not hasattr(tokenizer, "image_processor")):
        needed = "processor" if family_of(config) else "tokenizer"
        raise MechgroundError(f"{name} is already loaded, so give its {needed} as tokenizer=….")
    processor, tensors = deepcopy(tokenizer), _bridged_tensors(given) if is_bridge else None
    copies = {
        key: tensor.detach().to("cpu", copy=True)
        for key, tensor in (tensors or model.state_dict()).items()
    }
    copy = moved(from_tensors(name, config, copies), choose_device(device))
    words = getattr(processor, "tokenizer", processor)
    return replace(as_subject(name, copy, words, lambda _: processor), name=name)
