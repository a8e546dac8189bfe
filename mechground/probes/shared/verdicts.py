"""What the claims and the onsets of several probes share in a study."""

import numpy as np
import pandas as pd

from mechground.models.architectures.registry import REGISTRY, TRANSFORMERS
from mechground.probes.shared.evidence import grounded
from mechground.report.claims import Evidence
from mechground.report.findings import Quoted, number
from mechground.report.group import Group
from mechground.report.view import LEARNING, StudyPart
from mechground.stats.estimation import by_prompt
from mechground.stats.judgement import Reason
from mechground.stats.means import Mean, Unit
from mechground.stats.onsets import half_way


def is_transformer(group: Group) -> bool:
    return REGISTRY[group.design.labels["arch"]].family == TRANSFORMERS and group.has("gain")


def last_gains(group: Group) -> pd.Series:
    return by_prompt(group.at_last("gain"), ["gain"])["gain"]


def without_mechanism(group: Group, *tables: str) -> Evidence | None:
    """The reason that a claim about layers or heads cannot be tested, or None if it can be."""
    if absent := [name for name in ("gain", *tables) if not group.has(name)]:
        return Evidence.untested(
            Reason.NOT_RUN, f"It needs the probe {' and the probe '.join(absent)}."
        )
    if not grounded(group):
        return Evidence.untested(Reason.NO_GAIN, "There is no clear gain to explain.")
    return None


def onset(table: pd.DataFrame, measure: str) -> pd.Series:
    """A value for each prompt, whose mean is its seed's onset. All are NaN if a seed has none."""
    curves = by_prompt(table, [measure], ["step"])[measure]
    runs = [half_way(run) for _, run in curves.groupby("seed")]
    return pd.concat(runs) * (1 if all(run.notna().any() for run in runs) else np.nan)


def add_onset(part: StudyPart, group: Group, name: str, title: str, steps: pd.Series) -> None:
    found = Mean.of(steps, Unit.PLAIN)
    mean, low, high = found.mean, found.low, found.high
    record = {"group": group.label, "onset": name, "mean": mean, "low": low, "high": high}
    part.records.setdefault("onsets", []).append(record)
    text = Quoted.of(f"{number(mean, 0)} ({number(low, 0)} to {number(high, 0)})", mean, low, high)
    part.cells.append((LEARNING, group.label, title, "no clear rise" if pd.isna(low) else text))
