"""The rows of the reference tests, made from the words and referents of other stimuli."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import attrgetter

import numpy as np

from mechground.core.errors import NotApplicable
from mechground.corpus.inflection import mostly_english
from mechground.corpus.tokens import words_of
from mechground.stimuli.contexts import Context, Pictures
from mechground.stimuli.reference_frames import FEWEST_FRAMES, ReferenceFrame, filled
from mechground.stimuli.rows import chat_context, context_of, form_left_in_prose
from mechground.vision.collages import Collage, Cutout, box_area

Knows = Callable[[Iterable[str]], bool]  # whether a model has learnt all of these tokens

_ARTICLE = re.compile(r"^(a|an|the)\s+(?=\S)", re.IGNORECASE)


def is_english(rows: Iterable[Context]) -> bool:
    return mostly_english((*context.environment, *context.utterance) for context in rows)


def without_article(referent: str) -> str:
    """Drop a leading article, since the frames have their own."""
    return _ARTICLE.sub("", referent)


def referent_key(context: Context) -> str:
    """Spell the referent so that letter case, punctuation and an article make no difference."""
    return " ".join(words_of(without_article(context.referent))) or context.referent


def first_rows(rows: Iterable[Context]) -> list[Context]:
    firsts: dict[str, Context] = {}
    for context in rows:
        firsts.setdefault(context.word, context)
    return list(firsts.values())


def _items(words: int, frames: int, most: int, seed: int) -> list[tuple[int, int, int]]:
    """Draw items as (word, frame, other word), using every word once before any twice.

    The other word is new in each round. It is never mutual, so that two items share no prompt.
    """
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(words)[: max(2, most)].tolist()

    def rounds() -> Iterator[tuple[int, int, int]]:
        for turn in range(frames):
            ring = rng.permutation(chosen).tolist()
            following = dict(zip(ring, [*ring[1:], ring[0]], strict=True))
            for place, word in enumerate(chosen):
                yield word, (place + turn) % frames, following[word]

    return sorted(islice(rounds(), max(2, most)))


def _written(context: Context, kind: str) -> tuple[str, str]:
    """Return the row's word and its referent as they are put into a frame."""
    if kind != "prose" or context.prose is None:
        return context.word, context.word
    return context.prose.target.strip(), without_article(context.prose.referent)


def _both_orders(frame: ReferenceFrame, row: Context, other: Context, kind: str) -> list[Context]:
    (word, referent), (_, rival) = _written(row, kind), _written(other, kind)
    orders = (frame.environment, frame.utterance), (frame.reordered, frame.reordered_utterance)
    cells = [
        {
            "word": word,
            "environment": filled(scene, referent=referent, other=rival),
            "mismatch": filled(scene, referent=rival, other=referent),
            "utterance": filled(utterance, word=f"[{word}]"),
            "category": row.extra.get("category", ""),
            "speaker": frame.speaker,
            "order": order,
        }
        for order, (scene, utterance) in zip(("first", "second"), orders, strict=True)
    ]
    return [replace(context_of(c, kind), speakers=row.speakers, rival=other.word) for c in cells]


def _distinct_referents(rows: Sequence[Context], kind: str) -> list[Context]:
    key = referent_key if kind == "prose" else attrgetter("word")
    distinct = list({key(row): row for row in first_rows(rows)}.values())
    if len(distinct) < 2:
        raise NotApplicable("it needs two words with different referents")
    return distinct


def exchange_rows(
    rows: Sequence[Context],
    frames: Sequence[ReferenceFrame],
    kind: str,
    knows: Knows,
    items: int,
    seed: int,
) -> Iterator[Context]:
    """Yield two rows for each item: one with its referent first, and one with it second."""
    rows = _distinct_referents(rows, kind)
    frames = [
        f for f in frames if all(knows(c.prompt()) for c in _both_orders(f, rows[0], rows[1], kind))
    ]
    if len(frames) < FEWEST_FRAMES:
        raise NotApplicable(
            f"the model knows the words and speakers of fewer than {FEWEST_FRAMES} of its frames"
        )
    for word, frame, other in _items(len(rows), len(frames), items, seed):
        for context in _both_orders(frames[frame], rows[word], rows[other], kind):
            yield replace(context, frame=str(frame))


def aside_rows(rows: Sequence[Context], frames: Sequence[ReferenceFrame]) -> Iterator[Context]:
    """Put every word into every frame, except into a frame that happens to name it."""
    for row in _distinct_referents(rows, "prose"):
        word, referent = _written(row, "prose")
        for frame in frames:
            cells = {"word": word, "referent": referent, "category": row.extra.get("category", "")}
            cells["environment"] = filled(frame.environment, referent=referent)
            cells["utterance"] = filled(frame.utterance, word=f"[{word}]")
            if not form_left_in_prose(context := context_of(cells, "prose")):
                yield context


def _scrambled(words: Sequence[str], seed: int) -> list[str]:
    """Put the words in another order. Lists of one length are all permuted alike."""
    order = np.random.default_rng([seed, len(words)]).permutation(len(words))
    moved = [words[n] for n in order]
    return moved if moved != list(words) else [*words[1:], *words[:1]]


def scrambled_scene(context: Context, seed: int) -> Context:
    scene = tuple(_scrambled(context.environment, seed))
    return replace(context, environment=scene, former=None, inflections={})


def scrambled_referent(context: Context, seed: int) -> Context:
    prose = context.prose
    assert prose is not None
    scene = prose.environment
    for start, end in prose.places:  # the same letters, so the places stay
        words = " ".join(_scrambled(scene[start:end].split(" "), seed))
        scene = scene[:start] + words + scene[end:]
    referent = " ".join(_scrambled(prose.referent.split(" "), seed))
    prose = prose._replace(environment=scene, referent=referent)
    return replace(context, environment=tuple(words_of(scene)), prose=prose)


def place_rows(
    rows: Sequence[Context],
    pictures: Pictures,
    frames: Sequence[ReferenceFrame],
    items: int,
    seed: int,
) -> tuple[list[Context], Pictures]:
    """Make two rows for each item: one with its object on the left, and one on the right."""
    if len(rows := first_rows(row for row in rows if row.boxes)) < 2:
        raise NotApplicable("it needs the boxes of two words' objects")
    cutouts = [Cutout(pictures.files[row.image or 0], max(row.boxes, key=box_area)) for row in rows]
    contexts, collages, names = [], list[Collage](), []
    for word, number, drawn in _items(len(rows), len(frames), items, seed):
        row, frame = rows[word], frames[number]
        # The other picture should not show the word's object too. Its foils are known not to.
        in_turn = [*range(drawn, len(rows)), *range(drawn)]
        other = next((n for n in in_turn if rows[n].image in row.foil_images), drawn)
        orders = (frame.environment, frame.utterance), (frame.reordered, frame.reordered_utterance)
        first, spelled = len(collages), _written(row, "prose")[0]
        for side, (question, utterance) in enumerate(orders):
            left, right = (other, word) if side else (word, other)
            collages.append(collage := Collage(cutouts[left], cutouts[right]))
            names.append(f"{rows[left].word} beside {rows[right].word}")
            cells = {"word": spelled, "question": question, "order": ("first", "second")[side]}
            cells["utterance"] = filled(utterance, word=f"[{spelled}]")
            placed = replace(
                chat_context(cells, 0), image=first + side, foil_images=(first + 1 - side,)
            )
            contexts.append(replace(placed, boxes=(collage.half(side),), frame=str(number)))
    sizes = [Collage.SIZE] * len(collages)
    return contexts, replace(pictures, names=names, files=collages, sizes=sizes)
