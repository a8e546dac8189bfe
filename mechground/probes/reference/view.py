"""The page's first finding: no effect, association, or reference."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from mechground.core.hashing import digest
from mechground.core.progress import counted, listing
from mechground.probes.reference.verdict import RULE, outcomes, status, verdict
from mechground.probes.shared.evidence import association, clear_since, gain_judgement
from mechground.probes.shared.topics import GAIN
from mechground.report import charts
from mechground.report.claims import Claim, Evidence
from mechground.report.figure import Figure, dots, named_series
from mechground.report.findings import Finding, amount, answer_for, brief, joined, number
from mechground.report.group import Group, cached, select
from mechground.report.view import OVERVIEW, Across, Measure, Overlay, Placement, Topic, View
from mechground.stats.judgement import Judgement, Reason, not_tested, strongest
from mechground.stimuli.reference_frames import CONTROLS, PLAIN, TESTS

_TOPIC = Topic(
    "reference",
    "Reference, or only association?",
    12,
    "In a test, both scenes hold the same things, so association alone gains nothing.",
)
_TITLE = "Gain, controls and tests"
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


@cached
def _tests(group: Group, step: int) -> dict[str, Judgement]:
    return outcomes(group.at("reference", step), group.rounding_bits)


@cached
def _controls(group: Group, step: int) -> dict[str, Judgement]:
    rows = select(group.at("reference", step), test=[*CONTROLS, PLAIN])
    return group.judge_each(rows, "gain", by=["test"], comparisons=1)


def _ordinary(group: Group, step: int) -> Judgement:
    """Ordinary gain is that of the stimuli, unless they measure something else."""
    if group.stimuli.is_ordinary() and group.has("gain"):
        return gain_judgement(group, step)
    return _controls(group, step).get(PLAIN, not_tested(Reason.NOT_RUN))


def _judgements(group: Group, step: int) -> dict[str, Judgement]:
    """Ordinary gain, the controls and the tests, in the order of the figures."""
    found = _controls(group, step) | _tests(group, step)
    named = {name: found[name] for name in (*CONTROLS, *TESTS) if name in found}
    return {"gain": _ordinary(group, step)} | named


def _verdict(group: Group, step: int) -> str:
    return verdict(_ordinary(group, step), _tests(group, step))


def _summary(group: Group, step: int) -> dict[str, Any]:
    def keys(judged: Judgement) -> dict[str, Any]:
        return judged.estimate.summary() | {"items": judged.estimate.prompts // len(group.members)}

    tests = {
        name: keys(test) | {"accuracy": test.means["accuracy"].mean, "outcome": status(test)}
        for name, test in _tests(group, step).items()
    }
    controls = {name: keys(control) for name, control in _controls(group, step).items()}
    return {"reference": {"verdict": _verdict(group, step), "tests": tests, "controls": controls}}


def _tests_said(group: Group) -> str:
    each = [f"{name} {amount(test.estimate)}" for name, test in _tests(group, group.last).items()]
    if not each:
        return "No reference test could be made."
    return f"With the same things in both scenes, it gains: {'; '.join(each)}."


def _answer(group: Group) -> str:
    gain, tests = _ordinary(group, group.last), _tests(group, group.last)
    sizes = {name: test.estimate.mean for name, test in tests.items()}
    if passed := [name for name, test in tests.items() if test.is_effect]:
        best, others = number(max(map(sizes.__getitem__, passed))), tests.keys() - passed
        size, plural = (f"up to {best}", "s") if len(passed) > 1 else (best, "")
        only = f", though it does not pass {joined(sorted(others), 'or')}" if others else ""
        return (
            f"The model picks out the referent, by {size} bits in the test{plural} "
            f"{joined(passed)}, beside an ordinary gain of {brief(gain.estimate)}{only}."
        )
    if not gain.is_effect:
        return answer_for(gain)
    associated = f"The word is associated with its referent, by {brief(gain.estimate)}, but"
    if not tests:
        return f"{associated} whether the model picks it out could not be tested."
    if (closest := strongest(tests.values())).reason is Reason.ROUNDING:
        return answer_for(closest)
    best_size = f"its highest gain in a test is {number(max(sizes.values()))} bits"
    if closest.outcome.rules_out:
        return f"{associated} the model does not pick the referent out: {best_size}."
    return f"{associated} whether the model picks it out is unclear: {best_size}."


def _headline(group: Group) -> Iterator[Finding]:
    """The gain of a shuffled control, or gain from copying, keeps the answer that says so."""
    if not (group.stimuli.is_ordinary() and group.has("gain")):
        return
    (question, answer, detail), is_plain = association(group)
    detail = f"{detail} {_tests_said(group)}"
    if _verdict(group, group.last) == "reference":
        detail += "" if is_plain else f" {_answer(group)}"
        detail += (
            " The layers and heads on this page are those of ordinary gain, and not of a test."
        )
    yield Finding(question, _answer(group) if is_plain else answer, detail)


def _findings(group: Group) -> Iterator[Finding]:
    if not group.stimuli.is_ordinary():
        detail = f"This rests on the probe's own stimuli. {_tests_said(group)}"
        yield Finding(_TOPIC.question, _answer(group), detail)
    if len(group.steps) > 1 and _verdict(group, group.last) == "reference":
        first, before = clear_since(group, "reference", lambda s: _verdict(group, s) == "reference")
        yield Finding(
            "Since when does it pick out the referent?",
            f"By {group.spelled(first)}.",
            f"From that checkpoint on, it always passes a test. {before}",
        )


def _rows(group: Group) -> pd.DataFrame:
    """Ordinary gain, the controls and the tests, each with its `name` and its kind as `series`."""
    kinds = {"gain": "ordinary gain"} | dict.fromkeys(CONTROLS, "control")
    rows = named_series(group.rows_of("reference", _judgements, ["name"]), {"gain": ""}, "name")
    return rows.assign(series=[kinds.get(name, "reference test") for name in rows["name"]])


def _overview(group: Group) -> Iterator[Figure]:
    data = select(_rows(group), series=["ordinary gain", "reference test"])
    kinds = {"ordinary gain": "association is enough", "reference test": "needs reference"}
    data = data.assign(series=data["series"].map(kinds))
    caption = (
        "Gain compares the word's probability after its own referent and after a different one. In "
        "each test below it, both scenes hold the same things. Bars are 95% intervals."
    )
    chart = charts.intervals(data, "name", None, GAIN, side_by_side=False) | {"height": 290}
    yield Figure("verdict", "Association beside reference", caption, data, chart, True)


def _figures(group: Group) -> Iterator[Figure]:
    data = _rows(group)
    caption = (
        "A control that keeps the gain shows that mere mention is enough. A test above zero cannot "
        "come from mention, or from order."
    )
    yield dots("reference", _TITLE, caption, data, "name", GAIN, side_by_side=False)
    if len(group.steps) > 1:
        curves = data.assign(series=data["name"]).drop(columns="name")
        yield group.curve(
            "reference_curves", "The same through training", "When each appears.", curves, GAIN
        )


def _overlays(group: Group) -> Iterator[Overlay]:
    data = select(_rows(group), step=group.last).drop(columns="series")
    yield Overlay("reference_tests", _TITLE, data, GAIN, "name", ordered=False)


def _measures(group: Group) -> Iterator[Measure]:
    """The tests by which pretrained models are compared. They all get the same items.

    The items of a model with ENV tokens depend on its vocabulary, and so cannot be paired.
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
    rows, given = (
        group.at_last("reference"),
        {frame.test for frame in group.stimuli.reference_frames},
    )
    each = [
        f"{name} ({counted(len(items), 'item')} in {items['context'].nunique()} "
        f"{'given' if name in given else 'model-written'} frames)"
        for name, items in rows[rows["test"].isin(TESTS)].groupby("test", sort=False)
    ]
    if not each:
        return ""
    return (
        f"The reference tests, which are mechground's own, were {listing(each)}. Both scenes held "
        f"the same two things, and each item was averaged over its two orders. {RULE}"
    )


def _picks_out(group: Group, _: Sequence[Group]) -> Evidence:
    tests = _tests(group, group.last).values() or [not_tested(Reason.NOTHING_TO_TEST)]
    gain = amount(_ordinary(group, group.last).estimate)
    return Evidence.of(strongest(tests), f"Ordinary gain is {gain}. {_tests_said(group)}")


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
        judgements=_judgements,
    ),
)
