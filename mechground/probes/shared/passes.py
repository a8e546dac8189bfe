"""Forward passes in which heads are replaced. In a sweep, all tables share one cache of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mechground.models.engine.changes import Change, Changed, Unit, changed_surprisal
from mechground.models.engine.examples import Prompt
from mechground.models.engine.scoring import Bits, Edit, surprisal
from mechground.models.subject import Subject
from mechground.probes.shared.controls import Heads

_MOST_CACHED = 200_000  # passes, which bounds the memory that --full takes


class HeadPass(NamedTuple):
    """A prompt in which `heads` get their output on `source`, or their layer's `fill`, or zero."""

    prompt: Prompt
    heads: Heads = ()
    source: Prompt | None = None
    ending: int | None = None  # If given, only so many positions at the end are patched.
    fill: tuple[Tensor, ...] | None = None

    def continued(self, prefix: Prompt) -> "HeadPass":
        """Give the pass that follows a target's first tokens. With no heads, it has no source."""
        if not self.heads:
            return HeadPass(self.prompt + prefix)
        source = self.source and self.source + prefix
        ending = self.ending and self.ending + len(prefix)
        return HeadPass(self.prompt + prefix, self.heads, source, ending, self.fill)


def _run(subject: Subject, wanted: Mapping[HeadPass, Iterable[int]]) -> list[Bits]:
    targets = [tuple((token,) for token in tokens) for tokens in wanted.values()]
    if any(one.ending for one in wanted):
        rows = []
        for one in wanted:
            units = tuple(Unit("head", *head) for head in one.heads)
            positions = tuple(range(-one.ending, 0)) if one.ending else None
            rows.append(Changed(one.prompt, (Change(units, positions, source=one.source),)))
        return list(changed_surprisal(subject, rows, targets))
    edits = [Edit(p.prompt, t, p.heads, p.source) for p, t in zip(wanted, targets, strict=True)]
    return list(surprisal(subject, edits, "head", next((p.fill for p in wanted if p.fill), None)))


def with_cache(subject: Subject) -> Subject:
    """Outside a sweep a subject caches nothing, so give it a cache that lasts for one table."""
    return replace(subject, memory={}) if subject.memory is None else subject


def expect(subject: Subject, prompt: Prompt, targets: Iterable[Prompt]) -> None:
    """Have every pass on `prompt` also score `targets`, so that no later table must repeat it."""
    tokens = subject.remembered("scored tokens", dict)
    for target in targets:
        for n, token in enumerate(target):
            columns = tokens.setdefault(prompt + target[:n], {})
            columns.setdefault(token, len(columns))


def target_bits(subject: Subject, jobs: Sequence[tuple[HeadPass, Prompt]]) -> Bits:
    """Give the surprisal of each target after its pass. Only what is not cached is run."""
    # A cached row has a column for each token that had been wanted after its prompt by then.
    cache: dict[HeadPass, Bits] = subject.remembered(("head passes", subject.dtype), dict)
    tokens: dict[Prompt, dict[int, int]] = subject.remembered("scored tokens", dict)
    steps = []  # of the chain rule
    for job, (first, target) in enumerate(jobs):
        for n, token in enumerate(target):
            one = first.continued(target[:n])
            columns = tokens.setdefault(one.prompt, {})
            steps.append((job, one, columns.setdefault(token, len(columns))))
    missing = {one: tokens[one.prompt] for _, one, n in steps if n >= len(cache.get(one, ()))}
    rows = zip(missing.items(), _run(subject, missing), strict=True)
    new = {one: row[: len(columns)].copy() for (one, columns), row in rows}
    bits = np.zeros(len(jobs))
    for job, one, column in steps:
        bits[job] += (new[one] if one in new else cache[one])[column]
    if len(cache) < _MOST_CACHED:
        cache.update(new)
    return bits
