"""The claims of Kouwenhoven et al., each with a rule that no setting can change."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mechground.game.page.analysis import GameAnalysis
from mechground.report.claims import (
    FEWEST_SEEDS,
    INCONCLUSIVE,
    Claim,
    Evidence,
    Verdict,
    above,
    below,
    every,
    on_seeds,
    spelled,
)
from mechground.report.estimates import one, select
from mechground.report.findings import number
from mechground.stats.estimation import Estimate
from mechground.stats.seeds import pearson, t_interval

_SMALL = 0.02  # less is no change of accuracy, RSA or TOPSIM
_WEAK_R = 0.3
_TO_IMAGES = {"rsa_si": "RSA_si", "rsa_li": "RSA_li"}

GENERAL_RULE = (
    "A claim is judged for each encoder, on the validation images, by 95% intervals over seeds. "
    "Unless it is about the channel, it is judged on the first channel. It is not supported if an "
    "interval lies wholly on the wrong side of its bar. An interval that holds its "
    f"bar is too close to call. That is inconclusive, and so are fewer than {FEWEST_SEEDS} seeds. "
    "The claim takes the verdict of its conclusive encoders, and is inconclusive if they disagree."
)


class Encoded(NamedTuple):
    """The runs of one encoder."""

    analysis: GameAnalysis
    label: str

    def first_channel(self, table: pd.DataFrame) -> pd.DataFrame:
        return self.analysis.leading(table, self.label)

    def runs(self, loss: str) -> pd.DataFrame:
        return select(self.first_channel(self.analysis.validation), loss=loss)

    def swept(self, loss: str) -> pd.DataFrame:
        """The runs of those seeds that have every channel, if both of its sides vary."""
        runs = select(self.analysis.validation, encoder=self.label, loss=loss)
        sides = runs[["vocab_size", "length"]].nunique()
        whole = runs.groupby("seed")["seed"].transform("size") == sides.prod()
        return runs[whole & (sides.min() > 1)]


class _Test(NamedTuple):
    """One interval against one bar."""

    name: str
    found: Estimate
    passes: Callable[[Estimate, float], str]
    bar: float


def _estimate(row: pd.Series) -> Estimate:
    return Estimate(row["mean"], row["low"], row["high"], np.nan)


def _weighed(tests: Sequence[_Test], seeds: int) -> Evidence:
    if any(pd.isna(test.found.mean) for test in tests):
        return Evidence(INCONCLUSIVE, "It is undefined: too few runs, or nothing varies.")
    detail = " ".join(f"{test.name} {spelled(test.found, '')}." for test in tests)
    verdict = every(test.passes(test.found, test.bar) for test in tests)
    return on_seeds(Evidence(verdict, detail), seeds)


def _beats_chance(key: str, text: str, group: str, inputs: str) -> Claim[Encoded]:
    def judge(encoded: Encoded, _: object) -> Evidence:
        means = encoded.first_channel(encoded.analysis.means)
        row = one(means, loss="ce", group=group, measure="accuracy")
        chance = encoded.analysis.board.groups[group].chance
        name = f"Chance is {chance:.2f}, and accuracy is"
        return _weighed([_Test(name, _estimate(row), above, chance + _SMALL)], row["seeds"])

    rule = f"Supported if under ce, accuracy on {inputs} exceeds chance by more than {_SMALL}."
    return Claim(key, text, rule, lambda encoded: len(encoded.runs("ce")) > 0, judge)


def _shift(
    key: str,
    text: str,
    measures: Mapping[str, str],
    passes: Callable[[Estimate, float], str],
    bar: float,
    loss: str | None,
) -> Claim[Encoded]:
    """The change from before training under `loss`; with None, the penalty's effect."""
    cause = f"training under {loss}" if loss else "the penalty"

    def rows(encoded: Encoded) -> pd.DataFrame:
        analysis = encoded.analysis
        if loss:
            return select(encoded.first_channel(analysis.changes), loss=loss)
        return select(encoded.first_channel(analysis.penalty), group="validation")

    def judge(encoded: Encoded, _: object) -> Evidence:
        found = {name: one(rows(encoded), measure=key) for key, name in measures.items()}
        tests = [
            _Test(f"{cause.capitalize()} changes {name} by", _estimate(row), passes, bar)
            for name, row in found.items()
        ]
        return _weighed(tests, min(row["seeds"] for row in found.values()))

    side, names = "above" if passes is above else "below", " and ".join(measures.values())
    rule = f"Supported if the change that {cause} makes in {names} is {side} {number(bar)}."
    return Claim(key, text, rule, lambda encoded: len(rows(encoded)) > 0, judge)


def _correlation(measure: str, name: str) -> Claim[Encoded]:
    def judge(encoded: Encoded, _: object) -> Evidence:
        runs = encoded.runs("ce")
        r = pearson(runs["topsim"], runs[measure])
        found = Estimate(r["r"], r["low"], r["high"], r["p"])
        return _weighed([_Test("Across seeds, r is", found, above, _WEAK_R)], int(r["n"]))

    rule = f"Supported if under ce, Pearson's r across seeds is above {_WEAK_R}."
    text = f"TOPSIM correlates with {name}."
    return Claim(f"topsim_{measure}", text, rule, lambda e: len(e.runs("ce")) > 0, judge)


def _over_seeds(runs: pd.DataFrame, value: Callable[[pd.DataFrame], float]) -> Estimate:
    return Estimate(*t_interval([value(own) for _, own in runs.groupby("seed")]), np.nan)


def _slope(runs: pd.DataFrame, measure: str, side: str) -> Estimate:
    """For each doubling of one side of the channel."""

    def slope(own: pd.DataFrame) -> float:
        doublings = np.log2(own[side].where(own[measure].notna()))
        return own[measure].cov(doublings) / doublings.var()

    return _over_seeds(runs, slope)


def _vocabulary_matters_more(runs: pd.DataFrame) -> list[_Test]:
    def excess(own: pd.DataFrame) -> float:
        sizes, lengths = (own.groupby(side)["accuracy"].mean() for side in ("vocab_size", "length"))
        return sizes.std() - lengths.std()

    name = "Accuracy's standard deviation over vocabularies exceeds that over lengths by"
    return [_Test(name, _over_seeds(runs, excess), above, 0)]


def _less_drift(runs: pd.DataFrame) -> list[_Test]:
    return [
        _Test(f"Twice the vocabulary changes {name} by", _slope(runs, key, "vocab_size"), above, 0)
        for key, name in _TO_IMAGES.items()
    ]


def _topsim_by_channel(runs: pd.DataFrame) -> list[_Test]:
    size, length = (_slope(runs, "topsim", side) for side in ("vocab_size", "length"))
    return [
        _Test("Twice the vocabulary changes TOPSIM by", size, above, 0),
        _Test("Twice the length changes it by", length, below, 0),
    ]


def _of_channels(
    key: str, text: str, loss: str, rule: str, tests: Callable[[pd.DataFrame], list[_Test]]
) -> Claim[Encoded]:
    def judge(encoded: Encoded, _: object) -> Evidence:
        runs = encoded.swept(loss)
        return _weighed(tests(runs), runs["seed"].nunique())

    rule = f"Supported if under {loss}, {rule}. It needs a sweep of vocabularies and lengths."
    return Claim(key, text, rule, lambda encoded: len(encoded.swept(loss)) > 0, judge)


CLAIMS = (
    _beats_chance("communicate", "Agents communicate about new images.", "validation", "them"),
    _beats_chance("noise", "They also communicate about noise.", "noise", "pixel noise"),
    _shift("drift", "They drift from the images.", _TO_IMAGES, below, -_SMALL, "ce"),
    _shift("align", "They align with each other.", {"rsa_sl": "RSA_sl"}, above, _SMALL, "ce"),
    _shift("less_drift", "The penalty lessens the drift.", _TO_IMAGES, above, _SMALL, None),
    _shift("no_drift", "The penalty prevents the drift.", _TO_IMAGES, above, -_SMALL, "ce+rsa"),
    _shift(
        "no_cost", "The penalty costs no accuracy.", {"accuracy": "accuracy"}, above, -_SMALL, None
    ),
    _shift("more_topsim", "The penalty raises TOPSIM.", {"topsim": "TOPSIM"}, above, _SMALL, None),
    _correlation("accuracy", "accuracy"),
    _correlation("rsa_sl", "the agents' alignment"),
    _of_channels(
        "vocabulary_accuracy",
        "The vocabulary matters more for accuracy than the length does.",
        "ce",
        "mean accuracy has a larger standard deviation over vocabularies than over lengths",
        _vocabulary_matters_more,
    ),
    _of_channels(
        "vocabulary_drift",
        "A larger vocabulary lessens the drift.",
        "ce",
        "RSA_si and RSA_li rise with the logarithm of the vocabulary's size",
        _less_drift,
    ),
    _of_channels(
        "channel_topsim",
        "TOPSIM is higher with a larger vocabulary and shorter messages.",
        "ce+rsa",
        "TOPSIM rises with the logarithm of the vocabulary's size, and falls with the length's",
        _topsim_by_channel,
    ),
)


def game_verdicts(analysis: GameAnalysis) -> list[Verdict]:
    """On the claims that some run bears on."""
    each = [Encoded(analysis, label) for label in analysis.encoders.values()]
    verdicts = (
        Verdict(claim, {e.label: claim.judge(e, each) for e in filter(claim.about, each)})
        for claim in CLAIMS
    )
    return [verdict for verdict in verdicts if verdict.groups]
