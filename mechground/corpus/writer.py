"""Append episodes to a dataset's token file, and decide which are held out."""

import hashlib
from array import array
from collections import Counter, defaultdict
from itertools import count
from typing import IO

import numpy as np
from numpy.typing import NDArray

from mechground.corpus.dataset import EPISODE
from mechground.corpus.episodes import Episode
from mechground.corpus.tokens import SPECIAL_TOKENS, speaker_token, word_token


class EpisodeWriter:
    """Numbers tokens in the order in which they first appear."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        number = count(len(SPECIAL_TOKENS)).__next__
        self._ids = {kind: defaultdict[str, int](number) for kind in ("ENV", "LAN", "speaker")}
        self.totals = dict.fromkeys(self._ids, 0)
        self.notes: list[str] = []
        self.speakers: Counter[str] = Counter()  # their segments
        self._lengths, self._images, self._fingerprints = array("q"), array("q"), array("Q")

    def __len__(self) -> int:
        return len(self._lengths)

    def add(self, episode: Episode, image_row: int | None) -> None:
        ids: list[int] = []
        for speaker, stream, words, _ in episode.segments:
            ids.append(self._ids["speaker"][speaker])
            ids.extend(map(self._ids[stream].__getitem__, words))
            self.totals[stream] += len(words)
        self.totals["speaker"] += len(episode.segments)
        self.speakers.update(segment.speaker for segment in episode.segments)
        content = np.array(ids, dtype="<i4").tobytes()
        self._file.write(content)
        self._lengths.append(len(ids))
        self._images.append(-1 if image_row is None else image_row)
        picture = episode.image if image_row is None else image_row
        identity = content if picture is None else str(picture).encode()
        self._fingerprints.append(int.from_bytes(hashlib.sha256(identity).digest()[:8]))

    def vocabulary(self) -> list[str]:
        tokens = dict(enumerate(SPECIAL_TOKENS))
        tokens |= {i: speaker_token(code) for code, i in self._ids["speaker"].items()}
        tokens |= {i: word_token(word, "ENV") for word, i in self._ids["ENV"].items()}
        tokens |= {i: word_token(word, "LAN") for word, i in self._ids["LAN"].items()}
        return [tokens[i] for i in range(len(tokens))]

    def episodes(self, validation: float) -> NDArray[np.void]:
        """Hold episodes out by a hash of their picture or tokens, so copies stay together."""
        distinct = np.unique(self._fingerprints)
        if copies := len(self) - len(distinct):
            self.notes.append(
                f"Episodes that repeat an earlier one or its picture: {copies:,}. Copies stay on "
                "one side of the split."
            )
        held = min(max(round(validation * len(distinct)), int(validation > 0)), len(distinct) - 1)
        if validation and not held:
            self.notes.append("There is only one distinct episode, so nothing is held out.")
        table = np.zeros(len(self), EPISODE)
        table["stop"] = np.cumsum(self._lengths)
        table["start"] = table["stop"] - self._lengths
        table["held_out"] = np.isin(self._fingerprints, distinct[:held])
        table["image"] = self._images
        return table
