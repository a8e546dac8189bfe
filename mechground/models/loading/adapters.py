"""Merge a LoRA adapter into a model's weights, so that every hook and probe sees a plain model."""

import re
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
from torch import Tensor, nn

from mechground.core.progress import listing

# peft saves some tensors of a resized or tied embedding under two names, and reads only one.
_SAVED_TWICE = re.compile(r"\.(modules_to_save|token_adapter)\.")


def _grow_vocabulary(model: Any, weights: dict[str, Tensor]) -> None:
    """An adapter that was trained with added tokens holds the whole, larger embedding."""
    embedding = model.get_input_embeddings()
    path = next(name for name, module in model.named_modules() if module is embedding)
    for name, weight in weights.items():
        is_embedding = f".{path}." in name and name.endswith(".weight")
        if is_embedding and len(weight) != len(embedding.weight):
            model.resize_token_embeddings(len(weight), mean_resizing=False)


@torch.no_grad()
def merged(model: Any, folder: Path, weights: dict[str, Tensor]) -> Any:
    """Return the merged model. Raise a ValueError unless it gives the logits that peft does."""
    config: Any = peft.PeftConfig.from_pretrained(str(folder))
    if config.peft_type != peft.PeftType.LORA:
        raise ValueError(f"it is of the kind {config.peft_type.value}, and only LoRA works here.")
    _grow_vocabulary(model, weights)
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    with warnings.catch_warnings(action="ignore"):
        adapted: Any = peft.PeftModel(model, config).eval()
        result: Any = peft.set_peft_model_state_dict(adapted, weights)
        unused = [name for name in result.unexpected_keys if not _SAVED_TWICE.search(name)]
        if unfit := unused + [name for name in result.missing_keys if "lora_" in name]:
            raise ValueError(f"its tensors do not fit the model: {listing(unfit, 2)}.")
        tokens = torch.arange(3, 11)[None]
        expected = adapted(input_ids=tokens).logits
        # Merging into the embedding or the unembedding must not change the other, if they are tied.
        for layer in adapted.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer) and layer.base_layer in ends:
                base: Any = layer.base_layer
                base.weight = nn.Parameter(base.weight.clone())
        plain = adapted.merge_and_unload(safe_merge=True)
    if (plain(input_ids=tokens).logits - expected).abs().max() > 1e-3 * expected.abs().max():
        raise ValueError("it cannot be merged into the weights without changing the output.")
    return plain.requires_grad_()
