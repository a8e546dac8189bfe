"""The things of the reference tests, and the rows with which a test serves as stimuli."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from mechground.corpus.inflection import mostly_english
from mechground.corpus.tokens import normalised, words_of
from mechground.stimuli.contexts import Context, Pictures
from mechground.stimuli.reference_frames import ReferenceFrame, filled
from mechground.stimuli.reference_questions import Question, Thing
from mechground.stimuli.rows import chat_context, context_of, form_left_in_prose
from mechground.vision.collages import Collage, Cutout, box_area

_ARTICLE = re.compile(r"^(a|an|the)\s+(?=\S)", re.IGNORECASE)


def is_english(rows: Iterable[Context]) -> bool:
    return mostly_english((*context.environment, *context.utterance) for context in rows)


def without_article(referent: str) -> str:
    """Drop a leading article, since the frames have their own."""
    return _ARTICLE.sub("", referent)


def referent_key(context: Context) -> str:
    """Spell the referent so that letter case, punctuation and an article make no difference."""
    return normalised(without_article(context.referent)) or context.referent


def first_rows(rows: Iterable[Context]) -> list[Context]:
    firsts: dict[str, Context] = {}
    for context in rows:
        firsts.setdefault(context.word, context)
    return list(firsts.values())


def things_of(rows: Iterable[Context], kind: str) -> list[Thing]:
    """Make a thing of each word. Of words that share a referent, only one is kept."""
    things = {}
    for row in first_rows(rows):
        if kind != "prose" or row.prose is None:
            things[row.word] = Thing(row, row.word, row.ground)
        else:
            thing = Thing(row, row.prose.target.strip(), without_article(row.prose.referent))
            things[referent_key(row) or row.word] = thing
    return list(things.values())


def about_first_things(questions: Sequence[Question]) -> list[Question]:
    """Keep the scenes of two things whose answer is the first, in one style for each item.

    The others are their mismatches, so no prompt is used twice.
    """
    styles = list(dict.fromkeys(question.frame.style for question in questions))
    frames = len({question.frame.number for question in questions})

    def style_of(item: int) -> str:
        """Items go through the frames in rounds, and each round gives a frame another style."""
        return styles[(item % frames - item // frames) % len(styles)]

    return [
        question
        for question in questions
        if (len(question.placed), question.answer) == (2, 0)
        and question.frame.style == style_of(question.item)
    ]


def _cells(question: Question) -> dict[str, str]:
    spelling, order = question.things[0].spelling, question.placed[0][1]
    cells = {"word": spelling, "order": ("first", "second")[order], "style": question.frame.style}
    return cells | {"utterance": filled(question.utterance, word=f"[{spelling}]")}


def exchange_rows(questions: Sequence[Question], kind: str) -> Iterator[Context]:
    """Make a row of each question. Its mismatch is the scene with the two things exchanged."""
    for question in about_first_things(questions):
        own, rival = question.things
        cells = _cells(question) | {
            "environment": question.scene(),
            "mismatch": question.exchanged().scene(),
            "category": own.row.extra.get("category", ""),
            "speaker": question.speaker,
        }
        row, frame = context_of(cells, kind), str(question.frame.number)
        yield replace(row, rival=rival.word, speakers=own.row.speakers, frame=frame)


def aside_rows(things: Sequence[Thing], frames: Sequence[ReferenceFrame]) -> Iterator[Context]:
    """Put every word into every frame, except into a frame that happens to name it."""
    for thing, frame in product(things, frames):
        question = Question(0, frame, (thing,), ((0, 0),), 0)
        cells = {"word": thing.spelling, "referent": thing.referent}
        cells |= {"category": thing.row.extra.get("category", ""), "environment": question.scene()}
        cells["utterance"] = filled(question.utterance, word=f"[{thing.spelling}]")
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


def collages_for(questions: Iterable[Question], source: Pictures) -> tuple[list[int], Pictures]:
    """Set each question's two objects side by side. It gives the number of each one's picture."""
    names, shown = {}, []
    for question in questions:
        rows = [question.things[thing].row for _, thing in question.placed]
        cutouts = (Cutout(source.files[r.image or 0], max(r.boxes, key=box_area)) for r in rows)
        shown.append(collage := Collage(*cutouts))
        names[collage] = " beside ".join(row.word for row in rows)
    files, sizes = list(names), [Collage.SIZE] * len(names)
    pictures = replace(source, names=list(names.values()), files=files, sizes=sizes)
    return list(map(files.index, shown)), pictures


def place_rows(questions: Sequence[Question], source: Pictures) -> tuple[list[Context], Pictures]:
    """Make a row of each question. Its foil is the picture with the two sides exchanged."""
    questions = about_first_things(questions)
    both = [each for question in questions for each in (question, question.exchanged())]
    (numbers, pictures), contexts = collages_for(both, source), []
    for question, image, foil in zip(questions, numbers[::2], numbers[1::2], strict=True):
        asked, answer = question.turns()
        cells = _cells(question) | {"question": asked}
        cells["utterance"] = filled(answer, word=f"[{cells['word']}]")
        row = replace(chat_context(cells, 0), image=image, foil_images=(foil,))
        box = Collage.half(question.asked)
        contexts.append(replace(row, boxes=(box,), frame=str(question.frame.number)))
    return contexts, pictures
