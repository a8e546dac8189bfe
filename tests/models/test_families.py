"""Every intervention on every family, against the same edit made in plain transformers."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from einops import rearrange
from random_edits import random_query
from tiny_models import FAMILIES, HEADS, LAYERS, WORDS, tiny_model
from torch import nn

from mechground.models.architectures.build import build_tokenizer
from mechground.models.engine.edits import edits_at
from mechground.models.engine.scoring import Query, surprisal
from mechground.models.loading.hooked import make_subject

MATCH, MISMATCH, TARGET, GROUND, HEAD = (0, 9, 11, 5, 20, 7), (0, 9, 11, 30, 20, 7), 13, 3, 2
FAST = ("gpt2", "gpt_neox", "gpt_neox-sequential", "llama", "mistral", "qwen2", "qwen3", "olmo2")
FAST += ("gemma2", "gemma3_text", "gemma3_text-mixed", "qwen2-window")


class Plain:
    """transformers' model, with its parts found by the names that the families give them."""

    def __init__(self, model):
        self.model = model
        self.blocks = next(m for m in model.modules() if isinstance(m, nn.ModuleList))

    def _part(self, layer, *names):
        named = dict(self.blocks[layer].named_modules())
        return next(m for name in names for path, m in named.items() if path.endswith(name))

    def attention(self, layer):
        return self._part(layer, "attention", "attn")

    def _hook(self, site, layer, change):
        def on_input(_, args, kwargs):
            if args:
                return (change(args[0]), *args[1:]), kwargs
            return args, kwargs | {"hidden_states": change(kwargs["hidden_states"])}

        def on_output(_, args, output):
            return (change(output[0]), *output[1:]) if type(output) is tuple else change(output)

        if site == "head":
            part = self._part(layer, "o_proj", "out_proj", "attn.c_proj", ".dense")
        elif site == "mlp":
            names = "down_proj", "4h_to_h", "fc2", "fc_out", "mlp.c_proj"
            return self._part(layer, *names).register_forward_hook(on_output)
        elif layer == LAYERS:
            return self.blocks[-1].register_forward_hook(on_output)
        else:
            part = self.blocks[layer]
        return part.register_forward_pre_hook(on_input, with_kwargs=True)

    def log_probs(self, prompt):
        return self.model(torch.tensor([prompt]), use_cache=False).logits[0, -1].log_softmax(-1)

    def bits(self, prompt):
        return -self.log_probs(prompt)[TARGET].item() / math.log(2)

    def replaced(self, site, layer, unit, patch):
        """The mismatch's surprisal with one head or position zeroed, or taken from the match."""

        def units(x):  # OPT's MLP has no batch axis
            x = x.reshape(len(MATCH), -1)
            return rearrange(x, "t (h d) -> h t d", h=HEADS) if site == "head" else x

        def change(x):
            x = x.clone(memory_format=torch.contiguous_format)
            units(x)[unit] = units(seen[0])[unit] if patch else 0
            return x

        seen = []
        with self._hook(site, layer, lambda x: seen.append(x.clone()) or x):
            self.bits(MATCH)
        with self._hook(site, layer, change):
            return self.bits(MISMATCH)

    def knocked_out(self, layers):
        def masked(_, args, kwargs):
            mask = kwargs["attention_mask"].clone()
            mask[..., -1, GROUND] = torch.finfo(mask.dtype).min
            return args, kwargs | {"attention_mask": mask}

        with ExitStack() as hooks:
            for layer in layers:
                attention = self.attention(layer)
                hooks.enter_context(attention.register_forward_pre_hook(masked, with_kwargs=True))
            return self.bits(MATCH)


@cache
def _pair(family):
    return make_subject(tiny_model(family), build_tokenizer(WORDS)), Plain(tiny_model(family))


@pytest.fixture(params=FAMILIES)
def pair(request):
    subject, plain = _pair(request.param)
    assert not subject.sites.refusals
    assert (subject.stages() is not None) == (request.param in FAST)
    return subject, plain


def both_paths(subject):
    return [subject, replace(subject, stages=lambda: None)] if subject.stages() else [subject]


def test_parameters_are_counted_as_transformers_counts_them(pair):
    subject, plain = pair
    assert subject.size.parameters == plain.model.num_parameters()


@pytest.mark.parametrize("site", ["head", "mlp", "resid"])
@torch.no_grad()
def test_zeroing_and_patching(pair, site):
    subject, plain = pair
    within = [HEAD] if site == "head" else [GROUND, len(MATCH) - 1]
    cells = [(layer, unit) for layer in range(LAYERS + (site == "resid")) for unit in within]
    for patch in (False, True):
        expected = np.array([plain.replaced(site, *cell, patch) for cell in cells])
        assert np.abs(expected - plain.bits(MISMATCH)).max() > 1e-3
        edits = [edits_at(site, (cell,), MATCH if patch else None) for cell in cells]
        queries = [Query(MISMATCH, ((TARGET,),), each) for each in edits]
        for path in both_paths(subject):
            bits = surprisal(path, [*queries, Query(MATCH, ((TARGET,),))])[:, 0]
            assert bits == pytest.approx([*expected, plain.bits(MATCH)], abs=1e-4)


@torch.no_grad()
def test_knocking_out_an_edge(pair):
    subject, plain = pair
    choices = [[], [0], [1], [0, 1]]
    heads = [tuple(product(layers, range(HEADS))) for layers in choices]
    queries = [Query(MATCH, ((TARGET,),), edits_at("edge", h, ground=(GROUND,))) for h in heads]
    expected = [plain.knocked_out(layers) for layers in choices]
    assert abs(expected[-1] - expected[0]) > 1e-3
    for path in both_paths(subject):
        bits = surprisal(path, queries)
        assert bits[:, 0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", FAST)
def test_random_batches_are_the_same_on_both_paths(family):
    fast, hooked = both_paths(_pair(family)[0])
    for seed in range(20):
        rng = np.random.default_rng(seed)
        queries = [random_query(fast, rng) for _ in range(12)]
        assert surprisal(fast, queries) == pytest.approx(surprisal(hooked, queries), abs=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"},
        {"num_key_value_heads": 1, "tie_word_embeddings": True},
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}},
        {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0}},
        {
            "rope_parameters": {  # its frequencies change past 5 tokens
                "rope_type": "longrope",
                "factor": 2.0,
                "short_factor": [1.0] * 6,
                "long_factor": [3.0] * 6,
                "original_max_position_embeddings": 5,
            }
        },
    ],
)
def test_variants_of_llama_on_the_fast_path(changes):
    subject = make_subject(tiny_model("llama", **changes), build_tokenizer(WORDS))
    plain, prompts = Plain(tiny_model("llama", **changes)), [MATCH * 3, MATCH[:3]]
    assert (subject.stages() is None) == ("longrope" in str(changes))
    assert subject.surprisal_bits(prompts, [TARGET] * 2) == pytest.approx(
        [plain.bits(prompt) for prompt in prompts], abs=1e-4
    )


def test_the_pattern_and_its_gradient(pair):
    (subject, plain), patterns = pair, []
    log_probs = subject.run(
        [MATCH], {("mixing", n): patterns.append for n in range(LAYERS)}, grad=True
    )
    gradients = torch.autograd.grad(log_probs[0, TARGET], patterns)
    output = plain.model(torch.tensor([MATCH]), output_attentions=True, use_cache=False)
    expected = torch.autograd.grad(output.logits[0, -1].log_softmax(-1)[TARGET], output.attentions)
    assert torch.allclose(torch.cat(patterns), torch.cat(output.attentions), atol=1e-5)
    assert torch.allclose(torch.cat(gradients), torch.cat(expected), atol=1e-4)
    assert torch.cat(gradients).abs().max() > 0.01


@torch.no_grad()
def test_the_lens_ends_in_the_models_own_output(pair):
    subject, plain = pair
    final = subject.read([MATCH], "resid")[-1]
    for path in both_paths(subject):
        assert torch.allclose(path.decode(final)[0, -1], plain.log_probs(MATCH), atol=1e-4)
