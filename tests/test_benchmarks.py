"""The benchmarks' own checks. Nothing here depends on a time."""

import json
from dataclasses import replace

import pytest
import torch

from benchmarks import gain, growth, release, training
from benchmarks.__main__ import _measure
from benchmarks.commands import Watched, watch_python
from benchmarks.race import Disagreement, Lap, Row, agreement
from benchmarks.setting import Setting
from mechground import MechgroundError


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


def test_a_line_is_dated_by_the_first_sample_that_holds_it():
    printed = watch_python("-c", "import sys; print('out'); sys.stderr.write('a\\nb')", threads=1)
    assert printed.errors == b"a\nb"
    watched = printed._replace(samples=[(1, 0), (2, 2), (3, 2), (4, 3), (5, 3)])
    assert [watched.cpu_seconds_until(text) for text in "ab"] == [2, 4]
    with pytest.raises(MechgroundError, match="never printed 'out'"):
        watched.cpu_seconds_until("out")


@pytest.mark.parametrize(("make", "verdict"), [("AMD", "4× MISSED"), ("Intel", "1× met")])
def test_a_row_beside_the_release_names_a_smaller_sample(make, verdict, monkeypatch):
    def report(cpu_seconds, gain_bits, **prompts):
        summary = {"prompts": prompts, "checkpoints": [{"gain": gain_bits}]}
        return release._TimedReport(Watched(99, 1, b"", [(cpu_seconds, 0)]), summary)

    monkeypatch.setattr(release, "processor", lambda: make)
    rows = release._rows("work", report(2, 1, gain=5), report(6, 1.1, gain=9, swap=1), 4)
    row = str(next(rows))
    assert f"3.00×, target {verdict}" in row and "made: swap" in row and "gain (5 of 9)" in row
    with pytest.raises(Disagreement):
        next(rows)


def test_any_gpu_has_a_number_of_steps():
    steps = [training._steps("paper", torch.device(name)) for name in ("cpu", "cuda", "mps")]
    assert steps[0] < steps[1] == steps[2]
