"""Tiny random models of the pretrained families."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from mechground.models.architectures.build import build_tokenizer, save_model

WORDS = ["<pad>", "<unk>", "<eos>", *(f"w{n}" for n in range(3, 48))]
LAYERS, HEADS, WIDTH = 2, 4, 32
_GROUPED = {"num_key_value_heads": 2, "intermediate_size": 48}
_SIZED = _GROUPED | {"head_dim": 12}  # the heads together are wider than the stream

# The model type comes before any hyphen.
FAMILIES = {
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 48, "rotary_pct": 0.5},
    "gpt_neox-sequential": {"intermediate_size": 48, "use_parallel_residual": False},
    "llama": _SIZED,
    "mistral": _GROUPED | {"sliding_window": 4},
    "qwen2": _GROUPED,
    "qwen3": _SIZED,
    "gemma": _SIZED,
    "gemma2": _SIZED
    | {"sliding_window": 4, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": _SIZED | {"sliding_window": 4},
    "gemma3_text-mixed": _SIZED
    | {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen2-window": _GROUPED
    | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "phi": {"intermediate_size": 48},
    "phi3": _GROUPED,
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": WIDTH},
    "opt-post": {"ffn_dim": 48, "do_layer_norm_before": False},
    "opt-350m": {"ffn_dim": 48, "word_embed_proj_dim": 16, "do_layer_norm_before": False},
    "gptj": {"rotary_dim": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "cohere": _GROUPED,
    "olmo2": _GROUPED,
    "bloom": {},
    "falcon": {},
}


def tiny_model(family, seed=0, words=WORDS, **changes):
    """Every weight is random, the norms' and the biases too, and large enough to matter."""
    sizes = {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "hidden_size": WIDTH}
    tokens = {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 2}
    settings = sizes | tokens | FAMILIES.get(family, {}) | changes
    config = AutoConfig.for_model(family.partition("-")[0], **settings)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
    return model.eval()


def save_tiny(folder, family="gpt_neox", seed=0, words=WORDS, **changes):
    """A checkpoint with a word-level tokenizer. `words` start with the three special tokens."""
    save_model(tiny_model(family, seed, words, **changes), build_tokenizer(words), folder)
    return folder
