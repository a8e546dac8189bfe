"""A forward pass that computes nothing twice.

A batch of prompts is a tree: prompts that begin alike share those positions. An intervention
forks its prompt off the tree at the layer and position where it first changes something. Only the
last position leaves the last layer. The hooked model is the slow twin, and gives the same numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray
from torch import Tensor

from mechground.models.engine.parts import Sublayer

UnitSite = Literal["head", "resid", "mlp", "q", "k", "v"]
Nodes = Float[Tensor, "node _"]
Ints = NDArray[np.int64]


class Block(NamedTuple):
    """One layer, split so that only `mix` sees more than one position."""

    project: Callable[[Nodes], tuple[Nodes, Nodes]]  # what a position shares, and what it keeps
    mix: Callable[[Float[Tensor, "row pos _"], bool], Tensor]  # causal; if True, the last alone
    heads: Callable[[Nodes, Nodes], Nodes]  # of the mixed and the kept: the heads, side by side
    write: Callable[[Nodes, Nodes], Nodes]  # of the stream and the heads: the new stream
    mlp: Callable[[Nodes], Nodes] | None = None
    after_mlp: Callable[[Nodes], Nodes] = lambda update: update  # a norm, which follows any edit
    # As `mix`, without some edges. None if only the hooked model can cut them.
    mix_without: Callable[[Tensor, bool, Bool[Tensor, "row head dest src"]], Tensor] | None = None
    parallel: bool = False  # the MLP reads the stream from before the heads wrote to it
    # For the sites q, k and v: how many heads of what `project` shares lie before and after each.
    margins: Mapping[str, tuple[int, int]] = {}
    parts: Callable[[], list[Sublayer]] = list  # the same layer for a circuit's graph, if it can be


class Stages(NamedTuple):
    embed: Callable[[Int[Tensor, " node"]], Nodes]
    place: Callable[[Int[Tensor, " node"]], Nodes] | None  # the embedding of a position
    blocks: Sequence[Block]
    logits: Callable[[Nodes], Nodes]

    def can_make(self, change: "Replacement | None") -> bool:
        return not change or change.site != "edge" or all(b.mix_without for b in self.blocks)


class Replacement(NamedTuple):
    site: UnitSite | Literal["edge"]
    mask: NDArray[np.bool_]  # layer, prompt, head or position
    sources: Ints | None = None  # for each prompt, the untouched one in the batch to take from
    fill: Sequence[Tensor] | None = None  # by layer, where there are no sources; by default zero
    edges: NDArray[np.bool_] | None = None  # prompt, dest, src: what the masked heads cannot read


def _take(values: Tensor, rows: Ints | None) -> Tensor:
    if rows is None:
        return values
    return values.index_select(0, torch.from_numpy(rows).to(values.device))


@dataclass(frozen=True)
class _Tree:
    nodes: Ints  # prompt, position: equal where all keys up to there are equal
    cells: Ints  # for each node, one flat index into `nodes` at which it stands

    @classmethod
    def of(cls, keys: Ints) -> "_Tree":
        order = np.lexsort(keys.T[::-1])
        fresh = np.ones(keys.shape, bool)
        fresh[1:] = np.logical_or.accumulate(keys[order[1:]] != keys[order[:-1]], axis=1)
        nodes = np.empty(keys.shape, np.int64)
        nodes[order] = fresh.T.cumsum().reshape(fresh.T.shape).T - 1
        positions, places = np.nonzero(fresh.T)
        return cls(nodes, order[places] * keys.shape[1] + positions)

    def distinct_prompts(self) -> Ints:
        return self.cells[self.nodes[:, -1].min() :] // self.nodes.shape[1]

    def distinct_rows(self) -> tuple[Ints, Ints]:
        """Each distinct prompt's nodes, and where among them all each node is to be found."""
        rows = self.nodes[self.distinct_prompts()]
        found = np.empty(len(self.cells), np.int64)
        found[rows.ravel()] = np.arange(rows.size)
        return rows, found


def _kinds(rows: NDArray[np.bool_]) -> Ints:
    """A number for each row, which equal rows share."""
    return np.unique(np.packbits(rows, axis=1), axis=0, return_inverse=True)[1]


def _cut(
    tree: _Tree, change: Replacement | None, layer: int
) -> tuple[_Tree, NDArray[np.bool_] | None, Ints | None]:
    """The tree after a layer's edges are cut, each distinct row's cuts, and each node's old one."""
    if change is None or change.edges is None or not change.mask[layer].any():
        return tree, None, None
    heads, edges = change.mask[layer], change.edges
    sources = _kinds(rearrange(edges, "b dest src -> (b dest) src")).reshape(tree.nodes.shape)
    kind = _kinds(heads)[:, None] + len(heads) * sources
    changed = heads.any(-1, keepdims=True) & edges.any(-1)
    forked = _Tree.of(tree.nodes + len(tree.cells) * changed * (1 + kind))
    prompts = forked.distinct_prompts()
    cuts = heads[prompts, :, None, None] & edges[prompts, None]
    return forked, cuts, tree.nodes.ravel()[forked.cells]


def _fork(
    tree: _Tree, values: Nodes, change: Replacement | None, site: UnitSite, layer: int
) -> tuple[_Tree, Nodes, Ints | None]:
    """The tree and the values after a site's replacement, and each new node's old one."""
    if change is None or change.site != site or not change.mask[layer].any():
        return tree, values, None
    mask, (prompts, length) = change.mask[layer], tree.nodes.shape
    if site == "head":
        mask = np.broadcast_to(mask[:, None], (prompts, length, mask.shape[1]))
        kind = _kinds(mask[:, 0])[:, None]
    else:
        mask, kind = mask[:, -length:, None], np.zeros((prompts, 1), np.int64)
    count = len(tree.cells)
    donors = (
        np.full_like(tree.nodes, count) if change.sources is None else tree.nodes[change.sources]
    )
    changed = mask.any(-1) & (donors != tree.nodes)
    forked = _Tree.of(tree.nodes + count * changed * (1 + donors + (count + 1) * kind))
    at = np.unravel_index(forked.cells, tree.nodes.shape)
    units = rearrange(values, "node (unit size) -> node unit size", unit=mask.shape[-1])
    new: Tensor | float = change.fill[layer] if change.fill else 0.0
    if change.sources is not None:
        new = _take(units, donors[at])
    chosen = torch.from_numpy(mask[at][..., None]).to(values.device)
    replaced = torch.where(chosen, new, _take(units, tree.nodes[at]))
    return forked, rearrange(replaced, "node unit size -> node (unit size)"), tree.nodes[at]


def _among_shared(change: Replacement | None, block: Block) -> Replacement | None:
    """A change to q, k or v, as one to heads among all three."""
    if change is None or change.site not in block.margins:
        return None
    margins = block.margins[change.site]
    fill = change.fill and [F.pad(heads, (0, 0, *margins)) for heads in change.fill]
    return Replacement("head", np.pad(change.mask, [(0, 0), (0, 0), margins]), change.sources, fill)


def last_logits(
    stages: Stages,
    prompts: Ints,
    device: torch.device,
    change: Replacement | None = None,
    ends: Ints | None = None,
) -> tuple[Float[Tensor, "distinct vocab"], Ints]:
    """The distinct next-token logits of equally long prompts, and which row is each prompt's.

    With `ends`, each prompt is read at that position, and what follows it is padding.
    """
    tree = _Tree.of(prompts)
    stream = stages.embed(torch.from_numpy(prompts.ravel()[tree.cells]).to(device))
    if stages.place:
        stream = stream + stages.place(torch.from_numpy(tree.cells % prompts.shape[1]).to(device))
    for layer, block in enumerate(stages.blocks):
        tree, stream, _ = _fork(tree, stream, change, "resid", layer)
        shared, kept = block.project(stream)
        tree, shared, old = _fork(tree, shared, _among_shared(change, block), "head", layer)
        stream, kept = _take(stream, old), _take(kept, old)
        tree, cuts, old = _cut(tree, change, layer)
        stream, shared, kept = (_take(values, old) for values in (stream, shared, kept))
        rows, found = tree.distinct_rows()
        last = layer == len(stages.blocks) - 1 and ends is None
        by_row = _take(shared, rows.ravel()).unflatten(0, rows.shape)
        if cuts is None:
            mixed = block.mix(by_row, last).flatten(0, 1)
        else:
            assert block.mix_without, "see Stages.can_make"
            mixed = block.mix_without(by_row, last, torch.from_numpy(cuts).to(device)).flatten(0, 1)
        if last:  # nodes are numbered position by position, so these come last
            tree, stream, kept = (
                _Tree.of(tree.nodes[:, -1:]),
                stream[-len(rows) :],
                kept[-len(rows) :],
            )
        heads = block.heads(mixed if last else _take(mixed, found), kept)
        beside = block.mlp(stream) if block.mlp and block.parallel else None
        tree, heads, old = _fork(tree, heads, change, "head", layer)
        stream = block.write(_take(stream, old), heads)
        if block.mlp:
            update = block.mlp(stream) if beside is None else _take(beside, old)
            tree, update, old = _fork(tree, update, change, "mlp", layer)
            stream = _take(stream, old) + block.after_mlp(update)
    tree, stream, _ = _fork(tree, stream, change, "resid", len(stages.blocks))
    if ends is None:
        return stages.logits(stream), tree.nodes[:, -1]
    nodes, rows = np.unique(tree.nodes[np.arange(len(ends)), ends], return_inverse=True)
    return stages.logits(_take(stream, nodes)), rows
