"""The quicker CPU kernels, against float64 and torch's own. They run on any x86 processor."""

import math
import threading

import pytest
import torch
import torch.nn.functional as F
from helpers import plain_model
from prose_models import save_prose_model
from torch.utils.flop_counter import FlopCounterMode

import mechground
from mechground.core import arithmetic, cpu_kernels
from mechground.core.cpu_kernels import has_onednn, quicker_kernels
from mechground.core.muon import orthogonalise
from mechground.models.loading.narrow import Narrow

pytestmark = pytest.mark.skipif(not has_onednn(), reason="this torch has no oneDNN")


@pytest.fixture
def calls(monkeypatch):
    """The operands of each call of oneDNN."""
    seen, linear = [], torch.ops.mkldnn._linear_pointwise

    def noted(left, weight, *rest):
        assert weight.is_contiguous() or weight.T.is_contiguous()  # or it is very slow
        seen.append((left.shape, weight.shape))
        return linear(left, weight, *rest)

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", noted)
    monkeypatch.setattr(cpu_kernels, "_TILE_WEIGHTS", 2**14)
    torch.manual_seed(0)
    return seen


@pytest.fixture
def pieces(monkeypatch):
    """Each block of a matrix that torch's own kernel is given in place of the whole."""
    seen, product = [], cpu_kernels._torch_product

    def noted(left, right, bias):
        seen.append(right.shape)
        return product(left, right, bias)

    monkeypatch.setattr(cpu_kernels.tiled_product, "__defaults__", (None, noted))
    return seen


def assert_close(found, exact):
    assert found.dtype == torch.float32
    assert (found - exact).abs().max() < 1e-5 * exact.abs().max()


@pytest.mark.parametrize("rows", [64, 101, 1100])
@pytest.mark.parametrize(
    "layout", [lambda w: w, lambda w: w.T.contiguous().T, lambda w: w.repeat(1, 3)[:, 256:512]]
)
def test_a_linear_layer_and_its_gradients_are_those_of_float64(calls, rows, layout):
    given = torch.randn(rows, 256), layout(torch.randn(328, 256)), torch.randn(328)
    upstream = torch.randn(rows, 328)

    def run(*tensors):
        output = F.linear(*(x.requires_grad_() for x in tensors))
        return output, *torch.autograd.grad(output, tensors, upstream.to(output))

    exact = run(*(x.double() for x in given))
    with quicker_kernels("onednn"):
        found = run(*given)
    assert {weight[1] for _, weight in calls} >= {256, 328}  # forward and backward
    for pair in zip(found, exact, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_fast", [True, False])
def test_a_narrow_weight_acts_as_float32_and_an_edit_of_it_counts(calls, dtype, is_fast):
    stored, x = torch.randn(328, 256).to(dtype), torch.randn(600, 256, requires_grad=True)
    weight, exact = Narrow(stored), stored.double()
    for _ in range(2):
        with quicker_kernels("onednn") if is_fast else torch.enable_grad():
            output = F.linear(x, weight)
            (gradient,) = torch.autograd.grad(output, x, output.detach())
        assert_close(output, x.double() @ exact.T)
        assert_close(gradient, output.double() @ exact)
        weight[7] += 0.123
        exact[7] += 0.123
    assert bool(calls) == is_fast


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize(("words", "is_split"), [(20_001, True), (4000, False)])
def test_without_onednn_only_a_vocabulary_is_split(calls, pieces, has_bias, words, is_split):
    given = [torch.randn(37, 64), torch.randn(words, 64), torch.randn(words)][: 2 + has_bias]

    def run(*tensors):
        output = F.linear(*(x.requires_grad_() for x in tensors))
        return output, *torch.autograd.grad(output, tensors, output.detach())

    exact = run(*(x.double() for x in given))
    with quicker_kernels("torch"):
        found = run(*given)
    assert not calls and bool(pieces) == is_split
    for pair in zip(found, exact, strict=True):
        assert_close(*pair)


def test_muon_and_sums_in_place_are_those_of_float64(calls):
    updates, total, x = torch.randn(2, 384, 128), torch.randn(128, 128), torch.randn(256, 128)
    exact = total.double() + x.double().T @ x.double()
    with quicker_kernels("onednn"):
        found = orthogonalise(updates)
        total.addmm_(x.T, x)
    assert len(calls) == 2 * 15 + 1
    assert_close(total, exact)
    assert torch.allclose(found.double(), orthogonalise(updates.double()), atol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"scale": 0.3}, {"is_causal": True}, {"attn_mask": torch.eye(520) == 0}]
)
def test_an_encoders_attention_is_that_of_float64(calls, options):
    given = torch.randn(3, 2, 520, 2, 16).transpose(2, 3)
    with quicker_kernels("onednn"):
        found = F.scaled_dot_product_attention(*given, **options)
    assert_close(found, F.scaled_dot_product_attention(*given.double(), **options))
    assert bool(calls) == (options.keys() <= {"scale"})


@pytest.mark.parametrize("library", ["onednn", "torch"])
@pytest.mark.parametrize("form", ["tanh", "none"])
def test_gelu_and_its_gradient_are_those_of_float64(form, library):
    x = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e4, 1e4])]).requires_grad_()
    exact = F.gelu(x.double(), approximate=form)
    with quicker_kernels(library):
        found = F.gelu(x, approximate=form)
    assert torch.allclose(found.double(), exact, rtol=1e-6, atol=1e-6)
    gradients = (torch.autograd.grad(y.sum(), x)[0] for y in (found, exact))
    assert torch.allclose(*gradients, atol=1e-5)


def test_attention_keeps_its_gradient():
    query = torch.randn(1, 1, 512, 16, requires_grad=True)

    def gradient():
        return torch.autograd.grad(F.scaled_dot_product_attention(*[query] * 3).sum(), query)[0]

    with quicker_kernels("onednn"):
        found = gradient()
    assert torch.equal(found, gradient())


def test_any_count_of_rows_needs_one_of_a_few_kernels(calls):
    weight, x = torch.randn(256, 256), torch.randn(1500, 256)
    with quicker_kernels("onednn"):
        for rows in range(1, 1500, 7):
            x[:rows] @ weight
    assert 10 < len(set(calls)) <= 22


def test_inference_mode_changes_no_result(calls):
    x, weight = torch.randn(2, 64, 256), torch.randn(256, 256)
    with quicker_kernels("onednn"):
        usual = F.linear(x, weight)
    with torch.inference_mode(), quicker_kernels("onednn"):
        assert torch.equal(F.linear(x, weight), usual)
    assert len(calls) == 2


def test_the_callers_own_products_are_left_to_torch(calls):
    x = torch.randn(256, 256)
    with pytest.raises(KeyError), quicker_kernels("onednn"):
        thread = threading.Thread(target=lambda: x @ x)
        thread.start()
        thread.join()
        raise KeyError
    x @ x
    with FlopCounterMode(display=False) as counter, quicker_kernels("onednn"):
        x @ x
    assert not calls and counter.get_total_flops() == 2 * 256**3


def test_torch_does_the_work_where_the_private_call_is_missing(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(cpu_kernels, "has_onednn", has_onednn.__wrapped__)
    x = torch.randn(256, 256)
    with quicker_kernels("onednn"):
        found = x @ x
    assert torch.equal(found, x @ x)


@pytest.mark.parametrize(
    ("make", "flags", "chosen"),
    [
        ("AuthenticAMD", "avx2 avx512f", "onednn"),
        ("AuthenticAMD", "avx2", "torch"),
        ("GenuineIntel", "avx2 avx512f", "torch"),
    ],
)
def test_the_choice_follows_the_processor(monkeypatch, tmp_path, make, flags, chosen):
    (file := tmp_path / "cpuinfo").write_text(f"vendor_id\t: {make}\nflags\t\t: {flags}\n")
    monkeypatch.setattr(arithmetic, "Path", lambda _: file)
    assert arithmetic.cpu_kernels.__wrapped__() == chosen


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_wide_model_scores_as_plain_transformers_does(calls, tmp_path, monkeypatch, family):
    monkeypatch.setattr(arithmetic, "cpu_kernels", lambda: "onednn")
    save_prose_model(tmp_path, family, hidden_size=256, intermediate_size=256)
    subject, plain = mechground.load_subject(tmp_path), plain_model(tmp_path)
    prompts = torch.randint(4, 20, (12, 9))
    with torch.no_grad():
        exact = plain.double()(prompts).logits[:, -1].log_softmax(-1)

    def count(score):
        calls.clear()
        return score(prompts.tolist()), len(calls)

    hooked, hooked_calls = count(subject.run)
    bits, tree_calls = count(lambda rows: subject.surprisal_bits(rows, [5] * len(rows)))
    assert hooked_calls and tree_calls
    assert torch.allclose(hooked.double(), exact, atol=1e-4)
    assert bits == pytest.approx((exact[:, 5] / -math.log(2)).numpy(), abs=1e-4)


def test_without_onednn_only_a_large_job_gets_the_quicker_kernels(pieces, tmp_path, monkeypatch):
    monkeypatch.setattr(arithmetic, "cpu_kernels", lambda: "torch")
    save_prose_model(tmp_path, "gpt2", hidden_size=256, vocab_size=17_000)
    subject, plain = mechground.load_subject(tmp_path), plain_model(tmp_path)
    prompts = torch.randint(4, 20, (40, 9), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        exact = plain.double()(prompts).logits[:, -1].log_softmax(-1)[:, 5] / -math.log(2)
    for count, is_quicker in ((2, False), (40, True)):
        bits = subject.surprisal_bits(prompts[:count].tolist(), [5] * count)
        assert bool(pieces) == is_quicker
        assert bits == pytest.approx(exact[:count].numpy(), abs=1e-4)
