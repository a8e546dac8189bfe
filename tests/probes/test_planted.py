"""A GPT-2 whose weights are set so that head 1.2 alone copies the referent to the word."""

import numpy as np
import pytest
import torch
from helpers import few
from transformers import GPT2Config, GPT2LMHeadModel

from mechground import ProbeSettings, load_stimuli, probes
from mechground.models.architectures.build import build_tokenizer
from mechground.models.loading.hooked import make_subject
from mechground.probes.shared.controls import scores_from_other_words, with_controls
from mechground.probes.shared.flows import leading_heads
from mechground.probes.shared.scoring import contrasts_of

STIMULI = few(load_stimuli("playroom"), words=8, contexts=3)
NOUN, WRITTEN, HEAD = (
    8,
    16,
    slice(32, 48),
)  # a flag's dimension; where the copy goes; the head's slice


@pytest.fixture(scope="module")
def subject():
    torch.manual_seed(0)
    tokens = [token for c in STIMULI.contexts for token in (*c.prompt(), f"{c.word}:<LAN>")]
    vocabulary = list(dict.fromkeys(["<pad>", "<unk>", "<eos>", *tokens]))
    sizes = {
        "n_layer": 3,
        "n_embd": 64,
        "n_head": 4,
        "n_positions": 64,
        "vocab_size": len(vocabulary),
    }
    config = GPT2Config(
        **sizes, initializer_range=0.005, tie_word_embeddings=False, bos_token_id=2, eos_token_id=2
    )
    model = GPT2LMHeadModel(config)
    embed, attention = model.transformer.wte.weight.data, model.transformer.h[1].attn
    embed[:, -2:] = torch.tensor([1.0, -1.0])
    attention.c_attn.bias.data[HEAD.start] = 8  # a constant query
    attention.c_attn.weight.data[NOUN, 64 + HEAD.start] = 1  # whose key is "a noun in the scene"
    for i, word in enumerate(STIMULI.words):
        embed[vocabulary.index(f"{word}:<ENV>"), [i, NOUN]] = 1
        attention.c_attn.weight.data[i, 128 + HEAD.start + i] = 1
        attention.c_proj.weight.data[HEAD.start + i, WRITTEN + i] = 0.25
        model.lm_head.weight.data[vocabulary.index(f"{word}:<LAN>"), WRITTEN + i] = 1
    return make_subject(model, build_tokenizer(vocabulary))


def assert_only_the_planted_head(table, column):
    means = table.groupby(["layer", "head"])[column].mean()
    assert means[1, 2] > 10 * means.drop((1, 2)).abs().max()


def test_saliency_and_the_lens_find_the_layer_and_the_head(subject):
    assert probes.grounding_gain(subject, STIMULI)["gain"].min() > 3
    assert probes.saliency_flow(subject, STIMULI).groupby("layer")["flow"].mean().idxmax() == 1
    roles = probes.head_roles(subject, STIMULI)
    assert_only_the_planted_head(roles, "flow")
    assert roles.query("layer == 1 and head == 2")["aggregate"].min() > 0.9
    with pytest.warns(match="logit lens"):
        lens = (
            probes.tuned_lens(subject, STIMULI)
            .eval("gain = mismatch - match")
            .groupby("layer")["gain"]
            .mean()
        )
    assert lens[:2].abs().max() < 0.1 < 3 < lens[2]


def test_ablation_finds_the_head(subject):
    for _, rows in probes.ablate_heads(subject, STIMULI).groupby("mode"):
        assert_only_the_planted_head(rows, "gain_lost")
    table = probes.ablate_roles(subject, STIMULI).query("role == 'aggregate'")
    assert table["chosen"].str.contains("1.2", regex=False).all()
    means = table.groupby(["selection", "mode"]).mean(numeric_only=True)
    assert len(means) == 6
    assert (means["ablated"] - means["intact"] > 2).all()
    assert (means["ablated_gain"].abs() < 0.1).all()
    assert ((means["control"] - means["intact"]).abs() < 0.05).all()


def test_patching_and_knock_out_find_the_path(subject):
    table = probes.patch_sites(subject, STIMULI)
    gain = table["gain"].mean()
    for _, rows in table.groupby("direction"):
        assert_only_the_planted_head(rows.query("site == 'head'"), "effect")
        resid = rows.query("site == 'resid'").groupby(["layer", "region"])["effect"].mean()
        assert set(resid[resid > 0.9 * gain].index) == {
            (0, "ground"),
            (1, "ground"),
            (2, "last"),
            (3, "last"),
        }
        assert rows.query("site == 'mlp'")["effect"].abs().max() < 0.1
    enough = probes.patch_aggregate_heads(subject, STIMULI).mean(numeric_only=True)
    assert (enough["restored"], enough["control"]) == pytest.approx((enough["gain"], 0), abs=0.1)
    lost = probes.knock_out_edge(subject, STIMULI).groupby("layer")["gain_lost"].mean()
    assert lost[[-1, 0, 1, 2]].tolist() == pytest.approx([gain, 0, gain, 0], abs=0.15)


def test_head_sets_find_the_head_on_words_that_did_not_choose_it(subject):
    table = probes.top_head_sets(subject, STIMULI)
    assert (sorted(set(table["k"])), table["word"].nunique()) == ([1, 2, 4], 4)
    assert set(table.query("k == 1")["chosen"]) == {"1.2"}
    for _, rows in table.groupby("k"):
        means = rows.mean(numeric_only=True)
        assert means[["gain_lost", "restored"]].tolist() == pytest.approx(
            [means["gain"]] * 2, abs=0.1
        )
        assert (
            means[["control", "control_cost", "control_restored"]].abs().max()
            < 0.1
            < 2
            < means["cost"]
        )


def test_head_sets_take_at_most_half_of_a_layer():
    flow = np.array([[9, 8, 7, 6], [1, 4, 3, 2.0]])
    assert np.argwhere(leading_heads(flow, 3)).tolist() == [[0, 0], [0, 1], [1, 1]]


@pytest.mark.parametrize("arch", ["gpt2", "mamba2"])
def test_head_sets_answer_after_training_and_find_nothing_before(trained, arch):
    run = trained(arch)
    before, after = (
        probes.top_head_sets(run.subject(step), run.stimuli(), ProbeSettings(prompts=24))
        .eval("excess = gain_lost - control")
        .groupby("k")["excess"]
        .mean()
        for step in (0, None)
    )
    assert before.abs().max() < 0.05 < after.max()


def test_an_empty_set_gives_no_result(subject):
    table = probes.ablate_roles(subject, STIMULI, ProbeSettings(threshold=1.0))
    assert (table["heads"] == 0).all()
    assert table[["ablated", "control"]].isna().all(axis=None)


def test_controls_are_other_heads_of_the_same_layers_or_none(subject):
    item = contrasts_of(subject, STIMULI, ProbeSettings())[0]
    choice = with_controls(
        np.array([[0.5, 0.4, 0, 0], [0, 0, 0, 0], [0, 0.3, 0, 0]]) > 0,
        item,
        ProbeSettings(control_draws=30),
    )
    assert choice.heads == ((0, 0), (0, 1), (2, 1))
    assert set(choice.controls) == {((0, 2), (0, 3), (2, head)) for head in (0, 2, 3)}
    assert with_controls(np.array([[0.5, 0.4, 0.9, 0]]) > 0, item, ProbeSettings()).describe()[
        "unfair"
    ]


def test_the_strict_choice_never_sees_the_word_that_it_is_tested_on(subject):
    items = contrasts_of(subject, STIMULI, ProbeSettings())
    by_word = np.eye(8)[[STIMULI.words.index(item.word) for item in items]][:, None]
    others = scores_from_other_words(by_word, items, seed=0)
    assert (others * by_word).sum() == 0
    assert ((others > 0).sum((1, 2)) == 4).all()
