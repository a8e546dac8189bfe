import math
import shutil

import pytest
import torch
from helpers import ARCHITECTURES, few, plain_model

import mechground
from mechground import MechgroundError, ProbeSettings, ProbeWarning, probes
from mechground.probes.shared.scoring import DEFAULTS, contrasts_of

QUICK = ProbeSettings(lens_steps=30, lens_tokens=2048)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_last_layer_is_the_model_and_tuning_lowers_the_kl(trained, arch):
    subject, stimuli = trained(arch).subject(), few(trained(arch).stimuli())
    table = probes.tuned_lens(subject, stimuli, QUICK.model_copy(update={"foils": 3}))
    gain = probes.grounding_gain(subject, stimuli)[["match", "mismatch"]].to_numpy()
    for lens in ("tuned", "logit"):
        last = table[(table["layer"] == 2) & (table["lens"] == lens)]
        assert last[["match", "mismatch"]].to_numpy() == pytest.approx(gain, abs=1e-4)
    kl = table.groupby(["lens", "layer"])["held_out_kl"].first()
    assert (kl["tuned"][:2] < kl["logit"][:2]).all()


def test_the_tuned_lens_package_reads_and_fits_alike(trained, monkeypatch):
    from tuned_lens import TunedLens, model_surgery

    monkeypatch.setattr(model_surgery, "_transformer_lens_available", False)
    run = trained()
    subject, plain, stimuli = (
        run.subject(device="cpu"),
        plain_model(run.checkpoint().path),
        few(run.stimuli()),
    )
    plain.requires_grad_(False)
    ours, theirs = (
        probes.fit_lens(subject, ProbeSettings(lens_tokens=4096, lens_steps=250)),
        TunedLens.from_model(plain),
    )
    test, fit = torch.from_numpy(run.held_out()[:128]).long().split([32, 96])

    def kl_bits(tokens):
        out = plain(tokens, output_hidden_states=True)
        final = out.logits.log_softmax(-1)
        read = [theirs(out.hidden_states[layer], layer).log_softmax(-1) for layer in range(2)]
        return torch.stack([(final.exp() * (final - r)).sum(-1).mean() for r in read]) / math.log(2)

    assert kl_bits(test).tolist() == pytest.approx(ours.kl_bits["logit"][:2], abs=1e-4)

    # The package's own recipe: Nesterov SGD with clipping and linear decay.
    optimizer = torch.optim.SGD(
        theirs.layer_translators.parameters(), 0.1, 0.9, weight_decay=1e-3, nesterov=True
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 250)
    for step in range(250):
        optimizer.zero_grad()
        (kl_bits(fit.split(16)[step % 6]).sum() * math.log(2)).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    assert (torch.tensor(ours.kl_bits["tuned"][:2]) < 1.1 * kl_bits(test) + 0.005).all()

    for layer, translator in enumerate(theirs):
        translator.load_state_dict({"weight": ours.weight[layer], "bias": ours.bias[layer]})
    assert kl_bits(test).tolist() == pytest.approx(ours.kl_bits["tuned"][:2], abs=1e-4)
    item = contrasts_of(subject, stimuli, DEFAULTS)[0]
    hidden = plain(torch.tensor([item.match.prompt]), output_hidden_states=True).hidden_states
    expected = [
        -theirs(hidden[n], n)[0, -1].log_softmax(-1)[item.match.target[0]].item() / math.log(2)
        for n in range(2)
    ]
    table = probes.tuned_lens(subject, stimuli, lens=ours).query("item == 0 and lens == 'tuned'")
    assert table["match"].tolist()[:2] == pytest.approx(expected, abs=1e-4)


def test_a_lens_of_another_checkpoint_is_refused(trained):
    run = trained()
    with pytest.raises(MechgroundError, match="another checkpoint"):
        probes.tuned_lens(run.subject(), run.stimuli(), lens=probes.fit_lens(run.subject(0), QUICK))


def test_without_text_there_is_only_the_logit_lens(trained, corpus, tmp_path):
    path = shutil.copytree(trained().checkpoint().path, tmp_path / "alone")
    stimuli = few(trained().stimuli())
    with pytest.warns(ProbeWarning, match="no held-out text"):
        assert set(probes.tuned_lens(mechground.load_subject(path), stimuli)["lens"]) == {"logit"}
    subject = mechground.load_subject(path, text=" ".join(mechground.show(corpus, limit=100)))
    assert set(probes.tuned_lens(subject, stimuli, QUICK)["lens"]) == {"logit", "tuned"}
