import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ARCHITECTURES, ROOT, code_blocks, missing, plain_bits, plain_model, python
from safetensors.torch import load_file, save_file

import mechground
from mechground import MechgroundError, NotApplicable
from mechground.models.engine.edits import edits_at
from mechground.models.engine.scoring import Query, surprisal

PROMPTS = [(3, 9, 11, 5, 20), (3, 8), (4, 30, 31, 32, 33, 34, 35, 36, 37), (3, 7, 12, 6, 21), (5,)]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_mixed_lengths_score_as_plain_transformers_scores_each_alone(trained, arch):
    run = trained(arch)
    bits = run.subject().surprisal_bits(PROMPTS, [[7]] * len(PROMPTS))[:, 0]
    plain = plain_model(run.checkpoint().path)
    assert bits == pytest.approx([plain_bits(plain, prompt, 7) for prompt in PROMPTS], abs=1e-4)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_our_hooks_go_after_an_exception_and_the_users_stay(trained, arch):
    subject, fired = trained(arch).subject(), []
    before = subject.run(PROMPTS[:1])
    subject.model.add_hook(subject.hook_names["resid"][1], lambda x, hook: fired.append(hook.name))
    with pytest.raises(ZeroDivisionError):
        subject.run(PROMPTS[:1], {("resid", 0): torch.zeros_like, ("resid", 1): lambda x: 1 / 0})
    fired.clear()
    torch.testing.assert_close(subject.run(PROMPTS[:1]), before)
    assert len(fired) == 1
    logits, cache = subject.model.run_with_cache(torch.tensor(PROMPTS[:1], device=subject.device))
    assert logits.shape[1] == cache["blocks.1.hook_out"].shape[1] == 5


@pytest.mark.parametrize("arch", ["gpt2", "mamba2", "attention-only"])
def test_zeroing_a_head_is_zeroing_its_slice_of_the_output_projection(trained, arch):
    subject, plain = trained(arch).subject(), plain_model(trained(arch).checkpoint().path)
    intact = plain_bits(plain, PROMPTS[0], 7)
    if arch == "gpt2":
        plain.transformer.h[0].attn.c_proj.weight.data[16:24] = 0
    elif arch == "attention-only":
        plain.blocks[0].attn.o.weight.data[:, 48:72] = 0
    else:
        plain.backbone.layers[0].mixer.out_proj.weight.data[:, 64:96] = 0
    bits = surprisal(
        subject, [Query(PROMPTS[0], ((7,),), edits_at("head", units)) for units in (((0, 2),), ())]
    )
    assert bits[:, 0] == pytest.approx([plain_bits(plain, PROMPTS[0], 7), intact], abs=1e-4)
    assert abs(bits[0, 0] - intact) > 1e-3


@torch.no_grad()
def test_an_attention_only_models_cut_edge_is_a_masked_one(trained, monkeypatch):
    run, prompt = trained("attention-only"), PROMPTS[0]
    subject, plain = run.subject(), plain_model(run.checkpoint().path)
    intact, attend = plain_bits(plain, prompt, 7), torch.nn.functional.scaled_dot_product_attention
    edges = torch.zeros(1, len(prompt), len(prompt), dtype=torch.bool)
    edges[0, -1, 1] = True
    with monkeypatch.context() as patch:
        patch.setattr(
            "torch.nn.functional.scaled_dot_product_attention",
            lambda *qkv, **_: attend(*qkv, attn_mask=(~edges).tril()),
        )
        expected = plain_bits(plain, prompt, 7)
    assert abs(expected - intact) > 1e-3
    cut = Query(prompt, ((7,),), edits_at("edge", tuple(np.ndindex(2, 4)), ground=(1,)))
    for path in (subject, replace(subject, stages=lambda: None)):
        assert surprisal(path, [cut])[0, 0] == pytest.approx(expected, abs=1e-4)


def test_a_new_process_gets_identical_logits(trained):
    runs = [trained(arch) for arch in reversed(ARCHITECTURES)]
    script = (
        "import sys, mechground\nfor path in sys.argv[1:]: "
        "print(mechground.open_run(path).subject(device='cpu').run([(3, 9, 11)]).tolist())"
    )
    printed = python("-c", script, *(run.path for run in runs)).splitlines()
    assert printed == [str(run.subject(device="cpu").run([(3, 9, 11)]).tolist()) for run in runs]


def test_an_lstm_has_no_heads_and_refuses_left_padding(trained):
    with pytest.raises(NotApplicable, match="no heads"):
        trained("lstm").subject().read(PROMPTS[:1], "head")
    with pytest.raises(ValueError, match="right"):
        plain_model(trained("lstm").checkpoint().path)(
            torch.tensor([[0, 4]]), torch.tensor([[0, 1]])
        )


def test_transformer_lens_opens_a_checkpoint_by_itself(trained):
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(str(trained().checkpoint().path), device="cpu")
    assert bridge.to_str_tokens("<CHI> ball:<ENV> ball:<LAN>") == [
        "<eos>",
        "<CHI>",
        "ball:<ENV>",
        "ball:<LAN>",
    ]
    ours = trained().subject(device="cpu").run(PROMPTS[:1])
    assert torch.allclose(bridge(torch.tensor(PROMPTS[:1]))[:, -1].log_softmax(-1), ours, atol=1e-5)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("damage", ["missing", "not finite", "wrong shape"])
def test_a_damaged_tensor_is_named(trained, tmp_path, arch, damage):
    folder = shutil.copytree(trained(arch).checkpoint().path, tmp_path / "c")
    tensors = load_file(folder / "model.safetensors")
    name = next(name for name in sorted(tensors) if ".1." in name)
    old = tensors.pop(name)
    if damage != "missing":
        tensors[name] = old * torch.nan if damage == "not finite" else old[:1]
    save_file(tensors, tmp_path / "new", {"format": "pt"})
    (tmp_path / "new").replace(folder / "model.safetensors")
    with pytest.raises(MechgroundError, match=f"{damage}: {name}"):
        mechground.load_subject(folder)


def test_pickles_foreign_code_and_absent_tokenizers_are_refused(trained, tmp_path):
    pickled, coded, bare = (
        shutil.copytree(trained().checkpoint().path, tmp_path / n) for n in "abc"
    )
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    (coded / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"}
    (coded / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    for file in bare.glob("tokenizer*"):
        file.unlink()
    for folder, message in [(pickled, "never opened"), (coded, "cannot load"), (bare, "tokenizer")]:
        with pytest.raises(MechgroundError, match=message):
            mechground.load_subject(folder)
    assert not (tmp_path / "ran").exists()


def test_the_export_gives_the_same_logits_in_transformer_lens_3(trained, tmp_path):
    old_python = ROOT / ".venv/tl3/bin/python"
    if not old_python.exists():
        missing("`make test` sets up TransformerLens 3.9")
    mechground.export(trained().path, tmp_path / "exported")
    [documented] = code_blocks(ROOT / "docs/api.md", "py")
    script = f"""{documented}
import torch
keys = model.load_state_dict(weights, strict=False)
assert not keys.unexpected_keys and all(k.endswith(("mask", "IGNORE")) for k in keys.missing_keys)
json.dump(model.cpu()(torch.tensor([{PROMPTS[2]}])).tolist(), open("logits.json", "w"))
"""
    subprocess.run([old_python, "-c", script], cwd=tmp_path, check=True)
    old = torch.tensor(json.loads((tmp_path / "logits.json").read_text()))
    assert torch.allclose(
        old, plain_model(trained().checkpoint().path)(torch.tensor([PROMPTS[2]])).logits, atol=1e-4
    )
    with pytest.raises(MechgroundError, match="only GPT-2"):
        mechground.export(trained("lstm").path, tmp_path / "lstm")


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_cuda_trains_and_agrees_with_the_cpu(data, tmp_path, arch):
    run = mechground.train(
        data, tmp_path, recipe="tiny", arch=arch, overrides={"stimuli": "playroom"}, device="cuda"
    )
    cpu, cuda = (run.subject(device=device) for device in ("cpu", "cuda"))
    on_cpu, on_cuda = (
        mechground.probes.grounding_gain(s, run.stimuli())["match"] for s in (cpu, cuda)
    )
    assert on_cuda.to_numpy() == pytest.approx(on_cpu.to_numpy(), abs=1e-4)
    cuda.run(PROMPTS[:1])[0, 7].backward()
    assert (
        mechground.make_report(run, steps="last", device="cuda")
        .summary["device"]
        .startswith("cuda")
    )
