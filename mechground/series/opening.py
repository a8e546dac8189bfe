"""From what a user names to a series."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.series.base import Series
from mechground.series.loaded import loaded_series
from mechground.series.run import Run, open_run

if TYPE_CHECKING:
    from mechground.models.subject import Subject


def open_model(model: "StrPath | Subject", revisions: Sequence[str] = ()) -> Series:
    """A hub name with its revisions, a folder, or a subject."""
    if isinstance(model, str | os.PathLike):
        # A name whose first part is on disk is a mistyped path, and is not sent to the hub.
        path = Path(model)
        if not path.is_absolute() and not Path(*path.parts[:1]).exists():
            from mechground.series.hub import open_hub  # the hub's client is slow to import

            return open_hub(path.as_posix(), revisions)
    if revisions:
        raise MechgroundError(
            "--revisions needs a hub name. For folders such as step1000, give the folder that "
            "holds them."
        )
    return open_series(model)


def open_series(source: "StrPath | Series | Subject") -> Series:
    """A run is opened anew, since training may have added checkpoints to it."""
    if isinstance(source, Run | str | os.PathLike):
        return open_run(source.path if isinstance(source, Run) else source)
    if isinstance(source, Series):
        return source
    from mechground.models.subject import Subject

    if not isinstance(source, Subject):
        raise MechgroundError(
            f"Cannot probe a {type(source).__name__}. Give a folder, a run, or a subject from "
            "`load_subject`."
        )
    return loaded_series(source)
