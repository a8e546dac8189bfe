"""From a dataset to training windows: the controls, the ENV filter and the vocabulary."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mechground.corpus.dataset import Dataset, stream_mask
from mechground.corpus.tokens import EOS, SPECIAL_TOKENS, UNK, stream_of, word_token
from mechground.errors import MechgroundError
from mechground.stimuli import Stimuli
from mechground.stimuli.contexts import SPEAKER, paper_nouns
from mechground.training.recipe import Recipe

Tokens = NDArray[np.int32]

# Independent random streams from one seed.
_CONTROL, _ORDER = 0, 1


@dataclass(frozen=True)
class Windows:
    vocabulary: list[str]
    train: Tokens  # window, position
    held_out: Tokens  # in a fixed random order, and never shuffled by a control


def shuffle_env(tokens: Tokens, is_env: NDArray[np.bool_], rng: np.random.Generator) -> Tokens:
    """Each ENV token swaps places with any other in the corpus."""
    shuffled, env = tokens.copy(), is_env[tokens]
    shuffled[env] = rng.permutation(tokens[env])
    return shuffled


def shuffle_within(
    episode: Tokens,
    is_env: NDArray[np.bool_],
    is_speaker: NDArray[np.bool_],
    rng: np.random.Generator,
) -> Tokens:
    """Whole ENV segments, with their speakers, swap places within one transcript."""
    starts = np.flatnonzero(is_speaker[episode])
    lengths = np.diff(starts, append=len(episode))
    order = np.arange(len(starts))
    env = is_env[episode[starts + 1]]
    order[env] = rng.permutation(order[env])
    starts, lengths = starts[order], lengths[order]
    shifts = starts - (np.cumsum(lengths) - lengths)
    return episode[np.arange(len(episode)) + np.repeat(shifts, lengths)]


def _joined(episodes: list[Tokens]) -> Tokens:
    end = np.array([SPECIAL_TOKENS.index(EOS)], dtype=np.int32)
    return np.concatenate([end[:0], *(part for episode in episodes for part in (episode, end))])


def _cut(tokens: Tokens, is_env: NDArray[np.bool_], recipe: Recipe) -> Tokens:
    windows = tokens[: len(tokens) // recipe.window * recipe.window].reshape(-1, recipe.window)
    env = is_env[windows].sum(axis=1)
    return windows[(env >= recipe.min_env_tokens) & (env <= recipe.max_env_share * recipe.window)]


def _vocabulary(tokens: list[str], windows: Tokens, stimuli: Stimuli, size: int) -> list[str]:
    """The test words always; then the paper's nouns and the prompts' words; then by frequency."""
    counts = np.bincount(windows.ravel(), minlength=len(tokens))
    seen = [tokens[i] for i in np.argsort(-counts, kind="stable") if counts[i]]
    targets = [word_token(word, stream) for word in stimuli.words for stream in ("ENV", "LAN")]
    required = dict.fromkeys([*SPECIAL_TOKENS, SPEAKER, *targets])
    if len(required) >= size:
        raise MechgroundError(
            f"vocab_size ({size}) leaves no room beside the {len(stimuli.words)} test words in "
            f"both streams. Raise it well above {len(required)}."
        )
    wanted = {token for context in stimuli.contexts for token in context.prompt()}
    wanted |= {word_token(word, stream) for word in paper_nouns() for stream in ("ENV", "LAN")}
    room = (size - len(required)) // 2  # the most frequent tokens keep half of what is left
    favoured = [token for token in seen if token in wanted and token not in required][:room]
    return list(required | dict.fromkeys(favoured) | dict.fromkeys(seen))[:size]


def make_windows(dataset: Dataset, recipe: Recipe, stimuli: Stimuli, seed: int) -> Windows:
    """Episodes are joined with <eos> between them and cut into windows that do not overlap."""
    is_env, is_speaker = (stream_mask(dataset.vocabulary, stream) for stream in ("ENV", None))
    rng = np.random.default_rng([seed, _CONTROL])
    episodes = dataset.split(held_out=False)
    if recipe.control == "shuffle-within":
        episodes = [shuffle_within(episode, is_env, is_speaker, rng) for episode in episodes]
    tokens = _joined(episodes)
    if recipe.control == "shuffle-env":
        tokens = shuffle_env(tokens, is_env, rng)
    train = _cut(tokens, is_env, recipe)
    if not len(train):
        raise MechgroundError(
            f"{dataset.path}: its {len(tokens):,} training tokens give no window of "
            f"{recipe.window} with {recipe.min_env_tokens} to "
            f"{int(recipe.max_env_share * recipe.window)} ENV tokens. Add data, or change window, "
            "min_env_tokens or max_env_share with --set."
        )
    held_out = _cut(_joined(dataset.split(held_out=True)), is_env, recipe)
    held_out = np.random.default_rng(0).permutation(held_out)
    vocabulary = _vocabulary(dataset.vocabulary, train, stimuli, recipe.vocab_size)
    ids = {token: i for i, token in enumerate(vocabulary)}
    new_id = np.array([ids.get(token, ids[UNK]) for token in dataset.vocabulary], dtype=np.int32)
    return Windows(vocabulary, new_id[train], new_id[held_out])


def count_words(windows: Windows) -> pd.DataFrame:
    """For each word with both tokens in the vocabulary: their counts, and the windows with both."""
    ids = {token: i for i, token in enumerate(windows.vocabulary)}
    words = [token.removesuffix(":<ENV>") for token in ids if stream_of(token) == "ENV"]
    words = [word for word in words if word_token(word, "LAN") in ids]
    counts, present = {}, []
    for stream in ("ENV", "LAN"):
        word_of = np.full(len(ids), -1, dtype=np.int32)
        word_of[[ids[word_token(word, stream)] for word in words]] = np.arange(len(words))
        rows, columns = np.nonzero((word_of >= 0)[windows.train])
        found = word_of[windows.train[rows, columns]]
        counts[f"{stream.lower()}_count"] = np.bincount(found, minlength=len(words))
        present.append(rows * len(words) + found)
    together = np.bincount(
        np.intersect1d(present[0], present[1]) % len(words), minlength=len(words)
    )
    return pd.DataFrame({"word": words, **counts, "cooccurrence": together})


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, windows: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(windows)


def batch_at(train: Tokens, step: int, batch: int, seed: int) -> Tokens:
    """The batch for update `step`, from 0. It depends on nothing else, so resuming is exact."""
    places = (divmod(i, len(train)) for i in range(step * batch, (step + 1) * batch))
    return train[[_epoch_order(seed, epoch, len(train))[i] for epoch, i in places]]
