"""Run examples with edits, for every probe. Each row of a batch has its own edit.

A target of several tokens is scored by the chain rule: one pass for each token, after the prompt
and the tokens before it. An edit holds in all of those passes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from mechground.core.progress import progress
from mechground.models.engine.examples import Example, Positions, Prompt, chain_rule
from mechground.models.engine.network import HEAD_INPUTS, Hooks, Network, Site, as_bits
from mechground.models.engine.tree import Replacement, UnitSite, last_logits

Units = tuple[tuple[int, int], ...]  # (layer, head), or for `resid` and `mlp` (layer, position)
EditSite = UnitSite | Literal["edge"]
BY_POSITION = ("resid", "mlp")
Bits = NDArray[np.float64]
Matrices = Float[Tensor, "batch head dest src"]


class Edit(NamedTuple):
    """Score each of `targets` after `prompt`, with `units` changed."""

    prompt: Prompt
    targets: tuple[Prompt, ...]
    units: Units = ()
    source: Prompt | None = None  # as long as `prompt`; the units are taken from a run on it
    ground: Positions = ()  # for the site `edge`
    row: int = 0  # for a caller of `score_with` that keeps each edit's changes itself


class Pass(NamedTuple):
    """One forward pass of an edit, which ends after `begun` of a target's tokens."""

    edit: Edit
    begun: Prompt

    @property
    def prompt(self) -> Prompt:
        return self.edit.prompt + self.begun


def _padded(rows: Sequence[list[int]], filler: int) -> NDArray[np.int64]:
    width = max(map(len, rows))
    return np.array([row + [filler] * (width - len(row)) for row in rows], np.int64)


def score_with(
    network: Network,
    edits: Sequence[Edit],
    work: Callable[[list[Pass], NDArray[np.int64]], Bits],
    shape: tuple[int, ...] = (),
    together: bool = False,
) -> Bits:
    """Bits as (edit, target, *shape), given how to score a batch of passes and their next tokens.

    An edit that is asked for twice is run once. One with fewer targets than others ends in zeros.
    With `together`, an edit's passes are batched as if all were as long as its longest.
    """
    places = {edit: place for place, edit in enumerate(dict.fromkeys(edits))}
    chain = cache(chain_rule)
    links = [
        (Pass(edit, begun), place, *link)
        for edit, place in places.items()
        for begun, link in chain(edit.targets).items()
    ]
    links.sort(key=lambda link: link[0].prompt)  # prompts that begin alike then share their work
    widest = max((len(edit.targets) for edit in places), default=1)
    bits = np.zeros((len(places), widest + 1, *shape))  # the last column takes the padding

    longest = cache(lambda targets: max(map(len, targets)))

    def length(link: Pass) -> int:
        begun = longest(link.edit.targets) - 1 if together else len(link.begun)
        return len(link.edit.prompt) + begun

    def score(rows: list[int]) -> Bits:
        return work([links[row][0] for row in rows], _padded([links[row][3] for row in rows], 0))

    with progress("scoring", len(links), "prompt", transient=True) as bar, network.arithmetic():
        for rows, found in network.in_batches([length(link[0]) for link in links], score):
            columns = _padded([links[row][2] for row in rows], widest)
            np.add.at(bits, (np.array([[links[row][1]] for row in rows]), columns), found)
            bar.update(len(rows))
    return bits[[places[edit] for edit in edits], :widest]


def _mask(network: Network, passes: list[Pass], rows: int, width: int) -> NDArray[np.bool_]:
    """(layer, row, unit). A position that a pass has not reached yet is left out."""
    mask = np.zeros((network.n_layers + 1, rows, width), bool)
    cells = np.array(
        [(layer, row, unit) for row, p in enumerate(passes) for layer, unit in p.edit.units], int
    ).reshape(-1, 3)
    mask[tuple(cells[cells[:, 2] < width].T)] = True
    return mask


def _as_hooks(network: Network, change: Replacement) -> Hooks:
    layouts = {"head": "l b head -> l b 1 head 1", "edge": "l b head -> l b head 1 1"}
    site = "head" if change.site in HEAD_INPUTS else change.site
    layout = layouts.get(site, "l b pos -> l b pos 1")
    mask = rearrange(torch.from_numpy(change.mask), layout).to(network.device)

    def replaced(layer: int, activation: Tensor) -> Tensor:
        if change.edges is not None:
            edges = torch.from_numpy(change.edges[:, None]).to(network.device)
            return activation.masked_fill(mask[layer] & edges, network.sites.cut_value)
        if change.sources is not None:
            return torch.where(mask[layer], activation[change.sources], activation)
        return torch.where(mask[layer], change.fill[layer] if change.fill else 0.0, activation)

    layers = np.flatnonzero(change.mask.any((1, 2))).tolist()
    return {(change.site, layer): partial(replaced, layer) for layer in layers}


@torch.no_grad()
def batch_bits(
    network: Network,
    prompts: Sequence[Prompt],
    targets: NDArray[np.int64],
    change: Replacement | None = None,
) -> Bits:
    """Surprisal as (prompt, target), as a tree if the model allows.

    The prompts must be equally long, except in a tree with no `change`. There the shorter ones are
    padded at their end, so that a prompt shares all its work with its continuations.
    """
    wanted = torch.as_tensor(targets, device=network.device)
    if (stages := network.stages()) is None or not stages.can_make(change):
        return as_bits(
            network.next_log_probs(prompts, change and _as_hooks(network, change)).gather(1, wanted)
        )
    if (pictures := network.pictures) is not None:
        words = stages.embed
        stages = stages._replace(embed=lambda ids: pictures.embed(ids, words(ids.clamp(min=0))))
    ends = np.array([len(prompt) - 1 for prompt in prompts])
    tokens = network.as_batch([(*p, *[0] * (ends.max() + 1 - len(p))) for p in prompts])
    logits, rows = last_logits(
        stages, tokens, network.device, change, ends if np.ptp(ends) else None
    )
    return as_bits(logits.log_softmax(-1)[torch.from_numpy(rows)[:, None], wanted])


def _replaced(
    network: Network,
    site: UnitSite,
    fill: Sequence[Tensor] | None,
    passes: list[Pass],
    tokens: NDArray[np.int64],
) -> Bits:
    """The sources run in the same batch, after the edits."""
    prompts = [p.prompt for p in passes]
    if not any(p.edit.units for p in passes):
        return batch_bits(network, prompts, tokens)
    sources = [p.edit.source + p.begun if p.edit.source and p.edit.units else () for p in passes]
    rows = {s: row for row, s in enumerate(dict.fromkeys(filter(None, sources)), len(passes))}
    prompts += rows
    width = len(prompts[0]) if site in BY_POSITION else network.heads_at(site)
    mask = _mask(network, passes, len(prompts), width)
    taken = [*(rows.get(source, row) for row, source in enumerate(sources)), *rows.values()]
    change = Replacement(site, mask, np.array(taken) if rows else None, fill)
    return batch_bits(network, prompts, np.pad(tokens, [(0, len(rows)), (0, 0)]), change)[
        : len(passes)
    ]


def _within(places: Sequence[Sequence[int]], length: int) -> NDArray[np.bool_]:
    """(row, position), true at each row's places."""
    mask = np.zeros((len(places), length), bool)
    for row, positions in enumerate(places):
        mask[row, list(positions)] = True
    return mask


def _reach(network: Network, ground: Positions, length: int) -> list[int]:
    """A convolution carries the ground into the next few positions."""
    offsets = range(network.sites.convolution_reach + 1)
    return sorted({n + offset for n in ground for offset in offsets if n + offset < length})


def _cut(network: Network, passes: list[Pass], tokens: NDArray[np.int64]) -> Bits:
    length = len(passes[0].prompt)
    dest = _within([range(len(p.edit.prompt) - 1, length) for p in passes], length)
    src = _within([_reach(network, p.edit.ground, length) for p in passes], length)
    heads = _mask(network, passes, len(passes), network.n_heads)
    change = Replacement("edge", heads, edges=dest[:, :, None] & src[:, None, :])
    return batch_bits(network, [p.prompt for p in passes], tokens, change)


def surprisal(
    network: Network,
    edits: Sequence[Edit],
    site: EditSite = "resid",
    fill: Sequence[Tensor] | None = None,
) -> Bits:
    """Surprisal in bits, as (edit, target).

    Either every edit with units has a source or none has. Without sources, units are set to their
    layer's `fill`, by default zero. A head is replaced at every position. At the site `edge` the
    units are heads, in which the positions that predict the target cannot read the ground.
    """
    if not any(edit.units for edit in edits):
        plain = partial(_replaced, network, "resid", None)
        return score_with(network, edits, plain, together=network.stages() is not None)
    network.require(site)
    work = partial(_cut, network) if site == "edge" else partial(_replaced, network, site, fill)
    return score_with(network, edits, work)


def score_examples(network: Network, examples: Sequence[tuple[Prompt, Prompt]]) -> Bits:
    """The surprisal of each (prompt, target). One pass scores all the targets of a prompt."""
    columns: dict[Prompt, dict[Prompt, int]] = {}
    for prompt, target in examples:
        targets = columns.setdefault(prompt, {})
        targets.setdefault(target, len(targets))
    edits = [Edit(prompt, tuple(targets)) for prompt, targets in columns.items()]
    rows = dict(zip(columns, surprisal(network, edits), strict=True))
    return np.array([rows[prompt][columns[prompt][target]] for prompt, target in examples])


def with_gradients(
    network: Network, site: Site, examples: Sequence[Example]
) -> list[tuple[Tensor, Tensor]]:
    """For each layer, the activation at `site` and the gradient of L there, on the model's device.

    L is the target's cross-entropy in nats. The examples must feed equally many tokens.
    """
    network.require(site)
    kept: list[Tensor] = []

    def keep(x: Tensor) -> Tensor:
        kept.append(x if x.requires_grad else x.detach().requires_grad_())
        return kept[-1]

    hooks: Hooks = {(site, layer): keep for layer in range(network.n_layers)}
    cells = [
        (row, place - len(example.target), token)
        for row, example in enumerate(examples)
        for place, token in enumerate(example.target)
    ]
    with torch.enable_grad():
        longest = max(len(example.target) for example in examples)
        log_probs = network.last_log_probs([e.fed for e in examples], hooks, longest)
        # A sum, not a mean: each example's gradient must not depend on the size of its batch.
        loss = -log_probs[tuple(torch.tensor(cells).T)].sum()
        gradients = torch.autograd.grad(loss, kept)
    return [(x.detach(), gradient) for x, gradient in zip(kept, gradients, strict=True)]


def mixing_and_flows(
    network: Network, examples: Sequence[Example]
) -> Iterator[tuple[Matrices, Matrices]]:
    """For each layer, its mixing matrix A and the signed A ⊙ ∂L/∂A."""
    for A, gradient in with_gradients(network, "mixing", examples):
        yield A, A * gradient


class Flow(NamedTuple):
    """What is kept of one example's matrices. S is |A ⊙ ∂L/∂A|."""

    from_ground: Bits  # layer, head, position in the ground: signed, into all that predict
    into_ground: Bits  # layer, head: S summed over what the ground reads from earlier positions
    total: Bits  # layer, head: S summed over all entries
    sink: Bits  # layer, head: the first position's share of |A|, averaged over the later rows


def flows(network: Network, examples: Sequence[Example]) -> list[Flow]:
    """Each layer's matrices are reduced on the device, and only the sums leave it."""

    def reduced(rows: list[int]) -> list[Bits]:
        batch, device = [examples[row] for row in rows], network.device
        length = len(batch[0].fed)
        predicts, ground = (
            torch.from_numpy(_within(spans, length)).to(device)
            for spans in (
                [range(len(e.prompt) - 1, length) for e in batch],
                [e.ground for e in batch],
            )
        )
        layers = []
        for A, flow in mixing_and_flows(network, batch):
            later = A[:, :, 1:].abs()
            sums = (
                torch.einsum("bhds,bd->bhs", flow, predicts.to(flow)),
                torch.einsum("bhds,bd->bh", flow.abs().tril(-1), ground.to(flow)),
                flow.abs().sum((-2, -1)),
                (later[..., 0] / later.sum(-1).clamp(min=torch.finfo(A.dtype).tiny)).mean(-1),
            )
            layers.append(sums)
        return [torch.stack(p, dim=1).cpu().double().numpy() for p in zip(*layers, strict=True)]

    found: dict[int, Flow] = {}
    # The backward pass keeps every activation, so a batch takes a quarter of the usual tokens.
    with progress("saliency", len(examples), "prompt", transient=True) as bar:
        for rows, sums in network.in_batches([4 * len(e.fed) for e in examples], reduced):
            for row, into_target, *rest in zip(rows, *sums, strict=True):
                reach = _reach(network, examples[row].ground, into_target.shape[-1])
                found[row] = Flow(into_target[..., reach], *rest)
            bar.update(len(rows))
    return [found[row] for row in range(len(examples))]
