import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from benchmarks.plain_game import PlainGame
from mechground.game.board import Board, Group
from mechground.game.measures import GroupEvaluator, expected_accuracy
from mechground.game.play import Learner, new_agents, play, rounds
from mechground.game.settings import GameSettings
from mechground.game.soft_rank import soft_rank

CPU = torch.device("cpu")


def group(count, seed=0, distractors=1):
    features = np.random.default_rng(seed).normal(size=(count, 6)).astype(np.float32)
    return Group(features, np.arange(count) % 3, distractors)


@pytest.mark.parametrize(
    ("loss", "length", "distractors"), [("ce", 6, 1), ("ce+rsa", 2, 3), ("ce", 1, 1)]
)
def test_updates_equal_those_of_torchs_own_grus(loss, length, distractors):
    """In float64, since Adam magnifies rounding error."""
    settings = GameSettings(hidden=12, embedding=5, vocab_size=4, length=length, batch=8)
    train = group(50, distractors=distractors)
    plain = PlainGame(6, settings, loss, seed=3)
    agents = new_agents(6, settings, seed=3)
    for agent in (*agents, plain.speaker, plain.listener):
        agent.double()
    ours = Learner(*agents, settings, loss)
    for rows, draws in rounds(train, settings, 3, 1):
        batch = torch.from_numpy(train.features[rows]).double(), torch.from_numpy(draws).double()
        assert ours.update(*batch)[0] == pytest.approx(plain.update(*batch), abs=1e-7)
    for own, twin in zip(agents, (plain.speaker, plain.listener), strict=True):
        for a, b in zip(own.parameters(), twin.parameters(), strict=True):
            assert torch.allclose(a, b, atol=1e-6)
    held_out = group(30, seed=1)
    held_out = held_out._replace(features=held_out.features.astype(float))
    assert GroupEvaluator(held_out, CPU)(*agents)[0] == pytest.approx(
        plain.measure(held_out), abs=1e-4
    )


@given(st.integers(2, 6), st.integers(1, 5), st.integers(0, 99))
def test_accuracy_is_the_mean_over_every_draw_of_distractors(items, distractors, seed):
    distractors = min(distractors, items - 1)
    scores = np.random.default_rng(seed).integers(3, size=(items, items)).astype(float)
    for target, chance in enumerate(expected_accuracy(scores, distractors)):
        draws = itertools.combinations(np.delete(scores[target], target), distractors)
        own = scores[target, target]
        assert chance == pytest.approx(
            np.mean([(own >= max(d)) / (1 + d.count(own)) for d in draws])
        )


def test_distractors_are_other_images_of_the_category_and_new_each_time():
    train, met = group(36, distractors=2), Counter()
    for epoch in range(200):
        rows = np.concatenate([r.candidates for r in rounds(train, GameSettings(), 0, epoch)])
        assert sorted(rows[:, 0]) == list(range(36))
        assert all(len(set(row)) == 3 and len(set(train.labels[row])) == 1 for row in rows)
        met.update(rows[rows[:, 0] == 0, 1:].ravel())
    assert len(met) == 11
    assert min(met.values()) > 15


def test_soft_ranks_have_torchsorts_known_answer_both_limits_and_a_true_gradient():
    a, b = torch.tensor([[1.0, 2, 3, 4, 5], [5.0, 6, 7, 8, 7]])
    ranks = torch.stack([soft_rank(a, 1), soft_rank(b, 1)])
    assert torch.corrcoef(ranks)[0, 1].item() == pytest.approx(0.8321, abs=1e-4)
    x = torch.rand(20, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert np.allclose(soft_rank(x, 1e-6), rankdata(x))
    assert torch.allclose(soft_rank(x, 1), x - x.mean() + 10.5)
    assert torch.autograd.gradcheck(lambda v: soft_rank(v, 0.04), x.requires_grad_())


def test_the_agents_learn_and_the_penalty_keeps_them_aligned():
    board = Board("synthetic", {"train": group(240), "validation": group(90, seed=1)}, [], [])
    settings = GameSettings(hidden=32, embedding=8, epochs=12, listener_lr=0.01)
    plain, aligned = (play(board, settings, loss, 0, CPU)["epochs"] for loss in ("ce", "ce+rsa"))
    assert plain[0]["rsa_si"] == aligned[0]["rsa_si"]
    assert plain[0]["accuracy"] < 0.6 < 0.7 < min(plain[-1]["accuracy"], aligned[-1]["accuracy"])
    assert aligned[-1]["rsa_si"] > plain[0]["rsa_si"] > plain[-1]["rsa_si"]


@pytest.mark.gpu
def test_cuda_starts_from_the_same_agents_and_draws():
    board = Board("synthetic", {"train": group(64), "validation": group(30, seed=1)}, [], [])
    settings = GameSettings(hidden=32, epochs=1)
    cpu, cuda = (play(board, settings, "ce+rsa", 0, torch.device(d)) for d in ("cpu", "cuda"))
    assert cuda["epochs"][1]["train_ce"] == pytest.approx(cpu["epochs"][1]["train_ce"], abs=0.01)
