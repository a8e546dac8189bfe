import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mechground.stats.association import paired_permutation_p, r_squared, r_squared_interval
from mechground.stats.intervals import mean_interval

WORDS, CONTEXTS = np.repeat(np.arange(30), 10), np.tile(np.arange(10), 30)
NUMBERS = st.floats(-100, 100, width=32)


def test_the_interval_covers_a_planted_mean_when_words_and_contexts_both_vary():
    rng = np.random.default_rng(0)
    noise = [rng.normal(size=(n, 400)) for n in (30, 10, 300)]
    values = 3 + noise[0][WORDS] + 0.5 * noise[1][CONTEXTS] + noise[2]
    _, low, high = mean_interval(values, WORDS, CONTEXTS)
    assert 0.91 < np.mean((low < 3) & (high > 3)) < 0.99
    assert np.mean(abs(values.mean(0) - 3) < 1.96 * stats.sem(values)) < 0.7  # prompts alone


@given(st.lists(NUMBERS, min_size=6, max_size=6), NUMBERS)
def test_the_interval_lies_within_the_data_and_follows_a_shift(values, shift):
    words, contexts = [0, 0, 1, 1, 2, 2], [0, 1] * 3
    result = mean_interval(values, words, contexts)[:, 0]
    assert result[0] == pytest.approx(np.mean(values), abs=1e-9)
    assert min(values) - 1e-9 <= result[1] <= result[2] <= max(values) + 1e-9
    assert mean_interval(np.add(values, shift), words, contexts)[:, 0] == pytest.approx(
        result + shift, abs=1e-8
    )


def test_each_word_counts_once_however_many_prompts_it_has():
    assert mean_interval([1, 1, 1, 5], list("aaab"), [0, 1, 2, 0])[0, 0] == pytest.approx(3)


def test_missing_values_are_left_out_and_one_word_has_no_interval():
    result = mean_interval([[1, np.nan], [3, np.nan], [np.nan, np.nan]], ["a", "a", "b"], [0, 1, 0])
    assert result[0, 0] == 2
    assert np.isnan(result.ravel()[1:]).all()


@pytest.mark.parametrize("words", [8, 30])
def test_the_permutation_test_agrees_with_scipy(words):
    differences = np.random.default_rng(1).normal(0.15, 1, (words, 3))
    peer = stats.permutation_test([differences.sum(1)], np.mean, permutation_type="samples", rng=0)
    ours = paired_permutation_p(differences.ravel(), np.repeat(np.arange(words), 3))
    assert ours == pytest.approx(peer.pvalue, abs=1e-12 if words == 8 else 0.03)


def test_r_squared_agrees_with_scipy_and_is_undefined_for_a_constant():
    x, noise = np.random.default_rng(0).normal(size=(2, 80))
    assert r_squared(x, x + noise) == pytest.approx(stats.linregress(x, x + noise).rvalue ** 2)
    peer = stats.pearsonr(x, x + noise).confidence_interval()
    assert r_squared_interval(x, x + noise) == pytest.approx(np.square(peer), abs=0.06)
    assert r_squared_interval(x, np.tile([0, 1], 40))[0] == 0
    assert np.isnan(r_squared([1, 1, 1], [1, 2, 3]))
