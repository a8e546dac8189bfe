import numpy as np
import pytest
import torch
from helpers import ARCHITECTURES, few, plain_model
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from mechground import NotApplicable
from mechground.probes import representational_alignment


def scipy_rsa(a, b):
    return spearmanr(pdist(a, "cosine"), pdist(b, "cosine")).statistic


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_words_equal_scipy_on_the_embedding_matrix(trained, arch):
    run = trained(arch)
    subject, stimuli = run.subject(device="cpu"), run.stimuli()
    weight = plain_model(run.checkpoint().path).get_input_embeddings().weight.detach()
    env, lan = ([subject.vocabulary[f"{w}:<{s}>"] for w in stimuli.words] for s in ("ENV", "LAN"))
    row = representational_alignment(subject, stimuli).iloc[0]
    assert row["rsa"] == pytest.approx(scipy_rsa(weight[env], weight[lan]), abs=1e-6)
    assert row["baseline_low"] < row["baseline"] < row["baseline_high"] < 0.4

    planted = next(w for w in subject.model.parameters() if w.shape == weight.shape)
    planted.data[env] = -3 * planted.data[lan].flip(1)
    row = representational_alignment(subject, stimuli).iloc[0]
    assert (row["rsa"], row["p"]) == pytest.approx((1, 0.001), abs=1e-4)
    with pytest.raises(NotApplicable, match="4 words"):
        representational_alignment(subject, few(stimuli, words=3))


def test_images_equal_scipy_on_transformers_hidden_states(seeing):
    run = seeing()
    subject, stimuli = run.subject(device="cpu"), run.stimuli()
    features = torch.tensor(np.asarray(stimuli.pictures.features)).float()
    with torch.no_grad():
        unit = features / (features.square().mean(-1, keepdim=True) + 1e-6).sqrt()
        inputs = subject.pictures.embedder.projector(unit)
        states = plain_model(run.checkpoint().path)(inputs_embeds=inputs, output_hidden_states=True)
    expected = [scipy_rsa(features.mean(1), h.mean(1)) for h in states.hidden_states[:-1]]
    table = representational_alignment(subject, stimuli)
    assert list(table["layer"]) == [0, 1, 2]
    assert list(table["rsa"][:-1]) == pytest.approx(expected, abs=1e-3)
