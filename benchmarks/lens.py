"""Fitting a tuned lens, against the tuned-lens package run until its held-out KL is as low.

The package's training script no longer imports with today's torchdata. So its `TunedLens` is fitted
here by the script's recipe, but for its bfloat16, which many CPUs only emulate.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM
from tuned_lens import TunedLens, model_surgery

from benchmarks.race import OURS, Row, race
from benchmarks.setting import SIZES, Setting
from mechground import ProbeSettings, probes

_WINDOW, _WINDOWS_A_STEP = 64, 8  # as many tokens a step as ours
_BUDGETS = {
    "laptop": ProbeSettings(),
    "large": ProbeSettings(lens_steps=12, lens_tokens=2048),
}
_MULTIPLES = (0.5, 1, 1.5, 2, 3, 4)  # of our steps, tried in turn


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


def _row(setting: Setting, size: str) -> Row:
    trained, budget = setting.run(size, vocab_size=2048), _BUDGETS[size]
    subject = trained.subject(device=setting.device)
    assert subject.held_out is not None
    text = subject.held_out.reshape(-1, _WINDOW)[: budget.lens_tokens // _WINDOW]
    subject = replace(subject, held_out=text)
    model = AutoModelForCausalLM.from_pretrained(trained.checkpoint().path).requires_grad_(False)
    test, fit = torch.from_numpy(text).long().to(subject.device).tensor_split([len(text) // 4])

    def ours() -> float:
        return float(np.mean(probes.fit_lens(subject, budget).kl_bits["tuned"][:-1]))

    for multiple in _MULTIPLES:
        steps = round(multiple * budget.lens_steps)
        laps = race(
            {
                OURS: ours,
                "peer": lambda n=steps: fit_plainly(model.to(subject.device), fit, test, n),
            },
            1,
        )  # type: ignore[misc]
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
        3,
        check,
        at_least=not reached,
    )


def run(setting: Setting) -> Iterator[Row]:
    model_surgery._transformer_lens_available = False  # it does not know TransformerLens 4
    for size in SIZES:
        yield _row(setting, size)
