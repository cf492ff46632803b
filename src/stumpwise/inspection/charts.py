"""What each plot shows, as plain data. `marks` says how it is drawn."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stumpwise.core import metrics
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model, Round
from stumpwise.core.schema import Schema
from stumpwise.inspection import formatting
from stumpwise.inspection.importance import importance
from stumpwise.inspection.margins import margins
from stumpwise.inspection.samples import LabelledRows
from stumpwise.inspection.scorecard import MOST_SCORES, Steps, most_moved
from stumpwise.inspection.staged import staged_errors
from stumpwise.inspection.trace import Trace, trace
from stumpwise.runtime.types import Array
from stumpwise.tree.lowering import term_trees

# Okabe and Ito's colours, which stay apart for colour-blind readers, and two more.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#8c6d31", "#b5ad1f", "#333333")
GUIDE = "#777777"
POINTS = 400  # on a curve
_BARS = 15
_GROUPS, _GROUP_ROWS = 20, 10  # in place of a dot for each row
_LARGEST, SHORTEST = 1e300, 1e-300  # a value on an axis, and an axis: beyond these, margins overflow or ticks underflow


class Series(NamedTuple):
    name: str  # empty if it needs no legend
    x: Array
    y: Array
    style: str = "line"  # or "dots", "marked" (both), or for a guide "dashed" or "dotted"
    band: Array | None = None  # how far it reaches to each side of y, or NaN where that is not known


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    x_kind: str = "number"  # or "count", "share", "datetime" or "duration"
    shares: bool = False  # y is a share, from 0 up
    rows: tuple[Array, Array] | None = None  # edges along x, and the rows between each two
    x_ticks: Sequence[tuple[float, str]] = ()  # where x is not the value itself


class Bars(NamedTuple):
    title: str
    x_label: str
    labels: list[str]
    values: Array  # (labels, series)
    names: list[str]  # of the series, if there are several
    shares: bool = False
    band: Array | None = None  # like `values`: how far it reaches to each side
    remarks: Sequence[str] = ()  # for each label


class HeatMap(NamedTuple):
    title: str
    unit: str
    names: tuple[str, str]  # of the axis across, and of the one that goes up
    ticks: tuple[Sequence[tuple[float, str]], Sequence[tuple[float, str]]]  # cell k reaches from k to k + 1
    values: Array  # (across, up)
    rows: Array


Picture = Chart | Bars | HeatMap


def drawable(values: Array) -> Array:
    """Which values have a place on an axis. The others are treated as infinities are."""
    return np.abs(values) <= np.float64(_LARGEST)


def _diagonal(name: str, low: float = 0.0, high: float = 1.0) -> Series:
    return Series(name, np.array([low, high]), np.array([low, high]), "dashed")


def errors_chart(training: LabelledRows | None, *others: LabelledRows) -> Chart:
    """The error after each round, and the bounds on the training error where they hold."""
    model, series, guides = (training or others[0]).model, [], []
    link = model.link
    before = [Round([], 0.0, 0.0)] if model.terms or not model.n_rounds else []  # terms have an error before any round
    if training and (before or link.multi_class != "native"):
        others = (training, *others)
        training = None
    if training:
        replayed = trace(training)
        assert isinstance(replayed, Trace)
        series.append((training.name, replayed.train_error))
        for name, bound, style in ("bound", replayed.bound, "dashed"), ("exp bound", replayed.edge_bound, "dotted"):
            if bound is not None and len(shown := np.flatnonzero(bound <= 1)):
                guides.append(Series(name, shown + 1, bound[shown], style))
    for sample in others:
        data = Dataset(sample.X, sample.y, np.ones(len(sample.y)))
        unmoved = replace(sample.model.link, threshold=None)  # as in the trace: the bounds are about the vote
        series.append(
            (sample.name, staged_errors(unmoved, before + sample.model.all_rounds(), data, term_trees(sample.model))[0])
        )
    regression = not link.task.has_classes
    lines = [
        Series(
            name,
            np.arange(len(y)) + 1 - len(before),
            np.sqrt(y) if regression else y,
            "marked" if len(y) <= 20 else "line",
        )
        for name, y in series
    ]
    metric = "root mean squared error" if regression else "labels wrong" if link.task.many_labels else "error"
    if link.threshold is not None:
        metric = "error without the threshold"
    return Chart("Error by round", "round", metric, lines + guides, "count", not regression)


def margins_chart(*samples: LabelledRows) -> Chart:
    series = []
    for sample in samples:
        ordered = np.sort(margins(sample.model, sample.raw_scores, sample.y), axis=None)
        at = np.unique(np.linspace(0, len(ordered), POINTS).round().astype(int))
        shares = at / len(ordered)
        series.append(Series(sample.name, ordered[at[1:] - 1].repeat(2), shares.repeat(2)[1:-1]))
    zero = Series("", np.zeros(2), np.array([0.0, 1.0]), "dashed")
    return Chart("Margins", "margin (wrong below 0)", "rows at or below it", [*series, zero], shares=True)


def _questions(sample: LabelledRows, sought: int | None) -> Iterator[tuple[str, Array, Array]]:
    """Each class or label that is worth a curve: its name, which rows have it, and their log probabilities."""
    link, names, y = sample.model.link, formatting.class_names(sample.model), sample.y
    if not link.task.has_classes:
        raise ValueError("ROC and calibration are about classes. For regression, plot predictions against targets")
    logs = link.log_probabilities(sample.raw_scores)
    for k in [1 if sought is None else sought] if link.task.one_class_each and len(names) == 2 else range(len(names)):
        yield names[k], y[:, k] if y.ndim == 2 else y == k, logs[:, k]


def curves(sample: LabelledRows, sought: int | None) -> list[tuple[str, Array, Array]]:
    """Those with rows on both sides, pooled if there are too many. Of two classes, the `sought` or the second."""
    found = [curve for curve in _questions(sample, sought) if curve[1].any() and not curve[1].all()]
    if len(found) <= MOST_SCORES:
        return found
    _, positive, logs = zip(*found, strict=True)
    return [(f"all {len(found)} pooled", np.concatenate(positive), np.concatenate(logs))]


def roc_chart(sample: LabelledRows, sought: int | None = None) -> Chart:
    series = []
    for name, positive, logs in curves(sample, sought):
        false, true = metrics.roc_points(positive, logs)
        along = np.searchsorted(false + true, np.linspace(0, 2, POINTS))
        at = np.unique(np.append(np.maximum(along - 1, 0), along))
        series.append(Series(f"{name} (AUC {np.trapezoid(true, false):.3f})", false[at], true[at]))
    return Chart("ROC", "false positive rate", "true positive rate", [*series, _diagonal("chance")], shares=True)


def calibration_chart(sample: LabelledRows, sought: int | None = None) -> Chart:
    series = []
    for name, positive, logs in curves(sample, sought):
        chances, n_bins = np.exp(logs), 10 if len(logs) >= 500 else 5
        bins = np.minimum(chances * n_bins, n_bins - 1).astype(int)
        counts = np.bincount(bins)
        full = counts >= min(5, counts.max())  # fewer rows say nothing about a share
        said, seen = (np.bincount(bins, part)[full] / counts[full] for part in (chances, positive))
        series.append(Series(name, said, seen, "marked"))
    return Chart("Calibration", "predicted probability", "observed share", [*series, _diagonal("ideal")], shares=True)


def predictions_chart(sample: LabelledRows) -> Chart:
    dots = Series(sample.name, sample.y, sample.raw_scores[:, 0], "dots")
    return Chart("Predictions", "actual", "predicted", [dots, _diagonal("ideal", sample.y.min(), sample.y.max())])


def grouped_predictions_chart(sample: LabelledRows) -> Chart:
    """The mean and the standard deviation of the targets, in equal groups of rows by their predictions."""
    predicted = sample.raw_scores[:, 0]
    groups = np.array_split(np.argsort(predicted), int(np.clip(len(predicted) // _GROUP_ROWS, 1, _GROUPS)))
    x, y, spread = np.array([(predicted[at].mean(), sample.y[at].mean(), sample.y[at].std()) for at in groups]).T
    means = Series(sample.name, x, y, "marked", spread)
    return Chart("Predictions", "mean prediction", "actual", [means, _diagonal("ideal", x[0], x[-1])])


def importance_bars(model: Model, most: int = _BARS) -> Bars:
    shown = importance(model).ranking[:most]
    shares = np.array([entry.share for entry in shown]).reshape(-1, 1)
    return Bars("Importance", "share of the loss removed", [entry.name for entry in shown], shares, [], True)


def _steps_chart(steps: Steps, scores: Sequence[str]) -> Chart | Bars:
    """One column of a scorecard, for the few scores that it moves most."""
    shown = most_moved(steps.points)
    names, points = [scores[k] for k in shown] if len(scores) > 1 else [], steps.points[:, shown]
    label = "points" if names or scores[0] == "prediction" else f"points for {scores[0]}"
    edges = steps.thresholds
    if steps.rows is not None and steps.bad_rates is not None:
        rates = ["" if np.isnan(rate) else f", {rate:.1%} bad" for rate in steps.bad_rates]
        counts = zip(steps.rows.tolist(), rates, strict=True)
        remarks = [formatting.counted(n, "row") + rate for n, rate in counts]
        return Bars(steps.name, "points", steps.labels, points, [], remarks=remarks)
    if not len(edges) or not drawable(edges).all():
        rows = np.sort(np.argsort(-np.abs(points).max(axis=1), kind="stable")[:_BARS])
        return Bars(steps.name, label, [steps.labels[k] for k in rows], points[rows], names)
    reach = (edges[-1] - edges[0]) / 6 or (86400.0 if steps.kind == "datetime" else abs(edges[0]) / 2 or 1.0)
    x = np.concatenate([edges[:1] - reach, edges.repeat(2), edges[-1:] + reach])
    series = [Series(names[k] if names else "", x, points[:-1, k].repeat(2)) for k in range(len(shown))]
    return Chart(steps.name, "", label, series, steps.kind)


def steps_charts(schema: Schema, columns: Sequence[Steps], scores: Sequence[str]) -> Iterator[Chart | Bars]:
    """A picture for each column. A text's words share one, with the points that each adds when it is there."""
    sources, by_column = formatting.source_columns(schema), dict[int, list[Steps]]()
    for steps in columns:
        by_column.setdefault(int(sources[steps.feature]), []).append(steps)
    for j, parts in by_column.items():
        steps = parts[0]
        if steps.kind == "word":
            words = [schema.word_features[part.feature - schema.n_columns][1] for part in parts]
            points = np.array([part.points[0] for part in parts])
            steps = steps._replace(name=f"Words in {formatting.feature_name(schema, j)}", labels=words, points=points)
        yield _steps_chart(steps, scores)
