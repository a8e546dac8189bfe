"""The claims of Wu et al. about gain: who grounds, and whether co-occurrence explains it."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from mechground.core.progress import counted
from mechground.models.architectures.registry import REGISTRY, TRANSFORMERS, ModelFamily
from mechground.probes.shared.verdicts import last_gains
from mechground.report.claims import (
    FEWEST_SEEDS,
    INCONCLUSIVE,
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
from mechground.report.findings import EVIDENCE_BITS
from mechground.report.group import Group
from mechground.stats.association import correlations, r_squared_changes
from mechground.stats.estimation import Estimate, by_prompt, difference
from mechground.stats.variance import Floats

_CHANGE_OF_R2 = 0.1  # less is no rise or fall
_FEWEST_WORDS = 10  # for R²


class Correlations(NamedTuple):
    steps: list[int]
    runs: list[Floats]
    words: list[pd.Index]


def count_correlations(group: Group, fewest: int = _FEWEST_WORDS) -> Correlations | None:
    """Of each run's gain with log(1 + co-occurrence), across words."""
    table = group.tables["gain"]
    gains = table.pivot_table("gain", [table["seed"].fillna(0), "word"], "step")
    found = Correlations(gains.columns.tolist(), [], [])
    for member in group.members:
        if (counts := member.run.counts()) is None:
            return None
        by_word = gains.loc[member.seed or 0].dropna()
        met = counts.set_index("word")["cooccurrence"].reindex(by_word.index).dropna()
        if len(met) < fewest:
            return None
        found.runs.append(correlations(np.log1p(met), by_word.loc[met.index]))
        found.words.append(met.index)
    return found


def _grounds(
    test: Callable[[Estimate, float], str], group: Group, groups: Sequence[Group]
) -> Evidence:
    name = "shuffle-within" if group.run.kind == "transcripts" else "shuffle-env"
    gains, control = last_gains(group), group.baseline([g for g in groups if g.has("gain")], name)
    if control is None or len(control.members) < FEWEST_SEEDS:
        runs = f"only {counted(len(control.members), 'seed')}" if control else "no run"
        detail = (
            f"Gain is {spelled(estimated(gains))}, but the study has {runs} of {name} with this "
            f"group's corpus, architecture and recipe. A comparison needs {FEWEST_SEEDS} seeds."
        )
        return Evidence(INCONCLUSIVE, detail)
    excess = Estimate.of(difference(gains, last_gains(control)))
    detail = (
        f"Gain is {estimated(gains).mean:z.2f}, which is {spelled(excess)} above {control.label} "
        f"({len(control.members)} seeds)."
    )
    return Evidence(test(excess, EVIDENCE_BITS), detail)


def _rises_and_falls(group: Group, _: Sequence[Group]) -> Evidence:
    if (found := count_correlations(group)) is None or len(found.steps) < 3:
        detail = f"It needs three checkpoints and the counts of {_FEWEST_WORDS} words."
        return Evidence(INCONCLUSIVE, detail)
    gains = by_prompt(group.tables["gain"], ["gain"], ["step"])["gain"]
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


def _is_among(families: Collection[ModelFamily], group: Group) -> bool:
    return REGISTRY[group.design.labels["arch"]].family in families and group.has("gain")


def _grounding_claim(family: ModelFamily) -> Claim:
    rule = (
        f"Supported if gain exceeds that of shuffle-within by more than {EVIDENCE_BITS} bit, and "
        f"not supported if by less. The control needs the same corpus, architecture and "
        f"recipe, and {FEWEST_SEEDS} seeds. Captions and pictures have no such shuffle, and use "
        "shuffle-env. To ground, here, is to have gain, which shows "
        "association and no more."
    )
    if family != TRANSFORMERS:
        rule = "As for Transformers" + ("." if family.grounds else ", with the verdicts exchanged.")
    judge = partial(_grounds, above if family.grounds else below)
    return Claim(family.key, family.claim, rule, partial(_is_among, [family]), judge)


_FAMILIES = list(dict.fromkeys(entry.family for entry in REGISTRY.values()))
CLAIMS = (
    *map(_grounding_claim, _FAMILIES),
    Claim(
        "r2_rises_and_falls",
        "R² with co-occurrence rises, then falls while gain grows.",
        f"Supported if at some checkpoint R² is more than {_CHANGE_OF_R2} above both its first and "
        f"its last value, and gain then grows by more than {EVIDENCE_BITS} bit. Not supported if "
        "at every checkpoint one of the three falls short. Intervals are widened for the number "
        "of checkpoints.",
        partial(_is_among, [family for family in _FAMILIES if family.grounds]),
        _rises_and_falls,
    ),
)
