"""The frames of the reference tests: the built-in ones, which are model-written, or a user's."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mechground.core.errors import MechgroundError
from mechground.core.spreadsheets import read_rows

TESTS = ("binding", "negation", "new_word", "place")  # both scenes hold the same things
CONTROLS = ("scrambled", "aside")  # these say what ordinary gain is made of
PLAIN = "plain"  # ordinary gain, where the user's stimuli measure something else
FEWEST_FRAMES = 3  # or an interval could say nothing of other wordings
_MOST_FRAMES = 1000
_GAP = re.compile(r"\{\s*([^{}]*?)\s*\}")


class ReferenceFrame(NamedTuple):
    """`{referent}` stands for the word's own referent, and `{other}` for another word's."""

    test: str
    environment: str  # with the referent first; for `place`, the question about the left
    reordered: str  # with the referent second; for `place`, the question about the right
    utterance: str
    reordered_utterance: str
    speaker: str = ""  # of the utterance, for a model with ENV tokens


def reference_name(source: object) -> str | None:
    """If `source` names a test or a control."""
    name = source.strip().lower() if isinstance(source, str) else None
    return name if name in (*TESTS, *CONTROLS) else None


def filled(text: str, **values: str) -> str:
    return _GAP.sub(lambda gap: values[gap[1]], text)


def frames_for(test: str, *sources: Iterable[ReferenceFrame]) -> list[ReferenceFrame]:
    """Those of the first source that has any."""
    found = ([frame for frame in source if frame.test == test] for source in sources)
    return next(filter(None, found), [])


def _frame(row: dict[str, str]) -> ReferenceFrame:
    """Raises a ValueError that says what is wrong with the row."""
    row = {k: _GAP.sub(lambda gap: f"{{{gap[1].lower()}}}", v.strip()) for k, v in row.items()}
    test = re.sub(r"[ -]", "_", row["test"].lower())
    if test not in (*TESTS, "aside"):
        raise ValueError(f"the test {row['test']!r} is none of {', '.join(TESTS)} and aside")
    row["reordered_utterance"] = row.get("reordered_utterance") or row["utterance"]
    frame = ReferenceFrame(test, *(row.get(name, "") for name in ReferenceFrame._fields[1:]))
    scenes = {"place": ([], []), "aside": (["referent"], [])}.get(
        test, (["referent", "other"], ["other", "referent"])
    )
    for name, gaps in zip(frame._fields[1:5], (*scenes, ["word"], ["word"]), strict=True):
        if _GAP.findall(getattr(frame, name)) != gaps:
            wanted = " and then ".join(f"{{{gap}}}" for gap in gaps) or "no gap"
            raise ValueError(f"`{name}` must have {wanted}")
    if test == "place" and frame.reordered in ("", frame.environment):
        raise ValueError("`reordered` must ask about the right, as `environment` does the left")
    return frame


def read_reference_frames(path: Path, kind: str | None = None) -> tuple[ReferenceFrame, ...]:
    """`kind` picks among the built-in file's rows."""
    frames = []
    for line, row in read_rows(path, ["test", "environment", "utterance"], most_rows=_MOST_FRAMES):
        try:
            if kind is None or row["kind"] == kind:
                frames.append(_frame(row))
        except ValueError as error:
            raise MechgroundError(f"{path}, line {line}: {error}.") from None
    return tuple(dict.fromkeys(frames))


@cache
def built_in_frames(kind: str) -> tuple[ReferenceFrame, ...]:
    return read_reference_frames(Path(__file__).with_suffix(".csv"), kind)
