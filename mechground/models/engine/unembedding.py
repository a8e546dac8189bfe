"""The way from the last residual stream to the logits, as a linear map for a given stream."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from mechground.core.errors import NotApplicable
from mechground.models.architectures.stages import unhooked
from mechground.models.engine.network import Network, require_numbers
from mechground.models.engine.parts import weight_and_bias

Vectors = Float[Tensor, "*batch width"]


class Unembedding(NamedTuple):
    """logits = weight @ normalised(stream) + bias, where the bias holds the final norm's too."""

    weight: Float[Tensor, "vocab width"]
    bias: Float[Tensor, " vocab"]
    gain: Vectors  # the final norm's weight over its scale, for each stream
    centres: bool

    def normalised(self, vectors: Vectors) -> Vectors:
        """Scale parts of the streams by the factor that the norm applies to each whole stream."""
        return (vectors - self.centres * vectors.mean(-1, keepdim=True)) * self.gain


@torch.no_grad()
def unembedding_at(network: Network, streams: Vectors) -> Unembedding:
    """Linearise the final norm at `streams`. Families store its weight in different ways, so it is
    measured rather than read.
    """
    norm, ones = unhooked(network.model.ln_final), streams.new_ones(streams.shape[-1])
    shift = norm(0 * ones)
    centres = torch.allclose(norm(ones), shift, atol=1e-3)
    # `alike` has each stream's length and a mean of zero, so the norm scales it by the same factor.
    signs = (-ones).cumprod(0)
    alike = (
        signs * (streams - centres * streams.mean(-1, keepdim=True)).square().mean(-1, True).sqrt()
    )
    weight, bias = weight_and_bias(unhooked(network.model.unembed))
    found = Unembedding(weight, bias + weight @ shift, (norm(alike) - shift) / alike, centres)
    rebuilt = found.normalised(streams)[:1] @ weight.T + found.bias
    expected = require_numbers(network.logits(streams[None, :1])[0])
    if not (rebuilt - expected).abs().max() <= 1e-4 * expected.abs().max():
        raise NotApplicable(
            f"this {network.architecture} model's logits are more than a norm and an unembedding"
        )
    return found
