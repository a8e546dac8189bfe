"""Onsets on planted curves, children's norms, and ρ against SciPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import planted_results as planted
import pytest
from helpers import CASES, real_data
from scipy import special, stats

from mechground import MechgroundError, load_stimuli
from mechground.probes.distance.talk import held_out_utterances
from mechground.report.page import write_report
from mechground.report.view import judgements_of
from mechground.stats.association import pooled_rho, rank_correlations
from mechground.stats.judgement import Outcome
from mechground.stats.onsets import surprisal_midpoints, word_onsets
from mechground.stimuli.norms import load_norms, written_age

STEPS = np.array([0, 25, 50, 100, 150, 200, 300, 400, 500, 700, 900, 1200, 1500])


def test_onsets_of_planted_curves_and_the_coverage_of_their_intervals():
    rng = np.random.default_rng(0)
    true = rng.uniform(310, 390, 200)  # each curve is straight between the steps 300 and 400
    heights = np.append(np.full(199, 4.0), 0)[:, None]
    curves = heights * np.clip(0.5 + (STEPS - true[:, None]) / 400, 0, 1)
    index = pd.MultiIndex.from_product([range(200), range(10)], names=["word", "context"])
    noisy = curves.repeat(10, 0) + rng.normal(0, 0.3, (2000, len(STEPS)))
    found = word_onsets(pd.DataFrame(noisy, index, STEPS), 0.1)
    assert np.isinf(found["onset"][199]) and np.isnan(found["low"][199])
    assert np.abs(found["onset"] - true)[:199].mean() < 10
    assert ((found["low"] <= 300) & (found["high"] >= 400))[:199].all(), "as wide as the gap"
    assert ((found["low"] == 300) & (found["high"] == 400))[:199].mean() > 0.6
    assert set(found[["low", "high"]][:199].stack()) <= {200, 300, 400, 500}


def test_the_midpoint_is_where_surprisal_first_falls_half_way():
    curves = {
        "sigmoid": 6 + 5 * special.expit((200 - STEPS) / 20),
        "two stages": np.interp(STEPS, [0, 100, 900, 1500], [11, 7, 7, 4]),
        "a relapse": np.interp(STEPS, [0, 50, 300, 1500], [11, 6, 9, 5]),
        "a rise first": np.interp(STEPS, [0, 100, 500, 1500], [11, 13, 9, 9]),
        "flat": np.full(len(STEPS), 9.0),
        "rising": np.interp(STEPS, [0, 50, 1500], [11, 10, 14]),
    }
    found = surprisal_midpoints(pd.DataFrame(curves, STEPS).T, 0.1)
    assert found.tolist() == pytest.approx([200, 87.5, 30, 400, np.inf, np.inf], 1e-3)


def test_the_midpoint_lies_between_the_checkpoints_around_the_first_crossing():
    curves = np.random.default_rng(0).normal(-0.5, 1, (500, len(STEPS))).cumsum(1)
    found = surprisal_midpoints(pd.DataFrame(curves, columns=STEPS), 0.1)
    for curve, midpoint in zip(curves, found, strict=True):
        half = (curve[0] + curve[-1]) / 2
        assert np.isinf(midpoint) == (curve[0] - curve[-1] <= 0.1)
        if np.isfinite(midpoint):
            assert np.interp(midpoint, STEPS, curve) == pytest.approx(half)
            assert (curve[midpoint > STEPS] > half).all()


def test_rho_and_partial_rho_are_scipys():
    frequency, *noise = np.random.default_rng(0).normal(size=(3, 60))
    x, y = np.round(frequency + noise, 1)
    x[:5] = np.inf
    xy, xz, yz = (stats.spearmanr(*pair)[0] for pair in ((x, y), (x, frequency), (y, frequency)))
    plain = rank_correlations(x, y)
    assert plain[[0, 8]] == pytest.approx([xy, stats.spearmanr(*np.delete([x, y], 7, 1))[0]])
    assert rank_correlations(x, y, frequency)[0] == pytest.approx(
        (xy - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2))
    )
    assert pooled_rho([plain], [np.arange(60)]).mean == pytest.approx(xy)


@pytest.mark.parametrize(
    ("cause", "outcome"), [("age", Outcome.EFFECT), ("frequency", Outcome.TOO_CLOSE)]
)
def test_an_order_that_frequency_explains_is_no_evidence(cause, outcome, tmp_path, no_drawing):
    words, rng = load_stimuli("frames").words, np.random.default_rng(0)
    values = pd.DataFrame({"frequency": rng.normal(size=100)}, words)
    values["age"] = values["frequency"] + rng.normal(0, 0.6, 100)
    counts = pd.DataFrame({"word": words, "lan_count": np.exp(6 - values["frequency"]).to_numpy()})
    a = planted.results(100, [0, 100, 300, 900], counts=counts.assign(cooccurrence=9, env_count=9))
    onset = 300 + 60 * (values[cause] + rng.normal(0, 0.4, 100))
    planted.gain(a, lambda t: 2 * np.minimum(t["step"] / t["word"].map(onset), 2))
    (20 + values["age"][3:]).to_csv(tmp_path / "ages.csv", index_label="word")
    a = replace(a, norms=load_norms(tmp_path / "ages.csv"))
    report = write_report([a], tmp_path / "out")
    norms = report.summary["acquisition"]["norms"]
    assert (norms["words"], sorted(norms["unmatched"])) == (97, sorted(words[:3]))
    assert norms["onset"]["rho"] > 0.6 and norms["frequency"]["rho"] < -0.6
    assert judgements_of(a)["gain"]["norms_onset"].outcome is outcome
    assert (norms["onset"]["partial_p_holm"] < 0.05) == (outcome is Outcome.EFFECT)
    assert words[0] in " ".join(report.summary["notes"])


def test_the_shipped_ages_are_those_of_wordbanks_export():
    norms = real_data("norms")
    [shipped] = load_norms("wordbank").languages.values()
    [fitted] = load_norms(norms / "wordbank_english_by_age.csv").languages.values()
    assert set(shipped) == set(load_stimuli("frames").words)
    assert shipped == pytest.approx({word: fitted[word] for word in shipped}, abs=0.006)
    several = load_norms(norms / "wordbank_aoa.csv")
    assert "Spanish" in several.language_for(["pelota", "perro", "libro", "zapato"])
    published = several.languages[several.language_for(shipped)]
    shared = [(age, published[word]) for word, age in shipped.items() if word in published]
    assert len(shared) > 80 and stats.spearmanr(shared)[0] > 0.85


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Word;Age\nBall;18,5\ncup;NA\n", {"ball": 18.5}),
        ('word,age\ntoy (object),"1;6"\ncarro/coche,20', {"toy": 18, "carro": 20, "coche": 20}),
        ("definition,16,20,24\nball,20%,50%,80%\n", {"ball": 20}),
        ("word,age\nball,Before 16\ncup,>30\ncar,999", {"ball": -np.inf, "cup": np.inf}),
        ("definition,16,20,24\nball,1,1,1\ncup,.1,.2,.1\n", {"ball": -np.inf, "cup": np.inf}),
        ("word,age\nball,after 18\ncup,25\n", {"cup": 25}),
        ("word,age\nball,18\nBall,19\n", "two ages"),
        ("word,age\nball,early\n", "line 2: 'early' is no number"),
    ],
)
def test_a_norms_file_as_people_write_it(text, expected, tmp_path):
    (file := tmp_path / "norms.csv").write_text(text)
    if isinstance(expected, dict):
        assert load_norms(file).languages[""] == pytest.approx(expected)
    else:
        with pytest.raises(MechgroundError, match=expected):
            load_norms(file)


def test_an_age_outside_the_months_observed_has_a_rank_and_no_value():
    norms = load_norms(CASES / "norms_ceiling.csv")
    ages = norms.languages[""]
    assert ages == pytest.approx({"mommy": -np.inf, "dog": -np.inf, "spoon": 22.1}, abs=0.1)
    assert written_age(ages["mommy"], norms.observed[""]) == "before 16"


def test_a_code_for_a_missing_age_is_left_out_and_named():
    norms = load_norms(CASES / "impossible_age.csv")
    assert norms.languages[""] == {"ball": 16, "book": 17}
    assert "missing value: cup (line 3)" in norms.notes[0]


def test_the_filler_is_held_out_speech_with_no_test_word():
    tokens = ["<unk>", "<MOT>", "hola:<LAN>", "pan:<LAN>", "pan:<ENV>"]
    windows = np.array([[2, 1, 2, 2, 1, 2, 3], [1, 4, 1, 2, 0, 1, 2]], np.int32)
    vocabulary = {token: n for n, token in enumerate(tokens)}
    assert held_out_utterances(windows, vocabulary, {"pan"}) == [[1, 2, 2], [1, 2]]


def test_a_pairs_answer_finds_its_age_despite_its_space_and_its_capital(tmp_path):
    (file := tmp_path / "ages.csv").write_text("word,age\nball,16\nteddy bear,21\n")
    ages = load_norms(file).ages_of([" ball", " Teddy bear", " cup"])
    assert ages == pytest.approx([16, 21, np.nan], nan_ok=True)
