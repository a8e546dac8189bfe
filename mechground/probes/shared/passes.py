"""Forward passes in which heads are replaced. In a sweep, all tables share one cache of them."""

from collections.abc import Iterable, Sequence

import numpy as np

from mechground.models.engine.edits import Edit
from mechground.models.engine.examples import Prompt
from mechground.models.engine.scoring import Bits, Query, surprisal
from mechground.models.subject import Subject

_Pass = tuple[Prompt, tuple[Edit, ...]]
_MOST_CACHED = 200_000  # passes, which bounds the memory that --full takes


def expect(subject: Subject, prompt: Prompt, targets: Iterable[Prompt]) -> None:
    """Have every pass on `prompt` also score `targets`, so that no later table must repeat it."""
    tokens: dict[Prompt, dict[int, int]] = subject.cached("scored tokens", dict)
    for target in targets:
        for n, token in enumerate(target):
            columns = tokens.setdefault(prompt + target[:n], {})
            columns.setdefault(token, len(columns))


def cached_surprisal(subject: Subject, queries: Sequence[Query]) -> Bits:
    """Give the surprisal of each query's one target. Only passes that are not cached are run."""
    # A cached row has a column for each token that had been wanted after its prompt by then.
    cache: dict[_Pass, Bits] = subject.cached(("head passes", subject.dtype), dict)
    tokens: dict[Prompt, dict[int, int]] = subject.cached("scored tokens", dict)
    terms = []  # By the chain rule, each token of a target has a pass of its own.
    for number, (prompt, (target,), edits) in enumerate(queries):
        for n, token in enumerate(target):
            prefix = target[:n]
            key = prompt + prefix, tuple(edit.continued(len(prompt), prefix) for edit in edits)
            columns = tokens.setdefault(prompt + prefix, {})
            terms.append((number, key, columns.setdefault(token, len(columns))))
    missing = dict.fromkeys(key for _, key, column in terms if column >= len(cache.get(key, ())))
    prompts = {prompt for prompt, _ in missing}
    targets = {prompt: tuple((token,) for token in tokens[prompt]) for prompt in prompts}
    rows = surprisal(subject, [Query(prompt, targets[prompt], edits) for prompt, edits in missing])
    new = {key: row[: len(targets[key[0]])].copy() for key, row in zip(missing, rows, strict=True)}
    bits = np.zeros(len(queries))
    for number, key, column in terms:
        bits[number] += (new[key] if key in new else cache[key])[column]
    if len(cache) < _MOST_CACHED:
        cache.update(new)
    return bits
