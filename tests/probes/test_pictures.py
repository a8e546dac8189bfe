import json
import math
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import ARCHITECTURES, plain_model
from PIL import Image
from safetensors.torch import load_file

import mechground
from mechground import MechgroundError, probes
from mechground.corpus.dataset import open_dataset
from mechground.probes.catalogue import select_probes
from mechground.vision.encoder import load_encoder


def plain_forward(run, **options):
    """Logits for a picture's features and some text, with no code of ours between."""
    folder = run.checkpoint().path
    model = plain_model(folder, **options)
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]

    def forward(features, context, **flags):
        x = torch.tensor(features).float()
        x = x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()
        if (folder / "projector.safetensors").exists():
            w = load_file(folder / "projector.safetensors")
            x = F.linear(
                F.gelu(F.linear(x, w["projector.0.weight"], w["projector.0.bias"])),
                w["projector.2.weight"],
                w["projector.2.bias"],
            )
        else:
            x = x * 0.02
        words = model.get_input_embeddings()(torch.tensor([ids[t] for t in context.speech()]))
        out = model(inputs_embeds=torch.cat([x, words])[None], **flags)
        return -out.logits[0, -1].log_softmax(-1)[ids[f"{context.word}:<LAN>"]], out

    return forward


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_gain_on_pictures_equals_a_plain_loop_and_every_probe_runs(seeing, shapes, arch):
    run = seeing(arch)
    subject, stimuli, forward = (
        run.subject(),
        run.stimuli(annotations=shapes / "instances.json"),
        plain_forward(run),
    )
    assert (run.checkpoint().path / "projector.safetensors").exists() == (arch == "gpt2")
    table, context = probes.grounding_gain(subject, stimuli), stimuli.contexts[13]
    bits = [forward(f, context)[0].item() / math.log(2) for f in stimuli.pictures.features]
    foils = [
        b
        for b, scene in zip(bits, run.scenes().scenes, strict=True)
        if context.word not in scene.words
    ]
    assert context.word in run.scenes().scenes[context.image].words
    assert table.loc[13, ["match", "mismatch"]].tolist() == pytest.approx(
        [bits[context.image], np.mean(foils)], abs=1e-4
    )
    assert table["gain"].mean() > 1 or arch == "lstm"  # too small to carry a picture that far

    tables = {}
    for probe in select_probes(None, [], ["tagged", "pictures"]).tables:
        try:
            tables[probe.name] = probe.run(subject, stimuli, run.settings.model_dump())
        except mechground.NotApplicable:
            assert arch == "lstm" or probe.name == "word_circuits"
    whole = tables["patching"].query("site == 'resid' and layer == 0 and region == 'ground'")
    assert len(whole) == 2 * run.settings.patching_prompts
    assert whole["effect"].to_numpy() == pytest.approx(whole["gain"].to_numpy(), abs=1e-4)
    assert tables["lens"].query("item == 13")["match"].iloc[-1] == pytest.approx(
        bits[context.image], abs=1e-4
    )


def test_shuffled_pictures_gain_nothing(seeing):
    run = seeing(control="shuffle-env")
    assert abs(probes.grounding_gain(run.subject(), run.stimuli())["gain"].mean()) < 0.3


def test_only_unseen_pictures_are_scored_and_the_lens_text_keeps_its_own(seeing, shapes_data):
    run, dataset = seeing(), open_dataset(shapes_data)
    scenes, vocabulary = run.scenes(), {i: t for t, i in run.subject().vocabulary.items()}
    assert not {scene.row for scene in scenes.scenes} & set(dataset.images(held_out=False))
    assert np.array_equal(scenes.features, dataset.features[[scene.row for scene in scenes.scenes]])
    for window in run.held_out():
        scene = scenes.scenes[(-1 - window[0]) // 16]
        assert {vocabulary[i].removesuffix(":<LAN>") for i in window[17:] if i > 2} <= set(
            scene.words
        )


def test_flow_and_its_share_in_the_box_equal_plain_transformers(seeing, shapes):
    run = seeing()
    subject, stimuli = run.subject(), run.stimuli(annotations=shapes / "instances.json")
    context = stimuli.boxed.contexts[0]
    loss, out = plain_forward(run, attn_implementation="eager")(
        stimuli.boxed.pictures.features[context.image], context, output_attentions=True
    )
    flow = (
        torch.cat(out.attentions) * torch.cat(torch.autograd.grad(loss, out.attentions))
    ).detach()
    by_patch = flow.sum(1)[:, -1, :16].abs()
    assert probes.saliency_flow(subject, stimuli.boxed).query("item == 0")[
        "flow"
    ].tolist() == pytest.approx(by_patch.sum(1).tolist(), rel=0.01)
    gather = flow[:, :, :16, :16].tril(-1).abs().sum((2, 3)) / flow.abs().sum((2, 3))
    assert probes.head_roles(subject, stimuli.boxed).query("item == 0")[
        "gather"
    ].tolist() == pytest.approx(gather.flatten().tolist(), abs=1e-3)

    ((left, top, right, bottom),), edges = context.boxes, np.arange(5) / 4
    covered = (
        np.outer(np.diff(edges.clip(top, bottom)), np.diff(edges.clip(left, right))).ravel() * 16
    )
    row = probes.patch_saliency(subject, stimuli).iloc[0]
    assert [row["inside"], row["area"]] == pytest.approx(
        [by_patch.sum(0).numpy() @ covered / by_patch.sum().item(), covered.mean()], abs=0.04
    )


def test_blanking_removes_the_object_and_its_control_does_not(seeing, shapes):
    run = seeing()
    boxed = run.stimuli(annotations=shapes / "instances.json").boxed
    for context in boxed.contexts:
        pixels = (
            boxed.pictures.features[[context.image, *context.foil_images]]
            .astype(float)
            .reshape(3, -1, 3)
        )
        whole, blanked, control = (np.ptp(pixels, axis=2) > 0.15).sum(1)  # strongly coloured ones
        assert (blanked, control) == (0, pytest.approx(whole, abs=3))
    table = probes.blank_objects(run.subject(), run.stimuli(annotations=shapes / "instances.json"))
    assert table["gain"].mean() > 1 > abs(table["control"].mean())


def test_a_users_own_pairs_of_pictures(seeing, shapes, tmp_path):
    run, encoder = (
        mechground.open_run(shutil.copytree(seeing().path, tmp_path / "run")),
        load_encoder("pixels"),
    )
    for name in ("0000", "0001"):
        shutil.copy(shapes / f"images/synthetic_{name}.png", tmp_path / f"{name}.png")
    (tmp_path / "own.csv").write_text(
        "word;utterance;match;mismatch\nball;A picture of a ball;0000.png;0001.png\n"
    )

    def expected():
        context = run.stimuli(tmp_path / "own.csv").contexts[0]
        match, mismatch = (
            plain_forward(run)(
                encoder.encode([encoder.crop(tmp_path / f"{n}.png").image], 4)[0], context
            )[0].item()
            for n in ("0000", "0001")
        )
        return pytest.approx((mismatch - match) / math.log(2), abs=1e-4)

    def gain():
        return mechground.make_report(run, stimuli=tmp_path / "own.csv", steps="last").summary[
            "checkpoints"
        ][0]["gain"]

    assert (first := gain()) == expected()
    Image.new("RGB", (90, 70), "#d62728").save(tmp_path / "0001.png")
    assert first != gain() == expected()
    (tmp_path / "0001.png").unlink()
    with pytest.raises(MechgroundError, match="line 2: no mismatch picture"):
        gain()


def test_what_does_not_belong_to_the_run_is_refused(seeing, trained, shapes, tmp_path):
    with pytest.raises(MechgroundError, match="not a COCO instances file"):
        seeing().stimuli(annotations=shapes / "captions.json")
    with pytest.raises(MechgroundError, match="not trained on images"):
        trained().stimuli(annotations=shapes / "instances.json")
    run = mechground.open_run(shutil.copytree(seeing().path, tmp_path / "run"))
    (run.checkpoint().path / "projector.safetensors").unlink()
    with pytest.raises(MechgroundError, match="projector"):
        run.subject()
    file = run.path / "scenes/scenes.json"
    file.write_text(file.read_text().replace('"fingerprint": "pixels"', '"fingerprint": "other"'))
    with pytest.raises(MechgroundError, match="not the encoder"):
        run.stimuli(annotations=shapes / "instances.json")


def test_a_projector_resumes_exactly(shapes_data, tmp_path, monkeypatch):
    from mechground.training.trainer import Trainer

    def train(name):
        run = mechground.train(
            shapes_data,
            tmp_path / name,
            recipe="tiny",
            overrides={"stimuli": "shapes"},
            device="cpu",
        )
        return run.checkpoint().identity()

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        update = Trainer.update
        patch.setattr(
            Trainer, "update", lambda self: update(self) if self.tally.step < 13 else 1 / 0
        )
        train("broken")
    assert train("broken") == train("whole")
