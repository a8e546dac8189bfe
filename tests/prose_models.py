"""Tiny random models with a byte-pair tokenizer, in which most words are several tokens."""

import math

import torch
from tiny_models import tiny_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import TokenizersBackend

ROWS = [
    ("dog", "The child looks at the {}.", "She says: I see the dog!", "animal that barks"),
    ("cat", "The child looks at the {}.", "She says: I see the cat!", "animal that purrs"),
    ("giraffe", "The child looks at the {}.", "She says: I see the giraffe!", "tall one"),
    ("ice cream", "The child looks at the {}.", "She says: I see the ice cream!", "cold one"),
    ("dog", "A {} is here.", "Look, a dog!", "barking animal"),
    ("cat", "A {} is here.", "Look, a cat!", "animal that purrs"),
]
KNOWN = [
    "The child looks at the animal that barks purrs tall cold one. She says: I see dog cat A",
    "A is here Look, a",
]


def write_stimuli(path):
    lines = [f'{word},{scene.format(ref)},"{said}",{ref}' for word, scene, said, ref in ROWS]
    path.write_text("\n".join(["word,environment,utterance,referent", *lines]))
    return path


def save_prose_model(folder, family="gpt_neox", seed=0, template=None, known=KNOWN, **sizes):
    """The words of `known` are single tokens. `template`, such as "<eos> $A", adds special ones."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<pad>", "<unk>", "<eos>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    inner.train_from_iterator(known, trainer)
    if template:
        inner.post_processor = processors.TemplateProcessing(
            template, special_tokens=[("<eos>", 2)]
        )
    tokenizer = TokenizersBackend(tokenizer_object=inner, bos_token="<eos>", eos_token="<eos>")
    tiny_model(family, seed, range(len(tokenizer)), **sizes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def text_bits(model, tokenizer, prompt, target, start=(), **options):
    """The surprisal of `target` after `prompt`, in one pass of plain transformers."""
    before, ids = (
        [*start, *tokenizer.encode(t, add_special_tokens=False)] for t in (prompt, prompt + target)
    )
    out = model(torch.tensor([ids[:-1]]), **options)
    log_probs = out.logits[0].log_softmax(-1)[
        range(len(before) - 1, len(ids) - 1), ids[len(before) :]
    ]
    return -log_probs.sum() / math.log(2), out
