import json
import zipfile

import pytest
from helpers import real_data
from hypothesis import given
from hypothesis import strategies as st

import mechground
from mechground import MechgroundError
from mechground.corpus.captions import read_json_corpus
from mechground.corpus.dataset import open_dataset
from mechground.training.anchored import anchored_windows

ROUNDS = [
    {"question": 0, "answer": 1, "gt_index": 3},
    {"question": 7, "answer": 0},
    {"question": "1"},
]
DIALOGS = {
    "split": "val2018",
    "data": {
        "questions": ["is it sunny", "What's that?"],
        "answers": ["no", "Yes."],
        "dialogs": [
            {"image_id": 5, "caption": "A red ball.", "dialog": ROUNDS},
            {"caption": "lost"},
        ],
    },
}


def test_a_dialog_keeps_its_good_rounds_zipped_or_not(tmp_path):
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        archive.writestr("visdial.json", json.dumps(DIALOGS))
    (tmp_path / "d.json").write_text(json.dumps(DIALOGS, indent=1), "utf-16")
    expected = [
        "<CAP> a:<ENV> red:<ENV> ball:<ENV>",
        "<Q> is:<LAN> it:<LAN> sunny:<LAN>",
        "<A> yes:<LAN>",
        "<Q> what's:<LAN> that:<LAN>",
    ]
    assert list(mechground.show(tmp_path)) == expected * 2
    reasons = [
        skip.reason for skip in mechground.prepare(tmp_path / "d.zip", tmp_path / "out").skipped
    ]
    assert [reason[:17] for reason in reasons] == ["dialog 1, round 2", "dialog 2 needs an"]


def test_the_official_files_with_unanswered_rounds_are_read(tmp_path):
    for name in ("val", "test"):
        prepared = mechground.prepare(
            real_data(f"visdial/visdial_1.0_{name}_first50.json"), tmp_path / name
        )
        assert (prepared.kind, prepared.episodes, prepared.skipped) == ("captions", 50, ())


def test_every_window_starts_at_its_caption_and_no_round_is_lost(tmp_path):
    dataset = open_dataset(
        mechground.prepare(real_data("visdial/visdial_1.0_val_first50.json"), tmp_path / "d").path
    )
    for episode in dataset.split(False)[:10]:
        windows, _ = anchored_windows(dataset, [episode], dataset.images(False)[:1], 64)
        start = list(episode).index(dataset.vocabulary.index("<Q>"))
        assert len(windows) > 1
        assert (windows[:, : start + 1] == episode[: start + 1]).all()
        assert [t for t in windows[:, start:].ravel() if t] == list(episode[start:])


@pytest.mark.slow
def test_captions_train_and_report_with_their_own_speakers_and_frequent_words(tmp_path):
    data = mechground.prepare(real_data("visdial/visdial_1.0_val.json"), tmp_path / "d").path
    run = mechground.train(data, tmp_path / "r", recipe="tiny", overrides={"max_epochs": 0.01})
    assert run.steps[-1] == -(-run.manifest["train_windows"] // 800) < 20
    counts, stimuli = run.counts().set_index("word"), run.stimuli()
    assert counts.loc[stimuli.words, ["env_count", "lan_count"]].min(axis=None) >= 5
    assert [t for t in run.stimuli("contexts").contexts[0].prompt() if ":" not in t] == [
        "<CAP>",
        "<Q>",
    ]
    summary = mechground.make_report(run, steps="last", probes=["gain", "distance", "lens"]).summary
    assert list(summary["checkpoints"][0]["word_gain"]) == stimuli.words
    assert "necklace" in summary["notes"][0]
    with pytest.raises(MechgroundError, match="one scene"):
        mechground.train(data, tmp_path / "s", overrides={"control": "shuffle-within"})


def test_sources_that_do_not_fit_together_are_refused(tmp_path, corpus, shapes):
    (tmp_path / "d.json").write_text(json.dumps(DIALOGS))
    cases = [
        ([corpus, tmp_path / "d.json"], {}, "mix transcripts and captions"),
        (shapes / "captions.json", {}, "--images DIR"),
        (shapes / "instances.json", {}, "report --annotations"),
        (corpus, {"images": shapes}, "not transcripts"),
        (tmp_path / "d.json", {"images": shapes}, "none of the source's images"),
        (shapes, {"images": shapes, "encoder": "pixels", "grid": 3}, r"\[1, 2, 4\]"),
    ]
    for sources, options, message in cases:
        with pytest.raises(MechgroundError, match=message):
            mechground.prepare(sources, tmp_path / "out", **options)


JUNK = st.recursive(
    st.none() | st.integers(-2, 2) | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["image_id", "caption", "dialog", "question", "answer", "id", "file_name"]
            ),
            inner,
        )
    ),
    max_leaves=8,
)


@given(JUNK, JUNK)
def test_a_faulty_record_costs_only_itself(first, second):
    dialog = {"image_id": 5, "caption": "ball", "dialog": [{"question": 0}]}
    dialogs = {
        "data": DIALOGS["data"] | {"dialogs": [first, dialog | {"dialog": [second]}, dialog]}
    }
    captions = {"images": [second], "annotations": [first, {"image_id": 5, "caption": "ball"}]}
    for content in (dialogs, captions):
        *_, last = read_json_corpus("x", json.dumps(content))
        assert last.segments[0].words == ["ball"]
