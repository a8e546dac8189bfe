"""Where two prompts differ."""

from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from mechground.models.engine.examples import Positions, Prompt


class Difference(NamedTuple):
    clean: range
    corrupt: range


def differences(clean: Prompt, corrupt: Prompt) -> list[Difference]:
    """Find each run of positions at which two prompts differ. One side of it may be empty."""
    if len(clean) == len(corrupt):
        runs = groupby(range(len(clean)), lambda n: clean[n] != corrupt[n])
        places = [list(run) for differs, run in runs if differs]
        return [Difference(*[range(run[0], run[-1] + 1)] * 2) for run in places]
    steps = SequenceMatcher(None, clean, corrupt, autojunk=False).get_opcodes()
    return [Difference(range(a, b), range(c, d)) for tag, a, b, c, d in steps if tag != "equal"]


def exchange(clean: Prompt, corrupt: Prompt) -> list[Difference]:
    """Find the two spans, if the prompts differ only in that two spans have changed places.

    Of the ways to see it so, this is the one that leaves most between them unchanged.
    """
    if clean == corrupt or sorted(clean) != sorted(corrupt):
        return []
    differing = [n for n in range(len(clean)) if clean[n] != corrupt[n]]
    start, stop = differing[0], differing[-1] + 1
    for moved in range(2, stop - start + 1):
        for first in range(1, moved):
            second = moved - first
            early, late = range(start, start + first), range(stop - second, stop)
            if clean[late.start] != corrupt[start] or clean[start] != corrupt[stop - first]:
                continue
            between = clean[early.stop : late.start]
            if (
                corrupt[start:stop]
                == clean[late.start : stop] + between + clean[start : early.stop]
            ):
                return [
                    Difference(early, range(start, start + second)),
                    Difference(late, range(stop - first, stop)),
                ]
    return []


def counterpart(span: Positions, found: list[Difference]) -> range:
    """Find where a span of the clean prompt lies in the corrupt one."""
    start, stop = span[0], span[-1] + 1
    before = sum(len(d.corrupt) - len(d.clean) for d in found if d.clean.stop <= start)
    within = sum(len(d.corrupt) - len(d.clean) for d in found if d.clean.start < stop)
    return range(start + before, stop + within)


def ground_in(prompt: Prompt, *places: range) -> Positions:
    """Where the other prompt only adds tokens, the ground is the token that follows them."""
    filled = (place or [min(place.start, len(prompt) - 1)] for place in places)
    return tuple(sorted({position for place in filled for position in place}))
