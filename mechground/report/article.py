"""An article is the body of a page: about one run, or a comparison, a study or the game."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from mechground.core.files import plain
from mechground.core.progress import listing
from mechground.core.spreadsheets import csv_bytes
from mechground.report.claims import Verdict
from mechground.report.embedding import inline_file, inline_json
from mechground.report.figure import Figure
from mechground.report.findings import Finding, joined, quantity
from mechground.report.glossary import Glossary, terms_of
from mechground.report.group import Group
from mechground.report.methods import Methods, methods, model_shape
from mechground.report.publish import PublishedFigure
from mechground.report.sections import Part, Section, sections
from mechground.report.view import HEADS, OVERVIEW, WHEN, Topic, Widget


class Sheet(NamedTuple):
    """A whole table, which is written as CSV beside the page and offered in it."""

    caption: str
    rows: pd.DataFrame


@dataclass
class Article:
    label: str
    verdict: Finding
    sections: list[Section]
    methods: Methods
    terms: Mapping[str, str]  # a sentence for each term, by a regular expression for its start
    synthetic: bool
    facts: Sequence[str] = ()
    notes: Sequence[str] = ()
    sheets: Mapping[str, Sheet] = field(default_factory=dict)  # by the file's name
    folder: str = ""  # in which its files lie, among those of other articles
    group: Group | None = None  # only a run's article has one
    introduction: str = ""  # the page's first sentences, with any tokens between backticks
    missing: Sequence[str] = ()  # sentences on what was not run, or has nothing to show
    results: list[str] = field(default_factory=list)  # the paths of Parquet files beside the page

    def __post_init__(self) -> None:
        """Explain each term once. What is in view comes before what opens with a click."""
        if not self.sections or self.sections[0].name != OVERVIEW.name:
            self.sections.insert(0, Section(Part(OVERVIEW, []), []))
        glossary, [first, *_] = Glossary(self.terms), self.sections
        claims = (verdict.claim.text for verdict in first.every(Verdict))
        said = [self.verdict.answer, *(answer.answer for answer in self.brief.values()), *claims]
        first.lead.terms = glossary.new_in(self.introduction, *said)
        hidden = (part for section in self.sections for part in section.more)
        for part in (*(section.lead for section in self.sections), *hidden):
            part.terms += glossary.new_in(*part.texts())
        self.explained = glossary.explained

    @property
    def brief(self) -> dict[str, Finding]:
        """The answers that a run's first screen repeats, by the name of their section."""
        repeated = (s for s in self.sections if self.group and s.lead.topic in (WHEN, HEADS))
        return {section.name: section.answer for section in repeated if section.answer}

    def every(self, kind: type) -> list[Any]:
        return [item for section in self.sections for item in section.every(kind)]

    def condition_of(self, widget: Widget) -> str:
        """The one condition of the stimuli that a widget shows, if they have several."""
        views = self.group.views if self.group else ()
        is_of_one = any(v.placement.widget == widget and v.placement.by_condition for v in views)
        return (self.group and is_of_one and self.group.stimuli.condition) or ""

    @property
    def heading(self) -> str:
        """What stands above its findings in a terminal."""
        return f"{self.label}{' (synthetic data)' if self.synthetic else ''}"

    @property
    def findings(self) -> list[Finding]:
        claims = (verdict.finding() for verdict in self.every(Verdict))
        return list(dict.fromkeys([self.verdict, *claims, *self.every(Finding)]))

    @cached_property
    def files(self) -> dict[str, bytes]:
        return {name: csv_bytes(sheet.rows) for name, sheet in self.sheets.items()}

    @cached_property
    def inlined(self) -> dict[str, str | None]:
        return {name: inline_file(content) for name, content in self.files.items()}

    def published(self) -> Iterator[PublishedFigure]:
        step = self.group.last if self.group else None
        for figure in self.every(Figure):
            facts = [self.group.label, figure.condition] if self.group else []
            if self.group and not self.group.is_single_model:
                is_one_step = figure.per_step or len(self.group.steps) == 1
                facts += [self.group.spelled(self.group.last)] if is_one_step else []
            if not figure.is_empty(step):
                subtitle = " · ".join(filter(None, facts))
                name = self.folder + figure.name
                yield PublishedFigure(name, figure, step, subtitle, self.synthetic)

    def data(self, room_bytes: float) -> dict[str, Any]:
        """What the page's scripts need. The widgets share the room that the figures leave."""
        group, widgets = self.group, dict[str, Any]()
        figures = {f.name: f.for_page(group and group.last) for f in self.every(Figure)}
        room_bytes -= len(inline_json([figures, self.inlined]))
        for widget in self.every(Widget):
            widgets[widget.stem.name] = plain(widget.data(group, room_bytes))
            room_bytes -= len(inline_json(widgets[widget.stem.name]))
        timeline = _timeline(group) if group else {"steps": []}
        return plain(timeline) | {"figures": figures, "widgets": widgets}


def _timeline(group: Group) -> dict[str, Any]:
    """The steps of the slider, and at each the verdict and what stands beside the slider."""
    readout = {
        row["step"]: f"{title.lower()} {quantity(row, name='')}"
        for (table, column), title in list(group.headlines().items())[:1]
        for _, row in group.estimate(table, [column]).iterrows()
    }
    return {
        "steps": group.steps,
        "readout": readout,
        "verdicts": {step: group.verdict(step) for step in group.steps},
        "unit": None if group.is_single_model else group.run.unit._asdict(),
    }


def _facts(group: Group) -> list[str]:
    manifest = group.run.manifest
    recipe = manifest.get("recipe", {})
    facts = model_shape(group)
    if tokens := group.records[group.last].get("tokens_seen"):
        facts.append(f"{tokens:,} tokens seen")
    if manifest:
        facts.append(f"seed {manifest['seed']}")
    if recipe.get("control", "none") != "none":
        facts.append(f"control: {recipe['control']}")
    if recipe.get("withhold"):
        facts.append(f"withheld: {listing(recipe['withhold'])}")
    if group.run.unfinished:
        facts.append(f"still training, to step {recipe['steps']:,}")
    facts.append(f"stimuli: {group.stimuli.name}")
    return [*facts, "with a BOS token"] if group.stimuli.bos else facts


def _not_run(group: Group) -> list[str]:
    """A sentence for each reason that probes have no results."""
    by_reason: dict[str, dict[str, None]] = {}
    for view in group.views:
        if (title := view.placement.title) and view.table and not group.has(view.table):
            reason = group.skipped.get(view.table)
            opening = f"Not applicable, as {reason}" if reason else "Not run"
            if view.placement.relevant(group):
                lowered = title[0].lower() + title[1:] if title[1:2].islower() else title
                by_reason.setdefault(opening, {})[lowered] = None
    return [f"{opening}: {joined(list(titles))}." for opening, titles in by_reason.items()]


def run_article(group: Group, folder: str, commands: Sequence[str]) -> Article:
    views = group.filled_views()
    for message in (message for view in views for message in view.notes(group)):
        group.first.note(message)
    found, missing = [], _not_run(group)
    when = "" if group.is_single_model else group.spelled(group.last)
    for section in sections(group):
        if section.lead.topic not in (OVERVIEW, WHEN):
            tables = (figure.numbers(group.last, when) for figure in section.lead.every(Figure))
            topic = Topic(f"{section.name}-numbers", "The numbers in the first figure", 0)
            section.more.extend(Part(topic, [table]) for table in tables if table)
        if len(remarks := section.every(str)) == len(section.every(object)):
            missing += remarks
        else:
            found.append(section)
    unanswered = Finding("What was found?", "No probe that was run gives a verdict.", "")
    answers = (section.answer for section in found if section.answer)
    return Article(
        group.label,
        group.verdict(group.last) or next(answers, unanswered),
        found,
        methods(group, commands),
        terms_of(group.views),
        group.synthetic,
        _facts(group),
        group.first.notes,
        {name: Sheet("", rows) for view in views for name, rows in view.sheets(group).items()},
        folder,
        group,
        group.stimuli.wording.lead,
        missing,
    )
