"""A study's finished runs, in groups that differ only in their seed, as draws to pool."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mechground.probes.heads.ranking import ROLES
from mechground.report.analysis import select
from mechground.series import layout
from mechground.series.run import Run, open_run
from mechground.stats.pooling import Draws, interval, mean_draws, over_seeds, r_squared_draws
from mechground.study.jobs import Job
from mechground.study.plan import Cell


class Curve(NamedTuple):
    """A measure along steps or layers."""

    along: list[int]
    seeds: list[Draws]  # each (draw, along)


def _by(table: pd.DataFrame, value: str, along: str) -> tuple[list[int], Draws]:
    wide = table.pivot(index=["item", "word", "context"], columns=along, values=value)
    labels = (wide.index.get_level_values(name) for name in ("word", "context"))
    return wide.columns.tolist(), mean_draws(wide, *labels)


@dataclass(frozen=True)
class Member:
    cell: Cell
    run: Run
    tables: list[str]

    @classmethod
    def of(cls, job: Job, tables: list[str]) -> "Member":
        return cls(job.cell, open_run(job.run), tables)

    def table(self, name: str, last: bool = False) -> pd.DataFrame:
        file = self.run.path / layout.RESULTS / f"{name}.parquet"
        table = pd.read_parquet(
            file, filters=[("step", "==", self.run.steps[-1])] if last else None
        )
        table.attrs = {}
        return table

    def roles(self, last: bool = False) -> pd.DataFrame:
        """How many heads of each layer have each role, on each prompt."""
        table = self.table("heads", last)
        table[list(ROLES)] = table[list(ROLES)] >= self.run.settings.threshold
        keys = ["step", "item", "word", "context", "layer"]
        return table.groupby(keys, as_index=False)[list(ROLES)].sum()

    def set_ablation(self, role: str) -> pd.DataFrame:
        """At the last step, chosen per prompt and zeroed, as in the paper."""
        rows = select(
            self.table("ablation", last=True), role=role, selection="per-prompt", mode="zero"
        )
        return rows.assign(excess=rows["ablated"] - rows["control"])


@dataclass(frozen=True)
class Group:
    """Each property needs its table; ask `has` first."""

    members: Sequence[Member]
    label: str  # its name without the parts that all groups share

    @property
    def cell(self) -> Cell:
        return self.members[0].cell

    @property
    def is_control(self) -> bool:
        return self.cell.resolved.control != "none" or bool(self.cell.resolved.withhold)

    def has(self, *tables: str) -> bool:
        return all(name in member.tables for member in self.members for name in tables)

    def pool(self, seeds: Sequence[Draws]) -> Draws:
        return over_seeds(seeds, self.cell.group)

    def last(self, curve: Curve) -> Draws:
        return self.pool([own[:, -1] for own in curve.seeds])

    def estimates(self, curve: Curve, along: str) -> pd.DataFrame:
        rows = [
            (at, *interval(draws))
            for at, draws in zip(curve.along, self.pool(curve.seeds).T, strict=True)
        ]
        table = pd.DataFrame(rows, columns=[along, "mean", "low", "high"])
        return table.assign(series=self.label, seeds=len(self.members))

    def _curve(self, rows: Callable[[Member], pd.DataFrame], value: str, along: str) -> Curve:
        return self._aligned([_by(rows(member), value, along) for member in self.members])

    @staticmethod
    def _aligned(found: list[tuple[list[int], Draws]]) -> Curve:
        """On a small corpus a shuffle can change a run's length by a step; the last still pairs."""
        count = min(len(along) for along, _ in found)
        kept = [*range(count - 1), -1]
        return Curve([found[0][0][n] for n in kept], [draws[:, kept] for _, draws in found])

    @cached_property
    def gain(self) -> Curve:
        return self._curve(lambda m: m.table("gain"), "gain", "step")

    def gain_on(self, words: Sequence[str]) -> Curve | None:
        """At the last step; None unless every run scored some of these words."""
        tables = [select(m.table("gain", last=True), word=list(words)) for m in self.members]
        return (
            self._aligned([_by(t, "gain", "step") for t in tables])
            if all(map(len, tables))
            else None
        )

    def counted_on(self, words: Sequence[str], predictor: str) -> Curve | None:
        """The gain of a count-based predictor that was built from each run's own windows."""
        files = [member.run.path / layout.COUNT_GAINS for member in self.members]
        tables = [select(pd.read_parquet(f), word=list(words)) for f in files if f.is_file()]
        if not tables or not all(map(len, tables)):
            return None
        return Curve([0], [mean_draws(t[predictor], t["word"], np.zeros(len(t))) for t in tables])

    @cached_property
    def r2(self) -> Curve | None:
        found = []
        for member in self.members:
            if (counts := member.run.counts()) is None:
                return None
            gains = member.table("gain").pivot_table("gain", "word", "step")
            met = counts.set_index("word")["cooccurrence"].reindex(gains.index).dropna()
            if len(met) < 3:
                return None
            found.append(
                (
                    gains.columns.tolist(),
                    r_squared_draws(np.log1p(met), gains.loc[met.index], met.index),
                )
            )
        return self._aligned(found)

    @cached_property
    def saliency(self) -> Curve:
        return self._curve(lambda m: m.table("saliency", last=True), "flow", "layer")

    @cached_property
    def lens(self) -> Curve:
        """The gain that each block adds, read through the tuned lens if there is one."""

        def rows(member: Member) -> pd.DataFrame:
            table = member.table("lens", last=True)
            best = select(table, lens="tuned" if (table["lens"] == "tuned").any() else "logit")
            return best.assign(gain=best["mismatch"] - best["match"])

        read = self._curve(rows, "gain", "layer")
        return Curve(read.along[:-1], [np.diff(own) for own in read.seeds])

    @cached_property
    def aggregate_heads(self) -> Curve:
        def rows(member: Member) -> pd.DataFrame:
            keys = ["step", "item", "word", "context"]
            return member.roles().groupby(keys, as_index=False)["aggregate"].sum()

        return self._curve(rows, "aggregate", "step")

    def heads_by_layer(self, role: str) -> Curve:
        return self._curve(lambda m: m.roles(last=True), role, "layer")

    def excess(self, role: str) -> Curve:
        return self._curve(lambda m: m.set_ablation(role), "excess", "step")


def make_groups(members: Sequence[Member]) -> list[Group]:
    by_name: dict[str, list[Member]] = {}
    for member in members:
        by_name.setdefault(member.cell.group, []).append(member)
    shared = [
        key for key in ("corpus", "recipe") if len({m.cell.labels[key] for m in members}) == 1
    ]

    def label(cell: Cell) -> str:
        parts = (
            v
            for key, v in cell.labels.items()
            if key not in shared and (key, v) != ("control", "none")
        )
        return " ".join(filter(None, parts))

    return [Group(own, label(own[0].cell)) for own in by_name.values()]


def find_baseline(group: Group, groups: Sequence[Group], control: str) -> Group | None:
    """The group with `control` and no withheld words whose recipe is otherwise the same.

    For a shuffle, another architecture's will do if this one has none.
    """

    def asked(other: Group) -> tuple[object, ...]:
        own = {k: v for k, v in other.cell.overrides.items() if k not in ("control", "withhold")}
        return other.cell.corpus, other.cell.recipe, own

    found = [
        other
        for other in groups
        if other.has("gain")
        and (other.cell.resolved.control, other.cell.resolved.withhold) == (control, ())
        and asked(other) == asked(group)
        and (control != "none" or other.cell.arch == group.cell.arch)
    ]
    return min(found, key=lambda other: other.cell.arch != group.cell.arch, default=None)
