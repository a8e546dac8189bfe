"""The few kinds of chart that the report draws, as Vega-Lite specifications without their data.

Every chart may use the parameter `checkpoint`, which the page's slider sets. Scales are fixed over
all steps, so that moving the slider shows change.
"""

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

Spec = dict[str, Any]

# The colours are Okabe and Ito's and Paul Tol's, which stay apart under colour blindness. Dashes
# and shapes do so in print. A chart's own series, the models that a page compares, and controls
# each have a palette, so that no colour stands for two of these.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C510A", "#B2182B"]
MODEL_COLOURS = ["#332288", "#CC6677", "#999933", "#44AA99", "#AA4499", "#117733", "#DDAA33"]
MODEL_COLOURS += ["#882255", "#6699CC", "#661100"]
GREYS = ["#7F7F7F", "#222222", "#B0B0B0", "#555555", "#989080"]
_DASHES = [[1, 0], [6, 3], [2, 2], [8, 3, 2, 3], [12, 3]]
_SHAPES = ["circle", "diamond", "square", "triangle-up", "cross"]
INK, SOFT, FAINT = "#1f2933", "#52606d", "#e4e7eb"
_LINE_LETTERS = 26  # a longer label is wrapped
_FULL_COLOUR_BITS = 0.5
_TOOLTIP_LINES = 9
_TOKEN_PIXELS = 13  # so that no two tokens' labels touch
STEP = "Training step"
LAYER, HEAD = ("layer", "Layer"), ("head", "Head")
BAR: Spec = {"type": "rule", "strokeWidth": 2}
DOT: Spec = {"type": "point", "filled": True, "size": 70, "opacity": 1}
_GRADIENT = {"gradientThickness": 8, "gradientLength": 160}

CONFIG: Spec = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "transparent",
    "view": {"stroke": None},
    "axis": {
        "labelFontSize": 11,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "labelColor": INK,
        "titleColor": INK,
        "gridColor": FAINT,
        "domainColor": "#9aa5b1",
        "tickColor": "#9aa5b1",
    },
    "axisQuantitative": {"tickCount": 6},
    "legend": {
        "orient": "top",
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
        "labelLimit": 0,
        "layout": {"bottom": {"direction": "vertical", "margin": 2}},
    },
    "title": {"anchor": "start", "offset": 10, "fontSize": 13, "subtitleColor": SOFT},
}


def _extent(data: pd.DataFrame, columns: Sequence[str], zero: bool) -> list[float]:
    values = data[[c for c in columns if c in data]].to_numpy(float).ravel()
    values = np.append(values[np.isfinite(values)], [0.0] if zero else [])
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    return [float(low), float(high if high > low else low + 1)]


def _quantity(field: str, title: str, domain: list[float] | None = None) -> Spec:
    scale = {"domain": domain, "nice": False, "padding": 8} if domain else {"nice": False}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale}


def hidden_axis(field: str, domain: Sequence[float], **scale: Any) -> Spec:
    """A position channel for a drawing, which has a scale but shows no axis."""
    scale = {"domain": list(domain), "nice": False} | scale
    return {"field": field, "type": "quantitative", "scale": scale, "axis": None}


def layer(mark: Spec, encoding: Spec, *transforms: Spec, rows: list[Spec] | None = None) -> Spec:
    """One layer of a chart. It draws the figure's data, unless it is given `rows` of its own."""
    own_data = {} if rows is None else {"data": {"values": rows}}
    return own_data | {"transform": list(transforms), "mark": mark, "encoding": encoding}


def calculated(**formulas: str) -> list[Spec]:
    """The transforms that add these fields, each from a Vega expression."""
    return [{"calculate": formula, "as": name} for name, formula in formulas.items()]


def _lines_of(label: Any) -> list[str]:
    return textwrap.wrap(str(label), _LINE_LETTERS) or [""]


def _most_lines(labels: Sequence[Any]) -> int:
    return max((len(_lines_of(label)) for label in labels), default=1)


def _wrapping(labels: Sequence[Any]) -> Spec:
    """Wrap an axis's or a legend's long labels, which might look alike if they were cut short."""
    long = [str(label) for label in labels if len(_lines_of(label)) > 1]
    place = f"indexof({json.dumps(long)}, datum.label)"
    wrapped = f"{place} < 0 ? datum.label : {json.dumps([*map(_lines_of, long)])}[{place}]"
    return {"labelExpr": wrapped, "labelLimit": 0} if long else {}


def _category(field: str, title: str | None, order: Sequence[Any], gap: int = 0) -> Spec:
    """Labels that would come closer than `gap` pixels are thinned out. With no gap, none is."""
    axis = {"labelAngle": 0, "labelOverlap": gap > 0, "labelSeparation": gap} | _wrapping(order)
    return {
        "field": field,
        "type": "ordinal",
        "title": title,
        "scale": {"domain": list(order)},
        "axis": axis,
    }


def at_least(pixels: float) -> Spec:
    """Give a chart a minimum width. On a narrower screen it scrolls."""
    return {"usermeta": {"least_width": round(pixels)}}


def _height(rows: int, each: int) -> Spec:
    """Make a chart taller if the usual height would crowd its rows, at `each` pixels a row."""
    return {"height": 90 + rows * each} if rows * each > 180 else {}


def _room_for_legend(data: pd.DataFrame) -> Spec:
    """Make a chart taller if its legend, at two names to a row, needs the space."""
    names = _order(data, "series")
    lines = len(names) * _most_lines(names)
    return {"height": 250 + 8 * lines} if lines > 4 else {}


def _order(data: pd.DataFrame, field: str) -> list[Any]:
    return data[field].drop_duplicates().tolist()


def _by_series(
    data: pd.DataFrame,
    values: Sequence[Any],
    legend: bool = True,
    strokes: bool = False,
    indent: int = 0,
) -> Spec:
    """A categorical `series` looks the same in every chart, whichever others are present.

    With `strokes`, the keys are lines that are long enough to show their dashes. `indent` is the
    number of letters that the rows' labels take from the legend's width.
    """
    present = _order(data, "series")
    every = list(getattr(data["series"].dtype, "categories", present))
    names = sorted(present, key=every.index)
    scale = {"domain": names, "range": [values[every.index(n) % len(values)] for n in names]}
    letters = sum(len(str(name)) + (8 if strokes else 4) for name in names)
    columns = len(names) if indent + letters <= 50 else 2  # a phone fits about 50
    shown = {"title": None, "columns": columns} | _wrapping(names)
    if strokes:
        shown |= {"symbolType": "stroke", "symbolSize": 700, "clipHeight": 13 * _most_lines(names)}
    is_named = legend and (strokes or len(names) > 1)
    return {
        "field": "series",
        "type": "nominal",
        "scale": scale,
        "legend": shown if is_named else None,
    }


def _dots_by_series(data: pd.DataFrame) -> Spec:
    """The channels that give each series' dots their own colour and shape."""
    return {"color": _by_series(data, COLOURS), "shape": _by_series(data, _SHAPES)}


def tooltip(data: pd.DataFrame) -> list[Spec]:
    """A mark's first few columns, without those that only a file of the data needs."""
    data = data.drop(columns=["measure", "p", "words"], errors="ignore").iloc[:, :_TOOLTIP_LINES]
    floats = set(data.select_dtypes("float").columns)
    return [
        {"field": c, "type": "quantitative", "format": ".3~f"} if c in floats else {"field": c}
        for c in data
    ]


def _step_marker() -> Spec:
    """A vertical line at the checkpoint that the page's slider has chosen."""
    rule = {"type": "rule", "color": "#9aa5b1", "strokeWidth": 1.5, "aria": False}
    chosen = {"filter": "isValid(checkpoint)"}, *calculated(step="checkpoint")
    return layer(rule, {"x": {"field": "step", "type": "quantitative"}}, *chosen, rows=[{}])


def _baseline(channel: str, value: float) -> Spec:
    rule = {"type": "rule", "color": SOFT, "aria": False}
    return layer(rule, {channel: {"datum": value, "type": "quantitative"}}, rows=[{}])


def _bands(span: Spec) -> list[Spec]:
    """A band needs two neighbours, so an interval that has none is drawn as a bar."""
    beside = [{"op": op, "field": "low", "as": op} for op in ("lag", "lead")]
    alone: list[Spec] = [
        {"window": beside, "groupby": ["series"]},
        {"filter": "isValid(datum.low) && !isValid(datum.lag) && !isValid(datum.lead)"},
    ]
    bar = {"type": "rule", "strokeWidth": 5, "opacity": 0.3, "aria": False}
    return [layer({"type": "area", "opacity": 0.14, "aria": False}, span), layer(bar, span, *alone)]


def lines(
    data: pd.DataFrame,
    y_title: str,
    x: str = "step",
    x_title: str = STEP,
    zero: bool = True,
    marker: bool = True,
    among: pd.DataFrame | None = None,
) -> Spec:
    """`mean` against `x` for each `series`, with a band from `low` to `high` where given.

    One of several panels takes its scale from the data of them all, `among`.
    """
    among = data if among is None else among
    if pd.api.types.is_numeric_dtype(data[x]):
        across = _quantity(x, x_title)
        across["scale"]["domain"] = _extent(among, [x], zero=False)
    else:
        across = _category(x, x_title, _order(among, x), gap=5)
    domain = _extent(among, ["mean", "low", "high"], zero)
    shared = {"x": across, "color": _by_series(data, COLOURS, legend=False)}
    centre = shared | {"y": _quantity("mean", y_title, domain)}
    keyed = {
        "color": _by_series(data, COLOURS, strokes=True),
        "strokeDash": _by_series(data, _DASHES, strokes=True),
    }
    layers: list[Spec] = [
        layer({"type": "line", "strokeWidth": 2}, centre | keyed),
        layer({"type": "circle", "size": 26, "opacity": 1}, centre | {"tooltip": tooltip(data)}),
    ]
    if "low" in data:
        span = {"y": _quantity("low", y_title, domain), "y2": {"field": "high"}}
        layers = [*_bands(shared | span), *layers]
    marks = [_step_marker()] if marker and x == "step" else []
    return {
        "layer": [*layers, *marks],
        "resolve": {"scale": {"color": "independent", "strokeDash": "independent"}},
    } | _room_for_legend(data)


def twin_lines(data: pd.DataFrame, titles: Sequence[str]) -> Spec:
    """Two series through training, each on an axis of its own colour."""
    halves = []
    for index, (name, title) in enumerate(zip(_order(data, "series"), titles, strict=True)):
        colour = COLOURS[index]
        y = _quantity("mean", title, _extent(data[data["series"] == name], ["mean"], True))
        y["axis"] = {"titleColor": colour, "labelColor": colour, "grid": index == 0}
        point = {"color": colour, "size": 26}
        line = {"type": "line", "color": colour, "strokeDash": _DASHES[index], "point": point}
        encoding = {"x": _quantity("step", STEP), "y": y, "tooltip": tooltip(data)}
        halves.append(layer(line, encoding, {"filter": {"field": "series", "equal": name}}))
    return {"layer": [*halves, _step_marker()], "resolve": {"scale": {"y": "independent"}}}


def line_per_step(data: pd.DataFrame, x: str, x_title: str, y_title: str) -> Spec:
    """One line a checkpoint, coloured by step, with the chosen one drawn heavier."""
    encoding = {
        "x": _category(x, x_title, _order(data, x), gap=5),
        "y": _quantity("mean", y_title, _extent(data, ["mean"], False)),
        "color": {
            "field": "step",
            "type": "quantitative",
            "title": STEP,
            "scale": {"scheme": {"name": "viridis", "extent": [0.9, 0]}},
            "legend": _GRADIENT,
        },
        "detail": {"field": "step"},
        "strokeWidth": {
            "condition": {"test": "datum.step == checkpoint", "value": 4},
            "value": 1.25,
        },
        "tooltip": tooltip(data),
    }
    return {"mark": "line", "encoding": encoding}


def heatmap(
    data: pd.DataFrame,
    x: tuple[str, str],
    y: tuple[str, str],
    value: tuple[str, str],
    signed: bool = False,
    least: float = 0,
) -> Spec:
    """Each of `x`, `y` and `value` is a (column, title). Layers are drawn with the first on top.

    Full colour stands for the largest value, or for `least` if that is more.
    """
    reach = max(least, *map(abs, _extent(data, [value[0]], True)))
    scale = {"range": ["#f7f7f7", COLOURS[0]], "domain": [0, reach]}
    if signed:
        scale = {"range": [COLOURS[1], "#f7f7f7", COLOURS[0]], "domain": [-reach, 0, reach]}
    colour = _quantity(*value) | {"scale": scale | {"interpolate": "lab"}}
    encoding = {
        "x": _category(*x, _order(data, x[0]), gap=5),
        "y": _category(*y, _order(data, y[0])),
        "color": colour | {"legend": _GRADIENT | {"titleLimit": 300, "format": ".2~r"}},
        "tooltip": tooltip(data),
    }
    mark = {"type": "rect", "stroke": "white", "strokeWidth": 0.5}
    rows = _order(data, y[0])
    return {"mark": mark, "encoding": encoding} | _height(len(rows), 13 * _most_lines(rows))


def effect_map(
    data: pd.DataFrame, x: tuple[str, str], y: tuple[str, str], value: tuple[str, str]
) -> Spec:
    """A heat map of an intervention's effect in bits. A map that holds only noise stays pale."""
    return heatmap(data, x, y, value, signed=True, least=_FULL_COLOUR_BITS)


def head_matrix(
    data: pd.DataFrame,
    x: tuple[str, str],
    y: tuple[str, str],
    value: tuple[str, str],
    labels: Mapping[int, str],
) -> Spec:
    """One head's weights between tokens, every token named. `labels` name each step's head."""
    cells = heatmap(data, x, y, value, signed=bool((data[value[0]] < 0).any()))
    cells.pop("height", None)
    cells["encoding"]["x"]["axis"] = {"labelAngle": -90, "labelOverlap": False, "labelLimit": 90}
    cells["encoding"]["y"]["axis"] = {"labelOverlap": False, "labelLimit": 90}
    where = {"align": "right", "baseline": "bottom", "x": "width", "y": -4}
    name = layer(
        {"type": "text", "fontSize": 12, "fontWeight": "bold", "color": INK} | where,
        {"text": {"field": "label"}},
        {"filter": "datum.step == checkpoint"},
        rows=[{"step": int(step), "label": text} for step, text in labels.items()],
    )
    side = _TOKEN_PIXELS * data[y[0]].nunique()
    return {"layer": [cells, name], "height": 170 + max(side, 150)} | at_least(125 + side)


def number_grid(
    data: pd.DataFrame, x: tuple[str, str], y: tuple[str, str], span: pd.Series
) -> Spec:
    """A heat map of `mean` with its numbers written in, coloured over the values in `span`."""
    low, high = _extent(span.to_frame("mean"), ["mean"], False)
    cells = heatmap(data, x, y, ("mean", ""))
    cells["encoding"]["color"]["scale"]["domain"] = [low, high]
    cells["encoding"]["color"]["legend"] = None
    dark = {"test": f"datum.mean > {low + 0.7 * (high - low)}", "value": "white"}
    numbers = {axis: cells["encoding"][axis] for axis in "xy"} | {
        "text": {"field": "mean", "type": "quantitative", "format": ".2f"},
        "color": {"condition": dark, "value": INK},
    }
    written = layer({"type": "text"}, numbers, {"filter": "isValid(datum.mean)"})
    cells.pop("height", None)
    return {"layer": [cells, written]} | at_least(70 + 34 * data[x[0]].nunique())


def intervals(
    data: pd.DataFrame,
    y: str,
    y_title: str | None,
    x_title: str,
    baseline: float = 0,
    side_by_side: bool = True,
    same_rows: bool = True,
    among: pd.DataFrame | None = None,
) -> Spec:
    """A dot and its interval for each row label `y` and each `series`, and a line at `baseline`.

    If each row has only one series, they need not stand `side_by_side`. Without `same_rows`, each
    step has only its own rows, in its own order. `among` is as for `lines`.
    """
    # From chance at 50%, the axis reaches to 75%, or a fraction of a point would fill the chart.
    among = (data if among is None else among).assign(line=baseline, reach=1.5 * baseline)
    domain = _extent(among, ["mean", "low", "high", "line", "reach"], False)
    apart = y != "series"  # otherwise the row labels name the series, and no legend is needed
    indent = min(_LINE_LETTERS, max((len(str(label)) for label in _order(data, y)), default=0))
    shared = {
        "y": _category(y, y_title, _order(data, y)),
        "color": _by_series(data, COLOURS, apart, indent=indent),
    }
    rows = data[y].nunique()
    if not same_rows:
        del shared["y"]["scale"]
        shared["y"]["sort"], rows = None, max(data.groupby("step")[y].nunique(), default=0)
    if apart and side_by_side:
        shared["y"].setdefault("scale", {})["paddingInner"] = 0.45
        shared["yOffset"] = {"field": "series", "scale": {"domain": _order(data, "series")}}
    dots = {
        "x": _quantity("mean", x_title, domain),
        "shape": _by_series(data, _SHAPES, apart, indent=indent),
        "tooltip": tooltip(data),
    }
    layers = [
        layer(BAR, shared | {"x": _quantity("low", x_title, domain), "x2": {"field": "high"}}),
        layer(DOT, shared | dots),
        _baseline("x", baseline),
    ]
    dots_a_row = data["series"].nunique() if apart and side_by_side else 1
    each = max(16 * _most_lines(_order(data, y)), 13 * dots_a_row)
    roomy = min(270, 110 + rows * (each + 16))
    height = max(roomy, 90 + rows * each) if apart else 70 + max(30, each + 4) * rows
    return {"layer": layers, "height": height}


def by_size(data: pd.DataFrame, y_title: str, baseline: float) -> Spec:
    """A dot and its bar for each `series` against its `parameters`, and a line at `baseline`."""
    domain = _extent(data.assign(line=baseline), ["mean", "low", "high", "line"], False)
    sizes = [float(data["parameters"].min()) / 1.3, float(data["parameters"].max()) * 1.3]
    x: Spec = {"field": "place", "type": "quantitative", "title": "Parameters (log scale)"}
    rounded = [n * 10**power for power in range(13) for n in (1, 2, 5)]
    x["axis"] = {"values": rounded, "labelExpr": "replace(format(datum.value, '~s'), 'G', 'B')"}
    x["scale"] = {"type": "log", "domain": sizes, "nice": False}
    # Models of one size stand a little apart, so that neither hides the other.
    apart: list[Spec] = [
        {"window": [{"op": "row_number", "as": "twin"}], "groupby": ["parameters"]},
        {"calculate": "datum.parameters * pow(1.06, datum.twin - 1)", "as": "place"},
    ]
    shared = {"x": x, "color": _by_series(data, COLOURS)}
    bar = {"y": _quantity("low", y_title, domain), "y2": {"field": "high"}}
    dot = {"y": _quantity("mean", y_title, domain), "tooltip": tooltip(data)} | _dots_by_series(
        data
    )
    layers = [layer(BAR, shared | bar, *apart), layer(DOT, shared | dot, *apart)]
    layers.append(_baseline("y", baseline))
    return {"layer": layers, "height": 300 + 8 * data["series"].nunique()}


def scatter(
    data: pd.DataFrame, x: tuple[str, str], y: tuple[str, str], fitted: bool = True
) -> Spec:
    """A dot for each row. If `fitted`, their least-squares line too, or one for each `series`."""
    axes = {
        "x": _quantity(*x, _extent(data, [x[0]], False)),
        "y": _quantity(*y, _extent(data, [y[0]], True)),
    }
    line = {"type": "line", "color": COLOURS[1], "clip": True}
    fit = layer(line, axes, {"regression": y[0], "on": x[0]})
    circle = {"type": "circle", "color": COLOURS[0], "size": 40}
    dots = layer(circle, axes | {"tooltip": tooltip(data)})
    if "series" in data:
        fit["transform"][0]["groupby"] = ["series"]
        fit["encoding"] = axes | {"color": _by_series(data, COLOURS)}
        dots["mark"] |= {"type": "point", "filled": True}
        dots["encoding"] |= _dots_by_series(data)
    return {"layer": [dots, fit] if fitted else [dots]}
