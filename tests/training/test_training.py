import json
import math
import socket
import subprocess
import sys
import time
from functools import partial

import pytest
import torch
from helpers import ARCHITECTURES, plain_model, python
from safetensors.torch import load_file

import mechground
from mechground import MechgroundError
from mechground.core.muon import Muon
from mechground.training.loss import summed_cross_entropy
from mechground.training.trainer import Trainer


def train(data, out, arch="gpt2", seed=0, **overrides):
    overrides = {"stimuli": "playroom"} | overrides
    return mechground.train(
        data, out, recipe="tiny", arch=arch, seed=seed, overrides=overrides, device="cpu"
    )


def weights(run):
    return [
        (c.step, (c.path / "model.safetensors").read_bytes(), c.record()["train_bits"])
        for c in run.checkpoints
    ]


def test_muon_follows_torchs_own():
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in [(16, 48), (48, 16), (48, 16)]]
    ours, theirs = ([w.clone().requires_grad_() for w in starts] for _ in range(2))
    optimizers = [Muon(ours, 0.02, 0.1), torch.optim.Muon(theirs, 0.02, 0.1)]
    for _ in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for start, mine, other in zip(starts, ours, theirs, strict=True):
        assert (mine - other).norm() < 0.03 * (other - start).norm()  # theirs rounds to bfloat16


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_stopping_within_and_at_the_end_of_an_epoch_changes_no_bit(
    corpus, tmp_path, monkeypatch, arch
):
    data = mechground.prepare(sorted(corpus.iterdir())[:2], tmp_path / "data").path
    epoch = train(data, tmp_path / "count", steps=1, window=128).manifest["train_windows"]
    recipe = {
        "batch": 1,
        "window": 128,
        "dropout": 0.2,
        "steps": 3 * epoch,
        "checkpoints": [0, 7, epoch, 2 * epoch],
    }
    unbroken = train(data, tmp_path / "unbroken", arch, **recipe)
    update, stops = Trainer.update, [3, 9, epoch]

    def interrupted(self):
        if stops and self.tally.step == stops[0]:
            stops.pop(0)
            raise KeyboardInterrupt
        return update(self)

    monkeypatch.setattr(Trainer, "update", interrupted)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "broken", arch, **recipe)
    assert weights(train(data, tmp_path / "broken", arch, **recipe)) == weights(unbroken)
    assert unbroken.steps == [0, 7, epoch, 2 * epoch, 3 * epoch]


@pytest.mark.slow
def test_a_killed_run_resumes_exactly_and_a_second_writer_is_refused(data, tmp_path):
    # With a checkpoint at every step, a kill tends to land in the middle of a write.
    recipe = {"steps": 40, "checkpoints": list(range(40)), "dropout": 0.1, "stimuli": "playroom"}
    out = tmp_path / "killed"
    command = [
        sys.executable,
        "-m",
        "mechground",
        "train",
        "--data",
        data,
        "--out",
        out,
        "--recipe",
        "tiny",
    ]
    command += ["--device", "cpu", *(f"--set={key}={value}" for key, value in recipe.items())]
    for step in (3, 17):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while not (out / "checkpoints" / f"step_{step:06}").exists():
                assert process.poll() is None
                time.sleep(0.005)
            with pytest.raises(MechgroundError, match="another process"):
                train(data, out, **recipe)
            process.kill()
    assert weights(train(data, out, **recipe)) == weights(train(data, tmp_path / "whole", **recipe))
    assert not list(out.rglob(".partial*"))


def test_only_the_same_run_may_continue(data, corpus, tmp_path):
    first = weights(train(data, tmp_path / "run"))
    other = mechground.prepare(sorted(corpus.iterdir())[:5], tmp_path / "other").path
    for source, change, named in [
        (data, {"lr": 0.1}, "lr"),
        (data, {"seed": 1}, "seed"),
        (other, {}, ": data"),
    ]:
        with pytest.raises(MechgroundError, match=named):
            train(source, tmp_path / "run", **change)
    assert weights(train(data, tmp_path / "run")) == first
    assert weights(train(data, tmp_path / "seed1", seed=1))[0] != first[0]


def test_a_diverging_run_names_the_step_and_keeps_good_checkpoints(data, tmp_path):
    with pytest.raises(MechgroundError, match=r"diverged at step \d"):
        train(data, tmp_path / "run", lr=1e30)
    assert mechground.open_run(tmp_path / "run").steps == [0]


@pytest.mark.parametrize("arch", ["gpt2", "mamba2"])
def test_the_logged_loss_is_transformers_own(trained, arch):
    run = trained(arch)
    tokens = torch.from_numpy(run.held_out()[:32]).long()
    record = run.checkpoint().record()
    loss = plain_model(run.checkpoint().path)(tokens, labels=tokens).loss.item()
    assert record["validation_bits"] == pytest.approx(loss / math.log(2), abs=1e-4)
    assert record["tokens_seen"] == 240 * 32 * 32


def test_the_search_takes_the_lowest_validation_loss(data, tmp_path):
    run = train(data, tmp_path / "run", lr_scale="search", search_scales=[1e-4, 1.0, 1e32])
    slow, good, wild = (
        t["validation_bits"] for t in json.loads((run.path / "search.json").read_text())["trials"]
    )
    assert good < slow
    assert wild is None
    assert weights(run) == weights(train(data, tmp_path / "fixed", lr_scale=1.0))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_bfloat16_learns_like_float32_and_saves_float32(data, tmp_path, arch):
    half, full = (
        train(data, tmp_path / p, arch, precision=p, steps=6).checkpoint()
        for p in ("bfloat16", "float32")
    )
    assert half.record()["validation_bits"] == pytest.approx(
        full.record()["validation_bits"], abs=0.1
    )
    assert half.record()["validation_bits"] != full.record()["validation_bits"]
    assert {w.dtype for w in load_file(half.path / "model.safetensors").values()} == {torch.float32}


def test_training_leaves_the_callers_random_state_alone(data, tmp_path):
    state = torch.get_rng_state()
    train(data, tmp_path / "run", dropout=0.1, steps=2)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_loss_in_pieces_equals_torchs_own(bfloat16):
    torch.manual_seed(0)
    inputs = [(2 * torch.randn(rows, 8)).requires_grad_() for rows in (600, 50)]
    targets = torch.randint(50, (600,))
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        ours = summed_cross_entropy(*inputs, targets)
    theirs = torch.nn.functional.cross_entropy(inputs[0] @ inputs[1].T, targets, reduction="sum")
    pairs = zip(
        *([loss, *torch.autograd.grad(loss / 7, inputs)] for loss in (ours, theirs)), strict=True
    )
    for mine, other in pairs:
        assert (mine - other).norm() < (0.03 if bfloat16 else 1e-5) * other.norm()


def losses(run):
    return [c.record()["validation_bits"] for c in run.checkpoints]


def test_a_batch_that_does_not_fit_is_split_and_trains_alike(data, tmp_path, monkeypatch, caplog):
    whole, real, room = losses(train(data, tmp_path / "whole")), Trainer._summed_nats, [3]

    def cramped(self, windows, bfloat16):
        if torch.is_grad_enabled() and len(windows) > room[0]:
            raise torch.OutOfMemoryError
        return real(self, windows, bfloat16)

    monkeypatch.setattr(Trainer, "_summed_nats", cramped)
    assert losses(train(data, tmp_path / "split")) == pytest.approx(whole, abs=0.01)
    assert "2 windows at a time" in caplog.text
    room[0] = 0
    with pytest.raises(MechgroundError, match="ran out of memory"):
        train(data, tmp_path / "none")


def test_a_compiler_that_fails_is_only_a_warning(data, tmp_path, monkeypatch, caplog):
    def broken(graph, inputs):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=broken))
    run = train(data, tmp_path / "on", compile="on", steps=2)
    assert weights(run) == weights(train(data, tmp_path / "off", steps=2))
    assert caplog.text.count("without torch.compile") == 1


@pytest.mark.parametrize("arch", ["gpt2", "llama", "attention-only"])
def test_blocks_share_one_compilation_whose_attention_has_no_mask(
    data, tmp_path, monkeypatch, arch
):
    """FlashAttention takes `is_causal`, and no explicit mask."""
    graphs = []

    def noting(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=noting))
    run = train(data, tmp_path / "on", arch, compile="on", steps=2, layers=3)
    [graph] = graphs
    [attention] = [node for node in graph.graph.nodes if "scaled_dot" in str(node.target)]
    assert (attention.kwargs.get("attn_mask"), attention.kwargs["is_causal"]) == (None, True)
    plain = train(data, tmp_path / "off", arch, steps=2, layers=3)
    assert losses(run) == pytest.approx(losses(plain), abs=1e-3)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_untied_embeddings_move_at_their_own_rate(data, tmp_path, arch):
    """Adam's first step moves each weight that has a gradient by the rate."""
    recipe = {"tie_embeddings": False, "optimizer": "adamw", "lr": 0.01, "embedding_lr": 0.001}
    run = train(data, tmp_path / "run", arch, steps=1, warmup=0, checkpoints=[0], **recipe)
    before, after = (plain_model(checkpoint.path) for checkpoint in run.checkpoints)
    assert not torch.equal(after.lm_head.weight, after.get_input_embeddings().weight)

    def moved(part):
        return max(
            (a - b).abs().max().item() for a, b in zip(part(before), part(after), strict=True)
        )

    assert moved(lambda m: [m.lm_head.weight]) == pytest.approx(0.001, rel=0.01)
    assert moved(lambda m: [m.get_input_embeddings().weight]) == pytest.approx(0.001, rel=0.01)
    assert moved(lambda m: m.parameters()) == pytest.approx(0.01, rel=0.01)
    logits = run.subject(device="cpu").model(tokens := torch.tensor([[5, 9, 7]]))
    assert torch.allclose(logits, after(tokens).logits, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_compiled_bfloat16_training_on_cuda_follows_the_cpu(data, tmp_path, caplog, arch):
    on_cuda = mechground.train(
        data,
        tmp_path / "cuda",
        recipe="tiny",
        arch=arch,
        overrides={"stimuli": "playroom", "compile": "on" if arch == "gpt2" else "off"},
        device="cuda",
    )
    on_cpu = train(data, tmp_path / "cpu", arch, precision="float32")
    assert losses(on_cuda) == pytest.approx(losses(on_cpu), abs=0.1)
    assert "without torch.compile" not in caplog.text


@pytest.mark.slow
def test_two_processes_under_accelerate_train_as_one_does(data, tmp_path):
    recipe = {"batch": 7, "lr_scale": "search", "search_scales": [0.5, 1.0], "precision": "float32"}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Accelerate starts several local processes only under this flag, with or without GPUs.
    launch = [
        "--multi_gpu",
        "--num_processes",
        2,
        "--main_process_ip",
        "127.0.0.1",
        "--main_process_port",
        port,
    ]
    flags = [f"--set={key}={value}" for key, value in (recipe | {"stimuli": "playroom"}).items()]
    command = [
        "train",
        "--data",
        data,
        "--out",
        tmp_path / "two",
        "--recipe",
        "tiny",
        "--device",
        "cpu",
    ]
    python("-m", "accelerate.commands.launch", *launch, "-m", "mechground", *command, *flags)
    two, one = mechground.open_run(tmp_path / "two"), train(data, tmp_path / "one", **recipe)
    records = two.checkpoint().record(), one.checkpoint().record()
    assert [record["processes"] for record in records] == [2, 1]
    for key in ("tokens_seen", "lr_scale", "train_bits", "validation_bits"):
        assert records[0][key] == pytest.approx(records[1][key], abs=1e-3)
    embeddings = [plain_model(run.checkpoint().path).lm_head.weight for run in (two, one)]
    assert torch.allclose(*embeddings, atol=1e-3)
