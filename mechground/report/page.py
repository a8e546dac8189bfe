"""Write a report folder: index.html, summary.json and the figures."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mechground.core.files import write_bytes, write_json
from mechground.core.progress import listing
from mechground.report.analysis import Analysis
from mechground.report.charts import COLOURS, CONFIG
from mechground.report.comparison import comparison, comparison_rows
from mechground.report.embedding import circuitsvis_bundle
from mechground.report.explorer import explorer_data
from mechground.report.findings import EVIDENCE_BITS, findings
from mechground.report.methods import architecture_name, methods, references
from mechground.report.publish import Sheet, publish
from mechground.report.rendering import Report, render
from mechground.report.results import Results
from mechground.report.sections import sections
from mechground.report.summary import summarise
from mechground.series.layout import rare_words

_SCRIPTS = ("heads.js", "words.js", "gallery.js", "page.js")
_PATTERN_BUDGET_BYTES = 12e6  # for all runs' head views together


def _labels(results: Sequence[Results]) -> list[str]:
    names = [r.run.path.resolve().name for r in results]
    return [f"{name} ({i + 1})" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _facts(a: Analysis) -> list[str]:
    manifest, record = a.results.run.manifest, a.records[a.last]
    recipe = manifest.get("recipe", {})
    facts = [architecture_name(a), f"{a.results.model['layers']} layers"]
    facts += [
        f"{record[key]:,} {words}"
        for key, words in (("parameters", "parameters"), ("tokens_seen", "tokens seen"))
        if record.get(key)
    ]
    if manifest:
        facts.append(f"seed {manifest['seed']}")
    if recipe.get("control", "none") != "none":
        facts.append(f"control: {recipe['control']}")
    if recipe.get("withhold"):
        facts.append(f"withheld: {listing(recipe['withhold'])}")
    if (
        a.results.run.steps[-1] < recipe.get("steps", 0)
        and a.results.run.path == a.results.run.folder
    ):
        facts.append(f"still training, to step {recipe['steps']:,}")
    return [*facts, f"stimuli: {a.results.stimuli.name}"]


def _note_unseen_words(a: Analysis) -> None:
    if a.counts is None or not a.has("gain"):
        return
    if unseen := rare_words(a.counts, a.words["word"].unique().tolist(), 1):
        a.results.note(
            f"{len(unseen)} words are scored although training never showed them in both streams: "
            f"{listing(unseen)}."
        )


def write_report(results: Sequence[Results], out: Path, with_pictures: bool = True) -> Report:
    runs = [Analysis(r, label) for r, label in zip(results, _labels(results), strict=True)]
    several, synthetic = len(runs) > 1, any(a.synthetic for a in runs)
    views: list[dict[str, Any]] = []
    data, sheets = [], []
    for number, a in enumerate(runs):
        _note_unseen_words(a)
        own = sections(a)
        figures = [figure for section in own for figure in section.figures]
        folder = f"{number + 1}-{re.sub(r'[^A-Za-z0-9_-]+', '_', a.label)}/" if several else ""
        sheets += [
            Sheet(folder + figure.name, figure, a.last, a.label, a.synthetic) for figure in figures
        ]
        data.append(
            explorer_data(a, _PATTERN_BUDGET_BYTES / len(runs), with_pictures)
            | {"figures": {f.name: f.spec(a.last) for f in figures}}
        )
        views.append(
            {
                "analysis": a,
                "facts": _facts(a),
                "findings": findings(a),
                "sections": own,
                "folder": folder,
                "methods": methods(a),
                "references": references(a),
            }
        )
    overlay = comparison(runs) if several else None
    shared = overlay.figures if overlay else []
    sheets += [Sheet(figure.name, figure, 0, "", synthetic) for figure in shared]
    html = render(
        "page.html",
        {
            "runs": data,
            "comparison": {f.name: f.spec(None) for f in shared},
            "config": CONFIG,
            "colours": COLOURS,
        },
        _SCRIPTS,
        [circuitsvis_bundle()] * any(a.has("heads") for a in runs),
        runs=views,
        synthetic=synthetic,
        comparison=overlay,
        comparison_rows=comparison_rows(runs),
        evidence_bits=EVIDENCE_BITS,
    )
    summaries = [summarise(a) for a in runs]
    summary = summaries[0] | {"runs": summaries} if several else summaries[0]
    write_json(out / "summary.json", summary)
    publish(sheets, out / "figures")
    write_bytes(out / "index.html", html)
    headings = [f"{a.label}{' (synthetic data)' * a.synthetic}" for a in runs]
    return Report(
        out / "index.html",
        summary,
        {h: view["findings"] for h, view in zip(headings, views, strict=True)},
    )
