"""A renderer turns one kind of stimuli into contrasts for one kind of model."""

from typing import Any

from mechground.models.subject import Subject
from mechground.stimuli.contrasts import Contrast
from mechground.stimuli.renderers import chat, pairs, pictures, prose, tagged
from mechground.stimuli.renderers.flaws import LeftOut, without_repeats

# Each has `accepts(subject, stimuli)` and `render(subject, stimuli, foils, seed, left_out)`. The
# first that accepts is used.
RENDERERS = (pairs, chat, pictures, tagged, prose)


def _rendered(
    subject: Subject, stimuli: Any, foils: int, seed: int
) -> tuple[list[Contrast], LeftOut]:
    renderer, left_out = next(r for r in RENDERERS if r.accepts(subject, stimuli)), LeftOut()
    built = without_repeats(renderer.render(subject, stimuli, foils, seed, left_out), left_out)
    kept, limit = [], subject.max_tokens
    for contrast in built:
        if limit and any(len(e.fed) > limit for e in (contrast.match, *contrast.mismatches)):
            left_out.add("prompt", f"longer than the model's {limit} tokens", contrast.place)
        else:
            kept.append(contrast)
    if not kept:
        raise left_out.refusal("no prompt remains")
    return kept, left_out


def render(subject: Subject, stimuli: Any, foils: int = 1, seed: int = 0) -> list[Contrast]:
    """Each contrast has a sample of `foils` mismatches. Flawed items are left out, with a note."""
    contrasts, left_out = subject.remembered(
        ("contrasts", id(stimuli), foils, seed), lambda: _rendered(subject, stimuli, foils, seed)
    )
    left_out.announce()
    return list(contrasts)
