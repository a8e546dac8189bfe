"""A subject from a model that the caller has loaded. Hooking changes a model, so it gets a copy."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformer_lens.model_bridge import TransformerBridge
from transformers import PreTrainedModel

from mechground.core.arithmetic import full_precision
from mechground.core.devices import choose_device
from mechground.core.errors import MechgroundError
from mechground.core.randomness import keeping_random_state
from mechground.models.architectures.vlm.family import family_of
from mechground.models.loading import load
from mechground.models.loading.checks import agree, trial_tokens
from mechground.models.loading.narrow import HALF_TYPES, moved, narrowed
from mechground.models.subject import Subject

_LARGEST_ERROR = 0.02  # nats; Pythia's logits are near 1,000, so a relative tolerance is too wide


def _name(model: PreTrainedModel) -> str:
    """A folder's path is private, so only its last part is kept."""
    given = model.config.name_or_path
    is_folder = Path(given).is_absolute() or Path(given).exists()
    return (Path(given).name if is_folder else given) or model.config.model_type


def _copy(model: PreTrainedModel, name: str, config: Any, is_bridged: bool) -> PreTrainedModel:
    """Build a new model from the config, and give it the caller's weights and buffers."""
    names = tensors = load.plain_names(model.state_dict())
    if is_bridged:  # a bridge also lists the weights under further names of its own
        with torch.device("meta"):
            names = type(model)._from_config(config, attn_implementation="eager").state_dict()
    copies = {key: tensors[key].to("cpu", copy=True) for key in names if key in tensors}
    copy = load.from_tensors(name, config, copies)
    buffers = load.plain_names(dict(model.named_buffers()))
    for key, buffer in copy.named_buffers():  # a state dict lacks the rotary frequencies
        buffer.copy_(buffers.get(key, buffer))
    return copy


def _as_float32(tensors: dict[str, Any]) -> dict[str, Any]:
    in_16_bits = {k: t for k, t in tensors.items() if t is not None and t.dtype in HALF_TYPES}
    return tensors | {key: tensor.float() for key, tensor in narrowed(in_16_bits).items()}


def _silence_hooks(module: torch.nn.Module, restore: ExitStack) -> None:
    """Switch the caller's hooks off until `restore` closes. Those of transformers stay on."""
    for hooks in (module._forward_hooks, module._forward_pre_hooks):
        for key, hook in hooks.items():
            if not getattr(hook, "__module__", "").startswith("transformers."):
                restore.callback(hooks.__setitem__, key, hook)
                hooks[key] = lambda *_: None


@torch.no_grad()
def _gives_same_output(subject: Subject, model: PreTrainedModel) -> bool:
    """Run the caller's own modules once, in float32 and with no dropout or hook."""
    vision: Any = subject.pictures
    prompt = trial_tokens(subject.size.tokens, subject.size.max_tokens)[0].tolist()
    inputs = {"input_ids": torch.tensor([prompt])}
    if vision and vision.processor.chat_template:
        image = Image.radial_gradient("L").convert("RGB")
        prompt = vision.prompt(vision.chat("?"), vision.show("trial", image.size, image.copy))
        inputs = vision.inputs(vision.chat("?"), image)
    inputs = {key: value.to(model.device) for key, value in inputs.items()}
    with ExitStack() as restore, torch.compiler.set_stance("force_eager"):
        for module in model.modules():
            restore.callback(vars(module).update, dict(vars(module)))
            wide = {kind: _as_float32(vars(module)[kind]) for kind in ("_parameters", "_buffers")}
            vars(module).update(wide, training=False)
            _silence_hooks(module, restore)
        if "flash" in (attention := model.config._attn_implementation or ""):  # it lacks float32
            restore.callback(setattr, model.config, "_attn_implementation", attention)
            model.config._attn_implementation = "eager"
        logits = model(**inputs, use_cache=False).logits[0, -1].cpu()
    return agree(subject.run([prompt])[0].cpu() + logits.logsumexp(0), logits, _LARGEST_ERROR)


@torch.inference_mode(False)
@full_precision()
def copied_subject(given: Any, tokenizer: Any, device: str) -> Subject:
    """The `tokenizer` of a vision-language model is its processor."""
    model = getattr(given, "_orig_mod", given)  # torch.compile keeps the model there
    if is_bridged := isinstance(given, TransformerBridge):
        if given.compatibility_mode:
            raise MechgroundError(
                "This bridge is in compatibility mode, which has rewritten its weights. Give one "
                "that is not, or the model's name."
            )
        model = given.original_model
        tokenizer = tokenizer or getattr(given, "processor", None) or given.tokenizer
    has_head = isinstance(model, PreTrainedModel) and model.get_output_embeddings() is not None
    if not has_head or getattr(model, "peft_config", None):
        raise MechgroundError(
            f"Cannot load a {type(given).__name__}. Give a name, a folder, a TransformerLens "
            "bridge, or a transformers language model with any adapter merged into it."
        )
    name, chosen = _name(model), choose_device(device)
    config = load.require_causal(deepcopy(model.config), name)
    if tokenizer is None or (family_of(config) and not hasattr(tokenizer, "image_processor")):
        needed = "processor" if family_of(config) else "tokenizer"
        raise MechgroundError(f"{name} is already loaded, so give its {needed} as tokenizer=….")
    with keeping_random_state(chosen), load.loading(name, "model"):
        processor, copy = deepcopy(tokenizer), moved(_copy(model, name, config, is_bridged), chosen)
        tokenizer = getattr(processor, "tokenizer", processor)
        subject = load.as_subject(name, copy, tokenizer, lambda _: processor)
        if not _gives_same_output(subject, model):
            raise MechgroundError(
                f"{name} gives other logits than a copy of its config and weights, so a module or "
                "a `forward` has changed it. Load it unchanged, and make your change with edits= "
                "or on `subject.model`."
            )
    return replace(subject, name=name)
