"""New, untrained models and their tokenizer, as plain transformers objects."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from mechground.core.quiet import quiet_transformers
from mechground.corpus.tokens import EOS, PAD, SPECIAL_TOKENS, UNK
from mechground.models.architectures.architecture import architecture_named
from mechground.models.architectures.shape import Shape


def build_tokenizer(vocabulary: list[str]) -> PreTrainedTokenizerFast:
    """The tokenizer splits on white space and adds nothing. TransformerLens needs its BOS."""
    core = Tokenizer(models.WordLevel({t: i for i, t in enumerate(vocabulary)}, unk_token=UNK))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token=UNK, pad_token=PAD, bos_token=EOS, eos_token=EOS
    )


def build_model(shape: Shape, vocab_size: int, device: torch.device) -> PreTrainedModel:
    """The weights are drawn on the CPU from torch's generator, and then moved to `device`."""
    common = {
        "vocab_size": vocab_size,
        "tie_word_embeddings": shape.tie_embeddings,
        "pad_token_id": SPECIAL_TOKENS.index(PAD),
        "bos_token_id": SPECIAL_TOKENS.index(EOS),
        "eos_token_id": SPECIAL_TOKENS.index(EOS),
    }
    build = architecture_named(shape.arch).build
    assert build, "a Shape is always of an architecture that can be trained"
    return build(shape, common, device).to(device)


def describe_kernels(shape: Shape, device: torch.device) -> str:
    return architecture_named(shape.arch).kernels(shape, device)


def save_model(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    with quiet_transformers():
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
