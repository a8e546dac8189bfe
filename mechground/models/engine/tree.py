"""A forward pass that computes nothing twice.

A batch of prompts is a tree: prompts that begin alike share those positions. An edit forks its
prompt off the tree at the layer and position where it first changes something. Only the last
position leaves the last layer. The hooked model gives the same numbers more slowly.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import NDArray
from torch import Tensor

from mechground.models.engine.attention import Attention
from mechground.models.engine.edits import Cells, EditSite, Ints, Layout, take
from mechground.models.engine.parts import Sublayer

Nodes = Float[Tensor, "node _"]
_BySite = dict[EditSite, Sequence[Cells]]

_CHUNK_FLOATS = 2**19  # of the stream. So much, and all that is made of it, fits a CPU's cache.
_LEAST_TILE = 16  # nodes that attend together
_CACHED_FLOATS = 2**27  # half a gigabyte
_MOST_CACHED_PREFIXES = 2**14


class Block(NamedTuple):
    """One layer, split so that only `mix` sees more than one position."""

    project: Callable[[Nodes], Nodes]  # gives any gate, followed by the input of `mix`
    mix: Attention | Callable[[Float[Tensor, "row pos _"]], Tensor]  # or a recurrence over rows
    write: Callable[[Nodes, Nodes], Nodes]  # adds the heads' outputs to the stream
    gate_width: int = 0
    # From the output of `mix` and the gate, this gives the heads' outputs side by side.
    heads: Callable[[Nodes, Nodes], Nodes] = lambda mixed, gate: mixed
    mlp: Callable[[Nodes], Nodes] | None = None
    after_mlp: Callable[[Nodes], Nodes] = lambda update: update  # a norm, which precedes any edit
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


class _Tree(NamedTuple):
    """Cells of a batch share a node if their keys are equal up to there.

    Nodes are numbered depth first. Padding gets no nodes of its own: it points to some
    other node, which nothing reads.
    """

    nodes: Ints  # row, position
    lengths: Ints  # row
    cells: tuple[Ints, Ints]  # for each node, a row and a position at which it stands
    prefixes: Ints  # row, position: its number in the cache, or -1 if it has none or was edited

    @classmethod
    def of(cls, keys: Ints, lengths: Ints, prefixes: Ints) -> "_Tree":
        is_padding = np.arange(keys.shape[1]) >= lengths[:, None]
        keys = np.where(is_padding, np.iinfo(np.int64).max, keys)
        order = np.lexsort(keys.T[::-1])
        is_new = np.ones(keys.shape, bool)
        is_new[1:] = np.logical_or.accumulate(keys[order[1:]] != keys[order[:-1]], axis=1)
        is_new &= ~is_padding[order]
        nodes = np.empty(keys.shape, np.int64)
        nodes[order] = np.maximum.accumulate(is_new * (is_new.cumsum().reshape(keys.shape) - 1))
        ranks, positions = np.nonzero(is_new)
        return cls(nodes, lengths, (order[ranks], positions), prefixes)

    def forked(self, labels: Ints) -> tuple["_Tree", Ints]:
        """Split the nodes by their cells' labels, where 0 means unedited.

        It also gives each new node's old number.
        """
        prefixes = np.where(np.logical_or.accumulate(labels, axis=1), -1, self.prefixes)
        tree = _Tree.of(self.nodes + len(self.cells[0]) * labels, self.lengths, prefixes)
        return tree, self.nodes[tree.cells]

    def at_ends(self, values: NDArray) -> NDArray:
        """Select each row's last position from `values`, which are by row and position."""
        return np.take_along_axis(values, self.lengths[:, None] - 1, axis=1)


def _chunk_size(stream: Nodes) -> int:
    """How many positions to compute at a time. A GPU is quickest with all of them at once."""
    return 512 * max(1, _CHUNK_FLOATS // 512 // stream.shape[1]) if stream.is_cpu else 2**31


def _by_position(stage: Callable[..., Nodes], *inputs: Nodes) -> Nodes:
    """Run a stage that sees one position at a time, so that its steps stay in the CPU's cache."""
    count, size = len(inputs[0]), _chunk_size(inputs[0])
    if count <= size:
        return stage(*inputs)
    for first in range(0, count, size):
        part = stage(*(each[first : first + size] for each in inputs))
        if not first:
            whole = part.new_empty(count, part.shape[1])
        whole[first : first + size] = part
    return whole


class MlpCache:
    """The MLPs' outputs at unedited positions, which most batches of edits need again.

    The MLPs are two thirds of a transformer's work, and their outputs take little memory.
    """

    def __init__(self, layers: int, width: int) -> None:
        self._room = min(_MOST_CACHED_PREFIXES, _CACHED_FLOATS // (layers * width))
        self._numbers: dict[tuple[int, int], int] = {}  # by the previous number and the last token
        self._layers: dict[int, tuple[Ints, Nodes]] = {}  # each prefix's row or -1, and the rows

    def numbered(self, tree: _Tree, tokens: Ints) -> _Tree:
        """Number the tree's prefixes, as far as there is room. A full cache starts afresh."""
        if len(self._numbers) == self._room:
            self._numbers, self._layers = {}, {}
        rows, positions = tree.cells
        parents = np.where(positions, tree.nodes[rows, positions - 1], -1).tolist()
        numbers = [-1] * (len(rows) + 1)  # The last is the parent of every first position.
        for node, token in enumerate(tokens[tree.cells].tolist()):
            if parents[node] < 0 or numbers[parents[node]] >= 0:
                key = numbers[parents[node]], token
                if len(self._numbers) < self._room:
                    self._numbers.setdefault(key, len(self._numbers))
                numbers[node] = self._numbers.get(key, -1)
        return tree._replace(prefixes=np.array(numbers)[tree.nodes])

    def outputs(
        self, layer: int, mlp: Callable[[Nodes], Nodes], stream: Nodes, tree: _Tree
    ) -> Nodes:
        """Give `mlp` of the tree's `stream`. It computes only the nodes that are not cached."""
        prefixes = tree.prefixes[tree.cells]
        row_of, stored = self._layers.get(layer) or (np.full(self._room + 1, -1), stream[:0])
        rows = row_of[prefixes]
        known, missing = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0)
        found = torch.empty_like(stream)
        found[known] = take(stored, rows[known])
        for chunk in np.split(missing, range(0, len(missing), _chunk_size(stream)))[1:]:
            found[chunk] = mlp(take(stream, chunk))
        if len(new := missing[prefixes[missing] >= 0]):
            row_of = row_of.copy()  # An interruption must not leave rows that were never stored.
            row_of[prefixes[new]] = len(stored) + np.arange(len(new))
            self._layers[layer] = row_of, torch.cat([stored, take(found, new)])
        return found


def _recurred(
    mix: Callable[[Tensor], Tensor], shared: Nodes, tree: _Tree, at: tuple[Ints, Ints], size: int
) -> Nodes:
    """Give a recurrence's outputs `at` some cells. It runs equally long rows together."""
    rows, positions = at
    lengths, outputs, order = tree.lengths[rows], [], []
    for length in np.unique(lengths).tolist():
        cells = np.flatnonzero(lengths == length)
        distinct, ranks = np.unique(rows[cells], return_inverse=True)
        for first in range(0, len(distinct), count := max(1, size // length)):
            inside = ranks // count == first // count
            found = mix(take(shared, tree.nodes[distinct[first : first + count], :length]))
            places = (ranks[inside] - first) * length + positions[cells[inside]]
            outputs.append(take(found.flatten(0, 1), places))
            order.append(cells[inside])
    return take(torch.cat(outputs), np.concatenate(order).argsort())


def _attended(
    attention: Attention,
    shared: Nodes,
    tree: _Tree,
    at: tuple[Ints, Ints],
    cuts: Sequence[Cells],
    size: int,
) -> Nodes:
    """Give attention's outputs `at` some cells, about `size` at a time. A node sees its ancestors.

    Consecutive nodes attend together, as a tile. In depth-first order, all that they see lies in
    the tile or among its first node's ancestors, so a shared prefix is read once for all of them.
    """
    (rows, positions), wanted, count = tree.cells, tree.nodes[at], len(shared)
    by_head = shared.unflatten(1, (attention.heads + 2 * attention.key_heads, -1))
    inputs = attention.inputs(by_head[None], torch.tensor(positions[None], device=shared.device))
    q, k, v = (each[0] for each in inputs)
    is_token = np.arange(tree.nodes.shape[1]) < tree.lengths[:, None]
    last_descendants = np.arange(count)
    ends = tree.at_ends(tree.nodes).repeat(tree.lengths)
    np.maximum.at(last_descendants, tree.nodes[is_token], ends)
    span = _LEAST_TILE * (1 + tree.nodes.shape[1] // 64) if len(wanted) == count else 1
    firsts, outputs = wanted[::span], q.new_empty(-(-len(wanted) // span), span, *q.shape[1:])
    order = positions[firsts].argsort()  # Tiles with about as many ancestors go together.
    step = max(1, 2 * size // (span + tree.nodes.shape[1]))
    for tiles in np.split(order, range(step, len(order), step)):
        first, own = firsts[tiles], firsts[tiles, None] + np.arange(span)
        earlier = np.arange(positions[first].max())
        is_ancestor = earlier < positions[first, None]
        keys = np.hstack(
            [np.where(is_ancestor, tree.nodes[rows[first, None], earlier], count), own]
        )
        queries = own.clip(max=count - 1)
        visible = keys[:, None] <= queries[..., None]  # This hides the padding, which is ≥ `count`.
        keys = keys.clip(max=count - 1)
        visible &= queries[..., None] <= last_descendants[keys][:, None]
        if attention.window:
            visible &= positions[keys][:, None] > positions[queries, None] - attention.window
        visible = visible[:, None]
        for cells in cuts:
            visible = visible & ~cells.cut_edges(rows[queries], positions[queries], positions[keys])
        mask = torch.from_numpy(visible).to(shared.device)
        outputs[tiles] = attention.outputs(take(q, queries), take(k, keys), take(v, keys), mask)
    return outputs.flatten(0, 1)[: len(wanted)].flatten(1)


def _at_ends(tree: _Tree, edits: _BySite) -> _BySite | None:
    """The edits at each row's last position, or None if one reads an earlier one of its source."""
    found: _BySite = {}
    for site, cells in ((name, each) for name in edits for each in edits[name]):
        changed, origins = tree.at_ends(cells.positions), tree.at_ends(cells.source_positions)
        ends = origins if cells.sources is None else tree.lengths[cells.sources, None] - 1
        if (changed & (origins != ends)).any():
            return None
        at_end = cells._replace(positions=changed, source_positions=0 * origins)
        found[site] = [*found.get(site, ()), at_end]
    return found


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
        count = len(values)
        changed, donors = cells.positions, np.full_like(tree.nodes, count)
        if cells.sources is not None:
            donors = tree.nodes[cells.sources[:, None], cells.source_positions]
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
        heads[nodes, addressed] = edited
        values, carried = heads.flatten(1), tuple(take(each, old) for each in carried)
    return tree, values, carried


def streams(
    stages: Stages,
    prompts: Ints,
    lengths: Ints,
    device: torch.device,
    edits: Layout,
    cache: MlpCache | None = None,
) -> Iterator[tuple[Nodes, Ints]]:
    """Yield the stream into each block and out of the last, with the node at each prompt's end.

    What follows a prompt's length is padding. The edits' sources are rows of the same batch.
    """

    def feed_forward(layer: int, stream: Nodes, tree: _Tree) -> Nodes:
        mlp = stages.blocks[layer].mlp
        assert mlp
        return cache.outputs(layer, mlp, stream, tree) if cache else _by_position(mlp, stream)

    tree = _Tree.of(prompts, lengths, np.full_like(prompts, -1))
    tree = cache.numbered(tree, prompts) if cache else tree
    stream = stages.embed(torch.from_numpy(prompts[tree.cells]).to(device))
    if stages.place:
        stream = stream + stages.place(torch.from_numpy(tree.cells[1].copy()).to(device))
    tree, stream = _edit(tree, edits.get(("resid", 0), ()), stream)[:2]
    for layer, block in enumerate(stages.blocks):
        yield stream, tree.at_ends(tree.nodes)[:, 0]
        # Here the site `resid` is the stream that leaves the layer.
        at = {site: cells for (site, n), cells in edits.items() if n == layer + (site == "resid")}
        gate, shared = _by_position(block.project, stream).tensor_split([block.gate_width], dim=1)
        for site, margins in block.margins.items():
            tree, shared, (stream, gate) = _edit(
                tree, at.pop(site, ()), shared, stream, gate, margins=margins
            )
        for cells in (cuts := at.pop("edge", ())):
            tree, old = tree.forked(cells.positions * (1 + cells.kinds[:, None]))
            stream, shared, gate = (take(values, old) for values in (stream, shared, gate))
        whole, wanted = tree, tree.cells
        if layer == len(stages.blocks) - 1 and (at_ends := _at_ends(tree, at)) is not None:
            ends, prefixes = tree.at_ends(tree.nodes), tree.at_ends(tree.prefixes)
            tree, at = _Tree.of(ends, np.ones_like(lengths), prefixes), at_ends
            wanted = tree.cells[0], lengths[tree.cells[0]] - 1
            stream, gate = take(stream, ends[tree.cells]), take(gate, ends[tree.cells])
        if isinstance(block.mix, Attention):
            mixed = _attended(block.mix, shared, whole, wanted, cuts, _chunk_size(stream))
        else:
            mixed = _recurred(block.mix, shared, whole, wanted, _chunk_size(stream))
        heads = block.heads(mixed, gate)
        del shared, gate, mixed  # They are the largest tensors.
        beside = [feed_forward(layer, stream, tree)] if block.mlp and block.parallel else []
        tree, heads, (stream, *beside) = _edit(tree, at.get("head", ()), heads, stream, *beside)
        stream = _by_position(block.write, stream, heads)
        if block.mlp:
            update = block.after_mlp(beside[0] if beside else feed_forward(layer, stream, tree))
            tree, update, (stream,) = _edit(tree, at.get("mlp", ()), update, stream)
            stream = stream + update
        tree, stream = _edit(tree, at.get("resid", ()), stream)[:2]
    yield stream, tree.at_ends(tree.nodes)[:, 0]


def last_logits(stages: Stages, prompts: Ints, device: torch.device) -> tuple[Tensor, Ints]:
    """The distinct next-token logits of equally long prompts, and which belongs to each prompt."""
    lengths = np.full(len(prompts), prompts.shape[1])
    [(stream, nodes)] = deque(streams(stages, prompts, lengths, device, {}), maxlen=1)
    return stages.logits(stream), nodes
