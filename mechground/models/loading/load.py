"""Load a model from its files. The checkpoint's own code is never run."""

import pickle
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from mechground.core.arithmetic import full_precision
from mechground.core.devices import choose_device
from mechground.core.errors import MechgroundError, first_line, is_out_of_memory
from mechground.core.progress import listing, log, spelled_bytes
from mechground.core.quiet import quiet_transformers
from mechground.core.randomness import keeping_random_state
from mechground.models.architectures.architecture import register_with_transformers
from mechground.models.architectures.registry import VISION_LANGUAGE_TITLES
from mechground.models.architectures.vlm.family import Family, family_of, language_model
from mechground.models.architectures.vlm.vision_input import VisionInput
from mechground.models.loading import needs
from mechground.models.loading.checks import agree, plain_trial
from mechground.models.loading.files import VOCABULARIES, ModelFiles
from mechground.models.loading.narrow import moved, narrowed
from mechground.models.patches import PatchEmbedder, PictureInput
from mechground.models.subject import Subject

# The names under which transformers saves a tokenizer that is all in its tokenizer.json.
_WHOLE_TOKENIZERS = ("TokenizersBackend", "PreTrainedTokenizerFast")
# Older checkpoints store their attention masks and rotary frequencies, which are not weights.
_BUFFER = re.compile(r"(attn|attention)\.(bias|masked_bias|causal_mask)$|inv_freq$")
# torch.compile, DistributedDataParallel and the bridge add these parts to the name of a weight.
_WRAPPER = re.compile(r"^module\.|\b(_orig_mod|_original_component)\.")
_TOKENIZER_STEPS = ("normalizer", "pre_tokenizer", "model", "decoder")
_SAMPLE_TEXT = "The child's DOG saw 1,234 cafe\u0301s.\n\n  ¿Qué? 猫"
_QUANTISED = "{} is quantised, so its numbers are not those of float32. Give the original model."


@contextmanager
def loading(name: str, what: str) -> Iterator[None]:
    try:
        with quiet_transformers():
            yield
    except MechgroundError:
        raise
    except Exception as error:  # transformers raises a dozen types for a damaged folder
        if is_out_of_memory(error):
            raise MechgroundError(f"{name}: too little memory to load the {what}.") from None
        raise MechgroundError(f"{name}: cannot load the {what}: {first_line(error)}") from None


def causal_config(folder: Path, name: str) -> Any:
    register_with_transformers()
    with loading(name, "model"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return require_causal(config, name)


def require_causal(config: Any, name: str) -> Any:
    if getattr(config, "quantization_config", None):
        raise MechgroundError(_QUANTISED.format(name))
    family, refusal = family_of(config), None
    if family and not (refusal := family.refusal(config)):
        return config
    has_causal_class = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if hasattr(config, "vision_config") and not has_causal_class:
        raise MechgroundError(
            f"{name} is refused: {refusal or f'the family {config.model_type}'} does not "
            f"work here. The vision-language models that do are {VISION_LANGUAGE_TITLES}."
        )
    kind = (config.architectures or [config.model_type])[0]
    # transformers would give BERT, or a classifier, a head for the next token without complaint.
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if (
        not has_causal_class
        or config.is_encoder_decoder
        or (masked and not getattr(config, "is_decoder", False))
        or kind.endswith(("Classification", "QuestionAnswering"))
    ):
        raise MechgroundError(
            f"{name} is not a causal language model, but a {kind}. "
            "Choose one that predicts the next token, such as gpt2."
        )
    return config


def plain_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {_WRAPPER.sub("", name): tensor for name, tensor in tensors.items()}


def _read_tensors(files: list[Path]) -> dict[str, Tensor]:
    """A pickle is among the files only if the user allowed it, and only its tensors are read."""
    tensors: dict[str, Tensor] = {}
    for file in files:
        if file.suffix == ".safetensors":
            tensors |= load_file(file)
        else:
            try:
                tensors |= torch.load(file, "cpu", weights_only=True)
            except pickle.UnpicklingError:
                raise ValueError(f"{file.name} is damaged, or holds more than tensors.") from None
    return plain_names(tensors)


def _only_copy(files: ModelFiles) -> dict[str, Tensor]:
    first, *others = map(_read_tensors, files.weights)
    for other in others:
        shared = first.keys() & other.keys()
        if not shared or not all(torch.equal(first[n].float(), other[n].float()) for n in shared):
            raise MechgroundError(
                f"{files.name} holds two different models, one in {files.weights[0][0].name} and "
                f"one in the shards from {files.weights[1][0].name} on. Copy the one that you mean "
                "to a folder, with the config and the tokenizer."
            )
    return first


def _unused_in_blocks(model: PreTrainedModel, unused: Collection[str]) -> list[str]:
    """List the unused weights within the blocks. Another task's head, or a mask, does no harm."""
    stacks = {name for name, module in model.named_modules() if isinstance(module, nn.ModuleList)}
    stacks |= {name.removeprefix(f"{model.base_model_prefix}.") for name in stacks}
    in_blocks = (name for name in unused if name.startswith(tuple(f"{s}." for s in stacks)))
    return sorted(name for name in in_blocks if not _BUFFER.search(name))


def from_tensors(name: str, config: Any, tensors: dict[str, Tensor]) -> PreTrainedModel:
    """Build the plain model in float32, and check that every tensor is present, used and finite."""
    weights = (tensor for key, tensor in tensors.items() if key.endswith("weight"))
    if any(weight.itemsize == 1 or not weight.is_floating_point() for weight in weights):
        raise MechgroundError(_QUANTISED.format(name))
    kinds: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    attention: Any = "eager"
    if family_of(config):  # no probe looks into the image encoder, so it keeps its fast attention
        kinds = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        attention = {"text_config": "eager"}
    if sum(tensor.numel() for tensor in tensors.values()) >= needs.NARROW_FROM:
        tensors = narrowed(tensors)
    kind = kinds[type(config)]
    if kind.config_class is config.sub_configs.get("text_config"):
        config = config.get_text_config()
    with loading(name, "model"):
        # Given a folder, transformers would choose among its files, and apply any adapter itself.
        model, info = kind.from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            dtype=torch.float32,
            attn_implementation=attention,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, by name
        )
    faults = {
        "missing": sorted(info["missing_keys"]),
        "of the wrong shape": sorted(entry[0] for entry in info["mismatched_keys"]),
        "that its config has no place for": _unused_in_blocks(model, info["unexpected_keys"]),
        "not finite": [key for key, w in model.named_parameters() if not w.sum().isfinite()],
    }
    for fault, names in faults.items():
        if names:
            raise MechgroundError(f"{name}: damaged, with tensors {fault}: {listing(names, 4)}.")
    return model


def load_weights(files: ModelFiles) -> PreTrainedModel:
    config = causal_config(files.folder, files.name)
    with loading(files.name, "model"):
        tensors = _only_copy(files)
    model = from_tensors(files.name, config, tensors)
    if files.adapter is None:
        return model
    from mechground.models.loading.adapters import merged  # peft takes seconds to import

    with loading(files.name, "adapter"):
        return merged(model, files.adapter.parent, _read_tensors([files.adapter]))


def _as_saved(tokenizer: Any, file: Path) -> Any:
    """A class such as GPT2Tokenizer swaps tokenizer.json's steps for its own, so put them back."""
    if file.is_file():
        saved = Tokenizer.from_file(str(file))
        for step in _TOKENIZER_STEPS if tokenizer.is_fast else ():
            setattr(tokenizer.backend_tokenizer, step, getattr(saved, step))
        saved.no_padding()
        saved.no_truncation()
        if tokenizer.encode(_SAMPLE_TEXT, verbose=False) != saved.encode(_SAMPLE_TEXT).ids:
            raise ValueError(f"{type(tokenizer).__name__} gives other tokens than tokenizer.json.")
    return tokenizer


def load_tokenizer(files: ModelFiles) -> PreTrainedTokenizerBase:
    folder = files.tokenizer
    # With no files, transformers makes up an empty tokenizer without complaint.
    if not any((folder / name).is_file() for name in VOCABULARIES):
        raise MechgroundError(
            f"{files.name}: no tokenizer files. Save the tokenizer beside the model."
        )
    config = causal_config(files.folder, files.name)  # an adapter's folder has none
    with loading(files.name, "tokenizer"):
        # Beside a Qwen2 model, AutoTokenizer would read a word-level vocabulary as byte pairs.
        if get_tokenizer_config(folder).get("tokenizer_class") in _WHOLE_TOKENIZERS:
            return transformers.TokenizersBackend.from_pretrained(folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
        return _as_saved(tokenizer, folder / "tokenizer.json")


def _load_processor(files: ModelFiles, family: Family) -> Any:
    has_own = any(files.tokenizer.glob("*processor_config.json"))  # an adapter may have none
    folder = files.tokenizer if has_own else files.folder
    with loading(files.name, "processor"):
        processor = family.processor.from_pretrained(folder, trust_remote_code=False)
        if not (hasattr(processor, "image_processor") and processor.chat_template):
            raise MechgroundError(
                f"{files.name}: no processor with a chat template. Save one beside the model."
            )
        _as_saved(processor.tokenizer, folder / "tokenizer.json")
    return processor


def as_subject(
    name: str, model: PreTrainedModel, tokenizer: Any, processor: Callable[[Family], Any]
) -> Subject:
    """Hook `model` in place. `processor` is called when a vision-language model first needs it."""
    from mechground.models.loading.hooked import make_subject  # TransformerLens is slow to import

    family, pictures = family_of(model.config), None
    with loading(name, f"{model.config.model_type} model into TransformerLens"):
        try:
            if family:
                pictures = VisionInput(model, family, partial(processor, family))
                whole, model = model, language_model(model, family)
                if not agree(plain_trial(model, None)[1], plain_trial(whole, None)[1]):
                    raise MechgroundError("its language model alone gives other logits")
            subject = make_subject(model, tokenizer)
        except MechgroundError as reason:
            raise MechgroundError(f"{name}: {reason}.") from None
    if family and family.arguments:  # the fast path knows no masks or positions but the usual ones
        subject = replace(subject, stages=lambda: None)
    return replace(subject, pictures=pictures)


@torch.inference_mode(False)  # or no gradient could pass through the weights
@full_precision()
def load_model(
    files: ModelFiles,
    device: str,
    held_out: NDArray[np.int32] | None = None,
    features: NDArray[np.float16] | None = None,
) -> Subject:
    """`features` are the held-out pictures of a model that was trained on pictures."""
    chosen = choose_device(device)
    if files.parameters() >= needs.NARROW_FROM:
        config = causal_config(files.folder, files.name)
        needed = needs.needs_of(config)
        needs.require_memory(files.name, needed, chosen)
        log.info("%s needs about %s of memory.", files.name, spelled_bytes(needed.memory_bytes))
    with keeping_random_state(chosen):
        tokenizer, model = load_tokenizer(files), moved(load_weights(files), chosen)
        subject = as_subject(files.name, model, tokenizer, partial(_load_processor, files))
        if features is not None:
            embedder = PatchEmbedder(features.shape[-1], subject.size.width)
            embedder.load(files.folder)
            subject = replace(subject, pictures=PictureInput(embedder.to(chosen), features))
    return replace(subject, held_out=held_out)
