"""Drawing with matplotlib. Each function draws on the axes that it is given, or on new ones, and returns the figure."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.inspection import charts, decision_regions, formatting, terms
from stumpwise.inspection.charts import COLOURS, Picture
from stumpwise.inspection.drawing import PENS, SIGNS, Drawing, Path, Ticks, drawing, ticks
from stumpwise.inspection.labelled_rows import LabelledRows
from stumpwise.inspection.scorecard import Scorecard, Steps, scorecard
from stumpwise.inspection.trace import trace
from stumpwise.models.model import Model
from stumpwise.models.terms import Term
from stumpwise.runtime.types import Array

try:
    from matplotlib import colors, font_manager, pyplot, ticker
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
except ImportError:
    raise ImportError('plots need matplotlib: install the extra with pip install ".[plot]"') from None

Panels: TypeAlias = Axes | Sequence[Axes] | Array  # one for each panel of a plot

_POINTS_PER_PIXEL = 0.75  # to a pixel
_MARKERS = "osD^v"
_CHINESE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Microsoft YaHei", "PingFang SC", "WenQuanYi Zen Hei")
_LONGEST_LABEL = 26


def draw(pictures: Sequence[Picture], ax: Panels | None = None) -> Figure:
    """A panel for each picture."""
    size = (6.0, 4.0) if len(pictures) == 1 else (5.0, 3.0)
    for picture, axes in zip(pictures, _axes(ax, len(pictures), *size), strict=True):
        _paint(drawing(picture), axes)
        axes.set_title(picture.title, size="large" if len(picture.title) <= 40 else "small")
        _use_plain_text(axes)
    return cast(Figure, axes.figure)


def plot_steps(
    model: Model, columns: str | int | Sequence[str | int] | None = None, ax: Panels | None = None
) -> Figure:
    """The step functions of these columns, by name or position; by default of those with the widest range of points."""
    card = scorecard(model)
    if columns is None:
        chosen, most = card.columns, _default_panels(ax, 6)
    else:
        wanted = [columns] if isinstance(columns, str | int | np.integer) else columns
        chosen, most = [steps for column in wanted for steps in _steps_of(model, card, column)], None
    if not chosen:
        raise ValueError("there are no step functions to draw: no column was named, or the model uses none")
    return draw(list(islice(charts.steps_charts(model.schema, chosen, card.scores), most)), ax)


def plot_terms(model: Model, found: Sequence[Term], names: str | Sequence[str] | None, ax: Panels | None) -> Figure:
    """The terms of these `names`, among those `found`; by default the strongest."""
    named = {terms.term_name(model, term): term for term in found}
    if names is None:
        names = list(named)[: _default_panels(ax, 9)]
    names = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in names if name not in named]:
        raise ValueError(
            f"the model has no term {unknown[0]!r}; it has {formatting.join_names(list(named), 8) or 'none'}"
        )
    if not names:
        raise ValueError("there are no terms to draw: none was named, or the model has none")
    return draw([charts.term_picture(model, named[name]) for name in names], ax)


def plot_rounds(sample: LabelledRows, rounds: ArrayLike | None = None, ax: Panels | None = None) -> Figure:
    """The decision regions after these rounds, with rows sized by their weight and mistakes ringed."""
    model, last = sample.model, sample.model.n_rounds
    where = decision_regions.plane(sample, cells=300)
    if where is None or where.grid is None:
        raise ValueError(
            "decision regions need a classifier with one label for each row, on one or two columns of numbers"
        )
    if rounds is None:
        rounds = np.geomspace(last, 1, _default_panels(ax, 3))[::-1].round().astype(int)
        if ax is None:  # every axes that was given gets a round, even one that repeats
            rounds = np.unique(rounds)
    numbers = np.ravel(rounds).tolist()
    if not numbers or any(number not in range(1, last + 1) for number in numbers):
        raise ValueError(f"rounds must be whole numbers from 1 to {last}, the model's last, not {numbers}")
    numbered = enumerate(islice(decision_regions.snapshots(sample, trace(sample), where), int(max(numbers))), 1)
    snapshots = {number: snapshot for number, snapshot in numbered if number in numbers}
    panels = _axes(ax, len(numbers), 3.6, 3.4 if where.y.name else 1.8)
    for number, axes in zip(numbers, panels, strict=True):
        _draw_snapshot(sample, where, snapshots[number], axes)
        axes.set_title(f"After {formatting.count_of(number, 'round')}: {snapshots[number].wrong.sum():,} wrong")
    names = formatting.class_names(model)[: len(COLOURS)]
    keys = [
        pyplot.Line2D([], [], color=COLOURS[k], marker=_MARKERS[k % len(_MARKERS)], linestyle="none")
        for k in range(len(names))
    ]
    _legend(axes, keys, names, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.1)
    for axes in panels:
        _use_plain_text(axes)
    return cast(Figure, axes.figure)


def _steps_of(model: Model, card: Scorecard, column: str | int) -> list[Steps]:
    """A column's step function, or one for each word of a text."""
    sources = formatting.source_columns(model.schema)
    own = [s for s in card.columns if column in (sources[s.feature], model.schema.name(sources[s.feature]))]
    if not own:
        used = formatting.join_names([steps.name for steps in card.columns], 8)
        raise ValueError(f"the model gives no points for a column {column!r}; it uses {used or 'none'}")
    return own


def _default_panels(ax: Panels | None, otherwise: int) -> int:
    """How many things to draw when none are named: as many as the user gave axes for."""
    return otherwise if ax is None else np.asarray(ax).size


def _use_plain_text(ax: Axes) -> None:
    """Names are not mathematics, whatever dollar signs they hold, and may need a font beyond the default."""
    installed = [name for name in _CHINESE_FONTS if name in font_manager.get_font_names()][:1]
    legend = ax.get_legend()
    labels = *ax.get_xticklabels(), *ax.get_yticklabels()
    for text in ax.title, ax.xaxis.label, ax.yaxis.label, *labels, *(legend.texts if legend else ()):
        text.set(parse_math=False, fontfamily=[*text.get_fontfamily(), *installed])


def _axes(ax: Panels | None, count: int, width: float, height: float) -> list[Axes]:
    """The user's axes, or those of a new figure with `count` panels of this size in inches."""
    if ax is not None:
        given = list(np.ravel(np.asarray(ax)))
        if len(given) != count:
            raise ValueError(f"this plot has {formatting.count_of(count, 'panel')}, but ax has {len(given)}")
        return given
    across = count if count <= 4 else 3
    down = -(-count // across)
    figure = pyplot.figure(figsize=(width * across, height * down), layout="constrained")
    return [figure.add_subplot(down, across, k + 1) for k in range(count)]


def _set_ticks(axis: Axis, kind: Ticks) -> None:
    """Numbers keep matplotlib's ticks, which follow the view if the user moves it."""
    if kind == "share":
        axis.set_major_formatter(lambda share, _: f"{100 * share:zg}%")
    elif kind == "count":
        axis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    elif kind != "number":
        low, high = sorted(axis.get_view_interval())
        by_place = dict(ticks(low, high, kind))
        labels = [formatting.shorten(label, _LONGEST_LABEL) for label in by_place.values()]
        axis.set_ticks(list(by_place), labels, size="small")
        if axis is axis.axes.xaxis and len("".join(labels)) > _LONGEST_LABEL:
            pyplot.setp(axis.get_ticklabels(), rotation=30, ha="right")


def _legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    if named := [(handle, name) for handle, name in zip(handles, names, strict=False) if name]:
        ax.legend(*zip(*named, strict=True), **{"frameon": False, "fontsize": "small"} | options)


def _artist(path: Path, ax: Axes) -> Any:
    pen = PENS[path.pen]
    if path.pen == "bar":  # as a rectangle, which is what people who restyle or label bars expect
        return ax.barh(path.y.mean(), path.x[1], np.ptp(path.y), color=path.colour)[0]
    if pen.fills:
        return ax.fill(path.x, path.y, color=path.colour, alpha=pen.opacity, lw=0)[0]
    (line,) = ax.plot(path.x, path.y, color=path.colour, alpha=pen.opacity, lw=_POINTS_PER_PIXEL * pen.width)
    line.set(marker="o" if pen.dot else "", markersize=_POINTS_PER_PIXEL * pen.dot, markeredgewidth=0)
    line.set_dashes([length / pen.width for length in pen.dashes])
    return line


def _paint(layout: Drawing, ax: Axes) -> None:
    x, y, paths, mesh, _, notes = layout
    if mesh:
        palette = colors.LinearSegmentedColormap.from_list("signs", [SIGNS[0], "white", SIGNS[1]])
        cells = ax.pcolormesh(mesh.values.T, cmap=palette, vmin=-mesh.reach, vmax=mesh.reach)
        ax.figure.colorbar(cells, cax=ax.inset_axes((1.03, 0, 0.04, 1))).set_label(mesh.unit, parse_math=False)
    _legend(ax, [_artist(path, ax) for path in paths], [path.name for path in paths])
    # Limits are not set outright, so that the axes still make room for whatever else is drawn on them.
    ax.update_datalim([(x.low, y.low), (x.high, y.high)])
    ax.margins(0)
    for axis, ruler in (ax.xaxis, x), (ax.yaxis, y):
        axis.set_label_text(ruler.label)
        _set_ticks(axis, ruler.ticks)
        if isinstance(ruler.ticks, str):
            axis.grid(alpha=0.25)
    if notes:
        beside = ax.get_yaxis_transform()
        for place, *texts in zip(ax.get_yticks(), *notes, strict=True):
            ax.annotate("   ".join(texts), (1.01, place), xycoords=beside, va="center", size="x-small")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)


def _draw_snapshot(
    sample: LabelledRows, where: decision_regions.Plane, snapshot: decision_regions.Snapshot, ax: Axes
) -> None:
    x, y, count = where.x, where.y, len(sample.model.link.classes)
    palette = colors.to_rgba_array([COLOURS[k % len(COLOURS)] for k in range(count)])
    assert snapshot.regions is not None
    ax.pcolormesh(x.edges, y.edges, 0.8 + 0.2 * palette[snapshot.regions])
    sizes = np.clip(min(60, 3000 / len(sample.y)) * snapshot.weights, 4, 600)
    for k in range(count):
        own, look = sample.y == k, {"color": palette[k], "marker": _MARKERS[k % len(_MARKERS)], "alpha": 0.85}
        ax.scatter(x.values[own], y.values[own], sizes[own], edgecolors="white", lw=0.4, **look)
    rings = (1.3 * np.sqrt(sizes[snapshot.wrong]) + 3) ** 2
    ax.scatter(x.values[snapshot.wrong], y.values[snapshot.wrong], rings, facecolors="none", edgecolors="black", lw=0.8)
    ax.set(xlabel=x.name, ylabel=y.name, xlim=x.edges[[0, -1]], ylim=y.edges[[0, -1]])
    _set_ticks(ax.xaxis, x.kind)
    _set_ticks(ax.yaxis, y.kind if y.name else [])
