"""Target words in contexts: the built-in sets and a user's CSV."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mechground.corpus import playroom
from mechground.corpus.tokens import speaker_token, word_token, words_of
from mechground.errors import MechgroundError
from mechground.files import StrPath
from mechground.progress import log
from mechground.spreadsheets import read_rows

BUILT_IN = ("frames", "contexts", "playroom")
COLUMNS = ("word", "environment", "utterance")
MAX_CONTEXTS = 100_000
SPEAKER = speaker_token("CHI")

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Context:
    """One word in one context. The model must predict `word:<LAN>` after `prompt()`."""

    word: str
    environment: tuple[str, ...]  # holds the word
    utterance: tuple[str, ...]  # cut before the word
    extra: Mapping[str, str] = field(default_factory=dict)  # further columns, such as category

    def prompt(self, ground: str | None = None) -> list[str]:
        """The tokens of the match prompt, or with `ground` in the word's place, of a mismatch."""
        shown = [(ground or word) if word == self.word else word for word in self.environment]
        return [SPEAKER, *(word_token(word, "ENV") for word in shown), *self.speech()]

    def speech(self) -> list[str]:
        """The prompt without its ENV segment."""
        return [SPEAKER, *(word_token(word, "LAN") for word in self.utterance)]


@dataclass(frozen=True)
class Stimuli:
    """Contexts for two or more words. Each word's foils are all the others."""

    name: str
    contexts: tuple[Context, ...] = field(repr=False)

    @property
    def words(self) -> list[str]:
        return list(dict.fromkeys(context.word for context in self.contexts))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Stimuli":
        contexts = [
            Context(c["word"], tuple(c["environment"]), tuple(c["utterance"]), c["extra"])
            for c in stored["contexts"]
        ]
        return cls(stored["name"], tuple(contexts))


def _context(row: Mapping[str, str]) -> Context:
    target = words_of(row["word"])
    if len(target) != 1:
        raise ValueError(f"the word {row['word']!r} must be one word. Use its last word alone")
    word = target[0]
    environment, utterance = words_of(row["environment"]), words_of(row["utterance"])
    if environment[:2] == ["the", "child"] and word in environment[2:]:
        environment = environment[2:]
    for column, words in (("environment", environment), ("utterance", utterance)):
        if word not in words:
            raise ValueError(f"the {column} does not hold {word!r}. Use that exact form in it")
    extra = {name: cell.strip() for name, cell in row.items() if name not in COLUMNS}
    return Context(word, tuple(environment), tuple(utterance[: utterance.index(word)]), extra)


def _crossed(nouns: Mapping[str, str], frames: Iterable[tuple[str, str]]) -> tuple[Context, ...]:
    frames = list(frames)
    rows = [
        (word, environment.format(word=word), utterance.format(word=word), category)
        for word, category in nouns.items()
        for environment, utterance in frames
    ]
    return tuple(_context(dict(zip((*COLUMNS, "category"), row, strict=True))) for row in rows)


def paper_nouns() -> dict[str, str]:
    """The paper's 100 nouns, each with a model-labelled category."""
    return {
        r["word"]: r["category"] for _, r in read_rows(_HERE / "nouns.csv", ["word", "category"])
    }


def _read_csv(path: Path) -> tuple[Context, ...]:
    rows = read_rows(path, COLUMNS)
    if len(rows) > MAX_CONTEXTS:
        raise MechgroundError(f"{path}: more than the limit of {MAX_CONTEXTS:,} rows. Split it.")
    contexts = []
    first_lines: dict[tuple[str, ...], int] = {}
    for line, row in rows:
        try:
            context = _context(row)
        except ValueError as error:
            raise MechgroundError(f"{path}, line {line}: {error}.") from None
        first = first_lines.setdefault((context.word, *context.prompt()), line)
        if first != line:
            log.warning(
                "%s, line %d: the same prompt as line %d; it counts twice", path, line, first
            )
        contexts.append(context)
    if len({context.word for context in contexts}) < 2:
        raise MechgroundError(f"{path}: one word has no foil. Give at least two different words.")
    return tuple(contexts)


def load_stimuli(source: StrPath = "frames") -> Stimuli:
    """`frames`, `contexts`, `playroom`, or a CSV with the columns word, environment, utterance."""
    if source == "frames":
        rows = read_rows(_HERE / "frames.csv", COLUMNS[1:])
        frames = [(row["environment"], row["utterance"]) for _, row in rows]
        return Stimuli("frames", _crossed(paper_nouns(), frames))
    if source == "playroom":
        nouns = dict.fromkeys(playroom.GROUNDED, "grounded") | dict.fromkeys(
            playroom.DECOYS, "decoy"
        )
        return Stimuli(
            "playroom", _crossed(nouns, zip(playroom.ACTIONS, playroom.REMARKS, strict=True))
        )
    if source == "contexts":
        return Stimuli("contexts", _read_csv(_HERE / "contexts.csv"))
    path = Path(source)
    if not path.is_file():
        raise MechgroundError(
            f"{path}: no such stimuli. Give a CSV file or one of: {', '.join(BUILT_IN)}."
        )
    return Stimuli(path.name, _read_csv(path))
