"""Find the transcripts in files, folders and zips, tell their kind, and hand them to a reader."""

import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.core.progress import progress
from mechground.core.text import NOT_UNICODE, as_text, first_undecoded_line, read_lines
from mechground.corpus.captions import read_json_corpus
from mechground.corpus.chat import read_chat
from mechground.corpus.episodes import Episode, Skipped
from mechground.corpus.jsonl import read_jsonl
from mechground.vision.pictures import SUFFIXES as PICTURE_SUFFIXES

MAX_CHAT_MB = 64
MAX_JSON_MB = 2048
MAX_JSONL_MB = 4096

Sources = StrPath | Iterable[StrPath]

_CHAT_START = re.compile(r"\s*(@(utf8|begin|pid|font)\b|\*\w+:\t|= = = childes/)", re.IGNORECASE)
_UTTERANCE = re.compile(r"^\*\w+:\t", re.MULTILINE)
_BABYLM_SUFFIXES = (".train", ".dev", ".test")  # each holds many transcripts, read one at a time
_HTML_START = re.compile(r"\s*<(!doctype|html|head|body|script|meta)", re.IGNORECASE)
_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, UnicodeError)


def _passed_over(parts: list[str]) -> bool:
    """Tell whether a path is hidden, or is a picture that lies beside its annotations."""
    hidden = any(part == "__MACOSX" or part.startswith(".") for part in parts if part != ".")
    return hidden or parts[-1].lower().endswith(PICTURE_SUFFIXES)


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not _passed_over([path.name]):
            yield from _files(path, seen)


def _files(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield each file once, however many links or arguments lead to it."""
    if (real := Path(os.path.realpath(path))) not in seen:
        seen.add(real)
        yield from _walk(path, seen) if path.is_dir() else [path]


def _read_file(
    name: str, size: int, opener: Callable[[], IO[bytes]], env_sources: Collection[str]
) -> Iterator[Episode | Skipped]:
    suffix = PurePosixPath(name).suffix.lower()
    try:
        with opener() as stream, as_text(stream) as text:
            head = text.read(4096)
            text.seek(0)
            is_babylm = suffix in _BABYLM_SUFFIXES and _UTTERANCE.search(head)
            is_chat = suffix == ".cha" or _CHAT_START.match(head) or is_babylm
            is_jsonl = suffix in (".jsonl", ".ndjson") or re.match(r'(?si)\s*\{.*"turns"', head)
            is_json = suffix == ".json" or re.match(r'(?s)\s*\{.*"(data|images|info)"', head)
            limit_mb = MAX_CHAT_MB if is_chat else MAX_JSONL_MB if is_jsonl else MAX_JSON_MB
            limit_mb = MAX_JSONL_MB if is_babylm else limit_mb
            if _HTML_START.match(head):
                reason = "a web page, not data. TalkBank sends one when you are not logged in: "
                yield Skipped(name, None, reason + "log in and download it again")
            elif suffix == ".zip":
                yield Skipped(name, None, "a damaged zip, or a zip inside a zip. Unpack it first")
            elif not (is_chat or is_jsonl or is_json):
                yield Skipped(name, None, "not a CHAT (.cha), JSONL, JSON or zip file")
            elif size > limit_mb * 2**20:
                yield Skipped(name, None, f"larger than the limit of {limit_mb} MB. Split it")
            elif is_chat:
                yield from read_chat(name, read_lines(text), env_sources)
            elif is_jsonl:
                yield from read_jsonl(name, read_lines(text))
            elif line := first_undecoded_line(whole := text.read()):
                yield Skipped(name, None, f"line {line}: {NOT_UNICODE}")
            else:
                yield from read_json_corpus(name, whole)
    except _UNREADABLE as error:
        yield Skipped(name, None, f"cannot be read to its end ({error})")


def _read_path(path: Path, env_sources: Collection[str]) -> Iterator[Iterator[Episode | Skipped]]:
    """Yield a reader for the file, or one for each file inside it if it is a zip."""
    try:
        if not path.is_file():
            raise OSError("not an ordinary file")
        if not zipfile.is_zipfile(path):
            yield _read_file(str(path), path.stat().st_size, lambda: path.open("rb"), env_sources)
            return
        with zipfile.ZipFile(path) as archive:
            for member in sorted(archive.infolist(), key=lambda m: m.filename.split("/")):
                if not member.is_dir() and not _passed_over(member.filename.split("/")):
                    opener = partial(archive.open, member)
                    name = f"{path}/{member.filename}"
                    yield _read_file(name, member.file_size, opener, env_sources)
    except _UNREADABLE as error:
        yield iter([Skipped(str(path), None, f"cannot be read ({error})")])


def source_paths(sources: Sources) -> list[Path]:
    given = [Path(s) for s in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    for path in given:
        if not path.exists():
            raise MechgroundError(f"{path}: no such file or folder. Check the path.")
    return given


def read_sources(
    given: list[Path], env_sources: Collection[str]
) -> Iterator[tuple[int, Episode | Skipped]]:
    """Yield every episode and every skip in a fixed order, with the number of its file."""
    seen: set[Path] = set()
    paths = [file for path in given for file in _files(path, seen)]
    number = 0
    with progress("reading", len(paths), "file") as bar:
        for path in paths:
            for reader in _read_path(path, env_sources):
                number += 1
                yield from ((number, item) for item in reader)
            bar.update()


def nothing_usable(skipped: list[Skipped]) -> MechgroundError:
    if not skipped:
        return MechgroundError(
            "Nothing usable: the source holds no words. Give CHAT, JSONL, Visual Dialog or COCO "
            "files, or a folder or zip of them."
        )
    more = f" ({len(skipped) - 1} more were skipped)" if len(skipped) > 1 else ""
    return MechgroundError(f"Nothing usable. {skipped[0]}{more}")
