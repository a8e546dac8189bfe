"""The benchmarks' own checks. Nothing here depends on a time."""

from dataclasses import replace

import pytest

from benchmarks import gain
from benchmarks.race import Disagreement, Lap, Row, agreement


def test_a_row_scales_the_peers_sample_and_names_a_miss():
    row = Row("work", "peer", Lap(2, 1, None), Lap(1, 1, None), 4, "", scale=10)
    assert "5.00×, target 4× met" in str(row)
    assert "≥ 3.00×, target 4× MISSED" in str(replace(row, scale=6, at_least=True))


@pytest.mark.parametrize("theirs", [[1.1, 1], [1, float("nan")], [1]])
def test_sides_that_differ_stop_the_benchmark(theirs):
    with pytest.raises(Disagreement):
        agreement([1, 1], theirs, 0.01, "bits")


def test_gain_agrees_with_batched_transformer_lens(trained):
    run = trained()
    assert "agree to" in gain._row(run.subject(device="cpu"), run.stimuli(), "large").check
