import json
import runpy
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from helpers import MOST_PROBES, ROOT, few, python
from prose_models import save_prose_model

import mechground
from mechground import MechgroundError, Run, Subject
from mechground.models.engine import scoring
from mechground.probes.catalogue import select_probes
from mechground.probes.sweep import Sweep
from mechground.series.store import Store


@pytest.fixture
def loads(monkeypatch):
    """The steps at which a model was loaded."""
    steps, subject = [], Run.subject
    monkeypatch.setattr(
        Run, "subject", lambda run, step, device: steps.append(step) or subject(run, step)
    )
    return steps


def swept(path, names=("gain",), custom=(), stimuli=None, **settings):
    run = mechground.open_run(path)
    chosen = run.settings.model_copy(update=settings)
    probes = select_probes(names, custom)
    sweep = Sweep(
        run, stimuli or run.stimuli(), chosen, probes, Store(path / "results/cache"), "cpu"
    )
    return sweep.run(run.checkpoints)


def test_only_what_is_missing_or_stale_is_computed(run_copy, loads):
    first = swept(run_copy, ["gain", "saliency"])
    assert sorted(loads) == [0, 120, 240]
    loads.clear()
    assert swept(run_copy, ["gain"], prompts=3).tables["gain"].equals(first.tables["gain"])
    assert loads == []
    shutil.copy(
        run_copy / "checkpoints/step_000000/model.safetensors", run_copy / "checkpoints/step_000120"
    )
    gain = swept(run_copy).tables["gain"].groupby("step")["gain"].mean()
    assert gain[120] == gain[0] != first.tables["gain"].query("step == 120")["gain"].mean()
    assert len(swept(run_copy, ["saliency"], prompts=3).tables["saliency"]) == 3 * 3 * 2
    assert len(swept(run_copy, stimuli=few(first.stimuli)).tables["gain"]) == 3 * 8


def test_an_interrupted_sweep_keeps_what_it_finished(run_copy, loads, monkeypatch):
    with monkeypatch.context() as patch:
        run = scoring.batch_bits
        patch.setattr(scoring, "batch_bits", lambda *a: run(*a) if len(loads) < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            swept(run_copy)
    next((run_copy / "results/cache").iterdir()).write_bytes(b"PAR1")
    loads.clear()
    assert swept(run_copy).steps == [0, 120, 240]
    assert len(loads) == 2


def test_damaged_and_unfinished_checkpoints_cost_only_themselves(run_copy, trained):
    (run_copy / "checkpoints/step_000120/model.safetensors").write_bytes(b"cut")
    (run_copy / "checkpoints/.partial-1/new").mkdir(parents=True)
    shutil.copytree(trained("lstm").checkpoint().path, run_copy / "checkpoints/step_000007")
    results = swept(run_copy)
    assert results.steps == [0, 240]
    assert "step_000007: a different model" in results.notes[0]
    assert "step_000120: cannot load" in results.notes[1]
    for step in ("000000", "000007", "000240"):
        shutil.rmtree(run_copy / f"checkpoints/step_{step}")
    with pytest.raises(MechgroundError, match="step_000120: cannot load the model"):
        swept(run_copy)


def test_a_custom_probe_is_cached_until_what_it_uses_changes(run_copy, loads):
    def probe_with(scale):
        def norm(subject, stimuli):
            return pd.DataFrame({"norm": [scale * subject.read([(3,)], "resid")[0].norm().item()]})

        return norm

    single, again, double = (swept(run_copy, [], [probe_with(s)]).tables["norm"] for s in (1, 1, 2))
    assert len(loads) == 6
    assert single.equals(again)
    assert double["norm"].tolist() == (2 * single["norm"]).tolist()
    assert single[["step", "seed"]].to_numpy().tolist() == [[0, 0], [120, 0], [240, 0]]


def test_a_trainers_folder_is_reported_with_reasons_for_what_it_lacks(trained, tmp_path):
    for checkpoint, name in zip(
        trained().checkpoints[1:], ["checkpoint-90", "checkpoint-100"], strict=True
    ):
        shutil.copytree(
            checkpoint.path,
            tmp_path / name,
            ignore=shutil.ignore_patterns("training.json", "tokenizer*"),
        )
        (tmp_path / name / "trainer_state.json").write_text('{"num_input_tokens_seen": 77}')
    for file in trained().checkpoint().path.glob("tokenizer*"):
        shutil.copy(file, tmp_path)
    report = mechground.make_report(tmp_path, stimuli="playroom", probes=["gain", "lens"])
    first, last = report.summary["checkpoints"]
    assert (first["step"], last["step"], last["tokens_seen"]) == (90, 100, 77)
    assert (last["lens"], last["cooccurrence_r2"], len(last["logit_lens"])) == (None, None, 3)
    assert "no held-out text" in report.summary["notes"][0]


def test_a_second_report_imports_no_model_code(reported, tmp_path):
    moved = shutil.copytree(reported(), tmp_path / reported().name)
    script = (
        f"import sys, mechground; mechground.make_report({str(moved)!r}, probes={MOST_PROBES}); "
        "print('torch' in sys.modules)"
    )
    assert python("-c", script) == "False\n"
    texts = [(run / "report/summary.json").read_text() for run in (moved, reported())]
    again, first = (json.loads(t, parse_float=lambda x: round(float(x), 8)) for t in texts)
    assert again == first


def test_batches_never_outgrow_their_budget(trained, monkeypatch):
    """A batch of patches also holds its sources, which are never more than its own prompts."""
    sizes, run = [], Subject.next_log_probs
    monkeypatch.setattr(
        Subject,
        "next_log_probs",
        lambda s, p, hooks=None: sizes.append(len(p) * len(p[0])) or run(s, p, hooks),
    )
    subject = replace(trained().subject(), batch_tokens=600, stages=lambda: None)
    for table in select_probes(None).tables:
        if table.name != "lookup":  # which needs scenes of four things
            table.run(subject, trained().stimuli(), trained().settings.model_dump())
    assert 500 < max(sizes) <= 2 * 600


def test_the_example_experiments_run(run_copy, tmp_path, monkeypatch, capsys, no_drawing):
    from nbclient import NotebookClient
    from nbformat import read

    examples = ROOT / "probes"
    monkeypatch.setattr("sys.argv", ["", str(run_copy)])
    for name, printed in (("activation_patching", "Bits restored"), ("custom_probe", "mean rank")):
        runpy.run_path(examples / f"{name}.py")
        assert printed in capsys.readouterr().out
    assert json.loads((run_copy / "ranks/summary.json").read_text())["checkpoints"][0]["custom"]
    printed = python(
        examples / "nnsight_patching.py",
        run_copy / "checkpoints/step_000240",
        examples / "playroom_pairs.csv",
    )
    assert float(printed.split()[-1]) < 1e-4
    notebook = read(examples / "swap_the_referent.ipynb", as_version=4)
    scenes = [c.prose for c in mechground.load_stimuli("described").contexts]
    known = [f"{prose.environment} {prose.utterance}{prose.target}" for prose in scenes]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODEL", str(save_prose_model(tmp_path / "tiny", known=known)))
        NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
    shown = [str(cell.get("outputs")) for cell in notebook.cells]
    assert sum("CircuitsVis.render" in output for output in shown) == 1
    assert "Does it link word and referent?" in shown[-2]
    assert "data:image/svg+xml" in shown[-2]


def test_a_probe_that_is_run_alone_gives_its_finding(run_copy, no_drawing):
    report = mechground.make_report(run_copy, probes=["heads"], steps="last")
    assert "Which heads lead?" in str(report)
