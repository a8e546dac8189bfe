"""Fitting a tuned lens, against the tuned-lens package run until its held-out KL is as low.

The package's training script no longer imports with today's torchdata. So its `TunedLens` is fitted
here by the script's recipe, but for its bfloat16, which many CPUs only emulate.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from tuned_lens import TunedLens, model_surgery

from benchmarks.race import OURS, Row, race
from benchmarks.setting import Setting
from mechground import ProbeSettings, Subject, probes
from mechground.models.loading.hooked import make_subject

_WINDOW, _WINDOWS_A_STEP = 64, 8  # as many tokens a step as ours
_BUDGETS = {
    "laptop": ProbeSettings(),
    "large": ProbeSettings(lens_steps=6, lens_tokens=2048),
}
_MULTIPLES = (1, 2, 3, 4, 6)  # of our steps, tried in turn
_GPT2 = "openai-community/gpt2"


def _kl_by_layer(model: Any, lens: TunedLens, tokens: torch.Tensor) -> Iterator[torch.Tensor]:
    with torch.no_grad():
        output = model(tokens, output_hidden_states=True)
    labels = output.logits.log_softmax(-1)
    for layer, hidden in enumerate(output.hidden_states[:-1]):
        yield (labels.exp() * (labels - lens(hidden, layer).log_softmax(-1))).sum(-1).mean()


def fit_plainly(model: Any, fit: torch.Tensor, test: torch.Tensor, steps: int) -> float:
    """The held-out KL in bits, as a mean over layers."""
    lens, rng = TunedLens.from_model(model).to(fit.device), np.random.default_rng(0)
    weights = lens.layer_translators.parameters()
    optimizer = torch.optim.SGD(weights, 0.1, 0.9, weight_decay=1e-3, nesterov=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        for loss in _kl_by_layer(
            model, lens, fit[rng.choice(len(fit), _WINDOWS_A_STEP, replace=False)]
        ):
            loss.backward()
        torch.nn.utils.clip_grad_norm_(lens.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        schedule.step()
    with torch.no_grad():
        parts = test.split(_WINDOWS_A_STEP)
        nats = [kl.item() for part in parts for kl in _kl_by_layer(model, lens, part)]
    return float(np.mean(nats)) / math.log(2)


def _laptop(setting: Setting) -> tuple[Subject, Any]:
    trained = setting.run("laptop")
    plain = AutoModelForCausalLM.from_pretrained(trained.checkpoint().path)
    return trained.subject(device=setting.device), plain


def _large(setting: Setting) -> tuple[Subject, Any]:
    """A lens needs a trained model. This is GPT-2, cut to 2,048 tokens that hold the text's."""
    small = setting.run("laptop").subject(device=setting.device)
    assert small.held_out is not None
    words = small.tokenizer.convert_ids_to_tokens(small.held_out[:64].ravel().tolist())
    tokenizer = AutoTokenizer.from_pretrained(_GPT2)
    ids = tokenizer.encode(" ".join(w.split(":")[0] for w in words if w[0] != "<"))[:2048]
    kept = list(dict.fromkeys([*ids, *range(2048)]))[:2048]
    plain = AutoModelForCausalLM.from_pretrained(_GPT2)
    plain.transformer.wte.weight.data[:2048] = plain.transformer.wte.weight.data[kept]
    plain.resize_token_embeddings(2048)
    text = np.array([kept.index(token) for token in ids], np.int32).reshape(-1, _WINDOW)
    subject = make_subject(copy.deepcopy(plain).to(small.device), tokenizer)
    return replace(subject, held_out=text), plain


def _row(subject: Subject, model: Any, size: str) -> Row:
    assert subject.held_out is not None
    budget, model = _BUDGETS[size], model.requires_grad_(False).to(subject.device)
    text = torch.from_numpy(subject.held_out[: budget.lens_tokens // _WINDOW]).long()
    test, fit = text.to(subject.device).tensor_split([len(text) // 4])

    def ours() -> float:
        return float(np.mean(probes.fit_lens(subject, budget).kl_bits["tuned"][:-1]))

    for multiple in _MULTIPLES:
        steps = round(multiple * budget.lens_steps)
        peer = partial(fit_plainly, model, fit, test, steps)
        laps = race({OURS: ours, "peer": peer}, rounds=1)
        if reached := laps["peer"].result <= laps[OURS].result:
            break
    check = (
        f"held-out KL {laps[OURS].result:.3f} bits after {budget.lens_steps} steps; the peer's "
        f"{laps['peer'].result:.3f} after {steps}"
    )
    return Row(
        f"Tuned lens, {size} model",
        "tuned-lens",
        laps[OURS],
        laps["peer"],
        None,
        check,
        at_least=not reached,
    )


def run(setting: Setting) -> Iterator[Row]:
    model_surgery._transformer_lens_available = False  # it does not know TransformerLens 4
    yield _row(*_laptop(setting), "laptop")
    yield _row(*_large(setting), "large")
