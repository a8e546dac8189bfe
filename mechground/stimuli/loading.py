"""The built-in stimuli, and a user's CSV."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from mechground.core.errors import MechgroundError, unknown
from mechground.core.files import StrPath
from mechground.core.progress import log
from mechground.core.spreadsheets import read_rows
from mechground.corpus import playroom, shapes
from mechground.corpus.kinds import SPEAKERS, has_images
from mechground.corpus.tokens import words_of
from mechground.stimuli.contexts import Context, Stimuli

BUILT_IN = ("frames", "contexts", "playroom", "shapes")
COLUMNS = ("word", "environment", "utterance")
PAIR_COLUMNS = ("match", "mismatch")  # a user's own pictures
MAX_CONTEXTS = 100_000

_HERE = Path(__file__).parent


def _context(row: Mapping[str, str], kind: str) -> Context:
    target = words_of(row["word"])
    if len(target) != 1:
        raise ValueError(f"the word {row['word']!r} must be one word. Use its last word alone")
    word = target[0]
    texts = {column: words_of(row[column]) for column in _columns(kind)[1:]}
    for column, words in texts.items():
        if word not in words:
            raise ValueError(f"the {column} does not hold {word!r}. Use that exact form in it")
    environment, utterance = texts.get("environment", []), texts["utterance"]
    if environment[:2] == ["the", "child"] and word in environment[2:]:
        environment = environment[2:]
    extra = {name: cell.strip() for name, cell in row.items() if name not in COLUMNS}
    return Context(word, tuple(environment), tuple(utterance[: utterance.index(word)]), extra, kind)


def _columns(kind: str) -> tuple[str, ...]:
    return ("word", "utterance") if has_images(kind) else COLUMNS


def _crossed(
    nouns: Mapping[str, str], frames: Iterable[tuple[str, str]], kind: str
) -> tuple[Context, ...]:
    frames = list(frames)
    rows = [
        (word, environment.format(word=word), utterance.format(word=word), category)
        for word, category in nouns.items()
        for environment, utterance in frames
    ]
    return tuple(
        _context(dict(zip((*COLUMNS, "category"), row, strict=True)), kind) for row in rows
    )


def paper_nouns() -> dict[str, str]:
    """The paper's 100 nouns, each with a model-labelled category."""
    return {
        row["word"]: row["category"]
        for _, row in read_rows(_HERE / "nouns.csv", ["word", "category"])
    }


def visual_nouns() -> dict[str, str]:
    """The paper's nouns for images and a word for each COCO category, with that category."""
    rows = read_rows(_HERE / "visual_nouns.csv", ["word", "coco_category"], filled=["word"])
    return {row["word"]: row["coco_category"] for _, row in rows}


def _frames(kind: str) -> list[tuple[str, str]]:
    rows = read_rows(_HERE / "frames.csv", ["kind", "utterance"])
    return [(row["environment"], row["utterance"]) for _, row in rows if row["kind"] == kind]


def _read_csv(path: Path, kind: str) -> tuple[Context, ...]:
    rows = read_rows(path, _columns(kind))
    if len(rows) > MAX_CONTEXTS:
        raise MechgroundError(f"{path}: more than the limit of {MAX_CONTEXTS:,} rows. Split it.")
    pictures = PAIR_COLUMNS if has_images(kind) and set(PAIR_COLUMNS) & set(rows[0][1]) else ()
    contexts = []
    first_lines: dict[tuple[str, ...], int] = {}
    spellings: dict[str, str] = {}
    for line, row in rows:
        if category := " ".join(words_of(row.get("category", ""))):
            row["category"] = spellings.setdefault(category, row["category"])  # `Toy.` is `toy`
        try:
            for column in pictures:
                file = path.parent / row.get(column, "").strip().replace("\\", "/")
                if not file.is_file():
                    raise ValueError(
                        f"no {column} picture at {file}. Give its path from this file's folder"
                    )
                row[column] = str(file.resolve())
            context = _context(row, kind)
        except ValueError as error:
            raise MechgroundError(f"{path}, line {line}: {error}.") from None
        first = first_lines.setdefault(
            (context.word, *context.prompt(), *(row[c] for c in pictures)), line
        )
        if first != line:
            log.warning(
                "%s, line %d: the same prompt as line %d; it counts twice", path, line, first
            )
        contexts.append(context)
    if len({context.word for context in contexts}) < 2 and not has_images(kind):
        raise MechgroundError(f"{path}: one word has no foil. Give at least two different words.")
    return tuple(contexts)


def load_stimuli(source: StrPath = "frames", *, kind: str = "transcripts") -> Stimuli:
    """A built-in set, or a CSV with the columns word, environment and utterance.

    `kind` is the kind of corpus, which decides the speakers, and for `frames` the frames and nouns.
    `Run.stimuli` passes its own, and for images also chooses the pictures.
    """
    if kind not in SPEAKERS:
        raise unknown("kind of corpus", kind, SPEAKERS)
    if isinstance(source, str) and source.lower() in BUILT_IN:
        source = source.lower()
    if source == "frames":
        nouns = dict.fromkeys(visual_nouns(), "") if has_images(kind) else paper_nouns()
        return Stimuli("frames", _crossed(nouns, _frames(kind), kind))
    if source == "shapes":
        return Stimuli(
            "shapes",
            _crossed(
                dict.fromkeys(shapes.OBJECTS, ""),
                [("{word}", f"{o} {{word}}") for o in shapes.OPENINGS],
                kind,
            ),
        )
    if source == "playroom":
        nouns = dict.fromkeys(playroom.GROUNDED, "grounded") | dict.fromkeys(
            playroom.DECOYS, "decoy"
        )
        return Stimuli(
            "playroom", _crossed(nouns, zip(playroom.ACTIONS, playroom.REMARKS, strict=True), kind)
        )
    if source == "contexts":
        return Stimuli("contexts", _read_csv(_HERE / "contexts.csv", kind))
    path = Path(source)
    if not path.is_file():
        raise MechgroundError(
            f"{path}: no such stimuli. Give a CSV file or one of: {', '.join(BUILT_IN)}."
        )
    return Stimuli(path.name, _read_csv(path, kind))
