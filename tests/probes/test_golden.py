"""Every probe still gives the numbers of the release that first had it."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from prose_models import save_prose_model, write_stimuli
from tiny_vlms import save_vlm, write_scenes

import mechground
from mechground.probes.catalogue import BUILT_IN
from mechground.probes.head_sets.measure import named_heads
from mechground.probes.shared import ranking
from mechground.stimuli.album import Album
from mechground.stimuli.forms.chat import ChatStimuli

FIXTURES = ROOT / "tests/fixtures"


def for_the_same_heads(old, new, _):
    keys = ["item", "layer", "head"]
    shared = old[keys].merge(new[keys])
    assert len(shared)
    return (shared.merge(table).drop(columns="rank") for table in (old, new))


def for_the_same_sets(old, _, folder):
    run, parts = mechground.open_run(folder), []
    for chosen, rows in old.groupby("chosen", sort=False):
        settings = SimpleNamespace(**run.settings.model_dump(), heads=chosen.split())
        found = named_heads(run.subject(device="cpu"), run.stimuli(), settings)
        parts.append(rows[["item", "k"]].merge(found))
    old = old.drop(columns=["step", "seed"])
    return old, old[["item", "k"]].merge(pd.concat(parts))


# Those releases ranked heads by saliency. On the heads that they chose, the numbers must hold.
RANKED = dict.fromkeys(["word_circuits", "head_boxes"], for_the_same_heads)
RANKED["head_sets"] = for_the_same_sets


@pytest.mark.parametrize("name", sorted(p.parent.name for p in FIXTURES.glob("golden/*/*.json")))
def test_every_table_is_as_released(name, tmp_path, no_drawing):
    run = shutil.copytree(FIXTURES / "format1/study/runs" / name, tmp_path / name)
    shutil.rmtree(run / "results")
    boxes = FIXTURES / "format1/scenes/instances.json" if "pictures" in name else None
    mechground.make_report(run, steps="last", probes=BUILT_IN, annotations=boxes, device="cpu")
    files = sorted((FIXTURES / "golden" / name).glob("*.parquet"))
    assert len(files) >= 5
    for file in files:
        old, new = pd.read_parquet(file), pd.read_parquet(run / "results" / file.name)
        if file.stem in RANKED:
            old, new = RANKED[file.stem](old, new, run)
        assert_same(old, new, file)


def assert_same(old, new, file):
    if file.stem == "head_tokens":  # Rounding decides the order of tokens that rise almost alike.
        distinct = old["bits"].map(lambda bits: np.abs(np.diff(bits)).min() > 1e-5)
        old, new = (
            table.assign(tokens=table["tokens"].where(distinct, "")) for table in (old, new)
        )
    for column in old:
        expected, found = (table[column].explode().infer_objects() for table in (old, new))
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=f"{file} {column}")
        else:
            assert list(map(str, found)) == list(map(str, expected)), (file, column)


def prose_model(folder):
    """Its words have several tokens, and some foils are longer than their match."""
    return {
        "model": save_prose_model(folder / "model"),
        "stimuli": write_stimuli(folder / "s.csv"),
    }


def vision_language_model(folder, family="qwen2_vl"):
    """Two pairs of pictures line up, one lies on another grid, and one differs in length."""
    save_vlm(folder / "model", family)
    write_scenes(folder)
    rows = [
        ("giraffe", "square.png", "other.png"),
        ("cup", "other.png", "square.png"),
        ("dog", "wide.png", "tall.png"),
        ("cat", "tall.png", "square.png"),
    ]
    lines = [f"{','.join(row)},What do you see?,I can see the {row[0]}." for row in rows]
    (folder / "s.csv").write_text("\n".join(["word,image,mismatch,question,utterance", *lines]))
    return {"model": folder / "model", "stimuli": folder / "s.csv", "images": folder / "images"}


def tables_about_heads(build, folder):
    names = ["heads", "head_sets", "ablation", "patching", "swap", "content", "copying", "transfer"]
    settings = {"prompts": 6, "foils": 1, "control_draws": 2, "threshold": 0.02}
    return mechground.make_report(
        **build(folder),
        out=folder / "report",
        probes=names,
        overrides={"probes": settings},
        device="cpu",
    ).tables


@pytest.mark.parametrize("build", [prose_model, vision_language_model])
def test_the_tables_about_heads_are_as_recorded(build, tmp_path, no_drawing):
    tables = tables_about_heads(build, tmp_path)
    files = sorted((FIXTURES / "golden" / build.__name__).glob("*.parquet"))
    assert len(files) >= 8
    for file in files:
        assert_same(pd.read_parquet(file), tables[file.stem], file)


@pytest.mark.parametrize("kind", ["mamba2", "gemma3", "qwen2_vl"])
def test_the_shortlists_estimate_follows_real_patching(kind, tmp_path, monkeypatch):
    """In a state-space model, and with pictures that do and do not line up."""
    if kind == "mamba2":
        run = mechground.open_run(FIXTURES / "format1/study/runs/room_mamba2_tiny_seed0")
        subject, stimuli = run.subject(device="cpu"), run.stimuli()
    else:
        files = vision_language_model(tmp_path, kind)
        subject = mechground.load_subject(files["model"], device="cpu")
        stimuli = ChatStimuli.load(files["stimuli"], None, Album(files["images"], False), 40, 0)
    real = mechground.probes.head_effects(subject, stimuli)
    for name in ("MOST_PATCHED", "LEADING", "MOST_OPPOSING", "SHORTLIST"):
        monkeypatch.setattr(ranking, name, 0)
    estimated = mechground.probes.head_effects(subject, stimuli)
    assert real["patched"].all() and not estimated["patched"].any()
    assert real["effect"].corr(estimated["effect"]) > 0.8
