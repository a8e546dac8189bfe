from dataclasses import replace

import pytest
import torch
from helpers import few, plain_model

from mechground import ProbeWarning, probes
from mechground.models.engine.scoring import mixing_and_flows
from mechground.probes.shared.scoring import DEFAULTS, contrasts_of
from mechground.stimuli.forms.tagged import TaggedStimuli


@pytest.mark.parametrize("arch", ["gpt2", "mamba2"])
def test_flow_equals_a_finite_difference(trained, arch):
    subject = trained(arch).subject(device="cpu")
    item = contrasts_of(subject, trained(arch).stimuli(), DEFAULTS)[0]
    flow = torch.cat([flow for _, flow in mixing_and_flows(subject, [item.match])])

    def loss(layer, entry, factor):
        def scaled(A):
            A = A.clone()
            A[(0, *entry)] *= factor
            return A

        return -subject.run([item.match.prompt], {("mixing", layer): scaled})[
            0, item.match.target[0]
        ].item()

    for index in flow.abs().flatten().topk(6).indices:
        layer, *entry = map(int, torch.unravel_index(index, flow.shape))
        difference = (loss(layer, entry, 1.02) - loss(layer, entry, 0.98)) / 0.04
        assert flow[(layer, *entry)].item() == pytest.approx(difference, rel=0.01, abs=2e-4)


def test_scores_equal_their_definitions_on_plain_transformers(trained):
    run = trained()
    subject, stimuli = run.subject(), few(run.stimuli())
    plain = plain_model(run.checkpoint().path, attn_implementation="eager")
    layers, heads = probes.saliency_flow(subject, stimuli), probes.head_roles(subject, stimuli)
    for item in contrasts_of(subject, stimuli, DEFAULTS):
        out = plain(torch.tensor([item.match.prompt]), output_attentions=True)
        gradients = torch.autograd.grad(
            -out.logits[0, -1].log_softmax(-1)[item.match.target[0]], out.attentions
        )
        flow, g = (
            (torch.cat(out.attentions) * torch.cat(gradients)).detach(),
            item.match.ground[0],
        )
        total = flow.abs().sum((2, 3))
        expected = [
            (layers, "flow", flow.sum(1)[:, -1, g].abs()),
            (heads, "aggregate", flow[:, :, -1, g].abs() / total),
            (heads, "gather", flow[:, :, g, :g].abs().sum(-1) / total),
        ]
        for table, column, values in expected:
            assert table[table["item"] == item.index][column].tolist() == pytest.approx(
                values.flatten().tolist(), abs=1e-4
            )


@pytest.mark.parametrize("arch", ["gpt2", "mamba2"])
def test_neither_the_batch_size_nor_frozen_weights_matter(trained, arch):
    subject, stimuli = trained(arch).subject(), few(trained(arch).stimuli(), 8)
    together = probes.saliency_flow(subject, stimuli)["flow"].to_numpy()
    subject.model.requires_grad_(False)
    with torch.no_grad():
        alone = probes.saliency_flow(replace(subject, batch_tokens=1), stimuli)["flow"].to_numpy()
    assert alone == pytest.approx(together, abs=1e-4)


def test_mamba_counts_the_convolutions_reach_and_drops_prompts_within_it(trained):
    subject = trained("mamba2").subject()
    first, *rest = few(trained("mamba2").stimuli()).contexts
    stimuli = TaggedStimuli("x", (first, replace(first, utterance=("see", "my", "the")), *rest))
    with pytest.warns(ProbeWarning, match="1 prompts with fewer than 4 tokens"):
        table = probes.head_roles(subject, stimuli)
    assert 1 not in set(table["item"])
    item = contrasts_of(subject, stimuli, DEFAULTS)[0]
    flow = torch.cat([flow for _, flow in mixing_and_flows(subject, [item.match])])
    expected = (
        flow[:, :, -1, item.match.ground[0] : item.match.ground[0] + 4].abs().sum(-1).flatten()
    )
    assert table.query("item == 0")["flow"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)
