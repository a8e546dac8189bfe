"""The signed effect and the copying scores, each against something independent."""

import numpy as np
import planted_results as planted
import pytest
import torch
from planted_results import plant, results
from prose_models import save_prose_model, write_stimuli
from transformer_lens.head_detector import (
    compute_head_attention_similarity_score,
    get_induction_head_detection_pattern,
)

import mechground
from mechground import ProbeSettings, probes
from mechground.probes.copying.measure import random_contrasts
from mechground.probes.copying.view import COPIERS_ON_WORDS, LEADERS_ON_RANDOM, VIEW
from mechground.probes.shared.controls import set_sizes
from mechground.report.summary import summarise

FEW = ProbeSettings(prompts=6, foils=1, control_draws=2)


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return mechground.load_subject(save_prose_model(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def stimuli(tmp_path_factory):
    return mechground.load_stimuli(
        write_stimuli(tmp_path_factory.mktemp("rows") / "s.csv"), kind="prose"
    )


def test_the_signed_effect_is_the_slope_of_a_small_patch(subject, stimuli):
    """Some mismatches are not as long as their match, and some words have several tokens."""
    table, step, unequal = probes.head_effects(subject, stimuli, FEW), 0.02, 0
    for contrast in stimuli.render(subject):
        match, (mismatch,) = contrast.match, contrast.mismatches
        shared = len(match.fed)
        if len(mismatch.fed) != shared:
            unequal += 1
            shared = next(n for n in range(shared) if match.fed[-1 - n] != mismatch.fed[-1 - n])
        wanted = subject.read([match.fed], "head")[0][:, -shared:, 1]

        def bits(share, example=mismatch, wanted=wanted, shared=shared):
            def nudged(z):
                z = z.clone()
                z[:, -shared:, 1] += share * (wanted - z[:, -shared:, 1])
                return z

            ends = len(example.target)
            found = subject.last_log_probs([example.fed], {("head", 0): nudged}, ends)
            return found[0, range(ends), example.target].sum().item() / np.log(2)

        [effect] = table.query(f"item == {contrast.index} and layer == 0 and head == 1")["effect"]
        assert effect == pytest.approx((bits(step) - bits(-step)) / (2 * step), rel=0.02, abs=2e-3)
    assert 0 < unequal < 6
    assert table["effect"].abs().max() > 0.05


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


@pytest.mark.parametrize(
    ("copies", "lost", "generic", "copiers"),
    [
        (8.0, 0.0, "The leading heads matter more to gain", "There is no evidence"),
        (8.0, 4.0, "There is no evidence that the leading heads matter more", "Yes"),
        (8.0, 7.0, "The leading heads matter more to copying", "Yes"),
        (0.0, 0.0, "There is no evidence that the model copies", None),
    ],
)
def test_whether_it_is_generic_copying(copies, lost, generic, copiers):
    """Zeroing the leading heads loses half of the gain."""
    a = planted.head_sets(planted.heads(planted.gain(results())), gain_lost=1.5)
    plant(a, "copy_scores", planted.every_head(a), induction=0.1, copying=0.2)
    columns = dict.fromkeys(["control", "cost", "control_cost", "control_restored"], 0.0)
    gain = lambda t: np.where(t["test"] == LEADERS_ON_RANDOM, copies, 3.0)  # noqa: E731
    columns |= {"gain": gain, "gain_lost": lost, "restored": lost, "k": 4, "chosen": "0.0 1.2"}
    plant(a, "copying", {"test": [LEADERS_ON_RANDOM, COPIERS_ON_WORDS]}, **columns)
    first, *second = VIEW.findings(a)
    assert first.answer.startswith(generic)
    assert [f.answer[: len(copiers)] for f in second] == ([copiers] if copiers else [])
    if shares := summarise(a)["checkpoints"][0]["copying"]["shares_lost"]:
        found = [shares[task]["gain_lost"] for task in ("gain", "copying")]
        assert found == pytest.approx([0.5, lost / copies], abs=0.02)
