"""Every probe still gives the numbers of the release that first had it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import mechground
from mechground.probes.catalogue import BUILT_IN

FIXTURES = ROOT / "tests/fixtures"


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
        for column in old:
            expected, found = (np.hstack(table[column].tolist()) for table in (old, new))
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=f"{file} {column}")
            else:
                assert list(map(str, found)) == list(map(str, expected)), (file, column)
