import os
import sys
from types import ModuleType

import pytest
import torch
from helpers import plain_model, python
from transformers import Mamba2Config, Mamba2ForCausalLM

from mechground.models.architectures.mamba2 import (
    chunked_scan,
    mixing_matrix,
    use_portable_mixers,
    uses_cuda_kernels,
)
from mechground.training.recipe import load_recipe


def recurrence(x, B, C, A_dt):
    state, outputs = 0, []
    for t in range(x.shape[3]):
        state = A_dt[..., t, None, None].exp() * state + B[..., t, :, None] * x[..., t, None, :]
        outputs.append((C[..., t, :, None] * state).sum(-2))
    return torch.stack(outputs, 3)


def inputs(length, decay=1.0):
    torch.manual_seed(length)
    x, B, C = torch.randn(2, 2, 3, length, 4), *torch.randn(2, 2, 2, 1, length, 5)
    return [t.double().requires_grad_() for t in (x, B, C, -decay * torch.rand(2, 2, 3, length))]


@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 17, 67])
def test_the_matrix_and_the_chunked_scan_equal_the_recurrence(length):
    x, B, C, A_dt = tensors = inputs(length)
    slow = recurrence(*tensors)
    for fast in (chunked_scan(*tensors, chunk=8), mixing_matrix(B, C, A_dt.cumsum(-1)) @ x):
        assert torch.allclose(fast, slow, atol=1e-9)
        ours, expected = (
            torch.autograd.grad(y.square().sum(), tensors, retain_graph=True) for y in (fast, slow)
        )
        assert all(torch.allclose(a, b, atol=1e-7) for a, b in zip(ours, expected, strict=True))


def test_gradients_stay_finite_on_long_sequences_with_strong_decay():
    tensors = [t.detach().float().requires_grad_() for t in inputs(600, decay=200)]
    gradients = torch.autograd.grad(chunked_scan(*tensors, chunk=64).sum(), tensors)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("groups", [1, 2])
def test_our_mixer_gives_transformers_logits(groups):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "num_heads": 4,
        "head_dim": 8,
        "state_size": 4,
        "num_hidden_layers": 2,
    }
    model = Mamba2ForCausalLM(
        Mamba2Config(vocab_size=20, n_groups=groups, chunk_size=8, **sizes)
    ).eval()
    tokens, mask = torch.randint(20, (2, 21)), torch.ones(2, 21)
    mask[0, :3] = 0
    expected = model(tokens, attention_mask=mask).logits
    use_portable_mixers(model)
    assert torch.allclose(model(tokens, attention_mask=mask).logits, expected, atol=1e-5)


def test_the_hooked_matrix_rebuilds_transformers_scan(trained):
    run, tokens = trained("mamba2"), torch.arange(3, 40)[None]
    plain, scans = plain_model(run.checkpoint().path), []
    for layer in plain.backbone.layers:
        layer.mixer.norm.register_forward_pre_hook(
            lambda module, arguments: scans.append(arguments[0])
        )
    plain(tokens)
    _, cache = run.subject(device="cpu").model.run_with_cache(tokens)
    for layer, scan in enumerate(scans):
        convolved = cache[f"blocks.{layer}.mixer.conv1d.hook_out"][0, :128, :37]
        x = torch.nn.functional.silu(convolved).reshape(4, 32, 37).mT
        M = cache[f"blocks.{layer}.mixer.hook_pattern"][0]
        rebuilt = M @ x + plain.backbone.layers[layer].mixer.D[:, None, None] * x
        assert torch.allclose(rebuilt.transpose(0, 1).flatten(1), scan[0], atol=1e-5, rtol=1e-5)
        assert torch.allclose(
            M, cache.compute_ssm_effective_attention(layer, include_dt_scaling=True)[0], atol=1e-5
        )


def test_the_cuda_kernels_are_kept_from_widths_that_8_does_not_divide(monkeypatch):
    for name in ("mamba_ssm", "causal_conv1d"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    used = {
        name: uses_cuda_kernels(load_recipe(name, "mamba2"), torch.device("cuda"))
        for name in ("tiny", "laptop", "paper")
    }
    assert used == {"tiny": False, "laptop": True, "paper": True}


@pytest.mark.slow
def test_a_cpu_never_calls_installed_cuda_kernels(data, tmp_path):
    refuse = "(*args, **kwargs):\n    raise RuntimeError('needs CUDA')\n"
    (tmp_path / "causal_conv1d.py").write_text(f"def causal_conv1d_fn{refuse}")
    kernels = tmp_path / "mamba_ssm/ops/triton"
    kernels.mkdir(parents=True)
    (tmp_path / "mamba_ssm/__init__.py").write_text("import mamba_ssm.ops.triton.ssd_combined")
    names = ["mamba_chunk_scan_combined", "mamba_split_conv1d_scan_combined"]
    (kernels / "ssd_combined.py").write_text("".join(f"def {name}{refuse}" for name in names))
    script = f"""
import mechground, pytest, torch, transformers
options = dict(recipe="tiny", arch="mamba2", overrides=dict(steps=2, stimuli="playroom"))
run = mechground.train({str(data)!r}, "run", device="cpu", **options)
table = mechground.probes.saliency_flow(run.subject(device="cpu"), run.stimuli())
print(run.checkpoint().record()["kernels"], len(table))
with pytest.raises(RuntimeError, match="needs CUDA"):  # the stock model does call them
    transformers.AutoModelForCausalLM.from_pretrained(run.checkpoint().path)(torch.tensor([[3, 4]]))
"""
    assert (
        python("-c", script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
        == "torch 200\n"
    )
