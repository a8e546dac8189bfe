"""Gain, against batched TransformerLens over every match and mismatch prompt."""

from collections.abc import Iterator, Sequence

import torch

from benchmarks.race import OURS, Row, agreement, race
from benchmarks.setting import SIZES, Setting
from mechground import Stimuli, Subject
from mechground.models.engine.network import as_bits
from mechground.probes.shared.gain import gain_of
from mechground.probes.shared.scoring import DEFAULTS, contrasts_of
from mechground.stimuli.contrasts import Contrast, sample

_PROMPTS = {"laptop": 20, "large": 3}  # each with every foil


@torch.no_grad()
def plain_gains(subject: Subject, items: Sequence[Contrast]) -> list[float]:
    """One batch for each prompt: its match and all its mismatches."""
    gains = []
    for item in items:
        prompts = [item.match.prompt, *(item.frame.fill(foil)[0] for foil in item.foils)]
        tokens = torch.tensor(prompts, device=subject.device)
        logits = subject.model(tokens, use_cache=False, logits_to_keep=1)
        bits = as_bits(logits[:, -1].log_softmax(-1)[:, item.match.target[0]])
        gains.append(bits[1:].mean() - bits[0])
    return gains


def _shared_share(items: Sequence[Contrast]) -> float:
    """Of all positions, those that lie before the ground. Only they can be computed just once."""
    return sum(i.match.ground[0] for i in items) / sum(len(i.match.prompt) for i in items)


def _row(subject: Subject, stimuli: Stimuli, size: str) -> Row:
    items = contrasts_of(subject, stimuli, DEFAULTS)
    if stimuli.name == "frames":
        ours = [item for item in items if item.context == items[0].context]
        theirs = ours[: _PROMPTS[size]]
    else:
        ours = theirs = sample(items, _PROMPTS[size], seed=0)
    laps = race(
        {
            OURS: lambda: gain_of(subject, ours).set_index("item")["gain"],
            "peer": lambda: plain_gains(subject, theirs),
        },
        rounds=5 if size == "laptop" else 1,
    )
    check = agreement(
        [laps[OURS].result[i.index] for i in theirs], laps["peer"].result, 1e-3, "bits"
    )
    return Row(
        f"Gain, {stimuli.name}, {size} model",
        "TransformerLens",
        laps[OURS],
        laps["peer"],
        None,
        f"{len(ours)} prompts with all foils, of which the peer did {len(theirs)}; vocabulary "
        f"{len(subject.vocabulary):,}; {_shared_share(ours):.0%} of positions precede the "
        f"ground, and only they can be shared; {check}",
        scale=len(ours) / len(theirs),
    )


def run(setting: Setting) -> Iterator[Row]:
    for size in SIZES:
        trained = setting.run(size)
        subject = trained.subject(device=setting.device)
        for name in ("contexts", "frames"):
            yield _row(subject, trained.stimuli(name), size)
