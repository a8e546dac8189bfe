"""The referential game as one would first write it: torch's own GRUs, and a loop over batches.

It is the benchmark's peer, and the slow twin that the tests hold `mechground.game` to. It starts
from the same weights and takes the same random draws, so the two can be compared number by number.
"""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from torch import Tensor, nn

from mechground.game.board import Board, Group
from mechground.game.play import new_agents, rounds
from mechground.game.settings import GameSettings
from mechground.game.soft_rank import soft_rank


def edit_distance(a: list[int], b: list[int]) -> int:
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (x != y)))
    return row[-1]


def soft_rsa(a: Tensor, b: Tensor, strength: float) -> Tensor:
    upper = tuple(torch.triu_indices(len(a), len(a), 1))
    cosines = [(F.normalize(x) @ F.normalize(x).T)[upper] for x in (a, b)]
    return torch.corrcoef(torch.stack([soft_rank(c, strength) for c in cosines]))[0, 1]


class PlainGame:
    def __init__(self, features: int, settings: GameSettings, loss: str, seed: int) -> None:
        self.settings, self.loss, self.losses = settings, loss, list[float]()
        self.speaker, self.listener = new_agents(features, settings, seed)
        cell = nn.GRUCell(settings.embedding, settings.hidden)
        cell.load_state_dict(self.speaker.gru.state_dict())
        gru = nn.GRU(settings.embedding, settings.hidden, batch_first=True)
        gru.load_state_dict({f"{k}_l0": v for k, v in self.listener.gru.state_dict().items()})
        self.speaker.register_module("gru", cell)
        self.listener.register_module("gru", gru)
        self.optimizer = torch.optim.Adam(
            [
                {"params": self.speaker.parameters(), "lr": settings.speaker_lr},
                {"params": self.listener.parameters(), "lr": settings.listener_lr},
            ]
        )

    def speak(self, state: Tensor, draws: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Messages, their lengths with the end symbol, log-probabilities and entropies."""
        embedded, steps = self.speaker.start.expand(len(state), -1), []
        for place in range(self.settings.length):
            state = self.speaker.gru(embedded, state)
            choice = torch.distributions.Categorical(logits=self.speaker.choose(state))
            symbols = choice.logits.argmax(1)
            if draws is not None:
                bounds = choice.probs.cumsum(1)[:, :-1].contiguous()
                symbols = torch.searchsorted(bounds, draws[:, [place]], right=True)[:, 0]
            steps.append((symbols, choice.log_prob(symbols), choice.entropy()))
            embedded = self.speaker.embed(symbols)
        messages, log_probs, entropies = (
            F.pad(torch.stack(part, 1), (0, 1)) for part in zip(*steps, strict=True)
        )
        lengths = (messages == 0).int().argmax(1) + 1
        said = torch.arange(messages.shape[1]) < lengths[:, None]
        return messages, lengths, (log_probs * said).sum(1), (entropies * said).sum(1) / lengths

    def listen(self, messages: Tensor, lengths: Tensor) -> Tensor:
        packed = nn.utils.rnn.pack_padded_sequence(
            self.listener.embed(messages), lengths, batch_first=True, enforce_sorted=False
        )
        return self.listener.gru(packed)[1][0]

    def update(self, candidates: Tensor, draws: Tensor) -> float:
        settings, targets = self.settings, candidates[:, 0]
        r_s = self.speaker.train().see(targets)
        r_l = self.listener.train().see(candidates.flatten(0, 1)).unflatten(0, candidates.shape[:2])
        messages, lengths, log_prob, entropy = self.speak(r_s, draws)
        scores = F.cosine_similarity(self.listen(messages, lengths)[:, None], r_l, dim=2)
        first = torch.zeros(len(targets), dtype=torch.long)
        ce = F.cross_entropy(scores / settings.temperature, first, reduction="none")
        baseline = float(np.mean(self.losses)) if self.losses else 0.0
        total = ce.mean() + ((ce.detach() - baseline) * log_prob).mean()
        total = total - settings.entropy * entropy.mean()
        if self.loss == "ce+rsa":
            for a, b in itertools.combinations((r_s, r_l[:, 0], targets), 2):
                total = total + 1 - soft_rsa(a, b, settings.rank_strength)
        self.optimizer.zero_grad()
        total.backward()
        self.optimizer.step()
        self.losses.append(ce.mean().item())
        return ce.sum().item()

    @torch.no_grad()
    def measure(self, group: Group) -> dict[str, float]:
        """Accuracy is for one distractor."""
        features = torch.from_numpy(group.features)
        r_s, r_l = self.speaker.eval().see(features), self.listener.eval().see(features)
        padded, lengths, _, _ = self.speak(r_s, None)
        scores = (F.normalize(self.listen(padded, lengths)) @ F.normalize(r_l).T).numpy()
        wins = (1 + np.sign(scores.diagonal()[:, None] - scores)) / 2
        rivals = (group.labels[:, None] == group.labels) & ~np.eye(len(scores), dtype=bool)
        messages = [m[: n - 1] for m, n in zip(padded.tolist(), lengths.tolist(), strict=True)]
        edits = [edit_distance(a, b) for a, b in itertools.combinations(messages, 2)]

        def distances(vectors: Tensor) -> NDArray[np.float64]:
            return pdist(vectors.double().numpy(), "cosine")

        speaker, listener, image = map(distances, (r_s, r_l, features))
        return {
            "accuracy": ((wins * rivals).sum(1) / rivals.sum(1)).mean(),
            "rsa_sl": spearmanr(speaker, listener).statistic,
            "rsa_si": spearmanr(speaker, image).statistic,
            "rsa_li": spearmanr(listener, image).statistic,
            "topsim": spearmanr(image, edits).statistic if any(edits) else np.nan,
            "messages": len(set(map(tuple, messages))),
        }


def play_plainly(
    board: Board, settings: GameSettings, loss: str, seed: int
) -> list[dict[str, float]]:
    """The validation measures before training and after each epoch."""
    train, validation = board.groups["train"], board.groups["validation"]
    features = torch.from_numpy(train.features)
    game = PlainGame(features.shape[1], settings, loss, seed)
    epochs = [game.measure(validation)]
    for epoch in range(1, settings.epochs + 1):
        batches = list(rounds(train, settings, seed, epoch))
        ce = sum(game.update(features[rows], torch.from_numpy(draws)) for rows, draws in batches)
        epochs.append(game.measure(validation) | {"train_ce": ce / sum(len(b[0]) for b in batches)})
    return epochs
