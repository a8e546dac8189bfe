"""CHAT's markup within a line: separating events from speech, and cleaning both into words."""

import re
from dataclasses import dataclass
from functools import lru_cache

import regex

from mechground.corpus.tokens import words_of

# A time mark stands between two control characters, which editors and copies often lose.
_BULLET = re.compile("\x15[^\x15]*\x15|•[^•]*•")
_BARE_BULLET = re.compile(r'(?:%\w+:"[^"]*"_|\^U|(?<!\w))\d+_\d{3,}\b-?(?:\^U)?')
_LOCAL_EVENT = re.compile(
    r"\[=!(?P<paralinguistic>[^\]]*)\]"
    r"|\[%(?P<tier>\w+):(?P<inline>[^\]]*)\]"
    r"|\[%(?P<comment>[^\]]*)\]"
    r"|\[\^(?! ?c[\]:.])(?P<complex>[^\]]*)\]"  # `[^ c]` marks a clause, not an event
    r"|\[=(?!\?)(?P<explanation>[^\]]*)\]"
    # BabyLM's plain brackets. CHAT's own codes start with a sign, but for `[x 2]`, `[e]` and `[c]`.
    r"|\[(?! ?(?:x ?\d+|[ec]) ?\])(?P<bracket> ?(?:[^\W0]|<[^\W\d])[^\]]*)\]"
    r"|&=(?P<event>[^\s\[\]<>]*)"
    r"|&\{[ln]=(?P<long>[^\s\[\]<>]*)"  # where it begins; rustling drops its end, `&}l=`
)
_CA_MARKS = regex.compile(
    r"[⌈⌉⌊⌋]\d?|↫[^↫]*↫|[ˈˌʰː]"  # overlaps with their index, stutters, stress and length
    # These three mark a voice, except in a Greek word, which the article Ἡ is by itself.
    r"|(?=[ΫἩΞ])(?<!\p{Greek}\p{M}*)(?!Ἡ \p{Greek})[ΫἩΞ]++(?![\p{Greek}\p{M}])"
)
_BRACKETED = re.compile(r"\[[^\[\]]*\]")
# What follows a word, and how it is said: `a:h`, `choo^choo`, `up↑`. No letter of any script.
_PROSODY = regex.compile(r"[@$].*|(?![+~=´`΄])[:()⁎⁑⁇§\p{S}\p{Cc}]")
_NOT_WORD = re.compile(r"xxx|(?:xx|yy+|www+|0)(?:$|['-])")

_TIMING = re.compile(r"<\s*(bef|aft|dur)(?:ore|er|ing)?\b([^<>]*)>", re.IGNORECASE)
_TIER_MARKUP = re.compile(
    r"<[^<>]*[\d$][^<>]*>"  # scopes: <1w-2w>, <$=1>
    r"|\[[^\[\]]*\]"
    r"|(?<!\w)[$&]\S+"  # codes and fragments: $DEM, &um
    r"|@\S*"
)
_INSIDE_TIER_WORD = regex.compile(r"(?<=\w)[()^]|[()](?=\w)")
_MAYBE_CODE = regex.compile(r"\b(\w+)(?:['’-](?:\p{Ll}{1,4}|S)\b)?")  # MOT, MOT's, MOT-le
# Finnish and Swedish join an ending with a colon: FAT:lta. In English a word follows: CHI:laughs.
_MAYBE_CODE_ABROAD = regex.compile(r"\b(\w+)(?:['’-](?:\p{Ll}{1,4}|S)\b|:\p{Ll}{1,6}\b)?")
_CAPITALS_AND_ENDING = regex.compile(r"([\p{Lu}\d]{2,})\p{Ll}{0,4}")  # MOT, MOTs
_COMMON_CODES = frozenset(["CHI", "MOT", "FAT", "INV", "EXP", "OBS"])
_ROLE_CODES = _COMMON_CODES | {"BRO", "SIS"}
_NO_ENGLISH_WORDS = ("chi", "mot", "inv")


@dataclass(frozen=True)
class Cast:
    """The people of one transcript, whose codes are no words in its descriptions."""

    codes: frozenset[str]  # in capitals
    english: bool

    def is_code(self, word: str) -> bool:
        """`CAT` and `Mot` are codes. `cat`, `Cat`, and outside English `mot`, may be words."""
        if word.islower():
            return self.english and word in _NO_ENGLISH_WORDS
        if word.istitle() and word.isalpha() and len(word) > 1:
            return word in ("Chi", "Mot") or word.upper() in self.codes & _ROLE_CODES
        capitals = _CAPITALS_AND_ENDING.fullmatch(word)
        spellings = {word.upper(), capitals[1] if capitals else ""}
        return len(word) > 1 and any(s in self.codes or s in _COMMON_CODES for s in spellings)


def has_unpaired_bracket(line: str) -> bool:
    """Words after such a bracket cannot be told from markup."""
    rest = _BRACKETED.sub("", line)
    return "[" in rest or "]" in rest


def _without_marks(line: str) -> str:
    """Remove the time marks and those of conversation analysis. Most lines have neither."""
    if not line.isascii() or "\x15" in line:
        line = _CA_MARKS.sub("", _BULLET.sub(" ", line))
    return _BARE_BULLET.sub(" ", line) if "_" in line else line


def split_events(line: str) -> tuple[str, list[tuple[str, str]]]:
    """Return a main tier without its local events, and each event as (source, text)."""
    events = []

    def take(match: re.Match[str]) -> str:
        source = match.lastgroup or ""
        if source == "inline":
            events.append((match["tier"].lower(), match[source]))
        else:
            events.append((source, match[source]))
        # An event can be what a following `[/]` repeats, so a silent filler holds its place.
        return " &-x " if source in ("event", "long") else " "

    line = _without_marks(line)
    if "[" in line or "&" in line:
        line = _LOCAL_EVENT.sub(take, line)
    return line, events


@lru_cache(maxsize=2**17)
def spoken_words(token: str) -> tuple[str, ...]:
    """Split one of rustling's tokens into words: none in punctuation, two in `fishing+rod`."""
    if token.startswith(("&", "0", "[")) or token.endswith("-"):
        return ()
    return tuple(word for word in words_of(_PROSODY.sub("", token)) if not _NOT_WORD.match(word))


def _described_words(text: str, cast: Cast) -> list[str]:
    text = _INSIDE_TIER_WORD.sub("", _TIER_MARKUP.sub(" ", text)).replace("_", " ")
    maybe_code = _MAYBE_CODE if cast.english else _MAYBE_CODE_ABROAD
    text = maybe_code.sub(lambda word: " " if cast.is_code(word[1]) else word[0], text)
    return [word for word in words_of(text) if not _NOT_WORD.match(word)]


def environment_words(text: str, cast: Cast) -> tuple[list[str], list[str]]:
    """Split a description into the words that come before its utterance and those after."""
    first, *marked = _TIMING.split(_without_marks(text))
    before: list[str] = _described_words(first, cast)
    after: list[str] = []
    for timing, inside, following in zip(marked[::3], marked[1::3], marked[2::3], strict=True):
        if re.search(r"\d|\b(bef|aft|dur)\b", inside):
            inside = ""
        words = _described_words(f"{inside} {following}", cast)
        (after if timing.lower() == "aft" else before).extend(words)
    if len(marked) == 3 and marked[0].lower() == "aft" and not after:
        return [], before  # `points <aft>`: the only mark trails the text that it is about
    return before, after
