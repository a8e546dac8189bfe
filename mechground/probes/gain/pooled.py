"""Gain in a study: its curves, its onset, and the words that were withheld from training."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mechground.probes.gain.claims import CLAIMS, count_correlations, last_gain
from mechground.probes.gain.estimates import GAIN
from mechground.report import charts
from mechground.report.analysis import select
from mechground.report.figure import Figure
from mechground.report.pooled import LEARNING, RUNS, STEPS, Part, Pooled, Topic, lines
from mechground.report.pooled_claims import estimated, spelled
from mechground.report.pooled_groups import Group, ordinary
from mechground.series import layout
from mechground.stats.association import pooled_r_squared
from mechground.stats.estimation import by_prompt, column_means, estimate_table
from mechground.stats.onsets import half_way

_WITHHOLDING = Topic(
    "withholding",
    "Does gain survive without co-occurrence?",
    "Every window in which a withheld word met its referent was dropped from training. Gain that "
    "remains cannot come from direct co-occurrence, though it can come from topic.",
)
_COUNTS = (
    "Direct counts see only how often the two tokens meet. Topic counts see only the company that "
    "they keep. Both come from the model's own training windows."
)


def onset(table: pd.DataFrame, measure: str) -> pd.Series:
    """Each prompt's share of its seed's onset; NaN throughout if one seed has no clear rise."""
    curves = by_prompt(table, [measure], ["step"])[measure]
    runs = [half_way(run) for _, run in curves.groupby("seed")]
    return pd.concat(runs) * (1 if all(run.notna().any() for run in runs) else np.nan)


def add_onset(part: Part, group: Group, name: str, title: str, steps: pd.Series) -> None:
    mean, low, high, _ = estimated(steps)
    record = {"group": group.label, "onset": name, "mean": mean, "low": low, "high": high}
    part.records.setdefault("onsets", []).append(record)
    text = f"{mean:z,.0f} ({low:z,.0f} to {high:z,.0f})".replace("-", "−")
    part.cells.append((LEARNING, group.label, title, "no clear rise" if pd.isna(low) else text))


def _r_squared(group: Group) -> pd.DataFrame | None:
    if (found := count_correlations(group)) is None:
        return None
    mean, low, high = pooled_r_squared(found.runs, found.words)
    return pd.DataFrame({"step": found.steps, "mean": mean, "low": low, "high": high})


def _gains_by(group: Group, predictor: str) -> pd.DataFrame:
    """At the last step; a predictor other than the model counts each run's training windows."""
    if predictor == "model":
        return group.table("gain", last=True)
    files = {member.seed: member.run.path / layout.COUNT_GAINS for member in group.members}
    parts = [pd.read_parquet(f).assign(seed=seed) for seed, f in files.items() if f.is_file()]
    table = pd.concat(parts) if parts else pd.DataFrame(columns=["seed", "word", predictor])
    return table.assign(gain=table[predictor])


def _withheld(group: Group, groups: Sequence[Group]) -> Iterator[dict[str, Any]]:
    """Gain on the withheld words alone, by each model and predictor."""
    sides = {"all windows": group.baseline(groups, "none"), "withheld": group}
    shuffled = {"shuffle-within": group.baseline(groups, "shuffle-within")}
    for predictor, among in (("model", sides | shuffled), ("direct", sides), ("topic", sides)):
        name = predictor if predictor == "model" else f"{predictor} counts"
        for windows, side in among.items():
            if side and len(rows := select(_gains_by(side, predictor), word=list(group.withheld))):
                mean, low, high, _ = estimated(by_prompt(rows, ["gain"])["gain"])
                found = {"mean": mean, "low": low, "high": high, "seeds": rows["seed"].nunique()}
                yield {"group": group.label, "predictor": name, "windows": windows} | found


def _part(groups: Sequence[Group]) -> Part:
    part = Part(records={"onsets": [], "withheld": []})
    scored = [group for group in groups if group.has("gain")]
    part.keys = {g.label: dict.fromkeys(["gain", "gain_ci", "gain_by_seed"]) for g in groups}
    curves = {g: estimate_table(g.table("gain"), ["gain"], ["step"]) for g in scored}
    texts = "gain", "Grounding gain", GAIN, "On all test words."
    part.figures += lines(LEARNING, groups, curves, STEPS, texts)
    caption = "Across words; the mean of each seed's own R²."
    texts = "r2", "R² with co-occurrence", "R² (share of variance)", caption
    fits = {group: _r_squared(group) for group in ordinary(scored)}
    part.figures += lines(LEARNING, groups, fits, STEPS, texts)
    for group in scored:
        found = estimated(gains := last_gain(group))
        by_seed = column_means(gains.unstack("seed")[[m.seed for m in group.members]]).mean
        ends = [found.low, found.high]
        part.keys[group.label] = {"gain": found.mean, "gain_ci": ends, "gain_by_seed": by_seed}
        text = spelled(found) + ", for one seed" * (len(group.members) == 1)
        part.cells.append((RUNS, group.label, "Last gain", text))
        if not group.is_control:
            add_onset(part, group, "gain", "Gain appears", onset(group.table("gain"), "gain"))
        if group.withheld and (records := list(_withheld(group, scored))):
            part.records["withheld"] += records
            data = pd.DataFrame(records).drop(columns="group").rename(columns={"windows": "series"})
            name = f"withheld_{re.sub(r'[^a-z0-9-]+', '_', group.label)}"
            chart = charts.intervals(data, "predictor", None, GAIN)
            figure = Figure(name, f"Withheld words: {group.label}", _COUNTS, data, chart)
            part.figures.append((_WITHHOLDING, figure))
    return part


POOLED = Pooled(_part, CLAIMS, conditions=(), each_word=True, passes=lambda size: size.distinct)
