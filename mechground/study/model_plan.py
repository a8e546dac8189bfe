"""The grids of a study file that name pretrained models."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mechground.core.errors import MechgroundError
from mechground.pipeline.request import Request
from mechground.series.settings import ProbeSettings
from mechground.stimuli.loading import BUILT_IN as BUILT_IN_STIMULI
from mechground.stimuli.reference_frames import reference_name
from mechground.study.keys import Grid, Paths, beside, built_in_or_file


class ModelGrid(Grid):
    model: Paths  # hub names, or folders beside the study file
    chat: bool = False


class ModelCell(NamedTuple):
    model: str
    label: str
    request: Request


def _request(grid: ModelGrid, folder: Path) -> Request:
    overrides = dict(grid.set)
    stimuli = overrides.pop("stimuli", None)
    stimuli = reference_name(stimuli) or built_in_or_file(stimuli, BUILT_IN_STIMULI, folder)
    overrides |= {f"probes.{key}": value for key, value in overrides.pop("probes", {}).items()}
    request = grid.request(folder, stimuli=stimuli, overrides=overrides)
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
