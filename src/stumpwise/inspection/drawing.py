"""Laying a picture out, once for both of its painters.

`drawing` turns any picture of `charts` into paths and a mesh in the data's coordinates, between two rulers. `plots`
paints that with matplotlib. For the report, `svg_layout` also turns it into pixels, which templates/pictures.html
writes as SVG. All that a painter decides is how to fit the text in.
"""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len

from stumpwise.data.calendar import PARTS
from stumpwise.inspection import formatting
from stumpwise.inspection.charts import COLOURS, GUIDE_COLOUR, SHORTEST_AXIS, Bars, Chart, HeatMap, Picture
from stumpwise.inspection.formatting import TIME_UNITS, shorten
from stumpwise.runtime.types import Array

Ticks = str | Sequence[tuple[float, str]]  # a chart's `x_kind`, or places and their labels

_INK, _ROWS_COLOUR = "#1c2630", "#ccd3d9"
SIGNS = (COLOURS[0], COLOURS[5])  # of a heat map's negative and positive cells
_ROWS_HEIGHT = 0.22  # of the curves' height: the strip under them that shows where the rows lie


class Pen(NamedTuple):
    width: float = 0  # in pixels, as are the dashes and the dots
    dashes: tuple[float, ...] = ()
    dot: float = 0
    opacity: float = 1
    fills: bool = False


PENS = {
    "line": Pen(2),
    "marked": Pen(2, dot=7),
    "dots": Pen(dot=3.5, opacity=0.55),
    "dashed": Pen(1.3, (6, 4)),
    "dotted": Pen(1.5, (1.5, 3)),
    "thin": Pen(1.2),
    "specks": Pen(dot=1.6),
    "band": Pen(opacity=0.22, fills=True),
    "solid": Pen(fills=True),
    "bar": Pen(fills=True),
}


class Path(NamedTuple):
    pen: str
    colour: str
    x: Array
    y: Array
    name: str = ""  # in the legend


class Mesh(NamedTuple):
    values: Array  # (across, up); cell k reaches from k to k + 1
    reach: float  # the colours run from one of `SIGNS` at -reach, through white, to the other at reach
    unit: str


class Ruler(NamedTuple):
    label: str
    low: float
    high: float
    ticks: Ticks


class Drawing(NamedTuple):
    x: Ruler
    y: Ruler
    paths: list[Path]  # the last is on top
    mesh: Mesh | None = None  # under them
    height: int = 222  # in pixels, where the painter is free to choose
    notes: Sequence[Sequence[str]] = ()  # columns on the right, with a text for each of the ticks of y


def drawing(picture: Picture) -> Drawing:
    if isinstance(picture, Chart):
        return _draw_chart(picture)
    return _draw_bars(picture) if isinstance(picture, Bars) else _draw_heat_map(picture)


def _axis_range(parts: Sequence[Array]) -> tuple[float, float]:
    """The ends of an axis that holds all these values, with a margin."""
    values = np.concatenate(parts)
    low, high = float(values.min()), float(values.max())
    room = max((high - low) / 30, abs(low) * 1e-12) if high > low else (abs(low) / 2 or 0.5)
    return low - max(room, SHORTEST_AXIS), high + max(room, SHORTEST_AXIS)


def _band(pen: str, colour: str, x: Array, y: Array, reach: Array | float, name: str = "") -> Path:
    """The outline of all that is within `reach` above or below y."""
    return Path(pen, colour, np.append(x, x[::-1]), np.append(y + reach, (y - reach)[::-1]), name)


def _draw_chart(chart: Chart) -> Drawing:
    lines, areas = [], []
    for k, (name, x, y, style, band) in enumerate(chart.series):
        colour = GUIDE_COLOUR if PENS[style].dashes else COLOURS[k % len(COLOURS)]
        lines.append(Path(style, colour, x, y, name))
        if band is not None:
            known = np.ma.clump_unmasked(np.ma.masked_invalid(band))
            areas += [_band("band", colour, x[at], y[at], band[at]) for at in known]
    ys = [path.y for path in lines + areas]
    if chart.shares:
        ys.append(np.zeros(1))
    low, high = _axis_range(ys)
    if chart.rows:
        edges, counts = chart.rows
        strip = _ROWS_HEIGHT * (high - low)
        low -= strip
        heights = strip * np.pad(counts.repeat(2), 1) / (counts.max() or 1)
        areas.append(Path("solid", _ROWS_COLOUR, edges.repeat(2), low + heights))
    across = Ruler(chart.x_label, *_axis_range([line.x for line in lines]), chart.x_ticks or chart.x_kind)
    up = Ruler(chart.y_label, low, high, chart.y_ticks or ("share" if chart.shares else "number"))
    return Drawing(across, up, areas + lines)


def _draw_bars(bars: Bars) -> Drawing:
    """Label k is at y = -k, so that the first is on top, and its series share 0.6 of a line."""
    n_labels, n_series = bars.values.shape
    boxes, lines = [], [Path("thin", GUIDE_COLOUR, np.zeros(2), np.array([0.5, 0.5 - n_labels]))]
    for (row, k), value in np.ndenumerate(bars.values):
        middle = np.full(2, 0.6 * (0.5 - (k + 0.5) / n_series) - row)
        name = bars.names[k] if bars.names and row == 0 else ""
        boxes.append(_band("bar", COLOURS[k], np.array([0, value]), middle, 0.3 / n_series, name))
        if bars.band is not None and bars.band[row, k] > 0:
            lines.append(Path("thin", _INK, value + bars.band[row, k] * np.array([-1, 1]), middle))
    shown, digits = bars.values[:, 0] if n_series == 1 else (), 4 if bars.band is None else 3
    figures = [f"{value:.1%}" if bars.shares else formatting.format_signed(value, digits) for value in shown]
    x = Ruler(bars.x_label, *_axis_range([path.x for path in boxes + lines]), "share" if bars.shares else "number")
    y = Ruler("", 0.4 - n_labels, 0.6, [(-row, label) for row, label in enumerate(bars.labels)])
    notes = [column for column in (figures, bars.remarks) if column]
    return Drawing(x, y, boxes + lines, height=30 * n_labels + 6, notes=notes)


def _draw_heat_map(heat: HeatMap) -> Drawing:
    x, y = (Ruler(heat.names[k], 0, heat.values.shape[k], heat.ticks[k]) for k in range(2))
    across, up = np.nonzero(heat.rows == 0)  # a speck marks each cell without rows
    mesh = Mesh(heat.values, float(np.abs(heat.values).max()) or 1.0, heat.unit)
    return Drawing(x, y, [Path("specks", GUIDE_COLOUR, across + 0.5, up + 0.5)], mesh, height=252)


def ticks(low: float, high: float, kind: Ticks) -> Sequence[tuple[float, str]]:
    """A few round places between two values, and their labels, unless they are given."""
    if not kind:
        return ()
    if not isinstance(kind, str):
        return kind
    timed = kind in ("datetime", "duration")
    unit = max((size for size in TIME_UNITS if timed and 3 * size <= high - low), default=1)
    rough = (high - low) / unit / (5 if timed else 7)
    power = 10 ** np.floor(np.log10(rough))
    step = power * min(n for n in (1, 2, 5, 10, 20) if n * power >= rough)
    if kind == "count" or kind in PARTS:
        step = max(step, 1)
    multiples = np.arange(np.ceil(low / unit / step), np.floor(high / unit / step) + 1)
    counts = (multiples * step + 0.0).tolist()  # adding 0 turns -0 into 0
    if kind == "duration":
        return [(count * unit, f"{count:,.15g} {TIME_UNITS[unit]}") for count in counts]
    if kind == "share":
        return [(count, f"{100 * count:.10g}%") for count in counts]
    return [(count * unit, formatting.format_amount(count * unit, kind)) for count in counts]


# In pixels, for the report.

_WIDTH, _LETTER = 440, 6.6  # pixels: of a picture, and of a letter in a tick's label
_MOST_POINTS = 4096  # on one path


class Scale(NamedTuple):
    """Maps the data's coordinates along one axis to pixels."""

    low: float
    high: float
    start: float  # the pixel of `low`
    end: float

    def __call__(self, values: Array | float) -> Array:
        return np.round(self.start + (values - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, kind: Ticks) -> list[tuple[Array, str]]:
        return [(self(place), label) for place, label in ticks(self.low, self.high, kind)]


def _wrap_label(text: str, width: int) -> list[str]:
    """A label in at most two lines."""
    width = min(width, width * len(text) // max(cell_len(text), 1)) or 1  # Chinese letters are twice as wide
    first, *rest = textwrap.wrap(text, width) or [""]
    return [first, shorten(" ".join(rest), width + 2)] if rest else [first]


def _width(lines: Iterable[str]) -> int:
    return round(_LETTER * max(map(cell_len, lines), default=0))


def svg_axes(
    x: tuple[float, float], y: tuple[float, float], x_kind: Ticks, y_kind: Ticks, size: tuple[int, int]
) -> dict[str, Any]:
    """Scales and ticks for a picture of this size, with room for the labels."""
    vertical = Scale(*y, size[1] - 40, 8)
    y_ticks = [(at, _wrap_label(label, 17)) for at, label in vertical.ticks(y_kind)]
    horizontal = Scale(*x, 28 + _width(line for _, lines in y_ticks for line in lines), size[0] - 16)
    x_ticks = horizontal.ticks(x_kind)
    # How many whole times over the labels would fill the axis.
    crowded = int(_LETTER * sum(cell_len(label) + 1 for _, label in x_ticks) / (horizontal.end - horizontal.start))
    slanted = crowded and not isinstance(x_kind, str)  # round values can be left out, but names cannot
    if slanted:
        size = (size[0], size[1] + _width(label for _, label in x_ticks) * 3 // 4 - 10)
    else:
        x_ticks = x_ticks[:: 1 + crowded]
    ticks = {"x_ticks": x_ticks, "y_ticks": y_ticks, "slanted": slanted}
    return ticks | {"size": size, "x": horizontal, "y": vertical, "grid": isinstance(y_kind, str)}


def _path_in_pixels(path: Path, x: Scale, y: Scale) -> dict[str, Any]:
    at = np.linspace(0, len(path.x) - 1, min(len(path.x), _MOST_POINTS)).round().astype(int)
    return path._asdict() | PENS[path.pen]._asdict() | {"points": list(zip(x(path.x[at]), y(path.y[at]), strict=True))}


def _mesh_in_pixels(mesh: Mesh, x: Scale, y: Scale) -> list[tuple[str, str, float]]:
    """The outline, colour and opacity of each cell of a heat map that is not white."""
    negative, positive = SIGNS
    return [
        (f"M{x(a)} {y(b)}H{x(a + 1)}V{y(b + 1)}H{x(a)}z", positive if depth > 0 else negative, abs(depth))
        for (a, b), depth in np.ndenumerate(np.round(mesh.values / mesh.reach, 2))
        if depth
    ]


def svg_layout(picture: Picture) -> dict[str, Any]:
    """A picture in pixels, as the macro `figure` in templates/pictures.html takes it."""
    x, y, paths, mesh, height, notes = drawing(picture)
    right, columns = _WIDTH, {}  # the columns of notes, by the pixel where they end
    for column in reversed(notes):
        columns[right] = [_wrap_label(text, 13) for text in column]
        right -= 16 + _width(line for lines in columns[right] for line in lines)
    frame = svg_axes((x.low, x.high), (y.low, y.high), x.ticks, y.ticks, (right, height + 48))
    labels = {"title": picture.title, "x_label": x.label, "y_label": y.label, "notes": columns}
    placed = [_path_in_pixels(path, frame["x"], frame["y"]) for path in paths]
    cells = _mesh_in_pixels(mesh, frame["x"], frame["y"]) if mesh else []
    return labels | {"frame": frame, "width": _WIDTH, "paths": placed, "mesh": mesh, "cells": cells, "signs": SIGNS}
