"""Grounding information gain, equation 1 of Wu et al."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mechground.models.engine import Bits, Edit, surprisal
from mechground.models.examples import Prompt
from mechground.models.subject import Subject
from mechground.probes.probe import Seeded
from mechground.probes.scoring import DEFAULTS, in_chunks, labels
from mechground.stimuli import AnyStimuli
from mechground.stimuli.contrasts import Contrast, Frame
from mechground.stimuli.renderers import render

_RESERVED = ("step", "seed", "frame")


class _Grid:
    """The contrasts of one frame. One pass on a prompt scores the targets of them all."""

    def __init__(self, frame: Frame, members: Sequence[Contrast]) -> None:
        self.members, self.bare = members, frame.bare
        foils = dict.fromkeys(foil for member in members for foil in member.foils)
        filled = {foil: frame.fill(foil)[0] for foil in foils}
        prompts = [*(member.match.prompt for member in members), *filled.values(), frame.bare]
        self.rows = {prompt: row for row, prompt in enumerate(dict.fromkeys(filter(None, prompts)))}
        self.foil_rows = {foil: self.rows[prompt] for foil, prompt in filled.items()}
        self.targets: tuple[Prompt, ...] = tuple(dict.fromkeys(m.match.target for m in members))

    def edits(self) -> list[Edit]:
        return [Edit(prompt, self.targets) for prompt in self.rows]

    def _mean(self, bits: Bits, foils: Sequence[Hashable]) -> float:
        return bits[[self.foil_rows[foil] for foil in foils]].mean() if foils else np.nan

    def table_rows(self, bits: Bits) -> Iterator[dict[str, Any]]:
        by_target = dict(zip(self.targets, bits.T, strict=False))
        for member in self.members:
            column = by_target[member.match.target]
            match, mismatch = (
                column[self.rows[member.match.prompt]],
                self._mean(column, member.foils),
            )
            row = labels(member) | {
                "match": match,
                "mismatch": mismatch,
                "no_env": column[self.rows[self.bare]] if self.bare else np.nan,
                "gain": mismatch - match,
                "near_gain": self._mean(column, member.near_foils) - match,
            }
            for name, cell in member.columns.items():
                row[f"stimulus_{name}" if name in row or name in _RESERVED else name] = cell
            yield row


def gain_of(subject: Subject, contrasts: Sequence[Contrast]) -> pd.DataFrame:
    by_frame = defaultdict(list)
    for contrast in contrasts:
        by_frame[contrast.frame].append(contrast)
    grids = (_Grid(frame, members) for frame, members in by_frame.items())
    rows: list[dict[str, Any]] = []
    for chunk, edits in in_chunks((grid, grid.edits()) for grid in grids):
        ends = np.cumsum([len(grid.rows) for grid in chunk])
        for grid, bits in zip(chunk, np.split(surprisal(subject, edits), ends[:-1]), strict=True):
            rows += grid.table_rows(bits)
    return pd.DataFrame(rows).sort_values("item", ignore_index=True)


def grounding_gain(
    subject: Subject, stimuli: AnyStimuli, settings: Seeded = DEFAULTS
) -> pd.DataFrame:
    """For word v in context c, in bits, with every other word u as a foil:

        gain = mean over u of s(v | c, u's referent)  −  s(v | c, v's referent)

    `near_gain` uses only the foils of v's category, and `no_env` drops the scene. With pictures,
    the foils are all of the context's other pictures. A pair's only foil is its corrupt prompt.
    """
    return gain_of(subject, render(subject, stimuli, seed=settings.seed))
