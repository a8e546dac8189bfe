"""The one cost model: how many prompts some tables run, and so how long they take."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from mechground.core.errors import NotApplicable
from mechground.probes.probe import Table
from mechground.stimuli import Stimuli
from mechground.stimuli.reference_frames import TESTS

if TYPE_CHECKING:
    from mechground.models.subject import Subject

CORE_OPERATIONS = 5e10  # a second, in the large products of a pretrained model
_TIMED_TOKENS = 500
_EDIT_IN_A_TREE = 0.5  # it shares the layers and positions before its edit with the plain pass


class Work(NamedTuple):
    """What the cost of probing one checkpoint depends on, beside the settings."""

    layers: int
    heads: int  # in all
    contrasts: int
    distinct: int  # prompts, when each contrast meets every foil
    length: int  # of a prompt, in tokens
    conditions: int = 1
    tests: int = 1  # reference tests that the stimuli have
    edit: float = _EDIT_IN_A_TREE  # the cost of an edited pass, where a plain one has 1
    boxed: int = 0  # objects
    text: bool = True  # whether there is any to fit a lens on


def count_passes(tables: Iterable[Table], settings: Mapping[str, Any], work: Work) -> float:
    """In prompts that are run from end to end."""
    total = 0.0
    for table in tables:
        budgets = {
            key: min(value, work.contrasts) if key.endswith("prompts") else value
            for key, value in table.chosen(settings).items()
        }
        if work.heads or not table.sites:
            total += table.passes(SimpleNamespace(**budgets | work._asdict()))
    return total


def estimate_seconds(
    subject: "Subject", stimuli: Stimuli, tables: Iterable[Table], settings: Mapping[str, Any]
) -> float:
    """For one checkpoint, with the encoding of the pictures that rendering asks for."""
    foils, seed = settings["foils"], settings["seed"]
    contrasts = stimuli.render(subject, foils, seed)
    tables = list(tables)
    boxed = stimuli.boxed
    if boxed and any("boxes" in table.reads for table in tables):
        with suppress(NotApplicable):
            boxed.render(subject, foils, seed)
    encoding = subject.pictures.seconds_to_encode() if subject.pictures else 0
    prompt = sorted((contrast.match.prompt for contrast in contrasts), key=len)[len(contrasts) // 2]
    batch = [prompt] * max(1, _TIMED_TOKENS // len(prompt))
    subject.activations([prompt], "resid")  # the first pass pays for reading the weights
    start = time.perf_counter()
    subject.activations(batch, "resid")[-1].cpu()
    seconds = (time.perf_counter() - start) / len(batch)
    work = Work(
        layers=subject.n_layers,
        heads=subject.n_layers * subject.n_heads,
        contrasts=len(contrasts),
        distinct=stimuli.distinct_prompts(),
        length=len(prompt),
        conditions=len(stimuli.conditions),
        tests=len(set(stimuli.reference_tests) & set(TESTS)),
        edit=_EDIT_IN_A_TREE if subject.stages() else 1,
        boxed=len(boxed.contexts) if boxed else 0,
        text=subject.held_out is not None,
    )
    return encoding + seconds * count_passes(tables, settings, work)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return "a minute or so"
    return (
        f"about {seconds / 60:.0f} minutes"
        if seconds < 7200
        else f"about {seconds / 3600:.0f} hours"
    )
