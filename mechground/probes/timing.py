"""A rough estimate of how long some tables will take, from one timed batch."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from mechground.core.errors import NotApplicable
from mechground.models.subject import Subject
from mechground.probes.probe import Table
from mechground.stimuli import AnyStimuli
from mechground.stimuli.renderers import render

_TIMED_TOKENS = 500


def estimate_seconds(
    subject: Subject, stimuli: AnyStimuli, tables: Iterable[Table], settings: Mapping[str, Any]
) -> float:
    """For one checkpoint, with the encoding of the pictures that rendering asks for."""
    contrasts = render(subject, stimuli, settings["foils"], settings["seed"])
    tables = list(tables)
    boxed = getattr(stimuli, "boxed", None)
    if boxed and any("boxes" in table.reads for table in tables):
        with suppress(NotApplicable):
            render(subject, boxed, settings["foils"], settings["seed"])
    encoding = subject.pictures.seconds_to_encode() if subject.pictures else 0
    prompt = sorted((contrast.match.prompt for contrast in contrasts), key=len)[len(contrasts) // 2]
    batch = [prompt] * max(1, _TIMED_TOKENS // len(prompt))
    subject.read([prompt], "resid")  # the first pass pays for reading the weights
    start = time.perf_counter()
    subject.read(batch, "resid")[-1].cpu()
    seconds = (time.perf_counter() - start) / len(batch)
    work = {
        key: min(value, len(contrasts)) if key.endswith("prompts") else value
        for key, value in settings.items()
    }
    work |= {"layers": subject.n_layers, "heads": subject.n_layers * subject.n_heads}
    work |= {
        "contrasts": len(contrasts),
        "boxed": len(boxed.contexts) if boxed else 0,
        "length": len(prompt),
        "text": subject.held_out is not None,
    }
    passes = (table.passes(SimpleNamespace(**table.chosen(settings) | work)) for table in tables)
    return encoding + seconds * sum(passes)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return "a minute or so"
    return (
        f"about {seconds / 60:.0f} minutes"
        if seconds < 7200
        else f"about {seconds / 3600:.0f} hours"
    )
