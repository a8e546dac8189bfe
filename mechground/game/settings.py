"""All that decides one run of the game. The defaults are the paper's Table 1."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from mechground.core.errors import MechgroundError, unknown
from mechground.core.validation import explained

LOSSES = ("ce", "ce+rsa")
SEEDS = (16, 22, 41, 56, 67, 77, 14, 78, 99, 23, 82, 40, 51, 37, 62)
VOCAB_SIZES = (3, 5, 10, 20, 40, 50, 100)  # with LENGTHS, the paper's 42 channels
LENGTHS = (2, 3, 5, 10, 50, 100)

_Positive = Annotated[float, Field(gt=0)]


class GameSettings(BaseModel):
    """What `--set` can change. "Ours" marks those that the paper leaves open."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    vocab_size: int = Field(default=40, ge=2, le=10_000)  # the end symbol included
    length: int = Field(default=2, ge=1, le=1000)  # symbols, before the end that is always added
    hidden: int = Field(default=768, ge=2, le=8192)
    embedding: int = Field(default=50, ge=1, le=8192)
    temperature: _Positive = 0.1
    # Ours. The paper says two in one place, and speaks of pairs elsewhere.
    distractors: int = Field(default=1, ge=1, le=1000)

    epochs: int = Field(default=30, ge=1, le=100_000)
    batch: int = Field(default=32, ge=3, le=4096)  # a last batch of one or two images is dropped
    speaker_lr: _Positive = 0.01  # both for Adam
    listener_lr: _Positive = 0.001
    entropy: float = Field(default=0.1, ge=0)  # ours: the bonus, which is over the message's length
    # Ours. It gives nearly the true ranks. At 1, the soft Spearman of cosines would be Pearson's.
    rank_strength: _Positive = 1e-3

    # The sample of images and its split. No image is drawn twice: the rarest category goes first.
    per_category: int = Field(default=100, ge=4, le=2000)
    validation: float = Field(default=0.2, gt=0, lt=1)
    noise: int = Field(default=100, ge=3, le=2000)  # ours: inputs of each kind
    data_seed: int = Field(default=0, ge=0)


def game_settings(overrides: Mapping[str, Any]) -> GameSettings:
    values = {key.strip().lower(): value for key, value in overrides.items()}
    for key, value in values.items():
        if key not in GameSettings.model_fields:
            raise unknown("game setting", key, GameSettings.model_fields)
        if isinstance(value, bool):  # pydantic would read it as 0 or 1
            raise MechgroundError(f"The game's {key} cannot be true or false.")
    with explained("The game's settings"):
        return GameSettings(**values)
