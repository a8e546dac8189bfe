"""New, untrained models and their tokenizer, as plain transformers objects."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from mechground.core.quiet import quiet_transformers
from mechground.corpus.tokens import EOS, PAD, SPECIAL_TOKENS, UNK
from mechground.models import lstm, mamba2
from mechground.models.shape import Shape

# 4h(w + h) + hw = 12w² gives an LSTM block as many weights as a GPT-2 block of width w.
_LSTM_CELLS_PER_WIDTH = 1.216
_MAMBA_CHUNK = 64


def build_tokenizer(vocabulary: list[str]) -> PreTrainedTokenizerFast:
    """Splits on white space and adds nothing. BOS is declared because TransformerLens needs one."""
    core = Tokenizer(models.WordLevel({t: i for i, t in enumerate(vocabulary)}, unk_token=UNK))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token=UNK, pad_token=PAD, bos_token=EOS, eos_token=EOS
    )


def build_model(shape: Shape, vocab_size: int, device: torch.device) -> PreTrainedModel:
    """A model with tied embeddings, drawn on the CPU from torch's generator."""
    common = {
        "vocab_size": vocab_size,
        "tie_word_embeddings": True,
        "pad_token_id": SPECIAL_TOKENS.index(PAD),
        "bos_token_id": SPECIAL_TOKENS.index(EOS),
        "eos_token_id": SPECIAL_TOKENS.index(EOS),
    }
    if shape.arch == "gpt2":
        config = transformers.GPT2Config(
            n_layer=shape.layers,
            n_embd=shape.width,
            n_head=shape.heads,
            n_positions=shape.window,
            activation_function=shape.activation,
            resid_pdrop=shape.dropout,
            embd_pdrop=shape.dropout,
            attn_pdrop=shape.dropout,
            **common,
        )
        return transformers.GPT2LMHeadModel(config).to(device)
    common |= {"num_hidden_layers": shape.layers, "hidden_size": shape.width}
    if shape.arch == "lstm":
        config = lstm.LSTMConfig(
            cell_size=4 * round(_LSTM_CELLS_PER_WIDTH * shape.width / 4),
            dropout=shape.dropout,
            residual=shape.lstm_residual,
            **common,
        )
        return lstm.LSTMForCausalLM(config).to(device)
    config = transformers.Mamba2Config(
        expand=shape.expand,
        head_dim=shape.head_size,
        num_heads=shape.expand * shape.width // shape.head_size,
        state_size=shape.state_size,
        n_groups=1,
        chunk_size=_MAMBA_CHUNK,
        use_cache=False,
        **common,
    )
    model = transformers.Mamba2ForCausalLM(config)
    mamba2.initialise_as_published(model)
    if not mamba2.has_cuda_kernels(device):
        mamba2.use_portable_mixers(model)
    return model.to(device)


def final_hidden(model: PreTrainedModel, embedded: torch.Tensor) -> torch.Tensor:
    """What the unembedding reads."""
    if isinstance(model, lstm.LSTMForCausalLM):
        return model.final_hidden(embedded)
    return model.base_model(inputs_embeds=embedded, use_cache=False).last_hidden_state


def describe_kernels(shape: Shape, device: torch.device) -> str:
    fused = shape.arch == "mamba2" and mamba2.has_cuda_kernels(device)
    return "mamba-ssm" if fused else "torch"


def save_model(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    with quiet_transformers():
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
