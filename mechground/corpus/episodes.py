"""What every reader yields: episodes, and a record of what it could not use."""

from collections.abc import Sequence
from typing import NamedTuple

from mechground.corpus.ages import Ages
from mechground.corpus.kinds import Kind
from mechground.corpus.tokens import Stream, speaker_token, word_token


class Segment(NamedTuple):
    """A speaker followed by words of one stream."""

    speaker: str
    stream: Stream
    words: list[str]
    source: str = ""  # of ENV words in CHAT, as --env names it

    def tokens(self) -> list[str]:
        return [speaker_token(self.speaker), *(word_token(w, self.stream) for w in self.words)]


class Episode(NamedTuple):
    """One transcript, dialog or picture's captions: the unit that is held out whole."""

    segments: list[Segment]
    synthetic: bool = False
    kind: Kind = "transcripts"
    image: str | None = None  # the file name of its picture
    codes: frozenset[str] = frozenset()  # of its participants, in lower case
    roles: frozenset[tuple[str, str]] = frozenset()  # such as ("MOT", "Mother")
    ages: Ages | None = None  # of the child
    origin: tuple[str, int | None] = ("", None)  # its file, and its line if it is only one
    people: frozenset[str] = frozenset()  # the words of the names in its headers
    spellings: Sequence[str] = ()  # its spoken words as written, less the first of each utterance


class Skipped(NamedTuple):
    """A line, or with no line number a whole file, that was left out."""

    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        where = self.file if self.line is None else f"{self.file}, line {self.line}"
        return f"{where}: {self.reason}"
