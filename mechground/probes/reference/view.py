"""The page's first finding: no effect, association, or reference."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from mechground.core.hashing import digest
from mechground.core.progress import counted, listing
from mechground.probes.reference.verdict import FAILED, PASSED, RULE, outcomes, verdict
from mechground.probes.shared.evidence import GAIN, association, means
from mechground.report import charts
from mechground.report.claims import INCONCLUSIVE, NOT_SUPPORTED, SUPPORTED, Claim, Evidence
from mechground.report.estimates import interval, one, select
from mechground.report.figure import Figure
from mechground.report.findings import EVIDENCE_BITS, LEAST_WORDS, Finding, number, quantity
from mechground.report.group import Group
from mechground.report.view import OVERVIEW, Across, Measure, Overlay, Placement, Topic, View
from mechground.stimuli.reference_frames import CONTROLS, PLAIN, TESTS

_TOPIC = Topic(
    "reference",
    "Reference, or only association?",
    12,
    "In a test, both scenes hold the same things, so association alone gains nothing.",
)
_MEANINGS = {
    "binding": "In binding, two people have one thing each, and one of them speaks.",
    "negation": "In negation, one thing is there and another is not.",
    "new_word": "In new_word, two things get made-up names, and one of the names is used.",
    "place": "In place, two objects stand side by side, and the question is about one side.",
    "scrambled": "The control scrambled is ordinary gain with the referent's or the scene's words "
    "shuffled.",
    "aside": "The control aside mentions the referent where it has nothing to do with the "
    "utterance.",
}


def _names(group: Group, among: Sequence[str]) -> list[str]:
    measured = set(group.tables["reference"]["test"])
    return [name for name in among if name in measured]


def _means(group: Group) -> pd.DataFrame:
    return group.estimate("reference", ["gain", "accuracy"], ["test"])


def _row(group: Group, step: int, test: str, measure: str = "gain") -> pd.Series:
    return one(_means(group), step=step, test=test, measure=measure)


def _ordinary(group: Group) -> pd.DataFrame:
    """Ordinary gain by step: that of the stimuli, unless they measure something else."""
    if group.stimuli.is_ordinary() and group.has("gain"):
        return select(means(group), measure="gain")
    return select(_means(group), test=PLAIN, measure="gain")


def _outcomes(group: Group, step: int) -> dict[str, str]:
    return outcomes(select(group.tables["reference"], step=step))


def _verdict(group: Group, step: int) -> str:
    return verdict(one(_ordinary(group), step=step), _outcomes(group, step))


def _summary(group: Group, step: int) -> dict[str, Any]:
    def keys(name: str) -> dict[str, Any]:
        gain = _row(group, step, name)
        return {
            "gain": gain["mean"],
            "gain_ci": interval(gain),
            "items": gain["prompts"] // len(group.members),
        }

    tests = {
        name: keys(name)
        | {"accuracy": _row(group, step, name, "accuracy")["mean"], "outcome": outcome}
        for name, outcome in _outcomes(group, step).items()
    }
    controls = {name: keys(name) for name in _names(group, (*CONTROLS, PLAIN))}
    return {"reference": {"verdict": _verdict(group, step), "tests": tests, "controls": controls}}


def _tests_said(group: Group) -> str:
    found = _outcomes(group, group.last)
    each = [f"{name} {quantity(_row(group, group.last, name))}" for name in found]
    if not each:
        return "No reference test could be made."
    return f"With the same things in both scenes, it gains: {'; '.join(each)}."


def _spoken(names: Sequence[str], joint: str) -> str:
    return f" {joint} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _answer(group: Group) -> str | None:
    """None where there is no clear effect to speak of."""
    gain, found = one(_ordinary(group), step=group.last), _outcomes(group, group.last)
    sizes = {name: _row(group, group.last, name)["mean"] for name in found}
    if passed := [name for name in found if found[name] == PASSED]:
        best = number(max(sizes[name] for name in passed))
        size = f"up to {best}" if len(passed) > 1 else best
        others = [name for name in found if name not in passed]
        tests = f"test{'s' if len(passed) > 1 else ''} {_spoken(passed, 'and')}"
        only = f", though it does not pass {_spoken(others, 'or')}" if others else ""
        return (
            f"The model picks out the referent, by {size} bits in the {tests}, beside an "
            f"ordinary gain of {number(gain['mean'])}{only}."
        )
    if not (gain["words"] >= LEAST_WORDS and gain["low"] > EVIDENCE_BITS):
        return None
    associated = f"The word is associated with its referent, by {number(gain['mean'])} bits, but"
    if not found:
        return f"{associated} whether the model picks it out could not be tested."
    best_size = f"its best test gives {number(max(sizes.values()))} bits"
    if set(found.values()) == {FAILED}:
        return f"{associated} the model does not pick the referent out: {best_size}."
    return f"{associated} whether the model picks it out is unclear: {best_size}."


def _headline(group: Group) -> Iterator[Finding]:
    """A training control's gain, or gain from copying, keeps the answer that says so."""
    if not (group.stimuli.is_ordinary() and group.has("gain")):
        return
    (question, answer, detail), is_plain = association(group)
    detail = f"{detail} {_tests_said(group)}"
    if _verdict(group, group.last) == "reference":
        if is_plain:
            answer = f"{_answer(group)}"
        else:
            detail += f" {_answer(group)}"
        detail += (
            " The layers and heads on this page are those of ordinary gain, and not of a test."
        )
    elif is_plain:
        answer = _answer(group) or answer
    yield Finding(question, answer, detail)


def _since_when(group: Group) -> Finding:
    steps = sorted(set(group.tables["reference"]["step"]))
    without = [step for step in steps if _verdict(group, step) != "reference"]
    first = min(step for step in steps if step > max(without, default=-1))
    before = (
        f"At {group.spelled(without[-1])} it did not." if without else "No earlier one was tested."
    )
    detail = f"From that checkpoint on, it always passes a test. {before}"
    return Finding(
        "Since when does it pick out the referent?", f"By {group.spelled(first)}.", detail
    )


def _findings(group: Group) -> Iterator[Finding]:
    if not group.stimuli.is_ordinary():
        answer = _answer(group) or "There is no evidence of either."
        yield Finding(
            _TOPIC.question, answer, f"This rests on the probe's own stimuli. {_tests_said(group)}"
        )
    if len(group.steps) > 1 and _verdict(group, group.last) == "reference":
        yield _since_when(group)


def _rows(group: Group) -> pd.DataFrame:
    """Ordinary gain, the controls and the tests, each with its `name` and its kind as `series`."""
    parts = [_ordinary(group).assign(name="gain", series="ordinary gain")]
    for kind, among in (("control", CONTROLS), ("reference test", TESTS)):
        for name in _names(group, among):
            parts.append(
                select(_means(group), test=name, measure="gain").assign(name=name, series=kind)
            )
    return pd.concat(parts)[["step", "name", "series", "mean", "low", "high", "prompts"]]


def _overview(group: Group) -> Iterator[Figure]:
    data = select(_rows(group), series=["ordinary gain", "reference test"])
    kinds = {"ordinary gain": "association is enough", "reference test": "needs reference"}
    data = data.assign(series=data["series"].map(kinds))
    caption = (
        "Gain puts another thing in the referent's place. In each test below it, both scenes hold "
        "the same things. Bars are 95% intervals."
    )
    chart = charts.intervals(data, "name", None, GAIN, side_by_side=False) | {"height": 290}
    yield Figure("verdict", "Association beside reference", caption, data, chart, True)


def _figures(group: Group) -> Iterator[Figure]:
    data = _rows(group)
    caption = (
        "A control that keeps the gain shows that mere mention is enough. A test above zero cannot "
        "come from mention, or from order."
    )
    chart = charts.intervals(data, "name", None, GAIN, side_by_side=False)
    yield Figure("reference", "Gain, controls and tests", caption, data, chart, True)
    if len(group.steps) > 1:
        curves = data.assign(series=data["name"]).drop(columns="name")
        yield group.curve(
            "reference_curves", "The same through training", "When each appears.", curves, GAIN
        )


def _overlays(group: Group) -> Iterator[Overlay]:
    data = select(_rows(group), step=group.last).drop(columns="series")
    yield Overlay("reference_tests", "Gain, controls and tests", data, GAIN, "name", ordered=False)


def _measures(group: Group) -> Iterator[Measure]:
    """A pretrained model's items follow from these inputs alone. Those of a model with ENV tokens
    also depend on its vocabulary, and so cannot be paired with another's.
    """
    record, settings = group.first.record, group.settings
    inputs = [record.rows, record.form, record.condition, record.pictures, record.frames]
    sample = digest(inputs, settings.seed, settings.reference_prompts)
    for name in _names(group, TESTS) if group.run.is_pretrained else ():
        rows = select(group.at_last("reference"), test=name)
        identity = sample + rows["item"].astype(str)
        yield Measure(name, f"Gain in {name}", rows.assign(value=rows["gain"], identity=identity))


def _guide(group: Group) -> str:
    return " ".join(
        [_TOPIC.guide, *(_MEANINGS[name] for name in _names(group, (*TESTS, *CONTROLS)))]
    )


def _methods(group: Group) -> str:
    rows, own = group.at_last("reference"), {frame.test for frame in group.stimuli.reference_frames}
    each = [
        f"{name} ({counted(len(items), 'item')} in {items['context'].nunique()} "
        f"{'given' if name in own else 'model-written'} frames)"
        for name, items in rows[rows["test"].isin(TESTS)].groupby("test", sort=False)
    ]
    if not each:
        return ""
    return (
        f"The reference tests, which are mechground's own, were {listing(each)}. Both scenes held "
        f"the same two things, and each item was averaged over its two orders. {RULE}"
    )


def _picks_out(group: Group, _: Sequence[Group]) -> Evidence:
    found = set(_outcomes(group, group.last).values())
    judged = SUPPORTED if PASSED in found else NOT_SUPPORTED if found == {FAILED} else INCONCLUSIVE
    gain = quantity(one(_ordinary(group), step=group.last))
    return Evidence(judged, f"Ordinary gain is {gain}. {_tests_said(group)}")


_CLAIM = Claim(
    "reference",
    "The models pick out the referent, beyond association (our own claim).",
    RULE,
    lambda group: group.has("reference"),
    _picks_out,
)
VIEW = (
    View("reference", findings=_headline, figures=_overview, placement=Placement(OVERVIEW)),
    View(
        "reference",
        _summary,
        _findings,
        _figures,
        _methods,
        keys=["reference"],
        terms={
            "associated": "A word is associated with a thing if it is likelier when the thing is "
            "in the scene.",
            "picks? (the referent |it )?out": "A model picks out the referent if it can tell "
            "which of two things in the scene is meant.",
        },
        placement=Placement(
            _TOPIC, "The reference tests", _guide, lambda group: "words" in group.stimuli.traits
        ),
        across=Across(_overlays, measures=_measures, pools=True, claims=[_CLAIM]),
    ),
)
