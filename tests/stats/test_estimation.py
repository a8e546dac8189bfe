import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mechground import MechgroundError, estimate
from mechground.stats.association import correlations, pooled_r_squared
from mechground.stats.estimation import Estimate, by_prompt, difference, estimate_table, holm
from mechground.stats.onsets import half_way

WORDS, CONTEXTS = np.indices((30, 10)).reshape(2, -1)


def crossed(seed=0):
    rng = np.random.default_rng(seed)
    return 0.3 + rng.normal(size=30)[WORDS] + rng.normal(size=10)[CONTEXTS] + rng.normal(size=300)


def student(values):
    test = stats.ttest_1samp(values, 0)
    return pytest.approx((np.mean(values), *test.confidence_interval(), test.pvalue))


def test_a_full_table_gives_the_analysis_of_variance_by_hand():
    y = crossed().reshape(30, 10)
    by_word, by_context = 10 * y.mean(1).var(ddof=1), 30 * y.mean(0).var(ddof=1)
    residual = ((y - y.mean(0) - y.mean(1)[:, None] + y.mean()) ** 2).sum() / (29 * 9)
    total = by_word + by_context - residual
    t = stats.t(total**2 / (by_word**2 / 29 + by_context**2 / 9 + residual**2 / (29 * 9)))
    error = np.sqrt(total / 300)
    expected = (
        y.mean(),
        *(y.mean() + error * t.ppf([0.025, 0.975])),
        2 * t.sf(abs(y.mean()) / error),
    )
    assert estimate(y.ravel(), WORDS, CONTEXTS) == pytest.approx(expected)


def test_nested_designs_give_students_test_on_the_outer_factor():
    y = crossed()
    assert estimate(y, WORDS, np.arange(300)) == student(y.reshape(30, 10).mean(1))
    assert estimate(y, np.arange(300), CONTEXTS) == student(y.reshape(30, 10).mean(0))
    assert estimate(y, np.arange(300), np.arange(300)) == student(y)
    assert estimate(y, WORDS, np.zeros(300)) == student(y.reshape(30, 10).mean(1))


def test_when_only_seeds_vary_the_test_is_students():
    means = np.array([1.0, 1.4, 0.7])
    words, contexts, seeds = np.indices((8, 7, 3)).reshape(3, -1)
    assert estimate(means[seeds], words, contexts, seeds=seeds) == student(means)
    assert estimate(crossed(), WORDS, CONTEXTS, seeds=[7] * 300) == estimate(
        crossed(), WORDS, CONTEXTS
    )


def test_each_word_counts_equally_over_the_values_that_it_has():
    assert estimate([1, 1, 1, 5], list("aaab"), [0, 1, 2, 0]).mean == pytest.approx(3)
    gaps = [1, 1, 1, 1, 5, np.nan, None, pd.NA]
    assert estimate(gaps, list("aaaabbbb"), [0, 1, 2, 3] * 2).mean == pytest.approx(3)


def test_tables_with_nothing_to_estimate_from():
    assert estimate([0.1] * 4, list("aabb"), [0, 1] * 2) == (0.1, 0.1, 0.1, 0)
    assert estimate([0] * 4, list("aabb"), [0, 1] * 2) == (0, 0, 0, 1)
    assert np.isnan(estimate([np.nan] * 2, list("ab"), [0, 1])).all()
    one_word = estimate([1, 3, np.nan], list("aab"), [0, 1, 0])
    assert one_word.mean == 2
    assert np.isnan(one_word[1:]).all()


ROWS = st.lists(
    st.tuples(st.integers(-99, 99), st.integers(0, 5), st.integers(0, 3), st.integers(0, 2)),
    min_size=2,
    max_size=25,
).filter(lambda rows: len({row[1] for row in rows}) > 1)


@given(ROWS, st.randoms(use_true_random=False))
def test_any_table_has_an_interval_that_ignores_order_and_names_and_follows_units(rows, random):
    values, words, contexts, seeds = np.array(rows).T
    found = estimate(values, words, contexts, seeds=seeds)
    assert found.low <= found.mean <= found.high
    assert (found.p < 0.05) == (found.low > 0 or found.high < 0)
    random.shuffle(rows)
    values, words, contexts, seeds = np.array(rows).T
    moved = estimate(2 * values + 1, [f"w{5 - n}" for n in words], -contexts, seeds=seeds)
    assert moved[:3] == pytest.approx([2 * part + 1 for part in found[:3]], abs=1e-5)


@pytest.mark.parametrize(
    ("values", "words", "message"),
    [
        ([1, 2, 3], ["a", "b"], "3 values but 2 words"),
        ([], [], "empty"),
        (["many", 1], ["a", "b"], "`values` must be a flat list of numbers"),
        ([[1], [2]], ["a", "b"], "`values` must be a flat list of numbers"),
        (np.ones((2, 2)), ["a", "b"], r"its shape is \(2, 2\)"),
        ([1, np.inf], ["a", "b"], "infinite at position 1"),
        ([1, 2], "ab", "`words` must be a flat list of labels"),
        ([1, 2], ["a", None], "no label at position 1"),
    ],
)
def test_bad_input_gets_one_message(values, words, message):
    with pytest.raises(MechgroundError, match=message):
        estimate(values, words, range(len(values)))


def test_a_table_gives_what_its_columns_give_one_by_one():
    table = pd.concat(
        pd.DataFrame({"step": n, "word": WORDS, "context": CONTEXTS, "gain": crossed(n)})
        for n in range(3)
    ).reset_index(names="item")
    table["near"] = table["gain"].where(table["gain"] > 0)
    found = estimate_table(table, ["gain", "near"], ["step"])
    assert len(found) == 6
    for row in found.itertuples():
        rows = table[table["step"] == row.step]
        expected = estimate(rows[row.measure], rows["word"], rows["context"])
        assert (row.mean, row.low, row.high, row.p) == pytest.approx(expected)
        assert row.prompts == rows[row.measure].count()


def test_the_frames_that_pictures_share_are_covered():
    rng = np.random.default_rng(0)
    gain = 3 * rng.normal(size=10)[CONTEXTS] + 0.01 * rng.normal(size=300)
    table = pd.DataFrame({"word": WORDS, "context": range(300), "frame": CONTEXTS, "gain": gain})
    found = estimate_table(table, ["gain"]).loc[0, ["mean", "low", "high", "p"]]
    assert tuple(found) == pytest.approx(estimate(gain, WORDS, CONTEXTS))
    blind = estimate(gain, WORDS, range(300))
    assert found["high"] - found["low"] > 5 * (blind.high - blind.low)


def runs(means, shared=0):
    table = pd.DataFrame({"item": range(300), "word": WORDS, "context": CONTEXTS, "gain": shared})
    parts = [table.assign(seed=n, gain=shared + mean) for n, mean in enumerate(means)]
    return by_prompt(pd.concat(parts), ["gain"])["gain"]


def test_a_difference_cancels_what_both_sides_share_and_is_welchs_over_seeds():
    ours, theirs = [3.0, 3.4, 2.5, 3.1, 2.9, 3.3], [1.0, 1.9, 0.7, 1.2, 1.5, 0.2, 0.9]
    welch = stats.ttest_ind(ours, theirs, equal_var=False)
    renumbered = runs(theirs, crossed()).rename(lambda n: 9 - n, level="context")[::-1]
    found = Estimate.of(difference(runs(ours, crossed()), renumbered))
    assert found[1:] == pytest.approx((*welch.confidence_interval(), welch.pvalue))


def test_a_difference_uses_only_the_prompts_that_both_sides_have():
    ours, theirs = runs([2, 2, 2], crossed()), runs([0, 0, 0], crossed())
    assert Estimate.of(difference(ours, theirs.drop(range(20), level="word")))[:3] == pytest.approx(
        (2, 2, 2)
    )
    assert np.isnan(Estimate.of(difference(ours, theirs.rename(str, level="word")))).all()


@pytest.mark.parametrize(
    ("curve", "step"),
    [([0, 1, 3, 4], 15), ([0, 3, 1, 4], 40), ([2, 6, 6, 6], 5), ([4, 5, 5, 3], np.nan)],
)
def test_an_onset_is_the_last_crossing_of_half_the_rise(curve, step):
    noise = np.random.default_rng(0).normal(size=(300, 4))
    curves = pd.DataFrame(curve + noise - noise.mean(0), runs([0]).index, [0, 10, 20, 80])
    assert half_way(curves).mean() == pytest.approx(step, nan_ok=True)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_holm_rejects_what_the_step_down_procedure_does(p):
    rejected = set()
    for rank, index in enumerate(np.argsort(p)):
        if p[index] * (len(p) - rank) >= 0.3:
            break
        rejected.add(index)
    assert set(np.flatnonzero(holm(p) < 0.3)) == rejected


def test_r_squared_agrees_with_scipy_and_is_undefined_for_a_constant():
    x, noise = np.random.default_rng(0).normal(size=(2, 80))

    def fit(x, y):
        return pooled_r_squared([correlations(x, y)], [np.arange(len(x))])[:, 0]

    mean, *bounds = fit(x, x + noise)
    assert mean == pytest.approx(stats.linregress(x, x + noise).rvalue ** 2)
    peer = stats.pearsonr(x, x + noise).confidence_interval()
    assert bounds == pytest.approx(np.square(peer), abs=0.06)
    assert fit(x, np.tile([0, 1], 40))[1] == 0
    assert np.isnan(fit([1, 1, 1], [1, 2, 3])[0])


def test_correlations_without_each_word_are_those_of_a_plain_loop():
    x, y = np.random.default_rng(0).normal(size=(2, 12))
    plain = [stats.pearsonr(np.delete(x, n), np.delete(y, n))[0] for n in range(12)]
    assert correlations(x, y)[:, 0] == pytest.approx([stats.pearsonr(x, y)[0], *plain])
