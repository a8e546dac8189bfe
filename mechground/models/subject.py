"""A model under study: a network with its tokenizer, and what is known of its training."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError, NotApplicable, ProbeWarning
from mechground.core.progress import listing
from mechground.corpus.tokens import stream_of
from mechground.models.engine.examples import Prompt
from mechground.models.engine.network import Network
from mechground.models.engine.scoring import score_examples
from mechground.models.exposure import Exposure
from mechground.models.targets import Target, as_ids, read_targets
from mechground.models.tokenising import plain_ids, tokenise, unknown_id

_TEXT_WINDOW = 64
T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject(Network):
    tokenizer: Any = field(repr=False)
    held_out: NDArray[np.int32] | None = field(default=None, repr=False)  # windows of token ids
    exposure: Exposure = field(default=Exposure(), repr=False)
    # Set by a caller that keeps the weights and the stimuli as they are, so probes can share work.
    memory: dict[Any, Any] | None = field(default=None, repr=False)

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()

    @cached_property
    def tagged(self) -> bool:
        """Whether the tokenizer has words of both streams, such as ball:<ENV> and ball:<LAN>."""
        return {"ENV", "LAN"} <= set(map(stream_of, self.vocabulary))

    def token_ids(self, text: str) -> Prompt:
        """As `encode`, for a caller that deals with unknown words itself."""
        return plain_ids(self.tokenizer, text)

    def encode(self, text: str) -> Prompt:
        """Token ids with no BOS. Warns of words that the tokenizer does not know."""
        tokens = self.token_ids(text)
        if self.unknown_id in tokens and (words := self._unknown_words(text)):
            warnings.warn(
                f"Not in the vocabulary, and so read as {self.tokenizer.unk_token}: {words}.",
                ProbeWarning,
                stacklevel=2,
            )
        return tokens

    def _unknown_words(self, text: str) -> str:
        words = dict.fromkeys(text.replace(self.tokenizer.unk_token, " ").split())
        return listing([repr(word) for word in words if self.unknown_id in self.token_ids(word)])

    def _as_prompt(self, prompt: str | Sequence[int]) -> Prompt:
        """Text begins with the special tokens that the tokenizer puts first by itself."""
        if not isinstance(prompt, str):
            return as_ids(prompt, "A prompt")
        self.encode(prompt)  # for its warning
        return tokenise(self.tokenizer, prompt).prompt

    def _continued(self, prompt: str | Prompt, target: str) -> tuple[Prompt, Prompt]:
        """The tokens of a prompt and of its target. Ids stay as they are given."""
        if isinstance(prompt, str):
            ids, _, (tokens,) = tokenise(self.tokenizer, prompt, [target])
        else:
            text = self.tokenizer.decode([token for token in prompt if token >= 0])
            found = tokenise(self.tokenizer, text, [target])
            ends_alike = found.prompt[-1:] == prompt[-1:]
            ids, tokens = prompt, found.targets[0] if ends_alike else self.token_ids(target)
        if self.unknown_id in tokens:
            raise MechgroundError(f"{target!r} is not in the vocabulary. Choose another word.")
        if not tokens:
            raise MechgroundError(
                f"{target!r} has no tokens of its own after its prompt. Move the end of the prompt "
                "into it."
            )
        return ids, tokens

    def _examples(
        self, prompt: str | Sequence[int], targets: list[Target]
    ) -> list[tuple[Prompt, Prompt]]:
        ids = self._as_prompt(prompt)
        given = prompt if isinstance(prompt, str) else ids
        return [self._continued(given, t) if isinstance(t, str) else (ids, t) for t in targets]

    def with_text(self, text: str) -> "Subject":
        """The same model, with `text` as its held-out prose."""
        window = min(_TEXT_WINDOW, self.size.max_tokens or _TEXT_WINDOW)
        ids = np.array(self.token_ids(text), dtype=np.int32)
        return replace(self, held_out=ids[: len(ids) // window * window].reshape(-1, window))

    def encode_picture(self, features: Any) -> Prompt:
        """Ids that stand for a picture's patches in a prompt, from its (patch, width) features.

        A pretrained vision-language model takes the picture itself, as a PIL image.
        """
        if self.pictures is None:
            raise NotApplicable("this model was not trained on pictures")
        return self.pictures.ids(features)

    @property
    def unknown_id(self) -> int | None:
        return unknown_id(self.tokenizer)

    def single_token(self, text: str) -> int:
        tokens = self.token_ids(text)
        if tokens == (self.unknown_id,):
            raise MechgroundError(f"{text!r} is not in the vocabulary. Choose another word.")
        if len(tokens) != 1:
            raise MechgroundError(
                f"{text!r} is {len(tokens)} tokens, not one. Check its leading space, or choose "
                "another word."
            )
        return tokens[0]

    def remembered(self, key: Any, compute: Callable[[], T]) -> T:
        if self.memory is None:
            return compute()
        if key not in self.memory:
            self.memory[key] = compute()
        return self.memory[key]

    @torch.no_grad()
    def top_k(self, prompt: str | Sequence[int], k: int = 10) -> list[tuple[str, float]]:
        """The `k` likeliest next tokens, each as its text and its probability."""
        if not isinstance(k, int) or k < 1:
            raise MechgroundError(f"k is how many tokens to give, so 1 or more, not {k!r}.")
        # A model may have spare embeddings, which no text stands for.
        odds = self.run([self._as_prompt(prompt)])[0, : len(self.tokenizer)].exp()
        odds, tokens = odds.topk(min(k, len(odds)))
        return list(zip(self.tokenizer.batch_decode(tokens[:, None]), odds.tolist(), strict=True))

    def surprisal_bits(
        self, prompts: Sequence[str | Sequence[int]], targets: Any
    ) -> NDArray[np.float64]:
        """-log2 P(target | prompt) for prompts of any lengths, in the shape of `targets`.

        Each prompt has one target, or a list of equally many. A target is a token id or text. In
        a list it may also be a sequence of ids. Its surprisal is summed over its tokens.
        """
        if isinstance(prompts, str):
            raise MechgroundError("Give a list of prompts, even if there is only one.")
        wanted, shape = read_targets(targets, len(prompts := list(prompts)))
        examples = [e for pair in zip(prompts, wanted, strict=True) for e in self._examples(*pair)]
        self.require_known(np.array([token for _, ids in examples for token in ids], np.int64))
        return score_examples(self, examples).reshape(shape)
