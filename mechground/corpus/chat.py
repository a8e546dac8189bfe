"""Read CHAT transcripts, or BabyLM's plainer copy of them, into episodes.

rustling resolves the speech (retracing, replacements, fragments). Lines are sorted into turns
here, because rustling gives no line numbers, keeps only the last of two tiers with one name, and
reads a stray line as more speech.
"""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from rustling.chat import CHAT

from mechground.core.text import NOT_UNICODE, is_undecoded
from mechground.corpus import chat_markup
from mechground.corpus.ages import Ages, ages_from_dates, read_ages
from mechground.corpus.env_sources import DEFAULT_ENV_SOURCES
from mechground.corpus.episodes import Episode, Segment, Skipped
from mechground.corpus.tokens import words_of

SYNTHETIC_HEADER = "@Comment:\tSynthetic data"
MAX_LINES = 4_000_000
MAX_LINE_CHARACTERS = 20_000
MAX_GROUPS_PER_LINE = 200

_MAIN_TIER = re.compile(r"\*([\w+'-]+) ?:\s*")
_DEPENDENT_TIER = re.compile(r"%(\w+) ?:\s*")
_HEADER = re.compile(r"@([\w ]*):?\s*")
_NEXT_TRANSCRIPT = re.compile(r"= = = .* = = =")  # BabyLM puts many in one file
_NOT_CHAT = "not a CHAT transcript: it has no @Begin and no utterance"
_ENV_TIERS = ("act", "sit", "gpx", "com", "par", "exp")
_TURNS_AT_ONCE = 200  # rustling takes over 100 bytes of memory for each byte that it parses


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


def _cast(turns: list[_Turn], participants: list[str], languages: list[str]) -> chat_markup.Cast:
    """Collect the participants' codes. Each half of a pair such as NAN-CHI is a code too."""
    named = {turn.speaker for turn in turns} | {code.upper() for code in participants}
    codes = frozenset(half for code in named for half in re.split("[-+]", code))
    return chat_markup.Cast(codes, english=set(languages) <= {"eng", "en"})


def _segments(
    turns: list[_Turn], cast: chat_markup.Cast, env_sources: Collection[str], spellings: list[str]
) -> Iterator[Segment]:
    """Yield the turns' segments, and add their words as written to `spellings`."""
    # The closing `.` keeps a turn with no words from vanishing out of rustling's list.
    text = "".join([f"*SPK:\t{turn.speech} .\n" for turn in turns])
    parsed = CHAT.from_strs([text], parallel=False, strict=False, mor_tier=None, gra_tier=None)
    spoken_words = chat_markup.spoken_words
    for turn, tokens in zip(turns, parsed.words(by_utterance=True), strict=True):
        later = []
        spellings += map(sys.intern, tokens[1:])
        for source, description in turn.descriptions:
            if source in env_sources:
                before, after = chat_markup.environment_words(description, cast)
                if before:
                    yield Segment(turn.speaker, "ENV", before, source)
                if after:
                    later.append(Segment(turn.speaker, "ENV", after, source))
        if words := [word for token in tokens for word in spoken_words(token)]:
            yield Segment(turn.speaker, "LAN", words)
        yield from later


def _people(
    headers: dict[str, str], ids: list[str], dates: list[str]
) -> tuple[set[tuple[str, str]], Ages | None]:
    """Return each code with its role, and the age of CHI or else of the target children."""
    listed = [entry.split() for entry in headers.get("participants", "").split(",")]
    roles = {(entry[0].upper(), entry[-1]) for entry in listed if len(entry) > 1}
    written = {name[7:].upper(): text for name, text in headers.items() if name[:7] == "age of "}
    for line in ids:
        _, _, code, age, _, _, _, role, *_ = (cell.strip() for cell in (line + "|" * 8).split("|"))
        roles |= {(code.upper(), role)} if role else set()
        written |= {code.upper(): age} if age else {}
    targets = [code for code, role in roles if role.lower() == "target_child"]
    for codes in (["CHI"], targets):
        ages = (
            read_ages(written.get(code, ""))
            or ages_from_dates(headers.get(f"birth of {code.lower()}", ""), dates)
            for code in codes
        )
        if spans := [span for span in ages if span]:
            return roles, Ages(min(s.youngest for s in spans), max(s.oldest for s in spans))
    return roles, None


def _episode(
    turns: list[_Turn], headers: dict[str, str], synthetic: bool, env_sources: Collection[str]
) -> Episode:
    """Make an episode. This empties `turns`, so that a large transcript is not held twice."""
    participants = re.findall(r"(?:^|,)\s*([^\s,]+)", headers.get("participants", ""))
    cast = _cast(turns, participants, re.findall(r"\w+", headers.get("languages", "").lower()))
    segments, spellings = list[Segment](), list[str]()
    while turns:
        segments += _segments(turns[:_TURNS_AT_ONCE], cast, env_sources, spellings)
        del turns[:_TURNS_AT_ONCE]
    codes = frozenset(code.lower() for code in cast.codes)
    return Episode(segments, synthetic, codes=codes, spellings=spellings)


def _names(participants: str, ids: list[str]) -> frozenset[str]:
    """A participant's name stands between a code and a role. A corpus is often named for one."""
    entries = (entry.split()[1:] for entry in participants.split(","))
    names = [name for entry in entries for name in entry[:-1] or entry]
    corpora = [name for line in ids for name in line.split("|")[1:2]]
    return frozenset(words_of(" ".join([*names, *corpora]).replace("-", " ")))


def _bracketed_scene(line: str) -> list[tuple[str, str]]:
    """Return the descriptions on a line of plain brackets, which is BabyLM's `%act` tier."""
    if line[0] != "[" or _fault(line):
        return []
    rest, events = chat_markup.split_events(line)
    return [] if rest.strip(" .") or any(source != "bracket" for source, _ in events) else events


def _read_transcript(
    name: str, lines: Iterable[tuple[int, str]], env_sources: Collection[str]
) -> Iterator[Episode | Skipped]:
    """Yield the skipped lines and then one episode, which is empty if nobody speaks."""
    turns: list[_Turn] = []
    turn: _Turn | None = None
    faults: list[Skipped] = []
    headers: dict[str, str] = {}
    ids: list[str] = []
    dates: list[str] = []
    situations: list[tuple[str, str]] = []  # waiting for the turn that they lead up to
    synthetic = False
    for count, (number, line) in enumerate(lines, 1):
        if is_undecoded(line):  # the lines that do decode need not be right either
            yield Skipped(name, None, f"line {number}: {NOT_UNICODE}")
            return
        if count > MAX_LINES:
            yield Skipped(name, None, f"more than the limit of {MAX_LINES:,} lines. Split it")
            return
        if match := _MAIN_TIER.match(line):
            speech = line[match.end() :]
            if fault := _fault(speech):
                faults.append(Skipped(name, number, fault))
                speech = ""
            speech, events = chat_markup.split_events(speech)
            turn, situations = _Turn(sys.intern(match[1].upper()), speech, situations + events), []
            turns.append(turn)
        elif match := _DEPENDENT_TIER.match(line):
            if (tier := match[1].lower()) not in _ENV_TIERS or tier not in env_sources:
                continue
            if turn is None:
                faults.append(Skipped(name, number, f"%{tier} has no utterance above it"))
            elif len(line) > MAX_LINE_CHARACTERS:
                faults.append(Skipped(name, number, str(_fault(line))))
            else:
                turn.descriptions.append((tier, line[match.end() :]))
        elif match := _HEADER.match(line):
            header = match[1].strip().lower()
            headers[header] = text = line[match.end() :]
            if header == "id":
                ids.append(text)
            elif header == "date":
                dates.append(text)
            if header == "situation" and header in env_sources:
                if len(line) > MAX_LINE_CHARACTERS:
                    faults.append(Skipped(name, number, str(_fault(line))))
                else:
                    situations.append((header, text))
            synthetic = synthetic or line.split()[:3] == SYNTHETIC_HEADER.split()
        elif scene := _bracketed_scene(line):
            (situations if turn is None else turn.descriptions).extend(scene)
        else:
            reason = "not a header (@), an utterance (*CHI:), a tier (%act:) or an indented line"
            faults.append(Skipped(name, number, reason))
            if line[0] == "*":
                turn = None  # its tiers must not be credited to the speaker before
    if not turns and "begin" not in headers:
        yield Skipped(name, None, _NOT_CHAT)
        return
    if turns and situations:
        turns.append(_Turn(turns[-1].speaker, "", situations))
    yield from faults
    roles, ages = _people(headers, ids, dates)
    episode = _episode(turns, headers, synthetic, env_sources)
    people = _names(headers.get("participants", ""), ids)
    yield episode._replace(roles=frozenset(roles), ages=ages, origin=(name, None), people=people)


def read_chat(
    name: str, lines: Iterable[str], env_sources: Collection[str] = DEFAULT_ENV_SOURCES
) -> Iterator[Episode | Skipped]:
    """Yield an episode for each transcript in the file, after any of its skipped lines."""
    runs = groupby(_logical_lines(lines), lambda line: bool(_NEXT_TRANSCRIPT.fullmatch(line[1])))
    empty = True
    for is_title, transcript in runs:
        if not is_title:
            empty = False
            yield from _read_transcript(name, transcript, env_sources)
    if empty:
        yield Skipped(name, None, _NOT_CHAT)
