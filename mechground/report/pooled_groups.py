"""A study's finished runs, in groups that differ only in their seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from mechground.series import layout
from mechground.series.run import Run
from mechground.stimuli.norms import Norms


@dataclass(frozen=True)
class Member:
    seed: int
    run: Run
    tables: Sequence[str]

    def table(self, name: str, last: bool = False) -> pd.DataFrame:
        file = self.run.path / layout.RESULTS / f"{name}.parquet"
        table = pd.read_parquet(
            file, filters=[("step", "==", self.run.steps[-1])] if last else None
        )
        table.attrs = {}
        return table


@dataclass(frozen=True, eq=False)
class Group:
    members: Sequence[Member]
    label: str  # its name without the parts that all groups share
    labels: Mapping[str, str]  # corpus, arch, recipe, control and variant
    withheld: Sequence[str]  # words
    setting: str  # equal for groups that differ only in their control and their withheld words
    norms: Norms | None = None  # children's ages, if the study names any

    @property
    def is_control(self) -> bool:
        return self.labels["control"] != "none" or bool(self.withheld)

    def has(self, *tables: str) -> bool:
        return all(name in member.tables for member in self.members for name in tables)

    def table(self, name: str, last: bool = False) -> pd.DataFrame:
        """Every seed's rows, at the first seed's steps.

        On a small corpus a shuffle can change a run's length by a step. The last steps still pair.
        """
        kept = [*range(min(len(member.run.steps) for member in self.members) - 1), -1]
        parts = []
        for member in self.members:
            steps = {member.run.steps[n]: self.members[0].run.steps[n] for n in kept}
            rows = member.table(name, last)
            rows = rows[rows["step"].isin(steps)]
            parts.append(rows.assign(step=rows["step"].map(steps), seed=member.seed))
        return pd.concat(parts, ignore_index=True)

    def baseline(self, groups: Sequence["Group"], control: str) -> "Group | None":
        """The group of this architecture, corpus and recipe that has `control` and all words."""
        wanted = self.setting, control, False
        found = [g for g in groups if (g.setting, g.labels["control"], bool(g.withheld)) == wanted]
        return max(found, key=lambda group: len(group.members), default=None)


def ordinary(groups: Sequence[Group], *tables: str) -> list[Group]:
    """Those that are no controls, and have these tables."""
    return [group for group in groups if not group.is_control and group.has(*tables)]
