"""A model on the Hugging Face hub, and its revisions."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils import tqdm

from mechground.core.errors import MechgroundError
from mechground.core.progress import listing
from mechground.models.files import ModelFiles, locate
from mechground.models.hub_errors import MissingRevision, explained
from mechground.series.base import Series, in_order
from mechground.series.checkpoint import Checkpoint

MAX_REVISIONS = 2000

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]


class _Silent(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def _step(revision: str, alone: bool) -> int:
    """The number after `step`, as in stage1-step1000-tokens4B, or else the only one in the name."""
    numbers = re.findall(r"(?i)step[_-]?(\d+)", revision) or re.findall(r"\d+", revision)
    if len(numbers) == 1:
        return int(numbers[0])
    if alone:
        return 0
    raise MechgroundError(
        f"The revision {revision!r} does not tell its step. Give names such as step1000."
    )


def _download(files: ModelFiles) -> Path:
    with explained(files.name):
        folder = Path(
            snapshot_download(
                files.name,
                revision=files.commit,
                allow_patterns=_SMALL_FILES,
                ignore_patterns="*/*",
                tqdm_class=_Silent,
            )
        )
    if not any(folder.glob("*.safetensors")):
        from mechground.models.load import causal_config

        causal_config(files)  # a model of the wrong kind is refused before its weights come
    files.weights()
    return folder


def open_hub(name: str, revisions: Sequence[str] = ()) -> Series:
    """Each checkpoint is downloaded when it is first needed."""
    if len(revisions) > MAX_REVISIONS:
        raise MechgroundError(f"Give at most {MAX_REVISIONS:,} revisions.")
    wanted = dict.fromkeys(revisions or ["main"])
    steps = {revision: _step(revision, alone=len(wanted) == 1) for revision in wanted}
    found, missing = [], []
    for revision, step in steps.items():
        try:
            files = locate(name, revision)
        except MissingRevision:
            missing.append(revision)
        else:
            label = f"{name} at {revision}" if revisions else name
            found.append(Checkpoint(step, label, partial(_download, files)))
    absent = f"{name} has no revision {listing(missing, 200)}."
    if not found:
        raise MechgroundError(f"{absent} Its page on the hub lists them.")
    return Series(label=name, checkpoints=in_order(found), notes=(absent,) * bool(missing))
