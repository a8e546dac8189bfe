import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ARCHITECTURES
from scipy import stats

import mechground
from mechground.report import charts
from mechground.report.analysis import Analysis, one
from mechground.report.findings import findings
from mechground.report.results import Results

KEYS = {
    "step",
    "tokens_seen",
    "match",
    "mismatch",
    "gain",
    "gain_ci",
    "cooccurrence_r2",
    "word_gain",
    "lens",
    "saliency",
    "ablation",
}


def summary_of(run):
    return json.loads((run / "report/summary.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_fills_the_same_keys(reported, arch):
    summary = summary_of(reported(arch))
    last = summary["checkpoints"][-1]
    assert (summary["format"], summary["architecture"], summary["synthetic"]) == (1, arch, True)
    assert KEYS < set(last) == set(summary_of(reported())["checkpoints"][0])
    assert last["gain_ci"][0] < last["gain"] < last["gain_ci"][1]
    assert last["gain"] == pytest.approx(last["mismatch"] - last["match"])
    assert (len(last["lens"]), last["lens"][-1]) == (3, pytest.approx(last["match"], abs=1e-4))
    assert (
        last["saliency"] is None,
        last["ablation"] is None,
        "ablation" in summary["skipped"],
    ) == (arch == "lstm",) * 3


def test_the_summary_follows_from_the_stored_tables(reported):
    last = summary_of(reported())["checkpoints"][-1]
    gain, ablation = (
        pd.read_parquet(reported() / f"results/{n}.parquet").query("step == 240")
        for n in ("gain", "ablation")
    )
    by_word = gain.groupby("word")["gain"].mean()
    counts = pd.read_parquet(reported() / "counts.parquet").set_index("word")["cooccurrence"]
    assert last["word_gain"] == pytest.approx(by_word.to_dict())
    assert last["cooccurrence_r2"] == pytest.approx(
        stats.linregress(np.log1p(counts[by_word.index]), by_word).rvalue ** 2
    )
    rows = ablation.query("role == 'aggregate' and selection == 'per-prompt' and mode == 'zero'")
    paired = rows.dropna(subset="control")
    expected = [
        last["match"],
        paired["ablated"].mean(),
        paired["control"].mean(),
        rows["heads"].mean(),
    ]
    assert len(rows) == 240
    assert [
        last["ablation"][k] for k in ("intact", "aggregate", "aggregate_control", "aggregate_heads")
    ] == pytest.approx(expected, abs=1e-4)


def test_figures_are_published_with_their_data_and_stale_ones_removed(reported, tmp_path):
    run = shutil.copytree(reported(), tmp_path / reported().name)
    folder = run / "report/figures"
    names = {file.stem for file in folder.glob("*.svg")}
    assert {
        "surprisal",
        "gain_and_r2",
        "lens",
        "saliency",
        "gather_head",
        "aggregate_head",
        "cooccurrence",
        "distance",
    } < names
    for name in names:
        assert "synthetic data" in (folder / f"{name}.svg").read_text()
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert set(pd.read_csv(folder / f"{name}.csv")["data"]) == {"synthetic"}
    gains = pd.read_csv(folder / "gain.csv").query("series == 'all foils'")["mean"]
    assert gains.tolist() == pytest.approx([c["gain"] for c in summary_of(run)["checkpoints"]])
    (folder / "mine.svg").touch()
    last = mechground.make_report(run, probes=["saliency"]).summary["checkpoints"][-1]
    assert {file.stem for file in folder.glob("*.svg")} == {"saliency", "loss", "mine"}
    assert (last["gain"], last["lens"]) == (None, None)


def test_the_methods_give_real_settings_and_the_page_no_transcript_text(reported):
    page = (reported() / "report/index.html").read_text()
    assert "240 steps of 32 windows" in page
    assert "mhm:" in (reported() / "checkpoints/step_000000/tokenizer.json").read_text()
    assert "mhm:" not in page


def analysis(run, **tables):
    return Analysis(
        Results(run, run.stimuli(), run.settings, tables, steps=run.steps, model={"heads": 0}), "x"
    )


def test_onset_is_the_step_from_which_gain_stays(trained):
    items = pd.DataFrame({"item": range(6), "word": list("aabbcc"), "context": [0, 1] * 3})
    table = pd.concat(
        [
            items.assign(step=s, gain=g, match=1.0, mismatch=1.0, no_env=1.0, near_gain=g)
            for s, g in [(0, 2.0), (120, 0.05), (240, 1.0)]
        ]
    )
    answers = [finding.answer for finding in findings(analysis(trained(), gain=table))]
    assert answers[:2] == ["Yes, by 1.00 bits.", "By step 240."]


def test_heads_and_their_controls_are_averaged_over_the_same_prompts(trained):
    nan = np.nan
    rows = pd.DataFrame(
        {
            "item": range(4),
            "word": list("abcd"),
            "context": 0,
            "step": 0,
            "role": "aggregate",
            "selection": "strict",
            "mode": "zero",
        }
    )
    rows = rows.assign(
        heads=[1, 1, 3, 0],
        unfair=[False, False, True, False],
        intact=[1.0, 3, 5, 7],
        ablated=[4, 6, 90, nan],
        control=[2, 4, nan, nan],
    )
    rows = rows.assign(intact_gain=nan, ablated_gain=nan, control_gain=nan)
    table = analysis(trained(), ablation=rows).ablation
    assert [one(table, measure=m)["mean"] for m in ("intact", "ablated", "control")] == [2, 5, 3]
    assert one(table, measure="excess")["unpaired"] == pytest.approx(100 / 3)
    assert one(table, measure="excess")[
        ["heads", "unfair_prompts", "judged_prompts", "p"]
    ].tolist() == [1.25, 1, 2, 0.5]
    table = analysis(trained(), ablation=rows[2:]).ablation
    assert [one(table, measure=m)["mean"] for m in ("ablated", "control")] == pytest.approx(
        [90, nan], nan_ok=True
    )


def test_a_categorical_series_keeps_its_colour_when_others_are_absent():
    series = pd.Categorical(["a", "c"], categories=["a", "b", "c"])
    chart = charts.lines(pd.DataFrame({"step": 0, "mean": 1.0, "series": series}), "Gain")
    assert chart["layer"][0]["encoding"]["color"]["scale"]["range"] == charts.COLOURS[:3:2]
