"""The last stream is a sum of parts. With the final norm's scale held fixed, so are the logits."""

import numpy as np
import pandas as pd
import torch
from einops import einsum

from mechground.models.engine.edges import Values, weighted_lengths
from mechground.models.engine.examples import Prompt
from mechground.models.engine.graph import Graph
from mechground.models.engine.unembedding import unembedding_at
from mechground.models.subject import Subject
from mechground.probes.probe import Sample
from mechground.probes.shared.scoring import DEFAULTS, contrasts_of, tidy
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, sample


def _at_the_fork(contrast: Contrast) -> tuple[Prompt, Prompt, Prompt]:
    """The prompt up to where the target and its rival part, and the next token of each.

    If one is a prefix of the other, it has no next token there.
    """
    target, rival = contrast.match.target, contrast.rival
    shared = max(n for n in range(len(target) + 1) if target[:n] == rival[:n])
    return contrast.match.prompt + target[:shared], target[shared:][:1], rival[shared:][:1]


def attribute_logits(
    subject: Subject, stimuli: Stimuli, settings: Sample = DEFAULTS
) -> pd.DataFrame:
    """`logits` is each source's part in the match's logit of the target, less that of its rival.

    The source `bias` is all the biases together. A prompt's parts sum to its `total`, which is
    the model's own difference. Both are read at the first token in which they differ. The mean
    logit stands in for one that has ended by then, or for the rival that a picture lacks.
    """
    graph = Graph(subject)
    contrasts = sample(contrasts_of(subject, stimuli, settings), settings.prompts, settings.seed)
    forks = [_at_the_fork(contrast) for contrast in contrasts]

    @torch.no_grad()
    def parts(rows: list[int]) -> Values:
        run = graph.run([forks[row][0] for row in rows])
        last = run.streams[-1][:, -1]
        unembedding = unembedding_at(subject, last)
        weights = last.new_zeros(len(rows), len(unembedding.bias))
        for place, row in enumerate(rows):
            for sign, token in zip((1, -1), forks[row][1:], strict=True):
                weights[place, list(token) or slice(None)] += sign / (len(token) or len(weights.T))
        written = [run.streams[0][None, :, -1]]
        biases = torch.zeros_like(written[0])
        for part, outputs in zip(graph.parts, run.outputs, strict=True):
            written.append(part.write_each(outputs[:, -1:])[:, :, 0])
            biases += part.writes.bias if part.writes else 0
        scaled = unembedding.normalised(torch.cat([*written, biases]))
        found = einsum(scaled, weights @ unembedding.weight, "s b d, b d -> b s")
        found[:, -1] += weights @ unembedding.bias
        total = (subject.logits(last[:, None])[:, 0] * weights).sum(-1, keepdim=True)
        return torch.cat([found, total], 1).cpu().double().numpy()

    lengths = weighted_lengths(graph, [prompt for prompt, *_ in forks])
    values = np.stack(subject.by_row(lengths, parts, "attribution"))
    sources = {"source": [*graph.sources, "bias"]}
    return tidy(contrasts, sources, logits=values[:, :-1], total=values[:, -1:])
