"""One saved state of a model: where it is, and what identifies it."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mechground.core.damage import is_whole
from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.core.text import read_json, read_manifest
from mechground.models.loading.files import VOCABULARIES, Folder, ModelFiles, holds_weights
from mechground.models.loading.locating import gather, tokenizer_folder
from mechground.series import layout

_TRAINER_STATE = "trainer_state.json"
# Raise this when the files of a model that was trained elsewhere come to give other numbers.
_LOADER_VERSION = 2


class Identity(NamedTuple):
    weights: str  # a hash of the weights alone
    whole: str | None  # with the configuration and tokenizer; None if results cannot be cached


@dataclass(frozen=True)
class Checkpoint:
    step: int
    label: str  # its name in a message
    source: Folder = field(repr=False, compare=False)
    allow_pickle: bool = False

    @classmethod
    def at(cls, step: int, folder: Path, allow_pickle: bool = False) -> "Checkpoint":
        return cls(step, str(folder), Folder(folder), allow_pickle)

    @property
    def path(self) -> Path:
        return self.source.folder

    @cached_property
    def files(self) -> ModelFiles:
        """The files that the model is loaded from, which are downloaded if need be."""
        if self.discarded:
            raise MechgroundError(
                f"{self.label}: its weights were discarded, so only results that were computed "
                f"before then can be shown. To train it again, delete its {layout.DISCARDED} and "
                "repeat the `train` command."
            )
        return replace(gather(self.source, self.allow_pickle), name=self.label)

    def record(self) -> dict[str, Any]:
        """Return the tokens seen, losses and hardware, as far as the trainer wrote them down."""
        try:
            if (self.path / _TRAINER_STATE).is_file():
                state = read_json(self.path / _TRAINER_STATE)
                tokens = state.get("num_input_tokens_seen")
                return {"tokens_seen": tokens or None, "step": state.get("global_step")}
            file = self.path / layout.TRAINING_RECORD
            return read_json(file) if file.is_file() else {}
        except MechgroundError as error:
            return {"notes": [str(error)]}

    @property
    def discarded(self) -> bool:
        """Whether its weights were deleted on request, once they were probed."""
        return is_whole(self.path / layout.DISCARDED) and not (self.path / layout.WEIGHTS).exists()

    @cached_property
    def tagged(self) -> bool:
        """Whether its tokenizer has ENV tokens."""
        names = (*VOCABULARIES, "added_tokens.json")
        for name in names:
            self.source.fetch(name)
        folder = tokenizer_folder(self.path) or self.files.tokenizer
        files = filter(Path.is_file, (folder / name for name in names))
        return any(re.search(rb"\S:<ENV>", file.read_bytes()) for file in files)

    @property
    def is_downloaded(self) -> bool:
        """Whether its folder holds weights already. A checkpoint that is on no hub counts."""
        return self.source.commit is None or holds_weights(self.path)

    def parameters(self) -> int:
        return self.files.parameters()

    def _weight_files(self) -> list[Path]:
        return [*self.files.weight_files(), *self.path.glob(layout.PROJECTOR)]

    def identity(self) -> Identity:
        if self.discarded:
            record = read_manifest(self.path / layout.DISCARDED, layout.FORMAT, Identity._fields)
            return Identity(record["weights"], record["whole"])
        weights, settings = digest(*self._weight_files()), self.files.settings_files()
        names = [file.name for file in settings]
        version = [] if (self.path / layout.TRAINING_RECORD).is_file() else [_LOADER_VERSION]
        return Identity(weights, digest(weights, names, *settings, *version))

    def origin(self) -> dict[str, str | None]:
        """Return its commit on the hub, and a hash of its adapter."""
        if self.discarded:
            return {"commit": None, "adapter": None}
        adapter = self.files.adapter
        return {"commit": self.files.commit, "adapter": digest(adapter) if adapter else None}

    def stamp(self) -> list[tuple[int, ...]]:
        """Return a value that changes whenever one of its files is written, without reading any."""
        files = [] if self.discarded else [*self._weight_files(), *self.files.settings_files()]
        found = (file.stat() for file in files)
        return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found]
