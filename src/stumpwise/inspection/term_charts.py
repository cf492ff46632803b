"""An additive model's terms as pictures: bars, a curve, or for a pair a heat map."""

import numpy as np

from stumpwise.core.model import Model
from stumpwise.core.schema import Schema
from stumpwise.core.terms import Axis, Term
from stumpwise.inspection import charts, formatting, terms
from stumpwise.inspection.charts import Bars, Chart, HeatMap, Picture, Series
from stumpwise.inspection.marks import TIME_UNITS
from stumpwise.inspection.scorecard import most_moved, scorecard
from stumpwise.runtime.types import Array

_BAND = 2  # standard errors
_FEW_BINS, _BARS, _HEAT_CATEGORIES = 8, 12, 14
_BUCKETS = 30  # of rows, under a curve
_CROWDED = 0.15  # if the middle half of the rows takes less of a curve's width, its bins are spaced evenly
_TICKS, _TICK_LETTERS = 5, 14


def picture(model: Model, term: Term) -> Picture:
    if model.card:
        card = scorecard(model)
        own = [steps for steps in card.columns if steps.feature == term.features[0]]
        return next(charts.steps_charts(model.schema, own, card.scores))
    if len(term.axes) == 2:
        return _heat_map(model, term)
    shown, scores = most_moved(term.values), formatting.score_names(model)
    names = [scores[k] for k in shown] if len(scores) > 1 else []
    if term.axes[0].edges is None or len(term.values) <= _FEW_BINS + 1:
        return _bars(model, term, shown, names)
    return _curve(model, term, shown, names)


def _bars(model: Model, term: Term, shown: Array, names: list[str]) -> Bars:
    (axis,), label = term.axes, terms.unit(model)
    bins = np.arange(axis.size - 1) if axis.groups is None else terms.weightiest(term, _BARS, model.schema)
    if len(bins) < axis.size - 1:
        label += f"; the {len(bins)} weightiest of {axis.size - 1:,} categories"
    if axis.feature < model.schema.n_columns:  # a word is never missing
        bins = np.append(bins, -1)
    labels, remarks = ([texts[k] for k in bins] for texts in (terms.labels(axis, model.schema), terms.remarks(term)))
    values, band = term.values[bins][:, shown], _BAND * term.spread[bins][:, shown]
    return Bars(terms.name(model, term), label, labels, values, names, band=band, remarks=remarks)


def _edge_ticks(axis: Axis, schema: Schema) -> list[tuple[float, str]]:
    """Where bin k reaches from k to k + 1."""
    assert axis.edges is not None
    kind = schema.kind(axis.feature)
    places = np.unique(np.linspace(0, len(axis.edges) - 1, _TICKS).round().astype(int))[: len(axis.edges)].tolist()
    if kind == "number":
        return [(k + 1, f"{float(f'{axis.edges[k]:.3g}'):.10g}") for k in places]
    if kind == "duration":
        units = [max((size for size in TIME_UNITS if size <= abs(axis.edges[k])), default=1) for k in places]
        return [
            (k + 1, f"{axis.edges[k] / unit:,.1f} {TIME_UNITS[unit]}") for k, unit in zip(places, units, strict=True)
        ]
    days = np.ptp(axis.edges) > 20 * 86400 if places else False
    return [
        (k + 1, formatting.amount(np.round(axis.edges[k] / (unit := 86400 if days else 1)) * unit, kind))
        for k in places
    ]


def _curve(model: Model, term: Term, shown: Array, names: list[str]) -> Chart:
    (axis,), rows = term.axes, term.rows[:-1]
    assert axis.edges is not None
    to_scale = charts.drawable(axis.edges).all() and np.ptp(axis.edges) > charts.SHORTEST
    inner = axis.edges if to_scale else np.arange(len(axis.edges))
    reach, kind = np.ptp(inner) / 20, model.schema.kind(axis.feature)
    edges = np.concatenate([inner[:1] - reach, inner, inner[-1:] + reach])
    running, ticks = np.append(0, rows.cumsum()), []
    label = "missing: " + ", ".join(formatting.signed(value, 3) for value in term.values[-1, shown])
    label += f" ({terms.remarks(term)[-1]})"
    middle_half = np.ptp(np.interp(running[-1] * np.array([0.25, 0.75]), running, edges))
    if not to_scale or middle_half < _CROWDED * np.ptp(edges):
        edges, kind, ticks = np.arange(len(edges)), "number", _edge_ticks(axis, model.schema)
        histogram, label = (edges, rows), f"spaced by bin; {label}"
    else:
        buckets = np.linspace(edges[0], edges[-1], _BUCKETS + 1)
        histogram = buckets, np.diff(np.interp(buckets, edges, running))
    x, values, band = (
        edges.repeat(2)[1:-1],
        term.values[:-1].repeat(2, axis=0),
        _BAND * term.spread[:-1].repeat(2, axis=0),
    )
    series = [Series(names[n] if names else "", x, values[:, k], band=band[:, k]) for n, k in enumerate(shown)]
    zero = Series("", edges[[0, -1]], np.zeros(2), "dotted")
    return Chart(
        terms.name(model, term), label, terms.unit(model), [*series, zero], kind, rows=histogram, x_ticks=ticks
    )


def _heat_axis(axis: Axis, rows: Array, schema: Schema) -> tuple[Array, list[tuple[float, str]]]:
    """The bins to draw, and their ticks. Blanks are drawn only if training had any."""
    names = terms.labels(axis, schema)
    if axis.edges is None:
        bins = np.sort(np.argsort(-rows[:-1], kind="stable")[:_HEAT_CATEGORIES])
        ticks = [(place + 0.5, formatting.shortened(names[k], _TICK_LETTERS)) for place, k in enumerate(bins)]
    else:
        bins, ticks = np.arange(axis.size - 1), _edge_ticks(axis, schema)
    if not rows[-1]:
        return bins, ticks
    clear = [tick for tick in ticks if axis.edges is None or tick[0] < 0.85 * len(bins)]
    return np.append(bins, -1), [*clear, (len(bins) + 0.5, "missing")]


def _heat_map(model: Model, term: Term) -> HeatMap:
    """For the score that the pair moves most. Categories go up the side, where their names have room."""
    order = (1, 0) if term.axes[0].edges is None and term.axes[1].edges is not None else (0, 1)
    axes, rows, values = [term.axes[k] for k in order], term.rows.transpose(order), term.values.transpose(*order, 2)
    (across, x_ticks), (up, y_ticks) = (_heat_axis(axes[k], rows.sum(axis=1 - k), model.schema) for k in range(2))
    score, scores = int(np.ptp(values, axis=(0, 1)).argmax()), formatting.score_names(model)
    unit = terms.unit(model) + (f" of {scores[score]}" if len(scores) > 1 else "")
    first, second = (formatting.shortened(formatting.feature_name(model.schema, axis.feature), 40) for axis in axes)
    cells = np.ix_(across, up)
    return HeatMap(
        terms.name(model, term), unit, (first, second), (x_ticks, y_ticks), values[cells][..., score], rows[cells]
    )
