"""The list of architectures, with what must be known of each before torch is imported.

A key is an `--arch`. With `_` for `-`, it also names the architecture's file in this package.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mechground.models.architectures.shape import Shape


class ModelFamily(NamedTuple):
    """Architectures about which Wu et al. make one claim."""

    key: str
    claim: str
    grounds: bool  # as they claim


TRANSFORMERS = ModelFamily("transformers_ground", "Transformers ground their words.", True)
_STATE_SPACE = ModelFamily("mamba2_grounds", "Mamba-2 grounds its words.", True)
_RECURRENT = ModelFamily("lstms_do_not", "LSTMs do not.", False)


class Entry(NamedTuple):
    title: str
    model_type: str  # in a checkpoint's config.json
    # Heads a layer, or a ValueError if the shape does not fit. None if it is only ever loaded.
    heads: Callable[["Shape"], int] | None = None
    slowdown: float = 1.0  # time for each weight, against GPT-2's
    family: ModelFamily = TRANSFORMERS  # which are also worth compiling on a GPU
    file: str = ""  # if it shares one with other families


def _attention_heads(shape: "Shape") -> int:
    if shape.width % shape.heads:
        raise ValueError(f"heads ({shape.heads}) must divide width ({shape.width})")
    return shape.heads


def _rotary_heads(shape: "Shape") -> int:
    if shape.width // _attention_heads(shape) % 2:
        raise ValueError(
            f"width / heads ({shape.width} / {shape.heads}) must be even, for rotary positions"
        )
    if shape.heads % shape.group_size:
        raise ValueError(f"group_size ({shape.group_size}) must divide heads ({shape.heads})")
    return shape.heads


def _state_space_heads(shape: "Shape") -> int:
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


class VisionEntry(NamedTuple):
    title: str
    file: str  # in vlm/


# By the model type in config.json.
VISION_LANGUAGE = {
    "idefics3": VisionEntry("Idefics3 (SmolVLM)", "idefics3"),
    "llava": VisionEntry("LLaVA", "llava"),
    "gemma3": VisionEntry("Gemma 3", "gemma3"),
    "qwen2_vl": VisionEntry("Qwen2-VL", "qwen"),
    "qwen2_5_vl": VisionEntry("Qwen2.5-VL", "qwen"),
}


def vision_language_titles() -> str:
    return ", ".join(entry.title for entry in VISION_LANGUAGE.values())


def title_of(architecture: str) -> str:
    """For display. A family with no file of its own goes by its model type."""
    return REGISTRY[architecture].title if architecture in REGISTRY else architecture
