"""The list of architectures, with what must be known of each before torch is imported.

A key is an `--arch`. With `_` for `-`, it also names the architecture's file in this package.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class ModelFamily(NamedTuple):
    """Architectures about which Wu et al. make one claim."""

    key: str
    claim: str
    grounds: bool  # whether they claim that it grounds its words


TRANSFORMERS = ModelFamily("transformers_ground", "Transformers ground their words.", True)
_STATE_SPACE = ModelFamily("mamba2_grounds", "Mamba-2 grounds its words.", True)
_RECURRENT = ModelFamily("lstms_do_not", "LSTMs do not.", False)


class Entry(NamedTuple):
    title: str
    model_type: str  # in a checkpoint's config.json
    # Counts the heads in a layer of a `Shape`, and raises a ValueError if its sizes do not fit.
    # It is None for an architecture that can be loaded here but not trained.
    heads: Callable[[Any], int] | None = None
    slowdown: float = 1.0  # training time for each weight, relative to GPT-2's
    family: ModelFamily = TRANSFORMERS  # only transformers are worth compiling on a GPU
    file: str = ""  # the name of its file, if it shares one with other families


def _attention_heads(shape: Any) -> int:
    if shape.width % shape.heads:
        raise ValueError(f"heads ({shape.heads}) must divide width ({shape.width})")
    return shape.heads


def _rotary_heads(shape: Any) -> int:
    if shape.width // _attention_heads(shape) % 2:
        raise ValueError(
            f"width / heads ({shape.width} / {shape.heads}) must be even, for rotary positions"
        )
    if shape.heads % shape.group_size:
        raise ValueError(f"group_size ({shape.group_size}) must divide heads ({shape.heads})")
    return shape.heads


def _state_space_heads(shape: Any) -> int:
    if shape.expand * shape.width % shape.head_size:
        raise ValueError(
            f"head_size ({shape.head_size}) must divide expand × width "
            f"({shape.expand} × {shape.width})"
        )
    return shape.expand * shape.width // shape.head_size


REGISTRY = {
    "gpt2": Entry("GPT-2", "gpt2", _attention_heads),
    "mamba2": Entry("Mamba-2", "mamba2", _state_space_heads, slowdown=1.6, family=_STATE_SPACE),
    "lstm": Entry("LSTM", "mechground-lstm", lambda _: 0, family=_RECURRENT),
    "llama": Entry("Llama", "llama", _rotary_heads),
    "attention-only": Entry("Attention-only", "mechground-attention-only", _attention_heads),
    "gpt_neox": Entry("GPT-NeoX", "gpt_neox"),
    "mistral": Entry("Mistral", "mistral", file="gated"),
    "qwen2": Entry("Qwen 2", "qwen2", file="gated"),
    "qwen3": Entry("Qwen 3", "qwen3", file="gated"),
    "gemma2": Entry("Gemma 2", "gemma2", file="gated"),
    "gemma3_text": Entry("Gemma 3", "gemma3_text", file="gated"),
    "olmo2": Entry("OLMo 2", "olmo2", file="gated"),
}
TRAINABLE = tuple(name for name, entry in REGISTRY.items() if entry.heads)


# For each model type in config.json, this gives the family's title and its file in vlm/.
VISION_LANGUAGE = {
    "idefics3": ("Idefics3 (SmolVLM)", "idefics3"),
    "llava": ("LLaVA", "llava"),
    "gemma3": ("Gemma 3", "gemma3"),
    "qwen2_vl": ("Qwen2-VL", "qwen"),
    "qwen2_5_vl": ("Qwen2.5-VL", "qwen"),
}
VISION_LANGUAGE_TITLES = ", ".join(title for title, _ in VISION_LANGUAGE.values())


def title_of(architecture: str) -> str:
    """Return the name to display. A family with no file of its own goes by its model type."""
    return REGISTRY[architecture].title if architecture in REGISTRY else architecture
