"""Gain in a study: its curves, its onset, and the words that were withheld from training."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mechground.probes.shared.evidence import add_onset, gain_judgement, last_gains, means, onset
from mechground.probes.shared.topics import GAIN
from mechground.report import charts
from mechground.report.figure import Figure
from mechground.report.findings import amount, number
from mechground.report.group import Group, select
from mechground.report.view import RUNS, StudyPart, Topic
from mechground.series import layout
from mechground.stats.estimation import by_prompt, column_means
from mechground.stats.means import Mean

_WITHHOLDING = Topic(
    "withholding",
    "Does gain survive without co-occurrence?",
    30,
    "Every window in which a withheld word met its referent was dropped from training. Gain that "
    "remains cannot come from direct co-occurrence, though it can come from topic.",
)
_BESIDE_GAIN = ["match", "mismatch", "no_env", "near_gain"]
_COUNTS = (
    "Direct counts see only how often the two tokens meet. Topic counts see only the company that "
    "they keep. Both come from the model's own training windows."
)


def _gains_by(group: Group, predictor: str) -> pd.DataFrame:
    """The model's gains at the last step, or those of a predictor that counts training windows."""
    if predictor == "model":
        return group.at_last("gain")
    files = {member.seed: Path(member.run.label, layout.COUNT_GAINS) for member in group.members}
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
            if side and len(
                rows := select(_gains_by(side, predictor), word=list(group.design.withheld))
            ):
                gain = Mean.of(by_prompt(rows, ["gain"])["gain"])
                found = {"mean": gain.mean, "low": gain.low, "high": gain.high}
                found["seeds"] = rows["seed"].nunique()
                yield {"group": group.label, "predictor": name, "windows": windows} | found


def study_part(part: StudyPart, groups: Sequence[Group]) -> None:
    part.records |= {"onsets": [], "withheld": []}
    scored = [group for group in groups if group.has("gain")]
    for group in groups:
        part.keys[group.label] |= dict.fromkeys(["gain", "gain_ci", "gain_by_seed", *_BESIDE_GAIN])
    for group in scored:
        gain, gains = gain_judgement(group, group.last), last_gains(group)
        by_seed = column_means(gains.unstack("seed")[[m.seed for m in group.members]]).mean
        part.keys[group.label] |= gain.summary() | {"gain_by_seed": by_seed}
        beside = select(means(group), step=group.last, measure=_BESIDE_GAIN)
        part.keys[group.label] |= beside.set_index("measure")["mean"].to_dict()
        part.cells.append((RUNS, group.label, "Seeds", str(len(group.members))))
        part.cells.append((RUNS, group.label, "Last gain", amount(gain.estimate)))
        # A mean hides seeds that split into learners and others.
        each = "; ".join(number(bits, 2) for bits in by_seed)
        part.cells.append((RUNS, group.label, "Each seed's gain", each))
        if not group.is_control:
            # Without a clear gain, even a rise of a hundredth of a bit would have an onset.
            steps = onset(group.tables["gain"], "gain") * (1 if gain.is_effect else np.nan)
            add_onset(part, group, "gain", "Gain appears", steps)
        if group.design.withheld and (records := list(_withheld(group, scored))):
            part.records["withheld"] += records
            data = pd.DataFrame(records).drop(columns="group").rename(columns={"windows": "series"})
            name = f"withheld_{group.stem}"
            chart = charts.intervals(data, "predictor", None, GAIN)
            figure = Figure(name, f"Withheld words: {group.label}", _COUNTS, data, chart)
            part.figures.append((_WITHHOLDING, figure))
