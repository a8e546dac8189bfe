"""Score every contrast against all of its foils."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mechground.models.engine.examples import Prompt
from mechground.models.engine.scoring import Bits, Edit, score_examples, surprisal
from mechground.models.subject import Subject
from mechground.probes.shared.scoring import in_chunks
from mechground.stimuli.base import Stimuli
from mechground.stimuli.contrasts import Contrast, Frame

_RESERVED = ("step", "seed", "frame", "row")
_MOST_RANKED = 1000  # words


class _Grid:
    """The contrasts of one frame. One pass on a prompt scores the targets of them all.

    After a match it also scores the first token of each of the `words`, for the rank.
    """

    def __init__(
        self, frame: Frame, members: Sequence[Contrast], words: Mapping[str, Prompt]
    ) -> None:
        self.members, self.no_scene = members, frame.no_scene
        self.words = {**words, **{m.word: m.match.target for m in members}} if words else {}
        foils = dict.fromkeys(foil for member in members for foil in member.foils)
        filled = {foil: frame.fill(foil)[0] for foil in foils}
        self.matches = dict.fromkeys(member.match.prompt for member in members)
        prompts = [*self.matches, *filled.values(), frame.no_scene]
        self.rows = {prompt: row for row, prompt in enumerate(dict.fromkeys(filter(None, prompts)))}
        self.foil_rows = {foil: self.rows[prompt] for foil, prompt in filled.items()}
        self.targets = tuple(dict.fromkeys(member.match.target for member in members))
        scored = [t if t in self.targets else t[:1] for t in self.words.values()]
        self.columns = {t: n for n, t in enumerate(dict.fromkeys([*self.targets, *scored]))}
        self.word_columns = [self.columns[target] for target in scored]

    def edits(self) -> list[Edit]:
        wide = tuple(self.columns)
        return [Edit(p, wide if p in self.matches else self.targets) for p in self.rows]

    def _of_foils(self, bits: Bits, foils: Sequence[Hashable]) -> Bits:
        return bits[[self.foil_rows[foil] for foil in foils]] if foils else np.array([np.nan])

    def table_row(self, member: Contrast, bits: Bits) -> dict[str, Any]:
        column = bits[:, self.columns[member.match.target]]
        match, mismatches = (
            column[self.rows[member.match.prompt]],
            self._of_foils(column, member.foils),
        )
        row = member.table_labels() | {
            "match": match,
            "mismatch": mismatches.mean(),
            "no_env": column[self.rows[self.no_scene]] if self.no_scene else np.nan,
            "gain": mismatches.mean() - match,
            "near_gain": self._of_foils(column, member.near_foils).mean() - match,
            "accuracy": (1 + np.sign(mismatches - match).mean()) / 2,
            "rank": np.nan,
        }
        for name, cell in member.columns.items():
            row[f"stimulus_{name}" if name in row or name in _RESERVED else name] = cell
        return row

    def contenders(self, member: Contrast, bits: Bits) -> Iterator[Prompt]:
        """The other words that are likelier after its match, or whose first token is.

        A word is never likelier than its first token, so the rest need no more scoring.
        """
        after = bits[self.rows[member.match.prompt]]
        ahead = after[self.word_columns] < after[self.columns[member.match.target]]
        for (word, target), is_ahead in zip(self.words.items(), ahead, strict=True):
            if is_ahead and word != member.word:
                yield target


def gain_of(subject: Subject, contrasts: Sequence[Contrast], ranked: bool = True) -> pd.DataFrame:
    """Past 1,000 words, or unless `ranked`, the column `rank` is NaN."""
    by_frame, words = defaultdict(list), dict[str, Prompt]()
    for contrast in contrasts:
        by_frame[contrast.frame].append(contrast)
        words.setdefault(contrast.word, contrast.match.target)
    words = words if ranked and 1 < len(words) <= _MOST_RANKED else {}
    grids = (_Grid(frame, members, words) for frame, members in by_frame.items())
    rows: list[dict[str, Any]] = []
    for chunk, edits in in_chunks((grid, grid.edits()) for grid in grids):
        ends, unsure = np.cumsum([len(grid.rows) for grid in chunk]), []
        for grid, bits in zip(chunk, np.split(surprisal(subject, edits), ends[:-1]), strict=True):
            for member in grid.members:
                rows.append(row := grid.table_row(member, bits))
                if words:
                    ahead = list(grid.contenders(member, bits))
                    row["rank"] = 1.0 + sum(target in grid.columns for target in ahead)
                    unsure += [
                        (row, (member.match.prompt, t)) for t in ahead if t not in grid.columns
                    ]
        whole_words = score_examples(subject, [example for _, example in unsure])
        for (row, _), word_bits in zip(unsure, whole_words, strict=True):
            row["rank"] += word_bits < row["match"]
    return pd.DataFrame(rows).sort_values("item", ignore_index=True)


def gain_of_stimuli(subject: Subject, stimuli: Stimuli, seed: int) -> pd.DataFrame:
    """In their probed condition. In a sweep it is computed once."""
    contrasts = stimuli.render(subject, seed=seed)
    return subject.remembered(("gain", id(stimuli)), lambda: gain_of(subject, contrasts)).copy()
