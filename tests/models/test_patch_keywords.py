"""`mechground.patch` takes each of the command's flags as a keyword."""

import pandas as pd
import pytest
from prose_models import save_prose_model

import mechground

PAIRS = """clean,corrupt,other,answer,foil,condition
A dog is here,A dog is here,A cat is here, dog, cat,first
A cat is here,A dog is here,A cat is here, cat, dog,second
"""


def test_keywords_read_the_pairs_and_write_the_table(tmp_path):
    subject = mechground.load_subject(save_prose_model(tmp_path / "wren", "llama"))
    file, out = tmp_path / "pairs.csv", tmp_path / "heads.csv"
    file.write_text(PAIRS)
    read = mechground.load_pairs(file, bos=True, corrupt="other").in_condition("first")
    table = mechground.patch(subject, file, out=out, bos=True, corrupt="other", condition="first")
    assert table.equals(mechground.patch(subject, read, out=out, site="HEAD"))
    pd.testing.assert_frame_equal(pd.read_csv(out), table)
    with pytest.raises(mechground.MechgroundError, match="is the input"):
        mechground.patch(subject, file, out=file)
    with pytest.raises(mechground.MechgroundError, match="load_pairs"):
        mechground.patch(subject, read, corrupt="other")
