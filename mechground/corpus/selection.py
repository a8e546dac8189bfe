"""Keep only some speakers' words, or only the transcripts of some ages."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.progress import listing
from mechground.corpus.ages import read_ages
from mechground.corpus.episodes import Episode, Skipped

Numbered = tuple[int, Episode | Skipped]


def _spelled(name: str) -> str:
    """Normalise a code or a role, so that `target child` equals `Target_Child`."""
    return re.sub(r"\s+", "_", name.strip().lstrip("*")).upper()


class Selection:
    """This applies `--speakers` and `--ages`, and counts what they keep and leave out."""

    def __init__(self, speakers: Collection[str] | None = None, ages: str | None = None) -> None:
        given = [speakers] if isinstance(speakers, str) else speakers or ()
        names = {_spelled(name) for entry in given for name in entry.split(",")} - {""}
        if speakers is not None and not names:
            raise MechgroundError("--speakers names nobody. Give codes or roles, as in MOT,Father.")
        self.speakers, self.ages = sorted(names), None if ages is None else str(ages).strip()
        self._dropped = {name[1:] for name in names if name.startswith("-")}
        self._kept = {name for name in names if not name.startswith("-")}
        self._span = None if self.ages is None else read_ages(self.ages, open_ends=True)
        if self.ages is not None and self._span is None:
            raise MechgroundError(
                f"--ages {ages}: write the younger age first, as years;months or as whole months. "
                'Both "1;6-2;6" and 18-30 work. A shell needs the quotes.'
            )
        self._turns: Counter[str] = Counter()  # utterances, by code and by role
        self.notes: list[str] = []  # known once all has been read
        self._episodes = self._ageless = self._outside = 0

    def _of_chosen_speakers(self, episode: Episode) -> Episode:
        """Drop the speech of the other speakers. Scenes stay, whoever's turn they belong to."""
        silenced = set()
        for code, times in Counter(
            s.speaker for s in episode.segments if s.stream == "LAN"
        ).items():
            names = {code, *(_spelled(role) for who, role in episode.roles if who == code)}
            self._turns.update(dict.fromkeys(names, times))
            if names & self._dropped or (self._kept and not names & self._kept):
                silenced.add(code)
        kept = [s for s in episode.segments if s.stream == "ENV" or s.speaker not in silenced]
        return episode._replace(segments=kept)

    def _chosen(self, episode: Episode) -> Episode | Skipped | None:
        if episode.kind != "transcripts":
            raise MechgroundError("--speakers and --ages are for transcripts. Leave them out.")
        self._episodes += 1
        if self._span and episode.ages is None:
            self._ageless += 1
            return Skipped(*episode.origin, "it gives no age for the child, which --ages needs")
        if self._span and episode.ages and not self._span.holds(episode.ages):
            self._outside += 1
            reason = f"the age that it gives lies only partly within {self.ages}"
            return Skipped(*episode.origin, reason) if self._span.meets(episode.ages) else None
        return self._of_chosen_speakers(episode)

    def apply(self, items: Iterable[Numbered]) -> Iterator[Numbered]:
        if not self.speakers and not self._span:
            yield from items
            return
        for number, item in items:
            if (chosen := item if isinstance(item, Skipped) else self._chosen(item)) is not None:
                yield number, chosen
        self._check_outcome()

    def _check_outcome(self) -> None:
        if self._episodes and self._episodes == self._ageless + self._outside:
            raise MechgroundError(
                f"No transcript lies within --ages {self.ages}: {self._outside:,} are of other "
                f"ages, and {self._ageless:,} give no age. A number alone counts months."
            )
        if self._ageless:
            self.notes.append(f"{self._ageless:,} transcripts give no age and are left out.")
        if self._turns and (absent := sorted((self._kept | self._dropped) - set(self._turns))):
            message = (
                f"--speakers: nobody with the code or role {listing(absent)} speaks here. The "
                f"commonest are {listing([name for name, _ in self._turns.most_common()], 12)}."
            )
            if set(absent) >= (self._kept or self._dropped):
                raise MechgroundError(message)
            self.notes.append(message)

    def record(self) -> dict[str, Any]:
        """Describe the selection for the dataset's manifest. It is empty if all was kept."""
        ages = {"ages": self.ages, "without_age": self._ageless, "other_ages": self._outside}
        return ({"speakers": self.speakers} if self.speakers else {}) | (ages if self._span else {})
