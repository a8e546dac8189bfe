"""Whole mixing and saliency matrices on a few prompts, for the report's head view."""

import numpy as np
import pandas as pd

from mechground.models.subject import Subject
from mechground.probes.items import DEFAULTS, tidy
from mechground.probes.saliency import flow_items, mixing_and_flow
from mechground.runs.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli

_EXAMPLES = 3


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
        dest, src = np.tril_indices(len(item.prompt))
        for row, condition in enumerate(["match", "mismatch"]):
            table = tidy([item], axes, condition=condition, ground=item.ground)
            table["tokens"] = [subject.tokenizer.convert_ids_to_tokens(prompts[row])] * len(table)
            for name, matrices in (("mixing", mixing), ("saliency", flow.abs())):
                table[name] = list(matrices[row].flatten(0, 1)[:, dest, src].cpu().numpy())
            tables.append(table)
    return pd.concat(tables, ignore_index=True)
