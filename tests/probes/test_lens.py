import math
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import planted_results as planted
import pytest
import torch
from helpers import ARCHITECTURES, few, plain_model
from prose_models import save_prose_model, write_stimuli
from tiny_models import FAMILIES, save_tiny
from tiny_vlms import save_vlm

import mechground
from mechground import MechgroundError, ProbeSettings, ProbeWarning, probes
from mechground.core.errors import NotApplicable
from mechground.models.engine.sampling import sample_text
from mechground.probes.lens import fitting
from mechground.probes.lens.view import VIEW
from mechground.probes.shared.scoring import DEFAULTS, contrasts_of
from mechground.stats.judgement import Outcome, Reason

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


def test_a_model_that_cannot_read_english_needs_text_for_a_tuned_lens(trained, corpus, tmp_path):
    path = shutil.copytree(trained().checkpoint().path, tmp_path / "alone")
    stimuli = few(trained().stimuli())
    with pytest.warns(ProbeWarning, match="no held-out text"):
        assert set(probes.tuned_lens(mechground.load_subject(path), stimuli)["lens"]) == {"logit"}
    subject = mechground.load_subject(path, text=" ".join(mechground.show(corpus, limit=100)))
    assert set(probes.tuned_lens(subject, stimuli, QUICK)["lens"]) == {"logit", "tuned"}


@pytest.fixture(scope="module")
def prose_model(tmp_path_factory):
    """Its tokenizer puts a BOS before every text."""
    return save_prose_model(tmp_path_factory.mktemp("prose"), "llama", template="<eos> $A")


def plain_streams(model, tokens):
    """The last of transformers' hidden states is normed, so the norm's input replaces it."""
    last = []
    with model.model.norm.register_forward_pre_hook(lambda _, x: last.extend(x)), torch.no_grad():
        states = model(tokens, output_hidden_states=True).hidden_states
    return torch.stack([*states[:-1], *last])


def ridge_maps(streams):
    """Solve for each layer's W and b by NumPy's least squares, with the penalty as extra rows."""
    *layers, final = streams.flatten(1, -2).double().numpy()
    for h in layers:
        width = h.shape[1]
        penalty = np.c_[np.diag(h.std(0)) * math.sqrt(width), np.zeros(width)]
        inputs = np.r_[np.c_[h, np.ones(len(h))], penalty]
        solution = np.linalg.lstsq(inputs, np.r_[final - h, np.zeros((width, width))])[0]
        yield solution[:-1].T, solution[-1]


def assert_is_ridge(lens, streams):
    for layer, (weight, bias) in enumerate(ridge_maps(streams)):
        assert lens.weight[layer].cpu().numpy() == pytest.approx(weight, abs=2e-3)
        assert lens.bias[layer].cpu().numpy() == pytest.approx(bias, abs=2e-3)


def test_the_default_lens_is_ridge_regression_on_samples_checked_on_other_prose(
    prose_model, monkeypatch
):
    subject, plain = mechground.load_subject(prose_model), plain_model(prose_model)
    samples = []
    monkeypatch.setattr(
        fitting, "sample_text", lambda *given: samples.append(sample_text(*given)) or samples[0]
    )
    state = torch.get_rng_state()
    with torch.autocast(subject.device.type):  # the caller's arithmetic must not reach the fit
        lens = probes.fit_lens(subject)
    assert torch.equal(state, torch.get_rng_state())
    texts = samples[0][0].cpu()
    assert (texts[:, 0] == 2).all()
    assert texts[:, 2:].numel() == 5120
    assert_is_ridge(lens, plain_streams(plain, texts)[:, :, 2:])

    prose = Path(fitting.__file__).with_name("passages.toml").read_text(encoding="utf-8")
    tokens = [subject.tokenizer.encode(text)[:34] for text in tomllib.loads(prose)["passages"]]
    h, _, final = plain_streams(plain, torch.tensor(tokens))[:, :, 2:].flatten(1, 2)[:, ::2]
    tuned = h + h @ lens.weight[0].cpu().T + lens.bias[0].cpu()
    p, *read = (plain.lm_head(plain.model.norm(x)).log_softmax(-1) for x in (final, tuned, h))
    kl = [(p.exp() * (p - q)).sum(-1).mean().item() / math.log(2) for q in read]
    assert [lens.kl_bits["tuned"][0], lens.kl_bits["logit"][0]] == pytest.approx(kl, abs=1e-4)
    assert kl[0] < kl[1]


def test_a_constant_coordinate_gets_no_weight():
    streams = torch.randn(2, 200, 8, generator=torch.Generator().manual_seed(0))
    streams[0, :, 3] = 0.1
    weight = fitting.least_squares(streams, streams.device).weight[0]
    assert weight[:, 3].abs().max() < 1e-3 < weight[:, 2].abs().max()


def test_a_fit_on_text_starts_from_ridge_regression_and_improves_on_it(prose_model, monkeypatch):
    prose = Path(fitting.__file__).with_name("passages.toml").read_text(encoding="utf-8")
    subject = mechground.load_subject(prose_model, text=prose)
    fitted = probes.fit_lens(subject, QUICK)
    monkeypatch.setattr(fitting, "_LEARNING_RATE", 0.0)
    start = probes.fit_lens(subject, QUICK.model_copy(update={"lens_steps": 1}))
    windows = torch.from_numpy(np.insert(subject.held_out[8:32, :-1], 0, 2, axis=1)).long()
    assert_is_ridge(start, plain_streams(plain_model(prose_model), windows)[:, :, 2:])
    assert sum(fitted.kl_bits["tuned"]) < sum(start.kl_bits["tuned"])


def test_samples_follow_the_models_probabilities_and_the_seed_but_not_the_batches(prose_model):
    subject = mechground.load_subject(prose_model)

    def sampled(model, seed=0, rows=20):
        return sample_text(model, [(2, 70)] * rows, 3, seed, 40)[0].cpu()

    texts = sampled(subject, rows=4000)
    expected = plain_model(prose_model)(texts[:1, :2]).logits[0, -1, :40].softmax(-1).detach()
    shares = texts[:, 2].bincount(minlength=40) / len(texts)
    assert ((shares - expected).abs() < 4 * (expected / len(texts)).sqrt() + 1e-3).all()
    assert torch.equal(sampled(replace(subject, batch_tokens=16)), texts[:20])
    assert not torch.equal(sampled(subject, seed=1), texts[:20])


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "opt-350m", "bloom", "mamba2", "qwen2_vl"])
def test_the_cache_gives_the_streams_of_an_ordinary_pass(family, trained, tmp_path):
    if family == "mamba2":
        subject = trained(family).subject()
    else:
        (save_tiny if family in FAMILIES else save_vlm)(tmp_path, family)
        subject = mechground.load_subject(tmp_path)
    texts, streams = sample_text(subject, [(3, 4), (5, 6)], 7, 0, len(subject.tokenizer))
    plain = torch.stack(subject.activations(texts.tolist(), "resid"))[:, :, 2:].cpu()
    torch.testing.assert_close(streams, plain, atol=1e-4, rtol=1e-4)


def test_a_hook_that_a_cache_would_mislead_stops_the_sampling(prose_model):
    subject = mechground.load_subject(prose_model)

    def steer_the_last_position(h, hook):
        return torch.cat([h[:, :-1], h[:, -1:] + 5], dim=1)

    subject.model.add_hook("blocks.0.hook_in", steer_the_last_position)
    with pytest.raises(NotApplicable, match="other activations with a cache"):
        probes.fit_lens(subject)


def test_a_report_gives_a_pretrained_model_a_tuned_lens(prose_model, tmp_path, no_drawing):
    stimuli = write_stimuli(tmp_path / "stimuli.csv")
    report = mechground.make_report(
        model=prose_model, stimuli=stimuli, probes=["lens"], out=tmp_path / "out"
    )
    (last,) = report.summary["checkpoints"]
    assert last["lens_kl"][0] < last["logit_lens_kl"][0]
    assert last["lens"][0] != last["logit_lens"][0]
    gains = np.subtract(last["lens_mismatch"], last["lens"])
    assert last["lens_added"] == pytest.approx(np.diff(gains), abs=1e-3)
    assert "the model itself sampled" in report.page.read_text(encoding="utf-8")


def planted_lens(added, words=12):
    """The tuned lens reads these gains out of the layers. The logit lens reads none."""
    group = planted.gain(planted.results(words, layers=len(added), kind="prose"))
    return planted.plant(
        group,
        "lens",
        {"lens": ["logit", "tuned"], "layer": range(len(added) + 1)},
        match=0.0,
        mismatch=lambda t: np.cumsum([0.0, *added])[t["layer"]] * (t["lens"] == "tuned"),
        held_out_kl=lambda t: np.where(t["lens"] == "tuned", 1, 10) * (20 - t["layer"]),
    )


@pytest.mark.parametrize(
    ("added", "middle"),
    [([0, 0, 2, 0, 1, 0], Outcome.EFFECT), ([0, 0, 0, 0, 1, 2], Outcome.OPPOSITE)],
)
def test_the_layers_are_judged_through_the_tuned_lens(added, middle):
    group = planted_lens(added)
    leading, of_middle = VIEW.judgements(group, 0).values()
    assert (leading.outcome, leading.comparisons) == (Outcome.EFFECT, 6)
    assert leading.estimate.mean == pytest.approx(2, abs=0.1)
    assert of_middle.outcome is middle
    (finding,) = VIEW.findings(group)
    kl = 20 - np.argmax(added)
    assert all(f" {bits}" in finding.detail for bits in (kl, 10 * kl))


def test_two_words_and_two_layers_are_not_judged():
    judgements = VIEW.judgements(planted_lens([2, 0], words=2), 0)
    assert judgements["leading_layer"].reason is Reason.FEW_WORDS
    assert judgements["middle_layers"].reason is Reason.NOTHING_TO_TEST
