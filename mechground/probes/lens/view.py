"""The gain that each layer adds through the lens, on a run's page and in a study."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from mechground.probes.lens.published import beside_the_authors
from mechground.probes.shared.evidence import grounded, is_transformer, without_mechanism
from mechground.probes.shared.layers import (
    LAYER_RULE,
    NO_MIDDLE,
    LeadingLayers,
    leading_layers,
    middle_layers,
)
from mechground.probes.shared.topics import GAIN, LAYERS
from mechground.report import charts
from mechground.report.claims import Claim, Evidence
from mechground.report.figure import Figure, named_series, read_after
from mechground.report.findings import Finding, amount, number
from mechground.report.group import Group, cached, estimates, interval, one, ordinary, select
from mechground.report.overlays import colours
from mechground.report.view import BY_LAYER, Across, Overlay, Placement, StudyPart, View
from mechground.stats.estimation import by_prompt, column_means
from mechground.stats.judgement import Judgement, Reason, weakest
from mechground.stats.means import Unit

_ACROSS = ("layer", "Read after layer")
_KEYS = {"tuned": "lens", "logit": "logit_lens"}


@cached
def _rows(group: Group) -> pd.DataFrame:
    """Add each row's `gain`, and as `added` how far that exceeds the gain one layer earlier."""
    rows = group.tables["lens"].sort_values("layer", kind="stable")
    rows = rows.assign(gain=rows["mismatch"] - rows["match"])
    prompts = rows.groupby(["step", "seed", "lens", "item"], dropna=False)
    return rows.assign(added=prompts["gain"].diff())


@cached
def _means(group: Group) -> pd.DataFrame:
    return estimates(_rows(group), ["match", "mismatch", "gain", "added"], ["lens", "layer"])


@cached
def _best_lens(group: Group) -> str:
    """Choose the tuned lens if every seed has one at every checkpoint."""
    counts = _rows(group)["lens"].value_counts()
    return "tuned" if counts.get("tuned", 0) >= counts.get("logit", 1) else "logit"


def _added_by_block(group: Group, step: int) -> pd.DataFrame:
    """Number the rows by the block that adds the gain, and not by the stream that follows it."""
    rows = select(_rows(group), step=step, lens=_best_lens(group))
    return rows.assign(layer=rows["layer"] - 1)[rows["layer"] > 0]


@cached
def _middle_lead(group: Group, step: int) -> Judgement:
    return middle_layers(group, by_prompt(_added_by_block(group, step), ["added"], ["layer"]))


@cached
def _later_half(group: Group) -> pd.DataFrame:
    """Estimate how far the later half of the layers lowers match surprisal, and adds gain."""
    rows = select(_rows(group), lens=_best_lens(group))
    prompt, layers = ["step", "seed", "item", "word", "context"], rows["layer"].max()
    half, whole = (select(rows, layer=n).set_index(prompt) for n in (layers // 2, layers))
    changes = {
        "match_lowered": half["match"] - whole["match"],
        "gain_added": whole["gain"] - half["gain"],
    }
    return estimates(pd.DataFrame(changes).reset_index(), list(changes))


def _at_last_step(group: Group, measure: str) -> pd.DataFrame:
    return select(_means(group), step=group.last, lens=_best_lens(group), measure=measure)


@cached
def _kl(group: Group) -> pd.DataFrame:
    groups = group.tables["lens"].groupby(["step", "lens", "layer"], as_index=False)
    return groups.agg(mean=("held_out_kl", "first"))


@cached
def _leading(group: Group, step: int) -> LeadingLayers:
    return leading_layers(group, _added_by_block(group, step), "added")


def _is_from_samples(group: Group) -> bool:
    return group.run.is_pretrained and group.first.record.text is None


def _summary(group: Group, step: int) -> dict[str, Any]:
    means = select(_means(group), step=step)
    added = select(means, lens=_best_lens(group), measure="added").query("layer > 0")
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
    leading, kind = _leading(group, group.last), _best_lens(group)
    effect = (
        f"Through the {kind} lens, the gain that is read after layer {leading.top} exceeds that "
        f"read before it by {amount(leading.judgement.estimate)}."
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
    gain = read_after(_at_last_step(group, "gain"))
    yield Overlay("lens", "Gain through the lens", gain, GAIN, *_ACROSS)
    if len(group.steps) > 1:
        for measure, what, axis in (
            ("match_lowered", "lowers match surprisal", "Fall in match surprisal (bits)"),
            ("gain_added", "adds gain", "Gain added (bits)"),
        ):
            title = f"How far the later half of the layers {what}"
            data = select(_later_half(group), measure=measure)
            yield Overlay(f"later_{measure}", title, data, axis)


def _figures(group: Group) -> Iterator[Figure]:
    size, kind, means = group.sample_size("lens"), _best_lens(group), _means(group)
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
    if _best_lens(group) == "tuned":
        return guide
    return (
        f"{guide} No tuned lens could be fitted, so the logit lens stands in. It can misread early "
        f"layers{'; give --text to fit one' if group.run.is_pretrained else ''}."
    )


def _methods(group: Group) -> str:
    if _best_lens(group) == "logit":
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


def _study_part(part: StudyPart, groups: Sequence[Group]) -> None:
    like_theirs = {
        group: _at_last_step(group, "match")
        for group in ordinary(groups, "lens")
        if is_transformer(group) and group.run.kind == "transcripts"
    }
    if like_theirs:
        part.figures.append((BY_LAYER, beside_the_authors(like_theirs, colours(groups))))
    columns = ["step", "measure", "mean", "low", "high"]
    part.add_records("later_half", {g: _later_half(g)[columns] for g in ordinary(groups, "lens")})


def _middle_layers(group: Group, _: Sequence[Group]) -> Evidence:
    if lacking := without_mechanism(group, "lens", "saliency"):
        return lacking
    flow = by_prompt(group.at_last("saliency"), ["flow"], ["layer"])
    lens, saliency = _middle_lead(group, group.last), middle_layers(group, flow, Unit.PLAIN)
    if lens.reason is Reason.NOTHING_TO_TEST:
        return Evidence.of(lens, NO_MIDDLE)
    added = _at_last_step(group, "added").set_index("layer")["mean"]
    detail = (
        f"On average a middle layer exceeds an outer one by {amount(lens.estimate)} through the "
        f"lens, and by {amount(saliency.estimate)} in saliency. They peak in layers "
        f"{added.idxmax() - 1} and {column_means(flow).mean.argmax()} of 0 to {flow.shape[1] - 1}."
    )
    return Evidence.of(weakest([lens, saliency]), detail)


_CLAIM = Claim(
    "middle_layers",
    "The lens and saliency point to the middle layers.",
    "Supported if the layers in the middle half of the depth exceed the others on average, both "
    "in the gain that they add through the lens and in saliency. Not supported if they fall short "
    "in either. Inconclusive if there is no clear gain.",
    is_transformer,
    _middle_layers,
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
    across=Across(claims=[_CLAIM], part=_study_part, overlays=_overlays),
    judgements=lambda group, step: {
        "leading_layer": _leading(group, step).judgement,
        "middle_layers": _middle_lead(group, step),
    },
)
