"""The findings, summary keys and figures that a page makes of the lens's table."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.probes.lens.across import (
    CLAIM,
    added_by_block,
    at_last_step,
    best_lens,
    later_half_overlays,
    lens_means,
    middle_lead,
    study_part,
)
from mechground.probes.shared.evidence import GAIN, grounded
from mechground.probes.shared.layers import LAYER_RULE, LeadingLayers, leading_layers
from mechground.probes.shared.topics import LAYERS
from mechground.report import charts
from mechground.report.estimates import interval, one, select
from mechground.report.figure import Figure, named_series, read_after
from mechground.report.findings import Finding, number
from mechground.report.group import Group, cached
from mechground.report.view import Across, Overlay, Placement, View

_ACROSS = ("layer", "Read after layer")
_KEYS = {"tuned": "lens", "logit": "logit_lens"}


@cached
def _kl(group: Group) -> pd.DataFrame:
    groups = group.tables["lens"].groupby(["step", "lens", "layer"], as_index=False)
    return groups.agg(mean=("held_out_kl", "first"))


@cached
def _leading(group: Group, step: int) -> LeadingLayers:
    return leading_layers(group, added_by_block(group, step), "added")


def _is_from_samples(group: Group) -> bool:
    return group.run.is_pretrained and group.first.record.text is None


def _summary(group: Group, step: int) -> dict[str, Any]:
    means = select(lens_means(group), step=step)
    added = select(means, lens=best_lens(group), measure="added").query("layer > 0")
    intervals = [interval(row) for _, row in added.iterrows()]
    keys = {"lens_added": added["mean"], "lens_added_ci": intervals}
    for lens, key in _KEYS.items():
        if len(rows := select(means, lens=lens)):
            kl = select(_kl(group), step=step, lens=lens)["mean"]
            keys[key] = select(rows, measure="match")["mean"]
            keys[f"{key}_mismatch"] = select(rows, measure="mismatch")["mean"]
            keys[f"{key}_kl"] = kl if kl.notna().any() else None
    return keys


def _findings(group: Group) -> Iterator[Finding]:
    if not grounded(group):
        return
    leading, kind = _leading(group, group.last), best_lens(group)
    effect = (
        f"Through the {kind} lens, the gain that is read after layer {{layer}} exceeds that read "
        "before it by {estimate}."
    )
    if kind == "logit":
        effect += " That lens can read more gain than the model has."
    elif _is_from_samples(group):
        kl = select(_kl(group), step=group.last, layer=leading.top)
        tuned, logit = (number(one(kl, lens=lens)["mean"]) for lens in _KEYS)
        effect += (
            " That lens was fitted on text that the model itself sampled. On other prose, its KL "
            f"before that layer is {tuned} bits, against {logit} for the logit lens."
        )
    yield leading.finding("In which layer does the gain appear?", effect)


def _overlays(group: Group) -> Iterator[Overlay]:
    gain = read_after(at_last_step(group, "gain"))
    yield Overlay("lens", "Gain through the lens", gain, GAIN, *_ACROSS)
    yield from later_half_overlays(group)


def _figures(group: Group) -> Iterator[Figure]:
    size, kind, means = group.sample_size("lens"), best_lens(group), lens_means(group)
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
        data = read_after(named_series(_kl(group), {k: k for k in _KEYS}, "layer", by="lens"))
        caption = (
            "How far each lens is from the model's own output, on text that the fit did not use. "
            "Trust a layer less where this is high."
        )
        chart = charts.lines(data, "KL (bits a token)", *_ACROSS)
        yield Figure("lens_kl", "The lenses' own error", caption, data, chart, True)


def _guide(group: Group) -> str:
    guide = "Layers count from 0. A lens reads a prediction out of each layer."
    if best_lens(group) == "tuned":
        return guide
    return (
        f"{guide} No tuned lens could be fitted, so the logit lens stands in. It can misread early "
        f"layers{'; give --text to fit one' if group.run.is_pretrained else ''}."
    )


def _methods(group: Group) -> str:
    if best_lens(group) == "logit":
        return f"No tuned lens could be fitted, so the logit lens read the layers. {LAYER_RULE}"
    fit = f"for {group.settings.lens_steps} steps on held-out text"
    if _is_from_samples(group):
        fit = (
            "by ridge regression on about 5,000 tokens that the model itself sampled, "
            "and its KL was measured on model-written English prose. Neither text had a chat "
            "template or a picture, so the lens may be less exact on prompts that have one"
        )
    elif group.run.is_pretrained:
        fit = f"by ridge regression and then {fit}"
    each = " Each checkpoint had its own lens." if len(group.steps) > 1 else ""
    return f"A tuned lens (Belrose et al., 2023) was fitted {fit}.{each} {LAYER_RULE}"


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
    across=Across(claims=[CLAIM], part=study_part, overlays=_overlays),
    judgements=lambda group, step: {
        "leading_layer": _leading(group, step).judgement,
        "middle_layers": middle_lead(group, step),
    },
)
