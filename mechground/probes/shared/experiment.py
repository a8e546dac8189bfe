"""The head-set experiment: a set of heads and its controls, an intervention, and a measure."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from mechground.core.errors import note
from mechground.core.head_names import Head, dotted
from mechground.models.engine.scoring import Bits
from mechground.models.subject import Subject
from mechground.probes.probe import Controls
from mechground.probes.shared.controls import SetTest, folds, top_set, with_controls
from mechground.probes.shared.scoring import Case, Side, mean_bits, restoring, without_sources
from mechground.stimuli.contrasts import Contrast


class Outcome(NamedTuple):
    """Each field has a row for each test. A set that is empty or missing gives NaN."""

    intact: Bits
    chosen: Bits
    control: Bits  # the mean over the draws
    whole: Bits  # with all the heads that reached a threshold


def against_controls(
    subject: Subject, heads: Sequence[Head], contrasts: Iterable[Contrast], settings: Controls
) -> list[SetTest]:
    """Pair the same `heads` with each contrast, which gets controls of its own."""
    seed, draws = settings.seed, settings.control_draws
    return [with_controls(c, heads, subject.n_heads, seed, draws) for c in contrasts]


def over_threshold(
    subject: Subject, scores: Bits, contrast: Contrast, threshold: float, settings: Controls
) -> SetTest:
    """Give the contrast the heads whose score reaches the threshold.

    At most half of a layer is taken, the highest scores first, so that a control exists.
    """
    passing = tuple((layer, head) for layer, head in np.argwhere(scores >= threshold).tolist())
    chosen = [head for head in top_set(scores, scores.size) if head in passing]
    [test] = against_controls(subject, chosen, [contrast], settings)
    return test._replace(passing=passing)


def held_out(
    contrasts: Sequence[Contrast],
    seed: int,
    choose: Callable[[list[Contrast], list[Contrast]], list[SetTest]],
) -> list[SetTest]:
    """Collect every fold's tests. `choose` gets the contrasts that choose, and those to test."""
    tests = []
    labels = pd.DataFrame(map(Contrast.table_labels, contrasts))
    for number, fold in enumerate(folds(labels, seed)):
        tested, choosing = (list(compress(contrasts, mask)) for mask in fold)
        tests += [test._replace(fold=number) for test in choose(choosing, tested)]
    if 0 < len(tests) < len(contrasts):
        note(
            f"One test of heads leaves out {len(contrasts) - len(tests)} of its {len(contrasts)} "
            "prompts, since no prompt with another word and context could choose their heads."
        )
    return sorted(tests, key=lambda test: test.contrast.index)


def experiment(
    subject: Subject,
    tests: Sequence[SetTest],
    intervention: Callable[[Contrast], Sequence[Side]],
    measure: Callable[[Bits], Bits] = lambda bits: bits[:, 0],
    fill: Sequence[Tensor] | None = None,
) -> Outcome:
    """Measure each test with no heads replaced, with its own, and with each control's.

    `intervention` gives the prompts to run, each with the source that its heads are patched from.
    Without a source they are set to `fill`, or to zero. `measure` turns surprisals by set and side
    into a result for each set.
    """
    cases = (Case([(), t.heads, t.passing, *t.controls], intervention(t.contrast)) for t in tests)
    rows = []
    for test, bits in zip(tests, mean_bits(subject, "head", cases, fill), strict=True):
        intact, chosen, whole, *controls = measure(bits)
        missing = np.full_like(intact, np.nan)
        control = np.mean(controls, axis=0) if controls else missing
        chosen, whole = chosen if test.heads else missing, whole if test.passing else missing
        rows.append((intact, chosen, control, whole))
    return Outcome(*map(np.stack, zip(*rows, strict=True)))


def match_and_gain(bits: Bits) -> Bits:
    """Turn the last axis from (match, mismatch) surprisal into (match surprisal, gain)."""
    return np.stack([bits[..., 0], bits[..., 1] - bits[..., 0]], axis=-1)


def set_table(tests: Sequence[SetTest]) -> pd.DataFrame:
    """Begin a table with a row for each test, which names its `k` heads as `chosen`."""
    table = pd.DataFrame(
        t.contrast.table_labels() | {"k": len(t.heads), "chosen": dotted(t.heads), "fold": t.fold}
        for t in tests
    )
    return table if table["fold"].max() >= 0 else table.drop(columns="fold")


def role_table(tests: Sequence[SetTest]) -> pd.DataFrame:
    """Begin a table with a row for each test of `over_threshold`.

    `passing` heads reached the threshold, and `heads` of them are tested. `control_passing` is how
    many of a control's heads reached it too, on average. Such heads can hide an effect. `unfair`
    means that there is no control, which happens only if a layer has a single head.
    """
    also_passed = ([len({*control} & {*t.passing}) for control in t.controls] for t in tests)
    return (
        set_table(tests)
        .rename(columns={"k": "heads"})
        .assign(
            unfair=[bool(test.heads) and not test.controls for test in tests],
            passing=[len(test.passing) for test in tests],
            control_passing=[np.mean(counts) if counts else np.nan for counts in also_passed],
        )
    )


def zeroed(subject: Subject, tests: Sequence[SetTest]) -> pd.DataFrame:
    """Zero each set. `gain_lost` is the fall in gain and `cost` the rise in match surprisal, in
    bits. `control` and `control_cost` are the same for other heads of the same layers.
    """
    outcome = experiment(subject, tests, without_sources, match_and_gain)
    match, gain = (Outcome(*part) for part in np.moveaxis(np.stack(outcome), -1, 0))
    return set_table(tests).assign(
        gain=gain.intact,
        gain_lost=gain.intact - gain.chosen,
        control=gain.intact - gain.control,
        cost=match.chosen - match.intact,
        control_cost=match.control - match.intact,
    )


def zeroed_and_patched(subject: Subject, tests: Sequence[SetTest]) -> pd.DataFrame:
    """Zero each set, and also patch it from the match into the mismatch. `restored` and
    `control_restored` are the fall in the mismatch's surprisal.
    """
    intact, chosen, control, _ = experiment(subject, tests, lambda contrast: [restoring(contrast)])
    return zeroed(subject, tests).assign(
        restored=intact - chosen, control_restored=intact - control
    )
