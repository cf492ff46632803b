"""A chart laid out in pixels, for the report's template to draw."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from stumpwise.inspection import charts
from stumpwise.inspection.charts import COLOURS, Bars, Chart, HeatMap, Picture
from stumpwise.runtime.types import Array

_LETTER = 6.6  # pixels, in a tick's label
_MOST_POINTS = 2000  # on one line
_ROWS_HEIGHT = 0.18  # of a chart, that its tallest bar of rows takes

Ticks = str | Sequence[tuple[float, str]]  # a kind of value, or places and their labels


class Scale(NamedTuple):
    low: float
    high: float
    start: float  # the pixel of `low`
    end: float

    def __call__(self, values: Array | float) -> Array:
        return np.round(self.start + (values - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, kind: Ticks) -> list[tuple[Array, str]]:
        places = charts.ticks(self.low, self.high, kind) if isinstance(kind, str) else kind
        return [(self(place), label) for place, label in places]


def _range(values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    room = max((high - low) / 30, abs(low) * 1e-12) if high > low else abs(low) / 2 or 0.5
    room = max(room, charts.SHORTEST)
    return low - room, high + room


def axes(
    x: tuple[float, float], y: tuple[float, float], x_kind: Ticks, y_kind: Ticks, size: tuple[int, int]
) -> dict[str, Any]:
    """Scales and ticks for a picture of this size, with room for the labels."""
    vertical = Scale(*y, size[1] - 40, 8)
    y_ticks = vertical.ticks(y_kind) if y_kind else []
    horizontal = Scale(*x, round(28 + _LETTER * max((len(label) for _, label in y_ticks), default=0)), size[0] - 16)
    x_ticks = horizontal.ticks(x_kind)
    crowded = int(_LETTER * sum(len(label) + 1 for _, label in x_ticks) / (horizontal.end - horizontal.start))
    return {"size": size, "x": horizontal, "y": vertical, "x_ticks": x_ticks[:: 1 + crowded], "y_ticks": y_ticks}


def _lines(chart: Chart) -> dict[str, Any]:
    xs = np.concatenate([series.x for series in chart.series])
    bands = [series.y + side * series.band for series in chart.series if series.band is not None for side in (-1, 1)]
    low, high = _range(np.concatenate([*(series.y for series in chart.series), *bands, np.zeros(int(chart.shares))]))
    if chart.rows:
        low -= (high - low) * _ROWS_HEIGHT / (1 - _ROWS_HEIGHT)
    frame = axes(
        _range(xs), (low, high), chart.x_ticks or chart.x_kind, "share" if chart.shares else "number", (440, 270)
    )
    lines = []
    for series, colour in zip(chart.series, chart.colours(), strict=True):
        at = np.unique(np.linspace(0, len(series.x) - 1, _MOST_POINTS).round().astype(int))
        x, y, band = series.x[at], series.y[at], []
        if series.band is not None:
            band = _placed(frame, x, y + series.band[at]) + _placed(frame, x, y - series.band[at])[::-1]
        points = _placed(frame, x, y)
        lines.append({"name": series.name, "style": series.style, "colour": colour, "points": points, "band": band})
    labels = {"title": chart.title, "x_label": chart.x_label, "y_label": chart.y_label}
    rows = []
    if chart.rows:
        edges, counts = chart.rows
        heights = (high - low) * _ROWS_HEIGHT * counts / (counts.max() or 1)
        rows = _placed(frame, edges.repeat(2), low + np.concatenate([[0], heights.repeat(2), [0]]))
    return labels | {"frame": frame, "lines": lines, "histogram": rows}


def _placed(frame: dict[str, Any], x: Array, y: Array) -> list[tuple[float, float]]:
    return list(zip(frame["x"](x).tolist(), frame["y"](y).tolist(), strict=True))


def _heat_map(heat: HeatMap) -> dict[str, Any]:
    across, up = heat.values.shape
    frame = axes((0, across), (0, up), *heat.ticks, (440, 300))
    if len(frame["x_ticks"]) < len(heat.ticks[0]):  # every category needs its name, so they are slanted
        frame = axes((0, across), (0, up), *heat.ticks, (440, 270))
        frame |= {"size": (440, 330), "x_ticks": frame["x"].ticks(heat.ticks[0]), "slanted": True}
    x, y = frame["x"](np.arange(across + 1)), frame["y"](np.arange(up + 1))
    cells = [
        {
            "path": f"M{x[a]} {y[b]}H{x[a + 1]}V{y[b + 1]}H{x[a]}z",
            "colour": charts.SIGNS[int(value > 0)],
            "depth": round(abs(value) / heat.reach, 2),
        }
        for (a, b), value in np.ndenumerate(heat.values)
        if abs(value) >= heat.reach / 100
    ]
    empty = _placed(frame, *(np.argwhere(heat.rows == 0).T + 0.5))
    ends = zip((-heat.reach, heat.reach), charts.SIGNS, strict=True)
    keys = [{"name": f"{value:+.3g} {heat.unit}", "style": "swatch", "colour": colour} for value, colour in ends]
    labels = {"title": heat.title, "x_label": heat.names[0], "y_label": heat.names[1]}
    return labels | {"frame": frame, "lines": keys, "cells": cells, "empty": empty}


def _bars(bars: Bars) -> dict[str, Any]:
    band = np.zeros(bars.values.shape) if bars.band is None else bars.band
    scale = Scale((bars.values - band).min(initial=0), (bars.values + band).max(initial=1e-300), 0, 100)
    rows = [
        {
            "label": label,
            "remark": remark,
            "bands": [(scale(v - r), scale(v + r) - scale(v - r)) for v, r in zip(values, reach, strict=True)],
            "figure": format(values[0], ".1%" if bars.shares else "+z.4g" if bars.band is None else "+z.3g")
            if len(values) == 1
            else "",
            "bars": [(scale(min(v, 0)), abs(scale(v) - scale(0)), c) for v, c in zip(values, COLOURS, strict=False)],
        }
        for label, remark, values, reach in zip(
            bars.labels, bars.remarks or repeat(""), bars.values, band, strict=False
        )
    ]
    keys = [{"name": name, "style": "line", "colour": c} for name, c in zip(bars.names, COLOURS, strict=False)]
    return {"title": bars.title, "x_label": bars.x_label, "rows": rows, "zero": scale(0), "lines": keys}


def laid_out(picture: Picture) -> dict[str, Any]:
    if isinstance(picture, HeatMap):
        return _heat_map(picture)
    return _lines(picture) if isinstance(picture, Chart) else _bars(picture)
