"""The page's verdict: no effect, association, partial reference or reference."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from mechground.core.hashing import digest
from mechground.core.progress import counted, listing
from mechground.older.results import EARLIER_STYLE
from mechground.probes.reference import sentences
from mechground.probes.reference.verdict import RULE, Test, judge_tests, verdict
from mechground.probes.shared.evidence import clear_since, gain_judgement
from mechground.probes.shared.items import by_item
from mechground.probes.shared.plots import Plot
from mechground.probes.shared.topics import GAIN
from mechground.report.claims import INCONCLUSIVE, NOT_SUPPORTED, SUPPORTED, Claim, Evidence
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, amount
from mechground.report.group import Group, cached, estimates, select
from mechground.report.view import REFERENCE, WHEN, Across, Measure, Overlay, Placement, View
from mechground.stats.judgement import Judgement, Outcome, Reason, not_tested
from mechground.stats.means import Unit
from mechground.stimuli.reference_frames import NOT_TESTS, PLAIN, built_in_frames, frames_for
from mechground.stimuli.reference_questions import CHAT

_CHOICE = "Right choices (%)"
_CURVE_NAMES = {"gain": "ordinary gain"} | {name: f"{name} (control)" for name in NOT_TESTS}
_BY_STYLE = Plot(
    "choice",
    "How often it chooses the right one of two things",
    _CHOICE,
    "Each dot is one wording of a test, with its 95% interval. Both things are always in the "
    "scene, so a model that only raises whatever was mentioned stays at 50%.",
    counting="item",
)
_BY_THINGS = Plot(
    "choice_by_things",
    "How often it chooses the right thing, by the number in the scene",
    _CHOICE,
    "This is the test binding, in its first wording. With one thing in the scene the rival is "
    "absent, so that row shows only whether the model knows the words.",
    counting="item",
)
_GAINS = Plot(
    "reference",
    "Gain in the controls and the tests",
    GAIN,
    "A control that keeps the gain shows that mere mention is enough. Gain in a test cannot come "
    "from mention or from order, but it can move the odds without deciding the answer.",
    counting="item",
)
_GAIN_CURVES = _GAINS._replace(
    name="reference_curves",
    title="Association and reference through training",
    caption="Association is enough for ordinary gain, but not for gain in a test.",
)
_CHOICE_CURVES = _BY_STYLE._replace(
    name="choice_curves", title="Choice through training", caption="Chance is 50%."
)
_ROUNDING = "Rounding could overturn the verdict, so run it again without --dtype."
_EARLIER_NOTE = (
    "Where an earlier release discarded the weights, the table `reference` is that release's test. "
    "It asked about one role only and kept no prompts, so it gives gain but no verdict."
)


@cached
def _items(group: Group, handicap_bits: float = 0.0) -> pd.DataFrame:
    """With a handicap, the right word wins only if it leads its rival by more than that."""
    rows = group.tables["reference"]
    if handicap_bits:
        lead = rows["rival_surprisal"] - rows["surprisal"]
        rows = rows.assign(correct=(lead > handicap_bits).where(lead.notna()).astype(float))
    return by_item(rows)


def _copied(group: Group, tests: Sequence[str]) -> set[tuple[str, str]]:
    """Find each test and style that copying could solve. ENV tokens and pictures cannot be said."""
    sources = group.stimuli.reference_frames, built_in_frames("prose")
    frames = (frame for test in tests for frame in frames_for(test, *sources))
    found = {(f.test, f.style) for f in frames if f.can_be_copied}
    found |= {(test, CHAT) for test, style in found if style == "question"}
    return set() if group.stimuli.traits & {"tagged", "pictures"} else found


@cached
def _tests(group: Group, step: int, *handicap_bits: float) -> dict[str, Test]:
    items = select(_items(group, *handicap_bits), step=step, things=2)
    return judge_tests(items, _copied(group, items["test"].unique()), group.rounding_bits)


@cached
def _controls(group: Group, step: int) -> dict[str, Judgement]:
    items = select(_items(group), step=step, test=list(NOT_TESTS))
    return group.judge_each(items, "gain", by=["test"], comparisons=1)


def _ordinary(group: Group, step: int) -> Judgement:
    """Ordinary gain is that of the stimuli, unless they measure something else."""
    if group.stimuli.is_ordinary() and group.has("gain"):
        return gain_judgement(group, step)
    return _controls(group, step).get(PLAIN, not_tested(Reason.NOT_RUN))


def _judgements(group: Group, step: int) -> dict[str, Judgement]:
    """Ordinary gain, the controls and the tests, in the order of the figures."""
    controls = {name: c for name, c in _controls(group, step).items() if name != PLAIN}
    tests = {name: test.overall for name, test in _tests(group, step).items()}
    return {"gain": _ordinary(group, step)} | controls | tests


def _verdicts(group: Group, step: int) -> set[str]:
    """With narrow arithmetic, a close choice may have gone either way, and so may the verdict."""
    errors = (group.rounding_bits, -group.rounding_bits) if group.rounding_bits else ()
    outcomes = [_tests(group, step), *(_tests(group, step, bits) for bits in errors)]
    return {verdict(_ordinary(group, step), tests.values()) for tests in outcomes}


def _verdict(group: Group, step: int) -> str:
    first, *others = _verdicts(group, step)
    return "unclear" if others else first


def _summary(group: Group, step: int) -> dict[str, Any]:
    def keys(judged: Judgement, *names: str) -> dict[str, Any]:
        found = {key: value for n in names for key, value in judged.means[n].summary().items()}
        return found | {"items": judged.means["gain"].prompts // len(group.members)}

    choices = select(_items(group), step=step).groupby(["test", "things"])["choice"].mean()
    tests = {
        name: keys(test.overall, "gain", "choice")
        | {
            "last_mentioned": test.overall.means["last_mentioned"].mean,
            "outcome": test.status,
            "habit": test.habit and test.habit._asdict(),
            "styles": {s: keys(each, "gain", "choice") for s, each in test.styles.items()},
            "things": {str(n): {"choice": choice} for n, choice in choices[name].items()},
        }
        for name, test in _tests(group, step).items()
    }
    controls = {name: keys(control, "gain") for name, control in _controls(group, step).items()}
    return {"reference": {"verdict": _verdict(group, step), "tests": tests, "controls": controls}}


def _with_choices(group: Group, step: int) -> dict[str, Test]:
    """The earlier tests have gain alone."""
    return {n: t for n, t in _tests(group, step).items() if pd.notna(t.overall.estimate.mean)}


def _finding(group: Group, step: int) -> Finding:
    answer = sentences.statuses(_verdict(group, step), tests := _with_choices(group, step))
    answer = _ROUNDING if len(_verdicts(group, step)) > 1 else answer
    detail = [sentences.outcome_of(name, test) for name, test in _tests(group, step).items()]
    detail += ["Chance is 50%."] if tests else []
    return Finding(REFERENCE.question, answer, " ".join(detail) or "No test could be made.")


def _headline(group: Group, step: int) -> Finding | None:
    """Gain gives the verdict itself if it is unclear, is a control's, or comes from copying.

    So it does if every row has a mismatch of its own, since the tests then borrow other words.
    """
    stimuli, recipe = group.stimuli, group.run.manifest.get("recipe", {})
    is_measured = group.has("gain") and step in group.steps_of("reference")
    has_foils = stimuli.is_ordinary() or not all(row.mismatch for row in stimuli.contexts)
    is_real = recipe.get("control", "none") == "none" and stimuli.named_share() < 1
    if not (is_measured and has_foils and is_real and (gain := _ordinary(group, step)).is_effect):
        return None
    tests, found = _with_choices(group, step), _finding(group, step)
    answer = sentences.conclusion(_verdict(group, step), gain, tests)
    answer = _ROUNDING if found.answer == _ROUNDING else answer
    answer = f"{sentences.how_often(tests)} {answer}" if tests else answer
    detail = f"Ordinary gain is {amount(gain.estimate)}. {found.detail}"
    if not stimuli.is_ordinary():
        detail += " These figures are from the tests' own prompts."
        detail += f" The rest of this page is about the condition “{stimuli.condition}”."
    elif _verdict(group, step) == "reference":
        detail += " The layers and heads on this page are those of ordinary gain, not of a test."
    return Finding(found.question, answer, detail)


def _in_percent(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{name: 100 * table[name].clip(0, 1) for name in ("mean", "low", "high")})


def _choices(items: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    table = estimates(items.dropna(subset="choice"), ["choice"], by)
    return _in_percent(table)[["step", *by, "mean", "low", "high", "prompts"]]


def _gains(group: Group) -> pd.DataFrame:
    """Ordinary gain, the controls and the tests, each with its `name` and its kind as `series`."""
    kinds = {"gain": "ordinary gain"} | dict.fromkeys(NOT_TESTS, "control")
    rows = named_series(group.rows_of("reference", _judgements, ["name"]), {"gain": ""}, "name")
    return rows.assign(series=[kinds.get(name, "reference test") for name in rows["name"]])


def _by_things(group: Group) -> Iterator[Figure]:
    binding = select(_items(group), test="binding").dropna(subset="choice")
    alike = select(binding, style=select(binding, things=1)["style"].unique().tolist())
    if len(alike):
        data = _choices(alike, ["things"]).assign(series="the model")
        chance = 100 / data["things"].clip(lower=2)
        data = pd.concat([data, data.assign(mean=chance, low=chance, high=chance, series="chance")])
        data["things"] = [counted(n, "thing") for n in data["things"]]
        yield _BY_THINGS.dots(group, data, "things")


def _figures(group: Group) -> Iterator[Figure]:
    """With one test in one style there is a single dot, so the figure by things comes first."""
    data = _choices(select(_items(group), things=2), ["test", "style"])
    data = data.rename(columns={"style": "series"}).replace({"series": {"": "all"}})
    figures = [_BY_STYLE.dots(group, data, "test", baseline=50)] if len(data) else []
    figures += _by_things(group)
    yield from figures if len(select(data, step=group.last)) > 1 else reversed(figures)
    yield _GAINS.dots(group, _gains(group), "name", side_by_side=False)


def _onset(group: Group) -> Iterator[Finding]:
    if len(group.steps) == 1 or _verdict(group, group.last) != "reference":
        return
    first, before = clear_since(group, "reference", lambda s: _verdict(group, s) == "reference")
    answer = f"The model picks out the referent from {group.spelled(first)} on."
    detail = f"It passes a test at {group.spelled(first)} and at every later checkpoint. {before}"
    if _ordinary(group, group.last).is_effect:
        linked, _ = clear_since(group, "reference", lambda s: _ordinary(group, s).is_effect)
        answer = (
            f"The word is associated with its referent from {group.spelled(linked)} on, and the "
            f"model picks the referent out from {group.spelled(first)} on."
        )
        detail = f"Gain is clear from {group.spelled(linked)} on. {detail}"
    yield Finding("Since when does it pick out the referent?", answer, detail)


def _curves(group: Group) -> Iterator[Figure]:
    if len(group.steps) > 1:
        gains = _gains(group).rename(columns={"series": "kind", "name": "series"})
        yield _GAIN_CURVES.by_step(
            group, gains.drop(columns="kind").replace({"series": _CURVE_NAMES})
        )
        choices = _choices(select(_items(group), things=2), ["test"])
        yield _CHOICE_CURVES.by_step(group, choices.rename(columns={"test": "series"}))


def _overlays(group: Group) -> Iterator[Overlay]:
    data = _choices(select(_items(group), step=group.last, things=2), ["test"])
    yield Overlay(
        "choice", "Choice between two things", data, _CHOICE, "test", ordered=False, baseline=50
    )
    data = select(_gains(group), step=group.last).drop(columns="series")
    yield Overlay("reference_tests", _GAINS.title, data, GAIN, "name", ordered=False)


def _measures(group: Group) -> Iterator[Measure]:
    """The tests by which pretrained models are compared. They all get the same items.

    The items of a model with ENV tokens depend on its vocabulary, and so cannot be paired.
    """
    record, settings = group.first.record, group.settings
    inputs = [record.rows, record.form, record.condition, record.pictures, record.frames]
    sample = digest(inputs, settings.seed, settings.reference_prompts)
    for name in _tests(group, group.last) if group.run.is_pretrained else ():
        rows = select(_items(group), step=group.last, test=name, things=2)
        rows = rows.assign(identity=sample + rows["item"].astype(str) + rows["style"])
        choices = rows.assign(value=rows["choice"])
        shown: dict[str, Any] = {"unit": Unit.SHARE, "range_over": "style"}
        yield Measure(f"{name}_choice", f"Choice in {name}", choices, **shown)
        yield Measure(name, f"Gain in {name}", rows.assign(value=rows["gain"]), by_size=False)


def _guide(group: Group) -> str:
    names = group.tables["reference"]["test"].unique()
    return " ".join(filter(None, map(sentences.MEANINGS.get, names)))


def _notes(group: Group) -> list[str]:
    return [_EARLIER_NOTE] if (_items(group)["style"] == EARLIER_STYLE).any() else []


def _methods(group: Group) -> str:
    given = {frame.test for frame in group.stimuli.reference_frames}
    each = [
        f"{name} ({counted(items['item'].nunique(), 'item')} in {items['context'].nunique()} "
        f"{'given' if name in given else 'model-written'} frames and "
        f"{counted(items['style'].nunique(), 'style')})"
        for name, items in select(_items(group), step=group.last, things=2).groupby("test")
    ]
    return (
        f"The reference tests, which are mechground's own, were {listing(each)}. In each item, "
        "both things took both roles, the clauses came in both orders, and both roles were asked "
        f"about. {RULE}"
    ) * bool(each)


def _picks_out(group: Group, _: Sequence[Group]) -> Evidence:
    tests, given = _tests(group, group.last).values(), _verdict(group, group.last)
    detail = f"Its verdict is “{given}”. {_finding(group, group.last).detail}"
    if not tests:
        return Evidence.untested(Reason.NOTHING_TO_TEST, detail)
    if given == "reference":
        return Evidence(SUPPORTED, detail, Outcome.EFFECT, None)
    if given == "partial":
        return Evidence(NOT_SUPPORTED, detail, Outcome.TOO_SMALL, None)
    if all(test.status == "failed" for test in tests):
        return Evidence(NOT_SUPPORTED, detail, Outcome.NO_EFFECT, None)
    return Evidence(INCONCLUSIVE, detail, Outcome.TOO_CLOSE, None)


_CLAIM = Claim(
    "reference",
    "The models pick out the referent, beyond association (our own claim).",
    RULE,
    lambda group: group.has("reference"),
    _picks_out,
)
VIEW = (
    View(
        "reference",
        _summary,
        lambda group: [_finding(group, group.last)],
        _figures,
        _methods,
        keys=["reference"],
        terms={
            "associated": "A word is associated with a thing if it is likelier when the thing is "
            "in the scene.",
            "picks? (the referent |it )?out": "A model picks out the referent if it can tell "
            "which of two things in the scene is meant.",
        },
        notes=_notes,
        verdict=_headline,
        placement=Placement(
            REFERENCE,
            "The reference tests",
            _guide,
            lambda group: "words" in group.stimuli.traits,
            rank=0,
            by_condition=False,
        ),
        across=Across(
            _overlays,
            measures=_measures,
            labels=lambda group: {"Verdict": _verdict(group, group.last)},
            pools=True,
            claims=[_CLAIM],
        ),
        judgements=_judgements,
    ),
    View(
        "reference",
        findings=_onset,
        figures=_curves,
        placement=Placement(WHEN, rank=5, by_condition=False),
    ),
)
