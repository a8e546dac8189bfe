"""Stimuli as one model's token ids: a match and its mismatches."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mechground.core.errors import NotApplicable, note
from mechground.models.engine.examples import Example, Positions, Prompt
from mechground.vision.boxes import Cells


@dataclass(frozen=True, eq=False)
class Frame:
    """A frame is the part of a prompt that contrasts with different words have in common."""

    number: int
    fill: Callable[[Any], tuple[Prompt, Positions]]  # the prompt with a foil, and where that stands
    no_scene: Prompt = ()  # the prompt with no scene, if it has one

    def example(self, foil: Hashable, target: Prompt) -> Example:
        prompt, ground = self.fill(foil)
        return Example(prompt, target, ground)


@dataclass(frozen=True)
class Contrast:
    index: int  # its row in the stimuli
    word: str
    place: str = field(compare=False)  # its word or its line, for a message
    context: int  # shared by contrasts that differ only in their word, or that have one picture
    match: Example
    mismatches: tuple[Example, ...]  # a seeded sample, each with the match's target
    donor: Example | None  # one more, as long as the match, for resample ablation
    frame: Frame = field(compare=False, repr=False)
    foils: Sequence[Hashable] = field(compare=False, repr=False)  # all, as `frame` takes them
    near_foils: Sequence[Hashable] = field(default=(), compare=False, repr=False)  # of its category
    rival: Prompt = ()  # the target that its first mismatch calls for, if any
    # The right and the wrong tokens, where any of several will do. They outrank target and rival.
    sets: tuple[Prompt, Prompt] | None = None
    labels: Mapping[str, Any] = field(default_factory=dict, compare=False)  # for every table
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)  # the user's
    cells: Cells | None = field(default=None, compare=False, repr=False)  # of the match's picture
    # Prompts that are as long as the match, but whose picture lies on another grid.
    off_grid: frozenset[Prompt] = frozenset()

    @classmethod
    def of_two(
        cls, match: Example, mismatch: Example, context: int, no_scene: Prompt = (), **fields: Any
    ) -> "Contrast":
        """Make the contrast of a row that gives its only mismatch itself."""
        return cls(
            context=context,
            match=match,
            mismatches=(mismatch,),
            donor=mismatch if len(mismatch.prompt) == len(match.prompt) else None,
            frame=Frame(context, lambda _: (mismatch.prompt, mismatch.ground), no_scene),
            foils=["mismatch"],
            **fields,
        )

    def table_labels(self) -> dict[str, Any]:
        """Return the columns with which every probe's table begins."""
        return {"item": self.index, "word": self.word, "context": self.context, **self.labels}

    @property
    def aligned(self) -> list[Example]:
        """These are the mismatches whose positions line up with the match's."""
        as_long = (m for m in self.mismatches if len(m.prompt) == len(self.match.prompt))
        return [mismatch for mismatch in as_long if mismatch.prompt not in self.off_grid]


def shuffled(foils: Sequence[Any], seed: int, index: int) -> list[Any]:
    """Order one row's foils by the seed alone, so that every checkpoint gets the same order."""
    return [foils[i] for i in np.random.default_rng([seed, index]).permutation(len(foils))]


def sample(contrasts: Sequence[Contrast], size: int, seed: int) -> list[Contrast]:
    """Draw a seeded sample that takes one context of every word before a second of any."""
    taken: dict[str, int] = {}
    ranked = []
    for place, i in enumerate(np.random.default_rng(seed).permutation(len(contrasts))):
        taken[contrasts[i].word] = taken.get(contrasts[i].word, 0) + 1
        ranked.append((taken[contrasts[i].word], place, i))
    return [contrasts[i] for i in sorted(i for *_, i in sorted(ranked)[:size])]


def with_aligned(contrasts: Sequence[Contrast]) -> list[Contrast]:
    """Keep the contrasts that can be patched, which needs a mismatch as long as the match."""
    kept = [contrast for contrast in contrasts if contrast.aligned]
    if not kept:
        raise NotApplicable("no prompt has a mismatch of its own length to patch")
    if len(kept) < len(contrasts):
        note(
            f"Patching leaves out {len(contrasts) - len(kept)} of {len(contrasts)} "
            "prompts, which have no mismatch of their own length."
        )
    return kept
