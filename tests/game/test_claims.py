"""The game's rules on synthetic runs with planted answers."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from mechground.game.page.analysis import GameAnalysis
from mechground.game.page.claims import CLAIMS, game_findings, game_verdicts
from mechground.game.settings import GameSettings
from mechground.stats.judgement import Outcome, Reason

GROUPS = {name: SimpleNamespace(chance=0.5) for name in ("validation", "noise")}
AS_IN_THE_PAPER = {
    "accuracy": 0.3,
    "noise": 0.1,
    "drift": -0.3,
    "alignment": 0.2,
    "kept": 0.0,  # the drift under the penalty
    "cost": 0.0,
    "raised": 0.1,
    "with_accuracy": 1,
    "with_alignment": 1,
    "by_size": 0.02,
    "by_length": 0.0,
    "drift_by_size": 0.02,
    "topsim_by_length": -0.02,
}


def run(p, encoder, size, length, loss, seed):
    rng = np.random.default_rng([size, length, len(loss), seed])
    luck, penalty = np.random.default_rng(seed).normal(0, 0.02), loss != "ce"
    sizes, lengths = np.log2(size / 40), np.log2(length / 2)
    drifted = 0.7 + (p.kept if penalty else p.drift + p.drift_by_size * sizes)
    channel = p.by_size * sizes + p.by_length * lengths
    last = {
        "accuracy": 0.5 + p.accuracy - penalty * p.cost + channel + p.with_accuracy * luck,
        "rsa_sl": 0.5 + p.alignment + p.with_alignment * luck,
        "rsa_si": drifted,
        "rsa_li": drifted,
        "topsim": 0.2 + penalty * p.raised + 0.01 * sizes + p.topsim_by_length * lengths + luck,
    }
    last = {key: value + rng.normal(0, 0.002) for key, value in last.items()} | {"messages": 9}
    first = last | {"rsa_sl": 0.5, "rsa_si": 0.7, "rsa_li": 0.7}
    cell = SimpleNamespace(
        board=SimpleNamespace(encoder=encoder, groups=GROUPS),
        settings=GameSettings(vocab_size=size, length=length),
        loss=loss,
        seed=seed,
    )
    final = {"validation": last, "noise": last | {"accuracy": 0.5 + p.noise + luck / 9}}
    return cell, {"epochs": [first | {"epoch": 0}, last | {"epoch": 30}], "final": final}


def played(
    seeds=8, encoder="one", sizes=(40, 5), lengths=(2, 5), losses=("ce", "ce+rsa"), **planted
):
    p = SimpleNamespace(**AS_IN_THE_PAPER | planted)
    return [run(p, encoder, *cell) for cell in product(sizes, lengths, losses, range(seeds))]


def verdicts(runs):
    return {v.claim.key: v for v in game_verdicts(GameAnalysis(None, runs))}


@pytest.mark.parametrize(
    ("planted", "refuted"),
    [
        ({}, []),
        ({"accuracy": -0.05}, ["communicate"]),
        ({"noise": 0.01}, ["noise"]),  # certain, and too small
        ({"drift": 0.0}, ["drift", "less_drift"]),
        ({"alignment": -0.05}, ["align"]),
        ({"kept": -0.1}, ["no_drift"]),
        ({"cost": 0.05}, ["no_cost"]),
        ({"raised": 0.0}, ["more_topsim"]),
        ({"with_accuracy": -1}, ["topsim_accuracy"]),
        ({"with_alignment": -1}, ["topsim_rsa_sl"]),
        ({"by_length": -0.1}, ["vocabulary_accuracy"]),
        ({"drift_by_size": -0.02}, ["vocabulary_drift"]),
        ({"topsim_by_length": 0.02}, ["channel_topsim"]),
    ],
)
def test_each_planted_departure_refutes_its_claims_and_no_other(planted, refuted):
    found = {key: v.verdict for key, v in verdicts(played(**planted)).items()}
    assert found == {c.key: "not supported" if c.key in refuted else "supported" for c in CLAIMS}


def test_a_slope_is_for_each_doubling():
    detail = verdicts(played(drift_by_size=0.05))["vocabulary_drift"].groups["one"].detail
    assert "0.05" in detail


@pytest.mark.parametrize(
    ("planted", "key", "verdict", "outcome"),
    [
        ({"noise": 0.01}, "noise", "not supported", Outcome.TOO_SMALL),
        ({"alignment": -0.1}, "align", "not supported", Outcome.OPPOSITE),
        ({"raised": 0.02}, "more_topsim", "inconclusive", Outcome.TOO_CLOSE),
        ({"seeds": 2}, "communicate", "inconclusive", Outcome.NOT_TESTED),
        ({}, "no_cost", "supported", Outcome.NO_EFFECT),
        ({"cost": 0.05}, "no_cost", "not supported", Outcome.EFFECT),
    ],
)
def test_a_verdict_has_its_finer_outcome(planted, key, verdict, outcome):
    found = verdicts(played(**planted))[key]
    assert (found.verdict, found.outcome) == (verdict, outcome)


@pytest.mark.parametrize("planted", [{}, {"seeds": 2}, {"accuracy": 0.01, "with_accuracy": 0}])
def test_the_finding_says_yes_only_if_the_claim_is_supported(planted):
    runs = played(**planted)
    [finding] = game_findings(GameAnalysis(None, runs))
    supported = verdicts(runs)["communicate"].verdict == "supported"
    assert finding.answer.startswith("Yes") == supported == (not planted)


def test_few_seeds_and_encoders_that_disagree_are_inconclusive():
    assert {v.verdict for v in verdicts(played(seeds=2)).values()} == {"inconclusive"}
    both = verdicts(played() + played(encoder="other", alignment=-0.05))
    assert (both["align"].verdict, both["drift"].verdict) == ("inconclusive", "supported")
    assert both["align"].record()["outcome"] == "mixed"


def test_a_claim_is_left_out_if_no_run_bears_on_it_and_a_sweep_counts_whole_seeds():
    alone = verdicts(played(lengths=[2], losses=["ce+rsa"]))
    assert list(alone) == ["no_drift"]
    unfinished = verdicts(played(seeds=3)[:-1])["channel_topsim"]
    assert unfinished.groups["one"].reason is Reason.FEW_SEEDS
