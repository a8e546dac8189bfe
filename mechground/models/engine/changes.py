# OLD NAMES: this file goes when the probes have moved to engine/edits.py.
from dataclasses import replace
from typing import NamedTuple

from mechground.models.engine.edits import Edit, Part
from mechground.models.engine.scoring import Query, log_probs, surprisal

Unit, Change = Part, Edit


class Changed(NamedTuple):
    prompt: tuple[int, ...]
    changes: tuple[Edit, ...] = ()


def changed_log_probs(network, rows):
    network = replace(network, stages=lambda: None)
    return log_probs(network, [row.prompt for row in rows], [row.changes for row in rows])


def changed_surprisal(network, rows, targets):
    queries = [Query(row.prompt, t, row.changes) for row, t in zip(rows, targets, strict=True)]
    return surprisal(network, queries)
