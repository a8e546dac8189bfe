"""A circuit's edges as a graph, from the embedding at the bottom to the logits at the top."""

import re

import numpy as np
import pandas as pd

from mechground.report import charts
from mechground.report.findings import head_name

_INPUTS = {"q": "query", "k": "key", "v": "value", "": "other"}
_BENDS = {"q": -0.03, "k": 0.03, "v": 0.0, "": 0.0}  # so that a head's three inputs lie apart
_INK = "#1f2933"


def node_name(node: str) -> str:
    """`a9.h9` is L9H9, `m0` MLP0, and Mamba-2's `a1` is the input that layer 1's heads share."""
    numbers = re.findall(r"\d+", node)
    if len(numbers) == 1:
        return f"{'MLP' if node[0] == 'm' else 'L'}{numbers[0]}"
    return head_name(*numbers) if numbers else node


def edge_names(edges: pd.DataFrame) -> pd.Series:
    into = edges["input"].map(lambda name: f" ({name})" * bool(name))
    return edges["source"].map(node_name) + " → " + edges["target"].map(node_name) + into


def _depth(node: str) -> float:
    if not (numbers := re.findall(r"\d+", node)):
        return -1 if node == "input" else np.inf
    return 3 * int(numbers[0]) + (2 if node[0] == "m" else len(numbers) - 1)


def _places(edges: pd.DataFrame) -> pd.DataFrame:
    """By node. Rows take turns to lean left and right, so that few edges cross a node."""
    names = sorted({*edges["source"], *edges["target"]}, key=lambda n: (_depth(n), len(n), n))
    nodes = pd.DataFrame({"name": [*map(node_name, names)], "depth": [*map(_depth, names)]}, names)
    nodes["y"] = nodes["depth"].rank(method="dense") - 1
    rows = nodes.groupby("y")["name"]
    place, count = rows.cumcount(), rows.transform("size")
    lean = np.resize([0, -0.3, 0.3, -0.12, 0.12], len(nodes))[nodes["y"].astype(int)]
    nodes["x"] = (place + 0.5 + lean * nodes["depth"].between(0, np.inf, "left")) / count
    return nodes.drop(columns="depth")


def graph_chart(edges: pd.DataFrame) -> tuple[pd.DataFrame, charts.Spec]:
    """From `step`, `source`, `target`, `input` and `score`: the chart's data, and the chart."""
    nodes = _places(edges)
    start, end = (nodes.loc[edges[side]].set_axis(edges.index) for side in ("source", "target"))
    middle, climb = (start["x"] + end["x"]) / 2, end["y"] - start["y"]
    bow = np.where(middle < 0.5, -1, 1) * 0.05 * np.sqrt(climb - 1)
    data = edges[["step", "score"]].assign(
        edge=edge_names(edges),
        into=edges["input"].map(_INPUTS),
        x_start=start["x"],
        x_middle=(middle + bow + edges["input"].map(_BENDS)).clip(0, 1),
        x_end=end["x"],
        y_start=start["y"],
        y_end=end["y"],
    )
    top, kinds = (
        int(nodes["y"].max()),
        [kind for kind in _INPUTS.values() if kind in set(data["into"])],
    )
    place = {
        axis: {"field": axis, "type": "quantitative", "axis": None}
        | {"scale": {"domain": [0, reach], "padding": 14, "nice": False}}
        for axis, reach in (("x", 1), ("y", top))
    }
    colours = dict(
        zip(_INPUTS.values(), [*charts.COLOURS[1::-1], charts.COLOURS[2], "#7b8794"], strict=True)
    )
    curves = {
        "transform": [
            {"calculate": "abs(datum.score)", "as": "size"},
            {"calculate": "[datum.x_start, datum.x_middle, datum.x_end]", "as": "x"},
            {
                "calculate": "[datum.y_start, (datum.y_start + datum.y_end) / 2, datum.y_end]",
                "as": "y",
            },
            {"flatten": ["x", "y"]},
        ],
        "mark": {"type": "line", "interpolate": "catmull-rom", "opacity": 0.75},
        "encoding": place
        | {
            "detail": {"field": "edge"},
            "order": {"field": "y", "type": "quantitative"},
            "color": {
                "field": "into",
                "scale": {"domain": kinds, "range": [colours[kind] for kind in kinds]},
                "legend": {"title": "Into a head's"} if len(kinds) > 1 else None,
            },
            "strokeWidth": {
                "field": "size",
                "type": "quantitative",
                "scale": {
                    "type": "sqrt",
                    "domain": [0, float(data["score"].abs().max()) or 1],
                    "range": [0, 8],
                },
                "legend": None,
            },
            "strokeDash": {
                "condition": {"test": "datum.score < 0", "value": [6, 4]},
                "value": [1, 0],
            },
            "tooltip": [
                {"field": "edge"},
                {"field": "score", "type": "quantitative", "format": ".3~r"},
            ],
        },
    }
    labelled = {"data": {"values": nodes.to_dict("records")}}
    plates = {"type": "rect", "width": 46, "height": 16, "cornerRadius": 4, "fill": "white"}
    layers = [
        curves,
        labelled | {"mark": plates | {"stroke": _INK, "aria": False}, "encoding": place},
        labelled
        | {"mark": {"type": "text", "fontSize": 10, "color": _INK}}
        | {"encoding": place | {"text": {"field": "name"}}},
    ]
    return data, {"layer": layers, "height": max(300, 70 + 36 * top)}
