"""Several runs on the same axes."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from mechground.report import charts
from mechground.report.analysis import Analysis, one, select
from mechground.report.behaviour_figures import GAIN, validation_losses
from mechground.report.figure import Figure, Section, in_layer_order
from mechground.report.findings import quantity
from mechground.report.mechanism_figures import READ_AFTER, read_after


def _overlay(
    runs: Sequence[Analysis], table: str | None, rows: Callable[[Analysis], pd.DataFrame | None]
) -> pd.DataFrame:
    found = [(a, rows(a)) for a in runs if table is None or a.has(table)]
    parts = [data.assign(series=a.label) for a, data in found if data is not None and len(data)]
    return pd.concat(parts) if parts else pd.DataFrame()


def _figures(runs: Sequence[Analysis]) -> Iterator[Figure]:
    def excess(a: Analysis) -> pd.DataFrame:
        rows = select(
            a.ablation, role="aggregate", selection="per-prompt", mode="zero", measure="excess"
        )
        return rows[["step", "mean", "low", "high", "prompts", "p"]]

    through_training = [
        ("gain", "Grounding gain", GAIN, "gain", lambda a: select(a.gain, measure="gain")),
        (
            "match",
            "Surprisal on a match",
            "Surprisal (bits)",
            "gain",
            lambda a: select(a.gain, measure="match"),
        ),
        ("r2", "R² with co-occurrence", "R² (share of variance)", "gain", lambda a: a.r2),
        ("loss", "Validation loss", "Loss (bits a token)", None, validation_losses),
        (
            "ablation",
            "Zeroing aggregate heads",
            "Cost beyond the control (bits)",
            "ablation",
            excess,
        ),
    ]
    for name, title, axis, table, rows in through_training:
        if len(data := _overlay(runs, table, rows)):
            chart = charts.lines(data, axis, zero=name not in ("match", "loss"), marker=False)
            yield Figure(f"compare_{name}", title, "One line a run.", data, chart)
    caption = "At each run's last checkpoint."
    if len(data := _overlay(runs, "distance", lambda a: select(a.distance, step=a.last))):
        chart = charts.lines(data, GAIN, "distance", "Talk in between (tokens)")
        yield Figure("compare_distance", "Gain over distance", caption, data, chart)
    if len(
        data := _overlay(
            runs, "lens", lambda a: select(a.lens, step=a.last, lens=a.best_lens, measure="gain")
        )
    ):
        data = read_after(data)
        yield Figure(
            "compare_lens",
            "Gain through the lens",
            caption,
            data,
            charts.lines(data, GAIN, "layer", READ_AFTER),
        )
    if len(data := _overlay(runs, "saliency", lambda a: select(a.saliency, step=a.last))):
        data = in_layer_order(data)
        yield Figure(
            "compare_saliency",
            "Saliency by layer",
            caption,
            data,
            charts.lines(data, "Saliency (nats)", "layer", "Layer"),
        )


def comparison(runs: Sequence[Analysis]) -> Section:
    cautions = []
    if len({frozenset(a.words["word"]) for a in runs if a.has("gain")}) > 1 or any(
        a.results.stimuli.contexts != runs[0].results.stimuli.contexts for a in runs
    ):
        cautions.append(
            "These runs were scored on different words or prompts, so their gains are not "
            "comparable."
        )
    if len({a.results.run.manifest.get("data", {}).get("hash") for a in runs}) > 1:
        cautions.append("These runs were not all trained on one dataset.")
    guide = (
        "Bands are 95% intervals over words and contexts within each run. They do not cover "
        "another seed."
    )
    return Section("comparison", "How do the runs compare?", guide, list(_figures(runs)), cautions)


def comparison_rows(runs: Sequence[Analysis]) -> list[dict[str, str]]:
    def count(value: int | None) -> str:
        return "unknown" if value is None else f"{value:,}"

    return [
        {
            "Run": a.label,
            "Architecture": a.results.model["architecture"],
            "Parameters": count(a.records[a.last].get("parameters")),
            "Tokens seen": count(a.records[a.last].get("tokens_seen")),
            "Last gain": quantity(one(a.gain, step=a.last, measure="gain"))
            if a.has("gain")
            else "not measured",
        }
        for a in runs
    ]
