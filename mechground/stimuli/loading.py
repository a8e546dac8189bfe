"""The built-in stimuli, and a user's CSV."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from mechground.core.errors import MechgroundError, unknown
from mechground.core.files import StrPath
from mechground.core.progress import listing
from mechground.core.spreadsheets import read_rows
from mechground.corpus import playroom, shapes
from mechground.corpus.kinds import SPEAKERS, has_images
from mechground.corpus.tokens import words_of
from mechground.stimuli.contexts import Context, Stimuli
from mechground.stimuli.rows import COLUMNS, AmbiguousTarget, context_of

BUILT_IN = ("frames", "contexts", "playroom", "shapes", "described", "named")
PAIR_COLUMNS = ("match", "mismatch")  # a user's own pictures
MAX_CONTEXTS = 100_000

_HERE = Path(__file__).parent


def paper_nouns(column: str = "category") -> dict[str, str]:
    """The paper's 100 nouns, each with a model-labelled category or a model-written description."""
    return {row["word"]: row[column] for _, row in read_rows(_HERE / "nouns.csv", ["word", column])}


def visual_nouns() -> dict[str, str]:
    """The paper's nouns for images and a word for each COCO category, with that category."""
    rows = read_rows(_HERE / "visual_nouns.csv", ["word", "coco_category"], filled=["word"])
    return {row["word"]: row["coco_category"] for _, row in rows}


def frames_of(kind: str) -> list[tuple[str, str]]:
    rows = read_rows(_HERE / "frames.csv", ["kind", "utterance"])
    return [(row["environment"], row["utterance"]) for _, row in rows if row["kind"] == kind]


def _nouns_and_frames(name: str, kind: str) -> tuple[Mapping[str, str], list[tuple[str, str]]]:
    """A built-in set's words with their categories, and the frames that they all share."""
    if name == "shapes":
        frames = [("{word}", f"{opening} {{word}}") for opening in shapes.OPENINGS]
        return dict.fromkeys(shapes.OBJECTS, ""), frames
    if name == "playroom":
        grounded = dict.fromkeys(playroom.GROUNDED, "grounded")
        frames = list(zip(playroom.ACTIONS, playroom.REMARKS, strict=True))
        return grounded | dict.fromkeys(playroom.DECOYS, "decoy"), frames
    if name == "frames":
        nouns = dict.fromkeys(visual_nouns(), "") if has_images(kind) else paper_nouns()
        return nouns, frames_of("transcripts" if kind == "prose" else kind)
    return paper_nouns(), frames_of("prose")


def _crossed(name: str, kind: str) -> Iterable[Context]:
    nouns, frames = _nouns_and_frames(name, kind)
    descriptions = paper_nouns("description") if name == "described" else {}
    for word, category in nouns.items():
        row = {"word": word, "referent": descriptions.get(word, word), "category": category}
        for environment, utterance in frames:
            texts = {"environment": environment.format(**row), "utterance": utterance.format(**row)}
            yield context_of(row | texts, kind)


def unify_categories(path: Path, rows: list[tuple[int, dict[str, str]]]) -> None:
    """`Toy.` becomes `toy` if that came first. A word may have only one category."""
    spellings: dict[str, str] = {}
    firsts: dict[str, tuple[int, str]] = {}
    for line, row in rows:
        if cell := row.get("category", "").strip():
            row["category"] = spellings.setdefault(" ".join(words_of(cell)) or cell, cell)
            word = " ".join(words_of(row["word"]))
            first, category = firsts.setdefault(word, (line, row["category"]))
            if category != row["category"]:
                raise MechgroundError(
                    f"{path}: {word!r} has the category {category!r} on line {first} and {cell!r} "
                    f"on line {line}. Give each word one category."
                )


def _picture(folder: Path, column: str, cell: str) -> str:
    file = folder / cell.strip().replace("\\", "/")
    if not file.is_file():
        raise ValueError(f"no {column} picture at {file}. Give its path from this file's folder")
    return str(file.resolve())


def _read_contexts(path: Path, kind: str) -> dict[int, Context]:
    """By their line."""
    columns = ("word", "utterance") if has_images(kind) else COLUMNS
    rows = read_rows(path, columns, most_rows=MAX_CONTEXTS)
    unify_categories(path, rows)
    pictures = PAIR_COLUMNS if has_images(kind) and set(PAIR_COLUMNS) & set(rows[0][1]) else ()
    contexts, ambiguous = {}, {}
    for line, row in rows:
        try:
            row |= {name: _picture(path.parent, name, row.get(name, "")) for name in pictures}
            contexts[line] = context_of(row, kind, line)
        except AmbiguousTarget:
            ambiguous[str(line)] = row["word"].strip()
        except ValueError as error:
            raise MechgroundError(f"{path}, line {line}: {error}.") from None
    if ambiguous:
        raise MechgroundError(
            f"{path}, line{'s' * (len(ambiguous) > 1)} {listing(list(ambiguous))}: the utterance "
            "holds its word more than once. Put square brackets around the one to predict, as in "
            f"[{next(iter(ambiguous.values()))}]."
        )
    return contexts


def _read_csv(path: Path, kind: str) -> Stimuli:
    contexts = _read_contexts(path, kind)
    if len({context.word for context in contexts.values()}) < 2 and not has_images(kind):
        raise MechgroundError(f"{path}: one word has no foil. Give at least two different words.")
    return Stimuli(path.name, tuple(contexts.values()))


def load_stimuli(source: StrPath = "frames", *, kind: str = "transcripts") -> Stimuli:
    """A built-in set, or a CSV with the columns word, environment, utterance and perhaps referent.

    `kind` is the kind of corpus, which decides the speakers, and for `frames` the frames and nouns.
    `Run.stimuli` passes its own, and for images also chooses the pictures. With `prose`, which is
    for pretrained models, a word may be several words.
    """
    if kind not in SPEAKERS:
        raise unknown("kind of corpus", kind, SPEAKERS)
    if isinstance(source, str) and (name := source.lower()) in BUILT_IN:
        if name == "contexts":
            return Stimuli(name, tuple(_read_contexts(_HERE / "contexts.csv", kind).values()))
        return Stimuli(name, tuple(_crossed(name, kind)))
    path = Path(source)
    if not path.is_file():
        raise MechgroundError(
            f"{path}: no such stimuli. Give a CSV file or one of: {', '.join(BUILT_IN)}."
        )
    return _read_csv(path, kind)
