"""Whole mixing and saliency matrices on a few prompts, for the report's head view."""

import numpy as np
import pandas as pd
import torch

from mechground.models.subject import Subject
from mechground.probes.items import DEFAULTS, tidy
from mechground.probes.saliency.measure import flow_items, mixing_and_flow
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli
from mechground.stimuli.contexts import IMAGE_TOKEN

_EXAMPLES = 3


def _as_one_token(matrices: torch.Tensor, patches: int) -> torch.Tensor:
    """The leading patches merged: their columns are summed and their rows averaged."""
    columns = torch.cat([matrices[..., :patches].sum(-1, True), matrices[..., patches:]], -1)
    return torch.cat([columns[..., :patches, :].mean(-2, True), columns[..., patches:, :]], -2)


def example_patterns(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """The first words of the stimuli, each in a different context, whatever their gain.

    `mixing` and `saliency` hold a matrix's lower triangle, row by row.
    """
    items = flow_items(subject, stimuli, settings)
    axes = {"layer": range(subject.n_layers), "head": range(subject.n_heads)}
    tables = []
    for number, word in enumerate(list(dict.fromkeys(item.word for item in items))[:_EXAMPLES]):
        own = [item for item in items if item.word == word]
        item = own[number % len(own)]
        prompts = item.conditions[:2]
        mixing, flow = mixing_and_flow(subject, prompts, [item.answer] * 2)
        if item.span > 1:
            mixing, flow = (_as_one_token(matrices, item.span) for matrices in (mixing, flow.abs()))
        dest, src = np.tril_indices(mixing.shape[-1])
        for row, condition in enumerate(["match", "mismatch"]):
            table = tidy([item], axes, condition=condition, ground=item.ground)
            words = subject.tokenizer.convert_ids_to_tokens([i for i in prompts[row] if i >= 0])
            table["tokens"] = [[IMAGE_TOKEN] * (prompts[row][0] < 0) + words] * len(table)
            for name, matrices in (("mixing", mixing), ("saliency", flow.abs())):
                table[name] = list(matrices[row].flatten(0, 1)[:, dest, src].cpu().numpy())
            tables.append(table)
    return pd.concat(tables, ignore_index=True)
