import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mechground.stats.intervals import mean_interval
from mechground.stats.pooling import (
    RESAMPLES,
    half_way,
    holm,
    interval,
    mean_draws,
    over_seeds,
    r_squared_draws,
)

WORDS, CONTEXTS = np.repeat(np.arange(20), 10), np.tile(np.arange(10), 20)


def test_one_run_agrees_with_its_own_report_and_two_tables_are_paired():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20)[WORDS] + rng.normal(size=10)[CONTEXTS]
    values[::7] = np.nan
    draws = mean_draws(values, WORDS, CONTEXTS)[:, 0]
    expected = mean_interval(values, WORDS, CONTEXTS)[:, 0]
    assert draws[0] == pytest.approx(expected[0])
    assert interval(draws) == pytest.approx(expected, abs=0.07)
    shifted = mean_draws(values[::-1] + 1, WORDS[::-1], CONTEXTS[::-1])[:, 0]
    assert interval(shifted - draws) == pytest.approx((1, 1, 1))


def test_when_only_seeds_vary_the_interval_is_students():
    means = [1.0, 1.4, 0.7, 1.1, 1.6]
    pooled = over_seeds([np.full(RESAMPLES + 1, mean) for mean in means], "a")
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    assert interval(pooled)[1:] == pytest.approx(expected, abs=0.03)
    assert interval(pooled, tests=10)[1] < expected[0] - 0.1


def test_the_interval_covers_the_truth_when_seeds_words_and_contexts_all_vary():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        shared = rng.normal(size=20)[WORDS] + 0.5 * rng.normal(size=10)[CONTEXTS]
        runs = shared[:, None] + 0.5 * rng.normal(size=4) + rng.normal(size=(200, 4))
        _, low, high = interval(over_seeds(list(mean_draws(runs, WORDS, CONTEXTS).T), "a"))
        covered += low < 0 < high
    assert 91 <= covered < 100


def test_r_squared_equals_scipys():
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    draws = r_squared_draws(x, np.column_stack([x + noise, np.ones(60)]), np.arange(60))
    assert draws[0, 0] == pytest.approx(stats.linregress(x, x + noise).rvalue ** 2)
    assert 0.2 < interval(draws[:, 0])[1] < draws[0, 0]
    assert np.isnan(draws[:, 1]).all()


@pytest.mark.parametrize(
    ("curve", "step"),
    [([0, 1, 3, 4], 15), ([0, 3, 1, 4], 40), ([2, 6, 6, 6], 5), ([4, 5, 5, 3], np.nan)],
)
def test_an_onset_is_the_last_crossing_of_half_the_rise(curve, step):
    found = half_way([0, 10, 20, 80], np.tile(np.array(curve, float), (RESAMPLES + 1, 1)))
    assert found[0] == pytest.approx(step, nan_ok=True)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_holm_rejects_what_the_step_down_procedure_does(p):
    rejected = set()
    for rank, index in enumerate(np.argsort(p)):
        if p[index] * (len(p) - rank) >= 0.3:
            break
        rejected.add(index)
    assert set(np.flatnonzero(holm(p) < 0.3)) == rejected
