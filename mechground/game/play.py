"""One run of the game: train a speaker and a listener, measuring them after every epoch."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from mechground.core.arithmetic import full_precision
from mechground.core.errors import MechgroundError
from mechground.core.progress import progress
from mechground.game.agents import Listener, Speaker
from mechground.game.board import Board, Group
from mechground.game.measures import GroupEvaluator
from mechground.game.settings import GameSettings
from mechground.game.soft_rank import soft_unit_ranks

_SMALLEST_BATCH = 3  # for a correlation between distances


class Round(NamedTuple):
    candidates: NDArray[np.intp]  # batch, candidate: rows of the training set, the target first
    draws: NDArray[np.float32]  # batch, length: uniform numbers that pick the speaker's symbols


def new_agents(features: int, settings: GameSettings, seed: int) -> tuple[Speaker, Listener]:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return Speaker(features, settings), Listener(features, settings)


def rounds(train: Group, settings: GameSettings, seed: int, epoch: int) -> Iterator[Round]:
    """An epoch's batches. They do not depend on the loss, so two losses can be compared by seed."""
    rng = np.random.default_rng([seed, epoch])
    order = rng.permutation(len(train.labels))
    for start in range(0, len(order) - _SMALLEST_BATCH + 1, settings.batch):
        targets = order[start : start + settings.batch]
        keys = rng.random((len(targets), len(order)))
        keys[train.labels[targets, None] != train.labels] = np.inf
        keys[range(len(targets)), targets] = np.inf
        distractors = keys.argpartition(train.distractors - 1, axis=1)[:, : train.distractors]
        draws = rng.random((len(targets), settings.length), np.float32)
        yield Round(np.column_stack([targets, distractors]), draws)


class Learner:
    """Per batch, with ce the listener's cross-entropy for each target, it minimises

        mean(ce) + mean((ce − baseline) log P(message)) − entropy bonus
                 + (1 − RSA_sl) + (1 − RSA_si) + (1 − RSA_li)      under `ce+rsa` only

    In the second term ce is a constant, and the baseline is its mean over all earlier batches.
    """

    def __init__(
        self, speaker: Speaker, listener: Listener, settings: GameSettings, loss: str
    ) -> None:
        self.speaker, self.listener, self.settings, self.loss = speaker, listener, settings, loss
        self.baseline, self.batches = 0.0, 0
        rates = {speaker: settings.speaker_lr, listener: settings.listener_lr}
        self.optimizer = torch.optim.Adam(
            [{"params": agent.parameters(), "lr": lr} for agent, lr in rates.items()], fused=True
        )

    def update(
        self,
        candidates: Float[Tensor, "batch candidate width"],
        draws: Float[Tensor, "batch length"],
    ) -> tuple[float, float]:
        """Take one step. Return the batch's summed cross-entropy in nats, and its hits."""
        speaker, listener, targets = self.speaker.train(), self.listener.train(), candidates[:, 0]
        by_speaker = speaker.see(targets)
        speech = speaker(by_speaker, draws)
        by_listener = listener.see(rearrange(candidates, "b c d -> (b c) d"))
        by_listener = rearrange(by_listener, "(b c) d -> b c d", b=len(targets))
        scores = listener.scores(listener(speech.messages), by_listener)
        ce = -F.log_softmax(scores, dim=1)[:, 0]
        reinforce = (ce.detach() - self.baseline) * speech.log_prob
        total = (ce + reinforce - self.settings.entropy * speech.entropy).mean()
        if not total.isfinite():
            raise MechgroundError("The loss is not finite. Lower speaker_lr or listener_lr.")
        if self.loss == "ce+rsa":
            spaces = (by_speaker, by_listener[:, 0], targets)
            ranks = [soft_unit_ranks(space, self.settings.rank_strength) for space in spaces]
            total = total + sum(1 - a @ b for a, b in itertools.combinations(ranks, 2))
        for agent in (speaker, listener):
            for weight in agent.parameters():
                if weight is not agent.gru.weight_hh:
                    weight.grad = None
        total.backward()
        speaker.gru.collect_gradient()
        listener.gru.collect_gradient()
        self.optimizer.step()
        self.batches += 1
        self.baseline += (ce.mean().item() - self.baseline) / self.batches
        best = scores == scores.max(1, keepdim=True).values
        return ce.sum().item(), (best[:, 0] / best.sum(1)).sum().item()


@torch.enable_grad()
@full_precision()
def play(
    board: Board, settings: GameSettings, loss: str, seed: int, device: torch.device
) -> dict[str, Any]:
    """`epochs` has the validation measures from epoch 0, before training; `final` every group's."""
    train = board.groups["train"]
    features = torch.from_numpy(train.features).to(device)
    speaker, listener = new_agents(features.shape[1], settings, seed)
    learner = Learner(speaker.to(device), listener.to(device), settings, loss)
    evaluate = GroupEvaluator(board.groups["validation"], device)
    measures, messages = evaluate(speaker, listener)
    epochs = [{"epoch": 0, "train_accuracy": np.nan, "train_ce": np.nan} | measures]
    with progress(f"{loss}, seed {seed}", settings.epochs, "epoch", transient=True) as bar:
        for epoch in range(1, settings.epochs + 1):
            sums, targets = np.zeros(2), 0
            for candidates, draws in rounds(train, settings, seed, epoch):
                sums += learner.update(features[candidates], torch.from_numpy(draws).to(device))
                targets += len(candidates)
            ce, accuracy = sums / targets
            measures, messages = evaluate(speaker, listener)
            epochs.append({"epoch": epoch, "train_accuracy": accuracy, "train_ce": ce} | measures)
            bar.update()
    others = {n: g for n, g in board.groups.items() if n not in ("train", "validation")}
    final = {
        name: GroupEvaluator(group, device)(speaker, listener)[0] for name, group in others.items()
    }
    return {
        "epochs": epochs,
        "final": {"validation": measures} | final,
        "messages": [[s for s in message if s] for message in messages.tolist()],
    }
