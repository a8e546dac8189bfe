"""What a model's training showed it. A prompt that rests on anything else measures nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Exposure:
    """By default, nothing is known, and so nothing is ruled out."""

    # The scene's and the utterance's speaker, if its training text hardly had the usual ones.
    speakers: tuple[str, str] | None = None
    common_speakers: Mapping[str, Sequence[str]] | None = None  # for ENV and for LAN
    unseen: frozenset[str] = frozenset()  # tokens that it has an embedding for, and never saw

    def knows_speaker(self, code: str) -> bool:
        return all(code in codes for codes in (self.common_speakers or {}).values())
