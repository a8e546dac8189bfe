"""A corpus with no child is scored with its own speakers."""

import json
import shutil

import numpy as np
import pytest
from helpers import plain_bits, plain_model

import mechground
from mechground.series.speakers import common_speakers, prompt_speakers

WORDS = ["ball", "cup", "dog", "hat"]


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ({"CHI e": 1, "MOT e": 50, "CHI l": 1, "MOT l": 99}, ("CHI", "CHI")),
        ({"CHI e": 1, "MOT e": 50, "CHI l": 1, "MOT l": 100}, ("CHI", "MOT")),
        ({"FAT e": 3, "MOT e": 2, "FAT l": 2, "MOT l": 3}, ("FAT", "MOT")),
    ],
)
def test_the_child_speaks_unless_it_has_under_one_segment_in_a_hundred(segments, expected):
    vocabulary = ["<pad>", "<unk>", "<eos>", "<CHI>", "<MOT>", "<FAT>", "a:<ENV>", "a:<LAN>"]
    ids = {"CHI": 3, "MOT": 4, "FAT": 5, "e": 6, "l": 7}
    windows = [
        [ids[name] for name in segment.split()] + [1, 6, 1, 7]  # <unk> is no speaker
        for segment, count in segments.items()
        for _ in range(count)
    ]
    assert prompt_speakers(common_speakers(np.array(windows), vocabulary)) == expected


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("adults"), np.random.default_rng(0)
    with (folder / "corpus.jsonl").open("w") as file:
        for _ in range(20):
            turns = [
                turn
                for word in rng.choice(WORDS, 20)
                for turn in (
                    {"speaker": "robot", "env": f"holds {word}"},
                    {"speaker": "tutor", "lan": f"a {word}"},
                )
            ]
            print(json.dumps({"turns": turns, "synthetic": True}), file=file)
    rows = [f"{word},holds {word},a {word}\n" for word in WORDS]
    (folder / "words.csv").write_text("".join(["word,environment,utterance\n", *rows]))
    mechground.prepare(folder / "corpus.jsonl", folder / "data")
    overrides = {"stimuli": folder / "words.csv", "window": 16, "layers": 1, "steps": 30}
    overrides |= {"checkpoints": [], "min_env_tokens": 1, "probes.distances": [0, 5]}

    def train(out):
        return mechground.train(folder / "data", out, recipe="tiny", overrides=overrides)

    return train(folder / "run"), train


def test_the_report_uses_the_corpus_s_speakers_and_says_so(run, tmp_path, no_drawing):
    out = shutil.copytree(run[0].path, tmp_path / "run")
    summary = mechground.make_report(out, probes=["gain", "distance"], device="cpu").summary
    last = run[0].checkpoint().path
    ids = json.loads((last / "tokenizer.json").read_text())["model"]["vocab"]
    model = plain_model(last)

    def bits(shown, said):
        prompt = f"<ROBOT> holds:<ENV> {shown}:<ENV> <TUTOR> a:<LAN>".split()
        return plain_bits(model, [ids[token] for token in prompt], ids[f"{said}:<LAN>"])

    gain = np.mean([bits(foil, w) - bits(w, w) for w in WORDS for foil in WORDS if foil != w])
    assert summary["checkpoints"][-1]["gain"] == pytest.approx(gain, abs=1e-4)
    assert summary["checkpoints"][-1]["distance"]
    assert "scene to <ROBOT> and the utterance to <TUTOR>" in " ".join(summary["notes"])


def test_stimuli_get_the_runs_speakers_even_if_they_were_loaded_apart_from_it(run):
    subject, file = run[0].subject(device="cpu"), run[0].path.parent / "words.csv"
    fitted, apart = (
        mechground.probes.grounding_gain(subject, stimuli)
        for stimuli in (run[0].stimuli(file), mechground.load_stimuli(file))
    )
    assert apart.equals(fitted)


def test_a_run_with_no_record_is_judged_by_what_it_holds(run, tmp_path):
    def opening(path):
        stimuli = mechground.open_run(path).stimuli(run[0].path.parent / "words.csv")
        return stimuli.contexts[0].prompt()[0], " ".join(stimuli.notes)

    assert opening(shutil.copytree(run[0].checkpoint().path, tmp_path / "lone"))[0] == "<ROBOT>"
    out = shutil.copytree(run[0].path, tmp_path / "run")
    older = {key: value for key, value in run[0].manifest.items() if "speakers" not in key}
    (out / "run.json").write_text(json.dumps(older))
    assert opening(out)[0] == "<ROBOT>"
    (out / "held_out.npy").unlink()
    assert "does not record its speakers" in opening(out)[1]
    assert run[1](out).manifest["speakers"] == ["ROBOT", "TUTOR"]
