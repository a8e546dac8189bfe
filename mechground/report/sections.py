"""The questions that the page asks of a run, each with the figures that its views give."""

import re
from collections.abc import Sequence

from mechground.core.errors import MechgroundError
from mechground.report.figure import Figure, Section
from mechground.report.group import Group
from mechground.report.view import Topic, View


def _absent(group: Group, views: Sequence[View]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for view in views:
        if view.placement.title and not group.has(view.table) and view.placement.relevant(group):
            reason = group.skipped.get(view.table)
            titles = by_reason.setdefault(
                f"not applicable, as {reason}" if reason else "not run", []
            )
            titles.append(view.placement.title.lower() if titles else view.placement.title)
    return [f"{', '.join(titles)}: {reason}." for reason, titles in by_reason.items()]


def _section(group: Group, topic: Topic) -> Section:
    filled = [view for view in group.filled_views() if view.placement.topic == topic]
    given = [entry for view in filled for entry in view.figures(group)]
    absent = _absent(group, [view for view in group.views if view.placement.topic == topic])
    guides = dict.fromkeys(group.resolved(view.placement.guide) for view in filled)
    return Section(
        topic.name,
        topic.question,
        " ".join(filter(None, guides)),
        [entry.along(group.run.unit.axis) for entry in given if isinstance(entry, Figure)],
        [entry for entry in given if isinstance(entry, str)] + absent,
    )


def sections(group: Group) -> list[Section]:
    """The sections that have a guide, a figure, or a reason for lacking one."""
    found = [
        _section(group, topic)
        for topic in dict.fromkeys(view.placement.topic for view in group.views)
    ]
    names = [figure.name for section in found for figure in section.figures]
    for name in names:
        if not re.fullmatch(r"[\w-]+", name) or names.count(name) > 1:
            raise MechgroundError(
                f"A figure cannot be called {name!r}. Its files are named after it, so give it "
                "a unique name made of letters, digits, _ and -."
            )
    return [section for section in found if section.guide or section.figures or section.absent]
