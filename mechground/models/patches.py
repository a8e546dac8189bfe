"""How a picture's patch embeddings enter a language model.

In a token sequence, patches have negative ids (`patch_ids`). So a prompt with a picture is still a
row of integers, and every probe treats it like any other.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.corpus.tokens import patch_ids, picture_and_patch
from mechground.models.loading.files import PROJECTOR

_WORD_EMBEDDING_SCALE = 0.02  # at initialisation

Features = NDArray[np.float16] | Sequence[NDArray[np.float16]]  # picture, patch, width


class PatchEmbedder(nn.Module):
    """Projects patch features by LLaVA's two-layer MLP. It has no weights if the widths agree."""

    def __init__(self, feature_width: int, width: int) -> None:
        super().__init__()
        self.projector = nn.Sequential()
        if feature_width != width:
            self.projector.extend(
                [nn.Linear(feature_width, width), nn.GELU(), nn.Linear(width, width)]
            )

    def forward(
        self,
        tokens: Int[Tensor, "batch pos"],
        words: Float[Tensor, "batch pos width"],
        features: Features,
    ) -> Float[Tensor, "batch pos width"]:
        """The word embeddings `words`, with patches wherever `tokens` is negative."""
        is_patch = tokens < 0
        if not is_patch.any():
            return words
        pictures, patches = picture_and_patch(tokens[is_patch].cpu().numpy(), len(features[0]))
        distinct, which = np.unique(pictures, return_inverse=True)
        chosen = torch.from_numpy(np.stack([features[n] for n in distinct])[which, patches]).to(
            words
        )
        unit = F.rms_norm(chosen, chosen.shape[-1:], eps=1e-6)
        embedded = self.projector(unit) if self.projector else unit * _WORD_EMBEDDING_SCALE
        return words.index_put((is_patch,), embedded.to(words.dtype))

    def save(self, checkpoint: Path) -> None:
        if self.projector:
            save_file(self.state_dict(), checkpoint / PROJECTOR)

    def load(self, checkpoint: Path) -> None:
        try:
            if self.projector:
                self.load_state_dict(load_file(checkpoint / PROJECTOR))
        except (OSError, SafetensorError, RuntimeError):
            raise MechgroundError(f"{checkpoint}: {PROJECTOR} is missing or damaged.") from None


class PictureInput:
    """The pictures that a subject has been shown, starting with its run's held-out ones."""

    def __init__(self, embedder: PatchEmbedder, features: NDArray[np.float16]) -> None:
        self.embedder, self.features = embedder, list(features)
        self._shape = features.shape[1:]
        self._numbers = {digest(picture): n for n, picture in enumerate(self.features)}

    def ids(self, picture: NDArray[np.float16]) -> tuple[int, ...]:
        if picture.shape != self._shape:
            raise MechgroundError(
                f"This model takes pictures as {self._shape} features, not {picture.shape}."
            )
        number = self._numbers.setdefault(digest(picture), len(self.features))
        if number == len(self.features):
            self.features.append(picture)
        return tuple(patch_ids(number, len(picture)))

    def embed(self, tokens: Tensor, words: Tensor) -> Tensor:
        return self.embedder(tokens, words, self.features)

    def arranged(self, tokens: Tensor) -> AbstractContextManager[None]:
        """Patches are attended to as words are."""
        return nullcontext()
