import csv
import re
from collections import Counter

import pandas as pd
import pytest
from helpers import ROOT

from mechground import MechgroundError, load_pairs, load_stimuli
from mechground.core.spreadsheets import write_csv
from mechground.stimuli.loading import paper_nouns

CSV = (
    "word,environment,utterance,category\nbox,The child jumped beside a box.,I found a cool "
    'box!,toy\ncup,The child has a cup.,"Oh, my cup is red",food\n'
)


def test_the_prompt_is_spelled_as_the_paper_spells_it(tmp_path):
    (tmp_path / "s.csv").write_text(CSV)
    box, cup = load_stimuli(tmp_path / "s.csv").contexts
    expected = (
        "<CHI> jumped:<ENV> beside:<ENV> a:<ENV> box:<ENV> <CHI> i:<LAN> found:<LAN> a:<LAN> "
        "cool:<LAN>"
    )
    assert " ".join(box.prompt()) == expected
    assert " ".join(box.prompt("cup")) == expected.replace("box", "cup")
    assert (cup.utterance, cup.extra) == (("oh", "my"), {"category": "food"})


@pytest.mark.parametrize(
    "saved",
    [
        ("\ufeff" + CSV.replace("\n", "\r\n")).encode(),
        CSV.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + CSV.replace(",", ";")).encode(),
        ('My "stimuli,,,\n,,,\n' + CSV.replace("word,env", " Word , ENV") + ",,,\n\n").encode(),
    ],
)
def test_a_spreadsheets_file_reads_like_a_clean_one(tmp_path, saved):
    (tmp_path / "clean.csv").write_text(CSV)
    (tmp_path / "saved.csv").write_bytes(saved)
    assert (
        load_stimuli(tmp_path / "saved.csv").contexts
        == load_stimuli(tmp_path / "clean.csv").contexts
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("utterance", "speech", "no header"),
        ("a cool box", "cool boxes", "line 2: the utterance does not hold 'box'"),
        ("cup,The", "tea cup,The", "line 3: the word 'tea cup' must be one word"),
        ('"Oh, my cup is red"', "Oh, my cup", "line 3: more cells"),
        ('red"', "red", "line 3: broken quoting"),
        ("\nbox,", "\n,", "line 2: 'word' is empty"),
        ("cup", "box", "at least two"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, old, new, message):
    (tmp_path / "s.csv").write_text(CSV.replace(old, new))
    with pytest.raises(MechgroundError, match=message):
        load_stimuli(tmp_path / "s.csv")


def test_a_category_is_one_however_it_is_spelled(tmp_path):
    (tmp_path / "s.csv").write_text(CSV.replace("food", "Toy."))
    assert [c.extra["category"] for c in load_stimuli(tmp_path / "s.csv").contexts] == ["toy"] * 2


def test_pairs_keep_their_spaces(tmp_path):
    (tmp_path / "p.csv").write_text("clean,corrupt,answer,foil\nA b ,A c , x,y\n")
    (pair,) = load_pairs(tmp_path / "p.csv").pairs
    assert (pair.clean, pair.answer, pair.foil) == ("A b ", " x", "y")


@pytest.mark.parametrize("kind", ["transcripts", "captions", "image-dialogs", "image-captions"])
def test_every_kind_of_corpus_has_ten_frames(kind):
    stimuli = load_stimuli(kind=kind)
    assert len({c.utterance for c in stimuli.contexts}) == 10
    assert len(stimuli.words) == (150 if kind.startswith("image") else 100)


def test_formulas_stay_text_in_csv(tmp_path):
    write_csv(
        tmp_path / "t.csv", pd.DataFrame({"word": ["=1+1", "@x", "ball"], "gain": [-1.5, 0, 1]})
    )
    assert (tmp_path / "t.csv").read_text() == "word,gain\n'=1+1,-1.5\n'@x,0.0\nball,1.0\n"


def test_contexts_follow_the_rules_of_the_papers_appendix():
    nouns = paper_nouns()
    with (ROOT / "mechground/stimuli/contexts.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(nouns) == 100
    assert Counter(row["word"] for row in rows) == dict.fromkeys(nouns, 10)
    for row in rows:
        assert row["environment"].startswith("The child ")
        assert row["category"] == nouns[row["word"]]
        assert not re.search(r'["“]|the child', row["utterance"].lower())
        for sentence in (row["environment"], row["utterance"]):
            words = re.findall(r"[a-z']+", sentence.lower())
            assert len(words) < 10
            assert words.index(row["word"]) >= 2
            assert [word for word in words if word in nouns] == [row["word"]]


@pytest.mark.parametrize(
    ("name", "templates"), [("frames", 10), ("playroom", 10), ("contexts", None)]
)
def test_built_in_prompts_are_distinct_and_clear_of_a_convolution(name, templates):
    contexts = load_stimuli(name).contexts
    assert len({tuple(c.prompt()) for c in contexts}) == len(contexts)
    assert templates in (None, len({tuple(c.prompt("x")) for c in contexts}))
    assert min(len(c.prompt()) - 2 - c.prompt().index(f"{c.word}:<ENV>") for c in contexts) > 3
