"""Sample text from a model with its key-value cache, and keep the residual streams on the way."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from mechground.core.errors import NotApplicable, first_line
from mechground.models.engine.examples import Prompt
from mechground.models.engine.network import Network, attached

_CACHE_NAMES = ("past_key_values", "cache_params", "cache")  # in transformers' inputs and outputs
_TOLERANCE = 1e-3  # of a stream's norm

Texts = Int[Tensor, "row pos"]
Streams = Float[Tensor, "layer row new width"]


def _continued(
    network: Network, tokens: Tensor, draws: Tensor, vocabulary: int, streams: Streams
) -> Texts:
    """Each draw is uniform on [0, 1), and picks a token by its cumulative probability.

    The new tokens' residual streams are written into `streams`, so that they are stored only once.
    """

    def keep(layer: int, stream: Tensor) -> None:
        if step:
            streams[layer, :, step - 1] = stream[:, -1]

    hooks = [(name, partial(keep, layer)) for layer, name in enumerate(network.hook_names["resid"])]
    new, cache = tokens, dict[str, Any]()
    with attached(network.hook_points, hooks):
        for step in range(draws.shape[1]):
            output = network.model.original_model(new, use_cache=True, **cache)
            cache = {name: output[name] for name in _CACHE_NAMES if name in output}
            cumulative = output.logits[:, -1, :vocabulary].softmax(-1).cumsum_(-1)
            new = torch.searchsorted(cumulative, draws[:, step, None] * cumulative[:, -1:])
            tokens = torch.cat([tokens, new], dim=1)
    return tokens[:, :-1]


@torch.no_grad()
def sample_text(
    network: Network, prefixes: Sequence[Prompt], count: int, seed: int, vocabulary: int
) -> tuple[Texts, Streams]:
    """Continue equally long prefixes by `count` tokens, at temperature 1.

    It returns the whole texts, and on the CPU the streams at their new tokens. Only the first
    `vocabulary` tokens are drawn. The draws depend on `seed` alone, and not on the batches.
    """
    tokens = torch.from_numpy(network.as_batch(prefixes)).to(network.device)
    uniform = np.random.default_rng(seed).random((len(prefixes), count + 1), np.float32)
    draws = torch.from_numpy(uniform).to(network.device)
    width = network.activations(prefixes[:1], "resid")[0].shape[-1]  # not always the embedding's
    streams = torch.zeros(network.n_layers + 1, len(prefixes), count, width, device="cpu")

    def sample(rows: list[int]) -> Texts:
        kept = streams[:, rows[0] : rows[-1] + 1]
        try:
            texts = _continued(network, tokens[rows], draws[rows], vocabulary, kept)
        except torch.OutOfMemoryError:
            raise  # it is tried again with fewer rows
        except Exception as error:  # an untried family can fail in many ways
            raise NotApplicable(f"it cannot be run with a cache ({first_line(error)})") from error
        # No trial at loading covers the cache, so one text is checked against an ordinary pass.
        plain = torch.stack(network.activations(texts[:1].tolist(), "resid"))[:, 0, -1].cpu()
        if ((kept[:, 0, -1] - plain).norm(dim=1) > _TOLERANCE * plain.norm(dim=1)).any():
            raise NotApplicable("it gives other activations with a cache than without one")
        return texts

    # Only keys, values and streams are kept, so a batch takes twice the usual tokens.
    lengths = [(tokens.shape[1] + count) // 2] * len(prefixes)
    return torch.cat([texts for _, texts in network.in_batches(lengths, sample)]), streams
