"""summary.json: the numbers of every checkpoint. docs/formats.md describes each key."""

from typing import Any

import numpy as np
import pandas as pd

from mechground.core.files import plain
from mechground.report.analysis import ROLES, Analysis, one, select

FORMAT = 1


def _interval(row: pd.Series) -> list[float] | None:
    return None if pd.isna(row["low"]) else [row["low"], row["high"]]


def _grid(table: pd.DataFrame, value: str) -> np.ndarray:
    return table.pivot(index="layer", columns="head", values=value).to_numpy()


def _gain(a: Analysis, step: int) -> dict[str, Any]:
    rows = select(a.gain, step=step).set_index("measure")
    words = select(a.words, step=step)
    categories = (
        None if a.categories is None else select(a.categories, step=step).dropna(subset="mean")
    )
    return rows["mean"].to_dict() | {
        "gain_ci": _interval(rows.loc["gain"]),
        "near_gain_ci": _interval(rows.loc["near_gain"]),
        "cooccurrence_r2": None if a.r2 is None else one(a.r2, step=step)["mean"],
        "word_gain": dict(zip(words["word"], words["gain"], strict=True)),
        "category_gain": None
        if categories is None
        else categories.set_index("category")["mean"].to_dict(),
    }


def _lens(a: Analysis, step: int) -> dict[str, Any]:
    keys = {}
    for lens, key in (("tuned", "lens"), ("logit", "logit_lens")):
        if len(rows := select(a.lens, step=step, lens=lens).sort_values("layer")):
            kl = select(a.lens_kl, step=step, lens=lens)["held_out_kl"]
            keys[key] = select(rows, measure="match")["mean"]
            keys[f"{key}_mismatch"] = select(rows, measure="mismatch")["mean"]
            keys[f"{key}_kl"] = kl if kl.notna().any() else None
    return keys


def _saliency(a: Analysis, step: int) -> dict[str, Any]:
    return {"saliency": select(a.saliency, step=step).sort_values("layer")["mean"]}


def _heads(a: Analysis, step: int) -> dict[str, Any]:
    heads = select(a.heads, step=step)
    return {"head_saliency": _grid(heads, "flow")} | {
        f"{role}_scores": _grid(heads, role) for role in ROLES
    }


def _role_keys(rows: pd.DataFrame) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for role in ROLES:
        own = select(rows, role=role).set_index("measure")
        mean, excess = own["mean"], own.loc["excess"]
        keys |= {
            role: mean["ablated"],
            f"{role}_control": mean["control"],
            f"{role}_heads": excess["heads"],
            f"{role}_intact": mean["intact"],
            f"{role}_unpaired": excess["unpaired"],
            f"{role}_excess_ci": _interval(excess),
            f"{role}_p": excess["p"],
            f"{role}_gain": mean["ablated_gain"],
            f"{role}_control_gain": mean["control_gain"],
            f"{role}_intact_gain": mean["intact_gain"],
            f"{role}_prompts": excess["judged_prompts"],
            f"{role}_unfair_prompts": excess["unfair_prompts"],
        }
    return keys


def _ablation(a: Analysis, step: int) -> dict[str, Any]:
    table = select(a.results.tables["ablation"], step=step, role="aggregate", mode="zero")
    variants: dict[str, dict[str, Any]] = {}
    for (selection, mode), rows in select(a.ablation, step=step).groupby(["selection", "mode"]):
        intact = select(table, selection=selection).groupby("word")["intact"].mean().mean()
        variants.setdefault(selection, {})[mode] = {"intact": intact} | _role_keys(rows)
    return {"ablation": variants["per-prompt"]["zero"], "ablation_variants": variants}


def _head_ablation(a: Analysis, step: int) -> dict[str, Any]:
    modes = select(a.head_ablation, step=step).groupby("mode")
    return {"head_ablation": {mode: _grid(rows, "cost") for mode, rows in modes}}


def _patching(a: Analysis, step: int) -> dict[str, Any]:
    maps: dict[str, dict[str, Any]] = {"restore": {}, "corrupt": {}}
    for (direction, site), rows in select(a.patching, step=step).groupby(["direction", "site"]):
        layers = [layer.set_index("unit")["effect"] for _, layer in rows.groupby("layer")]
        maps[direction][site] = [layer if site == "head" else layer.to_dict() for layer in layers]
    return {
        "patching": {
            d: dict.fromkeys(["resid", "head", "mlp"]) | sites for d, sites in maps.items()
        }
    }


def _sufficiency(a: Analysis, step: int) -> dict[str, Any]:
    rows = select(a.sufficiency, step=step).set_index("measure")
    gain, restored = rows.loc["gain"], rows.loc["restored"]
    keys = {name: rows.loc[name, "mean"] for name in ("gain", "restored", "control")}
    # A share of a gain that may be zero means nothing.
    keys["share"] = restored["mean"] / gain["mean"] if gain["low"] > 0 else None
    return {"sufficiency": keys | {"p": restored["p"], "prompts": restored["judged_prompts"]}}


def _knockout(a: Analysis, step: int) -> dict[str, Any]:
    rows = select(a.knockout, step=step).sort_values("layer")
    every, *layers = select(rows, measure="gain_lost")["mean"]
    gain = one(rows, measure="gain")["mean"]
    return {"knockout": {"gain": gain, "gain_lost": every, "gain_lost_by_layer": layers}}


def _distance(a: Analysis, step: int) -> dict[str, Any]:
    return {"distance": select(a.distance, step=step).set_index("distance")["mean"].to_dict()}


def _alignment(a: Analysis, step: int) -> dict[str, Any]:
    rows = select(a.results.tables["alignment"], step=step).sort_values("layer")
    values = {key: rows[key].to_numpy() for key in ("rsa", "baseline", "p")}
    values["baseline_range"] = rows[["baseline_low", "baseline_high"]].to_numpy()
    if rows["space"].iloc[0] == "images":
        return {"image_alignment": values}
    return {"word_alignment": {key: by_layer[0] for key, by_layer in values.items()}}


def _with_excess(rows: pd.DataFrame) -> dict[str, Any]:
    means = rows.set_index("measure")["mean"].drop("excess").to_dict()
    return means | {"excess_ci": _interval(one(rows, measure="excess"))}


def _blanking(a: Analysis, step: int) -> dict[str, Any]:
    return {"blanking": _with_excess(select(a.blanking, step=step))}


def _box_saliency(a: Analysis, step: int) -> dict[str, Any]:
    return (
        {"box_saliency": _with_excess(select(a.patch_saliency, step=step))}
        if a.has_boxed_saliency
        else {}
    )


# For each table: what fills its keys, and the keys, which are null without it.
_PARTS = {
    "gain": (
        _gain,
        "match mismatch no_env gain gain_ci near_gain near_gain_ci cooccurrence_r2 word_gain "
        "category_gain",
    ),
    "lens": (_lens, "lens lens_mismatch lens_kl logit_lens logit_lens_mismatch logit_lens_kl"),
    "saliency": (_saliency, "saliency"),
    "heads": (_heads, "head_saliency aggregate_scores gather_scores"),
    "ablation": (_ablation, "ablation ablation_variants"),
    "head_ablation": (_head_ablation, "head_ablation"),
    "patching": (_patching, "patching"),
    "sufficiency": (_sufficiency, "sufficiency"),
    "knockout": (_knockout, "knockout"),
    "distance": (_distance, "distance"),
    "alignment": (_alignment, "word_alignment image_alignment"),
    "blanking": (_blanking, "blanking"),
    "patch_saliency": (_box_saliency, "box_saliency"),
}


def summarise(a: Analysis) -> dict[str, Any]:
    results = a.results
    custom = {name: a.custom(name) for name in results.custom if a.has(name)}
    checkpoints = []
    for step, record in a.records.items():
        entry = {"step": step} | {
            key: record.get(key) for key in ("tokens_seen", "validation_bits")
        }
        for table, (fill, keys) in _PARTS.items():
            entry |= dict.fromkeys(keys.split())
            if a.has(table) and (results.tables[table]["step"] == step).any():
                entry |= fill(a, step)
        means = {
            n: select(t, step=step).set_index("measure")["mean"].to_dict()
            for n, t in custom.items()
        }
        checkpoints.append(entry | {"custom": means or None})
    return plain(
        {
            "format": FORMAT,
            "name": a.label,
            "architecture": results.model["architecture"],
            "kind": results.run.kind,
            "synthetic": a.synthetic,
            "seed": results.run.manifest.get("seed"),
            "control": results.run.manifest.get("recipe", {}).get("control"),
            "withhold": results.run.manifest.get("recipe", {}).get("withhold") or None,
            "stimuli": results.stimuli.name,
            "device": results.model["device"],
            "settings": results.settings.model_dump(),
            "prompts": {table: a.prompts(table) for table in _PARTS if a.has(table)},
            "skipped": results.skipped,
            "notes": results.notes,
            "checkpoints": checkpoints,
        }
    )
