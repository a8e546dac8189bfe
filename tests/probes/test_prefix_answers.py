"""An answer whose tokens begin its rival's, or the other way round, against plain transformers."""

import math
import warnings

import pytest
import torch
from helpers import plain_model
from prose_models import save_prose_model, text_bits

import mechground
from mechground.models.engine.edges import circuit_values
from mechground.models.engine.graph import Graph
from mechground.probes.shared.trials import trials_of

CLEAN, CORRUPT = "A dog is here", "A cat is here"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = save_prose_model(tmp_path_factory.mktemp("models") / "wren", "llama")
    return mechground.load_subject(folder), plain_model(folder)


@pytest.mark.parametrize(("answer", "foil", "sign"), [(" dog", " dogs", -1), (" dogs", " dog", 1)])
@torch.no_grad()
def test_the_token_that_only_one_answer_has_decides(models, tmp_path, answer, foil, sign):
    subject, plain = models
    (dog, s), file = subject.encode(" dogs"), tmp_path / "pairs.csv"
    assert subject.encode(" dog") == (dog,)
    file.write_text(f"clean,corrupt,answer,foil\n{CLEAN},{CORRUPT},{answer},{foil}")
    pairs = mechground.load_pairs(file)

    logits = plain(torch.tensor([[*subject.encode(CLEAN), dog]])).logits[0, -1]
    parts = mechground.probes.attribute_logits(subject, pairs)["logits"]
    assert parts.sum() == pytest.approx(sign * (logits[s] - logits.mean()).item(), abs=1e-4)
    assert abs(parts.sum()) > 0.01

    def difference(prompt):
        right, wrong = (text_bits(plain, subject.tokenizer, prompt, t)[0] for t in (answer, foil))
        return (wrong - right).item() * math.log(2)

    trials = trials_of(pairs.groundless_contrasts(subject), "logit_diff")
    [found] = circuit_values(Graph(subject), trials, "logit_diff", [])
    assert found == pytest.approx([difference(CLEAN), difference(CORRUPT)], abs=1e-4)
    # Only the second token differs, so its stream into the first block restores everything.
    with warnings.catch_warnings(action="ignore"):  # A random model may prefer the foil.
        effects = mechground.patch(subject, pairs, site="resid").set_index(["layer", "position"])
    assert effects["effect"][0, 1] == pytest.approx(1, abs=1e-3)
