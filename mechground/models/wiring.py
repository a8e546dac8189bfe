"""The parts of a subject: from its stages, or else by running its own blocks between two hooks."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from mechground.models.parts import Features, Part, Stream, attention_part, mlp_part
from mechground.models.stages import bare
from mechground.models.subject import HEAD_INPUTS, Site, Subject, attached

Calls = Callable[[int, int], list[tuple[Any, Any]]]


class Reached(Exception):
    """Ends a forward pass at a hook, once its activation is all that is wanted."""


def stop_with(found: list[Tensor], activation: Tensor) -> None:
    found.append(activation)
    raise Reached


def _block_calls(subject: Subject, batch: int, length: int) -> list[tuple[Any, Any]]:
    """What each block is called with on any prompts of this shape, such as masks and positions."""
    calls: list[tuple[Any, Any]] = []

    def record(_: Any, args: Any, kwargs: Any) -> None:
        calls.append((args, kwargs))

    with ExitStack() as hooks, torch.no_grad():
        for block in subject.model.blocks:
            hooks.enter_context(block.register_forward_pre_hook(record, with_kwargs=True))
        subject.run([(1,) * length] * batch)
    return calls


def _between(
    subject: Subject, calls: Calls, layer: int, given: Mapping[str, Tensor], until: Site
) -> Tensor:
    """A block's activation at a site, when some earlier hooks are `given` theirs."""
    args, kwargs = calls(*next(iter(given.values())).shape[:2])[layer]
    found: list[Tensor] = []
    hooks = [(name, partial(torch.Tensor.reshape_as, new)) for name, new in given.items()]
    stop = subject.hook_names[until][layer], partial(stop_with, found)
    with attached(subject.hook_points, [*hooks, stop]), suppress(Reached):
        subject.model.blocks[layer](*args, **kwargs)
    return found[0]


def _attend(subject: Subject, calls: Calls, layer: int, qkv: Features) -> Features:
    """Where heads share keys and values, it runs once for each place in a group."""
    q, k, v = qkv.chunk(3, dim=2)
    group, heads = subject.n_heads // subject.heads_at("k"), []
    names = [subject.hook_names[site][layer] for site in HEAD_INPUTS]
    for place in range(group):
        given = dict(zip(names, (q, k[:, :, place::group], v[:, :, place::group]), strict=True))
        heads.append(_between(subject, calls, layer, given, "head")[:, :, place::group])
    return rearrange(heads, "place b t g s -> b t (g place) s")


def _feed_forward(subject: Subject, calls: Calls, layer: int, norm: str, normed: Stream) -> Stream:
    given = {f"blocks.{layer}.{norm}.hook_out": normed}
    return _between(subject, calls, layer, given, "mlp").view_as(normed)


def parts_of(subject: Subject) -> list[Part]:
    """Without stages this is a guess at the usual layout, which `Graph` checks on every batch."""
    subject.require("head")
    if stages := subject.stages():
        return [part for block in stages.blocks for part in block.parts()]
    subject.require("mlp")
    for site in HEAD_INPUTS:
        subject.require(site)
    calls, parts = lru_cache(1)(partial(_block_calls, subject)), []
    for layer, block in enumerate(subject.model.blocks):
        qkv = [bare(getattr(block.attn, name)) for name in HEAD_INPUTS]
        attend = partial(_attend, subject, calls, layer)
        norm = "ln2" if hasattr(block, "ln2") else "ln1"
        parts += [
            attention_part(bare(block.ln1), qkv, bare(block.attn.o), subject.n_heads, attend),
            mlp_part(
                bare(getattr(block, norm)),
                partial(_feed_forward, subject, calls, layer, norm),
                parallel=norm == "ln1" or subject.model.cfg.parallel_attn_mlp,
            ),
        ]
    return parts
