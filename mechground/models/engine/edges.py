"""Score a graph's edges, and run its circuits and paths, on clean and corrupt prompts.

Every metric is larger when the clean answer is favoured, so a positive score helps that answer.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from mechground.core.progress import progress
from mechground.models.engine.examples import Prompt
from mechground.models.engine.graph import Edges, Graph

POINTS = 5  # on the line from the corrupt embedding to the clean one

# A graph keeps every source's output for each token, and every activation for the backward pass.
# So a token counts as one for each `_NUMBERS` numbers in those outputs, or `_LEAST_WEIGHT` if more.
_LEAST_WEIGHT, _NUMBERS = 8, 15_000

Values = NDArray[np.float64]
LogProbs = Float[Tensor, "batch vocab"]


class Trial(NamedTuple):
    """Two equally long prompts, and the right and wrong next tokens. A set may be empty."""

    item: int  # an answer of several tokens has several trials, whose values are summed
    clean: Prompt
    corrupt: Prompt
    right: Sequence[int]
    wrong: Sequence[int]


def _log_mass(log_probs: LogProbs, sets: Sequence[Sequence[int]]) -> Tensor:
    """The log of each set's total probability. An empty set counts as certain, and gives zero."""
    inside = np.zeros(log_probs.shape, bool)
    for row, tokens in enumerate(sets):
        inside[row, list(tokens) or slice(None)] = True
    outside = torch.from_numpy(~inside).to(log_probs.device)
    return log_probs.masked_fill(outside, -torch.inf).logsumexp(-1)


def _metric(name: str, trials: Sequence[Trial], log_probs: LogProbs, clean: LogProbs) -> Tensor:
    if name == "kl":
        return (clean.exp() * (log_probs - clean)).sum(-1)
    right = _log_mass(log_probs, [trial.right for trial in trials])
    wrong = _log_mass(log_probs, [trial.wrong for trial in trials])
    if name == "prob_diff":
        return right.exp() - wrong.exp() * wrong.new_tensor([bool(t.wrong) for t in trials])
    return right - wrong


def weighted_lengths(graph: Graph, prompts: Sequence[Prompt]) -> list[int]:
    """The lengths by which to batch a graph's prompts, which need more memory than usual."""
    width = graph.embed(prompts[:1]).shape[-1]
    weight = max(_LEAST_WEIGHT, len(graph.sources) * width // _NUMBERS)
    return [weight * len(prompt) for prompt in prompts]


def _by_item(
    graph: Graph, trials: Sequence[Trial], work: Callable[[list[Trial]], list[Tensor]], label: str
) -> Values:
    """Sum each item's trials, as (item, value). `work` gives a list of values for a batch."""

    def values(rows: list[int]) -> Values:
        return torch.stack(work([trials[row] for row in rows]), 1).cpu().double().numpy()

    lengths = weighted_lengths(graph, [trial.clean for trial in trials])
    sums: dict[int, Values] = {}
    for trial, found in zip(trials, graph.network.by_row(lengths, values, label), strict=True):
        sums[trial.item] = sums.get(trial.item, 0) + found
    return np.stack([sums[item] for item in sorted(sums)])


def edge_scores(graph: Graph, trials: Sequence[Trial], metric: str, points: int = POINTS) -> Values:
    """EAP-IG, as (target, source): (the source's clean output − its corrupt output) · the metric's
    gradient at the target's input. It is summed over positions, and averaged over items and over
    `points` embeddings from the corrupt one (left out) to the clean one (included).
    """

    def summed(rows: list[int]) -> Values:
        batch = [trials[row] for row in rows]
        corrupt = graph.run([t.corrupt for t in batch])
        embedded = graph.embed([t.clean for t in batch])
        scores = embedded.new_zeros(graph.edges.shape)
        for point in range(points, 0, -1):
            with torch.enable_grad():
                between = torch.lerp(corrupt.streams[0], embedded, point / points)
                run = graph.trace([between.requires_grad_()])
                log_probs = graph.log_probs(run.streams[-1])
                if point == points:
                    clean, changes = log_probs.detach(), graph.changes(run, corrupt).flatten(1)
                value = _metric(metric, batch, log_probs, clean).sum()
                *gradients, last = torch.autograd.grad(value, [*run.inputs, run.streams[-1]])
            for n, (part, span) in enumerate(zip(graph.parts, graph.spans, strict=True)):
                stream = graph.stream_read_by(run.streams, n)
                at_stream = part.stream_gradients(stream, gradients[n])
                scores[span.targets, : span.reach] += at_stream.flatten(1) @ changes[: span.reach].T
            scores[-1] += changes @ last.flatten()
        return scores.cpu().double().numpy()

    total = np.zeros(graph.edges.shape)
    lengths = weighted_lengths(graph, [trial.clean for trial in trials])
    with progress("scoring edges", len(trials), "prompt", transient=True) as bar:
        for rows, scores in graph.network.in_batches(lengths, summed):
            total += scores
            bar.update(len(rows))
    return total / points / len({trial.item for trial in trials})


@torch.no_grad()
def circuit_values(
    graph: Graph, trials: Sequence[Trial], metric: str, circuits: Sequence[Edges]
) -> Values:
    """The metric for each item: on the clean prompt, on the corrupt one, and with each circuit."""

    def work(batch: list[Trial]) -> list[Tensor]:
        corrupt = graph.run([t.corrupt for t in batch])
        embedded = graph.embed([t.clean for t in batch])
        clean = graph.log_probs(graph.trace([embedded]).streams[-1])
        values = [
            _metric(metric, batch, x, clean) for x in (clean, graph.log_probs(corrupt.streams[-1]))
        ]
        for kept in circuits:
            log_probs = graph.log_probs(graph.with_only(kept, embedded, corrupt))
            values.append(_metric(metric, batch, log_probs, clean))
        return values

    return _by_item(graph, trials, work, "running circuits")


@torch.no_grad()
def path_values(
    graph: Graph, trials: Sequence[Trial], metric: str, sources: Sequence[int], target: int
) -> Values:
    """The metric for each item: on the clean prompt, on the corrupt one, and on the corrupt one
    when `target` alone reads the clean output of each of `sources`.
    """

    def work(batch: list[Trial]) -> list[Tensor]:
        runs = graph.run([t.clean for t in batch]), graph.run([t.corrupt for t in batch])
        changes = graph.changes(*runs)
        clean, corrupt = (graph.log_probs(run.streams[-1]) for run in runs)
        values = [_metric(metric, batch, log_probs, clean) for log_probs in (clean, corrupt)]
        for source in sources:
            log_probs = graph.log_probs(graph.with_added(runs[1], target, changes[source]))
            values.append(_metric(metric, batch, log_probs, clean))
        return values

    return _by_item(graph, trials, work, "patching paths")
