"""The claims of Wu et al., each judged by a fixed rule that the report prints."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from mechground.report.findings import EVIDENCE_BITS, quantity
from mechground.stats.pooling import Draws, interval
from mechground.study.groups import Curve, Group, find_baseline

SUPPORTED, NOT_SUPPORTED, INCONCLUSIVE = "supported", "not supported", "inconclusive"
FEWEST_SEEDS = 3
_SMALL_FALL = 0.1  # of R²

GENERAL_RULE = (
    "A claim is judged at the last checkpoint on each group of runs that it is about, by 95% "
    f"intervals over seeds, words and contexts. A group with fewer than {FEWEST_SEEDS} seeds is "
    "inconclusive. The claim takes the verdict of its conclusive groups, and is inconclusive if "
    "they disagree or there are none."
)


class Evidence(NamedTuple):
    verdict: str
    detail: str


class Claim(NamedTuple):
    key: str
    text: str
    architectures: tuple[str, ...]
    rule: str
    judge: Callable[[Group, Sequence[Group]], Evidence]


class Verdict(NamedTuple):
    claim: Claim
    verdict: str
    groups: dict[str, Evidence]


def spelled(draws: Draws, unit: str = " bits", tests: int = 1) -> str:
    name = f"{100 - 5 / tests:.3g}% interval"
    return quantity(pd.Series(interval(draws, tests), ["mean", "low", "high"]), unit, name)


def _against(draws: Draws, bar: float) -> str:
    _, low, high = interval(draws)
    return SUPPORTED if low > bar else NOT_SUPPORTED if high < bar else INCONCLUSIVE


def _grounds(expected: bool, group: Group, groups: Sequence[Group]) -> Evidence:
    control = "shuffle-within" if group.members[0].run.kind == "transcripts" else "shuffle-env"
    gain = group.last(group.gain)
    if (baseline := find_baseline(group, groups, control)) is None:
        return Evidence(
            INCONCLUSIVE, f"Gain is {spelled(gain)}, but there is no {control} run to compare."
        )
    excess = gain - baseline.last(baseline.gain)
    verdict = _against(excess, EVIDENCE_BITS) if expected else _against(-excess, -EVIDENCE_BITS)
    seeds = f"{len(baseline.members)} seed{'s' * (len(baseline.members) > 1)}"
    return Evidence(
        verdict,
        f"Gain is {gain[0]:z.2f}, which is {spelled(excess)} above {baseline.label} ({seeds}).",
    )


def _r2_falls(group: Group, _: Sequence[Group]) -> Evidence:
    if (r2 := group.r2) is None or len(r2.along) < 3:
        return Evidence(INCONCLUSIVE, "It needs three checkpoints and the counts of three words.")
    between = range(1, len(r2.along) - 1)

    def change(curve: Curve, start: int, end: int) -> Draws:
        return group.pool([own[:, end] - own[:, start] for own in curve.seeds])

    falls = {n: change(r2, -1, n) for n in between}
    holds = [
        n
        for n in between
        if all(
            interval(d, len(between))[1] > 0
            for d in (change(r2, 0, n), falls[n], change(group.gain, n, -1))
        )
    ]
    small = all(interval(fall)[2] < _SMALL_FALL for fall in falls.values())
    peak = max(holds or between, key=lambda n: np.nan_to_num(falls[n][0], nan=-np.inf))
    detail = (
        f"From step {r2.along[peak]:,} to the end, R² falls by "
        f"{spelled(falls[peak], '', len(between))} to {group.last(r2)[0]:.2f}, and gain grows by "
        f"{change(group.gain, peak, -1)[0]:z.2f} bits."
    )
    return Evidence(SUPPORTED if holds else NOT_SUPPORTED if small else INCONCLUSIVE, detail)


def _without_mechanism(group: Group, *tables: str) -> Evidence | None:
    if not group.has(*tables):
        return Evidence(INCONCLUSIVE, f"It needs the probes {' and '.join(tables)}.")
    if _against(group.last(group.gain), EVIDENCE_BITS) != SUPPORTED:
        return Evidence(INCONCLUSIVE, "There is no clear gain whose mechanism could be found.")
    return None


def _middle_layers(group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := _without_mechanism(group, "lens", "saliency"):
        return lacking
    layers = len(group.saliency.along)
    middle = np.abs((np.arange(layers) + 0.5) / layers - 0.5) < 0.25 - 1e-9
    if layers < 3:
        return Evidence(INCONCLUSIVE, "A model with fewer than three layers has no middle.")
    lens, saliency = (
        group.pool([own[:, middle].mean(1) - own[:, ~middle].mean(1) for own in curve.seeds])
        for curve in (group.lens, group.saliency)
    )
    found = {_against(lens, 0), _against(saliency, 0)}
    peaks = [group.pool(curve.seeds)[0].argmax() for curve in (group.lens, group.saliency)]
    detail = (
        f"A middle layer less an outer one: {spelled(lens)} through the lens, and "
        f"{spelled(saliency, '')} in saliency. They peak in layers {peaks[0]} and {peaks[1]} of 0 "
        f"to {layers - 1}."
    )
    verdict = next(v for v in (NOT_SUPPORTED, INCONCLUSIVE, SUPPORTED) if v in found)
    return Evidence(verdict, detail)


def _causal(role: str, group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := _without_mechanism(group, "ablation"):
        return lacking
    tables = [member.set_ablation(role) for member in group.members]
    if empty := sum(not table["heads"].any() for table in tables):
        return Evidence(
            INCONCLUSIVE, f"{empty} of {len(tables)} seeds have no {role} head on any prompt."
        )
    if any(table["unfair"].sum() > table["excess"].count() for table in tables):
        return Evidence(
            INCONCLUSIVE, "In some seed, most prompts with such heads allow no fair control."
        )
    excess, share = (
        group.last(group.excess(role)),
        np.mean([t["excess"].notna().mean() for t in tables]),
    )
    detail = (
        f"Zeroing them costs {spelled(excess)} more than the control, on {share:.0%} of prompts."
    )
    return Evidence(_against(excess, EVIDENCE_BITS), detail)


_GROUNDS = (
    f"Supported if gain exceeds that of shuffle-within by more than {EVIDENCE_BITS} bit, and not "
    "supported if by less. The control is the same architecture's if there is one. Captions and "
    "pictures have no such shuffle, and use shuffle-env."
)
_CAUSAL = (
    f"Supported if zeroing each prompt's heads costs over {EVIDENCE_BITS} bit more than zeroing "
    "others of their layers, and not supported if under. Inconclusive if a seed has no such head, "
    "or no fair control on most prompts that have one, or if there is no clear gain."
)
CLAIMS = (
    Claim(
        "transformers_ground",
        "Transformers ground their words.",
        ("gpt2",),
        _GROUNDS,
        partial(_grounds, True),
    ),
    Claim(
        "mamba2_grounds",
        "Mamba-2 grounds its words.",
        ("mamba2",),
        "As for Transformers.",
        partial(_grounds, True),
    ),
    Claim(
        "lstms_do_not",
        "LSTMs do not.",
        ("lstm",),
        "As for Transformers, with the verdicts exchanged.",
        partial(_grounds, False),
    ),
    Claim(
        "r2_rises_and_falls",
        "R² with co-occurrence rises, then falls while gain grows.",
        ("gpt2", "mamba2"),
        "Supported if at some checkpoint R² is above both its first and its last value and gain is "
        "below its last, with intervals widened for the number of checkpoints. Not supported if "
        f"every fall to the end is less than {_SMALL_FALL}.",
        _r2_falls,
    ),
    Claim(
        "middle_layers",
        "The lens and saliency point to the middle layers.",
        ("gpt2",),
        "Supported if the layers in the middle half of the depth exceed the others on average, "
        "both in the gain that they add through the lens and in saliency. Not supported if they "
        "fall short in either. Inconclusive if there is no clear gain.",
        _middle_layers,
    ),
    Claim(
        "aggregate_causal",
        "Aggregate heads are causal.",
        ("gpt2",),
        _CAUSAL,
        partial(_causal, "aggregate"),
    ),
    Claim(
        "gather_causal",
        "Gather heads are causal.",
        ("gpt2",),
        "As for aggregate heads.",
        partial(_causal, "gather"),
    ),
)


def judge(groups: Sequence[Group]) -> list[Verdict]:
    verdicts = []
    for claim in CLAIMS:
        found = {}
        for group in groups:
            if (
                group.cell.arch in claim.architectures
                and not group.is_control
                and group.has("gain")
            ):
                found[group.label] = own = claim.judge(group, groups)
                if (seeds := len(group.members)) < FEWEST_SEEDS:
                    found[group.label] = Evidence(
                        INCONCLUSIVE, f"Only {seeds} seed{'s' * (seeds > 1)}. {own.detail}"
                    )
        conclusive = {own.verdict for own in found.values()} - {INCONCLUSIVE}
        verdicts.append(
            Verdict(claim, conclusive.pop() if len(conclusive) == 1 else INCONCLUSIVE, found)
        )
    return verdicts
