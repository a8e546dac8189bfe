"""Whether the two streams, or the model and its encoder, arrange things alike."""

from collections.abc import Iterator

import pandas as pd

from mechground.report import charts
from mechground.report.analysis import Analysis
from mechground.report.figure import Figure


def figures(a: Analysis) -> Iterator[Figure]:
    if not a.has("alignment"):
        return
    table = a.results.tables["alignment"]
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
    caption += " The band holds 95% of the shuffles."
    yield Figure("alignment", title, caption, data, charts.lines(data, "RSA"))
