"""Read a CHAT transcript into an episode.

rustling resolves the speech (retracing, replacements, fragments). Lines are sorted into turns
here, because rustling gives no line numbers, keeps only the last of two tiers with one name, and
reads a stray line as more speech.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from rustling.chat import CHAT

from mechground.corpus import chat_markup
from mechground.corpus.episodes import Episode, Segment, Skipped

SYNTHETIC_HEADER = "@Comment:\tSynthetic data"
MAX_LINE_CHARACTERS = 20_000
MAX_GROUPS_PER_LINE = 200

_MAIN_TIER = re.compile(r"\*([\w+'-]+) ?:\s*")
_DEPENDENT_TIER = re.compile(r"%(\w+) ?:\s*")
_ENV_TIERS = ("act", "sit", "gpx")


@dataclass(slots=True)
class _Turn:
    speaker: str
    speech: str
    descriptions: list[tuple[str, str]]  # (source, text)


def _logical_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Join each indented continuation to its line. Numbers count from 1."""
    start, parts = 0, list[str]()
    for number, line in enumerate(lines, 1):
        text = line.strip().strip("\ufeff\x1a")
        if not text:
            continue
        indented_tier = text[0] == "*" and _MAIN_TIER.match(text)
        if parts and line[0] in " \t" and not indented_tier:
            parts.append(text)
            continue
        if parts:
            yield start, " ".join(parts)
        start, parts = number, [text]
    if parts:
        yield start, " ".join(parts)


def _fault(speech: str) -> str | None:
    if len(speech) > MAX_LINE_CHARACTERS:
        return f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
    if speech.count("<") > MAX_GROUPS_PER_LINE:
        return f"more than the limit of {MAX_GROUPS_PER_LINE} <...> groups"
    if ("[" in speech or "]" in speech) and chat_markup.has_unpaired_bracket(speech):
        return "a square bracket has no partner"
    return None


def _segments(turns: list[_Turn], env_sources: Collection[str]) -> list[Segment]:
    # The closing `.` keeps a turn with no words from vanishing out of rustling's list.
    text = "".join([f"*SPK:\t{turn.speech} .\n" for turn in turns])
    parsed = CHAT.from_strs([text], parallel=False, strict=False, mor_tier=None, gra_tier=None)
    speakers = {turn.speaker for turn in turns}
    spoken_words = chat_markup.spoken_words
    segments = []
    for turn, tokens in zip(turns, parsed.words(by_utterance=True), strict=True):
        later = []
        for source, description in turn.descriptions:
            if source in env_sources:
                before, after = chat_markup.environment_words(description, speakers)
                if before:
                    segments.append(Segment(turn.speaker, "ENV", before))
                if after:
                    later.append(Segment(turn.speaker, "ENV", after))
        if words := [word for token in tokens for word in spoken_words(token)]:
            segments.append(Segment(turn.speaker, "LAN", words))
        segments += later
    return segments


def read_chat(
    name: str, lines: Iterable[str], env_sources: Collection[str] = chat_markup.DEFAULT_ENV_SOURCES
) -> Iterator[Episode | Skipped]:
    """One episode, empty if the transcript has headers only, after the lines that were skipped."""
    turns: list[_Turn] = []
    turn: _Turn | None = None
    faults: list[Skipped] = []
    synthetic = begun = False
    for number, line in _logical_lines(lines):
        if match := _MAIN_TIER.match(line):
            speech = line[match.end() :]
            if fault := _fault(speech):
                faults.append(Skipped(name, number, fault))
                speech = ""
            turn = _Turn(match[1].upper(), *chat_markup.split_events(speech))
            turns.append(turn)
        elif match := _DEPENDENT_TIER.match(line):
            if (tier := match[1].lower()) not in _ENV_TIERS:
                continue
            if turn is None:
                faults.append(Skipped(name, number, f"%{tier} has no utterance above it"))
            elif len(line) > MAX_LINE_CHARACTERS:
                faults.append(Skipped(name, number, str(_fault(line))))
            else:
                turn.descriptions.append((tier, line[match.end() :]))
        elif line[0] == "@":
            begun = begun or line.lower().startswith("@begin")
            synthetic = synthetic or line.split()[:3] == SYNTHETIC_HEADER.split()
        else:
            reason = "not a header (@), an utterance (*CHI:), a tier (%act:) or an indented line"
            faults.append(Skipped(name, number, reason))
            if line[0] == "*":
                turn = None  # its tiers must not be credited to the speaker before
    if not turns and not begun:
        yield Skipped(name, None, "not a CHAT transcript: it has no @Begin and no utterance")
        return
    yield from faults
    yield Episode(_segments(turns, env_sources), synthetic)
