"""Chats with and without pictures are scored on the tokens that plain transformers gives."""

import math
from datetime import date, datetime

import pytest
import torch
import transformers as hf
from helpers import plain_model
from PIL import Image
from prose_models import ROWS, save_prose_model, write_stimuli
from tiny_vlms import tiny_vlm, write_scenes

import mechground
from mechground import MechgroundError, load_stimuli, load_subject, probes
from mechground.stimuli.album import Album
from mechground.stimuli.forms.chat import ChatStimuli

pytestmark = pytest.mark.filterwarnings("ignore::mechground.ProbeWarning")

_CONTENT = (
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{{ part.text or '<image>' }}{% endfor %}{% endif %}"
)


def template(start="", answer="Assistant: ", prompt="Assistant:"):
    opening = "{{ 'User: ' if turn.role == 'user' else '" + answer + "' }}"
    turns = "{% for turn in messages %}" + opening + _CONTENT + "|{% endfor %}"
    return start + turns + "{% if add_generation_prompt %}" + prompt + "{% endif %}"


TEMPLATES = {
    "no BOS": template(),
    "its own BOS": template("{{ bos_token }}"),
    "no space before the answer": template(answer="[answer]", prompt="[answer]"),
    "reasoning": template(answer="<think></think>\n", prompt="<think>\n"),
    "a switch": template("{{ '/think' if enable_thinking is not false else '/no_think' }}"),
    "a date": template("\n{% set today = strftime_now('%d %b %Y') %}{{ today }} {{ today[:2] }}"),
}


def set_clock(monkeypatch, *day):
    clock = type("Clock", (datetime,), {"now": staticmethod(lambda: datetime(*day))})
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)


def with_template(folder, text):
    """Save a model whose tokenizer adds a BOS by itself."""
    tokenizer = hf.AutoTokenizer.from_pretrained(save_prose_model(folder, template="<eos> $A"))
    tokenizer.chat_template = text
    tokenizer.save_pretrained(folder)
    return tokenizer


@torch.no_grad()
def assert_scored_as_in_transformers(subject, stimuli, model, renderer, turns, monkeypatch):
    """`turns` are the first row's, and end in its word."""
    set_clock(monkeypatch, 2024, 7, 26)
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = renderer.apply_chat_template(
        turns, continue_final_message=True, enable_thinking=False, **options
    )
    set_clock(monkeypatch, 2031, 2, 3)
    ids, match = inputs["input_ids"][0], stimuli.render(subject)[0].match
    assert [3 if token < 0 else token for token in (*match.prompt, *match.target)] == ids.tolist()
    log_probs = model(**inputs).logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
    expected = -log_probs[-len(match.target) :].sum().item() / math.log(2)
    assert probes.grounding_gain(subject, stimuli)["match"][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("answer", ["She says: I see the {}", "{}"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_text_chat(tmp_path, monkeypatch, name, answer):
    tokenizer = with_template(tmp_path, TEMPLATES[name])
    rows = [f"{w},{scene.format(ref)},{answer.format(w)},{ref}" for w, scene, _, ref in ROWS[:2]]
    (tmp_path / "s.csv").write_text("\n".join(["word,environment,utterance,referent", *rows]))
    stimuli = load_stimuli(tmp_path / "s.csv", kind="prose").in_a_chat()
    turns = [
        {"role": "user", "content": "The child looks at the animal that barks."},
        {"role": "assistant", "content": answer.format("dog")},
    ]
    subject, model = load_subject(tmp_path), plain_model(tmp_path)
    assert_scored_as_in_transformers(subject, stimuli, model, tokenizer, turns, monkeypatch)


def picture_chat(folder, text, answer="I can see the dog"):
    model, processor = tiny_vlm("llava")
    processor.chat_template = text
    model.save_pretrained(folder / "model")
    processor.save_pretrained(folder / "model")
    write_scenes(folder)
    row = f"dog,wide.png,tall.png,What do you see?,{answer}"
    (folder / "s.csv").write_text(f"word,image,mismatch,question,utterance\n{row}")
    stimuli = ChatStimuli.load(folder / "s.csv", None, Album(folder / "images"), 1, 0)
    return load_subject(folder / "model"), stimuli, model, processor


@pytest.mark.parametrize("answer", ["I can see the dog", "dog"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_chat_with_a_picture(tmp_path, monkeypatch, name, answer):
    chat = picture_chat(tmp_path, TEMPLATES[name], answer)
    picture = {"type": "image", "image": Image.open(tmp_path / "images/wide.png")}
    turns = [
        {"role": "user", "content": [picture, {"type": "text", "text": "What do you see?"}]},
        {"role": "assistant", "content": [{"type": "text", "text": answer}]},
    ]
    assert_scored_as_in_transformers(*chat, turns, monkeypatch)


def test_the_date_is_in_the_hash_and_in_the_methods(tmp_path, monkeypatch):
    _, pictures, *_ = picture_chat(tmp_path, template())
    text = load_stimuli(write_stimuli(tmp_path / "text.csv"), kind="prose").in_a_chat()
    for stimuli in (text, pictures):
        assert "2024-07-26" in stimuli.foils_used()
        before = stimuli.fingerprint()
        monkeypatch.setattr(type(stimuli), "chat_date", str(date(2025, 1, 1)))
        assert stimuli.fingerprint() != before


def test_a_shown_prompt_does_not_name_the_pictures_file(tmp_path):
    _, stimuli, *_ = picture_chat(tmp_path, template())
    assert stimuli.shown(0).tokens == ["<IMG>", "What do you see?", "I can see the"]


FAULTS = {
    "template failed: Give a system turn": "{{ raise_exception('Give a system turn.') }}",
    "template failed: division by zero": "{{ 1 / 0 }}",
    "template failed: Expected an expression": "{% if %}",
    "opens <think> and never closes it": "{{ messages[0].content }}<think>\n",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_template_of_a_processor_is_refused(tmp_path, message):
    subject, stimuli, *_ = picture_chat(tmp_path, FAULTS[message])
    with pytest.raises(MechgroundError, match=message):
        stimuli.render(subject)


def test_a_faulty_or_absent_template_stops_that_model_alone(tmp_path, no_drawing):
    texts = [*FAULTS.values(), None, template()]
    folders = [tmp_path / f"model{number}" for number in range(len(texts))]
    for folder, text in zip(folders, texts, strict=True):
        with_template(folder, text)
    options = {"stimuli": write_stimuli(tmp_path / "s.csv"), "out": tmp_path / "out", "chat": True}
    report = mechground.make_report(model=folders, probes=["gain"], **options)
    reasons = report.summary["failed"].values()
    for message, reason in zip([*FAULTS, "no chat template"], reasons, strict=True):
        assert message in reason
    assert '"chat_date": "2024-07-26"' in (tmp_path / "out/summary.json").read_text()
    page = report.page.read_bytes()
    with pytest.raises(MechgroundError, match=r"^This model has no chat template"):
        mechground.make_report(model=folders[-2], **options)
    assert report.page.read_bytes() == page
