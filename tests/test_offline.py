"""Packing for a machine with no network, and the trial that runs there."""

import json
import subprocess
import sys
import tarfile
import zipfile

import pytest
from packaging.markers import default_environment

from benchmarks import pack, probing, trial
from benchmarks.trial import DONE, FAILED, OUT_OF_TIME, Stage, Trial, run_for
from mechground import MechgroundError, make_report


def wheel(folder, name, version, *needs, tag="py3-none-any"):
    folder.mkdir(exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    facts = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(f"{info}/METADATA", "\n".join(facts + [f"Requires-Dist: {n}" for n in needs]))
        file.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}")
    return path


def test_only_what_the_machine_lacks_is_fetched_and_for_its_python(tmp_path, monkeypatch):
    index = tmp_path / "index"
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    wheel(index, "stale", "2", "deep; python_version >= '3.13'", "absent; extra == 'docs'")
    for python in ("cp311-cp311", "cp313-cp313"):
        wheel(index, "deep", "1", tag=f"{python}-manylinux_2_17_aarch64")
    needs = [
        "Big_One>=2",
        "stale>=2",
        "wandb",
        "vl_convert_python",
        "absent; sys_platform == 'win32'",
    ]
    ours = wheel(tmp_path / "kit", "ours", "1", *needs)
    there = {"python_version": "3.13", "platform_machine": "aarch64", "sys_platform": "linux"}
    machine = {
        "environment": default_environment() | there,
        "installed": [
            {"metadata": {"name": name, "version": version}}
            for name, version in (("big-one", "2.1+cu130"), ("stale", "1"))
        ],
    }
    pack.fetch_missing(ours, machine)
    assert sorted(file.name[:12] for file in ours.parent.iterdir()) == [
        "deep-1-cp313",
        "ours-1-py3-n",
        "stale-2-py3-",
    ]


def test_what_runs_on_the_machine_imports_no_drawing_library():
    modules = ["trial", "probing", "__main__", *trial._BENCHMARKS]
    program = "import sys; sys.modules.update(vl_convert=None, circuitsvis=None)\n"
    program += "".join(f"import benchmarks.{name}\n" for name in modules)
    program += "import mechground.cli, mechground.pipeline.doctor"
    subprocess.run([sys.executable, "-c", program], cwd=pack._ROOT, check=True)


@pytest.mark.parametrize(
    ("seconds", "code", "state"),
    [
        (60, "", DONE),
        (60, "raise SystemExit(1)", FAILED),
        (0, "__import__('time').sleep(99)", OUT_OF_TIME),
    ],
)
def test_how_a_stage_ends(seconds, code, state):
    program = ["-c", f"import os\nprint(os.environ['WORD'])\n{code}"]
    found, lines = run_for(seconds, Stage("", program, environment={"WORD": "said"}))
    assert found == state
    assert lines == ["said"] or state == OUT_OF_TIME


def test_a_trial_that_is_cut_off_goes_on_and_its_page_can_be_drawn_without_weights(
    data, cli, tmp_path, monkeypatch, no_drawing
):
    started, cut = [], ["train"]

    def in_this_process(_, stage):
        arguments = [str(argument) for argument in stage.arguments[2:]]
        started.append(stage.name)
        if stage.name in cut:
            return OUT_OF_TIME, []
        if stage.name == "doctor":  # it has a test of its own
            return DONE, ["All checks passed."]
        if stage.name == "train":
            return FAILED if cli(*arguments)[0] else DONE, []
        if not (tmp_path / "t/run").exists():
            return FAILED, []
        few = ["--probes", "gain", "distance"] * (stage.name == "probes")  # all would be slow
        probing.main([*arguments, *few])
        return DONE, []

    monkeypatch.setattr(trial, "run_for", in_this_process)
    asked = Trial(data, tmp_path / "t", "tiny", ["stimuli=playroom"], "cpu", [])
    assert not trial._outcome(asked, asked.run(9))
    assert started == ["doctor", "train", "gain"]  # the other probes wait for training
    cut.clear()
    assert trial._outcome(asked, asked.run(9))
    assert trial._outcome(asked, asked.run(9))
    assert started[3:] == ["train", "gain", "probes"]
    results = {file.name: file for file in (tmp_path / "t/results").iterdir()}
    assert set(results) == {"trial.json", "summary.json", "run.tar.gz"}
    record, summary = (json.loads(results[n].read_text()) for n in ("trial.json", "summary.json"))
    assert record["checkpoints"][-1]["match"] == summary["checkpoints"][-1]["match"]
    with tarfile.open(results["run.tar.gz"]) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".safetensors")]
        archive.extractall(tmp_path / "back", filter="data")
    drawn = make_report(tmp_path / "back/run").summary
    assert drawn["prompts"] == summary["prompts"] and "distance" in drawn["prompts"]
    gains = [[each["gain"] for each in found["checkpoints"]] for found in (drawn, summary)]
    assert gains[0] == gains[1] and len(gains[0]) == 3
    with pytest.raises(MechgroundError, match="another recipe"):
        Trial(data, tmp_path / "t", "tiny").run(9)
    with pytest.raises(MechgroundError, match="holds other files"):
        Trial(data, tmp_path, "tiny").run(9)


def test_a_slow_stage_gets_all_the_time_once_the_later_ones_are_done(data, tmp_path, monkeypatch):
    def needing_half(seconds, stage):
        return OUT_OF_TIME if "benchmark" in stage.name and seconds < 3000 else DONE, []

    monkeypatch.setattr(trial, "run_for", needing_half)
    asked = Trial(data, tmp_path / "t", "tiny")
    assert [trial._outcome(asked, asked.run(100)) for _ in range(3)] == [False, False, True]
