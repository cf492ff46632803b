"""What each plot shows, as plain data: a `Chart` of lines, some `Bars` or a `HeatMap`.

Nothing here knows how it will be drawn. `drawing` lays a picture out, and then `plots` paints it with matplotlib or the
report as SVG. So a new plot is one function here that returns a `Picture`, and both can show it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stumpwise.data.calendar import PARTS
from stumpwise.data.dataset import Dataset
from stumpwise.data.schema import Schema
from stumpwise.inspection import formatting, terms
from stumpwise.inspection.formatting import TIME_UNITS
from stumpwise.inspection.importance import importance
from stumpwise.inspection.labelled_rows import LabelledRows
from stumpwise.inspection.margins import margins
from stumpwise.inspection.scorecard import MOST_SCORES, Steps, most_moved_scores, scorecard
from stumpwise.inspection.trace import Trace, staged_errors, trace
from stumpwise.models import metrics
from stumpwise.models.model import Link, Model, Round
from stumpwise.models.terms import Axis, Term
from stumpwise.models.thresholds import Outcomes, outcomes
from stumpwise.runtime.types import Array
from stumpwise.tree.term_trees import term_trees

# Okabe and Ito's colours, which stay apart for colour-blind readers, and two more.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#8c6d31", "#b5ad1f", "#333333")
GUIDE_COLOUR = "#777777"
_CURVE_POINTS = 400  # on a curve
_DAY = 86400
_BARS = 15  # the most in one picture
_GROUPS, _GROUP_ROWS = 20, 10  # the most groups, and their fewest rows, that stand in for a dot for each row
_LARGEST = 1e300  # value on an axis; beyond it, the picture's margins overflow
SHORTEST_AXIS = 1e-300  # length of an axis; below it, the ticks underflow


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
    x_kind: str = "number"  # or "count", "share", "datetime", "duration" or a part of the calendar
    shares: bool = False  # y is a share, from 0 up
    rows: tuple[Array, Array] | None = None  # edges along x, and the rows between each two
    x_ticks: Sequence[tuple[float, str]] = ()  # where x is not the value itself
    y_ticks: Sequence[tuple[float, str]] = ()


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


# How a model does on some rows.


def _diagonal(name: str, low: float = 0.0, high: float = 1.0) -> Series:
    return Series(name, np.array([low, high]), np.array([low, high]), "dashed")


def errors_chart(training: LabelledRows | None, *others: LabelledRows) -> Chart:
    """The error after each round, and the bounds on the training error where they hold."""
    model, errors, bounds = (training or others[0]).model, [], []
    link = model.link
    before = [Round([], 0.0, 0.0)] if model.terms or not model.n_rounds else []  # terms have an error before any round
    if training and (before or link.multi_class != "native"):  # no one trace has the whole model's training error
        others = (training, *others)
        training = None
    if training:
        replayed = trace(training)
        assert isinstance(replayed, Trace)
        errors.append((training.name, replayed.train_error))
        for name, bound, style in ("bound", replayed.bound, "dashed"), ("exp bound", replayed.edge_bound, "dotted"):
            if bound is not None and len(shown := np.flatnonzero(bound <= 1)):
                bounds.append(Series(name, shown + 1, bound[shown], style))
    for sample in others:
        data = Dataset(sample.X, sample.y, np.ones(len(sample.y)))
        by_vote = replace(sample.model.link, threshold=None)  # as in the trace: the bounds are about the vote
        staged, _ = staged_errors(by_vote, before + sample.model.all_rounds(), data, term_trees(sample.model))
        errors.append((sample.name, staged))
    regression, lines = not link.task.has_classes, []
    for name, y in errors:
        rounds = np.arange(len(y)) + 1 - len(before)
        lines.append(Series(name, rounds, np.sqrt(y) if regression else y, "marked" if len(y) <= 20 else "line"))
    return Chart("Error by round", "round", _error_name(link), lines + bounds, "count", shares=not regression)


def _error_name(link: Link) -> str:
    if link.threshold is not None:
        return "error without the threshold"
    if not link.task.has_classes:
        return "root mean squared error"
    return "labels wrong" if link.task.many_labels else "error"


def margins_chart(*samples: LabelledRows) -> Chart:
    """The share of the rows at or below each margin, as a step function."""
    series = []
    for sample in samples:
        ordered = np.sort(margins(sample.model, sample.raw_scores, sample.y), axis=None)
        at = np.unique(np.linspace(0, len(ordered), _CURVE_POINTS).round().astype(int))
        shares = at / len(ordered)
        series.append(Series(sample.name, ordered[at[1:] - 1].repeat(2), shares.repeat(2)[1:-1]))
    zero = Series("", np.zeros(2), np.array([0.0, 1.0]), "dashed")
    return Chart("Margins", "margin (wrong below 0)", "rows at or below it", [*series, zero], shares=True)


def _class_scores(sample: LabelledRows, positive_class: int | None) -> list[tuple[str, Array, Array]]:
    """Each class or label that is worth a curve: its name, which rows have it, and their log probabilities.

    It must have rows on both sides. Too many to tell apart are pooled. Of two classes, only the `positive_class` is
    taken, which is by default the second.
    """
    link, names, y = sample.model.link, formatting.class_names(sample.model), sample.y
    if not link.task.has_classes:
        raise ValueError("ROC and calibration are about classes. For regression, plot predictions against targets")
    classes: Sequence[int] = range(len(names))
    if link.task.one_class_each and len(names) == 2:
        classes = [1 if positive_class is None else positive_class]
    logs, found = link.log_probabilities(sample.raw_scores), []
    for k in classes:
        positive = y[:, k] if y.ndim == 2 else y == k
        if positive.any() and not positive.all():
            found.append((names[k], positive, logs[:, k]))
    if len(found) <= MOST_SCORES:
        return found
    _, all_positive, all_logs = zip(*found, strict=True)
    return [(f"all {len(found)} pooled", np.concatenate(all_positive), np.concatenate(all_logs))]


def roc_chart(sample: LabelledRows, positive_class: int | None = None) -> Chart:
    series = []
    for name, positive, logs in _class_scores(sample, positive_class):
        false, true = metrics.roc_points(positive, logs)
        # Thin the points evenly along the curve, keeping the one before each so that corners stay sharp.
        along = np.searchsorted(false + true, np.linspace(0, 2, _CURVE_POINTS))
        at = np.unique(np.append(np.maximum(along - 1, 0), along))
        series.append(Series(f"{name} (AUC {np.trapezoid(true, false):.3f})", false[at], true[at]))
    return Chart("ROC", "false positive rate", "true positive rate", [*series, _diagonal("chance")], shares=True)


def calibration_chart(sample: LabelledRows, positive_class: int | None = None) -> Chart:
    series = []
    for name, positive, logs in _class_scores(sample, positive_class):
        chances, n_bins = np.exp(logs), 10 if len(logs) >= 500 else 5
        bins = np.minimum(chances * n_bins, n_bins - 1).astype(int)
        counts = np.bincount(bins)
        full = counts >= min(5, counts.max())  # fewer rows say nothing about a share
        predicted = np.bincount(bins, chances)[full] / counts[full]
        observed = np.bincount(bins, positive)[full] / counts[full]
        series.append(Series(name, predicted, observed, "marked"))
    return Chart("Calibration", "predicted probability", "observed share", [*series, _diagonal("ideal")], shares=True)


def predictions_chart(sample: LabelledRows) -> Chart:
    dots = Series(sample.name, sample.y, sample.model.link.choices(sample.raw_scores), "dots")
    return Chart("Predictions", "actual", "predicted", [dots, _diagonal("ideal", sample.y.min(), sample.y.max())])


def grouped_predictions_chart(sample: LabelledRows) -> Chart:
    """The mean and the standard deviation of the targets, in equal groups of rows by their predictions."""
    predicted = sample.model.link.choices(sample.raw_scores)
    count = int(np.clip(len(predicted) // _GROUP_ROWS, 1, _GROUPS))
    groups = metrics.by_prediction(sample.y, predicted, sample.exposures, count)
    x, y, spread = np.array([(group["predicted"], group["actual"], group["std"]) for group in groups]).T
    means = Series(sample.name, x, y, "marked", spread)
    return Chart("Predictions", "mean prediction", "actual", [means, _diagonal("ideal", x[0], x[-1])])


# The model itself: its importances and its scorecard.


def importance_bars(model: Model, most: int = _BARS) -> Bars:
    shown = importance(model).ranking[:most]
    shares = np.array([entry.share for entry in shown]).reshape(-1, 1)
    return Bars("Importance", "share of the loss removed", [entry.name for entry in shown], shares, [], True)


def _steps_chart(steps: Steps, scores: Sequence[str]) -> Chart | Bars:
    """One column of a scorecard, for the few scores that it moves most."""
    shown = most_moved_scores(steps.points)
    names, points = [scores[k] for k in shown] if len(scores) > 1 else [], steps.points[:, shown]
    label = "points" if names or scores[0] == "prediction" else f"points for {scores[0]}"
    edges = steps.thresholds
    if steps.rows is not None and steps.bad_rates is not None:  # a card, whose every line is shown
        rates = ["" if np.isnan(rate) else f", {rate:.1%} bad" for rate in steps.bad_rates]
        counts = zip(steps.rows.tolist(), rates, strict=True)
        remarks = [formatting.count_of(n, "row") + rate for n, rate in counts]
        return Bars(steps.name, "points", steps.labels, points, [], remarks=remarks)
    if not len(edges) or not drawable(edges).all():
        rows = np.sort(np.argsort(-np.abs(points).max(axis=1), kind="stable")[:_BARS])
        return Bars(steps.name, label, [steps.labels[k] for k in rows], points[rows], names)
    reach = (edges[-1] - edges[0]) / 6  # of the first and last steps, which have no end
    if not reach:
        reach = _DAY if steps.kind == "datetime" else abs(edges[0]) / 2 or 1.0
    x = np.concatenate([edges[:1] - reach, edges.repeat(2), edges[-1:] + reach])
    series = [Series(names[k] if names else "", x, points[:-1, k].repeat(2)) for k in range(len(shown))]
    return Chart(steps.name, "", label, series, steps.kind)


def steps_charts(schema: Schema, columns: Sequence[Steps], scores: Sequence[str]) -> Iterator[Chart | Bars]:
    """A picture for each column. A text's words share one, with the points that each adds when it is there."""
    sources, by_column = formatting.source_columns(schema), dict[int, list[Steps]]()
    for steps in columns:
        by_column.setdefault(int(sources[steps.feature]) if steps.kind == "word" else steps.feature, []).append(steps)
    for j, parts in by_column.items():
        steps = parts[0]
        if steps.kind == "word":
            words = [schema.source(part.feature)[1] for part in parts]
            points = np.array([part.points[0] for part in parts])
            steps = steps._replace(name=f"Words in {formatting.feature_name(schema, j)}", labels=words, points=points)
        yield _steps_chart(steps, scores)


# Terms: bars, a curve, or for a pair a heat map.

_BAND = 2  # standard errors to each side
_FEW_BINS = 8  # a column of numbers with no more is drawn as bars
_TERM_BARS, _HEAT_CATEGORIES = 12, 14  # the most categories as bars, and on a side of a heat map
_BUCKETS = 30  # in the histogram of the rows, under a curve
_CROWDED = 0.15  # if the middle half of the rows takes less of a curve's width, its bins are spaced evenly
_TICKS, _TICK_LETTERS = 5, 14


def term_picture(model: Model, term: Term) -> Picture:
    """The picture that suits a term."""
    if model.card:
        card = scorecard(model)
        own = [steps for steps in card.columns if steps.feature == term.features[0]]
        return next(steps_charts(model.schema, own, card.scores))
    if len(term.axes) == 2:
        return _heat_map(model, term)
    shown, scores = most_moved_scores(term.values), formatting.score_names(model)
    names = [scores[k] for k in shown] if len(scores) > 1 else []
    if term.axes[0].edges is None or term.axes[0].n_ordinary <= _FEW_BINS:
        return _term_bars(model, term, shown, names)
    return _term_curve(model, term, shown, names)


def _term_bars(model: Model, term: Term, shown: Array, names: list[str]) -> Bars:
    (axis,), label = term.axes, terms.score_unit(model)
    bins = np.arange(axis.size - 1) if axis.groups is None else terms.top_categories(term, _TERM_BARS, model.schema)
    if len(bins) < axis.size - 1:
        label += f"; the {len(bins)} weightiest of {axis.size - 1:,} categories"
    if model.schema.kind(axis.feature) != "word":  # a word is never missing
        bins = np.append(bins, -1)
    labels, remarks = (
        [texts[k] for k in bins] for texts in (terms.axis_labels(axis, model.schema), terms.bin_remarks(term))
    )
    values, band = term.values[bins][:, shown], _BAND * term.spread[bins][:, shown]
    return Bars(terms.term_name(model, term), label, labels, values, names, band=band, remarks=remarks)


def _edge_ticks(axis: Axis, schema: Schema) -> list[tuple[float, str]]:
    """Ticks at a few of the edges, for a picture in which bin k reaches from k to k + 1."""
    edges, kind = axis.edges, schema.kind(axis.feature)
    assert edges is not None
    if not len(edges):
        return []

    def label(edge: float) -> str:
        if kind == "number":
            rounded = float(f"{edge:.3g}")
            return f"{rounded:.10g}"  # three digits, without an exponent for thousands
        if kind in PARTS:  # the first value above the edge
            return formatting.format_amount(np.floor(edge) + 1, kind)
        if kind == "duration":
            unit = max((size for size in TIME_UNITS if size <= abs(edge)), default=1)
            return f"{edge / unit:,.1f} {TIME_UNITS[unit]}"
        unit = _DAY if np.ptp(edges) > 20 * _DAY else 1
        return formatting.format_amount(np.round(edge / unit) * unit, kind)

    places = np.unique(np.linspace(0, len(edges) - 1, _TICKS).round().astype(int))
    return [(k + 1, label(edges[k])) for k in places.tolist()]


def _other_bins_label(model: Model, term: Term, shown: Array) -> str:
    """What special codes and missing values add. Their rows are given only if there is room."""
    (axis,), parts = term.axes, []
    for label, values in zip(terms.axis_labels(axis, model.schema), term.values[:, shown], strict=True):
        parts.append(f"{label.removeprefix('is ')}: {', '.join(formatting.format_signed(one, 3) for one in values)}")
    if axis.special:
        return formatting.shorten("; ".join(parts[axis.n_ordinary :]), 60)
    return f"{parts[-1]} ({terms.bin_remarks(term)[-1]})"


def _term_curve(model: Model, term: Term, shown: Array, names: list[str]) -> Chart:
    """A column of numbers as a step function, above a histogram of its rows. The other bins go in the x label."""
    label = _other_bins_label(model, term, shown)
    term = term.without_special()
    (axis,), rows = term.axes, term.rows[:-1]
    assert axis.edges is not None
    to_scale = drawable(axis.edges).all() and np.ptp(axis.edges) > SHORTEST_AXIS
    inner = axis.edges if to_scale else np.arange(len(axis.edges))
    reach, kind = np.ptp(inner) / 20, model.schema.kind(axis.feature)
    edges = np.concatenate([inner[:1] - reach, inner, inner[-1:] + reach])
    running, ticks = np.append(0, rows.cumsum()), []
    middle_half = np.ptp(np.interp(running[-1] * np.array([0.25, 0.75]), running, edges))
    if not to_scale or middle_half < _CROWDED * np.ptp(edges):
        edges, kind, ticks = np.arange(len(edges)), "number", _edge_ticks(axis, model.schema)
        histogram, label = (edges, rows), f"spaced by bin; {label}"
    else:
        buckets = np.linspace(edges[0], edges[-1], _BUCKETS + 1)
        histogram = buckets, np.diff(np.interp(buckets, edges, running))
    x = edges.repeat(2)[1:-1]  # both ends of each bin
    values, band = term.values[:-1].repeat(2, axis=0), _BAND * term.spread[:-1].repeat(2, axis=0)
    series = [Series(names[n] if names else "", x, values[:, k], band=band[:, k]) for n, k in enumerate(shown)]
    zero = Series("", edges[[0, -1]], np.zeros(2), "dotted")
    return Chart(
        terms.term_name(model, term),
        label,
        terms.score_unit(model),
        [*series, zero],
        kind,
        rows=histogram,
        x_ticks=ticks,
    )


def _heat_axis(axis: Axis, rows: Array, schema: Schema) -> tuple[Array, list[tuple[float, str]]]:
    """The bins to draw, and their ticks. Special codes and missing values are drawn only if training had any."""
    names = terms.axis_labels(axis, schema)
    if axis.edges is None:
        bins = np.sort(np.argsort(-rows[:-1], kind="stable")[:_HEAT_CATEGORIES])
        ticks = [(place + 0.5, formatting.shorten(names[k], _TICK_LETTERS)) for place, k in enumerate(bins)]
    else:
        bins, ticks = np.arange(axis.n_ordinary), _edge_ticks(axis, schema)
    others = [k for k in range(axis.n_ordinary, axis.size) if rows[k]]
    if not others:
        return bins, ticks
    # Leave room for their labels.
    names[-1] = "missing"
    clear = [tick for tick in ticks if axis.edges is None or tick[0] < 0.85 * len(bins)]
    return np.append(bins, others), [*clear, *((place + 0.5, names[k]) for place, k in enumerate(others, len(bins)))]


def _heat_map(model: Model, term: Term) -> HeatMap:
    """For the score that the pair moves most. Categories go up the side, where their names have room."""
    order = (1, 0) if term.axes[0].edges is None and term.axes[1].edges is not None else (0, 1)
    axes, rows, values = [term.axes[k] for k in order], term.rows.transpose(order), term.values.transpose(*order, 2)
    (across, x_ticks), (up, y_ticks) = (_heat_axis(axes[k], rows.sum(axis=1 - k), model.schema) for k in range(2))
    score, scores = int(np.ptp(values, axis=(0, 1)).argmax()), formatting.score_names(model)
    unit = terms.score_unit(model) + (f" of {scores[score]}" if len(scores) > 1 else "")
    first, second = (formatting.shorten(formatting.feature_name(model.schema, axis.feature), 40) for axis in axes)
    cells = np.ix_(across, up)
    return HeatMap(
        terms.term_name(model, term), unit, (first, second), (x_ticks, y_ticks), values[cells][..., score], rows[cells]
    )


# What acting on a classifier's scores would catch and miss: precision, recall and lift, by threshold.

_RARE = 0.4  # of the rows: below this, it is the first of two classes that is looked for
_TAILS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
_THRESHOLDS = (*_TAILS, *(k / 10 for k in range(1, 10)), *(round(1 - tail, 3) for tail in _TAILS))
_MOST_CALLED = 0.9  # of the rows: a threshold that calls more decides next to nothing


class ThresholdRow(NamedTuple):
    """What a threshold does, to the class that is looked for."""

    threshold: float  # as the model takes it: on the probability of the second class
    own: bool  # the one that the model predicts by
    called: float  # the share of rows that are given the class
    precision: float | None
    recall: float
    lift: float | None
    false_alarms: int
    missed: int
    accuracy: float
    cost: float | None  # for a row, if the model holds costs


def class_of_interest(sample: LabelledRows) -> int | None:
    """Of two classes, the one that people look for: a card's bad class, or a rare one, or else the second."""
    link = sample.model.link
    if not link.task.one_class_each or len(link.classes) != 2:
        return None
    if sample.model.card:
        return sample.model.card.bad
    return 1 if np.mean(sample.y == 0) >= _RARE else 0


def threshold_table(sample: LabelledRows, positive_class: int) -> list[ThresholdRow]:
    """Round thresholds that decide differently, and the model's own. It is empty unless both classes have rows."""
    link, n_rows, n_positive = sample.model.link, len(sample.y), np.count_nonzero(sample.y == positive_class)
    if n_positive in (0, n_rows):
        return []
    own = 0.5 if link.threshold is None else link.threshold
    # Of thresholds that call the same rows, the nearest to the model's own is kept, so those go first.
    thresholds = [own, *sorted(set(_THRESHOLDS) - {own}, key=lambda threshold: abs(threshold - own))]
    # By raw scores, as `predict` decides, since a probability of a half may be on either side.
    cuts = [link.cut, *(replace(link, threshold=threshold).cut for threshold in thresholds[1:])]
    found = outcomes(sample.y == 1, sample.raw_scores[:, 0], np.nextafter(cuts, np.inf))
    if positive_class == 0:
        found = Outcomes(tp=found.tn, fp=found.fn, fn=found.fp, tn=found.tp)
    costs = sample.model.costs  # of a mistake on a row of each class, if they were stated
    choices: dict[float, ThresholdRow] = {}  # by how many rows they call
    for threshold, tp, fp, fn, tn in zip(thresholds, *found, strict=True):
        if threshold != own and (tp + fp in choices or not 0 < tp + fp <= _MOST_CALLED * n_rows):
            continue
        precision = tp / (tp + fp) if tp + fp else None
        choices[tp + fp] = ThresholdRow(
            threshold=threshold,
            own=threshold == own,
            called=(tp + fp) / n_rows,
            precision=precision,
            recall=tp / n_positive,
            lift=None if precision is None else precision * n_rows / n_positive,
            false_alarms=int(fp),
            missed=int(fn),
            accuracy=(tp + tn) / n_rows,
            cost=(costs[positive_class] * fn + costs[1 - positive_class] * fp) / n_rows if costs else None,
        )
    return sorted(choices.values(), key=lambda choice: choice.called)


class Gains(NamedTuple):
    """A cumulative gains curve: going down the rows from the likeliest, with a point at each distinct score."""

    name: str
    base_rate: float
    called: Array  # the share of the rows so far, from 0
    recall: Array

    def lift(self, called: Array) -> Array:
        """Rows that tie are taken in no order, so their gain is spread evenly."""
        return np.interp(called, self.called, self.recall) / called


def gains(sample: LabelledRows, positive_class: int | None) -> list[Gains]:
    found = []
    for name, positive, logs in _class_scores(sample, positive_class):
        false, true = metrics.roc_points(positive, logs)
        rate = float(positive.mean())
        found.append(Gains(name, rate, rate * true + (1 - rate) * false, true))
    return found


def precision_chart(curves: list[Gains], own: ThresholdRow | None) -> Chart:
    series = []
    for name, rate, called, recall in curves:
        precision = rate * recall[1:] / called[1:]
        at = np.unique(np.searchsorted(recall[1:], np.linspace(0, 1, _CURVE_POINTS)[1:]))
        # In steps, since straight lines between far points would promise more than any threshold gives.
        x, y = np.append(0, recall[1:][at]).repeat(2)[1:-1], precision[at].repeat(2)
        series.append(Series(f"{name} (average precision {np.diff(recall) @ precision:.3f})", x, y))
    if own and own.precision is not None:
        series.append(Series("its answers", np.array([own.recall]), np.array([own.precision]), "marked"))
    if len(curves) == 1:
        series.append(Series("chance", np.array([0.0, 1.0]), np.full(2, curves[0].base_rate), "dashed"))
    return Chart("Precision and recall", "recall", "precision", series, "share", shares=True)


def lift_chart(curves: list[Gains]) -> Chart:
    called = np.arange(1, 101) / 100
    series = [Series(curve.name, called, curve.lift(called)) for curve in curves]
    chance = Series("chance", np.array([0.0, 1.0]), np.ones(2), "dashed")
    return Chart("Lift", "rows taken, the likeliest first", "lift", [*series, chance], "share")
