"""Merge a LoRA adapter into a model's weights, so that every hook and probe sees a plain model."""

import warnings
from pathlib import Path
from typing import Any

import peft
import torch
from torch import Tensor
from transformers import PreTrainedModel

from mechground.core.progress import listing


def _grow_vocabulary(model: Any, weights: dict[str, Tensor]) -> None:
    """An adapter that was trained with added tokens holds the whole, larger embedding."""
    embedding = model.get_input_embeddings()
    path = next(name for name, module in model.named_modules() if module is embedding)
    for name, weight in weights.items():
        is_embedding = name.endswith((f"{path}.weight", f"{path}.base_layer.weight"))
        if is_embedding and len(weight) != len(embedding.weight):
            model.resize_token_embeddings(len(weight), mean_resizing=False)


@torch.no_grad()
def merged(model: PreTrainedModel, folder: Path, weights: dict[str, Tensor]) -> Any:
    """Raises a ValueError unless the result is the adapted model."""
    config: Any = peft.PeftConfig.from_pretrained(str(folder))
    if config.peft_type != peft.PeftType.LORA:
        raise ValueError(f"it is of the kind {config.peft_type.value}, and only LoRA works here.")
    _grow_vocabulary(model, weights)
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        adapted: Any = peft.PeftModel(model, config).eval()
        result: Any = peft.set_peft_model_state_dict(adapted, weights)
        missing = [name for name in result.missing_keys if "lora_" in name]
        if unfit := [*result.unexpected_keys, *missing]:
            raise ValueError(f"its tensors do not fit the model: {listing(unfit, 2)}.")
        tokens = torch.arange(3, 11)[None]
        expected = adapted(input_ids=tokens).logits
        plain = adapted.merge_and_unload(safe_merge=True)
    # Merging into the unembedding would also change an embedding that is tied to it.
    error = (plain(input_ids=tokens).logits - expected).abs().max()
    if error > 1e-3 * expected.abs().max():
        raise ValueError("it cannot be merged into the weights without changing the output.")
    return plain.requires_grad_()
