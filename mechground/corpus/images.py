"""The pictures of a dataset: find and encode each one, and keep the held-out ones for probing."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.corpus.episodes import Episode, Segment, Skipped
from mechground.corpus.kinds import CAPTION
from mechground.vision import scenes
from mechground.vision.pictures import PictureFolder

FEATURES = "features"


def described(episode: Episode) -> Episode:
    """Every episode with a picture starts with an ENV segment of what its captions say.

    No model reads that segment, since patches take its place. It tells what the picture shows.
    """
    if episode.kind == "captions":
        return episode._replace(kind="image-dialogs")
    words = list(dict.fromkeys(word for segment in episode.segments for word in segment.words))
    return episode._replace(segments=[Segment(CAPTION, "ENV", words), *episode.segments])


class EncodedPictures:
    """Encodes the pictures called `names` into `cache`. `rows` has those that could be read."""

    def __init__(
        self, names: Iterable[str], folder: Path, encoder: str, grid: int, cache: Path, device: str
    ) -> None:
        finder, found = PictureFolder(folder), dict[str, Path]()
        self.skipped: list[Skipped] = []
        for name in dict.fromkeys(names):
            try:
                found[name] = finder.find(name)
            except MechgroundError as fault:
                self.skipped.append(Skipped(name, None, str(fault)))
        if not found:
            example = f", such as {self.skipped[0].file}" if self.skipped else ""
            raise MechgroundError(
                f"{folder} holds none of the source's images{example}. Check --images."
            )
        from mechground.vision.encoder import load_encoder  # torch
        from mechground.vision.features import cache_features

        self._encoder = load_encoder(encoder, device)
        self._paths = list(dict.fromkeys(found.values()))
        self._file, faults = cache_features(self._paths, self._encoder, grid, cache)
        self.skipped += [Skipped(str(self._paths[row]), None, why) for row, why in faults.items()]
        row_of = {path: row for row, path in enumerate(self._paths) if row not in faults}
        self.rows = {name: row_of[path] for name, path in found.items() if path in row_of}
        self.grid = grid

    def store(self, dataset: Path, held_out: dict[int, list[str]]) -> dict[str, Any]:
        """Put the features and the held-out scenes, given as row: words, into a new dataset."""
        (dataset / FEATURES).mkdir()
        for file in (self._file, self._file.with_suffix(".json")):
            try:
                os.link(file, dataset / FEATURES / file.name)
            except OSError:
                shutil.copy(file, dataset / FEATURES)
        rows: Sequence[int] = sorted(sorted(held_out, key=digest)[: scenes.MAX_SCENES])
        keys = ("name", "fingerprint", "width", "side")
        encoder = {key: getattr(self._encoder, key) for key in keys} | {"grid": self.grid}
        kept = scenes.Scenes(
            dataset / scenes.FOLDER, [], np.load(self._file, "r")[list(rows)], encoder
        )
        kept.folder.mkdir()
        names = {row: name for name, row in self.rows.items()}
        for index, row in enumerate(rows):
            crop = self._encoder.crop(self._paths[row])
            crop.image.save(kept.picture(index))
            words = sorted(set(held_out[row]))
            kept.scenes.append(scenes.Scene(names[row], row, words, crop.view, crop.aspect))
        kept.save()
        return {
            "encoder": encoder,
            "features": self._file.name,
            "images": len(set(self.rows.values())),
        }
