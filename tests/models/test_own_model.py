"""A subject has the tokens and the logits of the model that was given, or loading is refused."""

import json
import random

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from prose_models import save_prose_model, write_stimuli
from safetensors.torch import load_file, save_file
from tiny_models import WORDS, save_tiny, tiny_model
from tiny_vlms import FAMILIES, save_vlm, tiny_vlm
from tokenizers import Tokenizer, normalizers
from transformer_lens.model_bridge.sources import build_bridge_from_module

import mechground
from mechground import MechgroundError, NotApplicable, load_subject
from mechground.models.architectures import mamba2
from mechground.models.architectures.build import build_tokenizer, save_model
from mechground.models.loading.export import write_hooked_transformer
from mechground.vision.encoder import load_encoder

PROMPT = (5, 9, 11, 47)
TOKENIZER = build_tokenizer(WORDS)


@torch.no_grad()
def assert_is_model(subject, model, prompt=PROMPT):
    expected = model(input_ids=torch.tensor([prompt])).logits[0, -1].log_softmax(-1)
    torch.testing.assert_close(subject.run([prompt])[0].cpu(), expected, atol=1e-4, rtol=0)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_weights(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def bridged(model):
    kind = type(model).__name__
    return build_bridge_from_module(model, kind, hf_config=model.config, tokenizer=TOKENIZER)


def lower_case_as_gpt2(folder):
    saved = Tokenizer.from_file(str(folder / "tokenizer.json"))
    saved.normalizer = normalizers.Lowercase()
    saved.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    return saved


def test_the_tokens_are_those_of_tokenizer_json_whatever_class_is_named(tmp_path):
    saved = lower_case_as_gpt2(save_prose_model(tmp_path, "gpt2"))
    expected = saved.encode("The DOG barks").ids
    assert expected == saved.encode("the dog barks").ids
    assert list(load_subject(tmp_path).encode("The DOG barks")) == expected


def test_a_processors_tokens_are_those_of_tokenizer_json(tmp_path):
    save_vlm(tmp_path, "llava")
    expected = lower_case_as_gpt2(tmp_path).encode("The DOG").ids
    assert list(load_subject(tmp_path).pictures.prompt("The DOG", None)) == expected


def test_a_tokenizer_that_cannot_follow_tokenizer_json_is_refused(tmp_path):
    save_prose_model(tmp_path, "gpt2")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "ByT5Tokenizer"}')
    with pytest.raises(MechgroundError, match=r"ByT5Tokenizer gives other tokens than tokenizer\."):
        load_subject(tmp_path)


def test_a_bos_beyond_the_embedding_is_named(tmp_path):
    folder = save_prose_model(tmp_path / "model")
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"bos_token": "<start>"})
    tokenizer.save_pretrained(folder)
    stimuli = mechground.load_stimuli(write_stimuli(tmp_path / "s.csv"), kind="prose")
    with pytest.raises(MechgroundError, match=r"<start>.*embedding"):
        mechground.probes.grounding_gain(load_subject(folder), stimuli.with_bos())


CHANGES = {
    "forward": lambda mlp: setattr(mlp, "forward", torch.zeros_like),
    "activation": lambda mlp: setattr(mlp, "act_fn", torch.nn.GELU()),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_the_weights_do_not_show_is_refused(change, dtype):
    model = tiny_model("llama").to(dtype)
    CHANGES[change](model.model.layers[1].mlp)
    with pytest.raises(MechgroundError, match="a module or a `forward` has changed it"):
        load_subject(model, tokenizer=TOKENIZER)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gemma2"])
@pytest.mark.parametrize("wrap", [lambda model: model, bridged, torch.compile])
def test_an_unchanged_model_is_accepted_and_left_as_it_was(family, dtype, wrap):
    model = tiny_model(family).to(dtype)
    given = wrap(model)
    model.train()  # with GPT-2's dropout
    model.get_input_embeddings().eval()

    def state():
        return [(part.training, *map(id, part._parameters.values())) for part in model.modules()]

    before, subject = state(), load_subject(given, tokenizer=TOKENIZER)
    assert state() == before
    assert_is_model(subject, tiny_model(family).to(dtype).float())


def test_a_callers_hook_stays_on_their_model_and_is_not_copied():
    bridge, tokens = bridged(tiny_model("gpt2")), torch.tensor([[5, 6, 7]])
    bridge.add_hook("blocks.0.attn.hook_z", lambda z, hook: 0 * z)
    hooked = bridge(tokens)
    assert_is_model(load_subject(bridge), tiny_model("gpt2"))
    assert torch.equal(bridge(tokens), hooked)


def test_changed_rotary_frequencies_are_kept_and_flash_attention_is_not_called():
    model = tiny_model("llama")
    model.model.rotary_emb.inv_freq *= 0.5
    model.config._attn_implementation = "flash_attention_2"
    subject = load_subject(model, tokenizer=TOKENIZER)
    assert model.config._attn_implementation == "flash_attention_2"
    model.config._attn_implementation = "eager"
    assert_is_model(subject, model)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_change_to_the_image_encoder_is_refused(family):
    model, processor = tiny_vlm(family)
    assert_is_model(load_subject(model, tokenizer=processor), model, (40, 41, 42))
    patches = next(module for module in model.modules() if "Conv" in type(module).__name__)
    convolve = patches.forward
    patches.forward = lambda pixels: -convolve(pixels)
    with pytest.raises(MechgroundError, match="has changed it"):
        load_subject(model, tokenizer=processor)


def test_mamba2_normalises_each_group_and_is_checked_against_transformers(tmp_path, monkeypatch):
    sizes = {"num_heads": 8, "head_dim": 8, "state_size": 4, "n_groups": 8, "chunk_size": 8}
    model = tiny_model("mamba2", **sizes)
    save_model(model, TOKENIZER, tmp_path)
    assert_is_model(load_subject(tmp_path), model)
    # Versions of transformers before 5.23 normalise all the groups together.
    norm, scanned = model.backbone.layers[0].mixer.norm, torch.randn(8, 8)
    expected = torch.nn.functional.rms_norm(scanned, (8,), eps=norm.variance_epsilon).flatten()
    torch.testing.assert_close(norm(scanned.flatten()), norm.weight * expected)
    monkeypatch.setattr(mamba2, "_decay", torch.ones_like)
    with pytest.raises(MechgroundError, match="other logits"):
        load_subject(tmp_path)


def test_a_quantised_checkpoint_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    settings = {"quant_method": "bitsandbytes", "load_in_4bit": True}
    edit_json(save_tiny(tmp_path / "model") / "config.json", quantization_config=settings)
    hub.publish("lab/4bit", tmp_path / "model")
    with pytest.raises(MechgroundError, match="lab/4bit is quantised"):
        load_subject("lab/4bit")
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.float8_e4m3fn])
def test_quantised_weights_are_refused_even_if_the_config_is_silent(tmp_path, dtype):
    name = "gpt_neox.layers.0.attention.dense.weight"
    edit_weights(save_tiny(tmp_path), lambda weights: weights | {name: weights[name].to(dtype)})
    with pytest.raises(MechgroundError, match="is quantised"):
        load_subject(tmp_path)


def test_finite_weights_whose_output_is_nan_are_refused(tmp_path):
    model = tiny_model("gpt2", layer_norm_epsilon=-100.0)
    assert model(torch.tensor([PROMPT])).logits.isnan().all()
    save_model(model, TOKENIZER, tmp_path)
    for source, options in ((tmp_path, {}), (model, {"tokenizer": TOKENIZER})):
        with pytest.raises(MechgroundError, match="output is not finite"):
            load_subject(source, **options)


def save_adapter(folder, tokens=None, dtype=torch.float32, **settings):
    """Adapt a Llama with tied embeddings, as if by training. Returns what peft then runs."""
    save_model(tiny_model("llama", tie_word_embeddings=True).to(dtype), TOKENIZER, folder / "base")
    model = hf.AutoModelForCausalLM.from_pretrained(folder / "base", dtype=torch.float32)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model.resize_token_embeddings(tokens, mean_resizing=False)
        adapted = peft.get_peft_model(model, peft.LoraConfig(**settings)).eval()
        for weight in (weight for weight in adapted.parameters() if weight.requires_grad):
            weight += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(folder / "adapter")
    return adapted


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens", "lm_head"], "tokens": 52},
        {"modules_to_save": ["embed_tokens", "lm_head"], "tokens": 52},
        {"modules_to_save": ["lm_head"], "tokens": 52},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True, "tokens": 52},
        {"trainable_token_indices": [5, 51], "tokens": 52},
    ],
)
def test_an_adapter_on_tied_or_resized_embeddings_equals_peft(tmp_path, settings):
    adapted = save_adapter(tmp_path, **settings)
    prompt = (*PROMPT, settings.get("tokens", 48) - 1)
    assert_is_model(load_subject(tmp_path / "adapter"), adapted, prompt)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_pissa_adapter_on_weights_that_are_kept_narrow_equals_peft(tmp_path, monkeypatch):
    adapted = save_adapter(tmp_path, dtype=torch.bfloat16, init_lora_weights="pissa")
    monkeypatch.setattr("mechground.models.loading.needs.NARROW_FROM", 0)
    assert_is_model(load_subject(tmp_path / "adapter"), adapted)


@pytest.mark.parametrize(
    "rename",
    [
        "_orig_mod.{}".format,
        "module._orig_mod.{}".format,
        lambda n: n.replace("1.", "1._orig_mod."),
    ],
)
def test_weights_that_were_saved_from_a_compiled_model_load(tmp_path, rename):
    edit_weights(save_tiny(tmp_path), lambda weights: {rename(n): w for n, w in weights.items()})
    assert_is_model(load_subject(tmp_path), tiny_model("gpt_neox"))


def test_a_hybrid_is_not_said_to_have_no_heads(tmp_path):
    sizes = {"layer_types": ["conv", "full_attention"], "num_key_value_heads": 2}
    subject = load_subject(save_tiny(tmp_path, "lfm2", **sizes))
    assert_is_model(subject, tiny_model("lfm2", **sizes))
    with pytest.raises(NotApplicable, match="only 1 of its 2 layers"):
        subject.read([PROMPT], "head")


def random_state():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_loading_leaves_the_global_random_state_alone(hub, tmp_path, trained):
    save_adapter(tmp_path, tokens=52, modules_to_save=["lm_head"])
    hub.publish("lab/tiny", save_tiny(tmp_path / "gpt2", "gpt2"))
    vlm, processor = save_vlm(tmp_path / "vlm", "llava")
    model, bridge, run = tiny_model("gpt2").train(), bridged(tiny_model("llama")), trained("lstm")
    files = mechground.open_run(tmp_path / "gpt2").checkpoint().files
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    hf.Dinov2Model(hf.Dinov2Config(**sizes)).save_pretrained(tmp_path / "encoder")
    hf.BitImageProcessorPil().save_pretrained(tmp_path / "encoder")
    loaders = {
        "encoder": lambda: load_encoder(str(tmp_path / "encoder")),
        "folder": lambda: load_subject(tmp_path / "base"),
        "hub": lambda: load_subject("lab/tiny"),
        "adapter": lambda: load_subject(tmp_path / "adapter"),
        "model": lambda: load_subject(model, tokenizer=TOKENIZER),
        "bridge": lambda: load_subject(bridge),
        "pictures": lambda: load_subject(tmp_path / "vlm").pictures.processor,
        "pictures in memory": lambda: load_subject(vlm, tokenizer=processor),
        "run": run.subject,
        "export": lambda: write_hooked_transformer(files, tmp_path / "exported"),
    }
    before = random_state()
    for name, load in loaders.items():
        load()
        assert random_state() == before, name


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("with_single_file", [False, True])
def test_a_fault_on_a_shard_is_not_a_missing_file(
    hub, tmp_path, monkeypatch, status, with_single_file
):
    folder, model = save_tiny(tmp_path / "model"), tiny_model("gpt_neox")
    model.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    for file in (tmp_path / "shards").glob("model*"):
        file.rename(folder / file.name)
    if not with_single_file:
        (folder / "model.safetensors").unlink()
    hub.publish("lab/tiny", folder)
    answer = hub.answer
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries
    for failing in ("model-00002", "model-00002", "model-"):
        hub.answer = lambda path, file=failing: (status, {}, b"") if file in path else answer(path)
        with pytest.raises(MechgroundError, match=f"the hub answered {status}"):
            load_subject("lab/tiny")
    hub.answer = answer
    assert_is_model(load_subject("lab/tiny"), model)
