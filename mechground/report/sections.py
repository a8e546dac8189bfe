"""The questions that the page asks of a run, each with the figures that its views give."""

import re
from collections.abc import Sequence

from mechground.core.errors import MechgroundError
from mechground.report.figure import Figure, Section
from mechground.report.results import Results
from mechground.report.view import Topic, View


def _absent(a: Results, views: Sequence[View]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for view in views:
        if view.title and not a.has(view.table) and view.relevant(a):
            reason = a.skipped.get(view.table)
            titles = by_reason.setdefault(
                f"not applicable, as {reason}" if reason else "not run", []
            )
            titles.append(view.title.lower() if titles else view.title)
    return [f"{', '.join(titles)}: {reason}." for reason, titles in by_reason.items()]


def _section(a: Results, topic: Topic) -> Section:
    filled = [view for view in a.filled_views() if view.topic == topic]
    given = [entry for view in filled for entry in view.figures(a)]
    absent = _absent(a, [view for view in a.every_view() if view.topic == topic])
    return Section(
        topic.name,
        topic.question,
        " ".join(filter(None, dict.fromkeys(view.guide(a) for view in filled))),
        [entry for entry in given if isinstance(entry, Figure)],
        [entry for entry in given if isinstance(entry, str)] + absent,
    )


def sections(a: Results) -> list[Section]:
    """Those that have something to show or to say."""
    found = [_section(a, topic) for topic in dict.fromkeys(view.topic for view in a.every_view())]
    names = [figure.name for section in found for figure in section.figures]
    for name in names:
        if not re.fullmatch(r"[\w-]+", name) or names.count(name) > 1:
            raise MechgroundError(
                f"A figure cannot be called {name!r}. Its name is that of its files, so give it "
                "one of its own, made of letters, digits, _ and -."
            )
    return [section for section in found if section.guide or section.figures or section.absent]
