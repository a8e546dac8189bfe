"""The memory that a model is said to need, against what it holds and what was measured."""

import pytest
import torch
import transformers

from mechground.models.loading import needs
from mechground.models.loading.load import _read_tensors, causal_config, from_tensors
from mechground.models.loading.narrow import Narrow

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 50}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2}


@pytest.mark.parametrize("family", ["llama", "mixtral"])
@pytest.mark.parametrize("narrow_from", [0, 10**9])
def test_the_weights_take_the_bytes_that_are_counted(tmp_path, monkeypatch, family, narrow_from):
    monkeypatch.setattr(needs, "NARROW_FROM", narrow_from)
    config = transformers.AutoConfig.for_model(family, **SIZES)
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(tmp_path)
    config = causal_config(tmp_path, family)
    counted = needs.needs_of(config)
    model = from_tensors(family, config, _read_tensors([tmp_path / "model.safetensors"]))
    held = [w.stored() if isinstance(w, Narrow) else w for w in model.parameters()]
    assert counted == (sum(w.numel() for w in held), sum(w.nbytes for w in held))


@pytest.mark.parametrize(
    ("parameters", "bytes_each", "peak"),
    [(1e6, 4, 1.6e9), (70e6, 4, 2.3e9), (124e6, 4, 2.9e9), (256e6, 4, 4.0e9), (1.71e9, 2, 7.8e9)],
)
def test_the_estimate_is_near_the_peaks_that_were_measured(parameters, bytes_each, peak):
    estimate = needs.Needs(int(parameters), int(parameters * bytes_each))
    assert peak / 1.5 < estimate.memory_bytes < peak * 1.5


def test_only_a_model_that_smaller_batches_cannot_fit_is_refused(monkeypatch):
    large, cpu = needs.Needs(1_710_000_000, 3_420_000_000), torch.device("cpu")
    monkeypatch.setattr(needs, "free_bytes", lambda _: 5.3e9)  # Its gain was measured in so much.
    needs.require_memory("large", large, cpu)
    monkeypatch.setattr(needs, "free_bytes", lambda _: 4.5e9)
    with pytest.raises(needs.MechgroundError, match=r"needs about 5\.1 GB"):
        needs.require_memory("large", large, cpu)
