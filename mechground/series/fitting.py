"""Fit stimuli to a run: its speakers, the words that it saw often enough, and its pictures."""

from dataclasses import replace
from pathlib import Path

from mechground.core.errors import MechgroundError
from mechground.core.progress import listing
from mechground.corpus.kinds import has_images
from mechground.series import layout
from mechground.series.base import Series
from mechground.series.speakers import speakers_note
from mechground.stimuli import Stimuli
from mechground.stimuli.pictured import (
    Reencoder,
    boxed_stimuli,
    with_held_out_pictures,
    with_own_pictures,
)


def _without_rare_words(run: Series, stimuli: Stimuli) -> Stimuli:
    least, counts = run.manifest.get("recipe", {}).get("min_count", 0), run.counts()
    if not least or counts is None:
        return stimuli
    rare = layout.rare_words(counts, stimuli.words, least)
    if len(stimuli.words) - len(rare) < (1 if has_images(run.kind) else 2):
        raise MechgroundError(
            f"Too few of the stimuli's words occur {least} times in both streams of {run.label}'s "
            "training text. Give other --stimuli, or train with --set min_count=0."
        )
    note = (
        f"Left out {len(rare)} words seen fewer than {least} times in a stream: "
        f"{listing(rare, 200)}."
    )
    contexts = tuple(context for context in stimuli.contexts if context.word not in rare)
    return replace(stimuli, contexts=contexts, notes=(*stimuli.notes, note)) if rare else stimuli


def _with_speakers(run: Series, stimuli: Stimuli) -> Stimuli:
    """As the run's own speakers say them, with a note if that is not the child."""
    speakers, notes = None, []
    if run.kind == "transcripts" and not all(context.own_speaker for context in stimuli.contexts):
        if speakers := run.exposure.speakers:
            notes.append(speakers_note(speakers))
        elif run.manifest and not (run.manifest.get("speakers") or run.exposure.common_speakers):
            notes.append(
                "This run does not record its speakers, so the prompts use <CHI>. If its corpus "
                "has no such speaker, the gain is too low: run its `train` command again to record "
                "them."
            )
    contexts = tuple(replace(context, speakers=speakers) for context in stimuli.contexts)
    return replace(stimuli, contexts=contexts, notes=tuple(dict.fromkeys([*stimuli.notes, *notes])))


def fit_stimuli(
    run: Series,
    stimuli: Stimuli,
    annotations: Path | None,
    encoder: str | None,
    device: str,
    results: Path,
) -> Stimuli:
    if stimuli.pictures is not None:
        return stimuli
    scenes = run.scenes()
    contexts = [
        replace(c, kind=run.kind, environment=() if scenes else c.environment)
        for c in stimuli.contexts
    ]
    stimuli = _without_rare_words(run, replace(stimuli, contexts=tuple(contexts)))
    stimuli = _with_speakers(run, stimuli)
    if scenes is None:
        return stimuli
    reencoder = Reencoder(scenes, results / "cache", encoder, device)
    if stimuli.names_own_pictures:
        pictured = with_own_pictures(stimuli, reencoder)
    else:
        pictured = with_held_out_pictures(stimuli, scenes)
    if annotations is None:
        return pictured
    boxed = boxed_stimuli(stimuli, annotations, reencoder)
    return replace(pictured, boxed=boxed, notes=(*pictured.notes, *boxed.notes))
