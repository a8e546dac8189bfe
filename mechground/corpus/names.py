"""Tell a corpus's ordinary words from names, so that no person's name becomes a test word.

Only positive evidence counts. A word is ordinary if it is written in lower case within utterances,
in files that do give names a capital. A file that is all in lower case proves nothing.
"""

import re
from collections import Counter, defaultdict

from mechground.corpus.episodes import Episode
from mechground.corpus.tokens import words_of

_LOWER_CASE_PER_CAPITAL = 5  # `bear` is still ordinary if it is sometimes in `Teddy Bear`
_PRONOUN_I = re.compile(r"I\b")


class NameTally:
    """Collects how each file spells its words, and whom its headers name."""

    def __init__(self) -> None:
        self._spellings: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by file
        self._people: set[str] = set()

    def add(self, file: int, episode: Episode) -> None:
        self._people |= episode.people | episode.codes
        self._spellings[file].update(episode.spellings)

    def ordinary_words(self) -> list[str]:
        spellings, lower, capital = Counter[str](), Counter[str](), Counter[str]()
        for of_file in self._spellings.values():
            if any(token.istitle() and not _PRONOUN_I.match(token) for token in of_file):
                spellings.update(of_file)
        for token, count in spellings.items():
            for word in words_of(token):
                (lower if token.islower() else capital)[word.removesuffix("'s")] += count
        usual = {w for w, count in lower.items() if count >= _LOWER_CASE_PER_CAPITAL * capital[w]}
        return sorted(usual - self._people)
