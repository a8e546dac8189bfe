"""What a lens reads out of each layer."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.lens.across import CLAIM, later_half_overlays, study_part
from mechground.probes.shared.evidence import GAIN, grounded
from mechground.probes.shared.topics import LAYERS
from mechground.report import charts
from mechground.report.estimates import estimates, interval, select
from mechground.report.figure import Figure, named_series, read_after
from mechground.report.findings import LAYER_RULE, Finding, leading_layer
from mechground.report.group import Group, remembered
from mechground.report.view import Across, Overlay, Placement, View

_ACROSS = ("layer", "Read after layer")
_KEYS = {"tuned": "lens", "logit": "logit_lens"}


@remembered
def _rows(group: Group) -> pd.DataFrame:
    return group.tables["lens"].assign(gain=lambda t: t["mismatch"] - t["match"])


@remembered
def _means(group: Group) -> pd.DataFrame:
    return estimates(_rows(group), ["match", "mismatch", "gain"], ["lens", "layer"])


@remembered
def _errors(group: Group) -> pd.DataFrame:
    groups = group.tables["lens"].groupby(["step", "lens", "layer"], as_index=False)
    return groups.agg(mean=("held_out_kl", "first"))


def _best(group: Group) -> str:
    return "tuned" if (_means(group)["lens"] == "tuned").any() else "logit"


def _added(group: Group, step: int) -> pd.DataFrame:
    """For each prompt and layer, the gain that is read after it less that read before it."""
    rows = select(_rows(group), step=step, lens=_best(group)).sort_values("layer")
    return rows.assign(added=rows.groupby("item")["gain"].diff(), layer=rows["layer"] - 1)


def _summary(group: Group, step: int) -> dict[str, Any]:
    added = estimates(_added(group, step).dropna(subset="added"), ["added"], ["layer"])
    keys = {
        "lens_added": added["mean"],
        "lens_added_ci": [interval(row) for _, row in added.iterrows()],
    }
    for lens, key in _KEYS.items():
        if len(rows := select(_means(group), step=step, lens=lens)):
            kl = select(_errors(group), step=step, lens=lens)["mean"]
            keys[key] = select(rows, measure="match")["mean"]
            keys[f"{key}_mismatch"] = select(rows, measure="mismatch")["mean"]
            keys[f"{key}_kl"] = kl if kl.notna().any() else None
    return keys


def _findings(group: Group) -> Iterator[Finding]:
    if grounded(group):
        rows = _added(group, group.last)
        wording = (
            f"Through the {_best(group)} lens, the gain that is read after layer {{layer}} exceeds "
            "that read before it by {amount}."
        ) + (" That lens can read more gain than the model has." if _best(group) == "logit" else "")
        yield leading_layer("In which layer does the gain appear?", rows, "added", wording, " bits")


def _gain_by_layer(group: Group) -> pd.DataFrame:
    return read_after(select(_means(group), step=group.last, lens=_best(group), measure="gain"))


def _figures(group: Group) -> Iterator[Figure]:
    size, kind, means = group.sample_size("lens"), _best(group), _means(group)
    if len(group.steps) > 1:
        data = read_after(select(means, lens=kind, measure="match")[["step", "layer", "mean"]])
        caption = f"The layer where a line drops is where the word becomes predictable. {size}"
        chart = charts.line_per_step(data, *_ACROSS, "Match surprisal (bits)")
        yield Figure("lens", f"The {kind} lens, by layer and step", caption, data, chart)

    data = read_after(named_series(select(means, lens=kind), {"gain": "gain"}, "layer"))
    caption = f"The layer where the line rises is where the referent starts to help. {size}"
    name = "lens_gain" if len(group.steps) > 1 else "lens"
    chart = charts.lines(data, GAIN, *_ACROSS)
    yield Figure(name, f"Gain through the {kind} lens", caption, data, chart, True)

    rows = means.assign(key=means["lens"] + ", " + means["measure"])
    keys = [f"{lens}, {side}" for lens in (kind, "logit") for side in ("match", "mismatch")]
    data = read_after(named_series(rows, {key: key for key in keys}, "layer", by="key"))
    title = f"Match and mismatch through {'each' if kind == 'tuned' else 'the logit'} lens"
    caption = f"The gap between match and mismatch opens where the referent arrives. {size}"
    chart = charts.lines(data, "Surprisal (bits)", *_ACROSS, zero=False)
    yield Figure("lens_conditions", title, caption, data, chart, True)

    if kind == "tuned":
        data = read_after(named_series(_errors(group), {k: k for k in _KEYS}, "layer", by="lens"))
        caption = (
            "How far each lens is from the model's own output, on held-out text. Trust a layer "
            "less where this is high."
        )
        chart = charts.lines(data, "KL (bits a token)", *_ACROSS)
        yield Figure("lens_kl", "The lenses' own error", caption, data, chart, True)


def _guide(group: Group) -> str:
    return "Layers count from 0. A lens reads a prediction out of each layer." + (
        " There was no text to fit a tuned lens on, so the logit lens stands in. It can misread "
        f"early layers{'; give --text to fit one' if group.run.is_pretrained else ''}."
        if _best(group) == "logit"
        else ""
    )


def _methods(group: Group) -> str:
    if _best(group) == "logit":
        return (
            "Layers were read with the logit lens, as no text was at hand to fit a tuned lens. "
            f"{LAYER_RULE}"
        )
    return (
        f"A tuned lens (Belrose et al., 2023) was fitted for {group.settings.lens_steps} steps on "
        f"held-out text{', anew at each checkpoint' if len(group.steps) > 1 else ''}. {LAYER_RULE}"
    )


VIEW = View(
    "lens",
    _summary,
    _findings,
    _figures,
    _methods,
    keys=[key + end for key in _KEYS.values() for end in ("", "_mismatch", "_kl")]
    + ["lens_added", "lens_added_ci"],
    terms={
        "(logit|tuned) lens": "A lens reads a prediction out of an earlier layer. The logit lens "
        "treats that layer as the last. The tuned lens first corrects it with a fitted map.",
        r"KL\b": "KL divergence is how far one prediction is from another.",
        "residual stream": "The residual stream is the vector that every layer reads and adds to.",
        "MLP": "An MLP is the part of a layer that works on each position alone.",
    },
    references=[
        "Belrose et al. (2023). Eliciting latent predictions from transformers with the tuned "
        "lens. arXiv:2303.08112."
    ],
    placement=Placement(LAYERS, "The lens", guide=_guide),
    across=Across(
        claims=[CLAIM],
        part=study_part,
        overlays=lambda group: [
            Overlay("lens", "Gain through the lens", _gain_by_layer(group), GAIN, *_ACROSS),
            *later_half_overlays(group),
        ],
    ),
)
