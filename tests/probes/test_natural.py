"""Gain on real sentences: its numbers, the other probes on them, and their privacy."""

import base64
import gzip
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import LEARNS
from helpers import plain_bits, plain_model, real_data, unfold
from planted_results import gain, plant, results

import mechground
from mechground import MechgroundError
from mechground.corpus.playroom import write_playroom
from mechground.probes.catalogue import BUILT_IN
from mechground.probes.gain.measure import grounding_gain
from mechground.probes.natural.measure import natural_gain
from mechground.probes.natural.view import VIEW
from mechground.report.group import Design, Group
from mechground.report.view import StudyPart

pytestmark = pytest.mark.slow
SECRET, SPEAKER = "ursulina", "ZQX"  # The name is in every scene and every utterance.


def mean_gain(table):
    return table.groupby("word")["gain"].mean().mean()


def test_each_gain_is_that_of_a_plain_loop_over_the_held_out_windows(trained):
    run = trained()
    subject, windows = run.subject(device="cpu"), run.held_out()
    model, ids = plain_model(run.checkpoint().path), subject.vocabulary
    table = natural_gain(subject, run.stimuli())
    assert set(table["class"]) == {"noun", "adjective"}
    for row in table[::4].itertuples():
        window, position = divmod(row.item, windows.shape[1])
        prompt, said = windows[window, :position], windows[window, position]
        assert said == ids[f"{row.word}:<LAN>"]
        assert said not in prompt
        is_referent = prompt == ids[f"{row.word}:<ENV>"]
        others = [np.where(is_referent, ids[f"{f}:<ENV>"], prompt) for f in row.foils.split()]
        mismatch = np.mean([plain_bits(model, other.tolist(), said) for other in others])
        expected = mismatch - plain_bits(model, prompt.tolist(), said)
        assert row.gain == pytest.approx(expected, abs=1e-3)
    # As stimuli, the same sentences give the same gains.
    sentences = run.stimuli("natural")
    as_stimuli = grounding_gain(subject, sentences)
    places = [sentences.contexts[item].offset for item in as_stimuli["item"]]
    assert as_stimuli["gain"].tolist() == pytest.approx(
        table.set_index("item")["gain"][places].tolist(), abs=1e-3
    )


def test_only_a_model_that_learnt_the_link_gains(trained, easy_data, tmp_path):
    run, overrides = trained(), LEARNS | {"control": "shuffle-env"}
    shuffled = mechground.train(easy_data, tmp_path / "r", recipe="tiny", overrides=overrides)
    subjects = run.subject(), run.subject(0), shuffled.subject()
    learnt, untrained, control = (natural_gain(s, run.stimuli()) for s in subjects)
    assert mean_gain(learnt) > 1
    assert abs(mean_gain(untrained)) < 0.1
    assert abs(mean_gain(control)) < 0.1
    assert control["item"].tolist() == learnt["item"].tolist()  # Its held-out text is not shuffled.


def test_a_dialogs_sentences_start_at_their_caption(tmp_path):
    data = mechground.prepare(real_data("visdial/visdial_1.0_val.json"), tmp_path / "d").path
    overrides = {"steps": 2, "vocab_size": 2048}
    run = mechground.train(data, tmp_path / "r", recipe="tiny", overrides=overrides)
    sentences = run.stimuli("natural")
    assert sentences.conditions == ["noun", "verb", "adjective"]
    assert {sentence.tokens[0] for sentence in sentences.contexts} == {"<CAP>"}
    assert len(grounding_gain(run.subject(), sentences)) == len(sentences.indices()) > 50


def test_a_users_list_chooses_the_words_and_their_classes(trained, tmp_path):
    (file := tmp_path / "w.csv").write_text("word,class\nball,verb\ncup,verb\nhat,verb\nzebra,n\n")
    sentences = trained().stimuli("natural", words=file)
    assert (sentences.words, sentences.conditions) == (["ball", "cup", "hat"], ["verb"])
    contrasts = sentences.render(trained().subject(), foils=2)
    assert {len(contrast.foils) for contrast in contrasts} == {1, 2}
    assert {len(contrast.mismatches) for contrast in contrasts} == {2}
    with pytest.raises(MechgroundError, match="--words lists the words of --stimuli natural"):
        trained().stimuli(words=file)
    file.write_text("word,class\nball,noun\nred,adjective\n")
    with pytest.raises(MechgroundError, match="has a foil of its class"):
        trained().stimuli("natural", words=file)


def test_a_checkpoint_without_its_run_has_no_sentences(trained, tmp_path):
    alone = mechground.open_run(shutil.copytree(trained().checkpoint().path, tmp_path / "alone"))
    with pytest.raises(MechgroundError, match="needs the held-out transcripts"):
        alone.stimuli("natural")


def test_a_referent_may_be_spelled_differently_from_its_word(trained, tmp_path):
    rows = pd.DataFrame({"word": ["look", "see"], "referent": ["looks", "points"]})
    rows["environment"] = "The child " + rows["referent"] + " at the ball."
    rows["utterance"] = "Come and " + rows["word"]
    run, subject = trained(), trained().subject()
    loaded = mechground.load_stimuli(rows)
    (stored := tmp_path / "stimuli.json").write_text(json.dumps(loaded.to_json()))
    model, scene = (
        plain_model(run.checkpoint().path),
        "<CHI> {}:<ENV> at:<ENV> the:<ENV> ball:<ENV>",
    )
    mismatch, match = (
        plain_bits(
            model,
            subject.encode(f"{scene.format(verb)} <CHI> come:<LAN> and:<LAN>"),
            subject.vocabulary["look:<LAN>"],
        )
        for verb in ("points", "looks")
    )
    for stimuli in (loaded, type(loaded).from_json(stored, "transcripts")):
        table = grounding_gain(subject, run.stimuli(stimuli))
        assert table["gain"][0] == pytest.approx(mismatch - match, abs=1e-3)
        assert stimuli.render(subject)[0].match.ground == (1,) == tuple(stimuli.shown(0).marked)


# Privacy.


@pytest.fixture(scope="module")
def private_run(tmp_path_factory):
    home = tmp_path_factory.mktemp("private")
    write_playroom(home / "corpus", transcripts=20, scenes=100)
    for file in (home / "corpus").iterdir():
        text = re.sub(r"(?m)^(\*\w+:\t|%\w+:\t\w+ )", rf"\1{SECRET} ", file.read_text())
        file.write_text(text.replace("MOT", SPEAKER))
    data = mechground.prepare(home / "corpus", home / "data").path
    overrides = LEARNS | {"window": 48, "steps": 300}
    return mechground.train(data, home / "run", recipe="tiny", overrides=overrides).path


def shared_text(folder):
    """All that people send on, with the files that the page holds in packed form."""
    files = [folder / "index.html", folder / "summary.json", *folder.glob("figures/**/*.*")]
    text = b" ".join(file.read_bytes() for file in files)
    packed = [gzip.decompress(base64.b64decode(p)) for p in re.findall(rb"H4sI[\w+/=]{20,}", text)]
    return b" ".join([text, *packed]).decode(errors="replace")


def assert_private(folder):
    for secret in (SECRET, f"<{SPEAKER}>"):
        assert secret in (folder / "private/words.js").read_text().replace("\\u003c", "<")
    shared = shared_text(folder)
    assert SECRET not in shared
    assert f"{SPEAKER}>" not in shared


def test_every_probe_runs_on_real_sentences_and_shares_none(private_run, tmp_path, no_drawing):
    options = {"stimuli": "natural", "probes": ["all"], "steps": "last"}
    options["overrides"] = {"foils": 3}
    report = mechground.make_report(private_run, out=tmp_path / "r", **options)
    [found] = report.results
    for_words = ("conditions", "distance", "lens", "heads", "head_sets", "swap", "content", "qkv")
    wanted = {t.name for name in for_words for t in BUILT_IN[name].tables if not t.asked_by}
    assert wanted | {"reference", "patching", "circuits", "word_circuits"} <= set(found.tables)
    assert set(found.tables["distance"]["distance"]) == {0, 10}
    assert_private(tmp_path / "r")


def test_no_sentence_is_drawn_in_a_figure(private_run, tmp_path, monkeypatch):
    # So small a model has no clear head, and a diagram needs one.
    monkeypatch.setattr("mechground.probes.heads.diagram.grounded", lambda group: True)
    monkeypatch.setattr("mechground.probes.heads.diagram.clear_heads", lambda *_: ["L0H0"])
    options = {"stimuli": "natural", "probes": ["heads"], "steps": "last"}
    [found] = mechground.make_report(private_run, out=tmp_path / "r", **options).results
    assert "…" in list(found.tables["patterns"]["tokens"].iloc[0])  # the diagram's labels
    assert (tmp_path / "r/figures/head_effects.svg").is_file()
    assert (tmp_path / "r/figures/mechanism.svg").is_file()
    assert SECRET not in shared_text(tmp_path / "r")


def test_a_runs_own_report_has_natural_gain_at_every_step(private_run, tmp_path, no_drawing, visit):
    run = shutil.copytree(private_run, tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["data"]["notes"] = [
        f"{SECRET} speaks often.",
        "3 transcripts give no age and are left out.",
    ]
    (run / "run.json").write_text(json.dumps(manifest))
    report = mechground.make_report(run, probes=["natural"])
    assert not BUILT_IN["natural"].on_request
    first, *_, last = (checkpoint["natural"] for checkpoint in report.summary["checkpoints"])
    table = report.results[0].table("natural", last=True).query("is_test_word")
    assert (last["items"], last["words"]) == (len(table), table["word"].nunique())
    assert abs(first["gain"]) < 0.1 < last["gain_ci"][0] < last["gain"]
    assert last["gain"] == pytest.approx(mean_gain(table))
    assert "3 transcripts give no age" in " ".join(report.summary["notes"])
    assert_private(run / "report")
    with visit(report.page) as page:
        unfold(page, ".sentences")
        assert SECRET in page.wait_for_selector(".sentences tbody tr").text_content()


# A study, on planted tables.


def planted_group(control, bits):
    """Words 0 to 11 are nouns and test words, and the rest verbs. Gain is `bits` for each class."""
    members = []
    for seed in range(3):
        group = results(words=24)
        place = {word: n for n, word in enumerate(group.stimuli.words)}
        is_noun = lambda t, place=place: t["word"].map(place) < 12  # noqa: E731
        columns = {"is_test_word": is_noun, "distance": 17}
        columns["class"] = lambda t: np.where(t["is_test_word"], "noun", "verb")
        plant(group, "natural", seed=seed, **columns, gain=lambda t: t["class"].map(bits))
        gain(group, 5.0, seed=seed)
        padded = lambda t: 5 - t["distance"] / 10  # noqa: E731
        plant(group, "distance", {"distance": [0, 20]}, seed=seed, gain=padded)
        tables = {name: table.assign(seed=seed) for name, table in group.first.tables.items()}
        members.append(replace(group.first, tables=tables))
    return Group(members, group.views, control, Design({"control": control}))


def test_a_study_gives_the_templates_lead_and_the_excess_over_the_shuffle():
    real = planted_group("none", {"noun": 2.0, "verb": 0.5})
    shuffled = planted_group("shuffle-within", {"noun": 0.5, "verb": 0.5})
    for member in shuffled.members[:1]:  # This run lacks one word.
        member.tables["natural"] = member.tables["natural"][3:]
    part = StudyPart(keys={"none": {}, "shuffle-within": {}})
    VIEW.across.part(part, [real, shuffled])
    keys = part.keys["none"]["natural"]
    assert keys["same_words"]["difference"] == pytest.approx(3, abs=0.03)
    # The three frames put the word 6, 7 and 6 tokens after its referent.
    assert keys["same_distance"]["templates"] == pytest.approx(5 - (17 - 19 / 3) / 10, abs=0.03)
    assert list(keys["distances"]) == ["13–24"]
    nouns, verbs = (keys["over_shuffle"][name] for name in ("noun", "verb"))
    assert (nouns["outcome"], nouns["words"], nouns["items"]) == ("effect", 11, 33)
    assert nouns["excess"] == pytest.approx(1.5, abs=0.03)
    assert verbs["outcome"] == "no_effect"
    less = keys["minus_nouns"]["verb"]
    assert (less["difference"], less["outcome"]) == (pytest.approx(-1.5, abs=0.05), "effect")
    assert part.keys["shuffle-within"]["natural"]["over_shuffle"] is None
