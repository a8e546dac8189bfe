import json
import math

import numpy as np
import pytest

import mechground
from mechground import MechgroundError
from mechground.corpus.dataset import open_dataset
from mechground.corpus.inflection import word_forms
from mechground.stimuli import Context
from mechground.stimuli.forms.tagged import TaggedStimuli
from mechground.training.counting import count_gains, count_words
from mechground.training.recipe import load_recipe
from mechground.training.windows import Windows, make_windows
from mechground.training.withholding import withheld_forms


def windows_of(data, stimuli="playroom", kind="transcripts", **overrides):
    recipe = load_recipe("tiny", overrides=overrides, kind=kind)
    return make_windows(open_dataset(data), recipe, mechground.load_stimuli(stimuli, kind=kind), 0)


@pytest.mark.parametrize(
    "forms",
    [
        "dog dogs dog's dogs' doggy doggie doggies",
        "box boxes boxed",
        "bunny bunnies",
        "foot feet",
        "knife knives",
        "tape taped taping",
        "blocks block",
        "glass glasses",
    ],
)
def test_inflected_forms(forms):
    assert set(forms.split()) <= word_forms(forms.split()[0])


def test_only_windows_where_the_two_streams_meet_are_dropped(tmp_path):
    scenes = [
        ("ball", "balls"),
        ("balls", "ball"),
        ("ball", "cup"),
        ("cup", "ball"),
        ("ball", "balloon"),
    ]
    lines = [
        {"id": str(n), "turns": [{"speaker": "MOT", "env": f"holds the {env}", "lan": f"a {lan}"}]}
        for n, (env, lan) in enumerate(scenes)
    ]
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, lines)))
    data = mechground.prepare(tmp_path / "c.jsonl", tmp_path / "d", validation=0).path
    kept = windows_of(data, window=8, withhold=" Ball,")
    assert [
        tuple(kept.vocabulary[i].split(":")[0] for i in w[[3, 6]]) for w in kept.train
    ] == scenes[2:]
    with pytest.raises(MechgroundError, match="no word 'bal1'"):
        windows_of(data, window=8, withhold="bal1")


def test_a_picture_counts_as_its_captions(shapes_data):
    kept = windows_of(shapes_data, "shapes", "image-captions", withhold=["ball"])
    met = count_words(kept).set_index("word")["cooccurrence"]
    assert met["ball"] == 0 < met["kite"]
    assert len(kept.captions) == len(kept.train)


def test_the_count_predictors_equal_a_loop_over_sets():
    words = ["a", "b", "c"]
    vocabulary = ["<pad>", *(f"{w}:<{s}>" for s in ("ENV", "LAN") for w in words), *"stuvwxyz"]
    train = np.random.default_rng(0).integers(1, len(vocabulary), size=(60, 4)).astype(np.int32)
    sets = [set(window) for window in train]

    def n(*tokens):
        return sum(own >= set(tokens) for own in sets)

    def direct(u, v):
        return (n(u, v) + n(v) / 60) / (n(u) + 1)

    def topic(u, v):
        others = [c for c in range(1, 15) if c not in (u, v) and n(u, c)]
        weights = [max(0, math.log(60 * n(u, c) / n(u) / n(c))) for c in others]
        return np.average([direct(c, v) for c in others], weights=weights)

    table = count_gains(Windows(vocabulary, train, train[:0]), [*words, "absent"])
    for name, predict in (("direct", direct), ("topic", topic)):
        expected = [
            np.mean([math.log2(predict(v, v + 3) / predict(u, v + 3)) for u in (1, 2, 3) if u != v])
            for v in (1, 2, 3)
        ]
        assert list(table[name]) == pytest.approx(expected)


def test_forms_that_the_user_gives_replace_the_english_ones():
    stimuli = TaggedStimuli("x", (Context("pan", ("pan",), ("el",), {"forms": "panes"}),))
    forms = withheld_forms(["luz/luces", "pan", "cup"], stimuli)
    assert (forms["luz"], forms["pan"]) == ({"luz", "luces"}, {"pan", "panes"})
    assert "cups" in forms["cup"]
