"""--speakers and --ages."""

import json

import pytest
from helpers import CASES
from hypothesis import given
from hypothesis import strategies as st

import mechground
from mechground import MechgroundError
from mechground.corpus.ages import read_ages

AGES = {"a": "1;05.30", "b": "1;06.00", "c": "2;06.29", "d": "2;07.00", "e": ""}


@pytest.fixture
def transcripts(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name, age in AGES.items():
        (folder / f"{name}.cha").write_text(
            "@Begin\n@Participants:\tCHI Target_Child, MOT Mother, DAD Bob Father\n"
            f"@ID:\teng|x|CHI|{age}||||Target_Child|||\n"
            f"*CHI:\tmine .\n%act:\ttakes ball\n*MOT:\tfile {name} .\n*DAD:\tyes .\n@End\n"
        )
    return folder


@pytest.mark.parametrize(
    ("speakers", "said"),
    [(["MOT"], "file a"), (["father", "mot"], "file a yes"), (["-Target_Child"], "file a yes")],
)
def test_a_speakers_words_go_and_the_scene_stays(transcripts, speakers, said):
    tokens = " ".join(mechground.show(transcripts / "a.cha", speakers=speakers)).split()
    assert [t[:-6] for t in tokens if t.endswith(":<LAN>")] == said.split()
    assert "ball:<ENV>" in tokens


@pytest.mark.parametrize(
    ("ages", "kept"),
    [("1;6-2;6", "bc"), ("18-30", "bc"), ("-1;6", "ab"), ("2;6.30-", "d"), ("2;", "cd")],
)
def test_both_ends_of_a_range_are_included(transcripts, ages, kept):
    lines = [line for line in mechground.show(transcripts, ages=ages) if "file" in line]
    assert "".join(line.split()[-1][0] for line in lines) == kept


def test_the_dataset_records_its_filter_and_names_files_with_no_age(transcripts, tmp_path):
    made = mechground.prepare(transcripts, tmp_path / "d", speakers=["MOT"], ages="1;6-2;6")
    assert (made.episodes, made.lan_tokens, made.env_tokens) == (2, 4, 4)
    assert [skipped.file[-5:] for skipped in made.skipped] == ["e.cha"]
    assert json.loads((tmp_path / "d/dataset.json").read_text())["filter"] == {
        "speakers": ["MOT"],
        "ages": "1;6-2;6",
        "without_age": 1,
        "other_ages": 2,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speakers": ["Granny"]}, "GRANNY speaks here"),
        ({"ages": "2;6-1;6"}, "younger age first"),
        ({"ages": "1.5-2.5"}, "as whole months"),
        ({"ages": "1-2"}, "A number alone counts months"),
    ],
)
def test_a_filter_that_keeps_nothing_is_refused(transcripts, tmp_path, options, message):
    with pytest.raises(MechgroundError, match=message):
        mechground.prepare(transcripts, tmp_path / "d", **options)
    assert not (tmp_path / "d").exists()


@given(st.integers(0, 200), st.integers(0, 200), st.integers(0, 200), st.integers(0, 30))
def test_months_and_chats_notation_agree(first, span, months, days):
    ends = first, first + span
    wanted = read_ages("-".join(f"{n // 12};{n % 12}" for n in ends))
    assert wanted == read_ages("{}-{}".format(*ends))
    age = read_ages(f"{months // 12};{months % 12:02}.{days:02}")
    assert wanted.holds(age) == (first <= months <= first + span)


def test_an_age_follows_from_the_dates_of_birth_and_recording():
    file = CASES / "age_from_birth.cha"
    assert list(mechground.show(file, ages="2;2.10"))
    with pytest.raises(MechgroundError, match="1 are of other ages, and 0 give no age"):
        list(mechground.show(file, ages="27-"))
