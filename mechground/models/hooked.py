"""Put TransformerLens hooks on a freshly loaded model, and name its sites."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers import Mamba2ForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

from mechground.models.lstm import LSTMForCausalLM
from mechground.models.mamba2 import use_portable_mixers
from mechground.models.stages import gpt2_stages, lstm_stages, mamba2_stages
from mechground.models.subject import Site, Subject
from mechground.models.tree import Stages

_MAMBA_TAPS = ("hook_pattern", "hook_scan", "hook_z")


class _Hooked(nn.Module):
    """A module between `hook_in` and `hook_out`, as the bridge names them."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.hook_in, self.inner, self.hook_out = HookPoint(), inner, HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        return self.hook_out(self.inner(self.hook_in(x)))


class HookedLSTM(HookedRootModule):
    """TransformerLens has no LSTM, so this gives ours the bridge's hook names."""

    def __init__(self, model: LSTMForCausalLM) -> None:
        super().__init__()
        self.embed = _Hooked(model.embed)
        self.blocks = nn.ModuleList(_Hooked(block) for block in model.blocks)
        self.ln_final = _Hooked(model.ln_final)
        self.unembed = _Hooked(model.lm_head)
        self.setup()

    def forward(
        self, tokens: Int[Tensor, "batch pos"], use_cache: bool = False
    ) -> Float[Tensor, "batch pos vocab"]:
        resid = self.embed(tokens)
        for block in self.blocks:
            resid = block(resid)
        return self.unembed(self.ln_final(resid))


def _bridge(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Any:
    return build_bridge_from_module(
        model, type(model).__name__, hf_config=model.config, tokenizer=tokenizer
    )


def _hooked_mamba2(model: Mamba2ForCausalLM, tokenizer: PreTrainedTokenizerBase) -> Any:
    """The bridge, with three more hooks on each mixer that its output really flows through."""
    use_portable_mixers(model)
    mixers = [layer.mixer for layer in model.backbone.layers]
    bridge = _bridge(model, tokenizer)
    for block, mixer in zip(bridge.blocks, mixers, strict=True):
        mixer.taps = tuple(HookPoint() for _ in _MAMBA_TAPS)
        for name, point in zip(_MAMBA_TAPS, mixer.taps, strict=True):
            setattr(block.mixer, name, point)
    bridge._scan_existing_hooks(bridge, "")  # there is no public way to register a hook point
    return bridge


def _while_untouched(hooked: Any, stages: Stages | None) -> Callable[[], Stages | None]:
    """The stages bypass every hook, so they stand in only for the model as it was loaded."""
    modules = list(hooked.modules())

    hooks = [own for m in modules for own in (m._forward_hooks, m._forward_pre_hooks)]
    children = [module._modules for module in modules if module._modules]

    def state() -> tuple[Any, ...]:
        counts, parts = list(map(len, hooks)), list(map(dict, children))
        return counts, parts, hooked.training, getattr(hooked, "compatibility_mode", False)

    as_loaded = state()
    return lambda: stages if stages and state() == as_loaded else None


def make_subject(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Subject:
    """Takes `model` over: hooking changes it, and it can no longer be saved."""
    model.eval()
    config = model.config
    hooked: Any
    suffixes: dict[Site, str]
    traits: dict[str, Any]
    stages: Stages | None
    if isinstance(model, LSTMForCausalLM):
        hooked, heads, suffixes, traits = HookedLSTM(model), 0, {}, {"architecture": "lstm"}
        stages = lstm_stages(model)
    elif isinstance(model, Mamba2ForCausalLM):
        hooked, heads = _hooked_mamba2(model, tokenizer), config.num_heads
        suffixes = {
            "head": "mixer.hook_z",
            "mixing": "mixer.hook_pattern",
            "edge": "mixer.hook_pattern",
        }
        traits = {"architecture": "mamba2", "spread": config.conv_kernel - 1, "cut_value": 0.0}
        stages = mamba2_stages(hooked)
    else:
        hooked = _bridge(model, tokenizer)
        heads = hooked.cfg.n_heads
        suffixes = {
            "head": "attn.hook_z",
            "mlp": "hook_mlp_out",
            "mixing": "attn.hook_pattern",
            "edge": "attn.hook_attn_scores",
        }
        limit = getattr(config, "max_position_embeddings", None)
        traits = {"architecture": config.model_type, "max_tokens": limit, "cut_value": -torch.inf}
        stages = gpt2_stages(hooked, config) if config.model_type == "gpt2" else None
    layers = range(len(hooked.blocks))
    names = {site: [f"blocks.{n}.{suffix}" for n in layers] for site, suffix in suffixes.items()}
    names["resid"] = [*(f"blocks.{n}.hook_in" for n in layers), f"blocks.{layers[-1]}.hook_out"]
    present = set(hooked.hook_dict)
    names = {site: hooks for site, hooks in names.items() if present.issuperset(hooks)}
    return Subject(
        model=hooked.eval(),
        tokenizer=tokenizer,
        n_layers=len(layers),
        n_heads=heads if "head" in names else 0,
        hook_names=names,
        stages=_while_untouched(hooked, stages),
        **traits,
    )
