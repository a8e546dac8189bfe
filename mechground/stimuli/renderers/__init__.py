"""A renderer turns one kind of stimuli into contrasts for one kind of model."""

from typing import Any

from mechground.core.errors import NotApplicable, note
from mechground.models.subject import Subject
from mechground.stimuli.contrasts import Contrast
from mechground.stimuli.renderers import chat, pairs, pictures, prose, tagged

# Each has `accepts(subject, stimuli)` and `render(subject, stimuli, foils, seed)`. The first that
# accepts is used.
RENDERERS = (pairs, chat, pictures, tagged, prose)


def render(subject: Subject, stimuli: Any, foils: int = 1, seed: int = 0) -> list[Contrast]:
    """Each contrast has a sample of `foils` mismatches. Any that is too long is left out."""
    renderer = next(r for r in RENDERERS if r.accepts(subject, stimuli))
    built = subject.remembered(
        ("contrasts", id(stimuli), foils, seed),
        lambda: list(renderer.render(subject, stimuli, foils, seed)),
    )
    limit = subject.max_tokens
    kept = [
        c for c in built if not limit or all(len(e.fed) <= limit for e in (c.match, *c.mismatches))
    ]
    if not kept:
        raise NotApplicable(f"every prompt is longer than the model's {limit} tokens")
    if too_long := len(built) - len(kept):
        note(f"Left out {too_long} prompts longer than the model's {limit} tokens.")
    return kept
