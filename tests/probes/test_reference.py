"""The reference tests, on planted models whose way of reading is known."""

import re
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from agreement import check_agreement
from helpers import plain_model
from PIL import Image
from prose_models import save_prose_model, text_bits
from tiny_models import save_tiny
from tiny_vlms import plain_bits, save_vlm, write_scenes

import mechground
from mechground import MechgroundError, ProbeSettings, load_stimuli, probes
from mechground.core.errors import NotApplicable
from mechground.probes.catalogue import select_probes
from mechground.probes.lookup.measure import _patched, _trials
from mechground.probes.reference.sentences import outcome_of
from mechground.probes.reference.verdict import judge_tests
from mechground.report import charts
from mechground.report.group import Group
from mechground.report.view import judgements_of
from mechground.stats.judgement import Outcome
from mechground.stimuli.album import Album
from mechground.stimuli.forms.chat import ChatStimuli
from mechground.stimuli.reference_frames import built_in_frames, read_reference_frames
from mechground.stimuli.reference_questions import crossed
from mechground.stimuli.reference_rows import about_first_things, things_of
from mechground.vision.collages import open_source

pytestmark = pytest.mark.usefixtures("no_drawing")

WORDS = ["dog", "cat", "hat", "cup", "ball", "spoon", "fish", "bed"]
NEUTRAL = dict(zip(WORDS, ["Qa", "Qb", "Qc", "Qd", "Qe", "Qf", "Qg", "Qh"], strict=True))


def described(referents):
    rows = [
        (word, f"{who} sees the {referent}.", f"Look at the {word}", referent)
        for word, referent in referents.items()
        for who in ("Kim", "The boy", "Everyone")
    ]
    return pd.DataFrame(rows, columns=["word", "environment", "utterance", "referent"])


STIMULI = described({word: f"{sign} thing" for word, sign in NEUTRAL.items()})


FRAMES = built_in_frames("prose")
TESTS = ["binding", "negation", "new_word"]
STYLES = ["question", "reported", "restatement", "paraphrase"]
COLUMNS = "item word context test style things prompt rival last_thing surprisal rival_surprisal"


def test_each_prose_test_has_ten_scenes_that_four_styles_share():
    for test in TESTS:
        frames = [frame for frame in FRAMES if frame.test == test]
        assert Counter(frame.style for frame in frames) == dict.fromkeys(STYLES, 10)
        scenes = {(f.number, f.lead, f.roles[0].clause, f.roles[1].clause) for f in frames}
        assert len(scenes) == 10
        assert all(lead for _, lead, *_ in scenes)
        copied = {frame.style for frame in frames if frame.can_be_copied}
        assert "restatement" in copied
        assert not copied & {"question", "paraphrase"}
    for kind in ("transcripts", "captions", "chat", "selection"):
        assert set(Counter(frame.style for frame in built_in_frames(kind)).values()) == {10}


@pytest.mark.parametrize("count", [3, 5, 8, 10])
def test_as_stimuli_each_frame_meets_every_style_however_many_frames_there_are(count):
    things = things_of(load_stimuli("described", kind="prose").contexts, "prose")
    frames = [frame for frame in FRAMES if frame.test == "binding" and frame.number <= count]
    kept = about_first_things(crossed(things, frames, 4 * count, 0))
    assert {question.frame for question in kept} == set(frames) and len(frames) == 4 * count


@pytest.mark.parametrize("seed", range(3))
def test_every_thing_takes_every_role_and_every_role_every_place(seed):
    things = things_of(load_stimuli("described", kind="prose").contexts, "prose")
    binding = [frame for frame in FRAMES if frame.test == "binding"]
    designs = {}
    for q in crossed(things, binding, 40, seed):
        designs.setdefault((q.item, q.frame.style, len(q.placed)), []).append(q)
    assert Counter(size for *_, size in designs) == {1: 40, 2: 160, 4: 40}
    for (*_, size), asked in designs.items():
        assert len(set(map(repr, (q[3:] for q in asked)))) == {1: 4, 2: 8, 4: 16}[size]
        words = [thing.word for thing in asked[0].things]
        assert not any(a != b and a.startswith(b) for a in words for b in words)
        cells = Counter((q.asked, q.answer) for q in asked)
        places = Counter((q.asked, [role for role, _ in q.placed].index(q.asked)) for q in asked)
        assert (len(cells), len(set(cells.values()))) == (max(2, size) ** 2, 1)
        assert (len(places), len(set(places.values()))) == (max(2, size**2), 1)


def mentioned(text):
    return [word for sign in re.findall(r"Q[a-h]", text) for word in WORDS if NEUTRAL[word] == sign]


@cache
def parsed(text):
    """By the frames themselves: each role's word, in the scene's order, and the role asked."""
    for frame in (frame for frame in FRAMES if frame.test in TESTS and text.startswith(frame.lead)):
        asked = [text.endswith(role.utterance.split(" {word}")[0]) for role in frame.roles]
        clauses = (re.escape(r.clause).replace(r"\{referent\}", "(Q.) thing") for r in frame.roles)
        found = {m.start(): (n, m[1]) for n, c in enumerate(clauses) if (m := re.search(c, text))}
        held = {role: mentioned(sign) for _, (role, sign) in sorted(found.items())}
        if any(asked) and asked.index(True) in held:
            return held, asked.index(True)
    return {0: mentioned(text)}, 0


def meant(text):
    held, asked = parsed(text)
    return held[asked]


def not_negated(text):
    return mentioned(re.sub(r"(not|n't|never) \w+ the Q.", "", text))


def copied(text):
    """The things that follow the longest match of the prompt's last words."""
    words, lengths = text.lower().split(), {}
    for found in re.finditer(r"Q[a-h]", text):
        before = text[: found.start()].lower().split()
        lengths[found[0]] = max(n for n in range(9) if not n or before[-n:] == words[-n:])
    return mentioned(" ".join(s for s, n in lengths.items() if n == max(lengths.values())))


READERS = {
    "deaf": (lambda text: [], "none", ""),
    "bag of words": (mentioned, "association", ""),
    "last thing": (lambda text: mentioned(text)[-1:], "association", "mentioned last 100%"),
    "same role": (lambda text: min(parsed(text)[0].items())[1], "association", "same role 100%"),
    "shuns not": (not_negated, "association", "takes the affirmed thing 100%"),
    "copies n-grams": (copied, "unclear", ""),
    "reads when asked": (
        lambda text: meant(text) if re.search(r"\? \w", text) else mentioned(text),
        "partial",
        "only when it is asked directly",
    ),
    "reader": (meant, "reference", "So it picks out the referent."),
}


def plant(monkeypatch, subject, raised, patched=None):
    """The words that `raised` gives for a prompt's text are 3 bits likelier than the others.

    Under a patch, `patched` gives them, from the two texts and the layer.
    """
    decode = cache(lambda ids: subject.tokenizer.decode(list(ids)))

    def favoured(prompt, edits):
        if edits:
            return patched(decode(prompt), decode(edits[0].source), edits[0].at[0].layer)
        return raised(decode(prompt))

    def bits(_, prompts, targets, edits=()):
        words = map(favoured, prompts, edits or [()] * len(prompts))
        rows = zip(words, targets.tolist(), strict=True)
        return np.array([[10.0 - 3 * (decode((n,)).strip() in w) for n in row] for w, row in rows])

    monkeypatch.setattr("mechground.models.engine.scoring.batch_bits", bits)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    texts = (f"{f.lead} {role.clause} {role.utterance}" for f in FRAMES for role in f.roles)
    return save_prose_model(tmp_path_factory.mktemp("prose"), known=[" " + " ".join(WORDS), *texts])


@pytest.fixture(scope="module")
def subject(folder):
    return mechground.load_subject(folder, device="cpu")


def report(subject, out, stimuli=STIMULI, probes=("reference",), **options):
    few = {"reference_prompts": 12}
    return mechground.make_report(
        subject, stimuli=stimuli, probes=probes, out=out, overrides=few, **options
    )


@pytest.mark.parametrize("name", READERS)
def test_only_a_model_that_reads_the_scene_passes(subject, monkeypatch, tmp_path, name):
    raised, expected, phrase = READERS[name]
    plant(monkeypatch, subject, raised)
    written = report(subject, tmp_path)
    found = written.summary["checkpoints"][0]["reference"]
    page = (tmp_path / "index.html").read_text()
    assert (found["verdict"], phrase in page) == (expected, True)
    assert ("So it picks out the referent." in page) == (name == "reader")
    assert ("Yes: it passes the tests binding, negation" in page) == (name == "reader")
    assert list(written.tables["reference"])[:13] == [*COLUMNS.split(), "gain", "correct"]
    assert list(found["tests"]) == TESTS
    binding = found["tests"]["binding"]
    if name == "copies n-grams":
        assert [binding["styles"][style]["choice"] for style in STYLES] == [0.5, 0.5, 1, 0.5]
    elif name != "reads when asked":
        for keys in found["tests"].values():
            right = (3, 1) if name == "reader" else (0, 0.5)
            assert (keys["gain"], keys["choice"]) == pytest.approx(right, abs=1e-9)
        assert binding["last_mentioned"] == (1 if name == "last thing" else 0.5)
        choices = {things: keys["choice"] for things, keys in binding["things"].items()}
        chance = {"1": 0.5 if name == "deaf" else 1, "2": 0.5, "4": 0.25}
        assert choices == (dict.fromkeys("124", 1) if name == "reader" else chance)
        judged = judgements_of(Group(written.results, select_probes(None).views))["reference"]
        assert judged["binding"].outcome is (
            Outcome.EFFECT if name == "reader" else Outcome.TOO_SMALL
        )
    controls = {control: keys["gain"] for control, keys in found["controls"].items()}
    assert controls == dict.fromkeys(["scrambled", "aside"], 3 * (name != "deaf"))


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
    table = probes.reference_tests(subject, stimuli).groupby(["test", "things"])
    expected = {("binding", 1): 3, ("binding", 2): bits, ("scrambled", 1): 3}
    assert table["gain"].mean().to_dict() == expected


def test_each_row_is_its_own_prompt_in_plain_transformers(folder, subject, monkeypatch):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    monkeypatch.setattr(subject.tokenizer, "chat_template", template)
    stimuli, model = load_stimuli(STIMULI, kind="prose"), plain_model(folder)
    table = probes.reference_tests(subject, stimuli, ProbeSettings(reference_prompts=2))
    chat = table[table["style"] == "chat"]
    assert len(chat) == 3 * 2 * 8
    assert re.fullmatch(r"user: It .* have\?\nassistant: She has the", chat["prompt"].iloc[0])
    for row in table.groupby(["test", "style", "things"]).tail(1).itertuples():
        own, rival = (
            text_bits(model, subject.tokenizer, row.prompt, f" {word}")[0].item()
            for word in (row.word, row.rival)
        )
        assert (row.surprisal, row.rival_surprisal) == pytest.approx((own, rival), abs=1e-3)
        assert row.correct == (own < rival)
        assert row.last_thing == mentioned(row.prompt)[-1]
        assert row.things == 4 or row.gain == pytest.approx(rival - own, abs=1e-3)


def test_an_article_before_the_word_does_not_give_the_answer_away(subject, monkeypatch, tmp_path):
    rows = [
        f"mine,{n},{who} has the {{referent}}.,{who} says that it is a {{word}}."
        for n, pair in enumerate(["Al Jo", "Ed Vi", "Cy Di"])
        for who in pair.split()
    ]
    (file := tmp_path / "f.csv").write_text("\n".join(["test,frame,clause,utterance", *rows]))
    things = things_of(load_stimuli(described({"egg": "Qa", "dog": "Qb"})).contexts, "prose")
    questions = crossed(things, read_reference_frames(file), 1, 0)
    encoded = load_stimuli(STIMULI, kind="prose").encoded(subject, questions)
    for question, each in zip(questions, encoded, strict=True):
        endings = [subject.tokenizer.decode(list(p)).split()[-1] for p, _ in each.examples]
        assert endings == [{"egg": "an", "dog": "a"}[thing.word] for thing in question.things]


def test_another_language_is_told_so_and_may_bring_frames(subject, monkeypatch, tmp_path):
    plant(monkeypatch, subject, mentioned)
    rows = [
        (w, f"Ana ve la {sign} cosa.", f"Mira la {w}", f"{sign} cosa")
        for w, sign in NEUTRAL.items()
    ]
    spanish = pd.DataFrame(rows, columns=STIMULI.columns)
    summary = report(subject, tmp_path / "out", spanish).summary
    found = summary["checkpoints"][0]["reference"]
    assert (found["verdict"], found["tests"]) == ("unclear", {})
    assert "--reference-frames" in " ".join(summary["notes"])
    lines = [
        f"De Quien;{frame};{who} tiene {{Referent}}.;{who}: tengo {{word}}"
        for frame, pair in zip("abc", ["Ana Luis", "Eva Juan", "Pablo Sara"], strict=True)
        for who in pair.split()
    ]
    for kept, expected in ((4, "unclear"), (6, "association")):  # Two frames are too few.
        text = "\n".join(["test;frame;clause;utterance", *lines[:kept]])
        (file := tmp_path / "f.csv").write_text(text)
        summary = report(subject, tmp_path / "out", spanish, reference_frames=file).summary
        found = summary["checkpoints"][0]["reference"]
        assert (found["verdict"], list(found["tests"])) == (expected, ["de_quien"])


HEADER, ANN = "test,frame,clause,utterance\n", "binding,1,Ann has {referent}.,Ann: my {word}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("test,environment,reordered,utterance\nbinding,a,b,c", "(?s)no longer read.*test,frame,"),
        (HEADER + ANN, "line 2: a frame needs 2 to 8 rows"),
        (HEADER + ANN + "binding,1,Bob has it.,Bob: my {word}", "line 3: `clause` must have"),
        (HEADER + ANN + "binding,1,Bob has {referent}.,Ann: my {word}", "the same utterance"),
        (HEADER + "place,1,top,Up is the {word}", "must be left or right"),
        (HEADER + ANN.replace("binding", "Scrambled"), "another name"),
    ],
)
def test_faulty_frames_are_refused(tmp_path, text, message):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(MechgroundError, match=message):
        read_reference_frames(tmp_path / "f.csv")


def test_items_of_several_seeds_are_not_passed_off_as_more_items():
    index = pd.MultiIndex.from_product(
        [range(3), WORDS, range(5)], names=["seed", "word", "context"]
    )
    noise = np.random.default_rng(0).normal(0, 0.01, len(index))
    rows = pd.DataFrame({"choice": 0.5 + noise, "gain": noise}, index).reset_index()
    rows = rows.assign(item=rows.index % 40, test="binding", style="question", things=2)
    tests = judge_tests(rows.assign(last_mentioned=0.5, first_role=0.5, same_word=0.0))
    assert "on 120 items, counted over 3 seeds," in outcome_of("binding", tests["binding"])


def test_a_choice_near_chance_is_drawn_near_chance():
    data = pd.DataFrame({"series": ["a"], "mean": 50.5, "low": 50.1, "high": 50.9})
    [bar, *_] = charts.intervals(data, "series", None, "Right choices", baseline=50)["layer"]
    low, high = bar["encoding"]["x"]["scale"]["domain"]
    assert low <= 50 and high >= 75


def test_a_frames_rows_belong_together_however_an_accent_is_saved(tmp_path):
    rows = ["dueño,1,Ana: {referent},Ana: {word}", "duen\u0303o,1,Eva: {referent},Eva: {word}"]
    (tmp_path / "f.csv").write_text(HEADER + "\n".join(rows), encoding="utf-8")
    [frame] = read_reference_frames(tmp_path / "f.csv")
    assert (frame.test, len(frame.roles)) == ("dueño", 2)


@pytest.mark.parametrize("way", ["by_place", "by_name"])
def test_lookup_finds_how_a_planted_model_goes(subject, monkeypatch, tmp_path, way):
    def patched(text, source, layer):
        (held, asked), (others, other_asked) = parsed(text), parsed(source)
        if layer == 0:
            return held[asked]
        place = list(others).index(other_asked)
        return list(held.values())[place] if way == "by_place" else held[other_asked]

    plant(monkeypatch, subject, meant, patched)
    written = report(subject, tmp_path, probes=["reference", "lookup"])
    nothing = dict.fromkeys(["unchanged", "by_place", "by_name", "thing", "absent_thing"], 0)
    assert written.summary["checkpoints"][0]["lookup"][:2] == [
        nothing | {"layer": 0, "unchanged": 1, "items": 24},
        nothing | {"layer": 1, way: 1, "items": 24},
    ]
    assert check_agreement(written)


def test_lookup_tells_a_thing_from_a_pointer_and_needs_a_model_that_chooses(subject, monkeypatch):
    stimuli, few = load_stimuli(STIMULI, kind="prose"), ProbeSettings(reference_prompts=4)
    plant(monkeypatch, subject, meant, lambda text, source, layer: meant(source))
    table = probes.referent_lookup(subject, stimuli, few)
    assert table[["thing", "absent_thing"]].mean().tolist() == [1, 1]
    plant(monkeypatch, subject, mentioned)
    with pytest.raises(NotApplicable, match="right 25% of the time"):
        probes.referent_lookup(subject, stimuli, few)


def test_the_patch_of_lookup_equals_that_in_plain_transformers(folder, subject):
    stimuli, model = load_stimuli(STIMULI, kind="prose"), plain_model(folder)
    asked = [q for q in stimuli.questions("binding", 4, 0) if len(q.placed) == 4]
    original, source = stimuli.encoded(subject, next(_trials(asked, 0))[:2])
    prompt, other = (torch.tensor([each.examples[0][0]]) for each in (original, source))
    stream = model(other, output_hidden_states=True).hidden_states[1][:, -1:]

    def patch(_, inputs):
        return torch.cat([inputs[0][:, :-1], stream], 1), *inputs[1:]

    [blocks] = (m for m in model.modules() if isinstance(m, torch.nn.ModuleList))
    blocks[1].register_forward_pre_hook(patch)
    log_probs = model(prompt).logits[0, -1].log_softmax(-1).detach()
    expected = [-log_probs[token].item() / np.log(2) for _, (token,) in original.examples]
    assert _patched(subject, [(original, source)])[0, 1] == pytest.approx(expected, abs=1e-3)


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
    table = probes.reference_tests(subject, stimuli, ProbeSettings(reference_prompts=2))
    named = stimuli.for_test("place", 2, 0)
    pictures = dict(zip(named.pictures.names, map(open_source, named.pictures.files), strict=True))
    left_and_right = [pictures["dog beside cat"].getpixel((x, 256)) for x in (128, 384)]
    assert left_and_right == [(255, 0, 0), (0, 0, 255)]
    for row in named.contexts:
        side = int("right" in row.prose.environment)
        assert named.pictures.names[row.image].split()[2 * side] == row.word
        assert row.boxes[0][0] == side / 2
    assert len(table) == 2 * 2 * 4
    for row in table.head(4).itertuples():
        name, question, answer = re.fullmatch(r"\[(.*)\] (.*\?) (.*)", row.prompt).groups()
        assert name.split()[2 * ("right" in question)] == row.word
        bits = plain_bits(model, processor, pictures[name], question, answer, row.word, False)[0]
        assert row.surprisal == pytest.approx(bits.item(), abs=1e-3)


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
