"""The parts of a network: from its stages, or else by running its own blocks between two hooks."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from mechground.models.architectures.stages import unhooked
from mechground.models.engine.network import HEAD_INPUTS, Network, Site, attached
from mechground.models.engine.parts import Features, Stream, Sublayer, attention_part, mlp_part

Calls = Callable[[int, int], list[tuple[Any, Any]]]


class Reached(Exception):
    """Ends a forward pass at a hook, once its activation is all that is wanted."""


def stop_with(found: list[Tensor], activation: Tensor) -> None:
    found.append(activation)
    raise Reached


def _block_calls(network: Network, batch: int, length: int) -> list[tuple[Any, Any]]:
    """What each block is called with on any prompts of this shape, such as masks and positions."""
    calls: list[tuple[Any, Any]] = []

    def record(_: Any, args: Any, kwargs: Any) -> None:
        calls.append((args, kwargs))

    with ExitStack() as hooks, torch.no_grad():
        for block in network.model.blocks:
            hooks.enter_context(block.register_forward_pre_hook(record, with_kwargs=True))
        network.next_log_probs([(1,) * length] * batch)
    return calls


def _between(
    network: Network, calls: Calls, layer: int, given: Mapping[str, Tensor], until: Site
) -> Tensor:
    """A block's activation at a site, when some earlier hooks are `given` theirs."""
    args, kwargs = calls(*next(iter(given.values())).shape[:2])[layer]
    found: list[Tensor] = []
    hooks = [(name, partial(torch.Tensor.reshape_as, new)) for name, new in given.items()]
    stop = network.hook_names[until][layer], partial(stop_with, found)
    with attached(network.hook_points, [*hooks, stop]), suppress(Reached):
        network.model.blocks[layer](*args, **kwargs)
    return found[0]


def _attend(network: Network, calls: Calls, layer: int, qkv: Features) -> Features:
    """The heads' outputs. With shared keys and values it takes a pass for each head of a group."""
    q, k, v = qkv.chunk(3, dim=2)
    group, heads = network.n_heads // network.heads_at("k"), []
    names = [network.hook_names[site][layer] for site in HEAD_INPUTS]
    for place in range(group):
        given = dict(zip(names, (q, k[:, :, place::group], v[:, :, place::group]), strict=True))
        heads.append(_between(network, calls, layer, given, "head")[:, :, place::group])
    return rearrange(heads, "place b t g s -> b t (g place) s")


def _feed_forward(network: Network, calls: Calls, layer: int, norm: str, normed: Stream) -> Stream:
    given = {f"blocks.{layer}.{norm}.hook_out": normed}
    return _between(network, calls, layer, given, "mlp").view_as(normed)


def parts_of(network: Network) -> list[Sublayer]:
    """The model's sublayers. Without stages the usual layout is assumed, and `Graph` checks it."""
    network.require("head")
    stages = network.stages()
    if stages and (own := [part for block in stages.blocks for part in block.parts()]):
        return own
    network.require("mlp")
    for site in HEAD_INPUTS:
        network.require(site)
    calls, parts = lru_cache(1)(partial(_block_calls, network)), []
    for layer, block in enumerate(network.model.blocks):
        qkv = [unhooked(getattr(block.attn, name)) for name in HEAD_INPUTS]
        attend = partial(_attend, network, calls, layer)
        norm = "ln2" if hasattr(block, "ln2") else "ln1"
        parts += [
            attention_part(
                unhooked(block.ln1), qkv, unhooked(block.attn.o), network.n_heads, attend
            ),
            mlp_part(
                unhooked(getattr(block, norm)),
                partial(_feed_forward, network, calls, layer, norm),
                parallel=norm == "ln1" or network.model.cfg.parallel_attn_mlp,
            ),
        ]
    return parts
