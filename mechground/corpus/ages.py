"""A child's age as CHAT writes it, years;months.days, or as a number of months."""

import re
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

_AGE = re.compile(r"(\d{1,3});(?:(\d\d?)(?:[.;](\d\d?)?)?)?\.?|(\d{1,4})", re.ASCII)
_LAST_DAY = 31
_DATE = re.compile(r"(\d\d?)-([a-z]{3})-(\d{4})", re.ASCII)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


class Ages(NamedTuple):
    """A span of ages with both ends included, each in whole months and days."""

    youngest: tuple[int, int]
    oldest: tuple[int, int]

    def holds(self, other: "Ages") -> bool:
        return self.youngest <= other.youngest and other.oldest <= self.oldest

    def meets(self, other: "Ages") -> bool:
        return self.youngest <= other.oldest and other.youngest <= self.oldest


_ANY = Ages((0, 0), (12_000, _LAST_DAY))


def _age(text: str) -> Ages | None:
    """An age lasts as long as its last part: a child is 2;6 for a month, and `2;` for a year."""
    if not (match := _AGE.fullmatch(text)):
        return None
    years, months, days, only_months = (int(part or 0) for part in match.groups())
    if match[1] and not match[2]:
        return Ages((12 * years, 0), (12 * years + 11, _LAST_DAY))
    if months > 11 or days > _LAST_DAY:
        return None
    month = 12 * years + months + only_months
    return Ages((month, days), (month, days if match[3] else _LAST_DAY))


def read_ages(text: str, open_ends: bool = False) -> Ages | None:
    """Read one age, or two with a dash between them. Return None if `text` is neither."""
    parts = [part.strip() for part in re.split("[-–—]", text)]
    ends = [_ANY if open_ends and not part else _age(part) for part in parts]
    first, last = ends[0], ends[-1]
    if len(parts) > 2 or not any(parts) or first is None or last is None:
        return None
    return Ages(first.youngest, last.oldest) if first.youngest <= last.oldest else None


def _date(text: str) -> date | None:
    """Read a CHAT date such as 10-MAR-2001. `strptime` would expect the locale's months."""
    match = _DATE.fullmatch(text.strip().lower())
    try:
        return date(int(match[3]), _MONTHS.index(match[2]) + 1, int(match[1])) if match else None
    except ValueError:
        return None


def ages_from_dates(birth: str, recordings: Iterable[str]) -> Ages | None:
    """Return the span of ages on the days of recording, if all are dates after the birth."""
    born, ages = _date(birth), []
    for day in map(_date, recordings):
        if born is None or day is None or day < born:
            return None
        age = relativedelta(day, born)
        ages.append((12 * age.years + age.months, age.days))
    return Ages(min(ages), max(ages)) if ages else None
