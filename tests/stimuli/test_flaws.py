"""An item with a known flaw is never scored, and the report counts it."""

from dataclasses import replace

import pandas as pd
import pytest
from prose_models import save_prose_model

import mechground
from mechground import ProbeWarning, load_pairs, load_stimuli
from mechground.models.exposure import Exposure
from mechground.probes import grounding_gain

COLUMNS = ["word", "environment", "utterance", "referent", "speaker"]
SOUND = [[word, f"takes the {word}", f"look at the {word}", "", ""] for word in ("ball", "cup")]


@pytest.fixture(scope="module")
def prose(tmp_path_factory):
    return mechground.load_subject(save_prose_model(tmp_path_factory.mktemp("prose")), device="cpu")


def gain(subject, rows):
    return grounding_gain(subject, load_stimuli(pd.DataFrame(rows, columns=COLUMNS)))


@pytest.mark.parametrize(
    ("row", "flaw"),
    [
        (["ball", "Takes the ball.", "Look at the ball!", "", ""], "the same tokens"),
        (["ball", "balled up the ball", "the ball", "", ""], "keep a form of the word"),
        (["ball", "takes the ball", "the ball", "", "GRA"], "speaker the model hardly saw"),
        (["book", "takes the book", "look at the book", "", ""], "training never showed"),
    ],
)
def test_a_flawed_row_changes_no_number(trained, row, flaw):
    subject = trained().subject(device="cpu")
    subject = replace(subject, exposure=Exposure(unseen=frozenset(["book:<ENV>"])))
    with pytest.warns(ProbeWarning, match=f"Left out 1 .*{flaw}"):
        found = gain(subject, [*SOUND, row])
    assert list(found["gain"]) == pytest.approx(list(gain(subject, SOUND)["gain"]), abs=1e-5)


def test_prose_that_names_the_word_outside_its_referent_is_left_out(prose):
    with pytest.warns(ProbeWarning, match="'Balls' for ball"):
        assert len(gain(prose, [*SOUND, ["ball", "Balls hit the toy", "my ball", "toy", ""]])) == 2


@pytest.mark.parametrize(
    ("row", "flaw"), [("a, b, x, y", "only one of the two"), ("a,b,  x,  y", "several spaces")]
)
def test_a_pair_with_a_stray_space_is_left_out(prose, tmp_path, row, flaw):
    (tmp_path / "p.csv").write_text(f"clean,corrupt,answer,foil\nc,d, dog, cat\n{row}")
    with pytest.warns(ProbeWarning, match=f"{flaw}.*line 3"):
        assert len(grounding_gain(prose, load_pairs(tmp_path / "p.csv"))) == 1


def test_what_was_left_out_reaches_the_page_and_the_summary(run_copy, no_drawing):
    stimuli = pd.DataFrame([*SOUND, SOUND[0]], columns=COLUMNS)
    report = mechground.make_report(run_copy, stimuli=stimuli, probes=["gain"], steps="last")
    [note] = [note for note in report.summary["notes"] if "same tokens" in note]
    assert note in report.page.read_text(encoding="utf-8")
    assert report.summary["prompts"]["gain"] == 2


def test_the_built_in_descriptions_have_no_flaw(prose, recwarn):
    assert len(load_stimuli("described").render(prose)) == 1000
    assert not [warning for warning in recwarn if warning.category is ProbeWarning]
