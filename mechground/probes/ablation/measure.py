"""Head ablation: every head alone, and the gather and aggregate sets against other heads.

A head is replaced at every position by `zero`; by its `mean` over all positions of the match
prompts; or by a `resample`, its output on the same context with an independently drawn ground.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mechground.core.errors import NotApplicable, note
from mechground.models.engine.scoring import Bits, Units
from mechground.models.subject import Subject
from mechground.probes.ablation import Settings, SingleHeadSettings
from mechground.probes.shared.controls import scores_from_other_words, with_controls
from mechground.probes.shared.flows import flow_contrasts, score_heads
from mechground.probes.shared.ranking import tried_heads
from mechground.probes.shared.scoring import (
    DEFAULTS,
    Case,
    Side,
    as_they_are,
    contrasts_of,
    head_axes,
    mean_bits,
    tidy,
)
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, sample

MODES = ("zero", "mean", "resample")
_SINK = 0.5  # a head that puts more of its attention on the first position


def _mean_outputs(subject: Subject, contrasts: Sequence[Contrast]) -> list[Tensor]:
    prompts = tuple(contrast.match.prompt for contrast in contrasts)

    def summed(rows: list[int]) -> Tensor:
        outputs = subject.activations([prompts[row] for row in rows], "head")
        return torch.stack([z.sum((0, 1)) for z in outputs])

    def mean() -> list[Tensor]:
        lengths, total = [len(prompt) for prompt in prompts], torch.zeros((), device=subject.device)
        for _, part in subject.in_batches(lengths, summed):
            total = total + part
        return list(total / sum(lengths))

    return subject.remembered(("mean outputs", prompts), mean)


def _sides(contrast: Contrast, mode: str, with_gain: bool) -> list[Side]:
    """The match, and the mismatches. A resample needs prompts as long as its donor."""
    match, mismatches = as_they_are(contrast)
    if mode == "resample":
        donor = contrast.donor
        match = [(contrast.match, donor)] if donor else []
        mismatches = [(mismatch, donor) for mismatch in contrast.aligned]
    return [match, mismatches if with_gain else []]


def _ablated(
    subject: Subject, jobs: Sequence[tuple[Contrast, Sequence[Units], bool]], means: list[Tensor]
) -> list[Bits]:
    """For each contrast, its sets, and whether gain is wanted: (mode, set, match or gain)."""
    if lacking := sum(contrast.donor is None for contrast, *_ in jobs):
        note(
            f"Resample ablation leaves out {lacking} of {len(jobs)} prompts, which have no "
            "mismatch of their own length."
        )
    by_mode = [
        mean_bits(
            subject,
            "head",
            (Case(sets, _sides(c, mode, with_gain)) for c, sets, with_gain in jobs),
            means if mode == "mean" else None,
        )
        for mode in MODES
    ]
    stacked = map(np.stack, zip(*by_mode, strict=True))
    return [np.stack([b[..., 0], b[..., 1] - b[..., 0]], axis=-1) for b in stacked]


def ablate_heads(
    subject: Subject, stimuli: Stimuli, settings: SingleHeadSettings = DEFAULTS
) -> pd.DataFrame:
    """Each head alone. `cost` is the rise in match surprisal and `gain_lost` the fall in gain.

    A head beyond the budget `tried_heads` gets NaN.
    """
    subject.require("head")
    if not settings.head_prompts:
        raise NotApplicable("it is slow on this model, and so probes.head_prompts is 0")
    everything = contrasts_of(subject, stimuli, settings)
    contrasts = sample(everything, min(settings.prompts, settings.head_prompts), settings.seed)
    means = _mean_outputs(subject, sample(everything, settings.role_prompts, settings.seed))
    tried = tried_heads(subject, stimuli, settings)
    sets: list[Units] = [(), *((head,) for head in tried)]
    bits = np.stack(_ablated(subject, [(contrast, sets, True) for contrast in contrasts], means))
    change = np.full((*bits.shape[:2], subject.n_layers, subject.n_heads, 2), np.nan)
    change[:, :, *np.transpose(tried)] = bits[:, :, 1:] - bits[:, :, :1]
    axes = {"mode": MODES} | head_axes(subject)
    return tidy(contrasts, axes, cost=change[..., 0], gain_lost=-change[..., 1])


def ablate_roles(subject: Subject, stimuli: Stimuli, settings: Settings = DEFAULTS) -> pd.DataFrame:
    """Match surprisal and gain with a role's heads ablated, and with control heads in their place.

    `per-prompt` chooses heads on the very prompt that it tests, as the paper does, and uses every
    prompt. `strict` chooses them on the other half of the words, and uses the sample, as does gain.
    An empty set gives NaN, not a zero effect; so does the control where `unfair` is true.
    """
    subject.require("head")
    contrasts = flow_contrasts(subject, stimuli, settings)
    contrasts = sample(contrasts, settings.role_prompts, settings.seed)
    sampled = {contrast.index for contrast in sample(contrasts, settings.prompts, settings.seed)}
    scores, means = score_heads(subject, contrasts), _mean_outputs(subject, contrasts)
    rows: list[dict[str, Any]] = []
    for role, per_prompt in (("gather", scores.gather), ("aggregate", scores.aggregate)):
        strict = scores_from_other_words(per_prompt, contrasts, settings.seed)
        for selection, by_contrast in (("per-prompt", per_prompt), ("strict", strict)):
            tested = [
                (c, with_controls(found >= settings.threshold, c, settings), sink)
                for c, found, sink in zip(contrasts, by_contrast, scores.sink, strict=True)
                if selection == "per-prompt" or c.index in sampled
            ]
            jobs = [(c, choice.sets, c.index in sampled) for c, choice, _ in tested]
            ablated = _ablated(subject, jobs, means)
            for place, mode in enumerate(MODES):
                for (contrast, choice, sink), bits in zip(tested, ablated, strict=True):
                    row = contrast.table_labels() | {"mode": mode} | choice.describe()
                    names = ("intact", "ablated", "control")
                    for name, (match, gain) in zip(names, choice.means(bits[place]), strict=True):
                        row |= {name: match, f"{name}_gain": gain}
                    sinks = sum(int(sink[head] > _SINK) for head in choice.heads)
                    rows.append(row | {"role": role, "selection": selection, "sink_heads": sinks})
    return pd.DataFrame(rows)
