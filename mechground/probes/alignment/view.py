"""Whether the two streams, or the model and its encoder, arrange things alike."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mechground.report.figure import Figure
from mechground.report.group import Group, select
from mechground.report.view import Placement, Topic, View
from mechground.stats.similarity import PERMUTATIONS


def _summary(group: Group, step: int) -> dict[str, Any]:
    rows = select(group.tables["alignment"], step=step).sort_values("layer")
    values = {key: rows[key].to_numpy() for key in ("rsa", "baseline", "p")}
    values["baseline_range"] = rows[["baseline_low", "baseline_high"]].to_numpy()
    if rows["space"].iloc[0] == "images":
        return {"image_alignment": values}
    return {"word_alignment": {key: by_layer[0] for key, by_layer in values.items()}}


def _figures(group: Group) -> Iterator[Figure]:
    table = group.tables["alignment"]
    items, deepest = table["items"].iloc[0], table[table["layer"] == table["layer"].max()]
    if table["space"].iloc[0] == "words":
        title, names = "ENV against LAN embeddings", "the test words"
        caption = f"{items:,} words. Shared frequency or topic can raise it without any grounding."
    else:
        title = "Each layer against the encoder"
        names = table["layer"].map(lambda n: f"after layer {n - 1}" if n else "embedding")
        caption = f"{items:,} held-out pictures, each averaged over its patches."
    shuffled = deepest.rename(columns=lambda c: c.removeprefix("baseline_"))
    data = pd.concat(
        [
            table.assign(series=names, mean=table["rsa"])[["step", "series", "mean"]],
            shuffled.assign(series="shuffled", mean=shuffled["baseline"]),
        ]
    )[["step", "series", "mean", "low", "high"]]
    yield group.curve(
        "alignment", title, f"{caption} The range holds 95% of the shuffles.", data, "RSA"
    )


VIEW = View(
    "alignment",
    _summary,
    figures=_figures,
    methods="Alignment is Spearman's correlation between pairwise cosine distances (RSA), against "
    f"{PERMUTATIONS} shuffles of the items.",
    keys=["word_alignment", "image_alignment"],
    placement=Placement(
        Topic("alignment", "Do the two sides arrange things alike?", 70),
        "Alignment",
        guide="RSA correlates how similar two things are on one side with how similar they are on "
        "the other. Shuffling one side shows what chance gives.",
        relevant=lambda group: "tagged" in group.stimuli.traits,
    ),
)
