"""Load a model from a folder or the hub: safetensors only, and never the checkpoint's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from mechground.core.devices import choose_device
from mechground.core.errors import MechgroundError, first_line, is_out_of_memory
from mechground.core.files import StrPath
from mechground.core.progress import listing
from mechground.core.quiet import quiet_transformers
from mechground.models.architecture import register_with_transformers
from mechground.models.checks import require_same_logits
from mechground.models.files import ModelFiles, locate
from mechground.models.hub_errors import explained
from mechground.models.patches import PatchEmbedder, PictureInput
from mechground.models.registry import vision_language_titles
from mechground.models.subject import Subject
from mechground.models.vlm.family import Family, family_of, language_model
from mechground.models.vlm.sight import Sight

# The names under which transformers saves a tokenizer that is all in its tokenizer.json.
_WHOLE_TOKENIZERS = ("TokenizersBackend", "PreTrainedTokenizerFast")


@contextmanager
def _loading(name: str, what: str) -> Iterator[None]:
    try:
        with quiet_transformers(), explained(name):
            yield
    except MechgroundError:
        raise
    except Exception as error:  # transformers raises a dozen types for a damaged folder
        if is_out_of_memory(error):
            raise MechgroundError(
                f"{name}: too little memory to load the {what}. It takes 4 bytes a weight."
            ) from None
        raise MechgroundError(f"{name}: cannot load the {what}: {first_line(error)}") from None


def causal_config(files: ModelFiles) -> Any:
    """Read before the weights are downloaded."""
    if files.fetch("config.json") is None:
        raise MechgroundError(f"{files.name}: no config.json, so it is no transformers model.")
    register_with_transformers()
    with _loading(files.name, "model"):
        config = transformers.AutoConfig.from_pretrained(
            files.name, revision=files.commit, trust_remote_code=False
        )
    config.transformers_weights = None  # it could name a pickle
    family, refusal = family_of(config), None
    if family and not (refusal := family.refusal(config)):
        return config
    if (
        hasattr(config, "vision_config")
        and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    ):
        raise MechgroundError(
            f"{files.name} is refused: {refusal or f'the family {config.model_type}'} does not "
            f"work here. The vision-language models that do are {vision_language_titles()}."
        )
    kind = (config.architectures or [config.model_type])[0]
    # transformers would give BERT, or a classifier, a head for the next token without complaint.
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        or config.is_encoder_decoder
        or (masked and not getattr(config, "is_decoder", False))
        or kind.endswith(("Classification", "QuestionAnswering"))
    ):
        raise MechgroundError(
            f"{files.name} is not a causal language model, but a {kind}. "
            "Choose one that predicts the next token, such as gpt2."
        )
    return config


def load_weights(source: StrPath | ModelFiles) -> PreTrainedModel:
    """The plain transformers model in float32, with every tensor present and finite."""
    files = source if isinstance(source, ModelFiles) else locate(source)
    config = causal_config(files)
    files.weights()
    kind: Any = transformers.AutoModelForCausalLM
    attention: Any = "eager"
    if family_of(config):  # no probe looks into the image encoder, so it keeps its fast attention
        kind, attention = transformers.AutoModelForImageTextToText, {"text_config": "eager"}
    with _loading(files.name, "model"):
        model, info = kind.from_pretrained(
            files.name,
            revision=files.commit,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation=attention,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, by name
        )
    faults = {
        "missing": sorted(info["missing_keys"]),
        "of the wrong shape": sorted(entry[0] for entry in info["mismatched_keys"]),
        "not finite": [name for name, w in model.named_parameters() if not w.sum().isfinite()],
    }
    for fault, names in faults.items():
        if names:
            raise MechgroundError(
                f"{files.name}: damaged, with tensors {fault}: {listing(names, 4)}."
            )
    return model


def load_tokenizer(source: StrPath | ModelFiles) -> PreTrainedTokenizerBase:
    files = source if isinstance(source, ModelFiles) else locate(source)
    with _loading(files.name, "tokenizer"):
        saved_as = get_tokenizer_config(files.name, revision=files.commit).get("tokenizer_class")
        # Beside a Qwen2 model, AutoTokenizer would read a word-level vocabulary as byte pairs.
        whole = saved_as in _WHOLE_TOKENIZERS
        kind = transformers.TokenizersBackend if whole else transformers.AutoTokenizer
        tokenizer = kind.from_pretrained(files.name, revision=files.commit, trust_remote_code=False)
    # With no tokenizer files, transformers makes up an empty tokenizer without complaint.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise MechgroundError(
            f"{files.name}: no tokenizer files. Save the tokenizer beside the model."
        )
    return tokenizer


def _load_processor(source: StrPath | ModelFiles, family: Family) -> Any:
    files = source if isinstance(source, ModelFiles) else locate(source)
    with _loading(files.name, "processor"):
        processor = family.processor.from_pretrained(
            files.name, revision=files.commit, trust_remote_code=False
        )
    if not (hasattr(processor, "image_processor") and processor.chat_template):
        raise MechgroundError(
            f"{files.name}: no processor with a chat template. Save one beside the model."
        )
    return processor


@torch.inference_mode(False)  # or no gradient could pass through the weights
def load_model(
    source: StrPath | ModelFiles,
    tokenizer_source: StrPath | ModelFiles,
    device: str,
    held_out: NDArray[np.int32] | None = None,
    features: NDArray[np.float16] | None = None,
) -> Subject:
    """`features` are the held-out pictures of a model that was trained on pictures."""
    chosen = choose_device(device)
    model, tokenizer = load_weights(source).to(chosen), load_tokenizer(tokenizer_source)
    name, family = model.name_or_path, family_of(model.config)
    pictures: PictureInput | Sight | None = None
    if features is not None:
        embedder = PatchEmbedder(features.shape[-1], model.config.hidden_size)
        embedder.load(Path(name))
        pictures = PictureInput(embedder.to(chosen), features)
    from mechground.models.hooked import make_subject  # TransformerLens takes seconds to import

    with _loading(name, f"{model.config.model_type} model into TransformerLens"):
        try:
            if family:
                pictures = Sight(model, family, partial(_load_processor, tokenizer_source, family))
                whole, model = model, language_model(model, family)
                require_same_logits(model, whole)
            subject = make_subject(model, tokenizer)
        except MechgroundError as reason:
            raise MechgroundError(f"{name}: {reason}.") from None
    if family and family.arguments:  # the fast path knows no masks or positions but the usual ones
        subject = replace(subject, stages=lambda: None)
    return replace(subject, held_out=held_out, pictures=pictures)


def load_subject(
    source: StrPath, *, text: str | None = None, device: str = "auto", revision: str | None = None
) -> Subject:
    """Load any causal model that TransformerLens supports, by folder or by hub name.

    Of a vision-language model, the subject is the language model inside it.

    `text` is held-out prose on which a tuned lens can be fitted. `revision` is a branch, tag or
    commit on the hub.
    """
    files = locate(source, revision)
    subject = load_model(files, files, device)
    return subject if text is None else subject.with_text(text)
