"""Sample text from a model with its key-value cache, and keep the residual streams on the way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from mechground.core.errors import NotApplicable, first_line
from mechground.models.engine.examples import Prompt
from mechground.models.engine.network import Network, attached

_CACHE_NAMES = ("past_key_values", "cache_params", "cache")  # in transformers' inputs and outputs
_TOLERANCE = 1e-3  # of a stream's norm

Samples = tuple[Int[Tensor, "row pos"], Float[Tensor, "layer row new width"]]


def _continued(network: Network, tokens: Tensor, draws: Tensor, vocabulary: int) -> Samples:
    """Each draw is uniform on [0, 1), and picks a token by its cumulative probability."""
    streams: list[Tensor] = []
    names = network.hook_names["resid"]
    hooks = [(name, lambda h: streams.append(h[:, -1].to("cpu", copy=True))) for name in names]
    new, cache = tokens, dict[str, Any]()
    with attached(network.hook_points, hooks):
        for draw in draws.T:
            output = network.model.original_model(new, use_cache=True, **cache)
            cache = {name: output[name] for name in _CACHE_NAMES if name in output}
            cumulative = output.logits[:, -1, :vocabulary].softmax(-1).cumsum(-1)
            new = torch.searchsorted(cumulative, draw[:, None] * cumulative[:, -1:])
            tokens = torch.cat([tokens, new], dim=1)
    del output, cache  # The keys and values are freed before the streams are copied.
    by_layer = rearrange(streams, "(new layer) row width -> layer row new width", new=len(draws.T))
    return tokens[:, :-1], by_layer


@torch.no_grad()
def sample_text(
    network: Network, prefixes: Sequence[Prompt], count: int, seed: int, vocabulary: int
) -> Samples:
    """Continue equally long prefixes by `count` tokens, at temperature 1.

    It returns the whole texts, and on the CPU the streams at their new tokens. Only the first
    `vocabulary` tokens are drawn. The draws depend on `seed` alone, and not on the batches.
    """
    tokens = torch.from_numpy(network.as_batch(prefixes)).to(network.device)
    uniform = np.random.default_rng(seed).random((len(prefixes), count + 1), np.float32)
    draws = torch.from_numpy(uniform).to(network.device)

    def sample(rows: list[int]) -> Samples:
        try:
            texts, streams = _continued(network, tokens[rows], draws[rows], vocabulary)
        except torch.OutOfMemoryError:
            raise  # it is tried again with fewer rows
        except Exception as error:  # an untried family can fail in many ways
            raise NotApplicable(f"it cannot be run with a cache ({first_line(error)})") from error
        # No trial at loading covers the cache, so one text is checked against an ordinary pass.
        plain = torch.stack(network.activations(texts[:1].tolist(), "resid"))[:, 0, -1].cpu()
        if ((streams[:, 0, -1] - plain).norm(dim=1) > _TOLERANCE * plain.norm(dim=1)).any():
            raise NotApplicable("it gives other activations with a cache than without one")
        return texts, streams[:, :, 1:]

    # Only keys, values and streams are kept, so a batch takes twice the usual tokens.
    lengths = [(tokens.shape[1] + count) // 2] * len(prefixes)
    texts, streams = zip(*(part for _, part in network.in_batches(lengths, sample)), strict=True)
    return torch.cat(texts), torch.cat(streams, dim=1)
