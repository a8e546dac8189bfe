"""The one view of a head-set experiment, in which a set of heads is compared with control heads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from mechground.probes.shared.effects import Effect, Result
from mechground.probes.shared.evidence import without_mechanism
from mechground.probes.shared.topics import GAIN
from mechground.report.claims import Evidence
from mechground.report.figure import Figure, dots, named_series
from mechground.report.findings import (
    Finding,
    against_control,
    answer_for,
    brief,
    head_name,
    joined,
    shortfall,
    signed,
)
from mechground.report.group import Group
from mechground.stats.judgement import LEAST_WORDS, Judgement

# The first column beside an effect is the whole gain, of which the effect is a part.
SET_EFFECTS = {
    "zeroed": Effect("gain_lost", "control", beside=["gain"], p="p"),
    "patched": Effect(
        "restored", "control_restored", "excess_restored", ["restorable"], "p_restored"
    ),
    "surprisal": Effect("cost", "control_cost", "excess_cost"),
}
# For each intervention: its name, and what a positive and a negative estimate mean.
_WORDS = {
    "zeroed": ("zeroing {}", "lowers gain by {}", "raises gain by {}"),
    "patched": (
        "patching {} into the mismatch",
        "restores {}",
        "lowers the word's log-probability by {}",
    ),
}


class Answer(NamedTuple):
    """A finding with the judgement that decides it, so that a study's claim can use both."""

    judgement: Judgement
    finding: Finding


def with_restorable(rows: pd.DataFrame) -> pd.DataFrame:
    """Add the gain of the prompts that can be patched, whose mismatch is as long as their match."""
    return rows.assign(restorable=rows["gain"].where(rows["restored"].notna()))


def head_names(dotted: str | Sequence[str]) -> list[str]:
    heads = dotted.split() if isinstance(dotted, str) else dotted
    return [head_name(*head.split(".")) for head in heads]


def tested_sets(rows: pd.DataFrame) -> list[list[str]]:
    """The distinct sets that were chosen for the held-out splits of the prompts."""
    return [chosen.split() for chosen in rows["chosen"].unique()]


def always_chosen(rows: pd.DataFrame) -> list[str]:
    first, *others = tested_sets(rows)
    return [head for head in first if all(head in chosen for chosen in others)]


def sets_in_words(rows: pd.DataFrame) -> str:
    """The sentence that says how far the splits of the prompts chose the same heads."""
    if not (shared := head_names(always_chosen(rows))):
        return "No head was chosen in every split of the prompts."
    rest = "; the other heads vary" if len(tested_sets(rows)) > 1 else ""
    return f"Every split of the prompts chose {joined(shared)}{rest}."


def held_out(rows: pd.DataFrame) -> str:
    """What the heads were chosen on. With two folds or none, only the words were held out."""
    folds = rows.get("fold", pd.Series(index=rows.index, dtype=float))
    has_quarters = (folds.where(folds >= 0).groupby(rows["step"]).nunique() > 2).all()
    return "other words and contexts" if has_quarters else "other words"


def explains_half(judgement: Judgement) -> bool:
    return judgement.is_effect and 2 * judgement.estimate.mean >= judgement.beside[0].mean


def deciding(judgements: Sequence[Judgement]) -> int:
    """The place of the judgement that answers "does any of these carry the gain?".

    It is the first clear effect that amounts to half of the gain, or else the largest clear
    effect. With none, it is the last of those that come closest, which is the largest set.
    """

    def rank(place: int) -> tuple[float, ...]:
        judgement = judgements[place]
        if explains_half(judgement):
            return (1, -place)
        size = judgement.tested.mean if judgement.is_effect else 0
        return (0, judgement.outcome.strength, size, place)

    return max(range(len(judgements)), key=rank)


def effect_in_words(result: Result, effect: str, heads: str) -> str:
    """What zeroing or patching these heads does, and how that compares with the control."""
    judgement, (action, *signs) = result[effect], _WORDS[effect]
    if judgement.estimate.words < LEAST_WORDS:
        return ""
    stated = f"{action.capitalize().format(heads)} {signed(judgement.estimate, *signs)}."
    if judgement.estimate.mean < 0:  # "more" must then mean further in the direction just stated
        excess = replace(judgement.tested, mean=-judgement.tested.mean)
        judgement = replace(judgement, excess=excess)
    return f"{stated} {against_control(judgement)}".strip()


def surprisal_in_words(result: Result) -> str:
    """The paper's measure, which any damage to the model raises, and which is never the verdict."""
    if (excess := result["surprisal"].tested).words < LEAST_WORDS:
        return ""
    ends = signed(excess, "{} higher", "{} lower")
    return f"Match surprisal, the paper's measure, ends {ends} than with the control."


def set_answer(
    question: str,
    result: Result,
    effects: Sequence[str],
    heads: str,
    *more: str,
    yes: str | None = None,
) -> Answer:
    """Whether any of `effects` shows that `heads` matter. `more` are sentences for the detail."""
    measured = [effect for effect in effects if result[effect].estimate.words] or effects
    effect = measured[deciding([result[effect] for effect in measured])]
    judgement, (action, does, _) = result[effect], _WORDS[effect]
    yes = yes or (
        f"{'Yes' if explains_half(judgement) else 'In part'}: {action.format(heads)} "
        f"{does.format(brief(judgement.estimate))}, out of {brief(judgement.beside[0])}."
    )
    stated = [effect_in_words(result, effect, heads) for effect in measured]
    detail = " ".join(filter(None, [*stated, shortfall(judgement), *more]))
    return Answer(judgement, Finding(question, answer_for(judgement, yes), detail))


def as_evidence(
    table: str, answer: Callable[[Group], Answer]
) -> Callable[[Group, Sequence[Group]], Evidence]:
    """Judge a study's claim by the very answer that a run's page gives."""

    def evidence(group: Group, _: Sequence[Group]) -> Evidence:
        if lacking := without_mechanism(group, table):
            return lacking
        judgement, finding = answer(group)
        return Evidence.of(judgement, finding.detail)

    return evidence


def set_figure(name: str, title: str, caption: str, means: pd.DataFrame) -> Figure:
    """What zeroing and patching one set does, beside its control, from the experiment's means."""
    edits = {"Lost if zeroed": SET_EFFECTS["zeroed"], "Restored if patched": SET_EFFECTS["patched"]}
    data = pd.concat(
        named_series(means, {e.measure: "these heads", str(e.control): "control heads"}).assign(
            edit=edit
        )
        for edit, e in edits.items()
    ).dropna(subset="mean")
    caption += f" Up to {data['prompts'].max():,} prompts."
    return dots(name, title, caption, data, "edit", GAIN)
