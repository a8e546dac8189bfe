"""Per-item tables as means and intervals. The summary, findings and figures all read these."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mechground.report.results import Results
from mechground.stats.association import paired_permutation_p, r_squared, r_squared_interval
from mechground.stats.intervals import mean_interval

ROLES = ("aggregate", "gather")
_ITEM = ["item", "word", "context"]


def estimate(table: pd.DataFrame, measures: Sequence[str], by: Sequence[str] = ()) -> pd.DataFrame:
    """A row of `mean`, `low`, `high` and `prompts` for each step, cell of `by` and measure."""
    keys = ["step", *by]
    wide = (
        table.set_index([*_ITEM, *keys])[list(measures)]
        .rename_axis(columns="measure")
        .unstack(keys)
    )
    words, contexts = (wide.index.get_level_values(name) for name in ("word", "context"))
    mean, low, high = mean_interval(wide.to_numpy(float), words.to_numpy(), contexts.to_numpy())
    rows = wide.columns.to_frame(index=False)
    return rows.assign(mean=mean, low=low, high=high, prompts=wide.notna().sum().to_numpy())


def select(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """The rows whose columns have these values, or for a list, one of them."""
    for column, value in values.items():
        table = table[table[column].isin(value if isinstance(value, list) else [value])]
    return table


def one(table: pd.DataFrame, **values: Any) -> pd.Series:
    """The single row with these values; all NaN if there is none."""
    rows = select(table, **values)
    return rows.iloc[0] if len(rows) else pd.Series(np.nan, table.columns)


def _against_control(
    table: pd.DataFrame, by: list[str], treated: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The prompts on which a set of heads is judged, and per group its size and test.

    Those are the prompts with a fair control, so that both sides are means over the same prompts.
    Where no prompt has one, they are all that have a set, and there is no control and no test.
    """
    keys = ["step", *by]
    fair = table["control"].notna()
    judged = fair | (
        table[treated].notna() & ~fair.groupby([table[k] for k in keys]).transform("any")
    )
    tests = []
    for key, group in table.assign(judged=judged).groupby(keys):
        paired = group[group["control"].notna()]
        differences = paired[treated] - paired["control"]
        tests.append(
            dict(zip(keys, key, strict=True))
            | {
                "heads": group["heads"].mean(),
                "unpaired": group[treated].mean(),
                "of_prompts": len(group),
                "judged_prompts": int(group["judged"].sum()),
                "unfair_prompts": int(group["unfair"].sum()),
                "p": paired_permutation_p(differences, paired["word"]) if len(paired) else np.nan,
            }
        )
    values = list(table.select_dtypes("float"))
    masked = table.copy()
    masked.loc[~judged, values] = np.nan
    return masked, pd.DataFrame(tests)


@dataclass
class Analysis:
    """Each property needs the table of its name; ask `has` first."""

    results: Results
    label: str

    def has(self, table: str) -> bool:
        return table in self.results.tables

    @property
    def last(self) -> int:
        return self.results.steps[-1]

    @property
    def synthetic(self) -> bool:
        return bool(self.results.run.manifest.get("data", {}).get("synthetic"))

    def prompts(self, table: str) -> int:
        """For a table with no row an item, the words or pictures behind it."""
        rows = self.results.tables[table]
        return rows["item"].nunique() if "item" in rows else int(rows["items"].max())

    @cached_property
    def records(self) -> dict[int, dict[str, Any]]:
        return {step: self.results.run.checkpoint(step).record() for step in self.results.steps}

    @cached_property
    def counts(self) -> pd.DataFrame | None:
        return self.results.run.counts()

    @cached_property
    def gain(self) -> pd.DataFrame:
        measures = ["match", "mismatch", "no_env", "gain", "near_gain"]
        return estimate(self.results.tables["gain"], measures)

    @cached_property
    def categories(self) -> pd.DataFrame | None:
        table = self.results.tables["gain"]
        named = table[table["category"] != ""] if "category" in table else table[:0]
        return estimate(named, ["gain"], ["category"]) if len(named) else None

    @cached_property
    def words(self) -> pd.DataFrame:
        """A row for each step and word, with its counts if the run kept them."""
        table = self.results.tables["gain"]
        groups = table.groupby(["step", "word"], sort=False)
        words = groups[["match", "mismatch", "no_env", "gain", "near_gain"]].mean()
        words["category"] = groups["category"].first() if "category" in table else ""
        words = words.reset_index()
        return words if self.counts is None else words.merge(self.counts, on="word", how="left")

    @cached_property
    def r2(self) -> pd.DataFrame | None:
        """Gain regressed on log(1 + co-occurrence), across words."""
        if self.counts is None:
            return None
        rows = []
        for step, words in self.words.dropna(subset="cooccurrence").groupby("step"):
            points = np.log1p(words["cooccurrence"]), words["gain"]
            rows.append((step, r_squared(*points), *r_squared_interval(*points)))
        return pd.DataFrame(rows, columns=["step", "mean", "low", "high"])

    @cached_property
    def lens(self) -> pd.DataFrame:
        """`added` is the gain that a layer reads beyond the layer before."""
        table = self.results.tables["lens"].assign(gain=lambda t: t["mismatch"] - t["match"])
        table["added"] = table.groupby(["step", "item", "lens"])["gain"].diff()
        return estimate(table, ["match", "mismatch", "gain", "added"], ["lens", "layer"])

    @cached_property
    def lens_kl(self) -> pd.DataFrame:
        groups = self.results.tables["lens"].groupby(["step", "lens", "layer"], as_index=False)
        return groups["held_out_kl"].first()

    @property
    def best_lens(self) -> str:
        return "tuned" if (self.lens["lens"] == "tuned").any() else "logit"

    @cached_property
    def saliency(self) -> pd.DataFrame:
        return estimate(self.results.tables["saliency"], ["flow"], ["layer"])

    @cached_property
    def heads(self) -> pd.DataFrame:
        groups = self.results.tables["heads"].groupby(["step", "layer", "head"], as_index=False)
        return groups[["aggregate", "gather", "flow"]].mean()

    def ranked_heads(self, role: str, step: int) -> pd.DataFrame:
        """By score; but aggregate heads that reach the threshold come first by the saliency that
        they carry, since a large share of next to nothing does not make a head the leading one.
        """
        heads = select(self.heads, step=step)
        reaches = heads[role] >= self.results.settings.threshold
        carried = heads["flow"] * (reaches & (role == "aggregate"))
        return heads.assign(reaches=reaches, carried=carried).sort_values(
            ["carried", role], ascending=False
        )

    def top_head(self, role: str, step: int) -> tuple[int, int]:
        best = self.ranked_heads(role, step).iloc[0]
        return int(best["layer"]), int(best["head"])

    @cached_property
    def head_ablation(self) -> pd.DataFrame:
        groups = self.results.tables["head_ablation"].groupby(
            ["step", "mode", "layer", "head"], as_index=False
        )
        return groups[["cost", "gain_lost"]].mean()

    @cached_property
    def ablation(self) -> pd.DataFrame:
        by = ["role", "selection", "mode"]
        table, tests = _against_control(self.results.tables["ablation"], by, "ablated")
        table["cost"] = table["ablated"] - table["intact"]
        table["control_cost"] = table["control"] - table["intact"]
        table["excess"] = table["ablated"] - table["control"]
        measures = ["intact", "ablated", "control", "cost", "control_cost", "excess"]
        measures += ["intact_gain", "ablated_gain", "control_gain"]
        return estimate(table, measures, by).merge(tests, on=["step", *by])

    @cached_property
    def sufficiency(self) -> pd.DataFrame:
        table, tests = _against_control(self.results.tables["sufficiency"], [], "restored")
        table["excess"] = table["restored"] - table["control"]
        return estimate(table, ["gain", "restored", "control", "excess"]).merge(tests, on="step")

    @cached_property
    def patching(self) -> pd.DataFrame:
        """`unit` is a head or a region. A region's positions are averaged within each prompt."""
        table = self.results.tables["patching"]
        table = table.assign(unit=table["region"].fillna(table["head"].astype(str)))
        keys = ["step", "site", "direction", "layer", "unit"]
        by_item = table.groupby([*keys, "item"], sort=False)[["effect", "gain"]].mean()
        return by_item.groupby(keys, sort=False).mean().reset_index()

    @cached_property
    def knockout(self) -> pd.DataFrame:
        return estimate(self.results.tables["knockout"], ["cost", "gain_lost", "gain"], ["layer"])

    @cached_property
    def distance(self) -> pd.DataFrame:
        return estimate(self.results.tables["distance"], ["gain"], ["distance"])

    @cached_property
    def blanking(self) -> pd.DataFrame:
        table = self.results.tables["blanking"].assign(excess=lambda t: t["gain"] - t["control"])
        return estimate(table, ["gain", "control", "excess"])

    @property
    def has_boxed_saliency(self) -> bool:
        return self.has("patch_saliency") and self.results.stimuli.boxed is not None

    @cached_property
    def patch_saliency(self) -> pd.DataFrame:
        table = self.results.tables["patch_saliency"].assign(
            excess=lambda t: t["inside"] - t["area"]
        )
        return estimate(table, ["inside", "area", "excess"])

    def custom(self, name: str) -> pd.DataFrame:
        """The mean of each numeric column of a user's table that is not a label."""
        table = self.results.tables[name].drop(
            columns=[*_ITEM, "seed", "layer", "head"], errors="ignore"
        )
        means = table.groupby("step").mean(numeric_only=True).reset_index()
        return (
            means.set_index("step")
            .rename_axis(columns="measure")
            .stack()
            .rename("mean")
            .reset_index()
        )
