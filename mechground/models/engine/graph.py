"""A model as a graph (Hanna et al., 2024), and forward passes in which each edge has its own value.

Sources are the embedding, each head and each MLP. Targets are each head's q, k and v, each MLP and
the logits. A target reads the sum of all earlier sources, before its norm. Mamba-2's heads share
what they read, so each of its layers is one target.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mechground.core.errors import MechgroundError, NotApplicable, is_out_of_memory
from mechground.models.engine.examples import Prompt
from mechground.models.engine.network import HEAD_INPUTS, Network, require_numbers
from mechground.models.engine.parts import Features, Stream, Streams
from mechground.models.engine.wiring import Reached, parts_of, stop_with

Edges = NDArray[np.bool_]  # target, source

_TOLERANCE = 5e-3  # of a stream's length; Pythia's attention magnifies float32's rounding


class Span(NamedTuple):
    """Where a part stands in the graph."""

    layer: int
    targets: slice
    sources: slice
    reach: int  # it reads this many of the first sources


class Trace(NamedTuple):
    streams: list[Stream]  # before each part wrote, and after the last
    inputs: list[Features]  # by part
    outputs: list[Features]


class Graph:
    def __init__(self, network: Network) -> None:
        self.network = network
        try:
            with network.computing():
                self.parts = parts_of(network)
        except AttributeError:
            raise self._refusal() from None
        self.sources, self.targets, self.spans = ["input"], list[tuple[str, str]](), list[Span]()
        layer = -1
        for part in self.parts:
            layer += part.kind != "mlp"
            heads = [f"a{layer}.h{head}" for head in range(network.n_heads)]
            ends: dict[str, tuple[list[str], list[tuple[str, str]]]] = {
                "attention": (heads, [(head, x) for x in HEAD_INPUTS for head in heads]),
                "mixer": (heads, [(f"a{layer}", "")]),
                "mlp": ([f"m{layer}"], [(f"m{layer}", "")]),
            }
            sources, targets = ends[part.kind]
            t, s = len(self.targets), len(self.sources)
            reach = self.spans[-1].reach if part.parallel else s
            self.spans.append(
                Span(layer, slice(t, t + len(targets)), slice(s, s + len(sources)), reach)
            )
            self.sources += sources
            self.targets += targets
        self.targets.append(("logits", ""))
        self.edges: Edges = np.ones((len(self.targets), len(self.sources)), bool)
        self.inputs_of: Edges = np.zeros_like(self.edges)  # the targets that make each source
        for part, span in zip(self.parts, self.spans, strict=True):
            self.edges[span.targets, span.reach :] = False
            each_head = np.tile(np.eye(network.n_heads, dtype=bool), (len(HEAD_INPUTS), 1))
            self.inputs_of[span.targets, span.sources] = part.kind != "attention" or each_head

    def target_named(self, name: str) -> int:
        """The number of the target with a name such as L9H9.q, a9.h9.q, m3 or logits."""
        spelled = re.sub(r"^l?(\d+)[h.](\d+)", r"a\1.h\2", name.strip().lower())
        names = [".".join(filter(None, target)) for target in self.targets]
        if spelled not in names:
            raise MechgroundError(
                f"This model has no input {name!r}. It has, for example, {names[0]}, {names[-2]} "
                "and logits."
            )
        return names.index(spelled)

    def _refusal(self) -> NotApplicable:
        return NotApplicable(
            f"this {self.network.architecture} model's stream could not be rebuilt as a plain sum "
            "of its heads and MLPs, as when a norm follows them or a picture has its own positions"
        )

    @torch.no_grad()
    def embed(self, prompts: Sequence[Prompt]) -> Stream:
        found: list[Tensor] = []
        with suppress(Reached):
            self.network.next_log_probs(prompts, {("resid", 0): partial(stop_with, found)})
        return found[0]

    def stream_read_by(self, streams: Sequence[Stream], number: int) -> Stream:
        return streams[number - self.parts[number].parallel]

    def trace(self, streams: Sequence[Stream], first_inputs: Features | None = None) -> Trace:
        """Continue a forward pass from the last of `streams`, or from the next part's inputs."""
        run = Trace(list(streams), [], [])
        for number, part in list(enumerate(self.parts))[len(streams) - 1 :]:
            given = None if run.inputs else first_inputs
            run.inputs.append(
                part.read(self.stream_read_by(run.streams, number)) if given is None else given
            )
            run.outputs.append(part.act(run.inputs[-1]))
            run.streams.append(run.streams[-1] + part.write(run.outputs[-1]))
        return run

    @torch.no_grad()
    def run(self, prompts: Sequence[Prompt]) -> Trace:
        """Trace the prompts, and check on the first that the parts give the model's own stream."""
        embedded = self.embed(prompts)
        expected = require_numbers(self.network.activations(prompts[:1], "resid")[-1])
        try:
            run = self.trace([embedded])
            error = (run.streams[-1][:1] - expected).norm(dim=-1)
        except (AttributeError, IndexError, TypeError, RuntimeError) as fault:
            if is_out_of_memory(fault):
                raise
            raise self._refusal() from None
        if not (error <= _TOLERANCE * expected.norm(dim=-1)).all():
            raise self._refusal()
        return run

    def log_probs(self, stream: Stream) -> Tensor:
        return require_numbers(self.network.decode(stream[:, -1:])[:, 0])

    @torch.no_grad()
    def changes(self, run: Trace, base: Trace) -> Streams:
        """Each source's output in `run`, less that in `base`."""
        embedded = run.streams[0] - base.streams[0]
        changes = embedded.new_empty(len(self.sources), *embedded.shape)
        changes[0] = embedded
        for n, (part, span) in enumerate(zip(self.parts, self.spans, strict=True)):
            changes[span.sources] = part.write_each(run.outputs[n] - base.outputs[n])
        return changes

    def pruned(self, kept: Edges) -> Edges:
        """Drop the edges that lie on no path from the embedding to the logits."""
        kept = kept.copy()
        for span in self.spans:
            fed = self.inputs_of[span.targets, span.sources].T @ kept[span.targets].any(1)
            kept[:, span.sources] &= fed
        for span in reversed(self.spans):
            used = self.inputs_of[span.targets, span.sources] @ kept[:, span.sources].any(0)
            kept[span.targets] &= used[:, None]
        return kept

    @torch.no_grad()
    def with_only(self, kept: Edges, embedded: Stream, corrupt: Trace) -> Stream:
        """The last stream when every edge but those `kept` carries its source's corrupt output."""
        kept = self.pruned(kept)
        live = np.asarray(kept.any(0))
        weights = torch.from_numpy(kept[:, live]).to(embedded)
        changes = embedded.new_empty(int(live.sum()), *embedded.shape)  # from the corrupt outputs
        changes[:1] = embedded - corrupt.streams[0]
        for n, (part, span) in enumerate(zip(self.parts, self.spans, strict=True)):
            outputs, inputs = (
                torch.from_numpy(np.flatnonzero(mask)).to(embedded.device)
                for mask in (live[span.sources], kept[span.targets].any(1))
            )
            if len(outputs):
                reach, start = live[: span.reach].sum(), live[: span.sources.start].sum()
                streams = torch.tensordot(weights[span.targets][inputs, :reach], changes[:reach], 1)
                read = part.read_each(streams.add_(self.stream_read_by(corrupt.streams, n)), inputs)
                change = (
                    part.act(corrupt.inputs[n].index_copy(2, inputs, read)) - corrupt.outputs[n]
                )
                changes[start : start + len(outputs)] = part.write_each(change, outputs)
        return corrupt.streams[-1] + torch.tensordot(weights[-1], changes, 1)

    @torch.no_grad()
    def with_added(self, base: Trace, target: int, change: Stream) -> Stream:
        """The last stream when one target alone reads `change` on top of its stream."""
        for n, (part, span) in enumerate(zip(self.parts, self.spans, strict=True)):
            if target < span.targets.stop:
                place = torch.tensor([target - span.targets.start], device=change.device)
                read = part.read_each((self.stream_read_by(base.streams, n) + change)[None], place)
                inputs = base.inputs[n].index_copy(2, place, read)
                return self.trace(base.streams[: n + 1], inputs).streams[-1]
        return base.streams[-1] + change
