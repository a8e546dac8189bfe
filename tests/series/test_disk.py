"""Disk space: the check before training, and discarding weights that have been probed."""

import os
import shutil
from unittest.mock import Mock

import pytest
from tiny_models import save_tiny

import mechground
from mechground import MechgroundError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_drawing")]


def train(data, out):
    overrides = {"stimuli": "playroom"}
    return mechground.train(data, out, recipe="tiny", overrides=overrides, device="cpu")


def report(run, probes="gain", **options):
    return mechground.make_report(run, probes=[probes], device="cpu", **options).summary


def weights(run):
    return {f.parent.name: f.read_bytes() for f in run.glob("checkpoints/*/model.safetensors")}


def test_a_run_that_cannot_fit_does_not_start(data, tmp_path, monkeypatch):
    written = sum(map(len, weights(train(data, tmp_path / "roomy").path).values()))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: Mock(free=written))
    with pytest.raises(MechgroundError, match=r"training needs .* MB of disk"):
        train(data, tmp_path / "run")
    assert not weights(tmp_path / "run")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: Mock(free=4 * written))
    assert train(data, tmp_path / "run").steps == [0, 10, 20]


def test_discarded_weights_keep_their_results_and_can_be_trained_again(data, tmp_path, caplog):
    run = train(data, tmp_path / "run").path
    whole, summary = weights(run), report(run)
    assert weights(run) == whole  # never by default

    report(run, steps=[10], discard_weights=True)
    assert set(weights(run)) == {"step_000000", "step_000020"}
    report(run, discard_weights=True)
    assert train(data, run).steps == [0, 10, 20]
    assert set(weights(run)) == {"step_000020"}
    assert report(run)["checkpoints"] == summary["checkpoints"]
    more = report(run, "saliency")
    assert [c["gain"] for c in more["checkpoints"]] == [c["gain"] for c in summary["checkpoints"]]
    assert [c["saliency"] is None for c in more["checkpoints"]] == [True, True, False]
    assert "step 0, 10 were discarded" in " ".join(more["notes"])
    assert report(run)["checkpoints"] == summary["checkpoints"]

    for mark in run.glob("checkpoints/*/discarded.json"):
        mark.unlink()
    train(data, run)
    assert weights(run) == whole


def test_weights_that_we_did_not_train_are_never_discarded(tmp_path):
    for step in (1, 2):
        save_tiny(tmp_path / f"checkpoint-{step}")
    with pytest.raises(MechgroundError, match="not ours to delete"):
        report(tmp_path, discard_weights=True)
    assert len(list(tmp_path.glob("*/model.safetensors"))) == 2


def test_no_weights_are_discarded_unless_the_run_keeps_its_results_and_a_model(data, tmp_path):
    run = train(data, tmp_path / "run").path
    whole = weights(run)
    for options in ({"out": tmp_path / "side", "steps": [10]}, {"stimuli": "frames"}):
        with pytest.raises(MechgroundError, match="not the report of the whole run"):
            report(run, discard_weights=True, **options)
    with pytest.raises(MechgroundError, match="not the report of the whole run"):
        report(run / "checkpoints/step_000010", discard_weights=True)
    for options in ({"overrides": {"probes.seed": 7}}, {"full": True}, {"heads": "0.0"}):
        with pytest.raises(MechgroundError, match=r"With --\w+, this is not the report"):
            report(run, discard_weights=True, **options)
    assert weights(run) == whole
    (run / "checkpoints/step_000020/model.safetensors").write_bytes(b"cut")
    with pytest.raises(MechgroundError, match="no weights are discarded"):
        report(run, discard_weights=True)
    assert weights(run) == whole | {"step_000020": b"cut"}


@pytest.mark.parametrize("linked", ["checkpoints", "checkpoints/step_000010"])
def test_weights_behind_a_link_are_never_discarded(data, tmp_path, linked):
    owner = train(data, tmp_path / "owner").path
    whole, borrower = weights(owner), shutil.copytree(owner, tmp_path / "borrower")
    shutil.rmtree(borrower / linked)
    (borrower / linked).symlink_to(owner / linked)
    with pytest.raises(MechgroundError, match="is a link to"):
        report(borrower, discard_weights=True)
    assert weights(owner) == whole
    (tmp_path / "latest").symlink_to(owner)  # a link to the whole run is that run
    report(tmp_path / "latest", discard_weights=True)
    assert set(weights(owner)) == {"step_000020"}


@pytest.mark.parametrize("locked", ["", "results", "results/cache"])
def test_a_read_only_run_gives_what_its_store_has(data, tmp_path, monkeypatch, locked):
    run = train(data, tmp_path / "run").path
    curve = [c["gain"] for c in report(run, discard_weights=True)["checkpoints"]]
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    access = os.access
    monkeypatch.setattr(os, "access", lambda p, *a, **k: p != run / locked and access(p, *a, **k))
    summary = report(run, "saliency", out=tmp_path / "elsewhere")
    assert [c["gain"] for c in summary["checkpoints"]] == curve
    assert (len(curve), bool(summary["checkpoints"][-1]["saliency"])) == (3, True)
    assert {file: file.read_bytes() for file in run.rglob("*") if file.is_file()} == before
