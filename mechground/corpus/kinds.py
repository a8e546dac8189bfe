"""The kinds of corpus, and who speaks in each."""

from typing import Literal

Kind = Literal["transcripts", "captions", "image-dialogs", "image-captions"]

CAPTION, QUESTION, ANSWER = "CAP", "Q", "A"

# For stimuli: the speaker of the scene, and of the utterance.
SPEAKERS: dict[str, tuple[str, str]] = {
    "transcripts": ("CHI", "CHI"),
    "captions": (CAPTION, QUESTION),
    "image-dialogs": (CAPTION, QUESTION),
    "image-captions": (CAPTION, CAPTION),
    "prose": ("CHI", "CHI"),  # for a model with no ENV tokens; never a dataset's kind
}


def has_images(kind: str) -> bool:
    return kind.startswith("image-")
