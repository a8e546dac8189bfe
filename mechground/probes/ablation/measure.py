"""Head ablation: every head alone, and the gather and aggregate sets against other heads.

A head is replaced at every position by `zero`; by its `mean` over all positions of the match
prompts; or by a `resample`, its output on the same context with an independently drawn ground.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from mechground.models.subject import Prompt, Subject
from mechground.probes.controls import Choice, choose, scores_from_other_words
from mechground.probes.intervene import Edit, Units, intervene
from mechground.probes.items import DEFAULTS, Item, all_items, chunks, labels, sample, tidy
from mechground.probes.saliency.measure import flow_items, score_heads
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli

MODES = ("zero", "mean", "resample")

Request = tuple[Item, Prompt, Units]


def _mean_outputs(subject: Subject, items: Sequence[Item]) -> list[Tensor]:
    prompts = tuple(item.prompt for item in items)

    def summed(rows: list[int]) -> Tensor:
        outputs = subject.read([prompts[row] for row in rows], "head")
        return torch.stack([z.sum((0, 1)) for z in outputs])

    def mean() -> list[Tensor]:
        lengths, total = [len(prompt) for prompt in prompts], torch.zeros((), device=subject.device)
        for _, part in subject.in_batches(lengths, summed):
            total = total + part
        return list(total / sum(lengths))

    return subject.remembered(("mean outputs", prompts), mean)


def _ablated(
    subject: Subject, requests: Sequence[Request], mode: str, means: list[Tensor]
) -> NDArray[np.float64]:
    edits = [
        Edit(prompt, (item.answer,), units, item.donor if mode == "resample" else None)
        for item, prompt, units in requests
    ]
    return intervene(subject, "head", edits, means if mode == "mean" else None)[:, 0]


def ablate_heads(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """Each head alone. `cost` is the rise in match surprisal and `gain_lost` the fall in gain."""
    subject.require("head")
    everything = all_items(subject, stimuli, settings)
    items, means = (
        sample(everything, settings.prompts, settings.seed),
        _mean_outputs(subject, everything),
    )
    sets: list[Units] = [(), *((unit,) for unit in np.ndindex(subject.n_layers, subject.n_heads))]
    axes = {"mode": MODES, "layer": range(subject.n_layers), "head": range(subject.n_heads)}
    tables = []
    for chunk in chunks(items, len(sets) * len(items[0].conditions)):
        requests = [(item, p, units) for item in chunk for units in sets for p in item.conditions]
        shape = (len(chunk), len(sets), -1)
        bits = np.stack(
            [_ablated(subject, requests, m, means).reshape(shape) for m in MODES], axis=1
        )
        match, gain = bits[..., 0], bits[..., 1:].mean(-1) - bits[..., 0]  # item, mode, set
        grid = (len(chunk), *map(len, axes.values()))
        cost, gain_lost = match[..., 1:] - match[..., :1], gain[..., :1] - gain[..., 1:]
        tables.append(tidy(chunk, axes, cost=cost.reshape(grid), gain_lost=gain_lost.reshape(grid)))
    return pd.concat(tables, ignore_index=True)


def _set_rows(
    subject: Subject, cases: Sequence[tuple[Item, Choice, list[Prompt]]], means: list[Tensor]
) -> Iterator[dict[str, Any]]:
    """Each case is an item, its heads, and the prompts to score: the match, then any mismatches."""
    sets = [
        [(), *([choice.heads] if choice.heads else []), *choice.controls] for _, choice, _ in cases
    ]
    requests = [
        (item, prompt, units)
        for (item, _, prompts), own in zip(cases, sets, strict=True)
        for units in own
        for prompt in prompts
    ]
    ends = np.cumsum([len(own) * len(case[2]) for case, own in zip(cases, sets, strict=True)])
    for mode in MODES:
        parts = np.split(_ablated(subject, requests, mode, means), ends[:-1])
        for (item, choice, prompts), part in zip(cases, parts, strict=True):
            bits = part.reshape(-1, len(prompts))
            row = labels(item) | {"mode": mode} | choice.describe()
            for name, own in (("intact", bits[:1]), ("ablated", bits[1:2]), ("control", bits[2:])):
                row[name] = own[:, 0].mean() if own.size else np.nan
                row[f"{name}_gain"] = own[:, 1:].mean() - row[name] if own[:, 1:].size else np.nan
            yield row


def ablate_roles(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """Match surprisal and gain with a role's heads ablated, and with control heads in their place.

    `per-prompt` chooses heads on the very prompt that it tests, as the paper does, and uses every
    prompt. `strict` chooses them on the other half of the words, and uses the sample, as does gain.
    An empty set gives NaN, not a zero effect; so does the control where `unfair` is true.
    """
    subject.require("head")
    items = flow_items(subject, stimuli, settings)
    sampled = {item.index for item in sample(items, settings.prompts, settings.seed)}
    scores, means = score_heads(subject, items), _mean_outputs(subject, items)
    passes = (2 + settings.control_draws) * len(items[0].conditions)
    rows = []
    for role, own in (("gather", scores.gather), ("aggregate", scores.aggregate)):
        others = scores_from_other_words(own, items, settings.seed)
        for selection, role_scores in (("per-prompt", own), ("strict", others)):
            by_index = {item.index: s for item, s in zip(items, role_scores, strict=True)}
            tested = [item for item in items if selection == "per-prompt" or item.index in sampled]
            for chunk in chunks(tested, passes):
                cases = [
                    (
                        item,
                        choose(by_index[item.index], item, settings),
                        item.conditions[: None if item.index in sampled else 1],
                    )
                    for item in chunk
                ]
                named = {"role": role, "selection": selection}
                rows += [row | named for row in _set_rows(subject, cases, means)]
    return pd.DataFrame(rows)
