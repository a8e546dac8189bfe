"""Cut the one edge along which the last position reads the ground."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from einops import rearrange

from mechground.models.subject import Hooks, Subject
from mechground.probes.items import DEFAULTS, sample, tidy
from mechground.probes.saliency.measure import flow_items
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli

EVERY_LAYER = -1


def _cut(subject: Subject, layers: Sequence[int], grounds: torch.Tensor, rows: list[int]) -> Hooks:
    """`grounds` has each prompt's first position in the ground, and the first after it."""

    def cut(edges: torch.Tensor) -> torch.Tensor:
        start, end = rearrange(grounds[rows], "b bound -> bound b 1 1")
        source = torch.arange(edges.shape[-1])
        from_ground = ((source >= start) & (source < end + subject.spread)).to(edges.device)
        edges = edges.clone()
        edges[:, :, -1].masked_fill_(from_ground, subject.cut_value)
        return edges

    return {("edge", layer): cut for layer in layers}


def knock_out_edge(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """The edge is cut in all heads of one layer, or with `layer` −1 in every layer.

    Attention is cut before the softmax, so the remaining weights still sum to 1. `cost` is the
    rise in match surprisal and `gain_lost` the fall in gain, in bits.
    """
    subject.require("edge")
    items = sample(flow_items(subject, stimuli, settings), settings.prompts, settings.seed)
    prompts = [prompt for item in items for prompt in item.conditions]
    answers = [[item.answer] for item in items for _ in item.conditions]
    grounds = torch.tensor([(item.ground, item.end) for item in items for _ in item.conditions])
    layers = range(subject.n_layers)
    cuts: list[Sequence[int]] = [[], *([layer] for layer in layers), layers]
    runs = [
        subject.surprisal_bits(prompts, answers, partial(_cut, subject, c, grounds)) for c in cuts
    ]
    bits = rearrange(
        np.stack(runs), "cut (item condition) 1 -> item cut condition", item=len(items)
    )
    match, gain = bits[..., 0], bits[..., 1:].mean(-1) - bits[..., 0]
    return tidy(
        items,
        {"layer": [*layers, EVERY_LAYER]},
        cost=match[:, 1:] - match[:, :1],
        gain_lost=gain[:, :1] - gain[:, 1:],
        gain=gain[:, :1],
    )
