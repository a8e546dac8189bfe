"""A study's figures: one line a group of runs, with its interval over seeds, words and contexts."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pandas as pd

from mechground.probes.gain.estimates import GAIN
from mechground.probes.heads.ranking import ROLES
from mechground.report import charts
from mechground.report.figure import Figure, Section, in_layer_order
from mechground.report.findings import ALPHA, EVIDENCE_BITS
from mechground.study.groups import Curve, Group


def _lines(
    series: pd.CategoricalDtype,
    groups: Sequence[Group],
    table: str,
    curve: Callable[[Group], Curve | None],
    along: str,
    texts: tuple[str, str, str, str],
) -> Iterator[Figure]:
    """One figure for each corpus. `texts` are its name, title, axis and caption."""
    name, title, axis, caption = texts
    corpora = list(dict.fromkeys(group.cell.corpus for group in groups))
    for corpus in corpora:
        found = [(g, curve(g)) for g in groups if g.cell.corpus == corpus and g.has(table)]
        if parts := [group.estimates(own, along) for group, own in found if own]:
            data = pd.concat(parts).astype({"series": series})
            if along == "layer":
                data = in_layer_order(data)
            chart = charts.lines(
                data, axis, along, "Layer" if along == "layer" else charts.STEP, marker=False
            )
            which = [corpus] * (len(corpora) > 1)
            if len(parts) == 1:  # one line has no legend
                which = [data["series"].iloc[0]]
            yield Figure(f"{name}_{corpus}", ", ".join([title, *which]), caption, data, chart)


def _needed_heads(series: pd.CategoricalDtype, tests: pd.DataFrame) -> Iterator[Figure]:
    if not len(tests):
        return
    counts = tests.groupby(["group", "layer", "seed"], sort=False)["needed"].sum()
    data = counts.groupby(["group", "layer"], sort=False).agg(mean="mean", low="min", high="max")
    data = in_layer_order(data.reset_index().rename(columns={"group": "series"}))
    data = data.astype({"series": series})
    caption = (
        f"Heads whose zeroing loses over {EVIDENCE_BITS} bit of gain, at p < {ALPHA} after Holm's "
        "correction for all heads of the run. The band is the range over seeds."
    )
    yield Figure(
        "needed_heads",
        "Heads that are needed",
        caption,
        data,
        charts.lines(data, "Heads", "layer", "Layer"),
    )


def _withheld(table: pd.DataFrame) -> Iterator[Figure]:
    for name, rows in table.groupby("group", sort=False):
        data = rows.drop(columns="group").rename(columns={"windows": "series"})
        caption = (
            "Direct counts see only how often the two tokens meet. Topic counts see only the "
            "company that they keep. Both come from the model's own training windows."
        )
        chart = charts.intervals(data, "predictor", None, GAIN)
        yield Figure(
            f"withheld_{re.sub(r'[^a-z0-9-]+', '_', name)}",
            f"Withheld words: {name}",
            caption,
            data,
            chart,
        )


def study_sections(
    groups: Sequence[Group], tests: pd.DataFrame, withheld: pd.DataFrame
) -> list[Section]:
    real, last = [g for g in groups if not g.is_control], "At the last checkpoint."
    series = pd.CategoricalDtype(list(dict.fromkeys(g.label for g in [*real, *groups])))
    lines = partial(_lines, series)
    learning = [
        *lines(
            groups,
            "gain",
            lambda g: g.gain,
            "step",
            ("gain", "Grounding gain", GAIN, "On all test words."),
        ),
        *lines(
            real,
            "gain",
            lambda g: g.r2,
            "step",
            (
                "r2",
                "R² with co-occurrence",
                "R² (share of variance)",
                "Across words; the mean of each seed's own R².",
            ),
        ),
        *lines(
            real,
            "heads",
            lambda g: g.aggregate_heads,
            "step",
            (
                "aggregate_heads",
                "Aggregate heads",
                "Heads a prompt",
                "Heads that reach the threshold.",
            ),
        ),
    ]
    layers = [
        *lines(
            real,
            "lens",
            lambda g: g.lens,
            "layer",
            ("lens", "Gain added, through the lens", GAIN, last),
        ),
        *lines(
            real,
            "saliency",
            lambda g: g.saliency,
            "layer",
            ("saliency", "Saliency from the referent", "Saliency (nats)", last),
        ),
    ]
    for role in ROLES:
        texts = f"{role}_by_layer", f"{role.capitalize()} heads by layer", "Heads a prompt", last
        layers += lines(real, "heads", lambda g, r=role: g.heads_by_layer(r), "layer", texts)  # type: ignore[misc]
    sections = [
        Section(
            "learning",
            "Who grounds, and when?",
            "Bands are 95% intervals over seeds, words and contexts.",
            learning,
            [],
        ),
        Section(
            "layers",
            "In which layers and heads?",
            "Head numbers mean nothing across seeds, so heads are counted by role and layer.",
            [*layers, *_needed_heads(series, tests)],
            [],
        ),
        Section(
            "withholding",
            "Does gain survive without co-occurrence?",
            "Every window in which a withheld word met its referent was dropped from training. "
            "Gain that remains cannot come from direct co-occurrence, though it can come from "
            "topic.",
            list(_withheld(withheld)),
            [],
        ),
    ]
    return [section for section in sections if section.figures]
