"""`mechground stimuli`, and the columns that free stimuli from English."""

import json

import pandas as pd
import pytest

import mechground
from mechground import MechgroundError

FRAMES = "environment,utterance\ncoge su {word},Mira {article} {Word}.\nve {word},¿Y {word}?\n"
WORDS = "word;article;forms;referent\nniño;el;niños;\nluz;la;luces;lámpara\n"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "frames.csv").write_text(FRAMES, "utf-8")
    (tmp_path / "words.csv").write_text(WORDS, "utf-16")
    return {name: tmp_path / f"{name}.csv" for name in ("frames", "words")}


def test_a_lists_columns_fill_the_frames(files, tmp_path):
    mechground.make_stimuli(out := tmp_path / "s.csv", **files)
    rows = pd.read_csv(out)
    assert rows["utterance"].tolist() == ["Mira el niño.", "¿Y niño?", "Mira la luz.", "¿Y luz?"]
    assert (rows["environment"][2], rows["referent"][2]) == ("coge su lámpara", "lámpara")
    assert mechground.load_stimuli(out, kind="prose").words == ["niño", "luz"]


def test_words_frequent_in_both_streams_are_proposed_with_their_counts(tmp_path):
    turns = [{"speaker": "MOT", "env": "pan pan sol mar", "lan": "pan pan pan sol hola Ana"}]
    (tmp_path / "c.jsonl").write_text(f"{json.dumps({'turns': turns})}\n" * 4)
    mechground.prepare(tmp_path / "c.jsonl", tmp_path / "d")
    mechground.make_stimuli(tmp_path / "w.csv", data=tmp_path / "d")
    assert pd.read_csv(tmp_path / "w.csv").to_numpy().tolist() == [["pan", 8, 12], ["sol", 4, 4]]


def test_an_edited_file_is_not_replaced(files, tmp_path):
    for _ in range(2):
        mechground.make_stimuli(out := tmp_path / "s.csv", **files)
    out.write_text("word,mine")
    with pytest.raises(MechgroundError, match="would be overwritten"):
        mechground.make_stimuli(out, **files)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ("ve {word},{gender} {word}", "nothing fills {gender}"),
        ("ve {word},Mira", "the utterance needs a {word}"),
        ("ve {word},{Mira {word}", "a brace has no partner"),
    ],
)
def test_a_faulty_frame_is_named_by_line(files, tmp_path, frame, message):
    files["frames"].write_text(f"environment,utterance\n{frame}")
    with pytest.raises(MechgroundError, match="line 2") as error:
        mechground.make_stimuli(tmp_path / "s.csv", **files)
    assert message in str(error.value)


def test_a_row_may_give_its_speaker_and_its_words_forms(tmp_path):
    (file := tmp_path / "s.csv").write_text(
        "word,environment,utterance,speaker,forms\nluz,luces y luz,la luz,*mot:,luces\n"
        "pan,pan,el pan,,"
    )
    first, second = mechground.load_stimuli(file).contexts
    assert " ".join(first.prompt("pan")) == "<MOT> pan:<ENV> y:<ENV> pan:<ENV> <MOT> la:<LAN>"
    assert second.prompt()[0] == "<CHI>"
