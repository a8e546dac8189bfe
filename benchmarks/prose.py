"""Gain on prose with a pretrained model, against minicons on every match and mismatch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from minicons.scorer import IncrementalLMScorer

from benchmarks.race import OURS, Row, agreement, race
from benchmarks.setting import PRETRAINED, Setting
from mechground import Subject, load_stimuli, load_subject
from mechground.probes.shared.gain import gain_of
from mechground.probes.shared.scoring import DEFAULTS, contrasts_of
from mechground.stimuli.contrasts import Contrast

_PEERS_PROMPTS = 3


def _plain_gains(subject: Subject, peer: IncrementalLMScorer, items: Sequence[Contrast]) -> list:
    """One batch for each prompt: its match and all its mismatches."""
    gains, decode = [], subject.tokenizer.decode
    for item in items:
        prompts = [item.match.prompt, *(item.frame.fill(foil)[0] for foil in item.foils)]
        words = [decode(item.match.target)] * len(prompts)
        scores = peer.conditional_score(
            [decode(prompt) for prompt in prompts],
            words,
            separator="",
            reduction=lambda tokens: tokens.sum().item(),
            base_two=True,
        )
        gains.append(scores[0] - np.mean(scores[1:]))
    return gains


def run(setting: Setting) -> Iterator[Row]:
    name = PRETRAINED["pythia-70m"]
    subject = load_subject(name, device=setting.device)
    peer = IncrementalLMScorer(name, str(subject.device), dtype=torch.float32)
    items = contrasts_of(subject, load_stimuli("described"), DEFAULTS)
    ours = [item for item in items if item.context == items[0].context]
    theirs = ours[:_PEERS_PROMPTS]
    laps = race(
        {
            OURS: lambda: gain_of(subject, ours).set_index("item")["gain"],
            "peer": lambda: _plain_gains(subject, peer, theirs),
        },
        rounds=1,
    )
    found = [laps[OURS].result[item.index] for item in theirs]
    check = (
        f"one frame's {len(ours)} words with all foils, of which the peer did {len(theirs)}; "
        f"{agreement(found, laps['peer'].result, 1e-2, 'bits')}"
    )
    scale = len(ours) / len(theirs)
    yield Row("Prose gain, pythia-70m", "minicons", laps[OURS], laps["peer"], None, check, scale)
