"""The tree against its slow twin, the hooked model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from helpers import ARCHITECTURES, few
from hypothesis import given
from hypothesis import strategies as st
from random_edits import random_query
from transformers import GPT2Config, GPT2LMHeadModel

from mechground import MechgroundError, Patch, ProbeSettings, probes
from mechground.models.engine import scoring, tree
from mechground.models.engine import scoring as engine
from mechground.models.engine.edits import edits_at
from mechground.models.engine.scoring import Query, surprisal
from mechground.models.loading.hooked import make_subject

PROMPTS = [(5, 6, 7, 8), (5, 6, 9, 8), (5, 6, 7, 8, 9)]
TARGETS = [[10, 11]] * 3


def hooked(subject):
    return replace(subject, stages=lambda: None)


@pytest.fixture(scope="module")
def loaded(trained):
    return cache(lambda arch: trained(arch).subject(device="cpu"))


@pytest.mark.parametrize("arch", ARCHITECTURES)
@given(data=st.data())
def test_any_batch_of_interventions_equals_the_hooked_model(loaded, arch, data):
    subject = loaded(arch)
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    queries = [random_query(subject, rng) for _ in range(rng.integers(1, 9))]
    assert subject.stages() is not None
    expected = surprisal(hooked(subject), queries)
    assert surprisal(subject, queries) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("arch", "room"), [("gpt2", 5), ("gpt2", 1000), ("mamba2", 5)])
def test_small_chunks_and_a_cache_that_fills_change_no_number(loaded, monkeypatch, arch, room):
    monkeypatch.setattr(tree, "_MOST_CACHED_PREFIXES", room)
    monkeypatch.setattr(tree, "_chunk_size", lambda _: 13)
    monkeypatch.setattr(tree, "_LEAST_TILE", 3)
    monkeypatch.setattr(scoring, "_MOST_LOGITS", 3 * loaded(arch).size.tokens)
    subject, rng = replace(loaded(arch), memory={}, batch_tokens=100), np.random.default_rng(0)
    queries = [random_query(subject, rng) for _ in range(60)]
    expected = surprisal(hooked(subject), queries)
    for _ in range(2):
        assert surprisal(subject, queries) == pytest.approx(expected, abs=1e-4)


def test_shared_positions_and_layers_are_computed_once(loaded):
    subject, seen = loaded("gpt2"), []
    stages = subject.stages()
    blocks = [b._replace(mlp=lambda h, b=b: seen.append(len(h)) or b.mlp(h)) for b in stages.blocks]
    counting = replace(subject, stages=lambda: stages._replace(blocks=blocks))
    match, mismatch = PROMPTS[:2]
    patches = [edits_at("head", (head,), match) for head in np.ndindex(2, 2)]
    surprisal(counting, [Query(mismatch, ((1,),), edits) for edits in patches])
    # Layer 0: two shared positions, then two each for match, mismatch and layer 0's two patches.
    assert seen == [2 + 2 * 4, 1 + 4]
    seen.clear()
    # A public edit takes the same path, and a short prompt is not computed to its source's length.
    counting.run([(5,), (6,)], edits=Patch("0.0", (7,) * 9, positions=-1))
    assert seen == [2 + 9, 3]
    seen.clear()
    # Prompts of different lengths share a prefix, and a cache spares a later call what is unedited.
    sharing = counting.with_cache()
    for head in ((1, 0), (1, 1)):
        surprisal(sharing, [Query(p, ((1,),), edits_at("head", (head,))) for p in PROMPTS])
    assert seen == [2 + 2 + 3, 3, 3]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_users_hooks_and_edits_are_never_bypassed(trained, arch):
    subject = trained(arch).subject(device="cpu")
    before = subject.surprisal_bits(PROMPTS, TARGETS)
    with subject.model.hooks([("blocks.1.hook_in", lambda x, hook: -x)]):
        assert np.abs(subject.surprisal_bits(PROMPTS, TARGETS) - before).max() > 0.1
    with subject.model.blocks[0].register_forward_hook(lambda *_: None):
        assert subject.stages() is None
    assert subject.stages() is not None
    for weight in subject.model.parameters():
        weight.data = weight.data * 1.1
    after = subject.surprisal_bits(PROMPTS, TARGETS)
    assert after == pytest.approx(hooked(subject).surprisal_bits(PROMPTS, TARGETS), abs=1e-4)
    assert np.abs(after - before).max() > 0.1


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"activation_function": "relu"},
        {"scale_attn_by_inverse_layer_idx": True},
        {"reorder_and_upcast_attn": True},
    ],
)
def test_variants_of_gpt2_equal_the_hooked_model(loaded, variant):
    torch.manual_seed(0)
    config = GPT2Config(
        n_layer=2, n_embd=16, n_head=2, vocab_size=512, initializer_range=0.5, **variant
    )
    config._attn_implementation = "eager"
    subject = make_subject(GPT2LMHeadModel(config), loaded("gpt2").tokenizer)
    expected = hooked(subject).surprisal_bits(PROMPTS, TARGETS)
    assert subject.surprisal_bits(PROMPTS, TARGETS) == pytest.approx(expected, abs=1e-4)


def test_probes_that_share_a_memory_share_their_backward_passes(trained, loaded, monkeypatch):
    subject, stimuli, passes = loaded("gpt2"), few(trained().stimuli()), []
    alone = probes.ablate_roles(subject, stimuli)
    real = engine.mixing_and_flows
    monkeypatch.setattr(engine, "mixing_and_flows", lambda *a: passes.extend(a[1]) or real(*a))
    sharing = replace(subject, memory={})
    probes.saliency_flow(sharing, stimuli, ProbeSettings(prompts=3))
    probes.head_roles(sharing, stimuli)
    shared = probes.ablate_roles(sharing, stimuli)
    assert len(passes) == len(stimuli.contexts)
    assert shared["chosen"].equals(alone["chosen"])
    assert np.allclose(shared["ablated"], alone["ablated"], atol=1e-4, equal_nan=True)


def test_batches_shrink_when_memory_runs_out(trained, loaded, monkeypatch):
    subject, stimuli, real = loaded("gpt2"), few(trained().stimuli()), scoring.batch_bits
    expected, room = probes.ablate_heads(subject, stimuli)["cost"].to_numpy(), [20]

    def cramped(self, prompts, *rest):
        if len(prompts) > room[0]:
            raise torch.OutOfMemoryError
        return real(self, prompts, *rest)

    monkeypatch.setattr(scoring, "batch_bits", cramped)
    assert probes.ablate_heads(subject, stimuli)["cost"].to_numpy() == pytest.approx(
        expected, abs=1e-4
    )
    room[0] = 0
    with pytest.raises(MechgroundError, match="too little memory"):
        probes.grounding_gain(subject, stimuli)


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_patching_and_the_lens_on_cuda_equal_the_cpus(trained, loaded, arch):
    cuda, stimuli = trained(arch).subject(device="cuda"), few(trained(arch).stimuli())
    for probe, column, bits in (
        (probes.patch_sites, "effect", 1e-4),
        (probes.tuned_lens, "match", 0.1),
    ):
        expected = probe(loaded(arch), stimuli)[column].to_numpy()
        assert probe(cuda, stimuli)[column].to_numpy() == pytest.approx(expected, abs=bits)
