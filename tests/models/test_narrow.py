"""Weights in 16 bits must give the numbers of float32."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import plain_model
from prose_models import save_prose_model, write_stimuli

import mechground
from mechground import ProbeSettings, probes
from mechground.models.loading.narrow import Narrow, moved

FEW = ProbeSettings(prompts=4, foils=1, control_draws=1, patching_prompts=2)
pytestmark = pytest.mark.filterwarnings("ignore::mechground.ProbeWarning")


def both(folder, monkeypatch, family="llama", dtype=torch.bfloat16):
    save_prose_model(folder, family, tie_word_embeddings=True)
    plain_model(folder).to(dtype).save_pretrained(folder)
    wide = mechground.load_subject(folder)
    monkeypatch.setattr("mechground.models.loading.needs.NARROW_FROM", 0)
    return wide, mechground.load_subject(folder)


def widths(subject):
    return {w.stored().dtype for w in subject.model.parameters() if isinstance(w, Narrow)}


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        ("llama", torch.bfloat16),
        ("gpt_neox", torch.float16),
        ("gpt2", torch.float16),
        ("gemma2", torch.bfloat16),
    ],
)
def test_every_kind_of_calculation_is_as_in_float32(tmp_path, monkeypatch, family, dtype):
    wide, narrow = both(tmp_path / "model", monkeypatch, family, dtype)
    stimuli = mechground.load_stimuli(write_stimuli(tmp_path / "s.csv"), kind="prose")
    assert (widths(wide), widths(narrow)) == (set(), {dtype})
    assert narrow.stages() and not narrow.sites.refusals
    tables = [probes.grounding_gain, probes.head_effects, probes.patch_sites, probes.tuned_lens]
    for probe in [*tables, *([probes.attribute_logits] if family != "gemma2" else [])]:
        found, expected = (probe(subject, stimuli, FEW) for subject in (narrow, wide))
        pd.testing.assert_frame_equal(found, expected, atol=1e-4)
    assert widths(narrow) == {dtype}


def test_a_backward_pass_keeps_no_wide_copy(tmp_path, monkeypatch):
    _, narrow = both(tmp_path, monkeypatch)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        narrow.run([(5, 6, 7)], grad=True)
    matrices = [t for t in saved if t.ndim == 2 and min(t.shape) > 3]
    assert matrices and all(isinstance(t, Narrow) for t in matrices)


def test_an_edit_to_a_weight_is_not_rounded(tmp_path, monkeypatch):
    found = []
    for subject in both(tmp_path, monkeypatch):
        before = subject.surprisal_bits(["A dog is"], [" here"])
        subject.model.blocks[0].attn.o.original_component.weight.data[:, 3:9].mul_(1.501)
        for path in (subject, replace(subject, stages=lambda: None)):
            found.append(path.surprisal_bits(["A dog is"], [" here"]) - before)
    np.testing.assert_allclose(found, [found[0]] * 4, atol=1e-5)
    assert abs(found[0]) > 1e-3


def test_moving_keeps_weights_narrow_and_tied():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    model[0].weight = model[1].weight = torch.nn.Parameter(Narrow(torch.ones(4, 4).half()))
    first, second = moved(model, torch.device("meta"))
    assert first.weight is second.weight
    assert (first.weight.stored().dtype, first.weight.stored().device.type) == (torch.half, "meta")


def _swap_and_restore(weight):
    saved = weight.data
    weight.data = torch.zeros(weight.shape)
    weight.data = saved
    weight.mul_(0.5)


EDITS = {
    "data": lambda w: setattr(w, "data", torch.zeros(w.shape)),
    "transposed data": lambda w: setattr(w, "data", (1.501 * w).T.contiguous().T),
    "restored data": _swap_and_restore,
    "out": lambda w: torch.mul(w, 1.501, out=w),
    "out of others": lambda w: torch.zeros(w.shape, out=w),
    "out of a view": lambda w: torch.neg(torch.ones(3, w.shape[1]), out=w[:3]),
    "foreach": lambda w: torch._foreach_mul_([w], 1.501),
    "index": lambda w: w.__setitem__((slice(None), [1, 5]), 1.001),
}


@pytest.mark.parametrize("edit", EDITS)
@torch.no_grad()
def test_every_way_to_edit_a_weight_acts_as_in_plain_transformers(tmp_path, monkeypatch, edit):
    _, narrow = both(tmp_path, monkeypatch)
    plain, prompt = plain_model(tmp_path).float(), (5, 6, 7)
    before = narrow.run([prompt])
    EDITS[edit](plain.model.layers[0].self_attn.o_proj.weight)
    EDITS[edit](narrow.model.blocks[0].attn.o.original_component.weight)
    expected = plain(torch.tensor([prompt])).logits[:, -1].log_softmax(-1)
    assert (expected - before).abs().max() > 1e-2
    for path in (narrow, replace(narrow, stages=lambda: None)):
        torch.testing.assert_close(path.run([prompt]), expected, atol=1e-4, rtol=0)


def test_an_edit_that_could_not_take_effect_is_refused():
    weight = Narrow(torch.ones(4, 2).half())
    with pytest.raises(ValueError, match="read-only"):
        weight.numpy()[0] = 0
    for edit in (weight.t_, lambda: setattr(weight, "data", torch.ones(4, 2).half())):
        with pytest.raises(mechground.MechgroundError, match="his weight"):
            edit()
