"""Talk that names no test word: from a run's held-out text, or fixed English sentences."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle, islice

import numpy as np
from numpy.typing import NDArray

from mechground.corpus.tokens import SPECIAL_TOKENS, UNK, stream_of, word_token

# Model-written, from very common words and no noun. Each turn is five tokens with its speaker.
_NEUTRAL_TALK = {
    "<CHI>": (
        ("<MOT>", "what do you think"),
        ("<CHI>", "oh i don't know"),
        ("<MOT>", "well that's all right"),
        ("<CHI>", "yeah i think so"),
        ("<MOT>", "oh okay you know"),
        ("<CHI>", "no i don't know"),
        ("<MOT>", "well all right then"),
        ("<CHI>", "oh yeah that's right"),
    ),
    "<Q>": (
        ("<Q>", "is it in color"),
        ("<A>", "yes i think so"),
        ("<Q>", "can you see more"),
        ("<A>", "no i can't tell"),
    ),
    "<CAP>": (("<CAP>", "this is very nice"), ("<CAP>", "it is all there")),
}


def neutral_talk(length: int, speaker: str = "<CHI>") -> list[str]:
    """Talk that fits a corpus in which the utterance is `speaker`'s."""
    alone = tuple((speaker, words) for _, words in _NEUTRAL_TALK["<CHI>"])
    tokens = [
        token
        for name, words in _NEUTRAL_TALK.get(speaker, alone)
        for token in (name, *(word_token(word, "LAN") for word in words.split()))
    ]
    return list(islice(cycle(tokens), length))


def held_out_utterances(
    windows: NDArray[np.int32], vocabulary: Mapping[str, int], avoided: Collection[str]
) -> list[list[int]]:
    """The utterances, each with its speaker, that hold neither <unk> nor an `avoided` word."""
    speakers = {i for t, i in vocabulary.items() if not stream_of(t) and t not in SPECIAL_TOKENS}
    spoken = {i for token, i in vocabulary.items() if stream_of(token) == "LAN"}
    barred = {vocabulary.get(t) for t in (UNK, *(word_token(word, "LAN") for word in avoided))}
    segments: list[list[int]] = []
    for window in windows.tolist():
        segments.append([])  # what comes before the first speaker is cut off
        for token in window:
            if token in speakers:
                segments.append([token])
            elif segments[-1] and (token in spoken or token in barred):
                segments[-1].append(token)
    return [segment for segment in segments if len(segment) > 1 and barred.isdisjoint(segment)]


def stretches(
    utterances: Sequence[list[int]], distances: Sequence[int], items: Sequence[int], seed: int
) -> list[tuple[int, ...]]:
    """Each item's own run of utterances, as long as the longest distance.

    Where it can, it starts so that no distance cuts the talk off just after a speaker.
    """
    tokens, lengths = np.concatenate(utterances), [len(utterance) for utterance in utterances]
    starts = np.cumsum(lengths) - lengths
    lasts = (starts[:, None] + np.array([d - 1 for d in distances if d > 1], int)) % len(tokens)
    clean = starts[~np.isin(lasts, starts).any(axis=1)]
    drawn = (
        np.random.default_rng([seed, item]).choice(clean if len(clean) else starts)
        for item in items
    )
    return [
        tuple(tokens.take(start + np.arange(max(distances)), mode="wrap").tolist())
        for start in drawn
    ]
