"""A circuit's edges as a graph, from the embedding at the bottom to the logits at the top."""

import math
import re

import numpy as np
import pandas as pd

from mechground.report import charts
from mechground.report.charts import calculated, hidden_axis, layer
from mechground.report.findings import node_name

_INPUTS = {"q": "query", "k": "key", "v": "value", "": "other"}
_PLATE = (46, 16)  # a node's width and height in pixels, when the chart is at its narrowest
_ROOM = 76  # pixels for each node of the fullest row
_ROW = 46  # pixels between two rows
_LANES, _LANE = 5, 3.0  # edges that pass one node do so side by side
_UPRIGHT = 0.27  # an edge runs vertically for this share of a row above and below its centre


def edge_names(edges: pd.DataFrame) -> pd.Series:
    into = edges["input"].map(lambda name: f" ({name})" if name else "")
    return edges["source"].map(node_name) + " → " + edges["target"].map(node_name) + into


def _depth(node: str) -> float:
    if not (numbers := re.findall(r"\d+", node)):
        return -1 if node == "input" else np.inf
    return 3 * int(numbers[0]) + (2 if node[0] == "m" else len(numbers) - 1)


def places(edges: pd.DataFrame) -> pd.DataFrame:
    """Where each node is drawn: `y` is its row, and `x` is a share of the chart's width."""
    names = sorted({*edges["source"], *edges["target"]}, key=lambda n: (_depth(n), len(n), n))
    nodes = pd.DataFrame({"name": [*map(node_name, names)], "depth": [*map(_depth, names)]}, names)
    nodes["y"] = nodes["depth"].rank(method="dense") - 1
    rows = nodes.groupby("y")["name"]
    place, count = rows.cumcount(), rows.transform("size")
    # Short rows take turns to lean left and right, so that fewer edges must go round a node.
    lean = np.resize([0, -0.25, 0.25, -0.1, 0.1], len(nodes))[nodes["y"].astype(int)]
    leans = nodes["depth"].between(0, np.inf, "left") & (count < 4)
    nodes["x"] = (place + 0.5 + lean * leans) / count
    return nodes.drop(columns="depth")


def _ports(edges: pd.DataFrame, nodes: pd.DataFrame, side: str, width: float) -> pd.Series:
    """Where each edge meets its source or target. A node's edges are spread along its box."""
    other = edges["source" if side == "target" else "target"].map(nodes["x"])
    order = other.groupby(edges[side]).rank(method="first")
    share = (order - 0.5) / order.groupby(edges[side]).transform("size") - 0.5
    return edges[side].map(nodes["x"]) + share * (_PLATE[0] - 6) / width


def routes(
    edges: pd.DataFrame, nodes: pd.DataFrame, width: float
) -> list[list[tuple[float, float]]]:
    """The corners of each edge. An edge crosses the rows between its ends vertically and beside
    their nodes, because an edge that ran behind a node would look like a path through it.
    """
    starts, ends = (_ports(edges, nodes, side, width) for side in ("source", "target"))
    found = []
    for lane, (source, target, start, end) in enumerate(
        zip(edges["source"], edges["target"], starts, ends, strict=True)
    ):
        first, last = (int(nodes.loc[node, "y"]) for node in (source, target))
        clearance = (_PLATE[0] / 2 + 4 + _LANE * (lane % _LANES)) / width
        corners, x = [(start, float(first)), (start, first + _UPRIGHT)], start
        for row in range(first + 1, last):
            x += (end - x) / (last - row + 1)
            nearest = min(nodes["x"][nodes["y"] == row], key=lambda centre: abs(centre - x))
            if abs(x - nearest) < clearance:
                x = nearest + math.copysign(clearance, x - nearest)
            corners += [(x, row - _UPRIGHT), (x, row + _UPRIGHT)]
        found.append([*corners, (end, last - _UPRIGHT - 0.08)])
    return found


def graph_chart(edges: pd.DataFrame) -> tuple[pd.DataFrame, charts.Spec]:
    """The data and the chart for edges with a `step`, `source`, `target`, `input` and `score`."""
    edges = edges.assign(edge=edge_names(edges), into=edges["input"].map(_INPUTS))
    distinct = edges.drop_duplicates("edge").reset_index(drop=True)
    nodes = places(distinct)
    top, width = int(nodes["y"].max()), max(380, _ROOM * nodes["y"].value_counts().max())
    paths = [
        {"edge": name, "x": [x for x, _ in corners], "y": [y for _, y in corners]}
        for name, corners in zip(distinct["edge"], routes(distinct, nodes, width), strict=True)
    ]
    place = {"x": hidden_axis("x", [0, 1], padding=0), "y": hidden_axis("y", [0, top], padding=14)}
    kinds = [kind for kind in _INPUTS.values() if kind in set(edges["into"])]
    colours = dict(
        zip(_INPUTS.values(), [*charts.COLOURS[1::-1], charts.COLOURS[2], "#7b8794"], strict=True)
    )
    largest, key = float(edges["score"].abs().max()) or 1, {"orient": "bottom", "columns": 4}
    key |= {"symbolType": "stroke", "symbolSize": 400, "clipHeight": 13, "titleOrient": "left"}
    colour = {"field": "into", "scale": {"domain": kinds, "range": [colours[k] for k in kinds]}}
    colour_key = key | {"title": "Into"} if len(kinds) > 1 else None
    thickness = {
        "field": "size",
        "type": "quantitative",
        "scale": {"type": "sqrt", "domain": [0, largest], "range": [0, 6]},
        "legend": key | {"title": "Score", "values": [largest / 10, largest], "format": ".2~r"},
    }
    dashes = {"domain": ["helps", "works against the answer"], "range": [[1, 0], [5, 3]]}
    strokes = {
        "detail": {"field": "edge"},
        "order": {"field": "y", "type": "quantitative"},
        "color": colour | {"legend": colour_key},
        "strokeWidth": thickness,
        "strokeDash": {"field": "sign", "scale": dashes, "legend": key | {"title": None}},
        "tooltip": [
            {"field": "edge"},
            {"field": "score", "type": "quantitative", "format": ".3~r"},
        ],
    }
    lookup = {"data": {"values": paths}, "key": "edge", "fields": ["x", "y"]}
    sign = "datum.score < 0 ? 'works against the answer' : 'helps'"
    routed = [{"lookup": "edge", "from": lookup}, *calculated(size="abs(datum.score)", sign=sign)]
    line = {"type": "line", "strokeJoin": "round", "opacity": 0.75}
    arrow = {"type": "point", "shape": "triangle-up", "filled": True, "opacity": 1, "aria": False}
    arrow["size"] = {"expr": f"150 * sqrt(datum.size / {largest})"}
    at_tip = calculated(x="peek(datum.x)", y="peek(datum.y)")
    plate = {"type": "rect", "height": _PLATE[1], "cornerRadius": 4}
    plate["width"] = {"expr": f"width * {_PLATE[0] / width}"}
    plate |= {"fill": "white", "stroke": charts.INK, "aria": False}
    label, named = {"type": "text", "fontSize": 10, "color": charts.INK}, nodes.to_dict("records")
    layers = [
        layer(line, place | strokes, *routed, {"flatten": ["x", "y"]}),
        layer(arrow, place | {"color": colour | {"legend": None}}, *routed, *at_tip),
        layer(plate, place, rows=named),
        layer(label, place | {"text": {"field": "name"}}, rows=named),
    ]
    chart = {"layer": layers, "height": max(320, 130 + _ROW * top)} | charts.at_least(width)
    chart["resolve"] = {"scale": {"color": "independent"}}
    return edges[["step", "score", "edge", "into"]], chart
