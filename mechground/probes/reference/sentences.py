"""What the page says about the reference tests: how often the model is right, and what it does."""

from collections.abc import Mapping

import pandas as pd

from mechground.core.progress import counted
from mechground.probes.reference.verdict import Test
from mechground.report.findings import amount, brief, joined, over_seeds, percent
from mechground.stats.judgement import Judgement

MEANINGS = {
    "binding": "In binding, each person has one thing, and one person is asked about.",
    "negation": "In negation, one thing is affirmed and another denied, and either is asked for.",
    "new_word": "In new_word, two things get made-up names, and one of the names is used.",
    "place": "In the test place, two objects stand side by side, and one side is asked about.",
    "scrambled": "The control scrambled is ordinary gain with the referent's or the scene's words "
    "shuffled.",
    "aside": "The control aside mentions the referent where it has nothing to do with the "
    "utterance.",
}
_STYLES = {
    "question": "when it is asked directly",
    "chat": "when it is asked in its chat template",
    "reported": "in reported speech",
    "restatement": "when the scene is restated",
    "paraphrase": "in a paraphrase",
}
_OUTCOMES = {
    "passed": "passes",
    "partial": "partly passes",
    "unclear": "is too close to call in",
    "failed": "fails",
}
_ROLES = {
    "negation": ("the affirmed thing", "the denied thing"),
    "place": ("the object on the left", "the object on the right"),
}


def best_of(tests: Mapping[str, Test]) -> str:
    def standing(name: str) -> tuple[int, float]:
        return -list(_OUTCOMES).index(tests[name].status), tests[name].overall.estimate.mean

    return max(tests, key=standing)


def _range(test: Test) -> str:
    shares = [style.estimate.mean for style in test.styles.values()]
    wordings = f"{percent(min(shares))} to {percent(max(shares))} across {len(shares)} wordings"
    return f" ({wordings})" if len(shares) > 1 else ""


def how_often(tests: Mapping[str, Test]) -> str:
    test = tests[name := best_of(tests)]
    where = f"its best test, {name}" if len(tests) > 1 else f"the test {name}"
    return (
        f"Asked which of two things is meant, the model is right {brief(test.overall.estimate)} "
        f"of the time in {where}{_range(test)}, where chance is 50%."
    )


def _instead(name: str, test: Test) -> str:
    """Say what the model does in place of reading the scene, or nothing if no habit stands out."""
    if (habit := test.habit) is None or test.status == "passed":
        return ""
    if habit.kind == "same_word":
        return f"gives the same word whatever is asked in {percent(habit.share)} of items"
    first, second = _ROLES.get(name, ["the thing of one and the same role"] * 2)
    taken = {"first_role": first, "second_role": second}
    thing = taken.get(habit.kind, f"the thing mentioned {habit.kind.split('_')[0]}")
    return f"takes {thing} {percent(habit.share)} of the time"


def outcome_of(name: str, test: Test) -> str:
    gain = test.overall.means["gain"]
    if pd.isna(test.overall.estimate.mean):
        return f"In the earlier test {name}, its gain is {amount(gain)}."
    instead = _instead(name, test)
    return (
        f"In the test {name} it is right {brief(test.overall.estimate)} of the time{_range(test)} "
        f"on {counted(gain.prompts, 'item')}{over_seeds(gain)}, with a gain of {amount(gain)}."
        f"{instead and f' There it {instead}.'}"
    )


def statuses(verdict: str, tests: Mapping[str, Test]) -> str:
    """Answer whether the model picks the referent out, by naming each test's outcome."""
    if not tests:
        return "This could not be tested."
    by_status = {s: [n for n, test in tests.items() if test.status == s] for s in _OUTCOMES}
    said = [
        f"{_OUTCOMES[status]} the test{'s' * (len(names) > 1)} {joined(names)}"
        for status, names in by_status.items()
        if names
    ]
    opening = {"reference": "Yes", "partial": "Only in part"}.get(verdict, "It is unclear")
    opening = "No" if len(by_status["failed"]) == len(tests) else opening
    return f"{opening}: it {'; it '.join(said)}."


def _only_when(tests: Mapping[str, Test]) -> str:
    test = tests[best_of(tests)]
    good = [name for name, style in test.fair_styles.items() if style.is_effect]
    if len(good) == len(test.fair_styles):
        return "but not reliably"
    ways = " or ".join(_STYLES.get(name, f"in the style {name}") for name in good)
    return f"but that is clear only {ways}"


def conclusion(verdict: str, gain: Judgement, tests: Mapping[str, Test]) -> str:
    """Give the verdict on a model that has gain. Only `reference` says that it picks out."""
    if verdict == "reference":
        return "So it picks out the referent."
    if verdict == "partial":
        return f"It beats chance, {_only_when(tests)}."
    if any(style.is_effect for test in tests.values() for style in test.fair_styles.values()):
        return "It beats chance in some wordings, but whether it does so reliably is unclear."
    associated = f"The word is associated with its referent, by {brief(gain.estimate)}, but"
    if verdict != "association":
        known = "is unclear" if tests else "could not be tested"
        return f"{associated} whether the model picks the referent out {known}."
    instead = _instead(name := best_of(tests), tests[name])
    return f"{associated} the model does not pick the referent out{instead and f': it {instead}'}."
