"""Encode many pictures once, into a memory-mapped file that survives being interrupted."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mechground.core.arithmetic import full_precision
from mechground.core.damage import is_whole
from mechground.core.errors import MechgroundError
from mechground.core.files import write_array, write_json
from mechground.core.hashing import digest
from mechground.core.progress import log, progress, spelled_bytes
from mechground.core.text import read_json
from mechground.vision.encoder import Encoder

_BATCH = 16


def _content(path: Path) -> str | None:
    try:
        return digest(path)
    except OSError:
        return None  # The fault is reported when the picture is opened.


def cache_features(
    paths: Sequence[Path], encoder: Encoder, grid: int | None, folder: Path
) -> tuple[Path, dict[int, str]]:
    """The .npy file with a row for each picture, and the reason for each row that is empty.

    The file is named by a hash of the pictures, the encoder and the grid. A record beside it says
    how many rows are done, and is written only after they are on disk.
    """
    if grid is not None and (not 1 <= grid <= encoder.native_grid or encoder.native_grid % grid):
        fitting = [n for n in range(1, encoder.native_grid + 1) if encoder.native_grid % n == 0]
        raise MechgroundError(
            f"--grid {grid} does not divide this encoder's patches. Use one of {fitting}."
        )
    with progress("checking images", len(paths), "image") as bar:
        contents = []
        for path in paths:
            contents.append(_content(path))
            bar.update()
    file = folder / f"{digest(contents, encoder.fingerprint, grid)}.npy"
    record = file.with_suffix(".json")
    shape = (len(paths), grid**2, encoder.width) if grid else (len(paths), 1, encoder.whole_width)
    size = 2 * math.prod(shape)
    resuming = is_whole(record) and is_whole(file)
    state: dict[str, Any] = read_json(record) if resuming else {"done": 0, "faults": {}}
    log.info(
        "features: %s images × %d patches × %d take %s; %s are done",
        *(f"{len(paths):,}", *shape[1:], spelled_bytes(size), f"{state['done']:,}"),
    )
    folder.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(folder).free < size * (1 - state["done"] / len(paths)):
        raise MechgroundError(
            f"{folder}: too little free space. Free some, or use a smaller --grid."
        )
    if not resuming:  # An old record would say that the new file's blank rows are done.
        record.unlink(missing_ok=True)
    features = np.lib.format.open_memmap(file, "r+" if resuming else "w+", np.float16, shape)
    with progress("encoding", len(paths), "image", initial=state["done"]) as bar:
        for start in range(state["done"], len(paths), _BATCH):
            rows, crops = range(start, min(start + _BATCH, len(paths))), {}
            for row in rows:
                try:
                    crops[row] = encoder.crop(paths[row]).image
                except MechgroundError as fault:
                    state["faults"][str(row)] = str(fault)
            if crops:
                features[list(crops)] = encoder.encode(list(crops.values()), grid)
                features.flush()
            write_json(record, state | {"done": rows.stop})
            bar.update(len(rows))
    return file, {int(row): reason for row, reason in state["faults"].items()}


@torch.no_grad()
@full_precision()
def cache_noise(count: int, encoder: Encoder, folder: Path) -> Path:
    """The .npy file of whole-picture features for inputs whose every value is standard normal."""
    file = folder / f"noise-{digest(count, encoder.fingerprint)}.npy"
    if not is_whole(file):
        rng, parts = np.random.default_rng(0), []
        with progress("encoding noise", count, "image") as bar:
            for start in range(0, count, _BATCH):
                shape = (min(_BATCH, count - start), 3, encoder.side, encoder.side)
                pixels = torch.from_numpy(rng.standard_normal(shape, np.float32))
                parts.append(encoder.whole(pixels).cpu().numpy())
                bar.update(len(pixels))
        write_array(file, np.concatenate(parts))
    return file
