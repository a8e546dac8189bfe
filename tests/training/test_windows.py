import numpy as np
import pytest

from mechground import load_stimuli
from mechground.corpus.dataset import open_dataset, stream_mask
from mechground.training.counting import count_words
from mechground.training.recipe import load_recipe
from mechground.training.windows import (
    batch_at,
    make_windows,
    shuffle_env,
    shuffle_within,
)


@pytest.fixture(scope="module")
def dataset(data):
    return open_dataset(data)


def windows_of(dataset, **overrides):
    return make_windows(
        dataset, load_recipe("tiny", overrides=overrides), load_stimuli("playroom"), 0
    )


def segments(dataset, episode):
    text = " ".join(dataset.vocabulary[i] for i in episode)
    return text.replace(" <", "\n<").split("\n")


def test_shuffle_within_moves_whole_env_segments_only(dataset):
    episode = dataset.split(False)[0]
    masks = [stream_mask(dataset.vocabulary, stream) for stream in ("ENV", None)]
    before = segments(dataset, episode)
    after = segments(dataset, shuffle_within(episode, *masks, np.random.default_rng(0)))
    assert before != after
    assert sorted(before) == sorted(after)
    assert [s if "<LAN>" in s else "" for s in before] == [s if "<LAN>" in s else "" for s in after]


def test_shuffle_env_moves_env_tokens_only(dataset):
    is_env = stream_mask(dataset.vocabulary, "ENV")
    shuffled, env = (
        shuffle_env(dataset.tokens, is_env, np.random.default_rng(0)),
        is_env[dataset.tokens],
    )
    assert (shuffled[~env] == dataset.tokens[~env]).all()
    assert sorted(shuffled[env]) == sorted(dataset.tokens[env])
    assert (shuffled[env] != dataset.tokens[env]).mean() > 0.8


@pytest.mark.parametrize("control", ["shuffle-env", "shuffle-within"])
def test_a_control_breaks_the_planted_cooccurrence(dataset, control):
    plain, shuffled = (
        count_words(windows_of(dataset, window=16, control=c)).set_index("word")["cooccurrence"]
        for c in ("none", control)
    )
    assert shuffled["ball"] < plain["ball"] / 3


def test_windows_respect_the_env_filter_and_keep_the_test_words(dataset):
    windows = windows_of(dataset, min_env_tokens=20, max_env_share=0.375)
    env = stream_mask(windows.vocabulary, "ENV")[windows.train].sum(1)
    assert (env.min(), env.max()) == (20, 24)
    small = windows_of(dataset, vocab_size=60).vocabulary
    assert len(small) == 60
    assert {f"{w}:<{s}>" for w in load_stimuli("playroom").words for s in ("ENV", "LAN")} < set(
        small
    )


def test_counts_equal_a_plain_loop(dataset):
    windows = windows_of(dataset)
    texts = [[windows.vocabulary[i] for i in window] for window in windows.train]
    for row in count_words(windows).head(5).itertuples():
        env, lan = f"{row.word}:<ENV>", f"{row.word}:<LAN>"
        assert row.cooccurrence == sum(env in text and lan in text for text in texts)
        assert (row.env_count, row.lan_count) == tuple(
            sum(t.count(x) for t in texts) for x in (env, lan)
        )


def test_every_epoch_shows_each_window_once_in_a_new_order():
    shown = np.concatenate([batch_at(np.arange(10), step, 4, seed=0) for step in range(5)]).reshape(
        2, 10
    )
    assert (np.sort(shown) == np.arange(10)).all()
    assert (shown[0] != shown[1]).any()
