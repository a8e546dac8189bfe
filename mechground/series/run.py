"""Open a run folder, one checkpoint, or a folder of checkpoints from another trainer."""

import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.core.hashing import digest
from mechground.core.progress import listing, log
from mechground.core.text import read_json
from mechground.corpus.kinds import has_images
from mechground.series import layout
from mechground.series.fitting import fit_stimuli
from mechground.series.manifest import read_run_manifest
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Stimuli, load_stimuli
from mechground.vision.scenes import FOLDER as SCENES
from mechground.vision.scenes import Scenes, open_scenes

if TYPE_CHECKING:
    from mechground.models.subject import Subject

_NUMBERED = re.compile(r"(?:step|checkpoint)[_-](\d+)")
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: Path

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

    def tokenizer_folder(self) -> Path:
        """Hugging Face's Trainer often leaves the tokenizer beside the checkpoints only."""
        for folder in (self.path, self.path.parent):
            if any((folder / name).is_file() for name in _TOKENIZER_FILES):
                return folder
        return self.path

    def _files(self) -> list[Path]:
        files = [*sorted(self.path.glob("*.safetensors")), self.path / "config.json"]
        files += [self.tokenizer_folder() / name for name in _TOKENIZER_FILES]
        return [file for file in files if file.is_file()]

    def fingerprint(self) -> str:
        """A hash of the weights, configuration and tokenizer."""
        return digest(*self._files())

    def stamp(self) -> list[tuple[int, ...]]:
        """Changes whenever one of those files is written, and needs no reading of them."""
        found = (file.stat() for file in self._files())
        return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found]


@dataclass(frozen=True)
class Run:
    """The checkpoints at a path, with what their run folder knows about them."""

    path: Path
    checkpoints: tuple[Checkpoint, ...] = field(repr=False)
    folder: Path | None = field(repr=False)  # the run folder, if they came from one
    manifest: dict[str, Any] = field(repr=False)  # run.json, or empty

    @property
    def steps(self) -> list[int]:
        return [checkpoint.step for checkpoint in self.checkpoints]

    @property
    def settings(self) -> ProbeSettings:
        """The probe settings of the run's recipe."""
        return ProbeSettings(**self.manifest.get("recipe", {}).get("probes", {}))

    def _file(self, name: str) -> Path | None:
        return self.folder / name if self.folder and (self.folder / name).is_file() else None

    @property
    def kind(self) -> str:
        """The kind of corpus that it was trained on."""
        return self.manifest.get("data", {}).get("kind", "transcripts")

    def scenes(self) -> Scenes | None:
        return open_scenes(self.folder / SCENES) if self.folder and has_images(self.kind) else None

    def _own_stimuli(self) -> Stimuli:
        if file := self._file(layout.STIMULI):
            return Stimuli.from_file(file, self.kind)
        return load_stimuli(
            self.manifest.get("recipe", {}).get("stimuli", "frames"), kind=self.kind
        )

    def results_folder(self) -> Path | None:
        """Beside the checkpoints, unless they are read-only."""
        home = self.folder or self.path
        return home / layout.RESULTS if os.access(home, os.W_OK) else None

    def stimuli(
        self,
        source: StrPath | Stimuli | None = None,
        *,
        annotations: StrPath | None = None,
        encoder: StrPath | None = None,
        device: str = "auto",
    ) -> Stimuli:
        """`source`, by default the run's own, with this run's speakers and pictures.

        `annotations` is a COCO instances file, for the probes that need boxes. `encoder` says
        where the run's image encoder is now, if it has moved.
        """
        if not isinstance(source, Stimuli):
            source = self._own_stimuli() if source is None else load_stimuli(source, kind=self.kind)
        boxes, moved = Path(annotations) if annotations else None, str(encoder) if encoder else None
        with tempfile.TemporaryDirectory() as scratch:
            results = self.results_folder() or Path(scratch)
            return fit_stimuli(self, source, boxes, moved, device, results)

    def counts(self) -> pd.DataFrame | None:
        """Per word: `env_count`, `lan_count` and `cooccurrence` in the training windows."""
        return self._optional(layout.COUNTS, pd.read_parquet)

    def held_out(self) -> NDArray[np.int32] | None:
        """Windows of token ids from transcripts that training never saw."""
        return self._optional(layout.HELD_OUT, np.load)

    def _optional(self, name: str, read: Any) -> Any:
        file = self._file(name)
        try:
            return read(file) if file else None
        except (ValueError, OSError, EOFError):
            log.warning("%s is damaged; what needs it is skipped", file)
            return None

    def checkpoint(self, step: int | None = None) -> Checkpoint:
        if not self.checkpoints:
            raise MechgroundError(f"{self.path} has no checkpoint yet. Let `train` run first.")
        if step is not None and step not in self.steps:
            have = listing([str(s) for s in self.steps], 40)
            raise MechgroundError(f"{self.path} has no checkpoint at step {step}. It has: {have}.")
        return self.checkpoints[-1 if step is None else self.steps.index(step)]

    def subject(self, step: int | None = None, *, device: str = "auto") -> "Subject":
        """Load the checkpoint at `step`, by default the last."""
        checkpoint = self.checkpoint(step)
        from mechground.models.load import load_model

        scenes = self.scenes()
        features = scenes.features if scenes else None
        return load_model(
            checkpoint.path, checkpoint.tokenizer_folder(), device, self.held_out(), features
        )


def _step_of(folder: Path) -> int | None:
    match = _NUMBERED.fullmatch(folder.name)
    return int(match[1]) if match and folder.is_dir() else None


def _numbered(folder: Path) -> list[Checkpoint]:
    found = [Checkpoint(s, p) for p in sorted(folder.glob("*")) if (s := _step_of(p)) is not None]
    by_step = {checkpoint.step: checkpoint for checkpoint in found}
    for checkpoint in found:
        if (other := by_step[checkpoint.step]) != checkpoint:
            raise MechgroundError(f"{checkpoint.path} and {other.path} name one step. Move one.")
    return [by_step[step] for step in sorted(by_step)]


def open_run(path: StrPath) -> Run:
    """Open a run folder, one checkpoint, or a folder of `checkpoint-N` folders. Loads no model."""
    path = Path(path)
    if not path.is_dir():
        raise MechgroundError(f"{path}: no such folder. Give a run folder or a checkpoint.")
    real = path.resolve()
    checkpoints = _numbered(path / layout.CHECKPOINTS) or _numbered(path)
    if not checkpoints and (path / "config.json").is_file():
        step = _step_of(real)
        checkpoints = [
            Checkpoint(Checkpoint(0, path).record().get("step", 0) if step is None else step, path)
        ]
    # A checkpoint, or the folder of them, that still lies in its run gets that run's context.
    owners = [path] + [p.parent for p in (real, real.parent) if p.name == layout.CHECKPOINTS]
    folder = next((owner for owner in owners if (owner / layout.MANIFEST).is_file()), None)
    if not checkpoints and folder is None:
        raise MechgroundError(
            f"{path} holds no checkpoint: no {layout.MANIFEST}, config.json or checkpoint-N "
            "folder. Give the folder that `mechground train --out` wrote."
        )
    return Run(path, tuple(checkpoints), folder, read_run_manifest(folder) if folder else {})
