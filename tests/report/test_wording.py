"""The sentences, keys and rows that shared code makes from a judgement."""

import planted_results as planted
import pytest

from mechground.probes.shared.layers import leading_layers
from mechground.report.judgement import Phrases, figure_rows, record, summary_keys
from mechground.stats.means import Unit

PHRASES = Phrases(
    "Do they carry it?",
    "Zeroing {heads} loses {estimate}.",
    "Yes: they lose {estimate:brief} of {gain:brief}.",
)


def judged(lost, control, **options):
    group = planted.plant(planted.results(), "sets", lost=lost, control=control, gain=3)
    return group, group.judge(group.tables["sets"], "lost", "control", beside=["gain"], **options)


@pytest.mark.parametrize(
    ("lost", "control", "options", "answer"),
    [
        (2, 0, {}, "Yes: they lose 2.00 bits of 3.00 bits."),
        (2, 2, {}, "No: the effect is no larger than the control's."),
        (2.05, 2, {}, "No: the difference from the control is too small to count."),
        (2.1, 2, {}, "It is too close to call."),
        (1, 2, {}, "No: compared with the control, the effect goes the other way."),
        (0, -2, {}, "No: there is no such effect."),
        (
            2,
            2,
            {"weak_control": True},
            "This test cannot tell, because the control may share the effect.",
        ),
    ],
)
def test_each_outcome_has_its_own_answer(lost, control, options, answer):
    assert PHRASES.finding(judged(lost, control, **options)[1], heads="them").answer == answer


def test_a_detail_gives_the_estimate_the_control_and_the_rule():
    assert PHRASES.detail(judged(1, 2, comparisons=3)[1], "More.", heads="them") == (
        "Zeroing them loses 1.00 bits (95% interval 1.00 to 1.00). That is 1.00 bits (95% interval "
        "1.00 to 1.00) less than with random heads of the same layers (p < 0.001). To count, the "
        "difference's whole interval, widened for 3 comparisons, must lie above 0.10 bits. "
        "More."
    )
    shares = Phrases("", "It wins {estimate}.").detail(judged(1, 0, unit=Unit.SHARE)[1])
    assert "wins 100% (95% interval 100% to 100%). That is 100.0 percentage points (95%" in shares


def test_keys_and_rows_hold_the_numbers_of_the_estimator():
    group, judgement = judged(2.0, 0.5)
    expected = group.estimate("sets", ["lost"]).iloc[0]
    keys = summary_keys(judgement)
    assert {"control", "excess_ci", "gain", "p"} < set(keys)
    assert keys["lost_ci"] == pytest.approx([expected["low"], expected["high"]])
    assert record(judgement)["estimate_ci"] == keys["lost_ci"]
    rows = figure_rows(group, "sets", lambda *_: {4: judgement}, {"lost": "heads"}, by="k")
    assert rows.values.tolist() == [[0, 4, "heads", keys["lost"], *keys["lost_ci"], 36]]


@pytest.mark.parametrize(
    ("added", "answer"),
    [
        ([0, 2, 0, 0], "Most in layer 1."),
        ([0, 2, 2, 0], "Most in layers 1 and 2."),
        ([2, 2, 2, 2], "No layer clearly stands out."),
    ],
)
def test_the_leading_layer_is_named_with_those_that_tie(added, answer):
    group = planted.results()
    planted.plant(
        group, "by", {"layer": range(4)}, added=lambda t: t["layer"].map(added.__getitem__)
    )
    leading = leading_layers(group, group.tables["by"], "added")
    assert leading.finding("Where?", "Layer {layer} adds {estimate}.").answer == answer
