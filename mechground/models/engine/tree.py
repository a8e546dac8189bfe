"""A forward pass that computes nothing twice.

A batch of prompts is a tree: prompts that begin alike share those positions. An edit forks its
prompt off the tree at the layer and position where it first changes something. Only the last
position leaves the last layer. The hooked model gives the same numbers more slowly.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray
from torch import Tensor

from mechground.models.engine.edits import Cells, EditSite, Ints, Layout, take
from mechground.models.engine.parts import Sublayer

Nodes = Float[Tensor, "node _"]


class Block(NamedTuple):
    """One layer, split so that only `mix` sees more than one position."""

    project: Callable[[Nodes], tuple[Nodes, Nodes]]  # for `mix`, and for `heads`
    mix: Callable[[Float[Tensor, "row pos _"], bool], Tensor]  # True asks for the last position
    heads: Callable[[Nodes, Nodes], Nodes]  # gives the heads' outputs, side by side
    write: Callable[[Nodes, Nodes], Nodes]  # adds the heads' outputs to the stream
    mlp: Callable[[Nodes], Nodes] | None = None
    after_mlp: Callable[[Nodes], Nodes] = lambda update: update  # a norm, which precedes any edit
    # This is `mix` with some edges cut. It is None if only the hooked model can cut them.
    mix_without: Callable[[Tensor, bool, Bool[Tensor, "row head dest src"]], Tensor] | None = None
    parallel: bool = False  # the MLP reads the stream from before the heads wrote to it
    # For each of the sites q, k and v, how many heads lie before and after it in `mix`'s input.
    margins: Mapping[EditSite, tuple[int, int]] = {}
    parts: Callable[[], list[Sublayer]] = list  # the same layer for a circuit's graph, if it can be


class Stages(NamedTuple):
    """A model as the functions that the tree calls."""

    embed: Callable[[Int[Tensor, " node"]], Nodes]
    place: Callable[[Int[Tensor, " node"]], Nodes] | None  # the embedding of a position
    blocks: Sequence[Block]
    logits: Callable[[Nodes], Nodes]


@dataclass(frozen=True)
class _Tree:
    """Cells of a batch share a node if their keys are equal up to there.

    Nodes are numbered position by position. Padding gets no nodes of its own: it points to some
    other node, which is harmless because no earlier position can read it.
    """

    nodes: Ints  # row, position
    is_padding: NDArray[np.bool_]  # row, position
    cells: tuple[Ints, Ints]  # for each node, a row and a position at which it stands
    distinct: Ints  # one row for each distinct sequence of keys

    @classmethod
    def of(cls, keys: Ints, is_padding: NDArray[np.bool_]) -> "_Tree":
        keys = np.where(is_padding, np.iinfo(np.int64).min, keys)
        order = np.lexsort(keys.T[::-1])
        is_new = np.ones(keys.shape, bool)
        is_new[1:] = np.logical_or.accumulate(keys[order[1:]] != keys[order[:-1]], axis=1)
        distinct = order[is_new[:, -1]]
        is_new &= ~is_padding[order]
        nodes = np.empty(keys.shape, np.int64)
        nodes[order] = is_new.T.cumsum().reshape(is_new.T.shape).T - 1
        positions, ranks = np.nonzero(is_new.T)
        return cls(nodes, is_padding, (order[ranks], positions), distinct)

    def forked(self, labels: Ints) -> tuple["_Tree", Ints]:
        """Split nodes whose cells have different labels. Also gives each new node's old number."""
        tree = _Tree.of(self.nodes + len(self.cells[0]) * labels, self.is_padding)
        return tree, self.nodes[tree.cells]

    def in_distinct_rows(self) -> Ints:
        """Where each node stands when the distinct rows are laid end to end."""
        ranks = np.zeros(len(self.nodes), np.int64)
        ranks[self.distinct] = np.arange(len(self.distinct))
        return ranks[self.cells[0]] * self.nodes.shape[1] + self.cells[1]


def _cut(
    tree: _Tree, edits: Sequence[Cells], *carried: Nodes
) -> tuple[_Tree, NDArray[np.bool_] | None, Sequence[Nodes]]:
    """The tree after a layer's edges are cut, each distinct row's cuts, and the carried values."""
    for cells in edits:
        tree, old = tree.forked(cells.positions * (1 + cells.kinds[:, None]))
        carried = tuple(take(values, old) for values in carried)
    cuts = [cells.cut_edges(tree.distinct) for cells in edits]
    return tree, np.logical_or.reduce(cuts) if cuts else None, carried


def _edit(
    tree: _Tree,
    edits: Sequence[Cells],
    values: Nodes,
    *carried: Nodes,
    margins: tuple[int, int] = (0, 0),
) -> tuple[_Tree, Nodes, Sequence[Nodes]]:
    """The tree and `values` after some edits, and the `carried` values on the new tree's nodes.

    `margins` counts the heads of `values` that lie before and after those that the edits address.
    """
    for cells in edits:
        count, length = len(values), tree.nodes.shape[1]
        skipped = cells.positions.shape[1] - length  # The last layer may keep only one position.
        changed, donors = cells.positions[:, skipped:], np.full_like(tree.nodes, count)
        if cells.sources is not None:
            donors = tree.nodes[
                cells.sources[:, None], cells.source_positions[:, skipped:] - skipped
            ]
            if not (cells.scale or cells.vectors):
                changed = changed & (donors != tree.nodes)
        tree, old = tree.forked(changed * (1 + donors + (count + 1) * cells.kinds[:, None]))
        nodes = np.flatnonzero(changed[tree.cells])
        rows, positions = (index[nodes] for index in tree.cells)
        addressed = slice(margins[0], margins[0] + cells.heads.shape[1])
        heads = values.unflatten(1, (addressed.stop + margins[1], -1))
        donated = (
            None if cells.sources is None else take(heads[:, addressed], donors[rows, positions])
        )
        edited = cells.apply(take(heads[:, addressed], old[nodes]), rows, donated)
        heads = take(heads, old)
        heads[torch.from_numpy(nodes).to(values.device), addressed] = edited
        values, carried = heads.flatten(1), tuple(take(each, old) for each in carried)
    return tree, values, carried


def last_logits(
    stages: Stages,
    prompts: Ints,
    device: torch.device,
    edits: Layout = {},  # noqa: B006  (it is never changed)
    lengths: Ints | None = None,
) -> tuple[Float[Tensor, "distinct vocab"], Ints]:
    """The distinct next-token logits of a batch, and which of them belongs to each prompt.

    What follows a prompt's length is padding. The edits' sources are rows of the same batch.
    """
    positions = np.arange(prompts.shape[1])
    lengths = np.full(len(prompts), len(positions)) if lengths is None else lengths
    tree = _Tree.of(prompts, positions >= lengths[:, None])
    only_last_is_needed = not tree.is_padding.any() and all(
        (cells.source_positions[:, -1] == positions[-1]).all()
        for of_place in edits.values()
        for cells in of_place
    )
    stream = stages.embed(torch.from_numpy(prompts[tree.cells]).to(device))
    if stages.place:
        stream = stream + stages.place(torch.from_numpy(tree.cells[1].copy()).to(device))
    for layer, block in enumerate(stages.blocks):
        at = {site: cells for (site, n), cells in edits.items() if n == layer}
        tree, stream, _ = _edit(tree, at.get("resid", ()), stream)
        shared, kept = block.project(stream)
        for site, margins in block.margins.items():
            tree, shared, (stream, kept) = _edit(
                tree, at.get(site, ()), shared, stream, kept, margins=margins
            )
        tree, cuts, (stream, shared, kept) = _cut(tree, at.get("edge", ()), stream, shared, kept)
        rows = tree.nodes[tree.distinct]
        last = only_last_is_needed and layer == len(stages.blocks) - 1
        by_row = take(shared, rows.ravel()).unflatten(0, rows.shape)
        if cuts is None:
            mixed = block.mix(by_row, last).flatten(0, 1)
        else:
            assert block.mix_without, "only the hooked model can cut this model's edges"
            mixed = block.mix_without(by_row, last, torch.from_numpy(cuts).to(device)).flatten(0, 1)
        if last:  # The last position's nodes have the highest numbers.
            tree = _Tree.of(tree.nodes[:, -1:], tree.is_padding[:, -1:])
            stream, kept, lengths = stream[-len(rows) :], kept[-len(rows) :], np.ones_like(lengths)
        else:
            mixed = take(mixed, tree.in_distinct_rows())
        beside = [block.mlp(stream)] if block.mlp and block.parallel else []
        heads = block.heads(mixed, kept)
        tree, heads, (stream, *beside) = _edit(tree, at.get("head", ()), heads, stream, *beside)
        stream = block.write(stream, heads)
        if block.mlp:
            update = block.after_mlp(beside[0] if beside else block.mlp(stream))
            tree, update, (stream,) = _edit(tree, at.get("mlp", ()), update, stream)
            stream = stream + update
    tree, stream, _ = _edit(tree, edits.get(("resid", len(stages.blocks)), ()), stream)
    nodes, rows = np.unique(tree.nodes[np.arange(len(prompts)), lengths - 1], return_inverse=True)
    return stages.logits(take(stream, nodes)), rows
