"""Reading text, JSON and TOML as people save them."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from bs4 import UnicodeDammit

from mechground.core.errors import MechgroundError
from mechground.core.progress import log
from mechground.core.validation import explained

MAX_LINE_MB = 16
LOOKALIKES = "a no-break space or a separate accent is not tokenised like the usual one"

_BLOCK_BYTES = 2**20


def decoded(data: bytes, name: object = None) -> str:
    """UTF-8, -16 or -32, or else Windows-1252, of which a file with a `name` is warned."""
    if not data.strip(b"\xef\xbb\xbf\xff\xfe"):  # the library takes no text for a failure
        return ""
    # JSON's rule says UTF-8, unless NULs show UTF-16 or -32 with no byte-order mark.
    # Latin-1 takes any bytes, which spares a binary file the library's slow guessing.
    legacy = ["windows-1252", "latin-1"]
    result = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), *legacy])
    if name and result.original_encoding in legacy:
        log.warning("%s is read as Windows-1252. If letters look wrong, save it as UTF-8.", name)
    return (result.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")


def read_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """The lines of a file of any size. One that is over MAX_LINE_MB is cut there."""
    limit = MAX_LINE_MB * 2**20
    while block := stream.read(_BLOCK_BYTES):
        wide = b"\0" in block[:6]  # in UTF-16 and -32, the byte of a line end can be half a letter
        rest = stream.read() if wide else stream.readline(limit)
        yield from decoded(block + rest, name).removesuffix("\n").split("\n")
        while len(rest) == limit and not rest.endswith(b"\n"):
            rest = stream.readline(limit)


def read_text(path: Path, limit_mb: int) -> str:
    """The whole of a user's text file."""
    if not path.is_file():
        raise MechgroundError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > limit_mb * 2**20:
        raise MechgroundError(f"{path}: larger than the limit of {limit_mb} MB. Split it.")
    return decoded(path.read_bytes(), path)


def has_lookalikes(text: str) -> bool:
    """No-break spaces and accents stored apart look as usual, but are tokenised differently."""
    return "\u00a0" in text or not unicodedata.is_normalized("NFC", text)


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
    text = read_text(path, limit_mb=1).rstrip("\x1a")
    try:
        table = tomllib.loads(text)
        if re.search(r"(?<!\\)\\u0000", json.dumps(table, default=str)):
            raise ValueError("no name or path can hold the character \\u0000")
    except (ValueError, RecursionError) as error:
        # In "C:\Users", the backslash starts an escape.
        hint = " Put a path with backslashes in 'single quotes'." * ("\\" in text)
        raise MechgroundError(f"{path}: not valid TOML: {error}.{hint}") from None
    return table


def checked(shape: Any, content: Any, path: Path) -> Any:
    """What a file of ours holds, as the type `shape`. Someone may have edited it."""
    from pydantic import TypeAdapter  # slow to import

    with explained(f"{path} is damaged", "Restore the file."):
        return TypeAdapter(shape).validate_json(json.dumps(content), strict=True)


def read_manifest(path: Path, newest_format: int, keys: tuple[str, ...]) -> dict[str, Any]:
    """A JSON object of ours, with a format version that this release knows."""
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
