"""The examples are real prompts with the model's own numbers, and are drawn by the stated rule."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_accessible, drawn, unfold
from PIL import Image
from playwright.sync_api import expect
from prose_models import save_prose_model, text_bits
from tiny_vlms import save_vlm
from transformers import AutoModelForCausalLM, AutoTokenizer

import mechground
from mechground import ProbeSettings, probes
from mechground.models.engine import scoring
from mechground.probes.items import drawing, view
from mechground.probes.items.measure import example_items
from mechground.report.group import Group, select

REFERENTS = {"dog": "one that barks", "cat": "one that purrs", "giraffe": "tall one", "cup": "mug"}
ROWS = pd.DataFrame(
    {"word": word, "referent": referent, "environment": scene.format(referent)}
    | {"utterance": f"I see the {word}.", "condition": condition}
    for condition in ("near", "far")
    for scene in ("The {} is here.", "Look at the {}!", f"The {{}} is {condition}.")
    for word, referent in REFERENTS.items()
)
SETTINGS = ProbeSettings(reference_prompts=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_prose_model(tmp_path_factory.mktemp("model") / "wren", "llama")


def test_the_rule_keeps_the_first_of_each_outcome_in_an_order_that_ignores_it():
    order = np.random.default_rng(3).permutation(40).tolist()
    is_right = [index not in (order[7], order[30]) for index in range(40)]
    assert drawing.drawn(is_right, 3) == [*order[:4], order[7], order[30]]
    assert drawing.drawn([not each for each in is_right], 3)[0] == order[0]


def test_each_row_is_its_prompt_in_plain_transformers_and_costs_few_passes(folder, monkeypatch):
    subject = replace(mechground.load_subject(folder), memory={})
    stimuli = mechground.load_stimuli(ROWS, kind="prose")
    gains = probes.gain_by_condition(subject, stimuli).set_index("item")["gain"]
    reference = probes.reference_tests(subject, stimuli, SETTINGS)
    asked, score = [], scoring.surprisal
    for module in (scoring, mechground.probes.shared.gain):
        monkeypatch.setattr(module, "surprisal", lambda s, q: asked.extend(q) or score(s, q))
    table = example_items(subject, stimuli, SETTINGS)
    of_gain = select(table, test="gain")
    assert 0 < len(asked) <= len(of_gain)  # Neither gain nor a test is scored again.

    model, tokenizer = (
        cls.from_pretrained(folder) for cls in (AutoModelForCausalLM, AutoTokenizer)
    )
    table["prompt"] = table["pieces"].map("".join)
    for row in table.itertuples():
        bits = [text_bits(model, tokenizer, row.prompt, f" {word}")[0].item() for word in row.words]
        assert row.surprisals == pytest.approx(bits, abs=1e-3)
        top = model(torch.tensor([tokenizer.encode(row.prompt)])).logits[0, -1].softmax(-1).topk(4)
        assert row.likeliest == [tokenizer.decode([token]) for token in top.indices]
        assert row.probabilities == pytest.approx(top.values.tolist(), abs=1e-5)
        marked = {row.pieces[place] for place in row.marked}
        if row.test != "gain":
            [correct] = select(reference, prompt=row.prompt, word=row.word)["correct"].unique()
            assert (row.is_right, marked) == (correct == 1, {REFERENTS[w] for w in row.words})
        else:
            assert row.is_right == (gains[row.item] > 0)
            assert (marked == {REFERENTS[row.word]}) == (row.role == "match")
    assert set(table["test"]) == {"binding", "negation", "new_word", "gain"}
    assert set(of_gain["variant"]) == {"near", "far"}
    counts = select(table, role="scene").groupby(["test", "is_right"]).size()
    assert counts.tolist() == [drawing.EACH] * 6
    scene, exchanged, other = select(table, test="binding", example=0).itertuples()
    assert scene.words[::-1] == exchanged.words == other.words
    assert (scene.pieces[-1], scene.pieces[:-2]) == (exchanged.pieces[-1], other.pieces[:-2])


def test_pairs_have_examples_too(folder):
    pairs = pd.DataFrame([{"clean": "A dog is", "corrupt": "A cat is", "answer": " here"}])
    table = example_items(mechground.load_subject(folder), mechground.load_pairs(pairs))
    assert table["pieces"].tolist() == [["A ", "dog", " is"], ["A ", "cat", " is"]]


def test_each_picture_is_the_one_that_the_model_saw(tmp_path, visit, no_drawing):
    save_vlm(tmp_path / "model", "idefics3")
    colours = {"dog": (255, 0, 0), "cat": (0, 0, 255)}
    for word, colour in colours.items():
        Image.new("RGB", (20, 20), colour).save(tmp_path / f"{word}.png")
    rows = [f"{word},{word}.png,What is it?,I see the {word},2 2 8 8" for word in colours]
    (tmp_path / "s.csv").write_text("\n".join(["word,image,question,utterance,box", *rows]))
    options = {"images": tmp_path, "stimuli": tmp_path / "s.csv", "out": tmp_path / "out"}
    report = mechground.make_report(model=tmp_path / "model", probes=["items"], **options)
    examples = view._all_items(Group(report.results), 1e9)["byStep"][0]
    assert {example["title"] for example in examples} == {"gain", "place"}
    assert "language model: Llama" in report.page.read_text()  # Its size leaves out the encoder.
    for example in examples:
        for prompt in example["prompts"]:
            is_on_right = "right" in "".join(prompt["pieces"])
            picture = Image.open(tmp_path / "out" / prompt["picture"])
            seen = picture.getpixel((150 if is_on_right else 50, 100))
            is_the_words = np.allclose(seen, colours[prompt["words"][0][0]], atol=20)
            assert is_the_words == (prompt["role"] != "One mismatch")
    with visit(report.page) as page:
        expect(page.locator(".example")).to_contain_text("This item was drawn at random. ")


def test_a_run_on_pictures_shows_each_as_one_marked_token(seeing):
    stimuli = seeing().stimuli()
    table = example_items(seeing().subject(), stimuli)
    for row in table.itertuples():
        context = stimuli.contexts[row.item]
        assert (row.pieces, row.marked) == (context.prompt(), [0])
        assert row.picture in ([context.image] if row.role == "match" else context.foil_images)


def test_held_out_sentences_and_likeliest_words_are_private(run_copy, no_drawing):
    options = {"stimuli": "natural", "probes": ["items"], "steps": "last"}
    group = Group(mechground.make_report(run_copy, **options).results)
    data = view._all_items(group, 1e9)
    [public], [private] = data["byStep"].values(), data["private"]["byStep"].values()
    assert {example["title"] for example in public} <= {"binding"}
    assert "gain in “noun”" in {example["title"] for example in private}
    assert not any(prompt["likeliest"] for example in public for prompt in example["prompts"])
    assert all(prompt["likeliest"] for example in private for prompt in example["prompts"])
    assert all(not p["likeliest"] for p in view._first_item(group, 1e9)["byStep"][240]["prompts"])


def test_the_page_shows_one_item_and_filters_the_rest(folder, tmp_path, visit, no_drawing):
    rows = ROWS.assign(environment="<img src=x> " + ROWS["environment"])
    options = {"probes": ["reference", "items"], "overrides": {"reference_prompts": 2}}
    report = mechground.make_report(model=folder, stimuli=rows, out=tmp_path / "out", **options)
    table = report.tables["items"]
    with visit(report.page, width=400) as page:
        drawn(page)
        first = select(table, test="binding", example=0, role=["scene", "other question"])
        expect(page.locator(".example .compared b:first-child")).to_have_text(
            [word for words in first["words"] for word in words]
        )
        expect(page.locator(".example .ground")).to_have_count(2)  # The scene is shown once.
        expect(page.locator(".example")).to_contain_text("★ marks a referent")
        unfold(page, ".items")
        page.select_option("[name=item-test]", "gain in “far”")
        page.select_option("[name=item-outcome]", "wrong")
        wrong = select(table, test="gain", variant="far", role="match", is_right=False)
        expect(page.locator(".items h3")).to_have_text([re.compile(w) for w in wrong["word"]])
        expect(page.locator(".items .prompt").first).to_contain_text("<img src=x>")
        page.reload()
        expect(page.locator(".items .item")).to_have_count(len(wrong))
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert_accessible(page, ".items")
        page.fill("[name=item-search]", "no such word")
        expect(page.locator(".items .item")).to_have_count(0)
