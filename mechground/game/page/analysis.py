"""The game's runs as tables, with intervals over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.files import plain
from mechground.game.sweep import FORMAT, Cell, Game
from mechground.report.estimates import select
from mechground.stats.seeds import pearson, t_interval

CHANNEL = ["encoder", "vocab_size", "length"]
RUN = [*CHANNEL, "loss", "seed"]
RSA = ["rsa_sl", "rsa_si", "rsa_li"]
MEASURES = ["accuracy", *RSA, "topsim", "messages"]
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
    per_seed = table.groupby([*by, "seed"], sort=False)[list(measures)].mean()
    values, cells = per_seed.to_numpy(float), defaultdict(list)
    for row, (*key, _) in enumerate(per_seed.index):
        cells[tuple(key)].append(row)
    rows = [
        (*key, measure, *t_interval(by_seed), np.isfinite(by_seed).sum())
        for key, members in cells.items()
        for measure, by_seed in zip(measures, values[members].T, strict=True)
    ]
    return pd.DataFrame(rows, columns=[*by, "measure", "mean", "low", "high", "seeds"])


class GameAnalysis:
    """The *leading* runs are those of the first encoder and channel."""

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
        """From before training to its end, seed by seed."""
        first, last = (
            select(self.epochs, epoch=epoch).set_index(RUN)[MEASURES]
            for epoch in (0, self.settings.epochs)
        )
        return over_seeds((last - first).reset_index(), MEASURES, [*CHANNEL, "loss"])

    @cached_property
    def penalty(self) -> pd.DataFrame:
        """`ce+rsa` less `ce`, seed by seed."""
        plain_loss, with_rsa = (
            select(self.final, loss=loss).set_index([*CHANNEL, "group", "seed"])[MEASURES]
            for loss in ("ce", "ce+rsa")
        )
        differences = (with_rsa - plain_loss).dropna(how="all").reset_index()
        return over_seeds(differences, MEASURES, [*CHANNEL, "group"])

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """Across all runs of an encoder and a loss: its seeds, and in a sweep its channels."""
        rows = [
            {"encoder": encoder, "loss": loss, "topsim_with": measure}
            | pearson(runs["topsim"], runs[measure])
            | {"published": PUBLISHED[loss, measure]}
            for (encoder, loss), runs in self.validation.groupby(["encoder", "loss"], sort=False)
            for measure in ("accuracy", "rsa_sl")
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
            name: getattr(self, name) for name in ("means", "changes", "penalty", "correlations")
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
