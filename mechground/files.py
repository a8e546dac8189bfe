"""Reading text as people save it, and writing files so that a crash never leaves half of one."""

import codecs
import hashlib
import io
import json
import math
import os
import shutil
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mechground.errors import MechgroundError

StrPath = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("mechground-1252", _as_windows_1252)


def as_text(stream: IO[bytes]) -> io.TextIOWrapper:
    """UTF-8, -16 or -32 with any line ends. Bytes that are not UTF-8 are read as Windows-1252."""
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, errors="mechground-1252")


def read_text(path: Path, limit_mb: int) -> str:
    """The whole of a user's text file."""
    if not path.is_file():
        raise MechgroundError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > limit_mb * 2**20:
        raise MechgroundError(f"{path}: larger than the limit of {limit_mb} MB. Split it.")
    with as_text(path.open("rb")) as text:
        return text.read()


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object that a program wrote."""
    try:
        content = json.loads(read_text(path, limit_mb=512))
    except (ValueError, RecursionError) as error:
        raise MechgroundError(f"{path}: damaged JSON ({error}). Restore the file.") from None
    if not isinstance(content, dict):
        raise MechgroundError(f"{path}: expected a JSON object. Restore the file.")
    return content


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, limit_mb=1).rstrip("\x1a"))
    except (ValueError, RecursionError) as error:
        raise MechgroundError(f"{path}: not valid TOML: {error}.") from None


def read_manifest(path: Path, newest_format: int, keys: tuple[str, ...]) -> dict[str, Any]:
    """A JSON object of ours, with a format version that this release knows."""
    manifest = read_json(path)
    version = manifest.get("format")
    if isinstance(version, int) and version > newest_format:
        raise MechgroundError(
            f"{path}: format {version} is newer than this release reads ({newest_format}). "
            "Upgrade mechground."
        )
    for key in ("format", *keys):
        if key not in manifest:
            raise MechgroundError(f"{path}: the key {key!r} is missing. Restore the file.")
    return manifest


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder; it takes `path`'s place once complete."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}")
    scratch.mkdir()
    try:
        new = scratch / "new"
        yield new
        for file in (new, *new.rglob("*")):
            if file.is_file():
                _flush(file)
        if new.is_dir() and path.is_dir():
            path.rename(scratch / "old")
        new.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_bytes(path: Path, content: bytes) -> None:
    if path.is_dir():
        raise MechgroundError(f"{path} is a folder. Name a file to write.")
    with atomic(path) as new:
        new.write_bytes(content)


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


def require_free_or_ours(folder: Path, marker: str, what: str) -> None:
    """Refuse to write into a folder that holds something other than our own earlier output."""
    if not folder.exists() or (folder / marker).is_file():
        return
    if not folder.is_dir() or any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise MechgroundError(f"{folder} exists and is not {what}. Choose a new or empty folder.")


def digest(*parts: Any) -> str:
    """A short hash of JSON-like values, arrays, and the contents of any `Path` among them."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        elif hasattr(part, "tobytes"):
            total.update(part.tobytes())
        else:
            total.update(json.dumps(part, sort_keys=True).encode())
    return total.hexdigest()[:20]
