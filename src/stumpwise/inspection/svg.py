"""A chart laid out in pixels, for the report's template to draw."""

from typing import Any, NamedTuple

import numpy as np

from stumpwise.inspection import charts
from stumpwise.inspection.charts import COLOURS, Bars, Chart
from stumpwise.runtime.types import Array

_LETTER = 6.6  # pixels, in a tick's label
_MOST_POINTS = 2000  # on one line


class Scale(NamedTuple):
    low: float
    high: float
    start: float  # the pixel of `low`
    end: float

    def __call__(self, values: Array | float) -> Array:
        return np.round(self.start + (values - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, kind: str) -> list[tuple[Array, str]]:
        return [(self(place), label) for place, label in charts.ticks(self.low, self.high, kind)]


def _range(values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    room = max((high - low) / 30, abs(low) * 1e-12) if high > low else abs(low) / 2 or 0.5
    return low - room, high + room


def axes(
    x: tuple[float, float], y: tuple[float, float], x_kind: str, y_kind: str, size: tuple[int, int]
) -> dict[str, Any]:
    """Scales and ticks for a picture of this size, with room for the labels."""
    vertical = Scale(*y, size[1] - 40, 8)
    y_ticks = vertical.ticks(y_kind) if y_kind else []
    horizontal = Scale(*x, round(28 + _LETTER * max((len(label) for _, label in y_ticks), default=0)), size[0] - 16)
    x_ticks = horizontal.ticks(x_kind)
    crowded = _LETTER * sum(len(label) + 1 for _, label in x_ticks) > horizontal.end - horizontal.start
    return {"size": size, "x": horizontal, "y": vertical, "x_ticks": x_ticks[:: 1 + crowded], "y_ticks": y_ticks}


def _lines(chart: Chart) -> dict[str, Any]:
    xs = np.concatenate([series.x for series in chart.series])
    ys = np.concatenate([*(series.y for series in chart.series), np.zeros(int(chart.shares))])
    frame = axes(_range(xs), _range(ys), chart.x_kind, "share" if chart.shares else "number", (440, 270))
    lines = []
    for series, colour in zip(chart.series, chart.colours(), strict=True):
        at = np.unique(np.linspace(0, len(series.x) - 1, _MOST_POINTS).round().astype(int))
        points = list(zip(frame["x"](series.x[at]).tolist(), frame["y"](series.y[at]).tolist(), strict=True))
        lines.append({"name": series.name, "style": series.style, "colour": colour, "points": points})
    return {"title": chart.title, "x_label": chart.x_label, "y_label": chart.y_label, "frame": frame, "lines": lines}


def _bars(bars: Bars) -> dict[str, Any]:
    scale = Scale(bars.values.min(initial=0), bars.values.max(initial=1e-300), 0, 100)
    rows = [
        {
            "label": label,
            "figure": format(values[0], ".1%" if bars.shares else "+z.4g") if len(values) == 1 else "",
            "bars": [(scale(min(v, 0)), abs(scale(v) - scale(0)), c) for v, c in zip(values, COLOURS, strict=False)],
        }
        for label, values in zip(bars.labels, bars.values, strict=True)
    ]
    keys = [{"name": name, "style": "line", "colour": c} for name, c in zip(bars.names, COLOURS, strict=False)]
    return {"title": bars.title, "x_label": bars.x_label, "rows": rows, "zero": scale(0), "lines": keys}


def laid_out(picture: Chart | Bars) -> dict[str, Any]:
    return _lines(picture) if isinstance(picture, Chart) else _bars(picture)
