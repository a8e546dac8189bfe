"""A report changes a run's tables only when it is the run's own."""

import pandas as pd
import pytest
from helpers import ROOT, few

import mechground
from mechground import MechgroundError

pytestmark = pytest.mark.usefixtures("no_drawing")


def test_a_side_report_keeps_its_tables_to_itself(run_copy, tmp_path):
    run, side = mechground.open_run(run_copy), tmp_path / "side"
    mechground.make_report(run, probes=["gain", "saliency"])
    before = {file.name: file.read_bytes() for file in run_copy.glob("results/*.parquet")}
    other = few(run.stimuli())
    other = type(other)("other.csv", other.contexts)
    mechground.make_report(run.checkpoints[0].path, probes=["gain"], out=side)
    summary = mechground.make_report(
        run, stimuli=other, steps="last", probes=["gain"], out=side
    ).summary
    assert {file.name: file.read_bytes() for file in run_copy.glob("results/*.parquet")} == before
    table = pd.read_parquet(side / "results/gain.parquet")
    assert (len(table), table.attrs["stimuli"], list(summary["prompts"])) == (
        8,
        "other.csv",
        ["gain"],
    )

    mechground.make_report(run, stimuli=other, probes=["gain"])
    assert [file.name for file in run_copy.glob("results/*.parquet")] == ["gain.parquet"]


@pytest.mark.parametrize("name", ["www/index.html", "www/summary.json", "run/results/gain.parquet"])
def test_someones_own_file_is_refused_before_any_work(run_copy, tmp_path, name):
    (file := tmp_path / name).parent.mkdir()
    pd.DataFrame({"mine": [1]}).to_parquet(file)
    content = file.read_bytes()
    with pytest.raises(MechgroundError, match=f"{file.name} would be overwritten"):
        mechground.make_report(run_copy, probes=["gain"], out=tmp_path / "www")
    assert file.read_bytes() == content
    assert not (run_copy / "results/cache").exists()


def test_patch_replaces_only_its_own_table(cli, trained, tmp_path):
    pairs = tmp_path / "pairs.csv"
    pairs.write_text(
        "clean,corrupt,answer,foil\nball:<ENV> <CHI>,cup:<ENV> <CHI>,ball:<LAN>,cup:<LAN>"
    )
    (mine := tmp_path / "mine.csv").write_text("layer,head,effect\n")
    command = ["patch", trained().path, "--pairs", pairs, "--out"]
    assert [cli(*command, tmp_path / "new.csv")[0] for _ in range(2)] == [0, 0]
    assert "is not as mechground wrote it" in cli(*command, mine)[2]
    assert mine.read_text() == "layer,head,effect\n"


def test_a_circuit_does_not_replace_a_report(run_copy):
    report = mechground.make_report(run_copy, probes=["gain"], steps="last")
    before, pairs = report.page.read_bytes(), ROOT / "probes/playroom_pairs.csv"
    with pytest.raises(MechgroundError, match="would be overwritten"):
        mechground.find_circuit(run_copy, pairs, report.page.parent, steps="last")
    assert report.page.read_bytes() == before


def test_results_never_mix_the_tables_of_two_records(run_copy, tmp_path):
    def report(words, *probes, **options):
        rows = [f"{word},takes the {word} away,look at the {word}" for word in words]
        (tmp_path / "s.csv").write_text("\n".join(["word,environment,utterance", *rows]))
        mechground.make_report(run_copy, stimuli=tmp_path / "s.csv", probes=probes, **options)
        return sorted(file.stem for file in run_copy.glob("results/*.parquet"))

    assert report(["ball", "cup"], "saliency") == ["gain", "saliency"]
    assert report(["ball", "cup"], "gain") == ["gain", "saliency"]
    assert report(["ball", "book"], "gain") == ["gain"]
    report(["ball", "book"], "saliency")
    assert report(["ball", "book"], "gain", overrides={"seed": 1}) == ["gain"]
