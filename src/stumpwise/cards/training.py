"""From checked rows to a scorecard."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq, isotonic_regression
from scipy.special import expit

from stumpwise import additive
from stumpwise.boosting.problem import Problem
from stumpwise.cards import thresholds
from stumpwise.cards.binning import BinnedColumn, BinSearch, Limits
from stumpwise.cards.card import FEWEST_ROWS, Card, feature_values
from stumpwise.cards.options import CardOptions
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.saved_parameters import plain_parameters
from stumpwise.core.schema import Schema
from stumpwise.core.terms import Axis, Term
from stumpwise.runtime.types import Array

MOST_CATEGORIES = 300  # that a person can be asked to read
_SEARCH_ROWS = 40_000  # their targets are free of noise, so more would change little
_CATEGORY_CELLS = 40
_CERTAIN = 800.0  # log odds
_PLAIN_TREND = 0.9  # of a curve's variance, that a monotone one keeps


def train_card(options: CardOptions, problem: Problem) -> Model:
    """`problem` is from `training.fit.prepare`, which makes a category of `FEWEST_ROWS` missing values or more."""
    bad, problem = options.bad_place(problem), problem.splittable()  # bins are sized by cases, which a count stands for
    schema, data, scale = problem.schema, problem.data, options.scale()
    is_bad = (data.y == bad).astype(data.y.dtype)
    link, smooth, _ = additive.fit_terms(options.smooth(), replace(problem, data=data._replace(y=is_bad)))
    sample = data.thinned(_SEARCH_ROWS)
    risks = _risks(link.base[0], smooth, sample)
    asked, terms = options.smooth().directions(schema, 2), _suitable(smooth, schema, options.max_lines)
    axes = [_fine_axis(term, schema, sample) for term in terms]
    cells = [_counted(axis, data) for axis in axes]
    columns = [
        BinnedColumn(_bins(axis, sample), fine.weights / fine.weights.sum(), asked[axis.feature] or _trend(term))
        for term, axis, fine in zip(terms, axes, cells, strict=True)
    ]
    n_rows = len(data.y)
    limits = Limits(options.max_lines, options.max_bins, max(options.min_bin_size, min(FEWEST_ROWS / n_rows, 0.25)))
    BinSearch(columns, risks, sample.weights * (n_rows / sample.weights.sum()), limits).run()
    kept = []
    for fine, column in zip(cells, columns, strict=True):
        points = _floored_if_unseen(-column.values / scale.point, fine)
        if (points := np.rint(points - _rounding_shift(points, fine.weights))).any():
            kept.append(_merged(fine, points + 0.0))
    if not kept:
        raise ValueError("no column tells the bad rows from the good well enough to earn points")
    stated = {name: value for name, value in options.parameters().items() if name not in ("bad", *scale.plain())}
    card = Card(schema, problem.classes, bad, scale, 0, kept)
    return replace(replace(card, start=_start(card, data)).to_model(), parameters=plain_parameters(stated))


def _start(card: Card, data: Dataset) -> int:
    """The starting points at which the card expects as many bad rows as there were."""
    totals, scale = card.points(data.X).sum(axis=1), card.scale
    weights, bad_weight = np.bincount(totals, data.weights), data.weights @ (data.y == card.bad)

    def excess(start: float) -> float:
        return weights @ expit((scale.even - start - np.arange(len(weights))) * scale.point) - bad_weight

    reach = _CERTAIN / scale.point
    return round(brentq(excess, scale.even - len(weights) - reach, scale.even + reach))


def _bins(axis: Axis, data: Dataset) -> Array:
    return axis.bins(feature_values(data.X, axis.feature))


def _risks(base: float, smooth: list[Term], sample: Dataset) -> Array:
    scores = np.full(len(sample.y), base)
    for term in smooth:
        scores += term.values[_bins(term.axes[0], sample), 0]
    return expit(scores)


def _suitable(terms: list[Term], schema: Schema, most: int) -> list[Term]:
    """The strongest of those that a card can spell out, in the columns' order."""
    readable = [
        term
        for term in terms
        if term.values.any()
        and term.features[0] < schema.n_columns
        and len(schema.categories.get(term.features[0], ())) <= MOST_CATEGORIES
    ]
    return sorted(sorted(readable, key=lambda term: -term.variance)[:most], key=lambda term: term.features)


def _fine_axis(term: Term, schema: Schema, sample: Dataset) -> Axis:
    """Round thresholds; or the categories in their own order, or else in that of risk, with neighbours together."""
    (axis,) = term.axes
    if axis.feature in schema.ordered:
        return axis
    if axis.groups is None:
        values = feature_values(sample.X, axis.feature)
        return Axis(axis.feature, thresholds.candidates(values, schema.kind(axis.feature)))
    ranks = np.unique(term.values[axis.groups, 0], return_inverse=True)[1]
    n_ranks = ranks.max() + 1
    return Axis(axis.feature, groups=ranks * min(n_ranks, _CATEGORY_CELLS) // n_ranks)


def _counted(axis: Axis, data: Dataset) -> Term:
    bins, nothing = _bins(axis, data), np.zeros((axis.size, 1))
    counts = [np.bincount(bins, weights, axis.size) for weights in (None, data.weights, data.weights * data.y)]
    return Term((axis,), nothing, nothing, *counts)


def _trend(term: Term) -> int:
    """The way that a column's cells must go: that of its curve, if the curve nearly keeps to one."""
    if term.axes[0].groups is not None:
        return 1
    values, weights = term.values[:-1, 0], term.weights[:-1] + 1e-12 * term.weights.sum()
    variance = weights @ np.square(values - np.average(values, weights=weights))
    for sign in (1, -1):
        monotone = isotonic_regression(values, weights=weights, increasing=sign > 0).x
        if weights @ np.square(values - monotone) <= (1 - _PLAIN_TREND) * variance:
            return sign
    return 0


def _floored_if_unseen(points: Array, fine: Term) -> Array:
    """Even neutral points for a blank would let a bad applicant pass as average by leaving fields empty."""
    if fine.rows[-1] < FEWEST_ROWS:
        points[-1] = points[:-1].min()
    return points


def _rounding_shift(points: Array, weights: Array) -> float:
    """What to take off before rounding, so that the least becomes 0 and the mean error is small."""
    shifts = points.min() + np.linspace(-0.4, 0.4, 9)
    errors = np.rint(points - shifts[:, None]) - (points - shifts[:, None])
    return float(shifts[(np.square(errors) @ weights).argmin()])


def _merged(fine: Term, points: Array) -> Term:
    """With a bin for each stretch of cells that have equal points."""
    (axis,), changes = fine.axes, np.diff(points[:-1]) != 0
    places = np.concatenate([[0], changes.cumsum(), [changes.sum() + 1]])
    starts = np.unique(places, return_index=True)[1]
    if axis.edges is None:
        axis = Axis(axis.feature, groups=places[axis.groups])
    else:
        axis = Axis(axis.feature, axis.edges[changes])
    counts = [np.add.reduceat(part, starts) for part in (fine.rows, fine.weights, fine.positives) if part is not None]
    return Term((axis,), points[starts, None], fine.spread[starts], *counts)
