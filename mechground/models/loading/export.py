"""Write a GPT-2 checkpoint for `HookedTransformer`, which TransformerLens had until version 3.9."""

from pathlib import Path

import torch
from einops import rearrange
from safetensors.torch import save_file
from torch import Tensor
from transformers import GPT2Config, GPT2LMHeadModel

from mechground.core.errors import MechgroundError
from mechground.core.files import write_json
from mechground.core.outputs import replacing
from mechground.core.quiet import quiet_transformers
from mechground.core.randomness import keeping_random_state
from mechground.models.loading.files import ModelFiles
from mechground.models.loading.load import load_tokenizer, load_weights

_WEIGHTS = "hooked_transformer.safetensors"


def _config(config: GPT2Config) -> dict[str, object]:
    return {
        "n_layers": config.n_layer,
        "d_model": config.n_embd,
        "n_ctx": config.n_positions,
        "n_heads": config.n_head,
        "d_head": config.n_embd // config.n_head,
        "d_mlp": config.n_inner or 4 * config.n_embd,
        "d_vocab": config.vocab_size,
        "act_fn": config.activation_function,
        "eps": config.layer_norm_epsilon,
        "normalization_type": "LN",
        "use_attn_scale": config.scale_attn_weights,
        "scale_attn_by_inverse_layer_idx": config.scale_attn_by_inverse_layer_idx,
        "default_prepend_bos": False,
    }


def _weights(model: GPT2LMHeadModel) -> dict[str, Tensor]:
    body, heads = model.transformer, model.config.n_head
    weights = {
        "embed.W_E": body.wte.weight,
        "pos_embed.W_pos": body.wpe.weight,
        "ln_final.w": body.ln_f.weight,
        "ln_final.b": body.ln_f.bias,
        "unembed.W_U": model.lm_head.weight.T,
        "unembed.b_U": torch.zeros(model.config.vocab_size),
    }
    for layer, block in enumerate(body.h):
        W = rearrange(block.attn.c_attn.weight, "m (qkv h d) -> qkv h m d", qkv=3, h=heads)
        b = rearrange(block.attn.c_attn.bias, "(qkv h d) -> qkv h d", qkv=3, h=heads)
        named = {
            "ln1.w": block.ln_1.weight,
            "ln1.b": block.ln_1.bias,
            **{f"attn.W_{name}": W[i] for i, name in enumerate("QKV")},
            **{f"attn.b_{name}": b[i] for i, name in enumerate("QKV")},
            "attn.W_O": rearrange(block.attn.c_proj.weight, "(h d) m -> h d m", h=heads),
            "attn.b_O": block.attn.c_proj.bias,
            "ln2.w": block.ln_2.weight,
            "ln2.b": block.ln_2.bias,
            "mlp.W_in": block.mlp.c_fc.weight,
            "mlp.b_in": block.mlp.c_fc.bias,
            "mlp.W_out": block.mlp.c_proj.weight,
            "mlp.b_out": block.mlp.c_proj.bias,
        }
        weights |= {f"blocks.{layer}.{name}": weight for name, weight in named.items()}
    return {name: weight.detach().contiguous().clone() for name, weight in weights.items()}


@keeping_random_state(torch.device("cpu"))
def write_hooked_transformer(files: ModelFiles, out: Path) -> None:
    model, tokenizer = load_weights(files), load_tokenizer(files)
    if not isinstance(model, GPT2LMHeadModel):
        raise MechgroundError(
            f"{files.name} is a {model.config.model_type} model; only GPT-2 has a "
            "HookedTransformer form. Use it through `open_run(...).subject().model`."
        )
    with replacing(out, "export") as new, quiet_transformers():
        save_file(_weights(model), new / _WEIGHTS)
        write_json(new / "config.json", _config(model.config))
        tokenizer.save_pretrained(new / "tokenizer")
