"""Who speaks in a run's prompts. A speaker that training hardly saw would spoil every score."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError
from mechground.core.text import read_json
from mechground.corpus.dataset import stream_mask
from mechground.corpus.kinds import SPEAKERS
from mechground.corpus.tokens import SPECIAL_TOKENS, speaker_token
from mechground.series.base import Series
from mechground.stimuli import Stimuli

_USUAL = SPEAKERS["transcripts"]
_LEAST_SHARE = 0.01  # of a stream's segments


def prompt_speakers(windows: NDArray[np.int32], vocabulary: list[str]) -> tuple[str, str]:
    """For the scene and for the utterance: the child, unless it hardly occurs in that stream of
    these windows of transcripts. Then it is the stream's commonest speaker.
    """
    is_speaker = stream_mask(vocabulary, None) & ~np.isin(vocabulary, SPECIAL_TOKENS)
    opens = is_speaker[windows[:, :-1]]
    speakers, first_words, chosen = windows[:, :-1][opens], windows[:, 1:][opens], []
    for stream, usual in zip(("ENV", "LAN"), _USUAL, strict=True):
        in_stream = stream_mask(vocabulary, stream)[first_words]
        segments = np.bincount(speakers[in_stream], minlength=len(vocabulary))
        enough = segments[vocabulary.index(speaker_token(usual))] >= _LEAST_SHARE * segments.sum()
        chosen.append(usual if enough else vocabulary[segments.argmax()].strip("<>"))
    return chosen[0], chosen[1]


def speakers_note(speakers: Sequence[str]) -> str:
    scene, utterance = map(speaker_token, speakers)
    return (
        f"The prompts give the scene to {scene} and the utterance to {utterance}, because <CHI> "
        "hardly occurs there in the training text."
    )


def _stored_speakers(run: Series) -> Sequence[str] | None:
    """An older run has no record, and is judged by its held-out text. None if it has neither."""
    if recorded := run.manifest.get("speakers"):
        return list(recorded)
    if not run.manifest:  # a checkpoint that was taken out of its run
        return run.checkpoint().record().get("speakers") or _USUAL
    held_out = run.held_out()
    for checkpoint in reversed(run.checkpoints if held_out is not None and len(held_out) else ()):
        try:
            ids = read_json(checkpoint.path / "tokenizer.json")["model"]["vocab"]
        except MechgroundError:
            continue
        return prompt_speakers(np.asarray(held_out), sorted(ids, key=ids.get))
    return None


def with_speakers(run: Series, stimuli: Stimuli) -> Stimuli:
    """`stimuli` as the run's own speakers say them, with a note if that is not the child."""
    found = _stored_speakers(run) if run.kind == "transcripts" else _USUAL
    if all(context.own_speaker for context in stimuli.contexts):
        found = _USUAL
    speakers, notes = None, []
    if found is None:
        notes.append(
            "This run does not record its speakers, so the prompts use <CHI>. If its corpus has "
            "no such speaker, the gain is too low: run its `train` command again to record them."
        )
    elif tuple(found) != _USUAL:
        speakers = found[0], found[1]
        notes.append(speakers_note(speakers))
    contexts = tuple(replace(context, speakers=speakers) for context in stimuli.contexts)
    return replace(stimuli, contexts=contexts, notes=tuple(dict.fromkeys([*stimuli.notes, *notes])))
