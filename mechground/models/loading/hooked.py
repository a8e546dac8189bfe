"""Put TransformerLens hooks on a freshly loaded model of any family, and name its sites."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule
from transformer_lens.model_bridge.generalized_components import AttentionBridge
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from mechground.models.architectures.architecture import Architecture, architecture_of
from mechground.models.architectures.stack import Stack
from mechground.models.engine.network import Site, Sites, Size
from mechground.models.engine.tree import Stages
from mechground.models.loading.checks import checked, plain_trial
from mechground.models.subject import Subject

_AT_SOFTMAX: dict[Site, str] = {"edge": "attn.hook_softmax_in", "mixing": "attn.hook_softmax_out"}


class _Hooked(nn.Module):
    """Wraps a module between `hook_in` and `hook_out`, as the bridge does."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.hook_in, self.original_component, self.hook_out = HookPoint(), inner, HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        return self.hook_out(self.original_component(self.hook_in(x)))


class HookedStack(HookedRootModule):
    """Gives the bridge's hook names to a model that TransformerLens does not know."""

    def __init__(self, stack: Stack, architecture: Architecture) -> None:
        super().__init__()
        heads = getattr(stack.config, "num_attention_heads", 0)
        self.cfg = SimpleNamespace(n_heads=heads, n_key_value_heads=None)
        self.embed = _Hooked(stack.embed)
        self.pos_embed = _Hooked(stack.pos_embed) if stack.pos_embed else None
        self.blocks = nn.ModuleList(_Hooked(block) for block in stack.blocks)
        for block in self.blocks:
            architecture.tap(block, HookPoint)
        self.ln_final = _Hooked(stack.ln_final)
        self.unembed = _Hooked(stack.lm_head)
        self.setup()

    def forward(
        self, tokens: Int[Tensor, "batch pos"], use_cache: bool = False
    ) -> Float[Tensor, "batch pos vocab"]:
        resid = self.embed(tokens)
        if self.pos_embed:
            positions = torch.arange(tokens.shape[1], device=tokens.device)
            resid = resid + self.pos_embed(positions.expand_as(tokens))
        for block in self.blocks:
            resid = block(resid)
        return self.unembed(self.ln_final(resid))


class _AroundSoftmax(TorchFunctionMode):
    """Stands in for an attention module's `forward`, and runs hooks around its softmax."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.attention, self.forward = attention, attention.original_component.forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self:
            return self.forward(*args, **kwargs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (F.softmax, torch.softmax, Tensor.softmax):
            return func(*args, **kwargs or {})
        scores = self.attention.hook_softmax_in(args[0])
        return self.attention.hook_softmax_out(func(scores, *args[1:], **kwargs or {}))


def _tap_softmax(block: Any) -> bool:
    """Where the bridge leaves attention to transformers, as for OPT, GPT-J and GPT-Neo, its hooks
    on the scores and the pattern run after both were used. So two hooks are put on the softmax.
    """
    attention = getattr(block, "attn", None)
    if not isinstance(attention, AttentionBridge) or attention.computes_attention_itself:
        return False
    attention.hook_softmax_in, attention.hook_softmax_out = HookPoint(), HookPoint()
    attention.original_component.forward = _AroundSoftmax(attention)
    return True


def _without_absent_parts(model: PreTrainedModel, adapter: Any) -> None:
    """The bridge guesses whether OPT has a final norm, and fails on one that is None."""
    for part, component in list(adapter.component_mapping.items()):
        with suppress(AttributeError):
            if component.name and attrgetter(component.name)(model) is None:
                del adapter.component_mapping[part]


def _bridged(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, architecture: Architecture
) -> tuple[Any, dict[Site, str]]:
    """Return the bridge, and the hook of each site within a block."""
    # Given a name, the bridge would load the tokenizer again, with none of our precautions.
    nameless = copy(tokenizer)
    nameless.name_or_path, nameless.init_kwargs = "", tokenizer.init_kwargs | {"name_or_path": ""}
    bridge = build_bridge_from_module(
        model,
        type(model).__name__,
        hf_config=model.config,
        tokenizer=nameless,
        post_adapter_hook=partial(_without_absent_parts, model),
    )
    sites = dict(architecture.sites)
    for block in bridge.blocks:
        architecture.tap(block, HookPoint)
        if _tap_softmax(block):
            sites |= _AT_SOFTMAX
    bridge._scan_existing_hooks(bridge, "")  # there is no public way to register a hook point
    return bridge, sites


def _readout(hooked: Any, resid: Tensor) -> Tensor:
    """Post-norm OPT has a projection for a final norm. Gemma 2 caps its logits; Cohere scales."""
    for name in ("ln_final", "project_out", "unembed"):
        if name in hooked._modules:
            resid = getattr(hooked, name)(resid)
    if isinstance(hooked, HookedStack):
        return resid
    return hooked.adapter.apply_output_logits_transform(resid)


def _while_untouched(hooked: Any, stages: Stages | None) -> Callable[[], Stages | None]:
    """The stages bypass every hook, so they stand in only for the model as it was loaded."""
    modules = list(hooked.modules())
    hooks = [
        kind
        for module in modules
        for kind in (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks)
    ]
    children = [module._modules for module in modules if module._modules]

    def state() -> tuple[Any, ...]:
        counts, parts = list(map(len, hooks)), list(map(dict, children))
        return counts, parts, hooked.training, getattr(hooked, "compatibility_mode", False)

    as_loaded = state()
    return lambda: stages if stages and state() == as_loaded else None


def make_subject(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Subject:
    """Hook `model` in place and check the result. The model can no longer be saved afterwards."""
    name, architecture = architecture_of(model.config)
    config = model.config.get_text_config()
    max_tokens = getattr(config, "max_position_embeddings", None)
    n_tokens, width = model.get_input_embeddings().weight.shape
    n_parameters = sum(weight.numel() for weight in model.parameters())
    architecture.make_runnable(model)
    trial = plain_trial(model.eval(), max_tokens)
    architecture.prepare(model)
    if isinstance(model, Stack):
        hooked, sites = HookedStack(model, architecture), dict(architecture.sites)
    else:
        hooked, sites = _bridged(model, tokenizer, architecture)
    layers = range(len(hooked.blocks))
    names = {site: [f"blocks.{n}.{suffix}" for n in layers] for site, suffix in sites.items()}
    names["resid"] = [*(f"blocks.{n}.hook_in" for n in layers), f"blocks.{layers[-1]}.hook_out"]
    present, refusals = set(hooked.hook_dict), {}
    for site, hooks in list(names.items()):
        if (count := len(present.intersection(hooks))) < len(hooks):
            del names[site]
            if count:
                refusals[site] = f"only {count} of its {len(hooks)} layers have it, and all must"
            elif site != "mlp" and hasattr(config, "num_attention_heads"):
                refusals[site] = f"TransformerLens has no hook {hooks[0]} for it"
    n_heads = hooked.cfg.n_heads if names.keys() & {"head", "mixing"} else 0
    reach = architecture.convolution_reach(config)
    subject = Subject(
        model=hooked.eval(),
        tokenizer=tokenizer,
        architecture=name,
        size=Size(len(layers), n_heads, width, n_tokens, max_tokens, n_parameters),
        sites=Sites(names, refusals, architecture.cut_value, reach),
        readout=partial(_readout, hooked),
        stages=_while_untouched(hooked, architecture.stages(hooked, config)),
    )
    return checked(subject, *trial)
