"""Reading text, JSON and TOML as people save them."""

import io
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mechground.core.errors import MechgroundError
from mechground.core.validation import explained

MAX_LINE_MB = 16
# An older encoding can only be guessed, and a wrong guess spells other words without any error.
NOT_UNICODE = "the encoding is not UTF-8 here. Save the file as UTF-8"

_UNDECODED = re.compile("[\udc80-\udcff]")


def as_text(stream: IO[bytes]) -> IO[str]:
    """Decode UTF-8, -16 or -32 with any line ends. `is_undecoded` finds bytes that are not."""
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, errors="surrogateescape")


def is_undecoded(line: str) -> bool:
    return not line.isascii() and bool(_UNDECODED.search(line))


def read_lines(text: IO[str]) -> Iterator[str]:
    """Yield the lines of a file of any size. A line that is over MAX_LINE_MB is cut there."""
    limit = MAX_LINE_MB * 2**20
    while line := text.readline(limit):
        yield line.removesuffix("\n")
        while len(line) == limit and not line.endswith("\n"):
            line = text.readline(limit)


def first_undecoded_line(text: str) -> int | None:
    found = _UNDECODED.search(text)
    return text.count("\n", 0, found.start()) + 1 if found else None


def require_small_file(path: Path, limit_mb: int) -> None:
    if not path.is_file():
        raise MechgroundError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > limit_mb * 2**20:
        raise MechgroundError(f"{path}: larger than the limit of {limit_mb} MB. Split it.")


def read_text(path: Path, limit_mb: int) -> str:
    """Read the whole of a user's text file."""
    require_small_file(path, limit_mb)
    try:
        with path.open("rb") as stream, as_text(stream) as file:
            text = file.read()
    except UnicodeError:  # UTF-16 or -32 that is cut short, or no text at all
        raise MechgroundError(f"{path}: {NOT_UNICODE}.") from None
    if line := first_undecoded_line(text):
        raise MechgroundError(f"{path}, line {line}: {NOT_UNICODE}.")
    return text


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object that a program wrote."""
    try:
        content = json.loads(read_text(path, limit_mb=512))
    except (ValueError, RecursionError) as error:
        raise MechgroundError(f"{path}: damaged JSON ({error}). Restore the file.") from None
    if not isinstance(content, dict):
        raise MechgroundError(f"{path}: expected a JSON object. Restore the file.")
    return content


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, limit_mb=1).rstrip("\x1a")
    try:
        table = tomllib.loads(text)
        if re.search(r"(?<!\\)\\u0000", json.dumps(table, default=str)):
            raise ValueError("no name or path can hold the character \\u0000")
    except (ValueError, RecursionError) as error:
        # In "C:\Users", the backslash starts an escape.
        hint = " Put a path with backslashes in 'single quotes'." if "\\" in text else ""
        raise MechgroundError(f"{path}: not valid TOML: {error}.{hint}") from None
    return table


def checked(shape: Any, content: Any, path: Path) -> Any:
    """Validate the content of one of our files as the type `shape`, as it may be edited."""
    from pydantic import TypeAdapter  # slow to import

    with explained(f"{path} is damaged", "Restore the file."):
        return TypeAdapter(shape).validate_json(json.dumps(content), strict=True)


def read_manifest(path: Path, newest_format: int, keys: tuple[str, ...]) -> dict[str, Any]:
    """Read one of our JSON objects, whose format version this release must know."""
    manifest = read_json(path)
    version = manifest.get("format")
    if "format" in manifest and checked(int, version, path) > newest_format:
        raise MechgroundError(
            f"{path}: format {version} is newer than this release reads ({newest_format}). "
            "Upgrade mechground."
        )
    for key in ("format", *keys):
        if key not in manifest:
            raise MechgroundError(f"{path}: the key {key!r} is missing. Restore the file.")
    return manifest
