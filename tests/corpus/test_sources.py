import json
import shutil
import zipfile
from collections import Counter

import numpy as np
import pytest
from helpers import CASES, ROOT
from hypothesis import given
from hypothesis import strategies as st

import mechground
from mechground import MechgroundError
from mechground.corpus import playroom
from mechground.corpus.dataset import open_dataset
from mechground.corpus.jsonl import read_jsonl

CHAT = "@Begin\n*MOT:\tdon’t want the café ?\n%act:\tholds ball\n@End\n"
SHOWN = ["<MOT> holds:<ENV> ball:<ENV>", "<MOT> don't:<LAN> want:<LAN> the:<LAN> café:<LAN>"]
EPISODE = {"turns": [{"speaker": "mot", "env": "Holds ball.", "lan": "Don't want the café?"}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_read_alike(tmp_path, encoding, end):
    (tmp_path / "a.CHA").write_bytes(CHAT.replace("\n", end).encode(encoding))
    (tmp_path / "b.jsonl").write_bytes(
        (json.dumps(EPISODE, ensure_ascii=False) + end * 2).encode(encoding)
    )
    assert list(mechground.show(tmp_path)) == SHOWN * 2


def test_bad_files_are_named_and_the_rest_is_used(tmp_path):
    source = tmp_path / "in"
    source.mkdir()
    with zipfile.ZipFile(source / "Good.zip", "w") as archive:
        archive.writestr("Good/a.cha", CHAT)
        archive.writestr("__MACOSX/Good/._a.cha", b"\0\5")
    (source / "Login.zip").write_text("<!DOCTYPE html><html>")
    (source / "Cut.zip").write_bytes((source / "Good.zip").read_bytes()[:60])
    (source / "noise.cha").write_bytes(bytes(range(128, 256)))
    (source / "own.jsonl").write_text(
        f'{{"turns": [{{"lang": "a"}}]}}\n{"[" * 10**5}\n{json.dumps(EPISODE)}'
    )
    prepared = mechground.prepare([source, source / "Good.zip"], tmp_path / "d")
    assert (prepared.files, prepared.env_tokens, prepared.lan_tokens) == (2, 4, 8)
    expected = [
        "Cut.zip: a damaged zip",
        "Login.zip: a web page",
        "noise.cha: line 1: the encoding",
        "line 1: Unknown key in a turn 'lang'. Did you mean 'lan'",
        "line 2: nested",
    ]
    assert all(part in str(skip) for part, skip in zip(expected, prepared.skipped, strict=True))
    assert len((tmp_path / "d" / "skipped.csv").read_text().splitlines()) == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Nothing usable"),
        ("*CHI:\thello .", "no ENV text"),
        ("*CHI:\t0 [=! cries] .", "no speech"),
    ],
)
def test_a_useless_source_leaves_the_old_dataset(tmp_path, text, message):
    (tmp_path / "good.cha").write_text(CHAT)
    (tmp_path / "bad.cha").write_text(text)
    mechground.prepare(tmp_path / "good.cha", tmp_path / "d")
    with pytest.raises(MechgroundError, match=message):
        mechground.prepare(tmp_path / "bad.cha", tmp_path / "d")
    assert open_dataset(tmp_path / "d").manifest["env_tokens"] == 2
    assert sorted(p.name for p in tmp_path.iterdir()) == ["bad.cha", "d", "good.cha"]


def test_a_users_files_are_never_overwritten(tmp_path):
    (tmp_path / "a.cha").write_text(CHAT)
    with pytest.raises(MechgroundError, match=r"not a dataset: it holds a\.cha"):
        mechground.prepare(tmp_path / "a.cha", tmp_path)
    mechground.prepare(tmp_path / "a.cha", tmp_path / "d")
    (tmp_path / "d" / "notes.txt").write_text("mine")
    mechground.prepare(tmp_path / "a.cha", tmp_path / "d")
    assert (tmp_path / "d" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("theirs", "source", "message"),
    [
        ("dataset.json", "a.cha", r"its dataset\.json is damaged or is not mechground's"),
        ("features/mine.json", "a.cha", "it holds features"),
        ("dataset.json", "d", "is the input"),
        ("dataset.json", "d/dataset.json", r"its dataset\.json"),
    ],
)
def test_a_foreign_folder_is_refused_before_any_reading(
    tmp_path, monkeypatch, theirs, source, message
):
    file = tmp_path / "d" / theirs
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps(EPISODE))
    (tmp_path / "a.cha").write_text(CHAT)
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr("mechground.corpus.sources._read_path", lambda *_: pytest.fail("read"))
    with pytest.raises(MechgroundError, match=message):
        mechground.prepare(tmp_path / source, tmp_path / "d")
    assert (sorted(tmp_path.rglob("*")), json.loads(file.read_text())) == (before, EPISODE)


@pytest.mark.parametrize("name", ["room", "pictures"])
def test_an_earlier_dataset_gives_its_speakers_and_can_be_replaced(tmp_path, name):
    folder = shutil.copytree(ROOT / "tests/fixtures/format1/study/data" / name, tmp_path / "d")
    old = open_dataset(folder)
    tokens = (old.vocabulary[i] for i in old.tokens)
    assert old.manifest["speakers"] == Counter(t[1:-1] for t in tokens if ":" not in t) != {}
    (tmp_path / "a.cha").write_text(CHAT)
    mechground.prepare(tmp_path / "a.cha", folder)
    assert json.loads((folder / "dataset.json").read_text())["speakers"] == {"MOT": 2}
    assert not [path for path in folder.iterdir() if path.is_dir()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_overlong_jsonl_line_costs_only_itself(tmp_path, monkeypatch, encoding):
    for module in ("core.text", "corpus.jsonl"):
        monkeypatch.setattr(f"mechground.{module}.MAX_LINE_MB", 1)
    lines = [EPISODE, {"turns": [{"lan": "上 " * 2**20}]}, EPISODE, {}]
    text = "\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    (tmp_path / "a.jsonl").write_text(text, encoding)
    prepared = mechground.prepare(tmp_path / "a.jsonl", tmp_path / "d")
    assert (prepared.episodes, [skip.line for skip in prepared.skipped]) == (2, [2, 4])
    assert "longer than the limit of 1 MB" in prepared.skipped[0].reason


@pytest.mark.parametrize(
    ("name", "line"), [("cp1251", 4), ("gbk", 4), ("shift_jis", 4), ("stray_byte", 8)]
)
def test_a_transcript_in_another_encoding_is_refused_by_its_line(name, line):
    with pytest.raises(MechgroundError, match=f"line {line}: the encoding is not UTF-8"):
        list(mechground.show(CASES / f"{name}.cha"))


def test_another_encoding_costs_only_its_file_or_its_episode(tmp_path):
    episode = json.dumps(EPISODE, ensure_ascii=False) + "\n"
    (source := tmp_path / "in").mkdir()
    (source / "a.cha").write_text(CHAT, "cp1252")
    (source / "b.json").write_text('{"images": [],\n"info": "é"}', "cp1252")
    (source / "c.jsonl").write_bytes(episode.encode("cp1252") + episode.encode())
    prepared = mechground.prepare(source, tmp_path / "out")
    assert (prepared.episodes, list(mechground.show(source))) == (1, SHOWN)
    for skip, line in zip(prepared.skipped, (2, 2, 1), strict=True):
        assert f"line {line}: the encoding is not UTF-8" in str(skip)


def test_babylms_brackets_are_the_scene_and_its_titles_divide_the_transcripts(tmp_path):
    shown = mechground.show(CASES / "bracketed_actions.train")
    assert [line.replace(":<ENV>", "*").replace(":<LAN>", "") for line in shown] == [
        "<MOT> rolls* ball* across* floor*",
        "<MOT> where is the ball",
        "<CHI> points* at* ball*",
        "<CHI> ball there",
        "<CHI> laughs*",
        "<MOT> gives* cup*",
        "<MOT> here is your cup",
        "<CHI> lifts* the* cup*",
        "<CHI> my cup",
    ]
    prepared = mechground.prepare(CASES / "bracketed_actions.train", tmp_path)
    assert (prepared.episodes, prepared.skipped) == (2, ())


def test_the_dataset_holds_what_show_prints(corpus, data):
    dataset = open_dataset(data)
    assert [dataset.vocabulary[i] for i in dataset.tokens] == " ".join(
        mechground.show(corpus)
    ).split()
    assert (len(dataset.split(True)), len(dataset.split(False))) == (3, 57)
    assert dataset.manifest["synthetic"]


def test_copies_of_a_transcript_stay_on_one_side(tmp_path):
    lines = [json.dumps({"turns": [{"env": f"w{i % 10}", "lan": "a"}]}) for i in range(50)]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    mechground.prepare(tmp_path / "a.jsonl", tmp_path / "d", validation=0.3)
    held, kept = (
        {e.tobytes() for e in open_dataset(tmp_path / "d").split(h)} for h in (True, False)
    )
    assert (len(held), len(kept), held & kept) == (3, 7, set())


def test_a_damaged_or_newer_dataset_is_refused(tmp_path):
    (tmp_path / "a.cha").write_text(CHAT)
    folder = mechground.prepare(tmp_path / "a.cha", tmp_path / "d").path
    (folder / "tokens.bin").write_bytes(b"")
    with pytest.raises(MechgroundError, match="damaged"):
        open_dataset(folder)
    (folder / "dataset.json").write_text('{"format": 99}')
    with pytest.raises(MechgroundError, match="Upgrade"):
        open_dataset(folder)


KEYS = st.sampled_from(["turns", "env", "lan", "speaker", "env_after"])
LEAVES = st.none() | st.integers() | st.text(max_size=8)


@given(
    st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8)
)
def test_any_json_line_is_one_episode_or_one_skip(value):
    first, second = read_jsonl("x", [json.dumps(value), json.dumps(EPISODE)])
    assert getattr(first, "line", 1) == 1
    assert [" ".join(segment.tokens()) for segment in second.segments] == SHOWN


def test_decoys_are_as_frequent_as_grounded_nouns(data):
    dataset = open_dataset(data)
    counts = Counter(dataset.vocabulary[i] for i in dataset.tokens)
    for stream in ("ENV", "LAN"):
        grounded, decoys = (
            [counts[f"{w}:<{stream}>"] for w in ws] for ws in (playroom.GROUNDED, playroom.DECOYS)
        )
        assert np.mean(grounded) == pytest.approx(np.mean(decoys), rel=0.06)
