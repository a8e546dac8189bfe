"""Each head's gather and aggregate score, and its whole matrices on a few prompts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mechground.models.engine import mixing_and_flows
from mechground.models.examples import Example
from mechground.models.subject import Subject
from mechground.probes.probe import Foils, Sample
from mechground.probes.saliency.measure import flow_contrasts, flow_sample, score_heads
from mechground.probes.scoring import DEFAULTS, head_axes, labels, tidy
from mechground.stimuli import AnyStimuli
from mechground.stimuli.contexts import IMAGE_TOKEN
from mechground.stimuli.contrasts import Contrast

_EXAMPLES, _PREDICTIONS = 3, 5


def head_roles(subject: Subject, stimuli: AnyStimuli, settings: Sample = DEFAULTS) -> pd.DataFrame:
    """Per head, with S = |A ⊙ ∂L/∂A|:

    flow = S[last, ground]     aggregate = flow / ΣS     gather = Σ_{j < ground} S[ground, j] / ΣS

    `sink` is the first position's share of the head's attention, averaged over the later ones.
    """
    contrasts = flow_sample(subject, stimuli, settings)
    _, flow, gather, aggregate, sink = score_heads(subject, contrasts)
    return tidy(
        contrasts, head_axes(subject), flow=flow, gather=gather, aggregate=aggregate, sink=sink
    )


def _pattern(subject: Subject, example: Example) -> Iterator[tuple[str, object]]:
    """A picture is shown as one token: its columns are summed and its rows averaged."""
    ids = np.array(example.fed)
    shown = np.append(True, (ids[1:] >= 0) | (ids[:-1] >= 0))
    place = shown.cumsum() - 1
    merge = torch.eye(int(shown.sum()))[place]
    dest, src = np.tril_indices(merge.shape[1])

    def triangles(layers: tuple[Tensor, ...]) -> list[np.ndarray]:
        weights = merge.to(layers[0])
        merged = (weights / weights.sum(0)).T @ torch.cat(layers, dim=1)[0] @ weights
        return list(merged[:, dest, src].cpu().numpy())

    mixing, flow = zip(*mixing_and_flows(subject, [example]), strict=True)
    tokens = [subject.tokenizer.decode([n]) if n >= 0 else IMAGE_TOKEN for n in ids[shown].tolist()]
    yield "ground", place[example.ground.start]
    yield "ground_end", place[example.ground.stop - 1] + 1
    yield "tokens", [tokens] * subject.n_layers * subject.n_heads
    yield "mixing", triangles(mixing)
    yield "saliency", triangles(tuple(layer.abs() for layer in flow))


def _examples(
    subject: Subject, stimuli: AnyStimuli, settings: Foils
) -> Iterator[tuple[Contrast, str, Example]]:
    """The first words of the stimuli, each in a different context, whatever their gain."""
    contrasts = flow_contrasts(subject, stimuli, settings)
    for number, word in enumerate(list(dict.fromkeys(c.word for c in contrasts))[:_EXAMPLES]):
        of_word = [contrast for contrast in contrasts if contrast.word == word]
        contrast = of_word[number % len(of_word)]
        yield contrast, "match", contrast.match
        yield contrast, "mismatch", contrast.mismatches[0]


def example_patterns(
    subject: Subject, stimuli: AnyStimuli, settings: Foils = DEFAULTS
) -> pd.DataFrame:
    """`mixing` and `saliency` hold a matrix's lower triangle, row by row."""
    tables = [
        tidy([c], head_axes(subject), condition=name).assign(**dict(_pattern(subject, example)))
        for c, name, example in _examples(subject, stimuli, settings)
    ]
    return pd.concat(tables, ignore_index=True)


def example_predictions(
    subject: Subject, stimuli: AnyStimuli, settings: Foils = DEFAULTS
) -> pd.DataFrame:
    """The likeliest next `tokens` on the same prompts, with their probabilities as `odds`."""
    rows = []
    for contrast, name, example in _examples(subject, stimuli, settings):
        tokens, odds = map(list, zip(*subject.top_k(example.prompt, _PREDICTIONS), strict=True))
        rows.append(labels(contrast) | {"condition": name, "tokens": tokens, "odds": odds})
    return pd.DataFrame(rows)
