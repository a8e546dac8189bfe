"""Changes that differ from row to row, at any sites at once: new = scale · old + offset.

The fast path makes one kind of replacement at one site, so these run on the hooked model.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from mechground.models.engine.examples import Prompt
from mechground.models.engine.network import Hooks, Network, Site, as_bits
from mechground.models.engine.scoring import Bits, Edit, Pass, score_with

ChangeSite = Literal["head", "mlp", "resid"]


class Unit(NamedTuple):
    site: ChangeSite
    layer: int
    head: int | None = None


class Change(NamedTuple):
    units: tuple[Unit, ...]
    # None is every position. The prompt's last stands for all that predict a token of the target.
    positions: tuple[int, ...] | None = None
    scale: float = 0.0
    vector: Tensor | None = None  # the offset
    # Or the offset is the same unit's output on this prompt. A negative position counts from the
    # end of each prompt, so the two need not be equally long.
    source: Prompt | None = None


class Changed(NamedTuple):
    """A prompt that has gone on for `begun` of a target's tokens."""

    prompt: Prompt
    changes: tuple[Change, ...] = ()
    begun: Prompt = ()


def _places(positions: Sequence[int] | None, length: int, begun: int) -> list[int]:
    if positions is None:
        return list(range(length + begun))
    spans = (range(n, n + 1 + (begun if n == length - 1 else 0)) for n in np.mod(positions, length))
    return [place for span in spans for place in span]


class _Sources:
    """The activations of the prompts that are patched from. Each prompt is run once."""

    def __init__(self, network: Network, changes: Sequence[Change]) -> None:
        self.network, self.found = network, dict[Prompt, dict[tuple[Site, int], Tensor]]()
        self.places = {(u.site, u.layer) for c in changes if c.source for u in c.units}

    @torch.no_grad()
    def fetch(self, rows: Sequence[Changed]) -> None:
        """Keeps only what these rows need, so that memory does not grow with their number."""
        wanted = {c.source + row.begun: None for row in rows for c in row.changes if c.source}
        self.found = {prompt: self.found[prompt] for prompt in wanted if prompt in self.found}
        prompts = [prompt for prompt in wanted if prompt not in self.found]

        def read(batch: list[int]) -> dict[tuple[Site, int], Tensor]:
            seen: dict[tuple[Site, int], Tensor] = {}
            hooks: Hooks = {place: partial(seen.__setitem__, place) for place in self.places}
            self.network.next_log_probs([prompts[n] for n in batch], hooks)
            return seen

        for batch, seen in self.network.in_batches(list(map(len, prompts)), read):
            for row, n in enumerate(batch):
                self.found[prompts[n]] = {place: x[row] for place, x in seen.items()}


def _applied(
    sources: _Sources, jobs: Sequence[tuple[int, Changed, Change, Unit]], activation: Tensor
) -> Tensor:
    activation = activation.clone()
    for number, row, change, (site, layer, head) in jobs:
        within = () if head is None else (head,)
        at: Any = (number, _places(change.positions, len(row.prompt), len(row.begun)), *within)
        offset = 0.0 if change.vector is None else change.vector.to(activation)
        if change.source:
            places = _places(change.positions, len(change.source), len(row.begun))
            offset = sources.found[change.source + row.begun][site, layer][places, *within]
        activation[at] = change.scale * activation[at] + offset
    return activation


def _in_turn(first: Callable, second: Callable, activation: Tensor) -> Tensor:
    changed = first(activation)
    return changed if (again := second(changed)) is None else again


def _batch_log_probs(
    network: Network, sources: _Sources, rows: Sequence[Changed], hooks: Hooks
) -> Float[Tensor, "batch vocab"]:
    """A caller's own `hooks` see what the changes have made."""
    sources.fetch(rows)
    jobs: dict[tuple[Site, int], list[tuple[int, Changed, Change, Unit]]] = {}
    for number, row in enumerate(rows):
        for change in row.changes:
            for unit in change.units:
                jobs.setdefault((unit.site, unit.layer), []).append((number, row, change, unit))
    every = dict(hooks)
    for place, of_place in jobs.items():
        apply = partial(_applied, sources, of_place)
        every[place] = partial(_in_turn, apply, hooks[place]) if place in hooks else apply
    return network.next_log_probs([row.prompt + row.begun for row in rows], every)


def changed_log_probs(
    network: Network, rows: Sequence[Changed], hooks: Hooks | None = None
) -> Float[Tensor, "row vocab"]:
    """Of the token after each row. With `hooks`, all rows of one length are one batch."""
    sources = _Sources(network, [change for row in rows for change in row.changes])

    def work(batch: list[int]) -> Tensor:
        return _batch_log_probs(network, sources, [rows[n] for n in batch], hooks or {})

    lengths = [len(row.prompt + row.begun) for row in rows]
    batches = list(network.in_batches(lengths, work, whole=bool(hooks)))
    order = np.argsort([n for batch, _ in batches for n in batch]).tolist()
    return torch.cat([found for _, found in batches])[order]


@torch.no_grad()
def changed_surprisal(
    network: Network, rows: Sequence[Changed], targets: Sequence[tuple[Prompt, ...]]
) -> Bits:
    """Surprisal in bits, as (row, target)."""
    sources = _Sources(network, [change for row in rows for change in row.changes])

    def work(passes: list[Pass], tokens: NDArray[np.int64]) -> Bits:
        batch = [rows[p.edit.row]._replace(begun=p.begun) for p in passes]
        log_probs = _batch_log_probs(network, sources, batch, {})
        return as_bits(log_probs.gather(1, torch.from_numpy(tokens).to(network.device)))

    edits = [Edit(row.prompt, targets[n], row=n) for n, row in enumerate(rows)]
    return score_with(network, edits, work)
