"""What the two forms of text share. A row's foils are the other words, or its own mismatch."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

import pandas as pd
from pydantic import Field

from mechground.core.errors import NotApplicable
from mechground.core.files import StrPath
from mechground.core.hashing import digest
from mechground.core.text import checked, read_json
from mechground.corpus.inflection import ARTICLE, ARTICLES
from mechground.corpus.tokens import normalised
from mechground.models.engine.examples import Example, Prompt
from mechground.stimuli.agreement import with_inflections
from mechground.stimuli.base import Stimuli
from mechground.stimuli.contexts import Context
from mechground.stimuli.contrasts import Contrast, Frame, shuffled
from mechground.stimuli.differences import counterpart, differences, exchange, ground_in
from mechground.stimuli.flaws import LeftOut, unknown_difference
from mechground.stimuli.loading import read_contexts
from mechground.stimuli.reference_rows import is_english, referent_key

if TYPE_CHECKING:
    from mechground.models.subject import Subject

OWN_MISMATCH_TASK = (
    "The model reads a scene, then predicts a word. Each row gives the scene that calls for the "
    "word (match), and one that does not (mismatch)."
)


class TwoScenes(NamedTuple):
    """A row with a mismatch of its own, in a model's tokens."""

    match: Example  # its ground is empty unless the row names a referent
    mismatch: Prompt
    no_scene: Prompt
    rival: Prompt


def _shared_referents(rows: Sequence[Context], foils: Iterable[Context]) -> set[tuple[str, str]]:
    """Find each (word, foil) whose mismatch would show one of the word's own referents."""
    by_referent = defaultdict(set)
    for foil in foils:
        by_referent[referent_key(foil)].add(foil.word)
    own = {(row.word, referent) for row in rows for referent in (referent_key(row), *row.forms())}
    return {(word, foil) for word, referent in own for foil in by_referent[referent] - {word}}


def frame_number(numbers: dict[Hashable, int], context: Context, template: Sequence[Any]) -> int:
    """Number a frame. Two whose utterances differ only in a final `a` or `an` count as one."""
    key = tuple(template)
    if ARTICLE in context.inflections and context.utterance and context.utterance[-1] in ARTICLES:
        key = (*template[:-1], context.utterance[:-1])
    return numbers.setdefault(key, len(numbers))


def word_contrasts(
    stimuli: Stimuli,
    matches: Mapping[int, tuple[Example, Frame]],
    stand_ins: Mapping[str, tuple[Context, Prompt]],
    foils: int,
    seed: int,
    left_out: LeftOut,
    unfit: Collection[tuple[str, str]] = (),
) -> Iterator[Contrast]:
    """Set each match against the other words. Foils as long as the match are sampled first.

    `matches` are by row. `stand_ins` gives each word's row as a foil, and its target. `unfit` has
    any further (word, foil) that may not meet.
    """
    rows = [context for context in stimuli.rows().values() if not context.mismatch]
    shared = _shared_referents(rows, (row for row, _ in stand_ins.values())).difference(unfit)
    for word, foil in sorted(shared):
        left_out.add("foil", "whose referent is also the word's own", f"{foil} for {word}")
    unfit = shared.union(unfit)
    words = list(stand_ins)
    category = {c.word: c.extra["category"] for c in stimuli.contexts if c.extra.get("category")}
    others = {w: [o for o in words if o != w and (w, o) not in unfit] for w in words}
    near = {
        word: [other for other in others[word] if category.get(other, "") == category.get(word)]
        for word in words
    }

    def aligned(order: Sequence[str], match: Example, frame: Frame) -> Iterator[str]:
        return (foil for foil in order if len(frame.fill(foil)[0]) == len(match.prompt))

    for index, (match, frame) in matches.items():
        word = stimuli.contexts[index].word
        order = [o for o in shuffled(words, seed, index) if o != word and (word, o) not in unfit]
        if not order:
            left_out.add("prompt", "with no foil", stimuli.contexts[index].place)
            continue
        chosen = list(islice(aligned(order, match, frame), foils))
        chosen = list(dict.fromkeys(chosen + order))[:foils]
        donor = next(aligned(order[::-1], match, frame), None)
        yield Contrast(
            index=index,
            word=word,
            place=stimuli.contexts[index].place,
            context=frame.number,
            match=match,
            mismatches=tuple(frame.example(foil, match.target) for foil in chosen),
            donor=None if donor is None else frame.example(donor, match.target),
            frame=frame,
            foils=others[word],
            near_foils=near[word],
            rival=stand_ins[chosen[0]][1],
            columns=stimuli.contexts[index].extra,
        )


def _own_contrast(index: int, context: Context, number: int, scenes: TwoScenes) -> Contrast:
    match, other = scenes.match, scenes.mismatch
    found = exchange(match.prompt, other) or differences(match.prompt, other)
    if match.ground:
        ground = ground_in(other, counterpart(match.ground, found))
    else:
        match = match._replace(ground=ground_in(match.prompt, *(place.clean for place in found)))
        ground = ground_in(other, *(place.corrupt for place in found))
    labels = {"index": index, "word": context.word, "place": context.place, "rival": scenes.rival}
    mismatch = Example(other, match.target, ground)
    return Contrast.of_two(
        match, mismatch, number, scenes.no_scene, columns=context.extra, **labels
    )


@dataclass(frozen=True)
class TextStimuli(Stimuli):
    @classmethod
    def load(cls, source: StrPath | pd.DataFrame, kind: str) -> Self:
        """Load a built-in set by its name, a file or a table."""
        return cls(*read_contexts(source, kind))

    def to_json(self) -> dict[str, Any]:
        """What a run stores: the words, without their prose."""
        keys = ("word", "environment", "utterance", "extra")
        rows = [{key: getattr(context, key) for key in keys} for context in self.contexts]
        return {"name": self.name, "contexts": rows}

    @classmethod
    def from_json(cls, path: Path, kind: str) -> Self:
        stored = read_json(path)
        contexts = checked(
            Annotated[list[Context], Field(min_length=1)], stored.get("contexts"), path
        )
        rows = with_inflections([replace(context, kind=kind) for context in contexts])
        return cls(str(stored.get("name")), rows)

    def fingerprint(self) -> str:
        """Where a foil is inflected or withheld, the rows alone do not decide the prompts."""
        crossed = [context for context in self.contexts if not context.mismatch]
        inflections = [context.inflections for context in crossed if context.inflections]
        shared = [
            sorted(_shared_referents(rows, rows))
            for name in self.conditions or [""]
            if (rows := [context for context in crossed if context.condition == name])
        ]
        if inflections or any(shared):
            return digest(self.row_hash(), inflections, shared)
        return self.row_hash()

    @abstractmethod
    def _crossed(
        self, subject: Subject, rows: dict[int, Context], foils: int, seed: int, left_out: LeftOut
    ) -> Iterable[Contrast]:
        """Make the contrasts of the rows whose foils are each other's words."""

    @abstractmethod
    def _two_scenes(
        self, subject: Subject, rows: dict[int, Context], left_out: LeftOut
    ) -> dict[int, TwoScenes]:
        """Tokenise the rows that have a mismatch of their own."""

    def contrasts(
        self, subject: Subject, foils: int, seed: int, left_out: LeftOut
    ) -> Iterator[Contrast]:
        rows = self.rows()
        crossed = {index: context for index, context in rows.items() if not context.mismatch}
        paired = {index: context for index, context in rows.items() if context.mismatch}
        if len({context.word for context in crossed.values()}) > 1:
            yield from self._crossed(subject, crossed, foils, seed, left_out)
        else:
            for context in crossed.values():
                left_out.add("prompt", "with no foil", context.place)
        # Rows with their own mismatch seldom share a template. So for the intervals, a word's nth
        # row with an utterance is in one context with the other words' nth rows with it.
        seen, numbers = Counter[Any](), dict[Any, int]()
        for index, scenes in self._two_scenes(subject, paired, left_out).items():
            context = paired[index]
            seen[context.word, context.utterance] += 1
            frame = context.frame or (context.utterance, seen[context.word, context.utterance])
            number = numbers.setdefault(frame, len(crossed) + len(numbers))
            if scenes.match.prompt == scenes.mismatch:
                left_out.add("prompt", "whose two scenes are the same tokens", context.place)
            elif flaw := unknown_difference(subject, scenes.match.prompt, scenes.mismatch):
                left_out.add("prompt", flaw, context.place)
            else:
                yield _own_contrast(index, context, number, scenes)

    def _own_mismatches(self) -> tuple[bool, bool]:
        """Tell whether some rows have a mismatch of their own, and whether all do."""
        have = [bool(context.mismatch) for context in self.rows().values()]
        return any(have), all(have)

    def is_ordinary(self) -> bool:
        return not self._own_mismatches()[0]

    def _ordinary_rows(self, built_in: str, kind: str) -> list[Context]:
        """Return the rows with no mismatch of their own, from this condition or else another.

        Failing that, the built-in ones stand in.
        """
        crossed = [c for c in (*self.rows().values(), *self.contexts) if not c.mismatch]
        source = crossed[0].condition if crossed else None
        rows = [c for c in self.contexts if not c.mismatch and c.condition == source]
        if not rows and not is_english(self.rows().values()):
            raise NotApplicable("it needs rows that have no mismatch of their own")
        speakers = self.contexts[0].speakers
        return rows or [replace(c, speakers=speakers) for c in read_contexts(built_in, kind)[1]]

    def _with_rows(self, name: str, rows: Iterable[Context]) -> Self:
        return replace(self, name=name, contexts=tuple(rows), notes=(), chosen="")

    def distinct_prompts(self) -> int:
        rows = self.rows().values()
        crossed = [context for context in rows if not context.mismatch]
        frames = {_template(context) for context in crossed}
        return len(frames) * len({c.word for c in crossed}) + 2 * (len(rows) - len(crossed))

    def foils_used(self) -> str:
        some, every = self._own_mismatches()
        if every:
            return "each row's own mismatching scene"
        return "every other word's referent as a foil" + (
            ", or else a row's own mismatching scene" if some else ""
        )

    def identities(self, items: Sequence[int]) -> list[str]:
        rows = [self.contexts[item] for item in items]
        crossed = (context for context in rows if not context.mismatch)
        foils = digest(sorted({(context.word, _referent(context)) for context in crossed}))
        return [digest(c.word, c.environment, c.utterance, c.mismatch or foils) for c in rows]

    def has_rivals(self) -> bool:
        return all(context.rival or not context.mismatch for context in self.rows().values())


def _referent(context: Context) -> str:
    return normalised(context.referent) if context.prose else context.word


def _template(context: Context) -> tuple[str, tuple[str, ...]]:
    return " ".join(context.environment).replace(_referent(context), ""), context.utterance
