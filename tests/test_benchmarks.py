"""The benchmarks' own checks. Nothing here depends on a time."""

import json
from dataclasses import replace

import pytest
import torch

from benchmarks import gain, growth, training
from benchmarks.__main__ import _measure
from benchmarks.race import Disagreement, Lap, Row, agreement
from benchmarks.setting import Setting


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


def test_rows_are_kept_as_json(tmp_path, monkeypatch):
    row = Row("work", "peer", Lap(2, 1, None), Lap(1, 1, None), 4, "", scale=6)
    monkeypatch.setattr(gain, "run", lambda _: [row, "a line"])
    _measure("gain", Setting(tmp_path, None, None, "cpu"), threads=1)
    kept, line = json.loads((tmp_path / "gain.json").read_text())["rows"]
    assert (kept["peer_seconds"], kept["ratio"], kept["met"]) == (6, 3, False)
    assert line == {"text": "a line"}


def test_whole_commands_get_the_benchmarks_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(growth, "run_python", lambda *_, threads: Lap(1, threads, None))
    assert growth._command("--help")[1] == 3


def test_any_gpu_has_a_number_of_steps():
    steps = [training._steps("paper", torch.device(name)) for name in ("cpu", "cuda", "mps")]
    assert steps[0] < steps[1] == steps[2]
