"""Every finding, on planted tables where the answer is yes, no, and too little data."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import planted_results as planted
import pytest
from agreement import check_agreement
from helpers import ROOT
from mechground.probes.shared.judging import against_control
from planted_results import in_head, plant, results

import mechground
from mechground.probes.heads.explorer import WIDGET
from mechground.probes.shared.evidence import association
from mechground.report.comparison import differences, judged_differences
from mechground.report.estimates import one, select
from mechground.report.findings import TOO_LITTLE
from mechground.report.sections import sections
from mechground.report.summary import summarise
from mechground.report.view import judgements_of
from mechground.stats.judgement import Outcome, Reason
from mechground.stimuli.forms.tagged import TaggedStimuli

NONE, CANNOT = "There is no evidence", "This test cannot tell"


def grounded(**facts):
    return planted.gain(results(**facts))


def findings(a):
    return [finding for view in a.filled_views() for finding in view.findings(a)]


def found(a, question):
    [finding] = [finding for finding in findings(a) if question in finding.question]
    return finding


def of_two_words(a, table):
    return planted.with_tables(
        a, a.tables | {table: select(a.tables[table], word=a.stimuli.words[:2])}
    )


def judged(a, name, table="gain"):
    return judgements_of(a)[table][name]


@pytest.mark.parametrize(
    ("words", "bits", "outcome"),
    [
        (12, 3.05, Outcome.EFFECT),
        (12, 0.1, Outcome.TOO_CLOSE),
        (12, 0.05, Outcome.TOO_SMALL),
        (12, 0.0, Outcome.NO_EFFECT),
        (12, -2.0, Outcome.OPPOSITE),
        (2, 3.0, Outcome.NOT_TESTED),
    ],
)
def test_whether_it_grounds(words, bits, outcome):
    a = planted.gain(planted.everything(results(words)), bits)
    assert judged(a, "gain").outcome is outcome
    assert (len(findings(a)) > 2) == (outcome is Outcome.EFFECT), "only gain can be located"


def test_a_large_gain_in_one_context_or_frame_alone_is_too_close_to_call():
    a = planted.gain(results(), lambda t: 9.0 * (t["context"] == 0))
    assert judged(a, "gain").outcome is Outcome.TOO_CLOSE
    pictures = a.tables["gain"].assign(frame=lambda t: t["context"], context=lambda t: t["item"])
    assert judged(planted.with_tables(a, {"gain": pictures}), "gain").outcome is Outcome.TOO_CLOSE
    assert judged(
        planted.with_tables(a, {"gain": pictures.drop(columns="frame")}), "gain"
    ).is_effect


def test_copying_is_not_called_association():
    named, described = (grounded(kind="prose", stimuli=name) for name in ("named", "described"))
    assert (association(named)[1], association(described)[1]) == (False, True)


def test_onset_is_the_step_from_which_gain_stays():
    by_step = {0: 2.0, 120: 0.05, 240: 1.0, 360: 2.0}
    a = planted.gain(results(steps=list(by_step)), lambda t: t["step"].map(by_step))
    assert re.findall(r"\d+", found(a, "Since when").answer) == ["240"]
    assert not re.findall(r"\d+", found(grounded(steps=[7]), "Since when").answer)
    assert "when" not in str(findings(grounded(steps=[0]))), "a lone model has no time"


@pytest.mark.parametrize(
    ("words", "slope", "outcome"),
    [
        (30, 1.0, Outcome.EFFECT),
        (30, -0.05, Outcome.EFFECT),
        (30, 0.0, Outcome.TOO_CLOSE),
        (9, 1.0, Outcome.NOT_TESTED),
    ],
)
def test_whether_counts_explain_it(words, slope, outcome):
    counts = pd.DataFrame({"word": results(words).stimuli.words, "env_count": 9, "lan_count": 9})
    counts["cooccurrence"] = np.expm1(np.arange(words))
    a = planted.gain(results(words, [0, 9], counts=counts), lambda t: 3 + slope * (t["item"] // 3))
    assert judged(a, "cooccurrence").outcome is outcome
    assert check_agreement(a)


def test_three_points_give_no_r_squared_and_the_reason():
    stimuli = mechground.load_stimuli(ROOT / "tests/fixtures/cases/three_words.csv")
    counts = pd.DataFrame({"word": stimuli.words, "cooccurrence": [1, 10, 100], "lan_count": 100})
    a = planted.gain(
        results(steps=[0, 9], stimuli=stimuli, counts=counts), lambda t: 3.0 + t["item"] / 2
    )
    assert judged(a, "cooccurrence").reason is Reason.FEW_WORDS
    [limits] = [section for section in sections(a) if section.name == "limits"]
    assert (limits.figures, found(a, "co-occurrence").detail in limits.absent[0]) == ([], True)


def test_equal_counts_cannot_tell():
    counts = pd.DataFrame({"word": results().stimuli.words, "cooccurrence": 4})
    assert judged(grounded(counts=counts), "cooccurrence").reason is Reason.NOTHING_TO_TEST


@pytest.mark.parametrize(
    ("bits", "outcome", "verdict"),
    [
        (0.6, Outcome.EFFECT, "reference"),
        (0.49, Outcome.TOO_CLOSE, "unclear"),
        (0.3, Outcome.TOO_SMALL, "association"),
        (-1.0, Outcome.OPPOSITE, "association"),
    ],
)
def test_a_reference_test_needs_half_a_bit(bits, outcome, verdict):
    a = plant(grounded(), "reference", {"test": ["binding"]}, gain=bits, accuracy=0.7)
    assert judged(a, "binding", "reference").outcome is outcome
    assert summarise(a)["checkpoints"][0]["reference"]["verdict"] == verdict


def test_rounding_in_bits_leaves_shares_alone():
    a = plant(planted.gain(results(), 0.5), "rounding", error=0.6)
    assert judged(a, "gain").reason is Reason.ROUNDING
    assert judged(a, "accuracy").is_effect, "0.8 is above chance, though by less than 0.6"


def barely(t):
    """A mean of 0.8 over 12 words, whose 95% interval is 0.19 to 1.41."""
    return 0.8 + np.where(t["item"] // 3 % 2, 0.93, -0.93)


@pytest.mark.parametrize(("others", "outcome"), [(0, Outcome.EFFECT), (2, Outcome.TOO_CLOSE)])
def test_conditions_are_corrected_for_all_their_differences(others, outcome):
    columns = {"accuracy": 0.5, "row": lambda t: t["context"]}
    columns["gain"] = lambda t: 3 - barely(t) * (t["condition"] == "b")
    a = plant(grounded(), "conditions", {"condition": list("abcd")[: 2 + others]}, **columns)
    assert judged(a, "b − a", "conditions").outcome is outcome


def test_differences_between_models_are_corrected_for_all_that_the_page_makes():
    runs = [planted.gain(results(), bits, seed=n) for n, bits in enumerate([0.0, barely, 0.0])]
    assert judged_differences(runs[:2])[0].judgement.comparisons == 2
    alone = replace(judged_differences(runs)[0].judgement, comparisons=1)
    assert alone.is_effect
    assert {(d["comparisons"], d["outcome"]) for d in differences(runs)} == {
        (6, "too_close"),
        (6, "no_effect"),
    }


def test_a_difference_must_survive_the_rounding_of_both_models():
    runs = [plant(planted.gain(results(), bits), "rounding", error=0.6) for bits in (3.0, 4.0)]
    assert judged_differences(runs)[0].judgement.reason is Reason.ROUNDING


@pytest.mark.parametrize("table", ["saliency", "lens"])
@pytest.mark.parametrize(
    ("by_layer", "answer"),
    [
        ([0, 0, 2, 0, 1, 0], "Most in layer 2."),
        ([0, 2, 0, 0, 2, 0], "Most in layers 1 and 4."),
        ([1, 1, 1, 1, 1, 1], NONE),
    ],
)
def test_in_which_layer(table, by_layer, answer):
    a = grounded(layers=6)
    if table == "lens":
        read = lambda t: np.cumsum([0.0, *by_layer])[t["layer"]]  # noqa: E731
        plant(a, table, {"lens": ["logit"], "layer": range(7)}, match=0.0, mismatch=read)
    else:
        plant(a, table, {"layer": range(6)}, flow=lambda t: np.array(by_layer, float)[t["layer"]])
    assert found(a, "In which layer").answer.startswith(answer)
    assert found(of_two_words(a, table), "In which layer").answer == TOO_LITTLE


@pytest.mark.parametrize(
    ("score", "answer"),
    [
        (in_head(1, 2, 0.8), "Yes: L1H2."),
        (in_head(1, 2, 0.2), NONE),
        (lambda t: in_head(1, 2, 0.35)(t) * 2 * (t["item"] // 3 % 2), "It is too close to call."),
    ],
)
def test_through_which_heads(score, answer):
    a = planted.heads(grounded(), aggregate=score)
    assert found(a, "Are there aggregate").answer.startswith(answer)
    assert found(of_two_words(a, "heads"), "Are there aggregate").answer == TOO_LITTLE


@pytest.mark.parametrize(
    ("effect", "answer"),
    [
        (lambda t: in_head(0, 1, 2.0)(t) + in_head(1, 0, 1.0)(t), "L0H1 leads, then L1H0."),
        (in_head(0, 1, -2.0), NONE),
        (lambda t: in_head(0, 1, 30.0)(t) * (t["item"] < 3) + in_head(1, 0, 1.0)(t), NONE),
    ],
)
def test_one_head_leads_in_the_card_the_figure_and_the_grid(effect, answer):
    a = planted.patterns(planted.heads(grounded()))  # L1H2 has most saliency
    plant(a, "head_effects", planted.every_head(a), effect=effect)
    card = found(a, "which heads")
    assert card.answer.startswith(answer)
    [section] = [section for section in sections(a) if section.name == "heads"]
    shown = {f.data["head"].iloc[0] for f in section.figures[:2]}
    assert shown == {card.detail[:4]} == {"L{}H{}".format(*WIDGET.data(a, 0)["first"])}


def test_a_model_without_heads_says_so():
    assert found(grounded(heads=0), "which heads").answer == "Not applicable."


@pytest.mark.parametrize(
    ("table", "answer"),
    [
        ({}, "Yes, even if chosen on other words."),
        ({"cost": 0.0}, "Yes, even if chosen on other words."),
        ({"lost": lambda t: 2.0 * (t["selection"] != "strict")}, "Yes, if chosen on the prompt"),
        ({"lost": 0.0, "cost": 4.0}, f"{NONE} that they do."),  # mere damage
        ({"control_lost": 2.0}, f"{NONE} that they do."),
        ({"lost": -0.5, "control_lost": -2.0}, f"{NONE} that they do."),
        ({"heads": 0, "ablated": np.nan, "control": np.nan}, f"{NONE}: it has none to test."),
        ({"unfair": True, "control": np.nan, "control_gain": np.nan}, f"{CANNOT}: no fair control"),
        (
            {
                "unfair": lambda t: t["context"] > 0,
                "control": lambda t: np.where(t["unfair"], np.nan, 5),
            },
            f"{CANNOT}: most prompts allow no fair control.",
        ),
    ],
)
def test_heads_are_causal_by_the_gain_that_they_lose(table, answer):
    assert found(planted.ablation(grounded(), **table), "aggregate heads").answer.startswith(answer)


def test_a_causal_finding_quotes_surprisal_and_needs_three_words():
    a = planted.ablation(grounded(), lost=2.5, cost=-1.5)
    detail = found(a, "aggregate heads").detail
    assert ("loses 2.5" in detail or "loses 2.4" in detail, "rises −1." in detail) == (True, True)
    assert found(of_two_words(a, "ablation"), "aggregate heads").answer == TOO_LITTLE


def test_a_sink_is_never_called_a_gather_head():
    gather = lambda t: in_head(0, 0, 0.9)(t) + in_head(0, 1, 0.5)(t)  # noqa: E731
    a = planted.heads(planted.patterns(grounded()), gather=gather, sink=in_head(0, 0, 0.9))
    planted.ablation(a, sink_heads=1)
    assert found(a, "gather heads").answer == f"{CANNOT}: every set holds an attention sink."
    assert found(a, "Do aggregate heads").answer.startswith("Yes")
    figures = {figure.name: figure for section in sections(a) for figure in section.figures}
    assert set(figures["gather_head"].data["head"]) == {"L0H1"}
    assert {"L0H0", "L0H1"} & set(figures["gather_scores"].data["series"]) == {"L0H1"}
    assert "ablation_gather_gain" not in figures

    a = planted.ablation(grounded(), sink_heads=lambda t: 1 * (t["item"] < 21))
    assert found(a, "gather heads").answer == f"{CANNOT}: most sets hold an attention sink."
    only_sinks_matter = {
        "sink_heads": lambda t: 1 * (t["item"] < 15),
        "lost": lambda t: 3.0 * t["sink_heads"],
    }
    a = planted.ablation(grounded(), **only_sinks_matter)
    assert found(a, "gather heads").answer == f"{NONE} that they do."
    assert found(a, "aggregate heads").answer.startswith("Yes")
    [heads] = [s for s in sections(planted.heads(grounded(), sink=0.9)) if s.name == "heads"]
    assert [figure.name for figure in heads.figures] == ["head_effects", "aggregate_scores"]


@pytest.mark.parametrize(
    ("table", "lost", "restored"),
    [
        ({}, "Yes: 2 heads lose 1.", "Yes: 4 heads restore 1."),
        ({"gain_lost": lambda t: 0.2 * t["k"]}, "In part: 4 heads lose 0.", "Yes"),
        ({"control": lambda t: t["gain_lost"], "restored": 0.0}, NONE, NONE),
    ],
)
def test_whether_a_few_heads_carry_it(table, lost, restored):
    a = planted.head_sets(grounded(), **table)
    assert found(a, "carry the gain").answer.startswith(lost)
    assert found(a, "bring it back").answer.startswith(restored)
    few = of_two_words(a, "head_sets")
    assert {finding.answer for finding in findings(few)[2:]} == {TOO_LITTLE}


def test_gain_restored_is_set_against_the_gain_of_the_prompts_that_can_be_patched():
    patchable = lambda t: t["context"] == 0  # noqa: E731
    columns = {"gain": lambda t: np.where(patchable(t), 1.55, 9.0)}
    a = planted.head_sets(
        grounded(), restored=lambda t: np.where(patchable(t), 1.05, np.nan), **columns
    )
    assert re.match(r"Yes: 1 head restores 1\.0\d of 1\.5\d bits", found(a, "bring it back").answer)
    a = planted.head_sets(grounded(), restored=np.nan, control_restored=np.nan)
    [section] = [section for section in sections(a) if section.name == "head-sets"]
    assert (len(findings(a)), len(section.figures)) == (3, 1)
    assert "no prompt has a mismatch of its own length" in section.absent[0]


def test_head_sets_allow_for_trying_several_sizes():
    lost = lambda t: 0.75 + np.where(t["item"] // 3 % 2, 0.93, -0.93)  # noqa: E731
    a = planted.head_sets(grounded(), gain_lost=lost)
    assert all(0.05 / 3 < s["p"] < 0.05 for s in summarise(a)["checkpoints"][0]["head_sets"])
    assert found(a, "carry the gain").answer.startswith(NONE)
    a = planted.with_tables(a, a.tables | {"head_sets": a.tables["head_sets"].query("k == 1")})
    assert found(a, "carry the gain").answer.startswith("In part")


def test_head_sets_in_the_summary_are_the_estimators():
    a = planted.head_sets(grounded())
    rows, entry = (
        a.tables["head_sets"].query("k == 2"),
        summarise(a)["checkpoints"][0]["head_sets"][1],
    )
    excess = mechground.estimate(rows["gain_lost"] - rows["control"], rows["word"], rows["context"])
    assert (entry["k"], entry["heads"]) == (2, ["0.0", "1.0"])
    assert entry["excess_ci"] == pytest.approx([excess.low, excess.high])
    for key in ("gain_lost", "control", "restored"):
        assert entry[key] == pytest.approx(rows[key].mean())


@pytest.mark.parametrize(("control", "answer"), [(0.5, "Yes."), (2.0, NONE)])
def test_whether_it_relies_on_the_object(control, answer):
    a = plant(grounded(), "blanking", gain=2.0, control=control)
    assert found(a, "the object").answer.startswith(answer)
    assert found(of_two_words(a, "blanking"), "the object").answer == TOO_LITTLE


def test_heads_and_their_controls_are_averaged_over_the_same_prompts():
    nan, sides = np.nan, ["intact", "ablated", "control"]
    rows = pd.DataFrame({"item": range(4), "word": list("abcd"), "context": 0, "step": 0}).assign(
        heads=[1, 1, 3, 0],
        unfair=[False, False, True, False],
        intact=[1.0, 3, 5, 7],
        ablated=[4, 6, 90, nan],
        control=[2, 4, nan, nan],
    )
    table = against_control(rows, "ablated", sides)
    assert [one(table, measure=side)["mean"] for side in sides] == [2, 5, 3]
    counts = one(table)[["unpaired", "heads", "unfair_prompts", "judged_prompts"]]
    assert counts.tolist() == pytest.approx([100 / 3, 1.25, 1, 2])
    table = against_control(rows[2:], "ablated", sides).set_index("measure")["mean"]
    assert table[["ablated", "control"]].tolist() == pytest.approx([90, nan], nan_ok=True)


@pytest.mark.parametrize(
    ("kept", "more", "outcome"),
    [(36, 0.3, "effect"), (36, -0.3, "effect"), (36, 0.04, "too_small"), (24, 0.0, "no_effect")],
)
def test_two_runs_are_compared_on_the_prompts_that_they_share(kept, more, outcome):
    """Words differ by far more than the runs do, and the second run has other rows."""
    first = results()
    by_word = dict(zip(first.stimuli.words, np.arange(12.0), strict=True))
    rows = tuple(c for n, c in enumerate(first.stimuli.contexts) if n % 3 < kept // 12)
    second = results(stimuli=TaggedStimuli("fewer", rows))
    planted.gain(first, lambda t: t["word"].map(by_word))
    planted.gain(second, lambda t: t["word"].map(by_word) + more, seed=1)
    entry = differences([first, second])[0]
    rows = second.tables["gain"].merge(first.tables["gain"], on=["word", "context"])
    expected = mechground.estimate(rows["gain_x"] - rows["gain_y"], rows["word"], rows["context"])
    assert [entry["mean"], *entry["ci"], entry["p"]] == pytest.approx(expected)
    assert (entry["measure"], entry["prompts"]) == ("gain", kept)
    assert entry["outcome"] == outcome


def test_runs_with_no_prompt_in_common_are_not_compared():
    runs = [grounded(kind="prose", stimuli=name) for name in ("named", "described")]
    assert judged_differences(runs)[0].judgement.outcome is Outcome.NOT_TESTED


def test_one_model_never_differs_from_itself_for_having_other_foils():
    first = results()
    second = results(stimuli=TaggedStimuli("fewer", first.stimuli.contexts[3:]))
    entry = differences([planted.gain(first, 3.0), planted.gain(second, 2.0)])[0]
    assert (entry["prompts"], entry["outcome"]) == (0, "not_tested")
