"""Text as the tokens of any tokenizer, with the positions of a part of it."""

from typing import NamedTuple

from mechground.core.errors import MechgroundError, NotApplicable
from mechground.models.examples import Prompt
from mechground.models.subject import Subject


class Tokenised(NamedTuple):
    ids: Prompt
    offsets: list[tuple[int, int]]  # each token's first character, and the one after its last

    def positions(self, start: int, end: int) -> range:
        """Of the tokens that hold any of the characters from `start` to `end`."""
        inside = [n for n, (first, last) in enumerate(self.offsets) if first < end and last > start]
        return range(inside[0], inside[-1] + 1) if inside else range(0)


def tokenise(subject: Subject, text: str, *, special: bool, bos: bool) -> Tokenised:
    """`special` keeps what the tokenizer puts before a text by itself. `bos` makes sure of a BOS.

    What it puts after a text is dropped, since the prompt goes on.
    """
    tokenizer = subject.tokenizer
    if bos and tokenizer.bos_token_id is None:
        raise MechgroundError("This model's tokenizer has no BOS token. Leave out --bos.")
    found = tokenizer(
        text,
        add_special_tokens=special,
        return_offsets_mapping=True,
        return_special_tokens_mask=True,
    )
    if "offset_mapping" not in found:
        raise NotApplicable("this tokenizer cannot tell which tokens hold the referent")
    ids, offsets, added = found["input_ids"], found["offset_mapping"], found["special_tokens_mask"]
    if 0 in added:
        end = len(ids) - added[::-1].index(0)
    else:
        end = ids.index(tokenizer.bos_token_id) + 1 if tokenizer.bos_token_id in ids else 0
    start = [tokenizer.bos_token_id] * (bos and ids[:1] != [tokenizer.bos_token_id])
    return Tokenised(tuple(start + ids[:end]), [(0, 0)] * len(start) + offsets[:end])


def continuation(subject: Subject, text: str, more: str) -> Prompt:
    """The tokens of `more` after `text`. Alone, some tokenizers would give it another space."""
    before, whole = subject.token_ids(text), subject.token_ids(text + more)
    return whole[len(before) :] if whole[: len(before)] == before else subject.token_ids(more)
