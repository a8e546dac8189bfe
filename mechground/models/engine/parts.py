"""A model as parts that each read the residual stream through a norm, and add to it."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn

Stream = Float[Tensor, "batch pos width"]
Streams = Float[Tensor, "unit batch pos width"]  # one for each of some inputs or outputs
Features = Float[Tensor, "batch pos unit size"]


class Affine(NamedTuple):
    weight: Float[Tensor, "unit size width"]
    bias: Tensor


class Sublayer(NamedTuple):
    """An attention, mixer or MLP. Attention has an input for each q, k and v, the others one."""

    kind: Literal["attention", "mixer", "mlp"]
    norm: Callable[[Tensor], Tensor]
    act: Callable[[Features], Features]  # from its inputs to its outputs: its heads, or just one
    reads: Affine | None = None  # without it, the one input is the normalised stream
    writes: Affine | None = None  # without it, the one output is added as it is
    parallel: bool = False  # it reads the stream from before the previous part wrote to it

    def read(self, stream: Stream) -> Features:
        if self.reads is None:
            return self.norm(stream)[:, :, None]
        weight, bias = self.reads
        features = F.linear(self.norm(stream), weight.flatten(0, 1), bias.flatten())
        return features.unflatten(-1, bias.shape)

    def read_each(self, streams: Streams, inputs: Int[Tensor, " unit"]) -> Features:
        """Each of `inputs` reads a stream of its own."""
        normed = self.norm(streams.flatten(0, 1)).view_as(streams)
        if self.reads is None:
            return rearrange(normed, "n b t d -> b t n d")
        weight, bias = self.reads
        return einsum(normed, weight[inputs], "n b t d, n s d -> b t n s") + bias[inputs]

    def stream_gradients(self, stream: Stream, gradient: Features) -> Streams:
        """Backpropagate a gradient at the inputs to each one's stream before the norm."""
        if self.reads is None:
            back = rearrange(gradient, "b t n d -> n b t d")
        else:
            back = einsum(gradient, self.reads.weight, "b t n s, n s d -> n b t d")
        with torch.enable_grad():
            copies = stream.detach().repeat(len(back), 1, 1).requires_grad_()
            (at_stream,) = torch.autograd.grad(self.norm(copies), copies, back.flatten(0, 1))
        return at_stream.unflatten(0, back.shape[:2])

    def write(self, outputs: Features) -> Stream:
        if self.writes is None:
            return outputs[:, :, 0]
        return F.linear(outputs.flatten(2), self.writes.weight.flatten(0, 1).T, self.writes.bias)

    def write_each(self, outputs: Features, chosen: Tensor | slice = slice(None)) -> Streams:
        """What each of the `chosen` outputs adds to the stream. The bias belongs to none."""
        if self.writes is None:
            return rearrange(outputs, "b t n d -> n b t d")
        weight = self.writes.weight[chosen]
        return einsum(outputs[:, :, chosen], weight, "b t n s, n s d -> n b t d")


def weight_and_bias(module: Any) -> tuple[Float[Tensor, "out in"], Float[Tensor, " out"]]:
    """Read a Linear layer, or GPT-2's Conv1D, which stores its weight transposed."""
    weight = (module.weight if isinstance(module, nn.Linear) else module.weight.T).detach()
    return weight, weight.new_zeros(len(weight)) if module.bias is None else module.bias.detach()


def by_head(projection: Any, heads: int) -> Affine:
    """Split an output projection by the head that it reads."""
    weight, bias = weight_and_bias(projection)
    return Affine(rearrange(weight, "d (h s) -> h s d", h=heads), bias)


def attention_part(
    norm: Any, qkv: Sequence[Any], out: Any, heads: int, act: Callable[[Features], Features]
) -> Sublayer:
    """In grouped-query attention, each head gets a copy of its group's keys and values."""
    writes = by_head(out, heads)
    size = writes.weight.shape[1]
    weight, bias = (
        torch.cat(
            [t.unflatten(0, (-1, size)).repeat_interleave(heads * size // len(t), 0) for t in ts]
        )
        for ts in zip(*map(weight_and_bias, qkv), strict=True)
    )
    return Sublayer("attention", norm, act, Affine(weight, bias), writes)


def mlp_part(norm: Any, mlp: Callable[[Stream], Stream], parallel: bool) -> Sublayer:
    return Sublayer("mlp", norm, lambda normed: mlp(normed[:, :, 0])[:, :, None], parallel=parallel)
