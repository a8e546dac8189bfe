"""What zeroing and patching one set of heads does, beside its control, as a figure."""

import pandas as pd

from mechground.report import charts
from mechground.report.figure import Figure, named_series
from mechground.report.group import Group

_EFFECTS = {
    "Lost if zeroed": ("gain_lost", "control"),
    "Restored if patched": ("restored", "control_restored"),
}


def set_figure(group: Group, name: str, title: str, caption: str, means: pd.DataFrame) -> Figure:
    """`means` are the set's estimates at every step."""
    series = ("these heads", "control heads")
    data = pd.concat(
        named_series(means, dict(zip(measures, series, strict=True))).assign(edit=edit)
        for edit, measures in _EFFECTS.items()
    ).dropna(subset="mean")
    chart = charts.intervals(data, "edit", None, "Gain (bits)")
    caption += f" Up to {data['prompts'].max():,} prompts."
    return Figure(name, title, caption, data, chart, True)
