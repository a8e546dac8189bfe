"""However a file is mangled, its reader gives a result or one message, and never a traceback."""

import json
from contextlib import suppress

import pytest
from helpers import ROOT, code_blocks
from hypothesis import given
from hypothesis import strategies as st

import mechground
from mechground import MechgroundError
from mechground.study.plan import read_plan
from mechground.training.recipe import load_recipe
from mechground.vision.boxes import read_boxes, read_supercategories

FIXTURES = ROOT / "tests/fixtures/format1"
CHAT = "@Begin\n*MOT:\t<the> [/] the ball &=laughs .\n%act:\t<aft> holds\n\tball\n@End\n"
DIALOG = '{"data": {"dialogs": [{"image_id": 1, "caption": "a", "dialog": [{"question": "b"}]}]}}'
PIECES = ["", "null", "true", "-1", "1e400", "[]", "{}", "\\u0000", "\\ud800", "~$", "[/]", "<aft>"]
PIECES += list("\0\r\n\t\ufeff\x1a\x15\"',;:=[]<>{}\\*%@&")


def show(file):
    for line in mechground.show(file):
        assert all(token.endswith(">") for token in line.split(" "))


READERS = {
    "a.cha": (show, CHAT),
    "a.json": (show, DIALOG),
    "a.jsonl": (show, code_blocks(ROOT / "docs/data.md", "json")[0]),
    "words.csv": (mechground.load_stimuli, (FIXTURES / "words.csv").read_text()),
    "pairs.csv": (mechground.load_pairs, (ROOT / "probes/playroom_pairs.csv").read_text()),
    "boxes.json": (read_supercategories, (FIXTURES / "scenes/instances.json").read_text()),
    "recipe.toml": (load_recipe, code_blocks(ROOT / "docs/training.md", "toml")[0]),
    "study.toml": (read_plan, (FIXTURES / "study.toml").read_text()),
}


@pytest.mark.parametrize("name", READERS)
@given(data=st.data())
def test_a_mangled_file(tmp_path_factory, name, data):
    (read, text), file = READERS[name], tmp_path_factory.getbasetemp() / name
    for _ in range(data.draw(st.integers(1, 3))):
        start, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 8))
        text = text[:start] + data.draw(st.sampled_from(PIECES)) + text[start + cut :]
    file.write_bytes(text.encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))))
    with suppress(MechgroundError):
        read(file)


@pytest.mark.parametrize(
    ("line", "message"),
    [(r'sources.a = "C:\Users\me"', "single quotes"), (r'recipe = "\u0000"', "character")],
)
def test_escapes_in_a_path_are_explained(tmp_path, line, message):
    (tmp_path / "study.toml").write_text(f'corpus = "a"\n{line}')
    with pytest.raises(MechgroundError, match=message):
        read_plan(tmp_path / "study.toml")


def test_names_are_read_in_any_case():
    loud = load_recipe("TINY", "LSTM", {"Control": "Shuffle-Env", "stimuli": "Playroom"})
    assert (loud.width, loud.arch, loud.control) == (32, "lstm", "shuffle-env")
    assert mechground.load_stimuli(loud.stimuli).name == "playroom"


def test_a_box_may_be_written_as_text_but_must_be_a_number(tmp_path):
    content = json.loads((FIXTURES / "scenes/instances.json").read_text())
    first, file = content["images"][0]["file_name"], tmp_path / "instances.json"

    def read(box):
        content["annotations"][0]["bbox"] = box
        file.write_text(json.dumps(content))
        return read_boxes(file, {first})

    assert read(["1", "2", "3.0", "4"]) == read([1, 2, 3, 4])
    with pytest.raises(MechgroundError, match="holds nan"):
        read([float("nan"), 2, 3, 4])
