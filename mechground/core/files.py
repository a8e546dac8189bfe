"""Writing files so that a crash never leaves half of one."""

import io
import json
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from mechground.core.errors import MechgroundError

StrPath = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"
_ABANDONED_SECONDS = 3600


def flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def as_os_errors(path: Path) -> Iterator[None]:
    """safetensors and tokenizers report a failed write in errors of their own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or not (code := re.search(r"os error (\d+)", str(error))):
            raise
        raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder; it takes `path`'s place once complete."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}")
    scratch.mkdir()
    try:
        new = scratch / "new"
        with as_os_errors(path):
            yield new
        for file in (new, *new.rglob("*")):
            if file.is_file():
                flush(file)
        if new.is_dir() and path.is_dir():
            path.rename(scratch / "old")
        new.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def clear_partials(folder: Path, others_write: bool = False) -> None:
    """Remove what killed writers left. Where `others_write`, a recent one may still be in use."""
    for partial in folder.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            if not others_write or time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(partial) if partial.is_dir() else partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    if path.is_dir():
        raise MechgroundError(f"{path} is a folder. Name a file to write.")
    with atomic(path) as new:
        new.write_bytes(content)


def write_array(path: Path, array: Any) -> None:
    """Through memory, because NumPy can miss that its own write to a file has failed."""
    content = io.BytesIO()
    np.save(content, array)
    write_bytes(path, content.getvalue())


def plain(value: Any) -> Any:
    """Arrays and tables' cells as values that JSON can hold, with null for what is undefined."""
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return None if type(value).__name__ == "NAType" else value  # pandas is slow to import


def write_json(path: Path, content: Any) -> None:
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
    write_bytes(path, (text + "\n").encode())
