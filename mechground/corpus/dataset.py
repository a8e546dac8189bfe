"""The dataset folder: every token of a corpus, memory-mapped, with whole transcripts held out."""

import csv
import hashlib
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from mechground.corpus.chat_markup import DEFAULT_ENV_SOURCES
from mechground.corpus.episodes import Episode, Skipped
from mechground.corpus.sources import Sources, nothing_usable, read_sources
from mechground.corpus.tokens import SPECIAL_TOKENS, speaker_token, stream_of, word_token
from mechground.errors import MechgroundError
from mechground.files import (
    StrPath,
    atomic,
    digest,
    read_json,
    read_manifest,
    require_free_or_ours,
    write_json,
)
from mechground.progress import log
from mechground.spreadsheets import as_inert_text

FORMAT = 1
MANIFEST = "dataset.json"
_FILES = (MANIFEST, "tokens.bin", "episodes.npy", "vocabulary.json", "skipped.csv")
_EPISODE = np.dtype([("start", "<i8"), ("stop", "<i8"), ("held_out", "?")])


@dataclass(frozen=True)
class Dataset:
    """An open dataset folder."""

    path: Path
    manifest: dict[str, Any]
    vocabulary: list[str] = field(repr=False)
    tokens: NDArray[np.int32] = field(repr=False)  # indices into `vocabulary`
    episodes: NDArray[np.void] = field(repr=False)  # start, stop, held_out

    def split(self, held_out: bool) -> list[NDArray[np.int32]]:
        """The tokens of each training episode, or of each held-out one."""
        chosen = self.episodes[self.episodes["held_out"] == held_out]
        return [self.tokens[start:stop] for start, stop, _ in chosen.tolist()]


@dataclass(frozen=True)
class Prepared:
    """What `prepare` read, wrote and skipped. `str()` gives the summary that the command prints."""

    path: Path
    files: int
    episodes: int
    held_out_episodes: int
    env_tokens: int
    lan_tokens: int
    speaker_tokens: int
    synthetic: bool
    skipped: tuple[Skipped, ...] = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(
            [
                f"dataset         {self.path}{' (synthetic)' if self.synthetic else ''}",
                f"files read      {self.files:,}",
                f"episodes        {self.episodes:,} ({self.held_out_episodes:,} held out)",
                f"LAN tokens      {self.lan_tokens:,}",
                f"ENV tokens      {self.env_tokens:,}",
                f"speaker tokens  {self.speaker_tokens:,}",
                f"skipped         {len(self.skipped):,}",
            ]
        )


class _TokenWriter:
    """Appends episodes to the token file, numbering tokens in the order in which they appear."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        number = count(len(SPECIAL_TOKENS)).__next__
        self._ids = {kind: defaultdict[str, int](number) for kind in ("ENV", "LAN", "speaker")}
        self.totals = dict.fromkeys(self._ids, 0)
        self.lengths = array("q")
        self.fingerprints = array("Q")

    def add(self, episode: Episode) -> None:
        ids: list[int] = []
        for speaker, stream, words in episode.segments:
            ids.append(self._ids["speaker"][speaker])
            ids.extend(map(self._ids[stream].__getitem__, words))
            self.totals[stream] += len(words)
        self.totals["speaker"] += len(episode.segments)
        content = np.array(ids, dtype="<i4").tobytes()
        self._file.write(content)
        self.lengths.append(len(ids))
        self.fingerprints.append(int.from_bytes(hashlib.sha256(content).digest()[:8]))

    def vocabulary(self) -> list[str]:
        tokens = dict(enumerate(SPECIAL_TOKENS))
        tokens |= {i: speaker_token(code) for code, i in self._ids["speaker"].items()}
        tokens |= {i: word_token(word, "ENV") for word, i in self._ids["ENV"].items()}
        tokens |= {i: word_token(word, "LAN") for word, i in self._ids["LAN"].items()}
        return [tokens[i] for i in range(len(tokens))]


def _episode_table(writer: _TokenWriter, validation: float) -> NDArray[np.void]:
    """Episodes are held out by a hash of their tokens, so copies never straddle the split."""
    distinct = np.unique(writer.fingerprints)
    if copies := len(writer.lengths) - len(distinct):
        log.warning(
            "%d episodes repeat an earlier one; copies stay on one side of the split", copies
        )
    held = min(max(round(validation * len(distinct)), int(validation > 0)), len(distinct) - 1)
    if validation and not held:
        log.warning("only one distinct episode, so nothing is held out for validation")
    table = np.zeros(len(writer.lengths), _EPISODE)
    table["stop"] = np.cumsum(writer.lengths)
    table["start"] = table["stop"] - writer.lengths
    table["held_out"] = np.isin(writer.fingerprints, distinct[:held])
    return table


def _require_both_streams(totals: dict[str, int], skipped: list[Skipped]) -> None:
    if not totals["speaker"]:
        raise nothing_usable(skipped)
    if not totals["ENV"]:
        raise MechgroundError(
            "The source has no ENV text, so there is nothing to ground words in. Use transcripts "
            'with %act, %sit or %gpx tiers, or JSONL turns with "env".'
        )
    if not totals["LAN"]:
        raise MechgroundError("The source has no speech (LAN text), so there is no word to ground.")


def _write_skipped(path: Path, skipped: Iterable[Skipped]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows([Skipped._fields, *(map(as_inert_text, s) for s in skipped)])


def prepare(
    sources: Sources, out: StrPath, *, env: Collection[str] | None = None, validation: float = 0.05
) -> Prepared:
    """Read CHAT or JSONL files, folders and zips, and write a dataset to `out`.

    `env` names the CHAT sources of ENV text; `validation` is the share of episodes held out.
    An earlier dataset at `out` is replaced once the new one is complete.
    """
    out = Path(out)
    if not 0 <= validation < 1:
        raise MechgroundError(f"validation is {validation}; give a share from 0 to below 1.")
    require_free_or_ours(out, MANIFEST, "a dataset")
    if others := sorted({p.name for p in out.glob("*")} - {*_FILES, ".DS_Store"}):
        raise MechgroundError(f"{out} also holds {others[0]}, which would be lost. Move it first.")
    skipped: list[Skipped] = []
    files: set[int] = set()
    synthetic = False
    with atomic(out) as folder:
        folder.mkdir()
        with (folder / "tokens.bin").open("wb") as file:
            writer = _TokenWriter(file)
            for number, item in read_sources(sources, env):
                if isinstance(item, Skipped):
                    skipped.append(item)
                    continue
                files.add(number)
                synthetic |= item.synthetic
                if item.segments:
                    writer.add(item)
        _require_both_streams(writer.totals, skipped)
        episodes = _episode_table(writer, validation)
        np.save(folder / "episodes.npy", episodes)
        write_json(folder / "vocabulary.json", {"tokens": writer.vocabulary()})
        _write_skipped(folder / "skipped.csv", skipped)
        counts = {
            "files": len(files),
            "episodes": len(episodes),
            "held_out_episodes": int(episodes["held_out"].sum()),
            "env_tokens": writer.totals["ENV"],
            "lan_tokens": writer.totals["LAN"],
            "speaker_tokens": writer.totals["speaker"],
        }
        manifest = {
            "format": FORMAT,
            "kind": "transcripts",
            "hash": _content_hash(folder),
            "synthetic": synthetic,
            "env_sources": sorted(DEFAULT_ENV_SOURCES if env is None else env),
        }
        write_json(folder / MANIFEST, manifest | counts)
    for skip in skipped:
        log.warning("skipped %s", skip)
    return Prepared(out, synthetic=synthetic, skipped=tuple(skipped), **counts)


def _content_hash(folder: Path) -> str:
    return digest(folder / "tokens.bin", folder / "episodes.npy", folder / "vocabulary.json")


def open_dataset(path: StrPath) -> Dataset:
    path = Path(path)
    if not (path / MANIFEST).is_file():
        raise MechgroundError(
            f"{path} is not a dataset: it has no {MANIFEST}. Make one with `mechground prepare`."
        )
    manifest = read_manifest(path / MANIFEST, FORMAT, ("hash", "kind", "synthetic"))
    if _content_hash(path) != manifest["hash"]:
        raise MechgroundError(f"{path} is damaged or was edited. Run `mechground prepare` again.")
    return Dataset(
        path,
        manifest,
        read_json(path / "vocabulary.json")["tokens"],
        np.asarray(np.memmap(path / "tokens.bin", dtype="<i4", mode="r")),
        np.load(path / "episodes.npy"),
    )


def stream_mask(vocabulary: list[str], stream: str | None) -> NDArray[np.bool_]:
    """Which token ids belong to `stream`; with None, the speakers and special tokens."""
    return np.array([stream_of(token) == stream for token in vocabulary])
