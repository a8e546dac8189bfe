"""Figures of what the model does: surprisal, gain, co-occurrence and distance."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mechground.report import charts
from mechground.report.analysis import Analysis, select
from mechground.report.figure import Figure, named_series

GAIN = "Gain (bits)"


def sample_size(a: Analysis, table: str, foils: bool = True) -> str:
    used, total = a.prompts(table), len(a.results.stimuli.contexts)
    prompts = f"All {total:,} prompts" if used == total else f"{used:,} of {total:,} prompts"
    if not foils:
        return f"{prompts}."
    if a.results.stimuli.pictures:
        least = min(len(context.foil_images) for context in a.results.stimuli.contexts)
        count = least if table == "gain" else min(a.results.settings.foils, least)
        return (
            f"{prompts}, each against {'at least ' * (table == 'gain' and count > 1)}{count} "
            f"other picture{'s' * (count > 1)}."
        )
    words = (
        a.results.tables["gain"]["word"].nunique()
        if a.has("gain")
        else len(a.results.stimuli.words)
    )
    count = words - 1 if table == "gain" else min(a.results.settings.foils, words - 1)
    return f"{prompts}, {count} foil{'s' * (count > 1)} each."


def validation_losses(a: Analysis) -> pd.DataFrame:
    rows = [
        (step, "validation", record.get("validation_bits")) for step, record in a.records.items()
    ]
    return pd.DataFrame(rows, columns=["step", "series", "mean"]).dropna().astype({"mean": float})


def learning(a: Analysis) -> Iterator[Figure]:
    if a.has("gain"):
        size = sample_size(a, "gain")
        data = named_series(
            a.gain, {"match": "match", "mismatch": "mismatch", "no_env": "no scene"}
        )
        caption = f"A match below “no scene” helps; a mismatch above it misleads. {size}"
        yield Figure(
            "surprisal",
            "Surprisal of the word",
            caption,
            data,
            charts.lines(data, "Surprisal (bits)", zero=False),
        )

        data = named_series(
            a.gain, {"gain": "all foils", "near_gain": "same-category foils"}
        ).dropna(subset="mean")
        caption = f"Mismatch minus match. {size}"
        if data["series"].nunique() > 1:
            caption = (
                "Gain against foils of the word's own category cannot come from the category "
                f"alone. {size}"
            )
        yield Figure("gain", "Grounding gain", caption, data, charts.lines(data, GAIN))

        if a.categories is not None:
            rows = a.categories.dropna(subset="mean")
            order = select(rows, step=a.last).sort_values("mean", ascending=False)["category"]
            data = named_series(rows, dict.fromkeys(order[:20], "gain"), "category", by="category")
            caption = (
                f"Against all foils{'; the 20 highest categories' * (len(order) > 20)}. {size}"
            )
            yield Figure(
                "categories",
                "Gain by category",
                caption,
                data,
                charts.intervals(data, "category", None, GAIN),
                True,
            )
    if len(data := validation_losses(a)):
        caption = "Next-token loss on text that training never saw."
        yield Figure(
            "loss",
            "Validation loss",
            caption,
            data,
            charts.lines(data, "Loss (bits a token)", zero=False),
        )


def limits(a: Analysis) -> Iterator[Figure]:
    if a.has("gain") and a.r2 is not None and len(a.r2):
        data = pd.concat([named_series(a.gain, {"gain": "gain"}), a.r2.assign(series="R²")]).drop(
            columns="prompts"
        )
        caption = (
            "If R² falls while gain grows, later gain owes less to how often the two tokens met."
        )
        chart = charts.twin_lines(data, ["Gain (bits), solid", "R² with co-occurrence, dashed"])
        yield Figure("gain_and_r2", "Gain beside R²", caption, data, chart)

        data = a.words[["step", "word", "cooccurrence", "gain"]].dropna()
        data = data.assign(log_count=np.log10(1 + data["cooccurrence"]))
        caption = "One dot a word. Its count is the training windows that hold both of its tokens."
        chart = charts.scatter(
            data, ("log_count", "log10(1 + windows with both tokens)"), ("gain", GAIN)
        )
        yield Figure("cooccurrence", "Gain against co-occurrence", caption, data, chart, True)
    if a.has("distance"):
        data = named_series(a.distance, {"gain": "gain"}, "distance")
        caption = (
            f"Neutral talk is put between the scene and the utterance. {sample_size(a, 'distance')}"
        )
        chart = charts.lines(data, GAIN, "distance", "Talk in between (tokens)")
        yield Figure("distance", "Gain over distance", caption, data, chart, True)


def custom(a: Analysis) -> Iterator[Figure]:
    for name in filter(a.has, a.results.custom):
        if len(data := a.custom(name).rename(columns={"measure": "series"})):
            caption = f"The mean of each numeric column. The rows are in results/{name}.parquet."
            yield Figure(
                f"custom_{name}",
                name,
                caption,
                data,
                charts.lines(data, "Mean (the probe's own units)"),
            )
