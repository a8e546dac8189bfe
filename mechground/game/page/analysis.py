"""The game's runs as tables, with intervals over seeds."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.files import plain
from mechground.game.sweep import FORMAT, Cell, Game
from mechground.report.claims import FEWEST_SEEDS
from mechground.report.group import select
from mechground.stats.association import pearson
from mechground.stats.judgement import Judgement, Reason
from mechground.stats.means import seed_mean

CHANNEL = ["encoder", "vocab_size", "length"]
RUN = [*CHANNEL, "loss", "seed"]
RSA = ["rsa_sl", "rsa_si", "rsa_li"]
MEASURES = ["accuracy", *RSA, "topsim", "messages"]
SMALL_CHANGE = 0.02  # a smaller change in accuracy, RSA or TOPSIM does not count
_GROUPS = ("validation", "noise", "feature_noise", "pairs")

# Pearson's r with TOPSIM in section 5.3 of the paper.
PUBLISHED = {
    ("ce", "accuracy"): 0.856,
    ("ce+rsa", "accuracy"): 0.767,
    ("ce", "rsa_sl"): 0.838,
    ("ce+rsa", "rsa_sl"): 0.408,
}


def over_seeds(table: pd.DataFrame, measures: Sequence[str], by: Sequence[str]) -> pd.DataFrame:
    """A row of `mean`, `low`, `high` and `seeds` for each cell of `by` and each measure.

    A seed's several rows in one cell are averaged first.
    """
    rows = []
    per_seed = table.groupby([*by, "seed"], sort=False)[list(measures)].mean().astype(float)
    for cell, seeds in per_seed.reset_index().groupby(list(by), sort=False):
        for measure in measures:
            mean = seed_mean(seeds[measure])
            rows.append((*cell, measure, mean.mean, *mean.interval(), mean.words))
    return pd.DataFrame(rows, columns=[*by, "measure", "mean", "low", "high", "seeds"])


class GameAnalysis:
    """A game's runs as tables. The *leading* runs are those of the first encoder and channel."""

    def __init__(self, game: Game, played: Sequence[tuple[Cell, dict[str, Any]]]) -> None:
        self.game, self.played = game, played
        self.board, self.settings = played[0][0].board, played[0][0].settings
        full = list(dict.fromkeys(cell.board.encoder for cell, _ in played))
        short = [PurePath(name).name for name in full]
        self.encoders = {
            name: label if short.count(label) == 1 else f"{label} ({number})"
            for number, (name, label) in enumerate(zip(full, short, strict=True), 1)
        }
        self.losses = list(dict.fromkeys(cell.loss for cell, _ in played))
        epochs, final = [], []
        for cell, record in played:
            labels = self.labels(cell)
            epochs += [labels | row for row in record["epochs"]]
            final += [labels | {"group": name} | row for name, row in record["final"].items()]
        floats = dict.fromkeys(MEASURES, float)
        self.epochs = pd.DataFrame(epochs).astype(floats)
        self.final = pd.DataFrame(final).astype(floats)
        self.validation = select(self.final, group="validation")

    def labels(self, cell: Cell) -> dict[str, Any]:
        channel = self.encoders[cell.board.encoder], cell.settings.vocab_size, cell.settings.length
        return dict(zip(RUN, (*channel, cell.loss, cell.seed), strict=True))

    def leading(self, table: pd.DataFrame, encoder: str | None = None) -> pd.DataFrame:
        first = {key: self.labels(self.played[0][0])[key] for key in CHANNEL}
        return select(table, **first | ({"encoder": encoder} if encoder else {}))

    @property
    def channels(self) -> int:
        return len(self.final.drop_duplicates(["vocab_size", "length"]))

    @cached_property
    def means(self) -> pd.DataFrame:
        return over_seeds(self.final, MEASURES, [*CHANNEL, "loss", "group"])

    @cached_property
    def changes(self) -> pd.DataFrame:
        """Each run's measures at the end of training, minus those before it."""
        first, last = (
            select(self.epochs, epoch=epoch).set_index(RUN)[MEASURES]
            for epoch in (0, self.settings.epochs)
        )
        return (last - first).reset_index()

    @cached_property
    def penalty(self) -> pd.DataFrame:
        """Each seed's measures under `ce+rsa`, minus those under `ce`."""
        plain_loss, with_rsa = (
            select(self.final, loss=loss).set_index([*CHANNEL, "group", "seed"])[MEASURES]
            for loss in ("ce", "ce+rsa")
        )
        return (with_rsa - plain_loss).dropna(how="all").reset_index()

    def beats_chance(self, group: str, loss: str, encoder: str | None = None) -> Judgement:
        """Judge the accuracy of the leading runs on one group of inputs."""
        accuracy = select(self.leading(self.final, encoder), group=group, loss=loss)["accuracy"]
        chance = np.full(len(accuracy), self.board.groups[group].chance)
        estimate, control, excess = map(seed_mean, (accuracy, chance, accuracy - chance))
        obstacle = Reason.FEW_SEEDS if estimate.words < FEWEST_SEEDS else None
        return Judgement(estimate, control, excess, SMALL_CHANGE, obstacle=obstacle)

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """TOPSIM's correlations across all the seeds and channels of each encoder and loss."""
        rows = [
            {"encoder": encoder, "loss": loss, "topsim_with": measure}
            | {"r": r.mean, "low": r.low, "high": r.high, "p": p, "n": r.words}
            | {"published": PUBLISHED[loss, measure]}
            for (encoder, loss), runs in self.validation.groupby(["encoder", "loss"], sort=False)
            for measure in ("accuracy", "rsa_sl")
            for r, p in [pearson(runs["topsim"], runs[measure])]
        ]
        return pd.DataFrame(rows)

    def _run_summary(self, cell: Cell, record: dict[str, Any]) -> dict[str, Any]:
        final, first, last = record["final"], record["epochs"][0], record["epochs"][-1]
        accuracy = {group: final.get(group, {}).get("accuracy") for group in _GROUPS}
        undefined = "all messages are the same" if last["messages"] == 1 else "no distance varies"
        return (
            self.labels(cell)
            | {"accuracy": accuracy | {"train": last["train_accuracy"]}}
            | {key: last[key] for key in MEASURES[1:]}
            | {"topsim_undefined": undefined if last["topsim"] is None else None}
            | {"initial": {key: first[key] for key in MEASURES}}
            | {g: {key: final[g][key] for key in RSA} if g in final else None for g in _GROUPS[1:]}
        )

    def summary(self) -> dict[str, Any]:
        tables = {
            "means": self.means,
            "changes": over_seeds(self.changes, MEASURES, [*CHANNEL, "loss"]),
            "penalty": over_seeds(self.penalty, MEASURES, [*CHANNEL, "group"]),
            "correlations": self.correlations,
        }
        return plain(
            {
                "format": FORMAT,
                "synthetic": self.game.synthetic,
                "settings": self.settings.model_dump(),
                "inputs": {name: len(group.labels) for name, group in self.board.groups.items()},
                "categories": self.board.categories,
                "notes": self.game.notes,
                "runs": [self._run_summary(*run) for run in self.played],
            }
            | {name: table.to_dict("records") for name, table in tables.items()}
        )
