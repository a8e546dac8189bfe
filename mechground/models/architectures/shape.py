"""The size of a model. Validated without torch, so that a mistake is refused at once."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from mechground.models.architectures.registry import REGISTRY, TRAINABLE


class Shape(BaseModel):
    """In the built-in recipes, a block of any architecture has about 12 · width² weights."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    arch: str = "gpt2"
    layers: int = Field(ge=1, le=256)
    width: int = Field(ge=4, le=16_384)
    window: int = Field(ge=8, le=16_384)  # tokens in a window, and in the longest prompt
    heads: int = Field(ge=1)  # of attention
    dropout: float = Field(ge=0, lt=1)  # Mamba-2 has none
    activation: Literal["gelu", "gelu_new"]  # GPT-2
    expand: int = Field(ge=1, le=16)  # Mamba-2: inner width over `width`
    head_size: int = Field(ge=1)  # Mamba-2
    state_size: int = Field(ge=1, le=1024)  # Mamba-2
    lstm_residual: bool
    group_size: int = Field(2, ge=1)  # Llama: heads that share their keys and values
    tie_embeddings: bool = True

    def count_heads(self) -> int:
        """Return the number of heads in each layer."""
        if self.arch not in REGISTRY or (heads := REGISTRY[self.arch].heads) is None:
            raise ValueError(f"arch ({self.arch}) must be one of {', '.join(TRAINABLE)}")
        return heads(self)

    @model_validator(mode="after")
    def _fits_the_architecture(self) -> Self:
        self.count_heads()
        return self
