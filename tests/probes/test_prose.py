"""Prose and pairs, with targets of several tokens and foils of other lengths, against plain
transformers.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import missing, plain_model
from hypothesis import given
from hypothesis import strategies as st
from prose_models import ROWS, save_prose_model, text_bits, write_stimuli
from transformers import AutoTokenizer

import mechground
from mechground import MechgroundError, ProbeSettings, ProbeWarning, probes
from mechground.probes.heads.measure import example_patterns
from mechground.stimuli.differences import differences

ALL_FOILS = ProbeSettings(foils=3)
REFERENTS = {word: referent for word, *_, referent in reversed(ROWS)}  # each word's first
GIRAFFE = 2


def prompt_of(row, referent=None):
    word, scene, said, own_referent = ROWS[row]
    return f"{scene.format(referent or own_referent)} {said[: said.index(word) - 1]}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_prose_model(tmp_path_factory.mktemp("prose"))


@pytest.fixture(scope="module")
def subject(folder):
    return mechground.load_subject(folder)


@pytest.fixture(scope="module")
def stimuli(folder):
    return mechground.load_stimuli(write_stimuli(folder / "stimuli.csv"), kind="prose")


@pytest.fixture
def plain(folder):
    model = plain_model(folder, attn_implementation="eager")
    return model, AutoTokenizer.from_pretrained(folder)


def giraffe_bits(plain, **options):
    return text_bits(*plain, prompt_of(GIRAFFE), " giraffe", **options)


@pytest.mark.parametrize(
    ("template", "bos", "start"),
    [(None, False, []), (None, True, [2]), ("<eos> $A", True, [2]), ("<eos> $A <eos>", False, [2])],
)
def test_gain_equals_a_plain_loop(tmp_path, stimuli, template, bos, start):
    save_prose_model(tmp_path, "llama", template=template)
    plain = plain_model(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    table = probes.grounding_gain(mechground.load_subject(tmp_path), replace(stimuli, bos=bos))
    assert table["context"].tolist() == [0, 0, 0, 0, 1, 1]
    for row, (word, _, said, _) in enumerate(ROWS):
        foils = [prompt_of(row, ref) for other, ref in REFERENTS.items() if other != word]
        prompts = [prompt_of(row), said[: said.index(word) - 1], *foils]
        match, bare, *rest = (text_bits(*plain, p, f" {word}", start)[0].item() for p in prompts)
        found = table.loc[row, ["match", "no_env", "mismatch"]].tolist()
        assert found == pytest.approx([match, bare, np.mean(rest)], abs=1e-3)


def test_the_ground_is_the_referent_and_the_sample_prefers_its_length(subject, stimuli):
    contrasts = stimuli.render(subject, foils=1)

    def ground(example):
        return subject.tokenizer.decode(example.prompt[example.ground[0] : example.ground[-1] + 1])

    assert [ground(c.match) for c in contrasts] == [f" {row[3]}" for row in ROWS]
    others = [ground(c.mismatches[0]) for c in contrasts[:4]]
    assert others == [" animal that purrs", " animal that barks", " cold one", " tall one"]
    assert len(contrasts[GIRAFFE].match.target) > 3
    assert (contrasts[4].aligned, contrasts[4].donor) == ([], None)


def test_the_last_layer_of_the_lens_is_the_gain(subject, stimuli):
    last = probes.tuned_lens(subject, stimuli, ALL_FOILS).query("layer == 2 and lens == 'tuned'")
    gain = probes.grounding_gain(subject, stimuli)
    columns = ["match", "mismatch"]
    assert last[columns].to_numpy() == pytest.approx(gain[columns].to_numpy(), abs=1e-3)


def test_saliency_sums_over_the_ground_and_the_target(subject, stimuli, plain):
    match = stimuli.render(subject)[GIRAFFE].match
    bits, out = giraffe_bits(plain, output_attentions=True)
    mixing = torch.cat(out.attentions).detach()
    flow = mixing * torch.cat(torch.autograd.grad(bits * math.log(2), out.attentions))
    to_target = flow[:, :, len(match.prompt) - 1 :, list(match.ground)].sum(2)
    gathered = sum(flow[:, :, row, :row].abs().sum(-1) for row in match.ground)
    expected = {
        "flow": to_target.abs().sum(-1),
        "gather": gathered / flow.abs().sum((2, 3)),
        "sink": mixing[:, :, 1:, 0].mean(-1),
    }
    heads = probes.head_roles(subject, stimuli).query("item == @GIRAFFE")
    for column, values in expected.items():
        assert heads[column].tolist() == pytest.approx(values.flatten().tolist(), abs=1e-4)
    layers = probes.saliency_flow(subject, stimuli).query("item == @GIRAFFE")["flow"]
    assert layers.tolist() == pytest.approx(to_target.sum(1).abs().sum(-1).tolist(), abs=1e-4)


@pytest.mark.parametrize("fast", [True, False])
def test_an_edit_holds_for_every_token_of_the_target(subject, stimuli, plain, fast):
    subject = subject if fast else replace(subject, stages=lambda: None)
    match, intact = stimuli.render(subject)[GIRAFFE].match, giraffe_bits(plain)[0].item()
    mask = torch.full((len(match.fed),) * 2, -torch.inf).triu(1)
    mask[len(match.prompt) - 1 :, list(match.ground)] = -torch.inf
    cut = giraffe_bits(plain, attention_mask=mask[None, None])[0].item()
    table = probes.knock_out_edge(subject, stimuli).query("item == @GIRAFFE and layer == -1")
    assert table["cost"].item() == pytest.approx(cut - intact, abs=1e-3)

    with pytest.warns(ProbeWarning, match="no mismatch of their own length"):
        table = probes.ablate_heads(subject, stimuli).query("layer == 0 and head == 3")
    cost = table.set_index(["item", "mode"])["cost"]
    assert cost.isna()[lambda gaps: gaps].index.tolist() == [(4, "resample")]
    dense, seen = plain[0].gpt_neox.layers[0].attention.dense, []
    with dense.register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        text_bits(*plain, prompt_of(GIRAFFE, "cold one"), " giraffe")
    for mode, source in (("zero", 0 * seen[0]), ("resample", seen[0])):
        with dense.register_forward_pre_hook(
            lambda _, x, source=source: torch.cat([x[0][..., :24], source[..., 24:]], -1)
        ):
            ablated = giraffe_bits(plain)[0].item()
        assert cost[GIRAFFE, mode] == pytest.approx(ablated - intact, abs=1e-3)


def test_patching_counts_what_it_leaves_out_and_restores_all_at_either_end(subject, stimuli):
    with pytest.warns(ProbeWarning, match="leaves out 1 of 6 prompts"):
        table = probes.patch_sites(subject, stimuli, ALL_FOILS)
    whole = table.query(
        "site == 'resid' and (layer == 0 and region == 'ground' or layer == 2 and region == 'last')"
    )
    assert len(whole) == 5 * 2 * 2
    assert whole["effect"].to_numpy() == pytest.approx(whole["gain"].to_numpy(), abs=1e-3)


def pairs_file(tmp_path, *rows):
    (tmp_path / "pairs.csv").write_text("\n".join(["clean,corrupt,answer,foil,ground", *rows]))
    return mechground.load_pairs(tmp_path / "pairs.csv")


def test_a_pair_that_differs_twice_warns_unless_it_names_its_ground(subject, tmp_path, recwarn):
    row = (
        "The dog looks at the tall one. She says,The cat looks at the cold one. She says, dog, cat"
    )
    named = pairs_file(tmp_path, f"{row},tall one").render(subject)[0]
    assert (named.match.ground, named.mismatches[0].ground) == ((5, 6),) * 2
    assert not recwarn
    with pytest.warns(ProbeWarning, match="line 2: the prompts differ in more than one place"):
        assert pairs_file(tmp_path, f"{row},").render(subject)[0].match.ground == (1,)


def test_pairs_of_unequal_length_are_scored_but_not_patched(subject, plain, tmp_path):
    equal = "The dog looks at the,The cat looks at the, dog, cat,"
    pairs = pairs_file(tmp_path, equal, "The dog looks at the,The tall one looks at the, dog, cat,")
    mismatch = text_bits(*plain, "The tall one looks at the", " dog")[0].item()
    assert probes.grounding_gain(subject, pairs)["mismatch"][1] == pytest.approx(mismatch, abs=1e-3)
    assert pairs.render(subject)[1].mismatches[0].ground == (1, 2)
    with pytest.warns(ProbeWarning, match="line 3: .* 1 of 2 pairs are left out"):
        table = mechground.patch(subject, pairs)
    assert table.equals(mechground.patch(subject, pairs_file(tmp_path, equal)))


@given(*[st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple)] * 2)
def test_the_differences_turn_one_prompt_into_the_other(clean, corrupt):
    rebuilt = list(clean)
    for here, there in reversed(differences(clean, corrupt)):
        rebuilt[here.start : here.stop] = corrupt[there.start : there.stop]
    assert tuple(rebuilt) == corrupt


def test_a_model_with_env_tokens_refuses_scenes_that_lack_the_word(trained, stimuli):
    contexts = tuple(
        replace(c, word=w) for c, w in zip(stimuli.contexts, ["ball", "cup"], strict=False)
    )
    with pytest.raises(MechgroundError, match="does not name its word 'ball'"):
        probes.grounding_gain(trained().subject(), replace(stimuli, contexts=contexts))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"]
)
@torch.no_grad()
def test_gain_of_a_real_model_equals_plain_transformers(name):
    try:
        subject = mechground.load_subject(name)
    except MechgroundError as error:
        missing(str(error))
    described = mechground.load_stimuli("described")
    firsts = list({context.word: context for context in reversed(described.contexts)}.values())
    firsts.sort(key=lambda context: len(subject.encode(f" {context.word}")))
    by_referent = sorted(firsts[:-1], key=lambda c: len(subject.encode(c.prose.referent)))
    contexts = (by_referent[0], by_referent[-1], firsts[-1])
    table = probes.grounding_gain(subject, replace(described, contexts=contexts))
    assert len(subject.encode(f" {contexts[-1].word}")) > 1
    assert len({len(subject.encode(c.prose.referent)) for c in contexts}) > 1
    plain = plain_model(name, dtype=torch.float32), AutoTokenizer.from_pretrained(name)
    prompts = [f"The child looks at the {c.prose.referent}. She says: I see the" for c in contexts]
    bits = np.array([[text_bits(*plain, p, f" {c.word}")[0] for p in prompts] for c in contexts])
    gain = (bits.sum(1) - bits.diagonal()) / 2 - bits.diagonal()
    # Pythia's attention scores are large, so float32 leaves noise in the second decimal.
    assert table["gain"].tolist() == pytest.approx(gain, abs=0.05 if "pythia" in name else 1e-3)


def test_a_long_prompt_is_drawn_with_few_tokens_and_loses_no_attention(tmp_path):
    subject = mechground.load_subject(save_prose_model(tmp_path), device="cpu")
    talk = "She says: I see. " * 100
    rows = [(w, f"{talk}The {w} is here. {talk}", f"I see the {w}") for w in ("dog", "cat")]
    stimuli = mechground.load_stimuli(
        pd.DataFrame(rows, columns=["word", "environment", "utterance"])
    )
    first = example_patterns(subject, stimuli).iloc[0]
    tokens = first["tokens"]
    assert len(tokens) < 48 and [tokens[n] for n in first["marked"]] == [" dog"]
    assert first["mixing"].sum() == pytest.approx(len(tokens), abs=1e-3)
