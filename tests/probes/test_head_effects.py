"""The heads' effects and the copying scores, each against something independent."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from prose_models import save_prose_model, write_stimuli
from transformer_lens.head_detector import (
    compute_head_attention_similarity_score,
    get_induction_head_detection_pattern,
)

import mechground
from mechground import ProbeSettings, probes
from mechground.models.engine import signed
from mechground.models.engine.signed import Pair, estimated_effects
from mechground.probes.copying.measure import random_contrasts
from mechground.probes.shared.controls import set_sizes

FEW = ProbeSettings(prompts=6, foils=1, control_draws=2)


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return mechground.load_subject(save_prose_model(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def stimuli(tmp_path_factory):
    return mechground.load_stimuli(
        write_stimuli(tmp_path_factory.mktemp("rows") / "s.csv"), kind="prose"
    )


def patched_bits(subject, contrast, heads):
    """log₂ P(word) on the mismatch, with `heads` taken from the match by plain hooks."""
    match, (mismatch,) = contrast.match, contrast.mismatches
    shared = len(match.fed)
    if len(mismatch.fed) != shared:
        shared = next(n for n in range(shared) if match.fed[-1 - n] != mismatch.fed[-1 - n])
    source = subject.read([match.fed], "head")

    def patch(layer, head, z):
        z = z.clone()
        z[:, -shared:, head] = source[layer][:, -shared:, head]
        return z

    hooks = {("head", layer): partial(patch, layer, head) for layer, head in heads}
    found = subject.last_log_probs([mismatch.fed], hooks, len(match.target))
    return found[0, range(len(match.target)), match.target].sum().item() / np.log(2)


def test_the_effect_is_what_patching_one_head_restores(subject, stimuli):
    """Some mismatches are not as long as their match, and some words have several tokens."""
    table = probes.head_effects(subject, stimuli, FEW).set_index(["item", "layer", "head"])
    contrasts = stimuli.render(subject)
    for contrast, head in product(contrasts, [(0, 1), (1, 3)]):
        restored = patched_bits(subject, contrast, [head]) - patched_bits(subject, contrast, [])
        assert table["effect"][contrast.index, *head] == pytest.approx(restored, abs=1e-4)
    assert 0 < sum(not contrast.aligned for contrast in contrasts) < len(contrasts)
    assert table["patched"].all() and table["effect"].abs().max() > 0.05


def test_the_estimate_is_the_mean_slope_at_five_midpoints(subject, stimuli):
    """Against finite differences, with one head nudged at each midpoint."""
    contrast = next(c for c in stimuli.render(subject) if c.aligned and len(c.match.target) > 1)
    match, (mismatch,) = contrast.match, contrast.mismatches
    embeddings, outputs = (
        [subject.read([example.fed], site)[0] for example in (mismatch, match)]
        for site in ("resid", "head")
    )
    step = (outputs[1] - outputs[0]) * torch.eye(subject.n_heads)[1, :, None]

    def bits(share, nudge):
        hooks = {("resid", 0): lambda _: torch.lerp(*embeddings, share)}
        hooks["head", 0] = lambda z: z + nudge * step
        found = subject.last_log_probs([mismatch.fed], hooks, len(match.target))
        return found[0, range(len(match.target)), match.target].sum().item() / np.log(2)

    slopes = [
        (bits(share, 0.02) - bits(share, -0.02)) / 0.04 for share in (0.1, 0.3, 0.5, 0.7, 0.9)
    ]
    [estimates] = estimated_effects(subject, [Pair(match, mismatch)])
    assert estimates[0, 1] == pytest.approx(np.mean(slopes), rel=0.02)
    assert abs(estimates[0, 1]) > 0.01


def test_small_batches_give_the_same_estimates_and_read_no_prompt_twice(
    subject, stimuli, monkeypatch
):
    contrast = next(c for c in stimuli.render(subject) if c.aligned)
    pairs = [Pair(contrast.match, contrast.aligned[0])]
    together, read, plain_read = estimated_effects(subject, pairs), [], signed._read
    monkeypatch.setattr(signed, "_read", lambda n, new: read.extend(new) or plain_read(n, new))
    one_by_one = estimated_effects(replace(subject, batch_tokens=1), pairs)
    assert one_by_one == pytest.approx(together, abs=1e-4)
    assert sorted(read) == sorted([contrast.match.fed, contrast.aligned[0].fed])


def test_heads_are_those_that_lead_on_other_words_and_contexts(subject, stimuli):
    effects = probes.head_effects(subject, stimuli, FEW)
    table = probes.top_head_sets(subject, stimuli, FEW).query("k == 1")
    assert table["fold"].nunique() > 1
    first_half = np.random.default_rng(0).permutation(sorted(stimuli.words))[:2]
    for _, tested in table.groupby("fold"):
        opposite = effects["word"].isin(first_half) != (tested["word"].iloc[0] in first_half)
        choosing = effects[opposite & ~effects["context"].isin(tested["context"])]
        by_word = choosing.groupby(["word", "layer", "head"])["effect"].mean()
        layer, head = by_word.groupby(["layer", "head"]).mean().idxmax()
        assert set(tested["chosen"]) == {f"{layer}.{head}"}


@pytest.mark.parametrize(("layers", "heads", "largest"), [(4, 4, 8), (8, 8, 16), (12, 12, 32)])
def test_larger_models_get_larger_sets(layers, heads, largest):
    assert set_sizes(layers, heads)[-1] == largest


def test_induction_is_transformer_lenss_score(subject, stimuli):
    table = probes.copy_scores(subject, stimuli, FEW)
    contrast = random_contrasts(subject, stimuli, FEW)[2]
    prompt, (mismatch,) = contrast.match.prompt, contrast.mismatches
    assert prompt[prompt.index(prompt[-1]) + 1] == contrast.match.target[0] not in mismatch.prompt
    pattern = get_induction_head_detection_pattern(torch.tensor([prompt]))
    options = {"exclude_bos": False, "exclude_current_token": False, "error_measure": "mul"}
    expected = [
        compute_head_attention_similarity_score(head, pattern, **options)
        for layer in subject.read([prompt], "mixing")
        for head in layer[0]
    ]
    np.testing.assert_allclose(table.query("item == 2")["induction"], expected, atol=1e-6)
