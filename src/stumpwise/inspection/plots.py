"""Drawing with matplotlib. Each function draws on the axes that it is given, or on new ones, and returns the figure."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.core.model import Model
from stumpwise.inspection import charts, decision_regions, formatting, term_charts, terms
from stumpwise.inspection.charts import COLOURS, Bars, Chart, HeatMap, Picture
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
    ticks = *ax.get_xticklabels(), *ax.get_yticklabels()
    for text in ax.title, ax.xaxis.label, ax.yaxis.label, *ticks, *(legend.texts if legend else ()):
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


def _draw_rows(edges: Array, counts: Array, ax: Axes) -> None:
    """In a strip of their own, under the curves."""
    low, high = ax.get_ylim()
    floor = low - 0.22 * (high - low)
    heights = (low - floor) * counts / (counts.max() or 1)
    ax.stairs(floor + heights, edges, baseline=floor, fill=True, color="#ccd3d9")
    ax.set_ylim(floor, high)


def _draw_heat_map(heat: HeatMap, ax: Axes) -> None:
    palette = colors.LinearSegmentedColormap.from_list("signs", [charts.SIGNS[0], "white", charts.SIGNS[1]])
    mesh = ax.pcolormesh(heat.values.T, cmap=palette, vmin=-heat.reach, vmax=heat.reach)
    ax.plot(*(np.argwhere(heat.rows == 0).T + 0.5), ".", color=charts.GUIDE, markersize=1.5)
    for axis, ticks in zip((ax.xaxis, ax.yaxis), heat.ticks, strict=True):
        axis.set_ticks([place for place, _ in ticks], [label for _, label in ticks], fontsize="small")
    ax.tick_params("x", labelrotation=30)
    ax.set(xlabel=heat.names[0], ylabel=heat.names[1])
    ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1))).set_label(heat.unit, parse_math=False)


def _draw_lines(chart: Chart, ax: Axes) -> None:
    lines = [
        ax.plot(series.x, series.y, color=colour, **_STYLES[series.style])[0]  # type: ignore[arg-type]
        for series, colour in zip(chart.series, chart.colours(), strict=True)
    ]
    ax.set(xlabel=chart.x_label, ylabel=chart.y_label)
    ax.grid(alpha=0.25)
    _time_ticks(ax.xaxis, chart.x_kind)
    for series, colour in zip(chart.series, chart.colours(), strict=True):
        if series.band is not None:
            ax.fill_between(series.x, series.y - series.band, series.y + series.band, color=colour, alpha=0.22, lw=0)
    if chart.rows:
        _draw_rows(*chart.rows, ax)
    if chart.x_ticks:
        ax.set_xticks(*zip(*chart.x_ticks, strict=True))
    if chart.x_kind == "count":
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    if chart.shares:
        ax.yaxis.set_major_formatter(_percent)
        ax.set_ylim(bottom=-0.02 * ax.get_ylim()[1])
    _legend(ax, lines, [series.name for series in chart.series])


def _draw_bars(bars: Bars, ax: Axes) -> None:
    places, count = np.arange(len(bars.labels)), bars.values.shape[1]
    groups = []
    for k in range(count):
        middles, band = places + (k - (count - 1) / 2) * 0.8 / count, None if bars.band is None else bars.band[:, k]
        groups.append(ax.barh(middles, bars.values[:, k], 0.8 / count, color=COLOURS[k], xerr=band))
    for place, remark in enumerate(bars.remarks):
        ax.annotate(remark, (1.01, place), xycoords=ax.get_yaxis_transform(), va="center", size="x-small")
    ax.set_xlabel(bars.x_label)
    ax.set_yticks(places, [formatting.shortened(label, _LONGEST_LABEL) for label in bars.labels])
    ax.yaxis.set_inverted(True)
    ax.axvline(0, color=charts.GUIDE, linewidth=0.8)
    if bars.shares:
        ax.xaxis.set_major_formatter(_percent)
    _legend(ax, groups, bars.names)


def draw(pictures: Sequence[Picture], ax: Panels | None = None) -> Figure:
    size = (6.0, 4.0) if len(pictures) == 1 else (5.0, 3.0)
    for picture, axes in zip(pictures, _axes(ax, len(pictures), *size), strict=True):
        if isinstance(picture, Chart):
            _draw_lines(picture, axes)
        elif isinstance(picture, Bars):
            _draw_bars(picture, axes)
        else:
            _draw_heat_map(picture, axes)
        axes.set_title(picture.title, size="large" if len(picture.title) <= 40 else "small")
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


def plot_terms(model: Model, names: str | Sequence[str] | None = None, ax: Panels | None = None) -> Figure:
    """These terms; by default the strongest."""
    named = {terms.name(model, term): term for term in terms.by_strength(model)}
    if names is None:
        names = list(named)[: 9 if ax is None else np.asarray(ax).size]
    names = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in names if name not in named]:
        raise ValueError(f"the model has no term {unknown[0]!r}; it has {formatting.listing(list(named), 8) or 'none'}")
    if not names:
        raise ValueError("there are no terms to draw: none was named, or the model has none")
    return draw([term_charts.picture(model, named[name]) for name in names], ax)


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
