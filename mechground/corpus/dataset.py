"""The dataset folder: every token of a corpus, memory-mapped, with whole episodes held out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.core.hashing import digest
from mechground.core.text import checked, read_json, read_manifest
from mechground.corpus.images import FEATURES
from mechground.corpus.kinds import Kind
from mechground.corpus.tokens import SPECIAL_TOKENS, stream_of

FORMAT = 1
MANIFEST = "dataset.json"
ORDINARY_WORDS = "ordinary_words.json"
EPISODE = np.dtype([("start", "<i8"), ("stop", "<i8"), ("held_out", "?"), ("image", "<i8")])


@dataclass(frozen=True)
class Dataset:
    """An open dataset folder."""

    path: Path
    manifest: dict[str, Any]
    vocabulary: list[str] = field(repr=False)
    tokens: NDArray[np.int32] = field(repr=False)  # indices into `vocabulary`
    episodes: NDArray[np.void] = field(repr=False)  # EPISODE; `image` is a row of `features`
    features: NDArray[np.float16] | None = field(repr=False)  # image, patch, width

    def split(self, held_out: bool) -> list[NDArray[np.int32]]:
        """Return the tokens of each training episode, or of each held-out one."""
        chosen = self.episodes[self.episodes["held_out"] == held_out]
        return [self.tokens[start:stop] for start, stop in chosen[["start", "stop"]].tolist()]

    def images(self, held_out: bool) -> NDArray[np.int64]:
        return self.episodes["image"][self.episodes["held_out"] == held_out]

    def ordinary_words(self) -> list[str]:
        """Return the words that are known not to be names. An older dataset records none."""
        file = self.path / ORDINARY_WORDS
        return checked(list[str], read_json(file).get("words"), file) if file.is_file() else []


def content_hash(folder: Path, features: str | None) -> str:
    """Hash a dataset. `features` is a file name, itself a hash of the pictures and encoder."""
    files = [folder / name for name in ("tokens.bin", "episodes.npy", "vocabulary.json")]
    return digest(*files, *([features] if features else []))


def count_tokens(vocabulary: Sequence[str], ids: NDArray[np.integer]) -> NDArray[np.int64]:
    counts = np.zeros(len(vocabulary), np.int64)
    for piece in np.array_split(ids.ravel(), ids.size // 2**22 + 1):  # bincount copies its input
        counts += np.bincount(piece[piece >= 0], minlength=len(vocabulary))
    return counts


def count_speakers(vocabulary: Sequence[str], ids: NDArray[np.integer]) -> dict[str, int]:
    """Count each speaker's segments among these token ids. The commonest speaker comes first."""
    counts = count_tokens(vocabulary, ids)
    found = ((vocabulary[i], int(counts[i])) for i in np.argsort(-counts, kind="stable"))
    return {t[1:-1]: n for t, n in found if n and not stream_of(t) and t not in SPECIAL_TOKENS}


def dataset_kind(path: StrPath) -> str:
    """Read only the dataset's kind, so that a faulty recipe is refused before data is read."""
    file = Path(path, MANIFEST)
    if not file.is_file():
        return "transcripts"
    return checked(Kind, read_manifest(file, FORMAT, ("kind",))["kind"], file)


def open_dataset(path: StrPath) -> Dataset:
    path = Path(path)
    if not (path / MANIFEST).is_file():
        raise MechgroundError(
            f"{path} is not a dataset: it has no {MANIFEST}. Make one with `mechground prepare`."
        )
    manifest = read_manifest(path / MANIFEST, FORMAT, ("hash", "kind", "synthetic"))
    name = manifest.get("features")
    try:
        if content_hash(path, name) != manifest["hash"]:
            raise ValueError
        features = np.load(path / FEATURES / name, "r") if name else None
    except (ValueError, EOFError, FileNotFoundError):
        raise MechgroundError(
            f"{path} is damaged or was edited. Run `mechground prepare` again."
        ) from None
    vocabulary = read_json(path / "vocabulary.json")["tokens"]
    tokens = np.asarray(np.memmap(path / "tokens.bin", dtype="<i4", mode="r"))
    if "speakers" not in manifest:  # earlier datasets did not record them
        manifest["speakers"] = count_speakers(vocabulary, tokens)
    return Dataset(path, manifest, vocabulary, tokens, np.load(path / "episodes.npy"), features)


def stream_mask(vocabulary: list[str], stream: str | None) -> NDArray[np.bool_]:
    """Mark the token ids of `stream`, or with None those of speakers and special tokens."""
    return np.array([stream_of(token) == stream for token in vocabulary])
