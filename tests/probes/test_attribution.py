"""Direct logit attribution, OV and QK circuits, and edits of q, k and v."""

import math

import numpy as np
import pytest
import torch
from helpers import plain_bits
from tiny_models import tiny_model

import mechground
from mechground import ProbeSettings, probes
from mechground.models.architectures.build import build_tokenizer
from mechground.models.loading.hooked import make_subject
from mechground.probes.word_circuits.measure import word_circuits
from mechground.stimuli import Context
from mechground.stimuli.forms.tagged import TaggedStimuli

NOUNS = ["ball", "cup", "dog", "hat", "pig"]
WORDS = ["<pad>", "<unk>", "<eos>", "<CHI>", "the:<LAN>"]
WORDS += [f"{noun}:<{stream}>" for noun in NOUNS for stream in ("ENV", "LAN")]
STIMULI = TaggedStimuli("few", tuple(Context(noun, (noun,), ("the",)) for noun in NOUNS))
ONE_FOIL = ProbeSettings(foils=1)


def both(family):
    model = tiny_model(family, words=WORDS)
    return make_subject(model, build_tokenizer(WORDS)), tiny_model(family, words=WORDS)


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "phi", "gemma"])
@torch.no_grad()
def test_the_parts_sum_to_the_logit_difference_of_plain_transformers(family):
    subject, plain = both(family)
    table = probes.attribute_logits(subject, STIMULI, ONE_FOIL)
    expected = [
        plain(torch.tensor([c.match.prompt])).logits[0, -1, [*c.match.target, *c.rival]].diff()
        for c in STIMULI.render(subject)
    ]
    np.testing.assert_allclose(
        table.groupby("item")["logits"].sum(), -torch.cat(expected), atol=1e-4
    )


@torch.no_grad()
def test_one_heads_part_is_its_output_through_the_frozen_norm():
    (subject, plain), seen = both("gpt2"), {}
    contrast, inner = STIMULI.render(subject)[0], plain.transformer
    projection = inner.h[1].attn.c_proj
    projection.register_forward_pre_hook(lambda _, z: seen.update(z=z[0][0, -1]))
    inner.ln_f.register_forward_pre_hook(lambda _, x: seen.update(stream=x[0][0, -1]))
    plain(torch.tensor([contrast.match.prompt]))
    written = seen["z"][16:24] @ projection.weight[16:24]
    normed = (written - written.mean()) / seen["stream"].std(correction=0) * inner.ln_f.weight
    logits = plain.lm_head.weight[[*contrast.rival, *contrast.match.target]] @ normed
    table = probes.attribute_logits(subject, STIMULI, ONE_FOIL).set_index(["item", "source"])
    assert table["logits"][0, "a1.h2"] == pytest.approx(logits.diff().item(), abs=1e-4)


def test_capped_logits_are_refused():
    with pytest.raises(mechground.NotApplicable, match="gemma2"):
        probes.attribute_logits(both("gemma2")[0], STIMULI)


@torch.no_grad()
def test_ov_and_qk_are_products_of_plain_transformers_weights():
    subject, plain = both("llama")
    table, contrasts = word_circuits(subject, STIMULI), STIMULI.render(subject)
    fed = torch.tensor([c.match.prompt + c.match.target for c in contrasts])
    last = []
    plain.model.norm.register_forward_pre_hook(lambda _, x: last.append(x[0][:, -2]))
    streams = plain(fed, output_hidden_states=True).hidden_states
    gain = plain.model.norm.weight * last[0].square().mean(-1, True).rsqrt()
    assert table.groupby(["layer", "head"]).ngroups == 3
    for (layer, head), rows in table.groupby(["layer", "head"]):
        block = plain.model.layers[layer]
        x, y = block.input_layernorm(streams[layer])[:, [1, -1]].unbind(1)
        q = block.self_attn.q_proj(y).chunk(4, -1)[head]
        k, v = (
            p(x).chunk(2, -1)[head // 2] for p in (block.self_attn.k_proj, block.self_attn.v_proj)
        )
        written = v @ block.self_attn.o_proj.weight.chunk(4, 1)[head].T
        ov, qk = written * gain @ plain.lm_head.weight[fed[:, -1]].T, k @ q.T / math.sqrt(12)
        for name, matrix in (("ov", ov), ("qk", qk)):
            matrix = matrix - matrix.mean(0)
            np.testing.assert_allclose(np.stack(rows[name]), matrix, atol=1e-4)
            ranks = matrix.argsort(1).argsort(1).diagonal()
            np.testing.assert_allclose(rows[f"{name}_beaten"], ranks / 4)


@torch.no_grad()
def test_zeroing_a_heads_values_is_zeroing_the_head():
    subject, plain = both("gpt2")
    table = probes.edit_head_inputs(subject, STIMULI, ONE_FOIL)
    heads = probes.ablate_heads(subject, STIMULI, ONE_FOIL).query("mode == 'zero'")
    columns = ["cost", "gain_lost"]
    np.testing.assert_allclose(table.query("site == 'v'")[columns], heads[columns], atol=1e-4)
    contrast, seen = STIMULI.render(subject)[0], []
    projection, target = plain.transformer.h[0].attn.c_attn, contrast.match.target[0]
    with projection.register_forward_hook(lambda _, __, qkv: seen.append(qkv)):
        bits = [plain_bits(plain, e.prompt, target) for e in (contrast.match, *contrast.mismatches)]
    seen[1][..., 40:48] = seen[0][..., 40:48]  # the keys of head 1
    with projection.register_forward_hook(lambda *_: seen[1]):
        restored = bits[1] - plain_bits(plain, contrast.mismatches[0].prompt, target)
    found = table.set_index(["item", "site", "layer", "head"])["restored"][0, "k", 0, 1]
    assert found == pytest.approx(restored, abs=1e-4) and abs(restored) > 1e-3
