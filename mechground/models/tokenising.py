"""A prompt and its continuations as tokens. Prose, pairs, chats and `surprisal_bits` all use this.

The tokens are those of the whole text, prompt and continuation joined. Alone, a continuation may
get others: SentencePiece starts it with a space that the text does not have.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mechground.core.errors import MechgroundError, NotApplicable
from mechground.core.writing import Span
from mechground.models.engine.examples import Positions, Prompt

# After one of these, a continuation is spelled as within a text, and seldom merges with it.
_LEAD_INS = ("", "|", "。", "\n")


class Tokenised(NamedTuple):
    prompt: Prompt
    offsets: Sequence[Span] | None  # of each token in the text; None if the tokenizer cannot tell
    targets: tuple[Prompt, ...] = ()  # one for each continuation; empty if it cannot be spelled

    def positions(self, start: int, end: int) -> Positions:
        """Return the positions of the tokens that overlap the characters from `start` to `end`."""
        if self.offsets is None:
            raise NotApplicable("this tokenizer cannot tell which tokens hold the referent")
        inside = [n for n, (first, last) in enumerate(self.offsets) if first < end and last > start]
        return tuple(range(inside[0], inside[-1] + 1)) if inside else ()

    def first(self, count: int) -> "Tokenised":
        return Tokenised(self.prompt[:count], self.offsets and self.offsets[:count])


def unknown_id(tokenizer: Any) -> int | None:
    """Return the id of unknown words. GPT-2 has none, though it names EOS as that token."""
    return None if tokenizer.unk_token == tokenizer.eos_token else tokenizer.unk_token_id


def plain_ids(tokenizer: Any, text: str) -> Prompt:
    """Return the token ids of `text`, with no special token added."""
    return tuple(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _encoded(tokenizer: Any, texts: list[str]) -> list[Tokenised]:
    found = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    offsets = found.get("offset_mapping") or [None] * len(texts)
    return [Tokenised(tuple(ids), o) for ids, o in zip(found["input_ids"], offsets, strict=True)]


def _prefix(tokenizer: Any, prompt: Prompt, bos: bool) -> Prompt:
    """Return the special tokens that the tokenizer puts first, unless the prompt has them."""
    sample = tokenizer("a", return_special_tokens_mask=True)
    added = tuple(sample["input_ids"][: sample["special_tokens_mask"].index(0)])
    if bos and tokenizer.bos_token_id is None:
        raise MechgroundError("This model's tokenizer has no BOS token. Leave out --bos.")
    if bos and added[:1] != (tokenizer.bos_token_id,):
        added = (tokenizer.bos_token_id, *added)
    return () if prompt[: len(added)] == added else added


def _prompt_length(whole: Tokenised, prompt: str, alone: Prompt) -> int | None:
    """Count the whole text's tokens that are the prompt's, or give None if one spans the join.

    White space that ends the prompt goes with the continuation, if that is how the two are spelled.
    """
    if whole.offsets is None:
        return len(alone) if whole.prompt[: len(alone)] == alone else None
    for count, (start, end) in enumerate(whole.offsets):
        if end > len(prompt):
            return None if prompt[start:].strip() else count
    return len(whole.prompt)


def _spelled_apart(tokenizer: Any, prompt: Prompt, continuation: str, whole: Prompt) -> Prompt:
    """Find other tokens for a continuation that merges with its prompt, as "00" does with "17"."""
    unknown = unknown_id(tokenizer)
    if whole.count(unknown) > prompt.count(unknown):  # a vocabulary of whole words has no such word
        return plain_ids(tokenizer, continuation)
    for lead_in in _LEAD_INS:
        tokens = plain_ids(tokenizer, lead_in + continuation)[len(plain_ids(tokenizer, lead_in)) :]
        if tokenizer.decode([*prompt, *tokens]) == tokenizer.decode(whole):
            return tokens
    return ()


def tokenise(
    tokenizer: Any, prompt: str, continuations: Sequence[str] = (), *, bos: bool | None = False
) -> Tokenised:
    """Tokenise the prompt, with any BOS that the tokenizer adds, and each of its continuations.

    `bos=True` makes sure of a BOS, and `bos=None` adds none, as suits the text of a chat template.
    Tokens that the tokenizer would add at the end are left out, since the text goes on.
    """
    alone, *wholes = _encoded(tokenizer, [prompt, *(prompt + more for more in continuations)])
    lengths = [_prompt_length(whole, prompt, alone.prompt) for whole in wholes]
    starts = [whole.first(n) for whole, n in zip(wholes, lengths, strict=True) if n is not None]
    start = min(starts, key=lambda tokens: len(tokens.prompt), default=alone)
    targets = tuple(
        whole.prompt[len(start.prompt) :]
        if length is not None and whole.prompt[: len(start.prompt)] == start.prompt
        else _spelled_apart(tokenizer, start.prompt, more, whole.prompt)
        for more, whole, length in zip(continuations, wholes, lengths, strict=True)
    )
    prefix = () if bos is None else _prefix(tokenizer, start.prompt, bos)
    offsets = None if start.offsets is None else [*[(0, 0)] * len(prefix), *start.offsets]
    return Tokenised(prefix + start.prompt, offsets, targets)
