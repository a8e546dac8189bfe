"""CHAT's markup within a line: separating events from speech, and cleaning both into words."""

import re
from collections.abc import Collection
from functools import lru_cache

from mechground.corpus.tokens import words_of

# The places that ENV text can come from. `[= ...]` often glosses a word, so it is off by default.
ENV_SOURCES = ("act", "sit", "gpx", "event", "paralinguistic", "comment", "complex", "explanation")
DEFAULT_ENV_SOURCES = ENV_SOURCES[:-1]

_BULLET = re.compile("\x15[^\x15]*\x15|•[^•]*•")
_LOCAL_EVENT = re.compile(
    r"\[=!(?P<paralinguistic>[^\]]*)\]"
    r"|\[%(?P<tier>\w+):(?P<inline>[^\]]*)\]"
    r"|\[%(?P<comment>[^\]]*)\]"
    r"|\[\^(?! ?c[\]:.])(?P<complex>[^\]]*)\]"  # `[^ c]` marks a clause, not an event
    r"|\[=(?!\?)(?P<explanation>[^\]]*)\]"
    r"|&=(?P<event>[^\s\[\]<>]*)"
)
# Overlap brackets with their index, stutters, and the letters that CA uses as voice marks.
_CA_MARKS = re.compile(r"[⌈⌉⌊⌋]\d?|↫[^↫]*↫|[ΫἩΞˈˌʰː]")
_BRACKETED = re.compile(r"\[[^\[\]]*\]")
_INSIDE_WORD = re.compile(r"[@$].*|[^\w\s'’‘ʼ´`+~/,;.!?…„‡—–\u0300-\u036f\u0900-\u0e7f-]")
_NOT_WORDS = frozenset(["xxx", "yyy", "www", "xx", "yy", "0"])

_TIMING = re.compile(r"<\s*(bef|aft|dur)(?:ore|er|ing)?\b([^<>]*)>", re.IGNORECASE)
_TIER_MARKUP = re.compile(
    r"<[^<>]*[\d$][^<>]*>"  # scopes: <1w-2w>, <$=1>
    r"|\[[^\[\]]*\]"
    r"|(?<!\w)[$&]\S+"  # codes and fragments: $DEM, &um
    r"|@\S*"
)
_INSIDE_TIER_WORD = re.compile(r"(?<=\w)[()^]|[()](?=\w)")
_SPEAKER_CODE = re.compile(r"\b(?:[A-Z][A-Z0-9]+|(?i:chi|mot))\b(?:['’][sS]\b)?")
_COMMON_CODES = frozenset(["CHI", "MOT", "FAT", "INV", "EXP", "OBS"])


def has_unpaired_bracket(line: str) -> bool:
    """Words after such a bracket cannot be told from markup."""
    rest = _BRACKETED.sub("", line)
    return "[" in rest or "]" in rest


def split_events(line: str) -> tuple[str, list[tuple[str, str]]]:
    """A main tier without its local events, and each event as (source, text)."""
    events = []

    def take(match: re.Match[str]) -> str:
        source = match.lastgroup or ""
        if source == "inline":
            events.append((match["tier"].lower(), match[source]))
        else:
            events.append((source, match[source]))
        # An event can be what a following `[/]` repeats, so a silent filler holds its place.
        return " &-x " if source == "event" else " "

    if not line.isascii() or "\x15" in line:
        line = _CA_MARKS.sub("", _BULLET.sub(" ", line))
    if "[" in line or "&=" in line:
        line = _LOCAL_EVENT.sub(take, line)
    return line, events


@lru_cache(maxsize=2**17)
def spoken_words(token: str) -> tuple[str, ...]:
    """The words in one of rustling's tokens: none in punctuation, two in `fishing+rod`."""
    if token.startswith(("&", "0", "[")) or token.endswith("-"):
        return ()
    return tuple(word for word in words_of(_INSIDE_WORD.sub("", token)) if word not in _NOT_WORDS)


def _described_words(text: str, speakers: Collection[str]) -> list[str]:
    def drop_code(match: re.Match[str]) -> str:
        code = re.split("['’]", match[0])[0].upper()
        return " " if code in speakers or code in _COMMON_CODES else match[0]

    text = _INSIDE_TIER_WORD.sub("", _TIER_MARKUP.sub(" ", text)).replace("_", " ")
    return [w for w in words_of(_SPEAKER_CODE.sub(drop_code, text)) if w not in _NOT_WORDS]


def environment_words(text: str, speakers: Collection[str]) -> tuple[list[str], list[str]]:
    """The words of a description that belong before its utterance, and those that belong after."""
    first, *marked = _TIMING.split(_CA_MARKS.sub("", _BULLET.sub(" ", text)))
    before: list[str] = _described_words(first, speakers)
    after: list[str] = []
    for timing, inside, following in zip(marked[::3], marked[1::3], marked[2::3], strict=True):
        if re.search(r"\d|\b(bef|aft|dur)\b", inside):
            inside = ""
        words = _described_words(f"{inside} {following}", speakers)
        (after if timing.lower() == "aft" else before).extend(words)
    if len(marked) == 3 and marked[0].lower() == "aft" and not after:
        return [], before  # `points <aft>`: the only mark trails the text that it is about
    return before, after
