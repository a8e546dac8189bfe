"""Gain, against batched TransformerLens over every match and mismatch prompt."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from benchmarks.race import OURS, Row, agreement, race
from benchmarks.setting import SIZES, Setting
from mechground import Stimuli, Subject
from mechground.models.subject import as_bits
from mechground.probes.gain.measure import against_words
from mechground.probes.items import DEFAULTS, Item, all_items, sample, swapped, word_ids

_PROMPTS = {"laptop": 20, "large": 6}  # each with every foil
_TARGETS = {("contexts", "large"): 2.5, ("frames", "laptop"): 100, ("frames", "large"): 100}


@torch.no_grad()
def plain_gains(subject: Subject, stimuli: Stimuli, items: Sequence[Item]) -> list[float]:
    """One batch for each prompt: its match and all its mismatches."""
    ids, gains = word_ids(subject, stimuli), []
    matches = np.array(list(ids))
    for item in items:
        prompts = [swapped(item.prompt, item.prompt[item.ground], env) for _, env in ids.values()]
        logits = subject.model(torch.tensor(prompts, device=subject.device), use_cache=False)
        bits = as_bits(logits[:, -1].log_softmax(-1)[:, item.answer])
        gains.append(bits[matches != item.word].mean() - bits[matches == item.word].item())
    return gains


def _row(subject: Subject, stimuli: Stimuli, size: str) -> Row:
    items = all_items(subject, stimuli, DEFAULTS)
    if stimuli.name == "frames":
        ours = [item for item in items if item.context == items[0].context]
        theirs = ours[: _PROMPTS[size]]
    else:
        ours = theirs = sample(items, _PROMPTS[size], seed=0)
    laps = race(
        {
            OURS: lambda: {
                i: mis - own for i, own, mis, _ in against_words(subject, stimuli, ours)
            },
            "peer": lambda: plain_gains(subject, stimuli, theirs),
        },
        rounds=5 if size == "laptop" else 2,
    )
    check = agreement([laps[OURS].result[i] for i in theirs], laps["peer"].result, 1e-3, "bits")
    return Row(
        f"Gain, {stimuli.name}, {size} model",
        "TransformerLens",
        laps[OURS],
        laps["peer"],
        _TARGETS.get((stimuli.name, size)),
        f"{len(ours)} prompts with all foils, of which the peer did {len(theirs)}; vocabulary "
        f"{len(subject.vocabulary):,}; {check}",
        scale=len(ours) / len(theirs),
    )


def run(setting: Setting) -> Iterator[Row]:
    for size in SIZES:
        trained = setting.run(size)
        subject = trained.subject(device=setting.device)
        for name in ("contexts", "frames"):
            yield _row(subject, trained.stimuli(name), size)
