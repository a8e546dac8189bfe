"""The data behind the page's head grid, head view and word table."""

import base64
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.files import plain
from mechground.report.analysis import Analysis, select
from mechground.report.picture_figures import gallery

_INT16_MAX = 32_767
_PROMPTS_PER_WORD = 20


def _packed(matrices: pd.Series) -> str:
    """Each head's float32 scale, then its entries as int16 shares of that scale, in base64."""
    values = np.stack(matrices.tolist())
    scales = np.abs(values).max(axis=1, keepdims=True).clip(min=1e-30)
    shares = np.rint(values / scales * _INT16_MAX)
    return base64.b64encode(
        scales.astype("<f4").tobytes() + shares.astype("<i2").tobytes()
    ).decode()


def _examples(patterns: pd.DataFrame, last: int, budget_bytes: float) -> list[dict[str, Any]]:
    """As many example prompts as fit; if not even one does, the first at the last step alone."""
    examples: list[dict[str, Any]] = []
    for _, rows in patterns.groupby("item"):
        budget_bytes -= 2 * len(rows) * (2 * len(rows["mixing"].iloc[0]) + 4) * 4 / 3
        if budget_bytes < 0:
            if examples:
                break
            rows = select(rows, step=last)
        first = rows.drop_duplicates("condition").set_index("condition")
        matrices = {
            f"{step}/{condition}/{kind}": _packed(own[kind])
            for (step, condition), own in rows.groupby(["step", "condition"])
            for kind in ("mixing", "saliency")
        }
        shared = first.iloc[0]
        examples.append(
            {
                "word": shared["word"],
                "ground": shared["ground"],
                "tokens": first["tokens"].to_dict(),
                "matrices": matrices,
            }
        )
    return examples


def _by_step(table: pd.DataFrame, column: str, digits: int) -> dict[int, np.ndarray]:
    return {step: own[column].to_numpy().round(digits) for step, own in table.groupby("step")}


def _head_data(a: Analysis, budget_bytes: float) -> dict[str, Any]:
    scores = {name: _by_step(a.heads, name, 4) for name in ("aggregate", "gather", "flow")}
    if a.has("head_ablation"):
        scores["gain_lost"] = _by_step(select(a.head_ablation, mode="zero"), "gain_lost", 4)
    examples = (
        _examples(a.results.tables["patterns"], a.last, budget_bytes) if a.has("patterns") else []
    )
    size = {key: a.results.model[key] for key in ("layers", "heads")}
    return size | {"scores": scores, "examples": examples, "first": a.top_head("aggregate", a.last)}


def _word_data(a: Analysis) -> list[dict[str, Any]]:
    """Curves hold one value for each of the run's steps."""
    gains = a.results.tables["gain"].pivot(index="item", columns="step", values="gain")
    gains = gains.reindex(columns=a.results.steps).round(4)
    items = a.results.tables["gain"].groupby("word")["item"].unique()
    words = []
    for word, own in a.words.groupby("word", sort=False):
        curves = own.set_index("step").reindex(a.results.steps)
        prompts = [
            {"tokens": a.results.stimuli.contexts[item].prompt(), "gain": gains.loc[item]}
            for item in items[word][:_PROMPTS_PER_WORD]
        ]
        facts = {
            "word": word,
            "category": own["category"].iloc[0],
            "cooccurrence": own.iloc[0].get("cooccurrence"),
        }
        words.append(
            facts
            | {name: curves[name].round(5) for name in ("gain", "match", "mismatch")}
            | {"prompts": prompts, "promptCount": len(items[word])}
        )
    return words


def explorer_data(a: Analysis, pattern_budget_bytes: float, with_pictures: bool) -> dict[str, Any]:
    gain = (
        select(a.gain, measure="gain").set_index("step")[["mean", "low", "high"]]
        if a.has("gain")
        else None
    )
    return plain(
        {
            "steps": a.results.steps,
            "gain": None if gain is None else dict(gain.iterrows()),
            "heads": _head_data(a, pattern_budget_bytes) if a.has("heads") else None,
            "gallery": gallery(a, with_pictures) if a.has("patch_saliency") else None,
            "words": _word_data(a) if a.has("gain") else None,
        }
    )
