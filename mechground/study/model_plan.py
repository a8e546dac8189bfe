"""The grids of a study file that name pretrained models."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from mechground.core.errors import MechgroundError
from mechground.pipeline.request import Request
from mechground.probes.catalogue import select_probes
from mechground.series.settings import ProbeSettings
from mechground.stimuli.loading import BUILT_IN as BUILT_IN_STIMULI
from mechground.stimuli.reference_frames import read_reference_frames, reference_name
from mechground.study.keys import Paths, StudyTable, Word, Words, beside


class ModelGrid(StudyTable):
    model: Paths  # hub names, or folders beside the study file
    name: Word = ""  # added to each model's own
    set: dict[str, Any] = Field({})
    probes: Words | None = None
    condition: str | None = None
    reference_frames: str | None = None
    chat: bool = False


class ModelCell(NamedTuple):
    model: str
    label: str
    request: Request


def _request(grid: ModelGrid, folder: Path) -> Request:
    overrides = dict(grid.set)
    stimuli = str(overrides.pop("stimuli", "")) or None
    if stimuli and stimuli.lower() not in BUILT_IN_STIMULI and not reference_name(stimuli):
        stimuli = str((folder / stimuli).resolve())
    if frames := grid.reference_frames and str((folder / grid.reference_frames).resolve()):
        read_reference_frames(Path(frames))
    select_probes(grid.probes, [])
    overrides |= {f"probes.{key}": value for key, value in overrides.pop("probes", {}).items()}
    request = Request(
        stimuli=stimuli,
        probes=grid.probes,
        condition=grid.condition,
        reference_frames=frames or None,
        chat=grid.chat,
        overrides=overrides,
    )
    request.settings_from(ProbeSettings())  # so that a wrong key is refused before any work
    return request


def model_cells(grids: Sequence[ModelGrid], folder: Path) -> list[ModelCell]:
    cells = [
        ModelCell(beside(model, folder), f"{Path(model).name} {grid.name}".strip(), request)
        for grid in grids
        for request in [_request(grid, folder)]
        for model in dict.fromkeys(grid.model)
    ]
    names = [re.sub(r"[^\w.-]+", "_", cell.label).lower() for cell in cells]
    for cell in (cell for cell, name in zip(cells, names, strict=True) if names.count(name) > 1):
        raise MechgroundError(
            f"two models are both called {cell.label}. Put one in a grid with a `name`."
        )
    return cells
