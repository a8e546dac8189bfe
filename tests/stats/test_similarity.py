import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist

from benchmarks.plain_game import edit_distance
from mechground import MechgroundError, ProbeWarning, rsa, topsim
from mechground.stats.association import pearson
from mechground.stats.means import seed_mean
from mechground.stats.similarity import permuted_rsa

MESSAGES = st.lists(st.lists(st.integers(0, 3), max_size=6), min_size=4, max_size=12)


@given(st.integers(3, 30), st.integers(2, 9), st.integers(0, 99))
def test_rsa_equals_scipy_and_ignores_rotation_and_length(items, width, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(items, width)), rng.normal(size=(items, 5))
    assert rsa(a, b) == pytest.approx(stats.spearmanr(pdist(a, "cosine"), pdist(b, "cosine"))[0])
    turned = a @ np.linalg.qr(rng.normal(size=(width, width)))[0] * rng.uniform(1, 9, (items, 1))
    assert rsa(a, turned) == pytest.approx(1)


@given(MESSAGES)
def test_topsim_equals_scipy_and_ignores_what_follows_the_end(messages):
    messages = [*messages, [1], [1], [1, 2, 3]]
    meanings = np.random.default_rng(0).normal(size=(len(messages), 4))
    cut = [list(itertools.takewhile(bool, message)) for message in messages]
    for end, read in ((0, cut), (None, messages)):
        edits = [edit_distance(a, b) for a, b in itertools.combinations(read, 2)]
        expected = stats.spearmanr(pdist(meanings, "cosine"), edits)[0]
        assert topsim(meanings, messages, end=end) == pytest.approx(expected)


def test_a_compositional_language_scores_one_whatever_its_symbols():
    values = list(itertools.product(range(3), repeat=2))
    meanings = [np.concatenate([np.eye(3)[a], np.eye(3)[b]]) for a, b in values]
    assert topsim(meanings, np.array(values) + np.array([1, 4])) == pytest.approx(1)
    assert topsim(meanings, ["abc"[a] + "xyz"[b] for a, b in values]) == pytest.approx(1)


def test_undefined_results_and_samples_say_so():
    a, b = np.random.default_rng(0).normal(size=(2, 50, 4))
    with pytest.warns(ProbeWarning, match="undefined: all messages are the same"):
        assert np.isnan(topsim(a, [[7, 0, n] for n in range(50)]))
    with pytest.warns(ProbeWarning, match="undefined: all rows of `b`"):
        assert np.isnan(rsa(a, np.arange(1, 51)[:, None] * [[0.1, 0.7]]))
    with pytest.warns(ProbeWarning, match="sample of 20 of the 50"):
        draws = [rsa(a, a + b, max_items=20, seed=seed) for seed in (0, 0, 1)]
        assert rsa(a, a, max_items=20) == pytest.approx(1)
    assert draws[0] == draws[1] != draws[2]


@pytest.mark.parametrize(
    ("b", "message"),
    [
        (np.ones((4, 2)), "5 and 4 items"),
        (np.ones(5), "shape"),
        (np.full((5, 2), np.nan), "NaN"),
        (np.eye(5)[:, :4], "Row 4"),
        ([["a"]] * 5, "not an array of numbers"),
    ],
)
def test_bad_arrays_are_refused(b, message):
    with pytest.raises(MechgroundError, match=message):
        rsa(np.eye(5), b)


def test_the_permutation_baseline_equals_scipys_exact_test():
    a, noise = np.random.default_rng(1).normal(size=(2, 6, 3))
    exact = stats.permutation_test(
        (np.arange(6),),
        lambda order: rsa(a, (a + noise)[order]),
        permutation_type="pairings",
        alternative="greater",
    )
    ours = permuted_rsa(a, a + noise, seed=0)
    assert ours.rsa == pytest.approx(exact.statistic)
    assert ours.p == pytest.approx(exact.pvalue, abs=0.03)
    assert ours.baseline_high == pytest.approx(
        np.percentile(exact.null_distribution, 97.5), abs=0.08
    )


def test_intervals_over_seeds():
    values = [0.3, 0.5, 0.45, 0.2]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    mean = seed_mean([*values, np.nan])
    assert (mean.mean, *mean.interval()) == pytest.approx((np.mean(values), *expected))
    assert (seed_mean([0.3]).mean, np.isnan(seed_mean([0.3]).low)) == (0.3, True)
    (r, p), peer = pearson([1, 2, 3, 5, 9], [*values, np.nan]), stats.pearsonr([1, 2, 3, 5], values)
    assert (r.mean, p, *r.interval()) == pytest.approx((*peer, *peer.confidence_interval()))
    assert np.isnan(pearson(values, [1] * 4)[0].mean)
