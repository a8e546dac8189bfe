"""What a model will need, from its config alone."""

from copy import deepcopy
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from mechground.core.devices import free_bytes
from mechground.core.errors import MechgroundError
from mechground.core.progress import spelled_bytes
from mechground.models.architectures.vlm.family import family_of

# Widening a weight for each product costs time, which a smaller model's memory is not worth.
NARROW_FROM = 500_000_000  # parameters
# These two fit the peaks of whole reports in docs/performance.md.
_PROCESS_BYTES = 1.6e9  # for the libraries, the tables and the page
_MOST_ACTIVATION_BYTES = 6e9  # Below this, activations take about as much as the weights.


class Needs(NamedTuple):
    parameters: int
    weight_bytes: int

    @property
    def memory_bytes(self) -> int:
        """The peak of a whole report, where memory is plentiful."""
        activations = min(self.weight_bytes, _MOST_ACTIVATION_BYTES)
        return int(_PROCESS_BYTES + self.weight_bytes + activations)

    @property
    def least_bytes(self) -> int:
        """What must be free once the libraries are loaded. Batches shrink to fit the rest."""
        return self.weight_bytes + (self.memory_bytes - self.weight_bytes) // 3


def needs_of(config: Any) -> Needs:
    """Count the parameters by building the model on the meta device, which stores no weights."""
    kind: Any = AutoModelForImageTextToText if family_of(config) else AutoModelForCausalLM
    with torch.device("meta"):
        weights = list(kind.from_config(deepcopy(config)).parameters())
    parameters = sum(weight.numel() for weight in weights)
    narrow = min((config.dtype or torch.float32).itemsize, 4) if parameters >= NARROW_FROM else 4
    # Only matrices stay narrow. A mixture's experts are stacked, which makes them float32.
    return Needs(parameters, sum(w.numel() * (narrow if w.ndim == 2 else 4) for w in weights))


def require_memory(name: str, needs: Needs, device: torch.device) -> None:
    if needs.least_bytes > (free := free_bytes(device)):
        remedy = "Choose a smaller model" if device.type == "cpu" else "Use --device cpu"
        raise MechgroundError(
            f"{name} needs about {spelled_bytes(needs.least_bytes)} of memory at the least, and "
            f"{spelled_bytes(free)} are free. {remedy}, or close other programs."
        )
