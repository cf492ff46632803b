"""A picture's marks and rulers in pixels, for the report's template to paint."""

import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len

from stumpwise.inspection import marks
from stumpwise.inspection.charts import Picture
from stumpwise.inspection.formatting import shortened
from stumpwise.inspection.marks import PENS, SIGNS, Mesh, Path, Ticks
from stumpwise.runtime.types import Array

_WIDTH, _LETTER = 440, 6.6  # pixels: of a picture, and of a letter in a tick's label
_MOST_POINTS = 4096  # on one path


class Scale(NamedTuple):
    low: float
    high: float
    start: float  # the pixel of `low`
    end: float

    def __call__(self, values: Array | float) -> Array:
        return np.round(self.start + (values - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, kind: Ticks) -> list[tuple[Array, str]]:
        return [(self(place), label) for place, label in marks.ticks(self.low, self.high, kind)]


def _wrapped(text: str, width: int) -> list[str]:
    width = min(width, width * len(text) // max(cell_len(text), 1)) or 1  # Chinese letters are twice as wide
    first, *rest = textwrap.wrap(text, width) or [""]
    return [first, shortened(" ".join(rest), width + 2)] if rest else [first]


def _width(lines: Iterable[str]) -> int:
    return round(_LETTER * max(map(cell_len, lines), default=0))


def axes(
    x: tuple[float, float], y: tuple[float, float], x_kind: Ticks, y_kind: Ticks, size: tuple[int, int]
) -> dict[str, Any]:
    """Scales and ticks for a picture of this size, with room for the labels."""
    vertical = Scale(*y, size[1] - 40, 8)
    y_ticks = [(at, _wrapped(label, 17)) for at, label in vertical.ticks(y_kind)]
    horizontal = Scale(*x, 28 + _width(line for _, lines in y_ticks for line in lines), size[0] - 16)
    x_ticks = horizontal.ticks(x_kind)
    crowded = int(_LETTER * sum(cell_len(label) + 1 for _, label in x_ticks) / (horizontal.end - horizontal.start))
    slanted = crowded and not isinstance(x_kind, str)  # round values can be left out, but names cannot
    if slanted:
        size = (size[0], size[1] + _width(label for _, label in x_ticks) * 3 // 4 - 10)
    ticks = {"x_ticks": x_ticks if slanted else x_ticks[:: 1 + crowded], "y_ticks": y_ticks, "slanted": slanted}
    return ticks | {"size": size, "x": horizontal, "y": vertical, "grid": isinstance(y_kind, str)}


def _placed(path: Path, x: Scale, y: Scale) -> dict[str, Any]:
    at = np.linspace(0, len(path.x) - 1, min(len(path.x), _MOST_POINTS)).round().astype(int)
    return path._asdict() | PENS[path.pen]._asdict() | {"points": list(zip(x(path.x[at]), y(path.y[at]), strict=True))}


def _cells(mesh: Mesh, x: Scale, y: Scale) -> list[tuple[str, str, float]]:
    """Outlines, colours and opacities."""
    return [
        (f"M{x(a)} {y(b)}H{x(a + 1)}V{y(b + 1)}H{x(a)}z", SIGNS[int(depth > 0)], abs(depth))
        for (a, b), depth in np.ndenumerate(np.round(mesh.values / mesh.reach, 2))
        if depth
    ]


def laid_out(picture: Picture) -> dict[str, Any]:
    x, y, paths, mesh, height, notes = marks.drawing(picture)
    right, columns = _WIDTH, {}  # by where they end
    for column in reversed(notes):
        columns[right] = [_wrapped(text, 13) for text in column]
        right -= 16 + _width(line for lines in columns[right] for line in lines)
    frame = axes((x.low, x.high), (y.low, y.high), x.ticks, y.ticks, (right, height + 48))
    labels = {"title": picture.title, "x_label": x.label, "y_label": y.label, "notes": columns}
    placed = [_placed(path, frame["x"], frame["y"]) for path in paths]
    cells = _cells(mesh, frame["x"], frame["y"]) if mesh else []
    return labels | {"frame": frame, "width": _WIDTH, "paths": placed, "mesh": mesh, "cells": cells, "signs": SIGNS}
