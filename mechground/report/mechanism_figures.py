"""Figures of how the model does it: layers, heads, ablation and patching."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mechground.report import charts
from mechground.report.analysis import ROLES, Analysis, select
from mechground.report.behaviour_figures import sample_size
from mechground.report.figure import Figure, named_series

READ_AFTER = "Read after layer"
_LAYER, _HEAD = ("layer", "Layer"), ("head", "Head")
_NAMED_HEADS = 5
_REGIONS = ["ground", "+1", "+2", "+3", "later", "last"]
_SITES = {"resid": "the residual stream", "head": "heads", "mlp": "MLPs"}


def read_after(table: pd.DataFrame) -> pd.DataFrame:
    """Residual stream n is read after layer n − 1, and stream 0 is the embedding."""
    table = table.sort_values("layer", kind="stable")
    return table.assign(layer=(table["layer"] - 1).astype(str).replace("-1", "emb."))


def marked_tokens(tokens: list[str], ground: int) -> list[str]:
    """Labels that stay distinct when a token occurs twice, with a star on the ground."""
    return [f"{'★ ' if i == ground else ''}{token} {i}" for i, token in enumerate(tokens)]


def layers(a: Analysis) -> Iterator[Figure]:
    if a.has("lens"):
        size, kind = sample_size(a, "lens"), a.best_lens
        data = read_after(select(a.lens, lens=kind, measure="match")[["step", "layer", "mean"]])
        caption = f"The layer where a line drops is where the word becomes predictable. {size}"
        chart = charts.line_per_step(data, "layer", READ_AFTER, "Match surprisal (bits)")
        yield Figure("lens", f"The {kind} lens, by layer and step", caption, data, chart)

        rows = a.lens.assign(key=a.lens["lens"] + ", " + a.lens["measure"])
        keys = [
            f"{lens}, {side}"
            for lens in dict.fromkeys([kind, "logit"])
            for side in ("match", "mismatch")
        ]
        data = read_after(named_series(rows, {key: key for key in keys}, "layer", by="key"))
        caption = f"The gap between match and mismatch opens where the referent arrives. {size}"
        chart = charts.lines(data, "Surprisal (bits)", "layer", READ_AFTER, zero=False)
        yield Figure(
            "lens_conditions", "Match and mismatch through each lens", caption, data, chart, True
        )
    if a.has("saliency"):
        data = a.saliency[["step", "layer", "mean", "low", "high"]].sort_values(["step", "layer"])
        caption = (
            "Gradient × weight on the edge from the referent to the last position. "
            f"{sample_size(a, 'saliency', False)}"
        )
        chart = charts.heatmap(data, ("step", charts.STEP), _LAYER, ("mean", "Saliency (nats)"))
        yield Figure("saliency", "Saliency, by layer and step", caption, data, chart)
    if a.has("lens") and a.best_lens == "tuned":
        rows = a.lens_kl.rename(columns={"held_out_kl": "mean"})
        data = read_after(
            named_series(rows, {"tuned": "tuned", "logit": "logit"}, "layer", by="lens")
        )
        caption = (
            "How far each lens is from the model's own output, on held-out text. Trust a layer "
            "less where this is high."
        )
        chart = charts.lines(data, "KL (bits a token)", "layer", READ_AFTER)
        yield Figure("lens_kl", "The lenses' own error", caption, data, chart, True)


def _role_through_training(a: Analysis, role: str) -> Figure:
    heads = a.heads.assign(
        series=a.heads["layer"].astype(str) + "." + a.heads["head"].astype(str), mean=a.heads[role]
    )
    top = heads["series"][a.ranked_heads(role, a.last).index[:_NAMED_HEADS]].tolist()
    rest = heads[~heads["series"].isin(top)].groupby("step", as_index=False)["mean"].max()
    named = named_series(heads, {name: name for name in top}, by="series")
    data = pd.concat([named, rest.assign(series="top other")]) if len(rest) else named
    caption = (
        "The heads (layer.head) that lead at the end, and at each step the highest of the rest. "
        f"{sample_size(a, 'heads', False)}"
    )
    chart = charts.lines(data, f"{role.capitalize()} score (share of saliency)")
    return Figure(
        f"{role}_scores", f"{role.capitalize()} scores through training", caption, data, chart
    )


def _top_head(a: Analysis, role: str) -> Figure:
    patterns = a.results.tables["patterns"]
    patterns = select(patterns, item=patterns["item"].iloc[0], condition="match")
    parts = []
    for step, own in patterns.groupby("step"):
        layer, head = a.top_head(role, step)
        row = select(own, layer=layer, head=head).iloc[0]
        labels = np.array(marked_tokens(list(row["tokens"]), row["ground"]))
        dest, src = np.tril_indices(len(labels))
        cells = {
            "destination": labels[dest],
            "source": labels[src],
            "weight": row["mixing"].astype(float),
        }
        parts.append(pd.DataFrame({"step": step, "head": f"head {layer}.{head}", **cells}))
    data = pd.concat(parts)
    look = {
        "aggregate": "the last row reads the referent (★)",
        "gather": "the referent's row (★) reads earlier tokens",
    }
    best, threshold = select(a.heads, step=a.last)[role].max(), a.results.settings.threshold
    caption = f"In {'an' if role == 'aggregate' else 'a'} {role} head, {look[role]}."
    if best < threshold:
        caption += (
            f" At the last step even this one falls short, with a mean score of {best:.2f} "
            f"against {threshold}."
        )
    chart = charts.token_matrix(
        data, "Mixing weight" if a.results.model["spread"] else "Attention weight"
    )
    return Figure(f"{role}_head", f"The leading {role} head", caption, data, chart, True)


def heads(a: Analysis) -> Iterator[Figure]:
    if a.has("heads"):
        yield from (_role_through_training(a, role) for role in ROLES)
        if a.has("patterns"):
            yield from (_top_head(a, role) for role in ROLES)


def _judged(a: Analysis, rows: pd.DataFrame) -> str:
    """On how many of its prompts a comparison with control heads really rests."""
    last = select(rows, step=a.last).iloc[0]
    text = f"At the last step it rests on {last['judged_prompts']:,} of them"
    if unfair := last["unfair_prompts"]:
        text += f"; on {unfair:,} a layer has too few other heads for a fair control"
    return f"{text}."


def _set_ablation(a: Analysis, role: str) -> Iterator[Figure]:
    rows = select(a.ablation, role=role)
    if rows["mean"].isna().all():
        return
    names = {"cost": f"{role} heads", "control_cost": "control heads"}
    rise = "Rise in match surprisal (bits)"
    as_in_paper = select(rows, selection="per-prompt", mode="zero")
    data = named_series(as_in_paper, names, "heads", "p")
    caption = (
        f"Each prompt's {role} heads are zeroed, against {a.results.settings.control_draws} draws "
        "of other heads from the same layers. A gap means that no prompt had any. "
        f"{sample_size(a, 'ablation', False)} {_judged(a, as_in_paper)}"
    )
    yield Figure(
        f"ablation_{role}", f"Zeroing {role} heads", caption, data, charts.lines(data, rise)
    )

    rows = rows.assign(test=rows["selection"] + ", " + rows["mode"]).sort_values(
        ["selection", "mode"], ascending=[True, False]
    )
    data = named_series(rows, names, "test", "heads", "p", "unfair_prompts")
    strict = int(select(rows, selection="strict")["of_prompts"].max())
    caption = (
        f"Strict heads are chosen on half of the words and tested on the others ({strict:,} "
        "prompts). An empty row had no heads to test, or for its control too few others."
    )
    chart = charts.intervals(data, "test", None, rise)
    yield Figure(
        f"ablation_{role}_tests", f"Every test of the {role} heads", caption, data, chart, True
    )


def ablation(a: Analysis) -> Iterator[Figure]:
    if a.has("ablation"):
        for role in ROLES:
            yield from _set_ablation(a, role)
    if a.has("sufficiency") and a.sufficiency["mean"].notna().any():
        data = named_series(
            a.sufficiency,
            {"restored": "aggregate heads", "control": "control heads", "gain": "the whole gain"},
            "p",
        )
        caption = (
            "Only these heads are patched from the match into the mismatch. "
            f"{sample_size(a, 'sufficiency')} {_judged(a, a.sufficiency)}"
        )
        yield Figure(
            "sufficiency",
            "Are aggregate heads enough?",
            caption,
            data,
            charts.lines(data, "Gain restored (bits)"),
        )
    if a.has("knockout"):
        data = named_series(a.knockout, {"gain_lost": "gain lost"}, "layer").sort_values(
            "layer", kind="stable"
        )
        data = data.assign(layer=data["layer"].astype(str).replace("-1", "all"))
        caption = (
            f"The last position may not read the referent directly. {sample_size(a, 'knockout')}"
        )
        yield Figure(
            "knockout",
            "Cutting the one edge",
            caption,
            data,
            charts.intervals(data, "layer", "Layer", "Gain lost (bits)"),
            True,
        )
    if a.has("head_ablation"):
        for mode in ("zero", "resample"):
            data = select(a.head_ablation, mode=mode)
            how = {"zero": "set to zero", "resample": "given its output under another referent"}[
                mode
            ]
            caption = f"One head at a time is {how}. {sample_size(a, 'head_ablation')}"
            chart = charts.heatmap(
                data, _HEAD, _LAYER, ("gain_lost", "Gain lost (bits)"), signed=True
            )
            yield Figure(
                f"head_ablation_{mode}", f"Each head alone: {mode}", caption, data, chart, True
            )


def patching(a: Analysis) -> Iterator[Figure]:
    if not a.has("patching"):
        return
    directions = {
        "restore": ("Restoring", "From the match into the mismatch.", "Gain restored (bits)"),
        "corrupt": ("Corrupting", "From the mismatch into the match.", "Gain lost (bits)"),
    }
    for site, what in _SITES.items():
        for direction, (verb, how, unit) in directions.items():
            if not len(
                data := select(a.patching, site=site, direction=direction).drop(
                    columns=["site", "direction"]
                )
            ):
                continue
            x, y = ("unit", "Head"), _LAYER
            if site != "head":
                data = data.sort_values(
                    ["unit", "layer"],
                    key=lambda c: c.map(_REGIONS.index) if c.name == "unit" else c,
                )
                x = ("unit", "Position, from the referent (ground) on")
            if site == "resid":
                data, y = read_after(data), ("layer", "After layer")
            chart = charts.heatmap(data, x, y, ("effect", unit), signed=True)
            yield Figure(
                f"patch_{site}_{direction}",
                f"{verb} {what}",
                f"{how} {sample_size(a, 'patching')}",
                data,
                chart,
                True,
            )
