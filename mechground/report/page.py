"""Write a report folder: index.html, summary.json, the figures and any tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mechground.core.files import plain, write_bytes, write_json
from mechground.core.outputs import replacing
from mechground.core.progress import listing
from mechground.core.spreadsheets import csv_bytes
from mechground.models.registry import title_of
from mechground.report import comparison
from mechground.report.charts import COLOURS, CONFIG
from mechground.report.embedding import inline_file, inline_json
from mechground.report.figure import Figure, Section
from mechground.report.findings import Finding, counted, number
from mechground.report.glossary import Glossary
from mechground.report.methods import methods, references
from mechground.report.publish import Print, publish
from mechground.report.rendering import Report, fragment, render
from mechground.report.results import Results
from mechground.report.sections import sections
from mechground.report.summary import summarise
from mechground.report.unchanged import earlier_report, inputs_hash, record_inputs
from mechground.report.view import Widget
from mechground.series import cache, layout

_DATA_BYTES = 11e6  # for all runs together; with its libraries a page then stays under 15 MB


def _labels(results: Sequence[Results]) -> list[str]:
    names = [r.run.name for r in results]
    return [f"{name} ({i + 1})" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _facts(a: Results) -> list[str]:
    manifest = a.run.manifest
    recipe = manifest.get("recipe", {})
    sizes = {"parameters": a.parameters, "tokens seen": a.records[a.last].get("tokens_seen")}
    facts = [title_of(a.model["architecture"]), counted(a.model["layers"], "layer")]
    facts += [f"{size:,} {noun}" for noun, size in sizes.items() if size]
    if len(a.steps) == 1 and not a.timeless:
        facts.append(f"step {a.last:,}")
    if manifest:
        facts.append(f"seed {manifest['seed']}")
    if recipe.get("control", "none") != "none":
        facts.append(f"control: {recipe['control']}")
    if recipe.get("withhold"):
        facts.append(f"withheld: {listing(recipe['withhold'])}")
    if a.run.unfinished:
        facts.append(f"still training, to step {recipe['steps']:,}")
    return [*facts, f"stimuli: {a.stimuli.name}"]


def _readout(a: Results) -> dict[int, str]:
    """By step, what stands beside the slider."""
    return {
        row.step: f"{title.lower()} {number(row.mean)} bits"
        + f" ({number(row.low)} to {number(row.high)})" * bool(row.low <= row.high)
        for (table, column), title in list(comparison.headlines(a).items())[:1]
        for row in a.estimate(table, [column]).itertuples()
    }


@dataclass(frozen=True)
class _Article:
    """One run's part of the page."""

    a: Results
    folder: str  # of its files, within figures/
    facts: list[str]
    findings: list[Finding]
    sections: list[Section]
    widgets: list[tuple[str, Widget]]  # each with its section's name
    methods: str
    references: list[str]

    @cached_property
    def files(self) -> dict[str, bytes]:
        a = self.a
        sheets = {name: t for view in a.filled_views() for name, t in view.sheets(a).items()}
        return {name: csv_bytes(sheet) for name, sheet in sheets.items()}

    @cached_property
    def sheets(self) -> dict[str, str | None]:
        return {name: inline_file(content) for name, content in self.files.items()}

    def glossary(self) -> Glossary:
        return Glossary(view.terms for view in self.a.every_view())

    @property
    def figures(self) -> list[Figure]:
        return [figure for section in self.sections for figure in section.figures]

    def prints(self) -> list[Print]:
        a = self.a
        at = "" if a.timeless else f" · step {a.last:,}"
        return [
            Print(
                self.folder + figure.name,
                figure,
                a.last,
                a.label + at * (figure.per_step or len(a.steps) == 1),
                a.synthetic,
            )
            for figure in self.figures
        ]

    def data(self, room_bytes: float) -> dict[str, Any]:
        a = self.a
        figures = {figure.name: figure.spec(a.last) for figure in self.figures}
        room_bytes -= len(inline_json([figures, self.sheets]))
        widgets = {}
        for _, widget in reversed(self.widgets):
            widgets[widget.stem.name] = plain(widget.data(a, room_bytes))
            room_bytes -= len(inline_json(widgets[widget.stem.name]))
        return plain({"steps": a.steps, "timed": not a.timeless, "readout": _readout(a)}) | {
            "figures": figures,
            "widgets": widgets,
        }


def _article(a: Results, folder: str) -> _Article:
    views = a.filled_views()
    for message in (message for view in views for message in view.notes(a)):
        a.note(message)
    findings = [Finding(*finding) for view in views for finding in view.findings(a)]
    widgets = [(view.topic.name, view.widget) for view in views if view.widget]
    return _Article(a, folder, _facts(a), findings, sections(a), widgets, methods(a), references(a))


def write_report(results: Sequence[Results], out: Path, with_pictures: bool = True) -> Report:
    inputs = inputs_hash(results)
    if earlier := earlier_report(out, inputs, results):
        return earlier
    runs = [
        replace(r, label=label, with_pictures=with_pictures)
        for r, label in zip(results, _labels(results), strict=True)
    ]
    several, synthetic = len(runs) > 1, any(a.synthetic for a in runs)
    articles = [
        _article(a, f"{n}-{re.sub(r'[^A-Za-z0-9_-]+', '_', a.label)}/" * several)
        for n, a in enumerate(runs, 1)
    ]
    summaries = [summarise(a) for a in runs]
    summary, overlay, differences = summaries[0], None, []
    prints = [each for article in articles for each in article.prints()]
    if several:
        overlay, paired = comparison.comparison(runs), plain(comparison.differences(runs))
        differences = [comparison.difference_finding(entry) for entry in paired]
        summary = summary | {"runs": summaries, "differences": paired}
        prints += [Print(figure.name, figure, None, "", synthetic) for figure in overlay.figures]
    widgets = list(dict.fromkeys(widget for article in articles for _, widget in article.widgets))
    html = render(
        "page.html",
        {
            "runs": [article.data(_DATA_BYTES / len(runs)) for article in articles],
            "comparison": overlay and {f.name: f.spec(None) for f in overlay.figures},
            "config": CONFIG,
            "colours": COLOURS,
        },
        [*(widget.stem.with_suffix(".js") for widget in widgets), "page.js"],
        [widget.library() for widget in widgets if widget.library],
        runs=articles,
        widgets=widgets,
        fragment=fragment,
        synthetic=synthetic,
        comparison=overlay,
        comparison_rows=comparison.comparison_rows(runs),
        differences=differences,
    )
    findings = {
        f"{each.a.label}{' (synthetic data)' * each.a.synthetic}": each.findings
        for each in articles
    }
    findings |= {"Compared": differences} if differences else {}
    report = Report(out / "index.html", summary, findings)
    with replacing(out, "report") as new:
        write_json(new / "summary.json", summary)
        write_bytes(new / "index.html", html)
        for article in articles:
            for name, content in article.files.items():
                write_bytes(new / f"{article.folder}{name}", content)
            for name, table in article.a.enclosed.items():
                cache.write_table(new / layout.RESULTS / f"{name}.parquet", table)
        publish(prints, new / "figures", out / "figures")
        record_inputs(new, inputs, runs, report)
    return report
