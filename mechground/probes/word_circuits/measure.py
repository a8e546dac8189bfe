"""What a head's weights make of each referent (after Elhage et al., 2021).

Let x_u be the normalised stream that the head reads at the end of word u's ground, and y_v that at
the first token of word v, said after its own prompt:

    OV[u, v] = the logit of v's first token that W_O W_V x_u writes directly
    QK[u, v] = W_Q y_v · W_K x_u / √size, with no rotation for position

Each column's mean is taken off, as that is the same whatever the referent.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from mechground.core.errors import NotApplicable
from mechground.models.engine.edges import weighted_lengths
from mechground.models.engine.graph import Graph
from mechground.models.engine.unembedding import unembedding_at
from mechground.models.subject import Subject
from mechground.probes.probe import Sample
from mechground.probes.shared.flows import flow_contrasts
from mechground.probes.shared.ranking import leading_heads
from mechground.probes.shared.scoring import DEFAULTS
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast

_HEADS, _MOST_WORDS = 3, 100


def _one_a_word(contrasts: list[Contrast]) -> list[Contrast]:
    """Each word's first contrast. Of words that share a first token, only the first is kept."""
    firsts: dict[int, Contrast] = {}
    for contrast in contrasts:
        firsts.setdefault(contrast.match.target[0], contrast)
    if len(firsts) < 2:
        raise NotApplicable("the words all begin with one token")
    return list(firsts.values())[:_MOST_WORDS]


def _beaten(matrix: NDArray[np.float32]) -> NDArray[np.float64]:
    """For each row, the share of its other entries that lie below the diagonal's."""
    return (matrix < matrix.diagonal()[:, None]).sum(1) / (len(matrix) - 1)


def word_circuits(subject: Subject, stimuli: Stimuli, settings: Sample = DEFAULTS) -> pd.DataFrame:
    """A row for each leading head and referent u. `ov` and `qk` hold that row of each matrix.

    `ov_beaten` and `qk_beaten` are the shares of the other words that u's own word exceeds.
    """
    subject.require("v")
    if "referents" not in stimuli.traits:
        raise NotApplicable("it needs one referent for each word, in text")
    graph, words = Graph(subject), _one_a_word(flow_contrasts(subject, stimuli, settings))
    heads = leading_heads(subject, stimuli, settings)[:_HEADS]
    attentions = [n for n, part in enumerate(graph.parts) if part.kind == "attention"]
    prompts = [c.match.prompt + c.match.target[:1] for c in words]

    def read(rows: list[int]) -> Iterable[tuple[Tensor, Tensor]]:
        """For each word, its (head, q k or v, size) and the stream that predicts it."""
        run, ends = graph.run([prompts[r] for r in rows]), [words[r].match.ground[-1] for r in rows]
        found = []
        for layer, head in heads:
            q, k, v = run.inputs[attentions[layer]][:, :, head :: subject.n_heads].unbind(2)
            found.append(torch.stack([q[:, -1], *(x[range(len(rows)), ends] for x in (k, v))], 1))
        return zip(torch.stack(found, 1), run.streams[-1][:, -2], strict=True)

    by_word = subject.by_row(weighted_lengths(graph, prompts), read, "word circuits")
    features, streams = map(torch.stack, zip(*by_word, strict=True))
    with subject.computing():
        unembedding = unembedding_at(subject, streams)
    readers = unembedding.weight[[contrast.match.target[0] for contrast in words]]
    tables = []
    for rank, ((layer, head), qkv) in enumerate(zip(heads, features.unbind(1), strict=True), 1):
        (q, k, v), writes = qkv.unbind(1), graph.parts[attentions[layer]].writes
        assert writes is not None
        with subject.computing():
            matrices = {
                "ov": unembedding.normalised(v @ writes.weight[head]) @ readers.T,
                "qk": k @ q.T / q.shape[-1] ** 0.5,
            }
        table = pd.DataFrame(map(Contrast.table_labels, words)).assign(
            layer=layer, head=head, rank=rank
        )
        for name, matrix in matrices.items():
            centred = (matrix - matrix.mean(0)).cpu().numpy()
            table = table.assign(**{name: list(centred), f"{name}_beaten": _beaten(centred)})
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
