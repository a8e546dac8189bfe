"""Conditions, a row's own mismatch, accuracy and rank, against plain transformers."""

import numpy as np
import pandas as pd
import pytest
from agreement import check_agreement
from helpers import plain_bits, plain_model
from hypothesis import given
from hypothesis import strategies as st
from prose_models import save_prose_model, text_bits
from tiny_vlms import write_scenes

import mechground
from mechground import MechgroundError, load_stimuli, probes
from mechground.stimuli.album import Album
from mechground.stimuli.differences import exchange
from mechground.stimuli.forms.chat import ChatStimuli

pytestmark = pytest.mark.usefixtures("no_drawing")

THINGS = {"dog": "animal that barks", "cat": "purring pet", "giraffe": "tall one", "gift": "box"}
OTHER = dict(zip(THINGS, np.roll(list(THINGS.values()), 1), strict=True))


def both_conditions():
    rows = []
    for word, thing in THINGS.items():
        for name in ("Ann", "Bob"):
            said = f"{name} says: I have the {word}."
            scene = f"{name} has the {{}}. Kim has the {{}}."
            swapped = scene.format(thing, OTHER[word]), scene.format(OTHER[word], thing)
            rows.append([word, f"{name} has the {thing}.", "", said, thing, "plain"])
            rows.append([word, *swapped, said, "", "whose"])
    columns = ["word", "environment", "mismatch", "utterance", "referent", "condition"]
    return pd.DataFrame(rows, columns=columns)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_prose_model(tmp_path_factory.mktemp("prose"))


@pytest.fixture(scope="module")
def subject(folder):
    return mechground.load_subject(folder, device="cpu")


@pytest.fixture(scope="module")
def expected(folder, subject):
    model, table = plain_model(folder), both_conditions()

    def bits(row, scene, word):
        prompt = f"{scene} {row.utterance.removesuffix(f' {row.word}.')}"
        return text_bits(model, subject.tokenizer, prompt, f" {word}")[0].item()

    found = []
    for row in table.itertuples():
        others = (thing for word, thing in THINGS.items() if word != row.word)
        scenes = (
            [row.mismatch]
            if row.mismatch
            else [row.environment.replace(row.referent, o) for o in others]
        )
        match = bits(row, row.environment, row.word)
        gains = np.array([bits(row, scene, row.word) for scene in scenes]) - match
        rank = 1 + sum(bits(row, row.environment, word) < match for word in THINGS)
        found.append((gains.mean(), (gains > 0).mean(), rank))
    return table.join(pd.DataFrame(found, columns=["gain", "accuracy", "rank"]))


def test_each_row_is_scored_within_its_condition(subject, expected):
    table = probes.gain_by_condition(subject, load_stimuli(both_conditions())).sort_values("item")
    for column in ("gain", "accuracy", "rank"):
        assert list(table[column]) == pytest.approx(list(expected[column]), abs=1e-3)
    assert expected["rank"].nunique() > 2


def test_the_report_pairs_the_conditions_and_probes_the_chosen_one(folder, expected, tmp_path):
    def report(**options):
        usual = {"model": folder, "stimuli": both_conditions(), "probes": ["gain"], "out": tmp_path}
        return mechground.make_report(**usual, **options)

    [found] = report().summary["checkpoints"]
    plain, whose = (rows.reset_index() for _, rows in expected.groupby("condition"))
    assert found["gain"] == found["conditions"]["plain"]["gain"]
    for name, rows in {"plain": plain, "whose": whose}.items():
        means = [found["conditions"][name][key] for key in ("gain", "accuracy", "prompts")]
        assert means == pytest.approx([rows["gain"].mean(), rows["accuracy"].mean(), 8], abs=1e-3)
    [entry] = found["condition_differences"]
    paired = mechground.estimate(whose["gain"] - plain["gain"], plain["word"], plain.index % 2)
    assert (entry["condition"], entry["against"]) == ("whose", "plain")
    assert [entry["mean"], *entry["ci"], entry["p"]] == pytest.approx(paired, abs=2e-3)
    chosen = report(condition="Whose")
    assert chosen.summary["checkpoints"][0]["gain"] == pytest.approx(whose["gain"].mean(), abs=1e-3)
    assert "Does “whose” differ from “plain”?" in str(chosen)
    with pytest.raises(MechgroundError, match="Did you mean 'whose'"):
        report(condition="whos")


def test_the_ground_of_an_exchange_is_both_places_and_every_probe_holds_it(
    folder, subject, tmp_path
):
    first = load_stimuli(both_conditions()).in_condition("whose").render(subject)[0]
    grounds = [
        subject.tokenizer.decode([example.prompt[n] for n in example.ground])
        for example in (first.match, *first.mismatches)
    ]
    assert grounds == [" animal that barks box", " box animal that barks"]
    options = {"condition": "whose", "overrides": {"prompts": 4, "patching_prompts": 1}}
    names = ["heads", "patching", "head_sets", "attribution", "word_circuits", "lens"]
    report = mechground.make_report(
        model=folder, stimuli=both_conditions(), probes=names, out=tmp_path, **options
    )
    assert check_agreement(report)
    [found] = report.summary["checkpoints"]
    assert not report.summary["skipped"]
    assert "between" in found["patching"]["restore"]["resid"][0]


def test_a_trained_run_has_its_conditions_at_every_checkpoint(run_copy):
    words, rows = ["ball", "cup", "book"], []
    for word, other in zip(words, np.roll(words, 1), strict=True):
        scenes = (
            f"holds the {word} <MOT> holds the {other}",
            f"holds the {other} <MOT> holds the {word}",
        )
        rows += [[word, f"holds the {word}", "", "plain"], [word, *scenes, "whose"]]
    table = pd.DataFrame(rows, columns=["word", "environment", "mismatch", "condition"])
    table["utterance"] = "the " + table["word"]
    summary = mechground.make_report(run_copy, stimuli=table, probes=["gain"]).summary
    run = mechground.open_run(run_copy)
    for checkpoint, found in zip(run.checkpoints, summary["checkpoints"], strict=True):
        model, ids = plain_model(checkpoint.path), run.subject().vocabulary

        def bits(first, second, word, model=model, ids=ids):
            scene = (
                f"<CHI> holds:<ENV> the:<ENV> {first}:<ENV> <MOT> holds:<ENV> the:<ENV> "
                f"{second}:<ENV>"
            )
            prompt = [ids[token] for token in f"{scene} <CHI> the:<LAN>".split()]
            return plain_bits(model, prompt, ids[f"{word}:<LAN>"])

        gains = [
            bits(o, w, w) - bits(w, o, w) for w, o in zip(words, np.roll(words, 1), strict=True)
        ]
        assert found["conditions"]["whose"]["gain"] == pytest.approx(np.mean(gains), abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.rename(columns={"mismatch": "foil"}),
            "'foil' would change nothing.*named mismatch",
        ),
        (lambda t: t.rename(columns={"condition": "condtion"}), "named condition"),
        (
            lambda t: t.assign(condition=t["condition"].mask(t.index == 2)),
            "line 4: 'condition' is empty",
        ),
        (lambda t: t.assign(mismatch=t["environment"]), "line 2: the mismatch is the environment"),
        (lambda t: t[:4], "one word has no foil in the condition 'plain'"),
    ],
)
def test_a_table_that_cannot_mean_what_it_seems_to_is_refused(change, message):
    with pytest.raises(MechgroundError, match=message):
        load_stimuli(change(both_conditions()))


stretches = st.lists(st.integers(0, 3), max_size=4).map(tuple)


@given(stretches, stretches, stretches, stretches, stretches)
def test_an_exchange_explains_all_that_differs(start, first, between, second, end):
    first, second = (10, *first, 11), (20, *second, 21)
    clean, corrupt = start + first + between + second + end, start + second + between + first + end
    early, late = exchange(clean, corrupt)
    assert [clean[slice(d.clean.start, d.clean.stop)] for d in (early, late)] == [first, second]
    assert [corrupt[slice(d.corrupt.start, d.corrupt.stop)] for d in (late, early)] == [
        first,
        second,
    ]


def test_pairs_and_pictures_keep_their_conditions_apart(subject, tmp_path):
    rows = ["a dog,a cat, dog, cat,near", "a dog here,a cat here, dog, cat,far"]
    (tmp_path / "p.csv").write_text("\n".join(["clean,corrupt,answer,foil,condition", *rows]))
    pairs = mechground.load_pairs(tmp_path / "p.csv")
    assert list(probes.gain_by_condition(subject, pairs)["condition"]) == ["near", "far"]
    with pytest.warns(mechground.ProbeWarning, match="Only the condition “near”"):
        assert not mechground.patch(subject, pairs).equals(
            mechground.patch(subject, pairs.in_condition("far"))
        )

    write_scenes(tmp_path)
    shown = [
        ("dog", "square", "a"),
        ("cat", "other", "a"),
        ("dog", "wide", "b"),
        ("cat", "tall", "b"),
    ]
    rows = [f"{word},{name}.png,What?,A {word},{condition}" for word, name, condition in shown]
    (tmp_path / "s.csv").write_text("\n".join(["word,image,question,utterance,condition", *rows]))
    chat = ChatStimuli.load(tmp_path / "s.csv", None, Album(tmp_path / "images"), 40, 0)
    assert [context.foil_images for context in chat.contexts] == [(1,), (0,), (3,), (2,)]
