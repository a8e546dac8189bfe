"""Whether the top heads, the user's own heads or the opposing heads beat their controls."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mechground.core.progress import counted, listing
from mechground.probes.shared.controls import MOST_OPPOSING
from mechground.probes.shared.effects import EffectTable
from mechground.probes.shared.leaders import by_effect, clear_heads
from mechground.probes.shared.set_view import (
    SET_EFFECTS,
    Answer,
    always_chosen,
    as_evidence,
    deciding,
    effect_in_words,
    head_names,
    held_out,
    set_answer,
    set_figure,
    sets_in_words,
    surprisal_in_words,
    tested_sets,
    with_restorable,
)
from mechground.probes.shared.topics import HEAD_SETS
from mechground.report import charts
from mechground.report.claims import Claim
from mechground.report.figure import Figure, named_series
from mechground.report.findings import Finding, joined
from mechground.report.group import Group
from mechground.report.view import Across, Overlay, Placement, View
from mechground.stats.judgement import EVIDENCE_BITS, Reason

_BY_SIZE = ("k", "Heads in the set (k)")
_QUESTIONS = {
    "zeroed": "Do a few heads carry the gain?",
    "patched": "Do a few heads bring it back?",
}

_TOP = EffectTable("head_sets", SET_EFFECTS, ["k"], with_restorable)
_NAMED = EffectTable("named_heads", SET_EFFECTS, (), with_restorable, comparisons=lambda _: 2)
_OPPOSING = EffectTable(
    "opposing_heads",
    SET_EFFECTS,
    prepare=with_restorable,
    amend=lambda judgement, rows: (
        replace(judgement, direction=-1)
        if rows["k"].any()
        else judgement.untested(Reason.NOTHING_TO_TEST)
    ),
)


def _named(group: Group) -> list[str]:
    return group.tables["named_heads"]["chosen"].iloc[0].split()


def _summary(group: Group, step: int) -> dict[str, Any]:
    sets = []
    for result in _TOP.results(group, step):
        heads = {
            "heads": result.rows["leading"].iloc[0].split(),
            "tested": tested_sets(result.rows),
        }
        sets.append(result.cell | heads | {"named": False} | result.summary())
    if group.has("named_heads") and len(group.at("named_heads", step)):
        named = _named(group)
        facts = {"k": len(named), "heads": named, "tested": [named], "named": True}
        sets.append(facts | _NAMED.result(group, step).summary())
    return {"head_sets": sets}


def _answer(group: Group, effect: str = "zeroed") -> Answer:
    results = _TOP.results(group)
    result = results[deciding([result[effect] for result in results])]
    k, rows = result.cell["k"], result.rows
    heads = "the top head" if k == 1 else f"the top {k} heads"
    more = [surprisal_in_words(result)] if effect == "zeroed" else []
    if len(group.members) == 1:  # head numbers mean nothing across seeds
        overall = head_names(rows["leading"].iloc[0])
        more.append(f"Each prompt was tested with heads chosen on {held_out(rows)}.")
        more.append(sets_in_words(rows))
        if set(overall) != set(head_names(always_chosen(rows))):
            more.append(f"On all prompts together, the choice is {joined(overall)}.")
    if not result[effect].is_effect:
        more.append(f"No size of set, of {len(results)} tried, clearly beats its control.")
    return set_answer(_QUESTIONS[effect], result, [effect], heads, *more)


def _findings(group: Group) -> Iterator[Finding]:
    yield _answer(group).finding
    if group.tables["head_sets"]["restored"].notna().any():
        yield _answer(group, "patched").finding


def _figure(group: Group, effect: str, name: str, title: str, how: str) -> Figure | str:
    measure, control, _, [whole], *_ = SET_EFFECTS[effect]
    series = {measure: "top heads", str(control): "control heads", whole: "the whole gain"}
    leading = group.tables["head_sets"].groupby(["step", "k"])["leading"].first()
    data = named_series(_TOP.means(group), series, "k")
    data = data.join(leading.map(head_names).str.join(" "), on=["step", "k"]).astype({"k": str})
    data["leading"] = data["leading"].where(data["series"] == "top heads", "")
    if not (prompts := data["prompts"].max()):
        return f"{title}: not applicable, as no prompt has a mismatch of its own length."
    chart = charts.lines(data, f"Gain {name} (bits)", *_BY_SIZE)
    caption = f"The set is {how}. {counted(prompts, 'prompt')}."
    return Figure(f"head_sets_{name}", title, caption, data, chart, True)


def _figures(group: Group) -> Iterator[Figure | str]:
    yield _figure(group, "zeroed", "lost", "Zeroing the top heads", "zeroed")
    yield _figure(
        group, "patched", "restored", "Restoring the top heads", "patched into the mismatch"
    )


def _overlays(group: Group) -> Iterator[Overlay]:
    for name, measure, title, effect in (
        ("head_sets", "excess", "Zeroing the top heads", "lost"),
        ("head_sets_restored", "excess_restored", "Restoring the top heads", "restored"),
    ):
        data = _TOP.means(group, step=group.last, measure=measure).astype({"k": str})
        axis = f"Gain {effect} beyond the control (bits)"
        yield Overlay(name, title, data.dropna(subset="mean"), axis, *_BY_SIZE)


def _named_findings(group: Group) -> Iterator[Finding]:
    question, result = (
        "Do the heads that you named carry the gain?",
        _NAMED.result(group),
    )
    no_control = "They are over half of a layer, which leaves too few other heads for a control."
    more = [] if result["zeroed"].tested.words else [no_control]
    more.append("If you chose these heads by looking at these words, the test is optimistic.")
    names = listing(head_names(_named(group)))
    yield set_answer(question, result, ["zeroed", "patched"], names, *more).finding


def _named_figures(group: Group) -> Iterator[Figure]:
    caption = f"{listing(head_names(_named(group)))}."
    yield set_figure("named_heads", "The heads that you named", caption, _NAMED.means(group))


def _opposing_summary(group: Group, step: int) -> dict[str, Any]:
    rows, lowest_first = group.at("opposing_heads", step), by_effect(group, step)[::-1]
    order = map("{}.{}".format, lowest_first["layer"], lowest_first["head"])
    agreed = always_chosen(rows)
    sets = {"heads": [head for head in order if head in agreed], "tested": tested_sets(rows)}
    return {"opposing_heads": sets | _OPPOSING.result(group, step).summary()}


def _opposing_findings(group: Group) -> Iterator[Finding]:
    question, rows = "Do any heads work against the word?", group.at_last("opposing_heads")
    if not rows["k"].any():
        detail = f"No head has an effect below −{EVIDENCE_BITS} bit in any split of the prompts."
        yield Finding(question, "None was found to test.", detail)
        return
    result, agreed = _OPPOSING.result(group), head_names(always_chosen(rows))
    names = [name for name in clear_heads(group, group.last, -1) if name in agreed]
    yes = f"Yes: {joined(names)}." if names else "Yes as a set, though no one head clearly does."
    chosen = f"They were chosen on {held_out(rows)}. {sets_in_words(rows)}"
    more = effect_in_words(result, "zeroed", "them"), chosen
    heads = "the heads with the most negative effect"
    yield set_answer(question, result, ["patched"], heads, *more, yes=yes).finding


def _opposing_figures(group: Group) -> Iterator[Figure]:
    if group.at_last("opposing_heads")["k"].any():
        rows = group.tables["opposing_heads"]
        title = "The heads with the most negative effect"
        caption = f"Below zero, they work against the word. They were chosen on {held_out(rows)}."
        yield set_figure("opposing_heads", title, caption, _OPPOSING.means(group))


_CLAIM = Claim(
    "head_sets_causal",
    "A few heads, chosen on other words, are causal.",
    f"Supported if zeroing any of the top sets of 1 to 32 heads loses over {EVIDENCE_BITS} bit of "
    f"gain, and over {EVIDENCE_BITS} bit more than zeroing random heads of their layers. Not "
    "supported if every set falls short. Intervals are widened for the number of sets. "
    "Inconclusive if there is no clear gain.",
    lambda group: group.has("head_sets"),
    as_evidence("head_sets", _answer),
)

VIEW = (
    _TOP.view(
        _summary,
        _findings,
        _figures,
        lambda group: (
            "Sets of the heads with the highest effect, at most half of any layer, were zeroed and "
            "patched into the mismatch. Each prompt's set was chosen on "
            f"{held_out(group.tables['head_sets'])}, and compared with "
            f"{group.settings.control_draws} draws of other heads from the same layers, with "
            "Bonferroni's correction for the number of sets."
        ),
        terms={
            "zero(ing|ed)": "Zeroing a head sets its output to zero.",
            "patch(ing|ed)": "Patching copies a part of one prompt's run into another's.",
        },
        placement=Placement(
            HEAD_SETS,
            "Head sets",
            guide=lambda group: (
                "This test needs no threshold. Each prompt is tested with the k heads that have "
                f"the highest effect on {held_out(group.tables['head_sets'])}. The control is as "
                "many random heads of the same layers."
            ),
        ),
        across=Across(overlays=_overlays, claims=[_CLAIM]),
    ),
    View(
        "named_heads",
        findings=_named_findings,  # The user asked, so there is an answer even with no clear gain.
        figures=_named_figures,
        methods=lambda group: (
            f"The heads {joined(head_names(_named(group)))} were named by the user, and tested on "
            "all sampled words."
        ),
        judgements=_NAMED.judgements,
        placement=Placement(HEAD_SETS),
    ),
    _OPPOSING.view(
        _opposing_summary,
        _opposing_findings,
        _opposing_figures,
        f"Up to {MOST_OPPOSING} heads with an effect below −{EVIDENCE_BITS} bit were chosen and "
        "tested in the same way.",
        placement=Placement(HEAD_SETS, "Opposing heads"),
    ),
)
