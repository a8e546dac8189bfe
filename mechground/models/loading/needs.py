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
_LEAST_ROOM = 1e9  # bytes for activations; batches shrink to fit


class Needs(NamedTuple):
    parameters: int
    weight_bytes: int

    @property
    def memory_bytes(self) -> int:
        return self.weight_bytes + int(min(_LEAST_ROOM, self.weight_bytes))


def needs_of(config: Any) -> Needs:
    """Count the parameters by building the model on the meta device, which stores no weights."""
    kind: Any = AutoModelForImageTextToText if family_of(config) else AutoModelForCausalLM
    stored = config.dtype or torch.float32
    with torch.device("meta"):
        parameters = kind.from_config(deepcopy(config)).num_parameters()
    size = min(stored.itemsize, 4) if parameters >= NARROW_FROM else 4
    return Needs(parameters, parameters * size)


def require_memory(name: str, needs: Needs, device: torch.device) -> None:
    if needs.memory_bytes > (free := free_bytes(device)):
        remedy = "Choose a smaller model" if device.type == "cpu" else "Use --device cpu"
        raise MechgroundError(
            f"{name} needs about {spelled_bytes(needs.memory_bytes)} of memory, and "
            f"{spelled_bytes(free)} are free. {remedy}, or close other programs."
        )
