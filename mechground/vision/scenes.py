"""The held-out pictures that a dataset hands to a run, so that it can be probed on its own."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError
from mechground.core.files import write_array, write_json
from mechground.core.text import checked, read_json
from mechground.vision.pictures import Box

FOLDER = "scenes"
MAX_SCENES = 500


@dataclass(frozen=True)
class Scene:
    name: str
    row: int  # in the dataset's features
    words: list[str]  # of its captions, which say what it shows
    view: Box
    aspect: float


@dataclass(frozen=True)
class EncoderFacts:
    """The keys of `Scenes.encoder`."""

    name: str
    fingerprint: str
    grid: int
    width: int
    side: int


@dataclass(frozen=True)
class Scenes:
    folder: Path
    scenes: list[Scene]
    features: NDArray[np.float16]  # scene, patch, width
    encoder: dict[str, Any]

    def picture(self, index: int) -> Path:
        """Exactly the pixels that the encoder saw."""
        return self.folder / f"{index}.png"

    def save(self) -> None:
        write_array(self.folder / "features.npy", self.features)
        write_json(
            self.folder / "scenes.json",
            {"encoder": self.encoder, "scenes": list(map(asdict, self.scenes))},
        )


def open_scenes(folder: Path) -> Scenes:
    stored = read_json(file := folder / "scenes.json")
    scenes = checked(list[Scene], stored.get("scenes"), file)
    checked(EncoderFacts, stored.get("encoder"), file)
    try:
        if len(features := np.load(folder / "features.npy")) != len(scenes):
            raise ValueError("its features are not those of its scenes")
        return Scenes(folder, scenes, features, stored["encoder"])
    except (ValueError, OSError, EOFError) as error:
        raise MechgroundError(
            f"{folder} is damaged ({error}). Copy it again from the dataset."
        ) from None
