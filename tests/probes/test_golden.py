"""Every probe still gives the numbers of the release that first had it."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import mechground
from mechground.probes.catalogue import BUILT_IN
from mechground.probes.head_sets.measure import named_heads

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
        for column in old:
            expected, found = (np.hstack(table[column].tolist()) for table in (old, new))
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=f"{file} {column}")
            else:
                assert list(map(str, found)) == list(map(str, expected)), (file, column)
