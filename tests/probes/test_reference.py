"""The reference tests, on planted models whose way of reading is known."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from agreement import check_agreement
from helpers import plain_model
from PIL import Image
from prose_models import save_prose_model, text_bits
from tiny_models import save_tiny
from tiny_vlms import plain_bits, save_vlm, write_scenes

import mechground
from mechground import MechgroundError, ProbeSettings, load_stimuli, probes
from mechground.probes.catalogue import select_probes
from mechground.report.group import Group
from mechground.report.view import judgements_of
from mechground.stats.judgement import Outcome
from mechground.stimuli.album import Album
from mechground.stimuli.forms.chat import ChatStimuli
from mechground.stimuli.reference_frames import TESTS, built_in_frames
from mechground.vision.collages import open_source

pytestmark = pytest.mark.usefixtures("no_drawing")

WORDS = ["dog", "cat", "hat", "cup", "ball", "spoon"]
NEUTRAL = dict(zip(WORDS, ["Qa", "Qb", "Qc", "Qd", "Qe", "Qf"], strict=True))


def described(referents):
    rows = [
        (word, f"{who} sees the {referent}.", f"Look at the {word}", referent)
        for word, referent in referents.items()
        for who in ("Kim", "The boy", "Everyone")
    ]
    return pd.DataFrame(rows, columns=["word", "environment", "utterance", "referent"])


STIMULI = described({word: f"{sign} thing" for word, sign in NEUTRAL.items()})


@pytest.mark.parametrize(
    ("kind", "tests"), [("prose", 4), ("transcripts", 1), ("captions", 1), ("chat", 1)]
)
def test_each_test_has_six_frames_or_more_and_the_same_words_in_both_orders(kind, tests):
    frames = built_in_frames(kind)
    counts = Counter(frame.test for frame in frames)
    assert (len(counts), min(counts.values()) >= 6) == (tests, True)
    for frame in (f for f in frames if f.test in TESTS and kind != "chat"):
        first, second = (sorted(re.findall(r"\w+", text.lower())) for text in frame[1:3])
        assert first == second, frame


def mentioned(text):
    return [word for sign in re.findall(r"Q[a-f]", text) for word in WORDS if NEUTRAL[word] == sign]


def meant(text):
    """What the frames themselves say is meant, or else all that is mentioned."""
    for frame in (frame for frame in built_in_frames("prose") if frame.test in TESTS):
        for scene in (frame.environment, frame.reordered):
            pattern = (
                re.escape(scene).replace(r"\{referent\}", "(.*?)").replace(r"\{other\}", "Q. thing")
            )
            if found := re.match(pattern, text):
                return mentioned(found[1])
    return mentioned(text)


READERS = {
    "deaf": (lambda text: [], "none", 0),
    "bag of words": (mentioned, "association", 0),
    "latest": (lambda text: mentioned(text)[-1:], "association", 0),
    "earliest": (lambda text: mentioned(text)[:1], "association", 0),
    "reader": (meant, "reference", 3),
}


def plant(monkeypatch, subject, raised):
    """The words that `raised` gives for a prompt's text are 3 bits likelier than the others."""

    def bits(_, prompts, targets, change=None):
        texts = subject.tokenizer.batch_decode(list(map(list, prompts)))
        return np.array(
            [
                [10.0 - 3 * (subject.tokenizer.decode([n]).strip() in favoured) for n in row]
                for favoured, row in zip(map(raised, texts), targets.tolist(), strict=True)
            ]
        )

    monkeypatch.setattr("mechground.models.engine.scoring.batch_bits", bits)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    known = [" " + " ".join(WORDS), *(" ".join(frame[1:4]) for frame in built_in_frames("prose"))]
    return save_prose_model(tmp_path_factory.mktemp("prose"), known=known)


@pytest.fixture(scope="module")
def subject(folder):
    return mechground.load_subject(folder, device="cpu")


def report(subject, out, stimuli=STIMULI, **options):
    return mechground.make_report(
        subject, stimuli=stimuli, probes=["reference"], out=out, **options
    )


@pytest.mark.parametrize("name", READERS)
def test_only_a_model_that_reads_the_scene_passes(subject, monkeypatch, tmp_path, name):
    raised, verdict, bits = READERS[name]
    plant(monkeypatch, subject, raised)
    written = report(subject, tmp_path)
    found = written.summary["checkpoints"][0]["reference"]
    gains = {test: keys["gain"] for test, keys in found["tests"].items()}
    assert gains == pytest.approx(
        dict.fromkeys(["binding", "negation", "new_word"], bits), abs=1e-9
    )
    assert found["tests"]["binding"]["accuracy"] == (1 if bits else 0.5)
    assert (
        found["controls"]["scrambled"]["gain"]
        == found["controls"]["aside"]["gain"]
        == 3 * (name != "deaf")
    )
    assert found["verdict"] == verdict
    group = Group(written.results, select_probes(None).views)
    judged = judgements_of(group)["reference"]
    assert judged["gain"].is_effect == (verdict != "none")
    assert judged["binding"].outcome is (Outcome.EFFECT if bits else Outcome.NO_EFFECT)


@pytest.mark.parametrize(("reads", "bits"), [(False, 0), (True, 3)])
def test_binding_with_env_tokens(monkeypatch, tmp_path, reads, bits):
    stimuli = load_stimuli("playroom")
    tokens = {t for c in stimuli.contexts for t in (*c.prompt(), f"{c.word}:<LAN>", "<MOT>")}
    subject = mechground.load_subject(
        save_tiny(tmp_path, words=["<pad>", "<unk>", "<eos>", *sorted(tokens)])
    )

    def raised(text):
        *scenes, speech = re.findall(r"(<[CM]..>)((?: \S+:<...>)*)", text)
        heard = [words for speaker, words in scenes if speaker == speech[0] or not reads]
        return " ".join(heard[-1:]).replace("<ENV>", "<LAN>").split()

    plant(monkeypatch, subject, raised)
    table = probes.reference_tests(subject, stimuli).groupby("test")
    assert table["gain"].mean().to_dict() == {"binding": bits, "scrambled": 3}
    assert table["order_effect"].mean()["binding"] == bits - 3


def test_an_item_is_the_mean_of_its_orders_in_plain_transformers(folder, subject):
    stimuli, model = load_stimuli(STIMULI, kind="prose"), plain_model(folder)
    row = probes.reference_tests(subject, stimuli, ProbeSettings(reference_prompts=6)).iloc[0]
    rival = stimuli.for_test("binding", 6, 0).contexts[0].rival
    frame, things = (
        built_in_frames("prose")[row["context"]],
        [f"{NEUTRAL[w]} thing" for w in (row["word"], rival)],
    )

    def bits(scene, referent, other):
        prompt = (
            f"{scene.format(referent=referent, other=other)} {frame.utterance.split(' {word}')[0]}"
        )
        return text_bits(model, subject.tokenizer, prompt, f" {row['word']}")[0].item()

    gains = [bits(scene, *things[::-1]) - bits(scene, *things) for scene in frame[1:3]]
    assert (row["test"], row["gain"]) == ("binding", pytest.approx(np.mean(gains), abs=1e-3))


def test_another_language_is_told_so_and_may_bring_frames(subject, monkeypatch, tmp_path):
    plant(monkeypatch, subject, mentioned)
    rows = [
        (w, f"Ana ve la {sign} cosa.", f"Mira la {w}", f"{sign} cosa")
        for w, sign in NEUTRAL.items()
    ]
    spanish = pd.DataFrame(rows, columns=STIMULI.columns)
    summary = report(subject, tmp_path / "out", spanish).summary
    found = summary["checkpoints"][0]["reference"]
    assert (found["verdict"], found["tests"], list(found["controls"])) == (
        "unclear",
        {},
        ["scrambled"],
    )
    assert "--reference-frames" in " ".join(summary["notes"])
    lines = [
        f"Binding;{a} tiene {{Referent}}. {b} tiene {{other}}.;{b} tiene {{other}}. {a} tiene "
        f"{{referent}}.;{a}: tengo {{word}}"
        for a, b in (("Ana", "Luis"), ("Eva", "Juan"), ("Pablo", "Sara"))
    ]
    (file := tmp_path / "f.csv").write_text(
        "\n".join(["test;environment;reordered;utterance", *lines])
    )
    summary = report(subject, tmp_path / "out", spanish, reference_frames=file).summary
    assert summary["checkpoints"][0]["reference"]["verdict"] == "association"
    file.write_text(
        file.read_text().replace(
            ";Luis tiene {other}. Ana tiene {referent}.", ";{referent} {other}"
        )
    )
    with pytest.raises(MechgroundError, match=r"line 2: `reordered` must have .other. and then"):
        report(subject, tmp_path / "out", spanish, reference_frames=file)


def test_a_test_serves_as_the_stimuli_of_every_probe(run_copy):
    options = {"stimuli": "binding", "probes": ["head_sets", "reference"], "steps": "last"}
    written = mechground.make_report(run_copy, **options)
    assert check_agreement(written)
    [found] = written.summary["checkpoints"]
    assert (written.summary["stimuli"], bool(found["head_sets"])) == ("binding", True)
    assert found["reference"]["controls"]["plain"]["gain"] > 1 > abs(found["gain"])
    assert "Does the word depend on the scene?" in str(written)


def test_place_exchanges_two_objects_and_asks_about_each_side(tmp_path):
    model, processor = save_vlm(tmp_path / "model", "idefics3")
    write_scenes(tmp_path)
    for name, colour in {"dog": "red", "cat": "blue"}.items():
        Image.new("RGB", (20, 20), colour).save(tmp_path / f"images/{name}.png")
    rows = [f"{word},{word}.png,What is it?,I see the {word},2 2 8 8" for word in ("dog", "cat")]
    (tmp_path / "s.csv").write_text("\n".join(["word,image,question,utterance,box", *rows]))
    stimuli = ChatStimuli.load(tmp_path / "s.csv", None, Album(tmp_path / "images"), 40, 0)
    subject = mechground.load_subject(tmp_path / "model", device="cpu")
    row = probes.reference_tests(subject, stimuli, ProbeSettings(reference_prompts=2)).iloc[0]
    left, right = map(open_source, stimuli.for_test("place", 2, 0).pictures.files[:2])
    assert [left.getpixel((x, 256)) for x in (128, 384)] == [(255, 0, 0), (0, 0, 255)]
    frame = built_in_frames("chat")[row["context"]]

    def bits(image, question, answer):
        return float(
            plain_bits(model, processor, image, question, answer.split(" {word}")[0], "dog", False)[
                0
            ]
        )

    on_left, on_right = (
        (frame.environment, frame.utterance),
        (frame.reordered, frame.reordered_utterance),
    )
    gains = (
        bits(right, *on_left) - bits(left, *on_left),
        bits(left, *on_right) - bits(right, *on_right),
    )
    assert (row["word"], row["gain"]) == ("dog", pytest.approx(np.mean(gains), abs=1e-3))


def test_definitions_are_taken_as_they_are_unless_they_hold_their_word(tmp_path, caplog):
    lines = [
        "Word\tDefinition (from a dictionary)\tanimal",
        'dog\t"a pet; it barks"\t1',
        "bat\ta bat for games",
        "bat\tflying mammal",
        "mouse1\tsmall rodent.",
        "mouse2\ta device",
        "cup\tone of the cups",
        "\t\t177",
    ]
    (tmp_path / "d.tsv").write_text("\n".join(lines))
    mechground.make_stimuli(tmp_path / "s.csv", definitions=tmp_path / "d.tsv")
    table = pd.read_csv(tmp_path / "s.csv")
    referents = {"dog": "pet; it barks", "bat": "flying mammal", "mouse": "small rodent"}
    assert dict(zip(table["word"], table["referent"], strict=True)) == referents
    assert len(load_stimuli(tmp_path / "s.csv", kind="prose").contexts) == 30
    assert "hold their own word: cup" in caplog.text
