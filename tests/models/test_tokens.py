"""The right surprisal is that of plain transformers on the whole text, prompt and answer joined."""

import math

import pandas as pd
import pytest
import torch
from helpers import CASES, missing, plain_model
from prose_models import save_prose_model
from transformers import AutoTokenizer

import mechground
from mechground import load_pairs, load_stimuli, load_subject
from mechground.models.tokenising import tokenise
from mechground.probes import grounding_gain

pytestmark = pytest.mark.filterwarnings("ignore::mechground.ProbeWarning")


@pytest.fixture(scope="module")
def pieces():
    try:
        return AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
    except OSError as error:
        missing(str(error))


def rows(name):
    return pd.read_csv(CASES / name, dtype=str).to_dict("records")


@torch.no_grad()
def last_tokens_bits(model, ids, count):
    log_probs = model(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)
    return -sum(
        log_probs[n - 1, ids[n]].item() for n in range(-count + len(ids), len(ids))
    ) / math.log(2)


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        *((row["clean"], row["answer"]) for row in rows("prefix_space_pairs.csv")),
        *((row["clean"], row["answer"]) for row in rows("merged_join_pairs.csv")),
        ("The war lasted from 1352 to 13", "53"),
    ],
)
def test_sentencepiece_invents_no_space_before_an_answer(pieces, prompt, answer):
    ids, _, (target,) = tokenise(pieces, prompt, [answer])
    assert "".join(pieces.convert_ids_to_tokens(list(target))) == answer
    assert pieces.decode([*ids, *target]) == pieces.decode(pieces.encode(prompt + answer)[:-1])
    assert ids[0] == pieces.bos_token_id != ids[1]


def test_a_space_that_ends_the_prompt_belongs_to_the_answer():
    try:
        subject = load_subject("distilbert/distilgpt2", device="cpu")
    except mechground.MechgroundError as error:
        missing(str(error))
    first = grounding_gain(subject, load_pairs(CASES / "trailing_space.csv")).iloc[0]
    assert (first["match"], first["gain"]) == pytest.approx((5.48, 0.66), abs=0.006)
    row = rows("trailing_space.csv")[0]
    assert subject.surprisal_bits([row["clean"]], [row["answer"]]) == pytest.approx(
        [first["match"]], abs=1e-3
    )


def test_prose_and_pairs_both_get_the_tokenizers_bos_once(tmp_path):
    subject = load_subject(save_prose_model(tmp_path, template="<eos> $A"), device="cpu")
    forms = load_pairs(CASES / "bos_pairs.csv"), load_stimuli(CASES / "bos_prose.csv", kind="prose")
    gains = []
    for stimuli in (*forms, *(each.with_bos() for each in forms)):
        assert [token == 2 for token in stimuli.render(subject)[0].match.prompt[:2]] == [
            True,
            False,
        ]
        gains.append(grounding_gain(subject, stimuli)["gain"].mean())
    assert gains == pytest.approx([gains[0]] * 4, abs=1e-4)


@pytest.mark.parametrize("name", ["scene_ends_in_newline.csv", "unspaced_prose.csv"])
def test_no_space_is_put_where_the_text_has_none(tmp_path, name):
    subject = load_subject(save_prose_model(tmp_path), device="cpu")
    stimuli, row = load_stimuli(CASES / name, kind="prose"), rows(name)[0]
    match = stimuli.render(subject)[0].match
    text = row["environment"] + row["utterance"].replace("[", "")
    said = subject.tokenizer.decode([*match.prompt, *match.target])
    assert said == text[: text.rindex(row["word"]) + len(row["word"])]
    expected = last_tokens_bits(
        plain_model(tmp_path), subject.tokenizer.encode(said), len(match.target)
    )
    assert grounding_gain(subject, stimuli)["match"][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("typed", "usual"), [("a\u00a0dog", "a dog"), ("a cafe\u0301", "a café")])
def test_text_that_only_looks_usual_is_read_as_the_usual(tmp_path, typed, usual):
    def pairs(text):
        (tmp_path / "p.csv").write_text(f"clean,corrupt,answer,foil\n{text},a cat,x,y", "utf-8")
        return load_pairs(tmp_path / "p.csv").pairs

    assert pairs(typed) == pairs(usual)
