"""Make a stimuli file from a few frames and a list of words, in any language."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.core.outputs import record_file, require_safe_output
from mechground.core.progress import listing, log
from mechground.core.spreadsheets import write_csv
from mechground.corpus.dataset import Dataset, count_tokens, open_dataset
from mechground.corpus.kinds import has_images
from mechground.corpus.tokens import stream_of, words_of
from mechground.stimuli.columns import MAX_CONTEXTS, Rows, located, read_table
from mechground.stimuli.definitions import read_definitions, seeded_sample
from mechground.stimuli.loading import frames_of, paper_nouns, visual_nouns
from mechground.stimuli.reference_frames import GAP, filled, read_frames
from mechground.stimuli.rows import COLUMNS, AmbiguousTarget, context_of

_PROPOSED = 50
_DEFINED = 100  # words of a dictionary, unless more are asked for
_COUNTS = ["env_count", "lan_count"]
_TEXTS = ("environment", "utterance")

Row = dict[str, str]


@dataclass(frozen=True)
class Crossed:
    """What `make_stimuli` wrote. `str()` gives the summary that the command prints."""

    path: Path
    frames: int
    words: pd.DataFrame = field(repr=False)  # `word`, and with a dataset its two counts

    def __str__(self) -> str:
        crossed = f" in {self.frames:,} frames" if self.frames else ", for you to choose from"
        table = self.words.to_string(index=False)
        return f"{table}\n\n{self.path}: {len(self.words):,} words{crossed}"


def _stream_counts(dataset: Dataset) -> pd.DataFrame:
    """Count each word in both streams, and sort the words by the smaller of their counts."""
    totals = count_tokens(dataset.vocabulary, dataset.tokens)
    counts: dict[str, dict[str, int]] = {name: {} for name in _COUNTS}
    for token, total in zip(dataset.vocabulary, totals.tolist(), strict=True):
        if stream := stream_of(token):
            counts[f"{stream.lower()}_count"][token.rpartition(":")[0]] = total
    table = pd.DataFrame(counts).fillna(0).astype(int).sort_index()
    return table.loc[table.min(axis=1).sort_values(ascending=False, kind="stable").index]


def _read_frames(path: Path, kind: str) -> Rows:
    texts = _TEXTS[has_images(kind) :]
    firsts: dict[tuple[str, ...], tuple[int, Row]] = {}
    for line, frame in read_frames(path, texts, MAX_CONTEXTS):
        for name in texts:
            if "{word}" not in frame[name] and not (
                name == _TEXTS[0] and "{referent}" in frame[name]
            ):
                raise MechgroundError(f"{path}, line {line}: the {name} needs a {{word}}.")
            if re.search("[{}]", GAP.sub("", frame[name])):
                raise MechgroundError(f"{path}, line {line}: a brace has no partner.")
        if (first := firsts.setdefault(tuple(frame.values()), (line, frame))[0]) != line:
            log.warning(
                "%s, line %d: the same frame as line %d; it is used once", path, line, first
            )
    return list(firsts.values())


def _read_words(path: Path) -> dict[str, Row]:
    """Read a list of words, and key each row by its word as a dataset spells it."""
    firsts: dict[str, tuple[int, Row]] = {}
    for line, cells in read_table(path, ["word"]):
        row = {name: cell.strip() for name, cell in cells.items()}
        word = " ".join(w for w in words_of(row["word"]) if not w.endswith("'"))
        if (first := firsts.setdefault(word, (line, row))[0]) != line:
            raise MechgroundError(
                f"{path}: {row['word']!r} is on lines {first} and {line}. Keep one of them."
            )
    return {word: row for word, (_, row) in firsts.items()}


def _proposed(dataset: Dataset | None, counts: pd.DataFrame, frames: Rows) -> dict[str, Row]:
    """Propose the words of both streams that are known to be no names, and are in no frame."""
    assert dataset is not None
    texts = (GAP.sub(" ", frame.get(name, "")) for _, frame in frames for name in _TEXTS)
    allowed = {*dataset.ordinary_words(), *paper_nouns(), *visual_nouns()}
    allowed -= set(words_of(" ".join(texts)))
    both = counts.index[counts.min(axis=1) > 0]
    proposed = {word: {"word": word} for word in both if word in allowed and word[-1] != "'"}
    if len(proposed) < 2:
        raise MechgroundError(
            f"{dataset.path}: fewer than two words occur in both streams and are known not to be "
            "names. Names are told by their capitals when a dataset is prepared, so prepare an "
            "older dataset again. Otherwise list the words with --words."
        )
    return proposed


def _crossed(word: Mapping[str, str], frame: Row, kind: str) -> Row:
    """Put one word into one frame. A ValueError says what is wrong with the result."""
    values = {**word, "referent": word.get("referent") or word["word"]}

    def fill(text: str, **changed: str) -> str:
        if lacking := [name for name in GAP.findall(text) if name not in values]:
            raise ValueError(
                f"nothing fills {{{lacking[0]}}}. Give --words a file with that column"
            )
        return re.sub(" +", " ", filled(text, **values | changed)).strip()

    scene = frame.get("environment", "")
    shown = values["word" if "{referent}" in scene else "referent"]
    row = (
        dict.fromkeys(COLUMNS, "") | frame | {k: v for k, v in word.items() if v or k not in frame}
    )
    row |= {"environment": fill(scene, word=shown), "utterance": fill(frame["utterance"])}
    if frame.get("mismatch") and scene:
        row["mismatch"] = fill(frame["mismatch"], word=shown)
    try:
        context_of(row, kind)
    except AmbiguousTarget:
        if frame["utterance"].count("{word}") > 1:
            raise ValueError(
                "the utterance has {word} twice. Mark the one to predict: [{word}]"
            ) from None
        row["utterance"] = fill(frame["utterance"], word=f"[{word['word']}]")
    return row


def _rows(words: list[Row], frames: Rows, kind: str, path: object) -> list[Row]:
    if len(words) * len(frames) > MAX_CONTEXTS:
        raise MechgroundError(
            f"{len(words):,} words in {len(frames):,} frames are more than the limit of "
            f"{MAX_CONTEXTS:,} stimuli. Use fewer."
        )
    rows = []
    for word in words:
        for line, frame in frames:
            with located(path, f"{line}, with {word['word']!r}"):
                rows.append(_crossed(word, frame, kind))
    return rows


def _from_definitions(
    out: Path, definitions: Path, frames: StrPath | None, words: StrPath | None, top: int | None
) -> Crossed:
    listed: dict[str, Row] | None = None
    if str(words).lower() == "described":
        listed = {word: {"category": category} for word, category in paper_nouns().items()}
    elif words is not None:
        listed = _read_words(Path(words))
    defined = read_definitions(definitions, listed)
    defined = seeded_sample(defined, top or (len(defined) if listed else _DEFINED))
    if len(defined) < 2:
        raise MechgroundError(f"{definitions}: fewer than two words have a definition to use.")
    usual = [(0, dict(zip(_TEXTS, texts, strict=True))) for texts in frames_of("prose")]
    sentences = usual if frames is None else _read_frames(Path(frames), "prose")
    chosen = [(listed or {}).get(word, {}) | row for word, row in defined.items()]
    write_csv(out, pd.DataFrame(_rows(chosen, sentences, "prose", frames or definitions)))
    record_file(out, "stimuli")
    return Crossed(out, len(sentences), pd.DataFrame({"word": list(defined)}))


def make_stimuli(
    out: StrPath,
    *,
    data: StrPath | None = None,
    frames: StrPath | None = None,
    words: StrPath | None = None,
    top: int | None = None,
    definitions: StrPath | None = None,
) -> Crossed:
    """Write a stimuli file with each of `words` in each of `frames`. Both are CSV files.

    Without `words`, take the `top` words that are frequent in both streams of the dataset `data`,
    leaving out any that may be a name.
    Without `frames`, write only the words and their counts, as a list to edit.

    With `definitions`, each word's definition stands for it in the scene, by default in the frames
    of `described`. `words`, which may be `described` too, then picks among them, and `top` takes
    a seeded sample.
    """
    if top is not None and top < 2:
        raise MechgroundError(f"--top is {top}. A word needs a foil, so give 2 or more.")
    require_safe_output(out := Path(out), "stimuli", [data, frames, words, definitions])
    if definitions is not None:
        if data is not None:
            raise MechgroundError("Definitions are for pretrained models. Leave out --data.")
        return _from_definitions(out, Path(definitions), frames, words, top)
    if data is None and (frames is None or words is None or top is not None):
        raise MechgroundError(
            "Words are counted in a dataset. Give one with --data, or give --definitions."
        )
    dataset = None if data is None else open_dataset(data)
    kind = dataset.manifest["kind"] if dataset else "prose"
    sentences = [] if frames is None else _read_frames(Path(frames), kind)
    counts = _stream_counts(dataset) if dataset else pd.DataFrame()
    listed = _read_words(Path(words)) if words else _proposed(dataset, counts, sentences)
    counts = counts.reindex(list(listed), fill_value=0)
    if top or words is None:
        counts = counts.loc[counts.min(axis=1).nlargest(top or _PROPOSED).index]
    if len(counts) < 2:
        raise MechgroundError(f"{words}: one word has no foil. Give two words or more.")
    if absent := counts.index[(counts == 0).any(axis=1)].tolist():
        log.warning("%s lacks these words in one stream or both: %s", data, listing(absent, 200))
    chosen = [listed[word] for word in counts.index]
    if words is None or frames is None:
        numbers = counts.astype(str).to_dict("records")
        chosen = [row | found for row, found in zip(chosen, numbers, strict=True)]
    write_csv(out, pd.DataFrame(_rows(chosen, sentences, kind, frames) if frames else chosen))
    record_file(out, "stimuli")
    return Crossed(out, len(sentences), counts.rename_axis("word").reset_index())
