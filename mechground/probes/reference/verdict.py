"""The rule that tells reference from association. It was fixed before any real model was run."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from mechground.stats.judgement import EVIDENCE_BITS, Judgement, judge_each
from mechground.stats.means import Unit
from mechground.stimuli.reference_frames import TESTS

# A smaller gain makes the word under 1.4 times as likely, which does not count as picking it out.
SMALL_BITS = 0.5
RULE = (
    f"A test is passed if its gain is {SMALL_BITS} bit or more, and its whole interval lies above "
    f"{EVIDENCE_BITS} bit after Bonferroni's correction for the number of tests. It is failed if "
    f"its whole 95% interval lies below {SMALL_BITS} bit. A model picks out the referent if it "
    "passes any test, and does not if it fails all."
)


def _against_small(judgement: Judgement) -> Judgement:
    return replace(judgement, threshold=SMALL_BITS, comparisons=1)


def _deciding(test: Judgement) -> Judgement:
    """Passing and failing have different thresholds. This gives the one that sets the outcome."""
    is_passed = test.is_effect and test.estimate.mean >= SMALL_BITS
    return test if is_passed or _against_small(test).is_effect else _against_small(test)


def outcomes(rows: pd.DataFrame, rounding_bits: float = 0.0) -> dict[str, Judgement]:
    """Judge each test in one checkpoint's rows of the table `reference`."""
    rows = rows[rows["test"].isin(TESTS)]
    beside = {"accuracy": Unit.SHARE} if "accuracy" in rows else {}
    tests = judge_each(rows, "gain", by=["test"], beside=beside, rounding_bits=rounding_bits)
    return {name: _deciding(tests[name]) for name in rows["test"].unique()}


def status(test: Judgement) -> str:
    return "passed" if test.is_effect else "failed" if test.outcome.rules_out else "unclear"


def verdict(gain: Judgement, tests: Mapping[str, Judgement]) -> str:
    """`reference`, `association`, `none` or `unclear`, from ordinary gain and the tests."""
    statuses = set(map(status, tests.values()))
    if "passed" in statuses:
        return "reference"
    if "unclear" in statuses:
        return "unclear"
    if gain.is_effect:
        return "association" if tests else "unclear"
    return "none" if _against_small(gain).outcome.rules_out else "unclear"
