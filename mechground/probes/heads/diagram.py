"""The mechanism at a glance: the prompt, the layers, and the few heads that matter most."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mechground.probes.heads.patterns import first_match, token_labels
from mechground.probes.shared.evidence import grounded
from mechground.probes.shared.leaders import by_effect, clear_heads, estimated_steps
from mechground.report import charts
from mechground.report.charts import COLOURS, INK, SOFT, Spec, calculated, hidden_axis, layer
from mechground.report.figure import Figure
from mechground.report.findings import number
from mechground.report.group import Group, select
from mechground.report.view import OVERVIEW, Placement, View

_RAISING, _LOWERING = 5, 2  # the most heads that are drawn in each direction
_CONTEXT = 2  # the fewest tokens that are shown before the referent
_MARGIN = 100  # pixels, for the names of the layers and heads
_COLUMNS = ["step", "head", "effect", "low", "high", "source", "destination", "bottom", "top"]


def _strongest_edge(pattern: pd.Series) -> tuple[int, int]:
    """The source and destination of a head's most salient edge that can concern the referent.

    Such an edge gathers an earlier token into the referent, or starts at the referent or after it.
    The first token is left out of gathering, because a sink reads it from every position.
    """
    destinations, sources = np.tril_indices(len(pattern["tokens"]))
    gathers = np.isin(destinations, pattern["marked"]) & (sources > 0)
    can_carry = (gathers | (sources >= pattern["ground"])) & (sources < destinations)
    strongest = np.where(can_carry, pattern["saliency"], -1).argmax()
    return int(sources[strongest]), int(destinations[strongest])


def _drawn_heads(group: Group, step: int) -> pd.DataFrame:
    """The heads with the largest clear effects in each direction."""
    names = [*clear_heads(group, step, 1)[:_RAISING], *clear_heads(group, step, -1)[:_LOWERING]]
    return select(by_effect(group, step), name=names)


def _rows_at(group: Group, step: int, patterns: pd.DataFrame) -> pd.DataFrame:
    """From the first layer up: a row for each drawn head, and one for each run of other layers."""
    rows, passed = list[dict[str, Any]](), 0

    def add_layers_up_to(end: int) -> None:
        if end > passed:
            name = f"layer {passed}" if end == passed + 1 else f"layers {passed}–{end - 1}"
            rows.append({"label": name})

    for _, head in _drawn_heads(group, step).sort_values(["layer", "head"]).iterrows():
        add_layers_up_to(head["layer"])
        pattern = select(patterns, layer=head["layer"], head=head["head"]).iloc[0]
        source, destination = _strongest_edge(pattern)
        rows.append(
            {"label": f"{head['name']}: {number(head['mean'])}", "head": head["name"]}
            | {"effect": head["mean"], "low": head["low"], "high": head["high"]}
            | {"source": source, "destination": destination}
        )
        passed = head["layer"] + 1
    add_layers_up_to(group.model["layers"])
    edges = np.linspace(0, 1, len(rows) + 1)
    table = pd.DataFrame(rows).assign(step=step, bottom=edges[:-1], top=edges[1:])
    return table.reindex(columns=[*_COLUMNS, "label"])


def _chart(data: pd.DataFrame, prompt: pd.Series, target: str) -> Spec:
    earliest = min([prompt["ground"] - _CONTEXT, *data["source"].dropna()])
    labels, first = token_labels(prompt), max(0, int(earliest))
    labels[first] = f"… {labels[first]}" if first else labels[first]
    last = len(labels) - 1
    tokens = [
        {"place": place, "token": labels[place], "is_referent": place in prompt["marked"]}
        for place in range(first, last + 1)
    ]

    pixels = [_MARGIN, {"expr": "width"}]
    x = partial(hidden_axis, domain=[first - 0.5, last + 0.5], range=pixels, zero=False)
    y = partial(hidden_axis, domain=[0, 1])
    reach = float(np.nan_to_num(data["effect"].abs().max())) or 1.0
    middle = calculated(middle="(datum.bottom + datum.top) / 2")
    is_head = "isValid(datum.head)"
    heads = [{"filter": is_head}, *middle]
    colour = {"expr": f"datum.effect > 0 ? '{COLOURS[0]}' : '{COLOURS[1]}'"}
    thickness = f"max(1.2, 10 * abs(datum.effect) / {reach})"
    clickable = {"cursor": "pointer", "color": colour}
    tooltip = {"tooltip": charts.tooltip(data[["head", "effect", "low", "high"]])}
    across = {"x": {"value": 0}, "x2": {"value": "width"}, "y": y("bottom"), "y2": {"field": "top"}}
    sides = calculated(left="datum.place - 0.5", right="datum.place + 0.5")
    column = {"x": x("left"), "x2": {"field": "right"}, "y": {"value": 0}}
    column["y2"] = {"value": "height"}
    layers = [
        layer(
            {"type": "rect", "stroke": charts.FAINT, "strokeWidth": 1}
            | {"fill": {"expr": f"{is_head} ? 'transparent' : '#f0f2f5'"}},
            across,
        ),
        layer(
            {"type": "rect", "opacity": 0.16}
            | {"fill": {"expr": f"datum.is_referent ? '{COLOURS[4]}' : '{COLOURS[5]}'"}},
            column,
            {"filter": f"datum.is_referent || datum.place == {last}"},
            *sides,
            rows=tokens,
        ),
        layer(
            {"type": "text", "align": "right", "angle": -55, "dx": -7, "dy": 4, "limit": 80}
            | {"color": INK, "fontWeight": {"expr": "datum.is_referent ? 'bold' : 'normal'"}},
            {"x": x("place"), "y": {"value": "height"}, "text": {"field": "token"}},
            rows=tokens,
        ),
        layer(
            {"type": "text", "align": "right", "x": "width", "y": -10, "fontSize": 13}
            | {"color": INK, "fontWeight": "bold"},
            {"text": {"field": "word"}},
            rows=[{"word": f"{target} ↑"}],
        ),
        layer(
            {"type": "text", "align": "left", "x": 6}
            | {"cursor": {"expr": f"{is_head} ? 'pointer' : 'default'"}}
            | {"color": {"expr": f"{is_head} ? '{INK}' : '{SOFT}'"}}
            | {"fontWeight": {"expr": f"{is_head} ? 'bold' : 'normal'"}},
            {"y": y("middle"), "text": {"field": "label"}},
            *middle,
        ),
        layer(
            {"type": "text", "x": {"expr": f"(width + {_MARGIN}) / 2"}, "color": SOFT}
            | {"text": "No main head has a clear effect."},
            {"y": y("middle")},
            {"filter": "!isValid(datum.head) && datum.top - datum.bottom == 1"},
            *middle,
        ),
        layer(
            {"type": "rule", "strokeWidth": {"expr": thickness}, "x2Offset": -6} | clickable,
            {"x": x("source"), "x2": {"field": "destination"}, "y": y("middle")} | tooltip,
            *heads,
        ),
        layer(
            {"type": "point", "shape": "triangle-right", "filled": True, "opacity": 1}
            | {"size": {"expr": f"pow(9 + 1.3 * {thickness}, 2)"}, "xOffset": -4}
            | clickable,
            {"x": x("destination"), "y": y("middle")} | tooltip,
            *heads,
        ),
    ]
    return {"layer": layers, "height": 290} | charts.at_least(_MARGIN + 14 * len(tokens))


def _figures(group: Group) -> Iterator[Figure]:
    if not (grounded(group) and group.has("patterns")):
        return
    patterns = first_match(group)
    steps = set(group.tables["head_effects"]["step"])
    data = pd.concat(
        _rows_at(group, step, rows) for step, rows in patterns.groupby("step") if step in steps
    )
    prompt = patterns.iloc[0]
    caption = (
        "A head's number and width are the gain, in bits, that it restores when patched alone. "
        "Blue raises the word, and orange lowers it. Its arrow is its most salient edge in this "
        f"one prompt. ★ marks the referent. Click a head to open it.{estimated_steps(group)}"
    )
    chart = _chart(data, prompt, group.stimuli.shown_target(prompt["word"]))
    yield Figure("mechanism", "The main heads with a clear effect", caption, data, chart, True)


VIEW = View("head_effects", figures=_figures, placement=Placement(OVERVIEW))
