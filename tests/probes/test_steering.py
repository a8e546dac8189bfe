"""A GPT-2 whose weights are set so that head 0.1 only steers the attention of head 1.2.

After "start ann ball is hers", head 0.1 marks the thing if its owner is Ann. Head 1.2 then copies
the marked thing to the word. If nothing is marked it attends to the start, so firmly that the
gradient at head 0.1 almost vanishes.
"""

import numpy as np
import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import mechground
from mechground import ProbeSettings, probes
from mechground.models.architectures.build import build_tokenizer
from mechground.models.engine.scoring import with_gradients
from mechground.models.loading.hooked import make_subject

THINGS = ["ball", "cup", "dog", "hat"]
WORDS = ["<pad>", "<unk>", "<eos>", "start", "ann", "bob", "is", "hers", "then", *THINGS]
SIZE = 6  # of a head
START, NAME, ANN, THING, MARK, WRITTEN = 4, 5, 6, 7, 8, 10  # dimensions; the things have 0 to 3


def steered(heads):
    torch.manual_seed(0)
    width = SIZE * heads
    sizes = {"n_layer": 3, "n_embd": width, "n_head": heads, "vocab_size": len(WORDS)}
    tokens = {"bos_token_id": 2, "eos_token_id": 2, "tie_word_embeddings": False}
    model = GPT2LMHeadModel(GPT2Config(**sizes, **tokens, initializer_range=0.002))
    embed = model.transformer.wte.weight.data
    embed[:, -2:] = torch.tensor([30.0, -30.0])  # so that each norm is almost a constant factor
    for norm in (m for m in model.modules() if isinstance(m, torch.nn.LayerNorm)):
        norm.weight.data[:] = 30 * (2 / width) ** 0.5
    embed[WORDS.index("start"), START] = embed[WORDS.index("bob"), NAME] = 1
    embed[WORDS.index("ann"), [NAME, ANN]] = 1

    def plant(layer, head, keys, copies):
        attention, first = model.transformer.h[layer].attn, SIZE * head
        attention.c_attn.bias.data[first] = SIZE**0.5  # a constant query
        for dimension, score in keys.items():
            attention.c_attn.weight.data[dimension, width + first] = score
        for n, (read, written) in enumerate(copies, first):
            attention.c_attn.weight.data[read, 2 * width + n] = 1
            attention.c_proj.weight.data[n, written] = 1

    plant(0, 1, {NAME: 30}, [(ANN, MARK)])
    plant(1, 2, {START: 24, THING: 16, MARK: 16}, [(n, WRITTEN + n) for n in range(len(THINGS))])
    for n, thing in enumerate(THINGS):
        embed[WORDS.index(thing), [n, THING]] = 1
        model.lm_head.weight.data[WORDS.index(thing), WRITTEN + n] = 8
    return make_subject(model, build_tokenizer(WORDS))


def pairs(folder, other_owner):
    rows = [f"start ann {t} is hers,start {other_owner} {t} is hers,{t},is" for t in THINGS]
    (folder / "pairs.csv").write_text("\n".join(["clean,corrupt,answer,foil", *rows]))
    return mechground.load_pairs(folder / "pairs.csv")


def test_the_gradient_on_the_mismatch_cannot_see_the_steering_head(tmp_path):
    subject, stimuli = steered(4), pairs(tmp_path, "bob")
    contrast = stimuli.render(subject)[0]
    z, gradient = with_gradients(subject, "head", contrast.mismatches)[0]
    step = subject.read([contrast.match.prompt], "head")[0] - z
    real = probes.head_effects(subject, stimuli).query("item == 0 and layer == 0 and head == 1")
    assert (step * gradient)[:, :, 1].sum().abs() / np.log(2) < real["effect"].item() / 5


@pytest.mark.parametrize("other_owner", ["bob", "then bob"])
@pytest.mark.parametrize("heads", [4, 24])
def test_the_steering_head_leads(heads, other_owner, tmp_path):
    """With 24 heads in a layer there is a shortlist. `then bob` makes the foil longer."""
    subject, stimuli = steered(heads), pairs(tmp_path, other_owner)
    gain = probes.grounding_gain(subject, stimuli)["gain"].mean()
    table = probes.head_effects(subject, stimuli).groupby(["layer", "head"])[["effect", "patched"]]
    means = table.mean().sort_values("effect", ascending=False)
    assert set(means.index[:2]) == {(0, 1), (1, 2)} and gain > 3
    np.testing.assert_allclose(means["effect"][:2], gain, atol=0.1)
    assert means["effect"][2:].abs().max() < 0.1
    assert means["patched"][:8].all() and means["patched"].sum() <= min(3 * heads, 28)
    sets = probes.top_head_sets(subject, stimuli, ProbeSettings(control_draws=1))
    assert set(sets.query("k == 2")["chosen"]) == {"0.1 1.2"}
