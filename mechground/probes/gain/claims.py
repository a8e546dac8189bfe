"""The claims of Wu et al. about gain: who grounds, and whether co-occurrence explains it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from mechground.models.registry import REGISTRY
from mechground.report.findings import EVIDENCE_BITS, counted
from mechground.report.pooled_claims import (
    FEWEST_SEEDS,
    INCONCLUSIVE,
    SUPPORTED,
    Claim,
    Evidence,
    above,
    below,
    estimated,
    every,
    level,
    spelled,
    strength,
)
from mechground.report.pooled_groups import Group
from mechground.stats.association import correlations, r_squared_changes
from mechground.stats.estimation import Estimate, by_prompt, difference
from mechground.stats.variance import Floats

_CHANGE_OF_R2 = 0.1  # less is no rise or fall
_FEWEST_WORDS = 10  # for R²


def of_architecture(*names: str) -> Callable[[Group], bool]:
    return lambda group: group.labels["arch"] in names and group.has("gain")


_TRANSFORMERS = [name for name, entry in REGISTRY.items() if entry.attends]
is_transformer = of_architecture(*_TRANSFORMERS)


def last_gain(group: Group) -> pd.Series:
    return by_prompt(group.table("gain", last=True), ["gain"])["gain"]


def without_mechanism(group: Group, *tables: str) -> Evidence | None:
    """Why a claim about layers or heads cannot be judged, if so."""
    if absent := [name for name in ("gain", *tables) if not group.has(name)]:
        return Evidence(INCONCLUSIVE, f"It needs the probe {' and the probe '.join(absent)}.")
    if above(estimated(last_gain(group)), EVIDENCE_BITS) != SUPPORTED:
        return Evidence(INCONCLUSIVE, "There is no clear gain whose mechanism could be found.")
    return None


class Correlations(NamedTuple):
    steps: list[int]
    runs: list[Floats]
    words: list[pd.Index]


def count_correlations(group: Group) -> Correlations | None:
    """Of each run's gain with log(1 + co-occurrence), across words."""
    gains = group.table("gain").pivot_table("gain", ["seed", "word"], "step")
    found = Correlations(gains.columns.tolist(), [], [])
    for member in group.members:
        if (counts := member.run.counts()) is None:
            return None
        by_word = gains.loc[member.seed]
        met = counts.set_index("word")["cooccurrence"].reindex(by_word.index).dropna()
        if len(met) < _FEWEST_WORDS:
            return None
        found.runs.append(correlations(np.log1p(met), by_word.loc[met.index]))
        found.words.append(met.index)
    return found


def _grounds(
    test: Callable[[Estimate, float], str], group: Group, groups: Sequence[Group]
) -> Evidence:
    name = "shuffle-within" if group.members[0].run.kind == "transcripts" else "shuffle-env"
    gains, control = last_gain(group), group.baseline([g for g in groups if g.has("gain")], name)
    if control is None or len(control.members) < FEWEST_SEEDS:
        runs = f"only {counted(len(control.members), 'seed')}" if control else "no run"
        detail = (
            f"Gain is {spelled(estimated(gains))}, but this architecture has {runs} of {name}. "
            f"A comparison needs {FEWEST_SEEDS} seeds."
        )
        return Evidence(INCONCLUSIVE, detail)
    excess = Estimate.of(difference(gains, last_gain(control)))
    detail = (
        f"Gain is {estimated(gains).mean:z.2f}, which is {spelled(excess)} above {control.label} "
        f"({len(control.members)} seeds)."
    )
    return Evidence(test(excess, EVIDENCE_BITS), detail)


def _rises_and_falls(group: Group, _: Sequence[Group]) -> Evidence:
    if (found := count_correlations(group)) is None or len(found.steps) < 3:
        detail = f"It needs three checkpoints and the counts of {_FEWEST_WORDS} words."
        return Evidence(INCONCLUSIVE, detail)
    gains = by_prompt(group.table("gain"), ["gain"], ["step"])["gain"]
    r2, tests = np.mean([r[0] ** 2 for r in found.runs], axis=0), len(found.steps) - 2

    def peak_at(n: int) -> Evidence:
        rise, fall = (
            Estimate.of(r_squared_changes(found.runs, found.words, end, [n]), level(tests))
            for end in (0, -1)
        )
        growth = estimated(gains.iloc[:, -1] - gains.iloc[:, n], tests)
        changes = (rise, _CHANGE_OF_R2), (fall, _CHANGE_OF_R2), (growth, EVIDENCE_BITS)
        detail = (
            f"By step {found.steps[n]:,}, R² rises by {spelled(rise, '', tests)} to {r2[n]:.2f}. "
            f"From there it falls by {spelled(fall, '', tests)}, and gain grows by "
            f"{spelled(growth, tests=tests)}."
        )
        return Evidence(every(above(*change) for change in changes), detail)

    highest_first = 1 + np.argsort(-r2[1:-1])
    return max(map(peak_at, highest_first), key=lambda peak: strength(peak.verdict))


CLAIMS = (
    Claim(
        "transformers_ground",
        "Transformers ground their words.",
        f"Supported if gain exceeds that of shuffle-within by more than {EVIDENCE_BITS} bit, and "
        f"not supported if by less. The control needs the same architecture and {FEWEST_SEEDS} "
        "seeds. Captions and pictures have no such shuffle, and use shuffle-env.",
        is_transformer,
        partial(_grounds, above),
    ),
    Claim(
        "mamba2_grounds",
        "Mamba-2 grounds its words.",
        "As for Transformers.",
        of_architecture("mamba2"),
        partial(_grounds, above),
    ),
    Claim(
        "lstms_do_not",
        "LSTMs do not.",
        "As for Transformers, with the verdicts exchanged.",
        of_architecture("lstm"),
        partial(_grounds, below),
    ),
    Claim(
        "r2_rises_and_falls",
        "R² with co-occurrence rises, then falls while gain grows.",
        f"Supported if at some checkpoint R² is more than {_CHANGE_OF_R2} above both its first and "
        f"its last value, and gain then grows by more than {EVIDENCE_BITS} bit. Not supported if "
        "at every checkpoint one of the three falls short. Intervals are widened for the number "
        "of checkpoints.",
        of_architecture(*_TRANSFORMERS, "mamba2"),
        _rises_and_falls,
    ),
)
