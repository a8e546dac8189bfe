"""The places in CHAT that ENV text can come from, and what was found in each."""

from collections import Counter, defaultdict
from collections.abc import Collection

from mechground.core.errors import unknown
from mechground.core.progress import listing
from mechground.corpus.episodes import Episode

_TIERS = ("act", "sit", "gpx")
DEFAULT_ENV_SOURCES = (*_TIERS, "event", "paralinguistic", "comment", "complex", "bracket")
# These often gloss the speech or describe a voice, so they count only when asked for.
ENV_SOURCES = (*DEFAULT_ENV_SOURCES, "explanation", "com", "par", "exp", "situation", "long")


def chosen_sources(names: Collection[str] | None) -> list[str]:
    """Return the sources in `names`. `+com` adds one to the default, and `-event` drops one."""
    if names is None:
        return sorted(DEFAULT_ENV_SOURCES)
    changes_only = names and all(name.startswith(("+", "-")) for name in names)
    chosen = set(DEFAULT_ENV_SOURCES if changes_only else ())
    for name in names:
        if (source := name.lstrip("+-%@").lower()) not in ENV_SOURCES:
            raise unknown("ENV source", source, ENV_SOURCES)
        chosen = chosen - {source} if name.startswith("-") else chosen | {source}
    return sorted(chosen)


class EnvTally:
    """Counts what a user needs to see in order to tell scene text from a corpus's own codes."""

    def __init__(self) -> None:
        self.words: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by source
        self._code_like: Counter[str] = Counter()

    def add(self, episode: Episode) -> None:
        for _, stream, words, source in episode.segments:
            if stream == "ENV":
                self.words[source or "env"].update(words)
                self._code_like.update(word for word in words if word in episode.codes)

    def notes(self) -> list[str]:
        if not self._code_like:
            return []
        words = listing([f"{word} ({n:,})" for word, n in self._code_like.most_common()])
        return [
            "These were kept as ENV words, but are also a participant's code in their transcript: "
            f"{words}. Where one means the person, write it in capitals."
        ]
