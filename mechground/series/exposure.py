"""What a run's training showed its model, from whichever records the run has."""

from typing import Any

import pandas as pd

from mechground.corpus.tokens import word_token
from mechground.models.exposure import Exposure
from mechground.series.speakers import USUAL_SPEAKERS, prompt_speakers


def unseen_tokens(counts: pd.DataFrame) -> list[str]:
    """A test word has its tokens in the vocabulary, whether or not the training text has it."""
    return [
        *(word_token(word, "ENV") for word in counts["word"][counts["env_count"] == 0]),
        *(word_token(word, "LAN") for word in counts["word"][counts["lan_count"] == 0]),
    ]


def recorded_exposure(record: dict[str, Any]) -> Exposure:
    """From `speakers`, `common_speakers` and `unseen`, any of which may be missing."""
    common = record.get("common_speakers")
    speakers = record.get("speakers") or (prompt_speakers(common) if common else USUAL_SPEAKERS)
    unusual = None if tuple(speakers) == USUAL_SPEAKERS else (speakers[0], speakers[1])
    return Exposure(unusual, common, frozenset(record.get("unseen") or ()))
