"""Claims, and how intervals decide them.

Every test sets one interval against one bar, so no result can meet two rules. Nothing is
resampled, so a verdict has no Monte Carlo error.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from mechground.core.progress import counted
from mechground.report.findings import Finding, quantity
from mechground.report.group import Group, ordinary
from mechground.stats.estimation import Estimate, column_means
from mechground.stats.judgement import Judgement, Outcome, Reason

SUPPORTED, NOT_SUPPORTED, INCONCLUSIVE = "supported", "not supported", "inconclusive"
_TOO_CLOSE = "too close to call"  # inconclusive, though not for want of a run or a probe
_BY_STRENGTH = [NOT_SUPPORTED, _TOO_CLOSE, SUPPORTED]
FEWEST_SEEDS = 3

GENERAL_RULE = (
    "A claim is judged at the last checkpoint on each group of runs that it is about, by 95% "
    "intervals over seeds, words and contexts. An interval that holds its bar is too close to "
    f"call. That is inconclusive, and so is a group with fewer than {FEWEST_SEEDS} seeds. The "
    "claim takes the verdict of its conclusive groups, and is inconclusive if they disagree or "
    "there are none."
)


class Evidence(NamedTuple):
    verdict: str
    detail: str
    outcome: Outcome | None = None
    reason: Reason | None = None

    @classmethod
    def of(cls, judgement: Judgement, detail: str) -> "Evidence":
        """The evidence for a claim that there is this effect."""
        outcome = judgement.outcome
        unproven = NOT_SUPPORTED if outcome.rules_out else INCONCLUSIVE
        verdict = SUPPORTED if judgement.is_effect else unproven
        return cls(verdict, detail, outcome, judgement.reason)

    @classmethod
    def untested(cls, reason: Reason, detail: str) -> "Evidence":
        return cls(INCONCLUSIVE, detail, Outcome.NOT_TESTED, reason)


NO_MIDDLE = Evidence(INCONCLUSIVE, "A model with fewer than three layers has no middle.")


Judged = TypeVar("Judged")  # what a claim is about, such as a group of runs


class Claim(NamedTuple, Generic[Judged]):
    key: str
    text: str
    rule: str
    about: Callable[[Judged], bool]
    judge: Callable[[Judged, Sequence[Judged]], Evidence]  # given that one, and all of them


class Verdict(NamedTuple):
    claim: Claim
    groups: dict[str, Evidence]

    @property
    def verdict(self) -> str:
        conclusive = {evidence.verdict for evidence in self.groups.values()} - {INCONCLUSIVE}
        return conclusive.pop() if len(conclusive) == 1 else INCONCLUSIVE

    def finding(self) -> Finding:
        each = [f"{name} ({found.verdict}): {found.detail}" for name, found in self.groups.items()]
        detail = "\n    ".join(each) or "No finished run bears on it."
        return Finding(self.claim.text, f"{self.verdict.capitalize()}.", detail)

    def record(self) -> dict[str, Any]:
        """For summary.json."""
        groups = {
            label: {"verdict": found.verdict, "detail": found.detail}
            for label, found in self.groups.items()
        }
        claim = self.claim
        return {"claim": claim.text, "verdict": self.verdict, "rule": claim.rule, "groups": groups}


def level(tests: int) -> float:
    """Bonferroni's: if any one of several tests would do, each interval must be wider."""
    return 1 - 0.05 / tests


def estimated(values: pd.Series, tests: int = 1) -> Estimate:
    """Of a column of `by_prompt`."""
    return Estimate.of(column_means(values), level(tests))


def middle_less_outer(by_layer: pd.DataFrame) -> Estimate | None:
    """The mean of the columns in the middle half of the depth, less that of the others."""
    if (layers := by_layer.shape[1]) < 3:
        return None
    middle = np.abs((np.arange(layers) + 0.5) / layers - 0.5) < 0.25 - 1e-9
    return estimated(by_layer.loc[:, middle].mean(axis=1) - by_layer.loc[:, ~middle].mean(axis=1))


def spelled(found: Estimate, unit: str = " bits", tests: int = 1) -> str:
    return quantity(pd.Series(found._asdict()), unit, f"{100 * level(tests):.3g}% interval")


def above(found: Estimate, bar: float) -> str:
    return SUPPORTED if found.low > bar else NOT_SUPPORTED if found.high < bar else _TOO_CLOSE


def below(found: Estimate, bar: float) -> str:
    return _BY_STRENGTH[-1 - strength(above(found, bar))]


def strength(verdict: str) -> int:
    return _BY_STRENGTH.index(verdict)


def every(verdicts: Iterable[str]) -> str:
    """Supported if all are, and not supported if one is not."""
    return min(verdicts, key=strength)


def on_seeds(found: Evidence, seeds: int) -> Evidence:
    """What it comes to with so many seeds."""
    if seeds < FEWEST_SEEDS:
        return Evidence(INCONCLUSIVE, f"Only {counted(seeds, 'seed')}. {found.detail}")
    if found.verdict == _TOO_CLOSE:
        return Evidence(INCONCLUSIVE, f"Too close to call. {found.detail}")
    return found


def judge(claim: Claim[Group], groups: Sequence[Group]) -> Verdict:
    about = filter(claim.about, ordinary(groups))
    return Verdict(
        claim, {g.label: on_seeds(claim.judge(g, groups), len(g.members)) for g in about}
    )
