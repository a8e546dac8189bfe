"""One saved state of a model: where it is, and what identifies it."""

import hashlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from mechground.core.damage import is_whole
from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.core.progress import log
from mechground.core.text import read_json, read_manifest
from mechground.series import layout

TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt")
# These decide the special tokens of prose. Results of tagged models are stored without them.
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "merges.txt")
_PROCESSOR_FILES = (
    "preprocessor_config.json",
    "processor_config.json",
    "chat_template.json",
    "chat_template.jinja",
)


class Identity(NamedTuple):
    weights: str  # a hash of the weights alone
    whole: str | None  # with the configuration and tokenizer; None if results cannot be cached


@dataclass(frozen=True)
class Checkpoint:
    step: int
    label: str  # its name in a message
    locate: Callable[[], Path] = field(repr=False, compare=False)  # which may download it

    @classmethod
    def at(cls, step: int, folder: Path) -> "Checkpoint":
        return cls(step, str(folder), lambda: folder)

    @cached_property
    def path(self) -> Path:
        return self.locate()

    def record(self) -> dict[str, Any]:
        """Tokens seen, losses and hardware, as far as the trainer wrote them down."""
        try:
            if (self.path / "trainer_state.json").is_file():
                tokens = read_json(self.path / "trainer_state.json").get("num_input_tokens_seen")
                return {"tokens_seen": tokens or None}
            file = self.path / layout.TRAINING_RECORD
            return read_json(file) if file.is_file() else {}
        except MechgroundError as error:
            log.warning("%s", error)
            return {}

    @property
    def discarded(self) -> bool:
        """Whether its weights were deleted on request, once they were probed."""
        return is_whole(self.path / layout.DISCARDED) and not (self.path / layout.WEIGHTS).exists()

    def tokenizer_folder(self) -> Path:
        """Hugging Face's Trainer often leaves the tokenizer beside the checkpoints only."""
        for folder in (self.path, self.path.parent):
            if any((folder / name).is_file() for name in TOKENIZER_FILES):
                return folder
        return self.path

    def _tokenizer_files(self, names: tuple[str, ...]) -> list[Path]:
        return [file for name in names if (file := self.tokenizer_folder() / name).is_file()]

    @cached_property
    def tagged(self) -> bool:
        """Whether its tokenizer has ENV tokens."""
        files = self._tokenizer_files((*TOKENIZER_FILES, "added_tokens.json"))
        return any(re.search(rb"\S:<ENV>", file.read_bytes()) for file in files)

    def parameters(self) -> int:
        """About how many there are, from the files' headers. Attention masks are not counted."""
        shapes = []
        for file in self.path.glob("*.safetensors"):
            try:
                with safe_open(file, "numpy") as weights:
                    shapes += [weights.get_slice(name).get_shape() for name in weights.keys()]  # noqa: SIM118
            except (SafetensorError, OSError):
                continue  # loading it will name the fault
        return sum(math.prod(shape) for shape in shapes if len(shape) < 4)

    def _files(self) -> list[Path]:
        files = [*sorted(self.path.glob("*.safetensors")), self.path / "config.json"]
        names = TOKENIZER_FILES + (() if self.tagged else _TOKENIZER_SETTINGS + _PROCESSOR_FILES)
        return [file for file in files if file.is_file()] + self._tokenizer_files(names)

    def identity(self) -> Identity:
        if self.discarded:
            record = read_manifest(self.path / layout.DISCARDED, layout.FORMAT, Identity._fields)
            return Identity(record["weights"], record["whole"])
        hashes = {}
        for file in self._files():
            with file.open("rb") as stream:
                hashes[file] = memoryview(hashlib.file_digest(stream, "sha256").digest())
        weights = [found for file, found in hashes.items() if file.suffix == ".safetensors"]
        return Identity(digest(*weights), digest(*hashes.values()))

    def stamp(self) -> list[tuple[int, ...]]:
        """Changes whenever one of its files is written, and needs no reading of them."""
        found = (file.stat() for file in self._files())
        return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found]
