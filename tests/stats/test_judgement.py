"""The rule that judges an effect, on planted means and against scipy's t-test."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mechground.stats.judgement import (
    Judgement,
    Outcome,
    Reason,
    judge_each,
    not_tested,
    strongest,
    weakest,
)
from mechground.stats.means import Mean, Unit


def between(low: float, high: float, unit: Unit = Unit.BITS) -> Mean:
    """A mean with this 95% interval."""
    error = (high - low) / 2 / stats.t.ppf(0.975, 29)
    return Mean("planted", (low + high) / 2, error**2, 29, unit, 30, 30)


@pytest.mark.parametrize(
    ("low", "high", "outcome"),
    [
        (0.11, 0.5, Outcome.EFFECT),
        (0.02, 0.55, Outcome.TOO_CLOSE),
        (-2, 2, Outcome.TOO_CLOSE),
        (0.01, 0.09, Outcome.TOO_SMALL),
        (-0.09, -0.01, Outcome.TOO_SMALL),
        (-0.05, 0.05, Outcome.NO_EFFECT),
        (0, 0, Outcome.NO_EFFECT),
        (-1.2, -0.7, Outcome.OPPOSITE),
        (-0.95, -0.05, Outcome.OPPOSITE),
    ],
)
def test_each_interval_has_its_outcome(low, high, outcome):
    assert Judgement(between(low, high)).outcome is outcome
    assert Judgement(between(-high, -low), direction=-1).outcome is outcome


@pytest.mark.parametrize(
    ("own", "excess", "outcome", "with_weak_control"),
    [
        ((1, 2), (1, 2), Outcome.EFFECT, Outcome.EFFECT),
        ((-0.05, 0.05), (1, 2), Outcome.NO_EFFECT, Outcome.NO_EFFECT),
        ((0, 2), (1, 2), Outcome.TOO_CLOSE, Outcome.TOO_CLOSE),
        ((1, 2), (-0.05, 0.05), Outcome.NO_EFFECT, Outcome.NOT_TESTED),
        ((1, 2), (-2, -1), Outcome.OPPOSITE, Outcome.NOT_TESTED),
        ((-0.05, 0.05), (-0.05, 0.05), Outcome.NO_EFFECT, Outcome.NO_EFFECT),
    ],
)
def test_an_effect_must_beat_its_control_and_pass_by_itself(
    own, excess, outcome, with_weak_control
):
    judgement = Judgement(between(*own), between(0, 0), between(*excess))
    assert judgement.outcome is outcome
    weak = replace(judgement, weak_control=True)
    assert weak.outcome is with_weak_control
    assert (weak.reason is Reason.WEAK_CONTROL) == (with_weak_control is Outcome.NOT_TESTED)


def test_more_comparisons_need_more_evidence():
    assert Judgement(between(0.15, 1)).is_effect
    assert Judgement(between(0.15, 1), comparisons=9).outcome is Outcome.TOO_CLOSE


def test_rounding_widens_bits_and_no_other_unit():
    bits = Judgement(between(0.2, 0.3), rounding_bits=0.5)
    assert (bits.outcome, bits.reason) == (Outcome.TOO_CLOSE, Reason.ROUNDING)
    assert Judgement(between(0.2, 0.3, Unit.SHARE), rounding_bits=0.5).is_effect


def test_the_weakest_decides_for_all_and_the_strongest_for_any():
    clear, none = Judgement(between(1, 2)), Judgement(between(0, 0))
    untested = not_tested(Reason.NOT_RUN)
    assert weakest([clear, untested, none]) is none
    assert weakest([clear, untested]) is strongest([none, untested]) is untested
    assert strongest([none, clear, untested]) is clear


def test_columns_are_judged_as_a_paired_t_test_on_the_prompts_with_a_control():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"word": np.tile(np.arange(20), 3), "k": np.repeat([1, 2, 4], 20)})
    rows = rows.assign(seed=None, lost=random.normal(2, 1, 60), control=random.normal(0, 1, 60))
    rows.loc[[0, 1, *range(20, 58)], "control"] = np.nan
    found = judge_each(rows, "lost", "control", by=["k"])
    paired = rows[2:20]
    expected = stats.ttest_rel(paired["lost"], paired["control"])
    assert found[1].is_effect
    assert found[1].estimate.mean == pytest.approx(paired["lost"].mean())
    assert found[1].tested.p == pytest.approx(expected.pvalue)
    corrected = expected.confidence_interval(1 - 0.05 / 3)
    assert found[1].interval(found[1].tested) == pytest.approx(tuple(corrected))
    assert (found[2].reason, found[2].estimate.prompts) == (Reason.NO_CONTROL, 20)
    assert found[4].reason is Reason.FEW_WORDS
    assert judge_each(rows[:20], "lost", "control", by=())[()].excess == found[1].excess
    assert judge_each(rows[20:40], "lost", "control", by=())[()].reason is Reason.NO_CONTROL
    assert judge_each(rows[:0], "lost", "control", by=())[()].outcome is Outcome.NOT_TESTED
