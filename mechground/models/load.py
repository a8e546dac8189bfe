"""Load a model from a folder or the hub: safetensors only, and never the checkpoint's own code."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from mechground.core.devices import choose_device
from mechground.core.errors import MechgroundError, first_line
from mechground.core.files import StrPath
from mechground.core.progress import listing
from mechground.core.quiet import quiet_transformers
from mechground.models import lstm  # noqa: F401  (lets transformers open its checkpoints)
from mechground.models.patches import PatchEmbedder, PictureInput
from mechground.models.subject import Subject

_TEXT_WINDOW = 64


def load_weights(source: StrPath) -> PreTrainedModel:
    """The plain transformers model in float32, with every tensor present and finite."""
    if Path(source).is_dir() and not any(Path(source).glob("*.safetensors")):
        raise MechgroundError(
            f"{source}: no model.safetensors. Pickled weights (.bin, .pt) are never opened; "
            "save the model as safetensors."
        )
    try:
        with quiet_transformers():
            model, info = AutoModelForCausalLM.from_pretrained(
                str(source),
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                attn_implementation="eager",
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # reported below, by name
            )
    except Exception as error:  # transformers raises a dozen types for a damaged folder
        raise MechgroundError(f"{source}: cannot load the model: {first_line(error)}") from None
    faults = {
        "missing": sorted(info["missing_keys"]),
        "of the wrong shape": sorted(entry[0] for entry in info["mismatched_keys"]),
        "not finite": [name for name, w in model.named_parameters() if not w.isfinite().all()],
    }
    for fault, names in faults.items():
        if names:
            raise MechgroundError(f"{source}: damaged, with tensors {fault}: {listing(names, 4)}.")
    return model


def load_tokenizer(source: StrPath) -> PreTrainedTokenizerBase:
    try:
        with quiet_transformers():
            tokenizer = AutoTokenizer.from_pretrained(str(source), trust_remote_code=False)
    except Exception as error:
        raise MechgroundError(f"{source}: cannot load the tokenizer: {first_line(error)}") from None
    # With no tokenizer files, transformers makes up an empty tokenizer without complaint.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise MechgroundError(f"{source}: no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer


def load_model(
    source: StrPath,
    tokenizer_source: StrPath,
    device: str,
    held_out: NDArray[np.int32] | None = None,
    features: NDArray[np.float16] | None = None,
) -> Subject:
    """`features` are the held-out pictures of a model that was trained on pictures."""
    chosen = choose_device(device)
    model, tokenizer, pictures = load_weights(source), load_tokenizer(tokenizer_source), None
    if features is not None:
        embedder = PatchEmbedder(features.shape[-1], model.config.hidden_size)
        embedder.load(Path(source))
        pictures = PictureInput(embedder.to(chosen), features)
    from mechground.models.hooked import make_subject  # TransformerLens takes seconds to import

    try:
        with quiet_transformers():
            subject = make_subject(model.to(chosen), tokenizer)
    except (ValueError, AttributeError, KeyError) as error:
        raise MechgroundError(
            f"{source}: TransformerLens cannot hook this model: {first_line(error)}"
        ) from None
    return replace(subject, held_out=held_out, pictures=pictures)


def load_subject(source: StrPath, *, text: str | None = None, device: str = "auto") -> Subject:
    """Load any causal model that TransformerLens supports, by folder or by hub name.

    `text` is held-out prose on which a tuned lens can be fitted.
    """
    subject = load_model(source, source, device)
    if text is None:
        return subject
    window = min(_TEXT_WINDOW, subject.max_tokens or _TEXT_WINDOW)
    with quiet_transformers():
        ids = np.array(subject.encode(text), dtype=np.int32)
    return replace(subject, held_out=ids[: len(ids) // window * window].reshape(-1, window))
