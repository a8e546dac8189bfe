"""The rule that tells reference from association. It was fixed before any real model was run."""

import pandas as pd

from mechground.report.claims import level
from mechground.report.findings import EVIDENCE_BITS, LEAST_WORDS
from mechground.stats.estimation import Estimate, by_prompt, column_means
from mechground.stimuli.reference_frames import TESTS

# Less than this makes the word under 1.4 times as likely, which is no picking out.
SMALL_BITS = 0.5
PASSED, FAILED, UNCLEAR = "passed", "failed", "unclear"
RULE = (
    f"A test is passed if its gain is {SMALL_BITS} bit or more, and its whole interval lies above "
    f"{EVIDENCE_BITS} bit after Bonferroni's correction for the number of tests. It is failed if "
    f"its whole 95% interval lies below {SMALL_BITS} bit. A model picks out the referent if it "
    "passes any test, and does not if it fails all."
)


def outcomes(rows: pd.DataFrame) -> dict[str, str]:
    """By test, from one checkpoint's rows of the table `reference`, for one seed or several."""
    tests, found = rows[rows["test"].isin(TESTS)].groupby("test", sort=False), {}
    for name, items in tests:
        means = column_means(by_prompt(items.fillna({"seed": 0}), ["gain"])["gain"])
        usual, corrected = Estimate.of(means), Estimate.of(means, level(len(tests)))
        if items["word"].nunique() < LEAST_WORDS:
            found[name] = UNCLEAR
        elif usual.mean >= SMALL_BITS and corrected.low > EVIDENCE_BITS:
            found[name] = PASSED
        else:
            found[name] = FAILED if usual.high < SMALL_BITS else UNCLEAR
    return found


def verdict(gain: pd.Series, tests: dict[str, str]) -> str:
    """`reference`, `association`, `none` or `unclear`. `gain` is the estimate of ordinary gain."""
    if PASSED in tests.values():
        return "reference"
    if UNCLEAR in tests.values() or not gain["words"] >= LEAST_WORDS:
        return "unclear"
    if gain["low"] > EVIDENCE_BITS:
        return "association" if tests else "unclear"
    return "none" if gain["high"] < SMALL_BITS else "unclear"
