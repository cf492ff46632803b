"""Drawing with matplotlib. Each function draws on the axes that it is given, or on new ones, and returns the figure."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.core.model import Model
from stumpwise.inspection import charts, decision_regions, formatting
from stumpwise.inspection.charts import COLOURS, Bars, Chart
from stumpwise.inspection.samples import LabelledRows
from stumpwise.inspection.scorecard import scorecard
from stumpwise.inspection.trace import trace
from stumpwise.runtime.types import Array

try:
    from matplotlib import colors, font_manager, pyplot, ticker
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
except ImportError:
    raise ImportError('plots need matplotlib: install the extra with pip install ".[plot]"') from None

Panels: TypeAlias = Axes | Sequence[Axes] | Array  # one for each panel of a plot

_STYLES = {
    "line": {},
    "marked": {"marker": "o", "markersize": 4},
    "dots": {"marker": "o", "markersize": 3, "linestyle": "none", "alpha": 0.5},
    "dashed": {"linestyle": "--", "linewidth": 1.2},
    "dotted": {"linestyle": ":", "linewidth": 1.4},
}
_MARKERS = "osD^v"
_CHINESE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Microsoft YaHei", "PingFang SC", "WenQuanYi Zen Hei")
_LONGEST_LABEL = 26


def _as_written(ax: Axes) -> None:
    """Names are not mathematics, whatever dollar signs they hold, and may need a font beyond the default."""
    installed = [name for name in _CHINESE_FONTS if name in font_manager.get_font_names()][:1]
    legend = ax.get_legend()
    for text in ax.title, ax.xaxis.label, ax.yaxis.label, *ax.get_yticklabels(), *(legend.texts if legend else ()):
        text.set(parse_math=False, fontfamily=[*text.get_fontfamily(), *installed])


def _axes(ax: Panels | None, count: int, width: float, height: float) -> list[Axes]:
    if ax is not None:
        if len(given := list(np.ravel(np.asarray(ax)))) != count:
            raise ValueError(f"this plot has {formatting.counted(count, 'panel')}, but ax has {len(given)}")
        return given
    across = count if count <= 4 else 3
    down = -(-count // across)
    figure = pyplot.figure(figsize=(width * across, height * down), layout="constrained")
    return [figure.add_subplot(down, across, k + 1) for k in range(count)]


def _percent(share: float, _: float) -> str:
    return f"{100 * share:zg}%"


def _time_ticks(axis: Axis, kind: str) -> None:
    if kind in ("datetime", "duration"):
        low, high = axis.get_view_interval()
        axis.set_ticks(*zip(*charts.ticks(low, high, kind), strict=True))


def _legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    if named := [(handle, name) for handle, name in zip(handles, names, strict=False) if name]:
        ax.legend(*zip(*named, strict=True), **{"frameon": False, "fontsize": "small"} | options)


def _draw_lines(chart: Chart, ax: Axes) -> None:
    lines = [
        ax.plot(series.x, series.y, color=colour, **_STYLES[series.style])[0]  # type: ignore[arg-type]
        for series, colour in zip(chart.series, chart.colours(), strict=True)
    ]
    ax.set_ylabel(chart.y_label)
    ax.grid(alpha=0.25)
    _time_ticks(ax.xaxis, chart.x_kind)
    if chart.x_kind == "count":
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    if chart.shares:
        ax.yaxis.set_major_formatter(_percent)
        ax.set_ylim(bottom=-0.02 * ax.get_ylim()[1])
    _legend(ax, lines, [series.name for series in chart.series])


def _draw_bars(bars: Bars, ax: Axes) -> None:
    places, count = np.arange(len(bars.labels)), bars.values.shape[1]
    groups = [
        ax.barh(places + (k - (count - 1) / 2) * 0.8 / count, bars.values[:, k], 0.8 / count, color=COLOURS[k])
        for k in range(count)
    ]
    ax.set_yticks(places, [formatting.shortened(label, _LONGEST_LABEL) for label in bars.labels])
    ax.yaxis.set_inverted(True)
    ax.axvline(0, color=charts.GUIDE, linewidth=0.8)
    if bars.shares:
        ax.xaxis.set_major_formatter(_percent)
    _legend(ax, groups, bars.names)


def draw(pictures: Sequence[Chart | Bars], ax: Panels | None = None) -> Figure:
    size = (6.0, 4.0) if len(pictures) == 1 else (5.0, 3.0)
    for picture, axes in zip(pictures, _axes(ax, len(pictures), *size), strict=True):
        if isinstance(picture, Chart):
            _draw_lines(picture, axes)
        else:
            _draw_bars(picture, axes)
        axes.set(title=picture.title, xlabel=picture.x_label)
        axes.spines[["top", "right"]].set_visible(False)
        _as_written(axes)
    return cast(Figure, axes.figure)


def plot_steps(
    model: Model, columns: str | int | Sequence[str | int] | None = None, ax: Panels | None = None
) -> Figure:
    """The step functions of these columns, by name or position; by default of those with the widest range of points."""
    card, sources = scorecard(model), formatting.source_columns(model.schema)
    chosen = card.columns if columns is None else []
    if isinstance(columns, str | int | np.integer):
        columns = [columns]
    for column in () if columns is None else columns:
        own = [s for s in card.columns if column in (sources[s.feature], model.schema.name(sources[s.feature]))]
        if not own:
            used = formatting.listing([steps.name for steps in card.columns], 8)
            raise ValueError(f"the model gives no points for a column {column!r}; it uses {used or 'none'}")
        chosen += own
    if not chosen:
        raise ValueError("there are no step functions to draw: no column was named, or the model uses none")
    most = None if columns is not None else 6 if ax is None else np.asarray(ax).size
    return draw(list(islice(charts.steps_charts(model.schema, chosen, card.scores), most)), ax)


def _draw_snapshot(
    sample: LabelledRows, where: decision_regions.Plane, snapshot: decision_regions.Snapshot, ax: Axes
) -> None:
    x, y, count = where.x, where.y, len(sample.model.link.classes)
    palette = colors.to_rgba_array([COLOURS[k % len(COLOURS)] for k in range(count)])
    assert snapshot.regions is not None
    ax.pcolormesh(x.edges, y.edges, 0.8 + 0.2 * palette[snapshot.regions])
    sizes = np.clip(min(60, 3000 / len(sample.y)) * snapshot.weights, 4, 600)
    for k in range(count):
        own = sample.y == k
        marker = _MARKERS[k % len(_MARKERS)]
        ax.scatter(
            x.values[own],
            y.values[own],
            sizes[own],
            color=palette[k],
            marker=marker,
            edgecolors="white",
            lw=0.4,
            alpha=0.85,
        )
    rings = (1.3 * np.sqrt(sizes[snapshot.wrong]) + 3) ** 2
    ax.scatter(x.values[snapshot.wrong], y.values[snapshot.wrong], rings, facecolors="none", edgecolors="black", lw=0.8)
    ax.set(xlabel=x.name, ylabel=y.name, xlim=x.edges[[0, -1]], ylim=y.edges[[0, -1]])
    _time_ticks(ax.xaxis, x.kind)
    _time_ticks(ax.yaxis, y.kind)
    if not y.name:
        ax.set_yticks([])


def plot_rounds(sample: LabelledRows, rounds: ArrayLike | None = None, ax: Panels | None = None) -> Figure:
    """The decision regions after these rounds, with rows sized by their weight and mistakes ringed."""
    model, last = sample.model, sample.model.n_rounds
    if (where := decision_regions.plane(sample, 300)) is None or where.grid is None:
        raise ValueError(
            "decision regions need a classifier with one label for each row, on one or two columns of numbers"
        )
    if rounds is None:
        count = 3 if ax is None else np.asarray(ax).size
        rounds = np.geomspace(last, 1, count)[::-1].round().astype(int)
        rounds = np.unique(rounds) if ax is None else rounds
    numbers = np.ravel(rounds).tolist()
    if not numbers or any(number not in range(1, last + 1) for number in numbers):
        raise ValueError(f"rounds must be whole numbers from 1 to {last}, the model's last, not {numbers}")
    numbered = enumerate(islice(decision_regions.snapshots(sample, trace(sample), where), int(max(numbers))), 1)
    snapshots = {number: snapshot for number, snapshot in numbered if number in numbers}
    panels = _axes(ax, len(numbers), 3.6, 3.4 if where.y.name else 1.8)
    for number, axes in zip(numbers, panels, strict=True):
        _draw_snapshot(sample, where, snapshots[number], axes)
        axes.set_title(f"After {formatting.counted(number, 'round')}: {snapshots[number].wrong.sum():,} wrong")
    names = formatting.class_names(model)[: len(COLOURS)]
    keys = [
        pyplot.Line2D([], [], color=COLOURS[k], marker=_MARKERS[k % len(_MARKERS)], linestyle="none")
        for k in range(len(names))
    ]
    _legend(axes, keys, names, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.1)
    for axes in panels:
        _as_written(axes)
    return cast(Figure, axes.figure)
