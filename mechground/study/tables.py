"""A study's tables: everything in long form, the heads' tests, onsets, and withheld words."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from mechground.probes.heads.ranking import ROLES
from mechground.report.analysis import select
from mechground.report.findings import ALPHA, EVIDENCE_BITS
from mechground.stats.association import paired_permutation_p
from mechground.stats.pooling import half_way, holm, interval
from mechground.study.groups import Group, Member, find_baseline

_CONDITIONS = ["lens", "role", "selection", "mode", "site", "direction", "region", "distance"]
_LABELS = ["corpus", "arch", "recipe", "control", "variant", "seed"]
_COLUMNS = [*_LABELS, "step", "probe", "measure", "layer", "head", *_CONDITIONS, "word", "value"]
_ESTIMATE = ["mean", "low", "high"]


def _long(member: Member) -> Iterator[pd.DataFrame]:
    for name in member.tables:
        table = member.table(name).drop(columns="seed")
        measures = [*table.select_dtypes("float"), *(["heads"] if "heads" in table else [])]
        # In `gain`, any other column is one of the stimuli's own.
        keys = [
            "step",
            *(c for c in ("layer", "head", *_CONDITIONS) if c in table and name != "gain"),
        ]
        if "word" in table:
            table = table.groupby([*keys, "word"], dropna=False)[measures].mean().reset_index()
        if name == "gain":
            yield table.melt([*keys, "word"], measures, "measure").assign(probe=name)
        means = table.groupby(keys, dropna=False)[measures].mean().reset_index()
        yield means.melt(keys, measures, "measure").assign(probe=name)
    records = pd.DataFrame([c.record() | {"step": c.step} for c in member.run.checkpoints])
    facts = records.reindex(columns=["step", "tokens_seen", "train_bits", "validation_bits"])
    yield facts.astype(float).melt("step", var_name="measure").assign(probe="training")


def everything(members: Sequence[Member]) -> pd.DataFrame:
    """One row a number: means over words, and for gain each word's own as well."""
    parts = [part.assign(**m.cell.labels, seed=m.cell.seed) for m in members for part in _long(m)]
    table = pd.concat(parts, ignore_index=True).reindex(columns=_COLUMNS).dropna(subset="value")
    return table.astype(dict.fromkeys(["step", "layer", "head", "distance"], "Int64"))


def head_tests(groups: Sequence[Group]) -> pd.DataFrame:
    """Does zeroing a head lose gain at the last step? Corrected for all heads of its run."""
    rows = []
    for group in (g for g in groups if g.has("head_ablation", "heads")):
        for member in group.members:
            scores = member.table("heads", last=True).groupby(["layer", "head"])[list(ROLES)].mean()
            zeroed = select(member.table("head_ablation", last=True), mode="zero")
            own = scores.join(
                zeroed.groupby(["layer", "head"]).apply(
                    lambda t: pd.Series(
                        {
                            "gain_lost": t["gain_lost"].mean(),
                            "p": paired_permutation_p(t["gain_lost"], t["word"]),
                        }
                    )
                )
            )
            role = scores.idxmax(axis=1).where(
                scores.max(axis=1) >= member.run.settings.threshold, "neither"
            )
            own = own.assign(p_holm=holm(own["p"]), role=role).reset_index()
            own["needed"] = (own["p_holm"] < ALPHA) & (own["gain_lost"] > EVIDENCE_BITS)
            rows.append(
                pd.concat(
                    [
                        pd.DataFrame({"group": group.label, "seed": member.cell.seed}, own.index),
                        own,
                    ],
                    axis=1,
                )
            )
    return pd.concat(rows, ignore_index=True) if rows else pd.DataFrame()


def onsets(groups: Sequence[Group]) -> pd.DataFrame:
    """The steps at which gain and aggregate heads are half-way up, and how far gain lags."""
    rows = []
    for group in (g for g in groups if g.has("gain") and not g.is_control):
        curves = {"gain": group.gain} | (
            {"aggregate heads": group.aggregate_heads} if group.has("heads") else {}
        )
        found = {name: [half_way(c.along, own) for own in c.seeds] for name, c in curves.items()}
        if len(found) == 2:
            found["lag"] = list(np.subtract(found["gain"], found["aggregate heads"]))
        rows += [(group.label, name, *interval(group.pool(seeds))) for name, seeds in found.items()]
    return pd.DataFrame(rows, columns=["group", "onset", *_ESTIMATE])


def withheld(groups: Sequence[Group]) -> pd.DataFrame:
    """Gain on the withheld words alone, by each model and predictor."""
    rows = []
    for group in (g for g in groups if g.cell.resolved.withhold and g.has("gain")):
        words = group.cell.resolved.withhold
        ordinary, shuffled = (find_baseline(group, groups, c) for c in ("none", "shuffle-within"))
        sides = [
            ("model", "all windows", ordinary),
            ("model", "withheld", group),
            ("model", "shuffle-within", shuffled),
        ]
        sides += [(p, w, g) for p in ("direct", "topic") for _, w, g in sides[:2]]
        for predictor, windows, own in sides:
            curve = own and (
                own.gain_on(words) if predictor == "model" else own.counted_on(words, predictor)
            )
            if own and curve:
                name = predictor if predictor == "model" else f"{predictor} counts"
                rows.append(
                    (group.label, name, windows, *interval(own.last(curve)), len(own.members))
                )
    return pd.DataFrame(rows, columns=["group", "predictor", "windows", *_ESTIMATE, "seeds"])
