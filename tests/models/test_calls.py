"""What a user calls on a Subject: its argument forms, its warnings, and what it leaves behind."""

import gc
import math
import warnings
import weakref

import numpy as np
import pytest
import torch
from helpers import plain_bits
from tiny_models import WORDS, save_tiny, tiny_model
from tokenizers import Tokenizer, models, normalizers, processors
from transformers import PreTrainedTokenizerFast

from mechground import MechgroundError, ProbeWarning, head_view, load_subject
from mechground.models.architectures.build import build_model, build_tokenizer, save_model
from mechground.models.loading.hooked import make_subject
from mechground.training.recipe import load_recipe

ONE, TWO = (5, 9, 11), (7, 8)


@pytest.fixture(scope="module")
def subject():
    return make_subject(tiny_model("llama"), build_tokenizer(WORDS))


@pytest.fixture(scope="module")
def bits():
    """Plain transformers' surprisal of some tokens, by the chain rule."""
    model = tiny_model("llama")
    return lambda prompt, *tokens: sum(
        plain_bits(model, (*prompt, *tokens[:n]), token) for n, token in enumerate(tokens)
    )


def test_the_result_has_the_shape_of_the_targets(subject, bits):
    flat = [bits(ONE, 3), bits(TWO, 4)]
    phrases = [bits(ONE, 3, 6, 20), bits(TWO, 4)]
    for targets, expected in [
        ([3, 4], flat),
        (np.array([3, 4]), flat),
        (torch.tensor([3, 4]), flat),
        ([torch.tensor(3), np.int32(4)], flat),
        ([[3], [4]], [[b] for b in flat]),
        ([(3, 6), (4, 3)], [[flat[0], bits(ONE, 6)], [flat[1], bits(TWO, 3)]]),
        (["w3 w6 w20", "w4"], phrases),
        ([[(3, 6, 20), 3], ["w4", [4, 4]]], [[phrases[0], flat[0]], [flat[1], bits(TWO, 4, 4)]]),
    ]:
        for prompts in ([ONE, TWO], ["w5 w9 w11", torch.tensor(TWO)]):
            found = subject.surprisal_bits(prompts, targets)
            assert found == pytest.approx(np.array(expected), abs=1e-4)
    assert subject.surprisal_bits([], []).shape == (0,)


@pytest.mark.parametrize(
    ("prompts", "targets", "message"),
    [
        ([ONE, TWO], [3], "each of the 2 prompts"),
        ([ONE], 3, "each of the 1 prompts"),
        ([ONE, TWO], [(3, 4), (5,)], "equally many targets"),
        (ONE, [3, 4, 5], "A prompt is text or a sequence"),
        ("w5", [3, 4], "a list of prompts"),
        ([ONE], [3.5], "A target is text or a sequence"),
        ([ONE], [-1], "no token -1"),
        ([ONE], [[(3, 48)]], "no token 48"),
        ([(5, -1)], [3], "no token -1"),
        ([()], [3], "0 tokens"),
        ([ONE], [""], "has no tokens"),
        ([ONE], ["w3 ball"], "not in the vocabulary"),
    ],
)
def test_wrong_arguments_get_a_message(subject, prompts, targets, message):
    with pytest.raises(MechgroundError, match=message):
        subject.surprisal_bits(prompts, targets)


def test_the_other_calls_explain_wrong_arguments_too(subject):
    for call, message in [
        (lambda: subject.read([ONE], "heads"), "Did you mean 'head'"),
        (lambda: subject.run([ONE], {("head", 2): abs}), "no layer 2"),
        (lambda: subject.top_k("w5", 0), "1 or more"),
    ]:
        with pytest.raises(MechgroundError, match=message):
            call()


def test_text_is_scored_as_it_reads_when_joined(bits):
    """Like Llama 2's, this tokenizer adds a BOS, and a space before any text."""
    letters = Tokenizer(models.BPE({t: n for n, t in enumerate([*WORDS[:3], *"▁ab"])}, []))
    letters.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    letters.post_processor = processors.TemplateProcessing("<eos> $A", None, [("<eos>", 2)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, bos_token="<eos>")
    subject = make_subject(tiny_model("llama"), tokenizer)
    assert subject.surprisal_bits(["ab"], [" b"]) == pytest.approx(bits((2, 3, 4, 5), 3, 5), 1e-4)
    assert subject.top_k("ab") == subject.top_k((2, 3, 4, 5))


def test_top_k_gives_the_likeliest_tokens(subject, bits):
    probabilities = {word: 2 ** -bits(ONE, n) for n, word in enumerate(WORDS)}
    top = subject.top_k("w5 w9 w11")
    assert [word for word, _ in top] == sorted(probabilities, key=probabilities.get, reverse=True)[
        :10
    ]
    assert dict(subject.top_k(ONE, k=1000)) == pytest.approx(probabilities, abs=1e-5)
    assert math.isclose(sum(probabilities.values()), 1, abs_tol=1e-4)


def test_unknown_words_are_named_in_a_warning(subject):
    for call in (subject.encode, subject.top_k, lambda text: head_view(subject, text, 0)):
        with pytest.warns(ProbeWarning, match="read as <unk>: 'ball', 'W5'\\.$"):
            call("w5 ball <unk> W5 ball")
    with warnings.catch_warnings(action="error"):
        assert subject.encode("w5 <unk>") == subject.token_ids("w5 ball") == (5, 1)


@pytest.fixture(params=["gpt2", "mamba2", "lstm", "gpt_neox", "opt"])
def folder(request, tmp_path):
    if request.param in ("gpt_neox", "opt"):
        return save_tiny(tmp_path, request.param)
    model = build_model(load_recipe("tiny", request.param), len(WORDS), torch.device("cpu"))
    save_model(model, build_tokenizer(WORDS), tmp_path)
    return tmp_path


def test_a_backward_hook_ends_with_its_context_and_a_model_with_its_last_use(folder):
    subject, fired = load_subject(folder, device="cpu"), []

    def backward(model):
        model.run([ONE], grad=True)[0, 3].backward()
        return len(fired)

    hook = (subject.hook_names["resid"][1], lambda gradient, hook: fired.append(gradient.shape))
    with pytest.raises(ZeroDivisionError), subject.model.hooks(bwd_hooks=[hook]):
        assert backward(subject) == 1
        assert subject.stages() is None
        subject.run([ONE], {("resid", 0): lambda x: 1 / 0})
    if subject.n_heads:
        head_view(subject, "w5 w9 w11", 0, target="w3")
    assert backward(subject) == 1
    points = subject.model.hook_dict.values()
    assert not any(p.has_hooks(including_permanent=False) or p._backward_hooks for p in points)
    del points

    subject.surprisal_bits([ONE], [3])
    weights = [weakref.ref(weight) for weight in subject.model.parameters()]
    del subject
    gc.collect()
    assert not any(weight() is not None for weight in weights)
