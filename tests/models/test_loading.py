"""Folders and the hub: each fault gets one message, and nothing is converted, unpickled or run."""

import json

import pytest
import torch
import transformers
from huggingface_hub import constants
from tiny_models import WORDS, save_tiny, tiny_model

from mechground import MechgroundError, load_subject
from mechground.models.architectures.build import build_tokenizer, save_model
from mechground.models.loading.hub import MissingRevision, explained

PROMPT = (5, 9, 11)


def gives_the_logits_of(subject, model):
    expected = model(torch.tensor([PROMPT])).logits[:, -1].log_softmax(-1)
    return torch.allclose(subject.run([PROMPT]).cpu(), expected, atol=1e-4)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def folder(tmp_path):
    return save_tiny(tmp_path / "model")


def test_each_revision_loads_its_weights_and_its_tokenizer_and_then_needs_no_network(
    hub, folder, tmp_path, monkeypatch
):
    hub.publish("lab/tiny", folder)
    words = [*WORDS[:3], *reversed(WORDS[3:])]
    early = tiny_model("gpt_neox", seed=1).half()
    early.save_pretrained(tmp_path / "early", max_shard_size="20KB")
    build_tokenizer(words).save_pretrained(tmp_path / "early")
    hub.publish("lab/tiny", tmp_path / "early", "step8")
    assert gives_the_logits_of(load_subject("lab/tiny"), tiny_model("gpt_neox"))
    early = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "early", dtype="float32")
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        hub.requests.clear()
        subject = load_subject("lab/tiny", revision="step8")
        assert gives_the_logits_of(subject, early)
        assert {weight.dtype for weight in subject.model.parameters()} == {torch.float32}
        assert subject.encode("w3") == (47,)
        assert subject.model.to_tokens("w3", prepend_bos=True).tolist() == [[2, 47]]
    assert hub.requests == []


def test_each_fault_of_the_hub_gets_its_message(hub, folder, monkeypatch):
    hub.publish("lab/tiny", folder)
    hub.publish("lab/gated", folder)
    hub.gated.add("lab/gated")
    for name, message in [
        ("lab/tinny", "lab/tinny: no such folder, and no such model"),
        ("runs/a/b", "runs/a/b: no such folder"),
        ("lab/gated", "lab/gated is gated"),
        (folder / "config.json", "is a file"),
        (folder.parent, "no config.json"),
    ]:
        with pytest.raises(MechgroundError, match=message):
            load_subject(name)
    with pytest.raises(MissingRevision, match="lab/tiny has no revision step9"):
        load_subject("lab/tiny", revision="step9")
    with pytest.raises(MechgroundError, match="only the hub has revisions"):
        load_subject(folder, revision="step9")
    hub.status = 503
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries
    with pytest.raises(MechgroundError, match="the hub answered 503"):
        load_subject("lab/tiny", revision="step1")
    hub.down = True
    with pytest.raises(MechgroundError, match="the hub cannot be reached"):
        load_subject("lab/other")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(MechgroundError, match=r"the hub cannot be reached.*HF_HUB_OFFLINE"):
        load_subject("lab/other")


def test_an_error_that_is_not_the_hubs_passes():
    with pytest.raises(FileNotFoundError), explained("lab/none"):
        raise FileNotFoundError


def test_pickled_weights_are_not_downloaded_converted_or_opened(hub, folder, monkeypatch):
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("unpickled"))
    for name in ("pytorch_model.bin", "adapter_model.bin"):
        (folder / name).write_bytes(b"a pickle")
    edit_json(folder / "config.json", transformers_weights="adapter_model.bin")
    assert gives_the_logits_of(load_subject(folder), tiny_model("gpt_neox"))
    (folder / "model.safetensors").unlink()
    hub.publish("lab/old", folder)
    with pytest.raises(MechgroundError, match="never opened"):
        load_subject("lab/old")
    assert not [name for name in hub.downloads if name.endswith((".bin", ".safetensors"))]
    assert all("lab/old" in path and method != "POST" for method, path in hub.requests)
    index = {"metadata": {}, "weight_map": {"embed_out.weight": "pytorch_model.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(MechgroundError, match="never opened"):
        load_subject(folder)


def test_a_tokenizers_code_is_not_run_or_asked_about(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("asked"))
    (folder / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["code.T", None]})
    assert load_subject(folder).encode("w5") == (5,)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "kind",
    ["BertForMaskedLM", "BartForConditionalGeneration", "ViTModel", "GPT2ForTokenClassification"],
)
def test_other_kinds_of_model_are_refused_before_their_weights_are_fetched(hub, folder, kind):
    getattr(transformers, kind).config_class(architectures=[kind]).save_pretrained(folder)
    hub.publish("lab/other", folder)
    with pytest.raises(MechgroundError, match=f"not a causal language model, but a {kind}"):
        load_subject("lab/other")
    assert not [name for name in hub.downloads if name.endswith((".bin", ".safetensors"))]


def test_a_decoder_that_looks_ahead_is_refused(tmp_path):
    folder = save_tiny(tmp_path, "gemma3_text", use_bidirectional_attention=True)
    with pytest.raises(MechgroundError, match="a token sees those after it"):
        load_subject(folder)


def test_a_word_level_tokenizer_stays_one_beside_qwen2(tmp_path):
    words = [*WORDS, "ball:<ENV>", "ball:<LAN>"]
    save_model(tiny_model("qwen2", words=words), build_tokenizer(words), tmp_path)
    with torch.inference_mode():
        subject = load_subject(tmp_path)
    assert subject.encode("w5 ball:<ENV>") == (5, 48)
    assert subject.model.to_tokens("w5 ball:<ENV>", prepend_bos=False).tolist() == [[5, 48]]
    assert subject.tagged
    assert not load_subject(save_tiny(tmp_path / "plain")).tagged
