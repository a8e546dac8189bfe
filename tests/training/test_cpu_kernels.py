"""Dropout and attention on the CPU, against their definitions and torch's own."""

import pytest
import torch
import torch.nn.functional as F

from mechground.core.cpu_kernels import CpuKernels


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(p):
    torch.manual_seed(0)
    with CpuKernels():
        out = F.dropout(torch.ones(400_001), p)[:-1].view(-1, 4)  # a row shares one draw
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - p)], rel=1e-3)
    assert (out == 0).float().mean(0).tolist() == pytest.approx([p] * 4, abs=0.006)
    assert (torch.corrcoef(out.T) - torch.eye(4)).abs().max() < 0.015


def test_dropout_does_nothing_in_evaluation():
    x = torch.randn(50)
    with CpuKernels():
        assert torch.equal(torch.nn.Dropout(0.5).eval()(x), x)


@pytest.mark.parametrize("scale", [None, 0.7])
def test_attention_with_dropout_is_torchs_own_with_some_weights_zeroed(scale):
    torch.manual_seed(0)
    q, k = torch.randn(2, 16, 3, 20, 8)
    rows = torch.eye(20).expand(16, 3, 20, 20)  # so the output is the pattern
    whole = F.scaled_dot_product_attention(q, k, rows, is_causal=True, scale=scale)
    with CpuKernels():
        out = F.scaled_dot_product_attention(
            q, k, rows, dropout_p=0.25, is_causal=True, scale=scale
        )
    assert torch.allclose(out, whole * (out > 0) / 0.75, atol=1e-5)
    assert (out > 0).sum() / (whole > 0).sum() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("key_heads", [4, 2])
def test_attention_in_bfloat16_and_its_gradients_are_near_those_of_float32(key_heads):
    torch.manual_seed(0)
    given = [torch.randn(2, n, 20, 8, requires_grad=True) for n in (4, key_heads, key_heads)]

    def run():
        output = F.scaled_dot_product_attention(*given, is_causal=True, enable_gqa=True)
        return output, *torch.autograd.grad(output.square().sum(), given)

    with CpuKernels(torch.bfloat16):
        found = run()
    assert found[0].dtype == torch.bfloat16
    for ours, exact in zip(found, run(), strict=True):
        assert (ours - exact).norm() < 0.02 * exact.norm()
