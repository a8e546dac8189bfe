"""One run of the game at the paper's settings, against a plain loop, on synthetic features."""

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.plain_game import PlainGame, play_plainly
from benchmarks.race import OURS, Row, agreement, race
from benchmarks.setting import Setting
from mechground.game.board import Board, Group
from mechground.game.play import Learner, new_agents, play, rounds
from mechground.game.settings import GameSettings

_WIDTH, _CATEGORIES, _SEED = 384, 12, 16


def _board() -> Board:
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((16, _WIDTH))

    def group(count: int) -> Group:
        features = rng.standard_normal((count, 16)) @ directions / 4 + rng.standard_normal(
            (count, _WIDTH)
        )
        return Group(features.astype(np.float32), np.arange(count) % _CATEGORIES, 1)

    return Board("synthetic", {"train": group(528), "validation": group(132)}, [], [])


def _first_losses(board: Board, settings: GameSettings, loss: str) -> str:
    """Adam magnifies rounding error, so in float32 the two runs part after a few batches."""
    sides = (
        Learner(*new_agents(_WIDTH, settings, _SEED), settings, loss),
        PlainGame(_WIDTH, settings, loss, _SEED),
    )
    train, losses = board.groups["train"], []
    for rows, draws in list(rounds(train, settings, _SEED, 1))[:2]:
        batch = torch.from_numpy(train.features[rows]), torch.from_numpy(draws)
        losses.append([sides[0].update(*batch)[0] / len(rows), sides[1].update(*batch) / len(rows)])
    return agreement(*np.transpose(losses), 1e-3, "nats")  # type: ignore[call-arg]


def _row(board: Board, settings: GameSettings, loss: str) -> Row:
    check = _first_losses(board, settings, loss)
    laps = race(
        {
            OURS: lambda: play(board, settings, loss, _SEED, torch.device("cpu"))["epochs"],
            "peer": lambda: play_plainly(board, settings, loss, _SEED),
        },
        rounds=1 if settings.epochs > 10 else 3,
    )
    accuracies = " and ".join(f"{lap.result[-1]['accuracy']:.2f}" for lap in laps.values())
    return Row(
        f"Game, {loss}, length {settings.length}, {settings.epochs} epochs",
        "plain loop",
        laps[OURS],
        laps["peer"],
        None,
        f"the first two batches' losses {check}; final accuracy {accuracies}",
    )


def run(_: Setting) -> Iterator[Row]:
    board = _board()
    yield _row(board, GameSettings(), "ce+rsa")
    yield _row(board, GameSettings(length=10, epochs=1), "ce")
