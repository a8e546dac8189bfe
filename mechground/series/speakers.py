"""Who speaks in a run's prompts. A speaker that training hardly saw would spoil every score."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from mechground.corpus.dataset import stream_mask
from mechground.corpus.kinds import SPEAKERS
from mechground.corpus.tokens import SPECIAL_TOKENS

USUAL_SPEAKERS = SPEAKERS["transcripts"]
_LEAST_SHARE = 0.01  # of a stream's segments


def common_speakers(windows: NDArray[np.int32], vocabulary: list[str]) -> dict[str, list[str]]:
    """For ENV and for LAN: the codes that these windows have often enough, the commonest first."""
    is_speaker = stream_mask(vocabulary, None) & ~np.isin(vocabulary, SPECIAL_TOKENS)
    opens = is_speaker[windows[:, :-1]]
    speakers, first_words, found = windows[:, :-1][opens], windows[:, 1:][opens], {}
    for stream in ("ENV", "LAN"):
        in_stream = stream_mask(vocabulary, stream)[first_words]
        segments = np.bincount(speakers[in_stream], minlength=len(vocabulary))
        least = min(_LEAST_SHARE * segments.sum(), segments.max())
        order = np.argsort(-segments, kind="stable")
        found[stream] = [
            vocabulary[n].strip("<>") for n in order if is_speaker[n] and segments[n] >= least
        ]
    return found


def prompt_speakers(common: Mapping[str, Sequence[str]]) -> tuple[str, str]:
    """For the scene and for the utterance: the child, or else that stream's commonest speaker."""
    scene, utterance = (
        usual if usual in common[stream] else common[stream][0]
        for stream, usual in zip(("ENV", "LAN"), USUAL_SPEAKERS, strict=True)
    )
    return scene, utterance
