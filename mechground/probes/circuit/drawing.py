"""A circuit's edges as a graph, from the embedding at the bottom to the logits at the top."""

import re

import numpy as np
import pandas as pd

from mechground.probes.shared.names import node_name
from mechground.report import charts

_INPUTS = {"q": "query", "k": "key", "v": "value", "": "other"}
_BENDS = {"q": -0.015, "k": 0.015, "v": 0.0, "": 0.0}  # so that a head's three inputs lie apart
_INK = "#1f2933"
_BOWS = np.linspace(-0.4, 0.4, 81)  # how far an edge's middle may lie from the straight line
_CLEARANCE = 0.065  # from a node's centre, as a share of the chart's width
_ALONG = np.linspace(0, 1, 21).round(2).tolist()


def edge_names(edges: pd.DataFrame) -> pd.Series:
    into = edges["input"].map(lambda name: f" ({name})" if name else "")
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


def _bow(start: pd.Series, end: pd.Series, nodes: pd.DataFrame) -> float:
    """The least bend that takes an edge past the nodes between its ends.

    An edge that ran behind a node would look like a path through it.
    """
    between = nodes[nodes["y"].between(start["y"], end["y"], "neither")]
    along = ((between["y"] - start["y"]) / (end["y"] - start["y"])).to_numpy(float)
    x = start["x"] + along * (end["x"] - start["x"]) + 4 * along * (1 - along) * _BOWS[:, None]
    overlap = (_CLEARANCE - np.abs(x - between["x"].to_numpy())).clip(0).sum(1)
    outside = (np.abs(x - 0.5) > 0.5).any(1)
    return float(_BOWS[np.argmin(100 * overlap + np.abs(_BOWS) + 1000 * outside)])


def graph_chart(edges: pd.DataFrame) -> tuple[pd.DataFrame, charts.Spec]:
    """From `step`, `source`, `target`, `input` and `score`: the chart's data, and the chart."""
    nodes = _places(edges)
    start, end = (nodes.loc[edges[side]].set_axis(edges.index) for side in ("source", "target"))
    links = list(zip(edges["source"], edges["target"], strict=True))
    bows = {(a, b): _bow(nodes.loc[a], nodes.loc[b], nodes) for a, b in set(links)}
    data = edges[["step", "score"]].assign(
        edge=edge_names(edges),
        into=edges["input"].map(_INPUTS),
        x_start=start["x"],
        bow=edges["input"].map(_BENDS) + [bows[link] for link in links],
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
            {"calculate": str(_ALONG), "as": "t"},
            {"flatten": ["t"]},
            {
                "calculate": "lerp([datum.x_start, datum.x_end], datum.t)"
                " + 4 * datum.t * (1 - datum.t) * datum.bow",
                "as": "x",
            },
            {"calculate": "lerp([datum.y_start, datum.y_end], datum.t)", "as": "y"},
        ],
        "mark": {"type": "line", "interpolate": "catmull-rom", "opacity": 0.75},
        "encoding": place
        | {
            "detail": {"field": "edge"},
            "order": {"field": "y", "type": "quantitative"},
            "color": {
                "field": "into",
                "scale": {"domain": kinds, "range": [colours[kind] for kind in kinds]},
                "legend": {"title": "Input"} if len(kinds) > 1 else None,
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
