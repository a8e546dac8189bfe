"""Read a user's own episodes: one JSON object a line, as docs/data.md describes."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from mechground.core.errors import MechgroundError, unknown
from mechground.core.text import MAX_LINE_MB, NOT_UNICODE, is_undecoded
from mechground.corpus.ages import read_ages
from mechground.corpus.episodes import Episode, Segment, Skipped
from mechground.corpus.tokens import Stream, words_of

_TEXT_KEYS: dict[str, Stream] = {"env": "ENV", "lan": "LAN", "env_after": "ENV"}


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {key.strip().lower(): value for key, value in pairs}
    if len(fields) < len(pairs):
        raise MechgroundError("a key occurs twice in one object")
    return fields


def _segments(turn: Any) -> Iterator[Segment]:
    if not isinstance(turn, dict):
        raise MechgroundError('each turn must be an object such as {"lan": "want the ball"}')
    for key in turn:
        if key != "speaker" and key not in _TEXT_KEYS:
            raise unknown("key in a turn", key, ["speaker", *_TEXT_KEYS])
    speaker = turn.get("speaker") or "CHI"
    if not isinstance(speaker, str) or not re.fullmatch(r"[\w-]+", speaker.strip()):
        raise MechgroundError('"speaker" must be one word such as "MOT"')
    for key, stream in _TEXT_KEYS.items():
        text = turn.get(key)
        if not isinstance(text, str | None):
            raise MechgroundError(f'"{key}" must be text')
        if words := words_of(text or ""):
            yield Segment(speaker.strip().upper(), stream, words)


def _episode(line: str) -> Episode:
    try:
        record = json.loads(line, object_pairs_hook=_fields)
    except ValueError as error:
        cause = getattr(error, "msg", error)
        raise MechgroundError(f"not JSON ({cause}); write one whole episode a line") from None
    except RecursionError:
        raise MechgroundError("nested deeper than JSON can be read (about 1,000 levels)") from None
    if not isinstance(record, dict) or not isinstance(record.get("turns"), list):
        raise MechgroundError('an episode needs a list under "turns"')
    segments = [segment for turn in record["turns"] for segment in _segments(turn)]
    if not segments:
        raise MechgroundError("the episode has no words")
    synthetic = str(record.get("synthetic")).lower() in ("true", "1", "yes")
    age = re.sub(r"^(\d+)\.\d+$", r"\1", str(record.get("age")))  # 18.5 is in the month 18
    spellings = [word for turn in record["turns"] for word in (turn.get("lan") or "").split()[1:]]
    return Episode(segments, synthetic, ages=read_ages(age), spellings=spellings)


def read_jsonl(name: str, lines: Iterable[str]) -> Iterator[Episode | Skipped]:
    empty = True
    for number, line in enumerate(lines, 1):
        if is_undecoded(line):
            empty = False
            yield Skipped(name, number, NOT_UNICODE)
        elif len(line.encode()) >= MAX_LINE_MB * 2**20:
            empty = False
            yield Skipped(name, number, f"longer than the limit of {MAX_LINE_MB} MB. Split it")
        elif text := line.strip().strip("\ufeff\x1a"):
            empty = False
            try:
                yield _episode(text)._replace(origin=(name, number))
            except MechgroundError as error:
                yield Skipped(name, number, str(error))
    if empty:
        yield Skipped(name, None, "the file is empty")
