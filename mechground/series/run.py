"""Open a run folder, one checkpoint, or a folder of checkpoints from another trainer."""

import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.core.progress import log
from mechground.corpus.kinds import has_images
from mechground.series import layout
from mechground.series.base import Series, in_order
from mechground.series.checkpoint import Checkpoint
from mechground.series.fitting import fit_stimuli
from mechground.series.manifest import read_run_manifest
from mechground.stimuli import Stimuli, load_stimuli
from mechground.vision.scenes import FOLDER as SCENES
from mechground.vision.scenes import Scenes, open_scenes

_NUMBERED = re.compile(r"(?:step|checkpoint)[_-]?(\d+)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Run(Series):
    """The checkpoints at a path, with what their run folder knows about them."""

    path: Path
    folder: Path | None = field(repr=False)  # the run folder, if they came from one

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def unfinished(self) -> bool:
        return self.path == self.folder and self.steps[-1] < self.manifest["recipe"]["steps"]

    @property
    def is_whole(self) -> bool:
        return self.folder in (None, self.path)

    def _file(self, name: str) -> Path | None:
        return self.folder / name if self.folder and (self.folder / name).is_file() else None

    def scenes(self) -> Scenes | None:
        return open_scenes(self.folder / SCENES) if self.folder and has_images(self.kind) else None

    def _default_stimuli(self) -> Stimuli:
        if file := self._file(layout.STIMULI):
            return Stimuli.from_file(file, self.kind)
        if self.manifest:
            return load_stimuli(self.manifest["recipe"]["stimuli"], kind=self.kind)
        return super()._default_stimuli()

    def results_folder(self) -> Path | None:
        """Beside the checkpoints, unless they are read-only or a pretrained model's."""
        home = self.folder or self.path
        return home / layout.RESULTS if os.access(home, os.W_OK) and self.kind != "prose" else None

    def report_folder(self) -> Path:
        return self.path / layout.REPORT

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
        stimuli = super().stimuli(source, annotations=annotations)
        boxes, moved = Path(annotations) if annotations else None, str(encoder) if encoder else None
        with tempfile.TemporaryDirectory() as scratch:
            results = self.results_folder() or Path(scratch)
            return fit_stimuli(self, stimuli, boxes, moved, device, results)

    def counts(self) -> pd.DataFrame | None:
        return self._optional(layout.COUNTS, pd.read_parquet)

    def held_out(self) -> NDArray[np.int32] | None:
        return self._optional(layout.HELD_OUT, np.load)

    def _optional(self, name: str, read: Any) -> Any:
        file = self._file(name)
        try:
            return read(file) if file else None
        except (ValueError, OSError, EOFError):
            log.warning("%s is damaged; what needs it is skipped", file)
            return None


def _step_of(folder: Path) -> int | None:
    match = _NUMBERED.fullmatch(folder.name)
    return int(match[1]) if match and folder.is_dir() else None


def _numbered(folder: Path) -> tuple[Checkpoint, ...]:
    steps = {path: _step_of(path) for path in sorted(folder.glob("*"))}
    return in_order([Checkpoint.at(step, path) for path, step in steps.items() if step is not None])


def open_run(path: StrPath) -> Run:
    """Open a run folder, one checkpoint, or a folder of `checkpoint-N` folders. Loads no model."""
    path = Path(path)
    if not path.is_dir():
        raise MechgroundError(f"{path}: no such folder. Give a run folder or a checkpoint.")
    real = path.resolve()
    checkpoints = _numbered(path / layout.CHECKPOINTS) or _numbered(path)
    if not checkpoints and (path / "config.json").is_file():
        step = _step_of(real)
        step = Checkpoint.at(0, path).record().get("step", 0) if step is None else step
        checkpoints = (Checkpoint.at(step, path),)
    # A checkpoint, or the folder of them, that still lies in its run gets that run's context.
    owners = [path] + [p.parent for p in (real, real.parent) if p.name == layout.CHECKPOINTS]
    folder = next((owner for owner in owners if (owner / layout.MANIFEST).is_file()), None)
    if not checkpoints and folder is None:
        raise MechgroundError(
            f"{path} holds no checkpoint: no {layout.MANIFEST}, config.json or checkpoint-N "
            "folder. Give the folder that `mechground train --out` wrote."
        )
    manifest = read_run_manifest(folder) if folder else {}
    return Run(
        label=str(path), checkpoints=checkpoints, manifest=manifest, path=path, folder=folder
    )
