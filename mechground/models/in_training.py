"""A subject that scores with the very model that is being trained, and leaves it as it was."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from accelerate.utils import extract_model_from_parallel
from jaxtyping import Float, Int
from torch import Tensor

from mechground.core.errors import MechgroundError
from mechground.core.randomness import keeping_random_state
from mechground.models.engine.examples import Prompt
from mechground.models.engine.network import Hooks, Size
from mechground.models.subject import Subject

# The size is fixed, so that every process of a distributed training makes the same passes.
_BATCH_TOKENS = 1024
_LEAN_OPTIONS = {"use_cache": False, "logits_to_keep": 1}


class Diverged(Exception):
    """The model's output is NaN. It is for the trainer to say so, and to stop."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LiveSubject(Subject):
    """`model` is the plain torch module. It has no hook sites, so it can only score prompts."""

    last_logits: Callable[[Int[Tensor, "batch pos"]], Float[Tensor, "batch vocab"]]
    architecture: str = "live"
    batch_tokens: int | None = field(default=_BATCH_TOKENS, repr=False)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch dropout off, and afterwards restore each module's mode and all random generators.

        Compiled code is bypassed, since recompiling it for our shapes could change its rounding.
        """
        with (
            ExitStack() as restore,
            keeping_random_state(self.device),
            torch.compiler.set_stance("force_eager"),
            torch.no_grad(),
        ):
            for module in self.model.modules():
                restore.callback(setattr, module, "training", module.training)
                module.training = False
            # For mixed precision, accelerate wraps `forward` in autocast, which rounds the logits.
            if unwrapped := vars(self.model).get("_original_forward"):
                restore.callback(setattr, self.model, "forward", self.model.forward)
                self.model.forward = unwrapped
            yield

    def next_log_probs(
        self, prompts: Sequence[Prompt], hooks: Hooks | None = None
    ) -> Float[Tensor, "batch vocab"]:
        tokens = torch.from_numpy(self.as_batch(prompts)).to(self.device)
        log_probs = self.last_logits(tokens).float().log_softmax(-1).to(self.device)
        if log_probs.isnan().any():
            raise Diverged
        return log_probs


def live_subject(model: Any, tokenizer: Any) -> LiveSubject:
    """Wrap any torch module that maps token ids to logits, such as a transformers model."""
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # A processor holds one.
    if not isinstance(model, torch.nn.Module) or not hasattr(tokenizer, "get_vocab"):
        raise MechgroundError(
            "Give a torch model and its transformers tokenizer. With a Trainer, give the tokenizer "
            "as its processing_class, or as GroundingCallback(tokenizer=…)."
        )
    model = extract_model_from_parallel(model, keep_torch_compile=False)
    inner = model.get_base_model() if hasattr(model, "peft_config") else model
    if (config := getattr(inner, "config", None)) and hasattr(inner, "can_generate"):
        if config.is_encoder_decoder or not inner.can_generate():
            raise MechgroundError(
                f"A {type(inner).__name__} does not predict the next token. Give a causal "
                "language model with its output layer."
            )
        config = config.get_text_config()
    accepted = inspect.signature(type(inner).forward).parameters
    options = {name: value for name, value in _LEAN_OPTIONS.items() if name in accepted}

    def last_logits(tokens: Tensor) -> Tensor:
        output = model(tokens, **options)
        return (output if isinstance(output, Tensor) else output[0])[:, -1]

    tokens = getattr(config, "vocab_size", len(tokenizer))
    size = Size(0, 0, 0, tokens, getattr(config, "max_position_embeddings", None))
    return LiveSubject(model=model, tokenizer=tokenizer, size=size, last_logits=last_logits)
