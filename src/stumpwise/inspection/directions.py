"""Which way a column pushes: its curve in a few words, and the values at its extremes."""

from typing import NamedTuple

import numpy as np

from stumpwise.cards import spelling
from stumpwise.core.model import Model
from stumpwise.core.schema import Schema
from stumpwise.core.terms import Term
from stumpwise.inspection import formatting
from stumpwise.inspection.dependence import Curves
from stumpwise.inspection.samples import FEWEST_SHARING
from stumpwise.runtime.types import Array

_STRETCHES, _STRETCH_ROWS = (3, 40), 50  # of a column of numbers
_NAMED, _RARE = 3, 0.005  # categories on each side, and the share of the rows that is more than a few
_SLIGHT = 0.1  # of a variance or a range
# Falls that spoil a rise, as shares of the curve's range: about ten pixels of its plot, and more for a few rows.
_VISIBLE, _GLARING = 0.05, 0.15

Effect = tuple[str, float]  # some values in words, and the curve's mean over them


class Direction(NamedTuple):
    name: str
    subject: str  # the score that the column moves most
    trend: str  # of that score, in words
    raising: list[Effect]  # the values that add most to it
    lowering: list[Effect]


def _squares(heights: Array, weights: Array) -> float:
    return float(weights @ np.square(heights - weights @ heights / (weights.sum() or 1)))


def _misfit(heights: Array, weights: Array) -> float:
    """The sum of squares that the best rising fit leaves."""
    from scipy.optimize import isotonic_regression  # slow to import, and `fit` needs no curves

    heights, weights = heights[weights > 0], weights[weights > 0]
    return float(weights @ np.square(heights - isotonic_regression(heights, weights=weights).x)) if len(heights) else 0


def _cuts(rows: Array, count: int) -> Array:
    """The places between bins that come nearest to making so many stretches of equal rows."""
    nearest = np.abs(rows.cumsum()[:-1, None] - rows.sum() * np.arange(1, count) / count).argmin(axis=0)
    return np.unique(nearest) + 1


def _shape(heights: Array, weights: Array) -> str:
    """The simplest that fits. A turn must explain a tenth more of the variance than a slope, and no shape a quarter."""

    def peaked(own: Array) -> float:
        cuts = _cuts(weights, _STRETCHES[1])
        return min(_misfit(own[:k], weights[:k]) + _misfit(-own[k:], weights[k:]) for k in cuts)

    whole = _squares(heights, weights)
    misfits = {
        "mostly rises": _misfit(heights, weights),
        "mostly falls": _misfit(-heights, weights),
        "is highest in the middle": peaked(heights) + _SLIGHT * whole,
        "is lowest in the middle": peaked(-heights) + _SLIGHT * whole,
        "rises and falls": 0.25 * whole,
    }
    shape = min(misfits, key=misfits.__getitem__)
    for word, own in (("rises", heights), ("falls", -heights)):
        falls = (np.maximum.accumulate(own) - own) / np.ptp(own)
        steady = falls.max() <= _GLARING and weights[falls > _VISIBLE].sum() <= _RARE * weights.sum()
        if steady and shape == f"mostly {word}":
            return f"{word} with it"
    return shape


def strongest_score(term: Term) -> int:
    """The one that a column's curve moves most over the rows."""
    return int((term.weights @ np.square(term.values)).argmax())


def trend(term: Term, schema: Schema, score: int) -> str:
    """What a column's curve does to one score, in words that follow the score's name."""
    (axis,), heights, weights = term.axes, term.values[:, score], term.weights
    if not np.ptp(heights):
        return "does not change with it"
    if axis.edges is None:
        return "differs by category"
    if axis.feature >= schema.n_columns:
        return f"{'rises' if heights[1] > heights[0] else 'falls'} with the word"
    heights = heights / np.abs(heights).max()  # so that no square overflows
    if not weights[np.flatnonzero(heights != heights[weights.argmax()])].any():
        weights = np.ones(len(weights))  # it differs only where the rows are too few to have been counted
    if _squares(heights[:-1], weights[:-1]) <= _SLIGHT * _squares(heights, weights):
        return "differs by whether it is missing"
    return _shape(heights[:-1], weights[:-1])


def _effect(name: str, term: Term, heights: Array, bins: Array | slice) -> list[Effect]:
    """None if the rows are so few that it would tell of one of them."""
    if term.rows[bins].sum() < FEWEST_SHARING or not (weights := term.weights[bins]).any():
        return []
    return [(name, float(np.average(heights[bins], weights=weights)))]


def _of_numbers(term: Term, heights: Array, kind: str) -> list[Effect]:
    """The highest and lowest stretches, each with the neighbours that are nearly level with it; and missing values."""
    edges, rows, found = term.axes[0].edges, term.rows[:-1], _effect(spelling.MISSING, term, heights, slice(-1, None))
    assert edges is not None
    starts = [0]
    for cut in _cuts(rows, int(np.clip(rows.sum() // _STRETCH_ROWS, *_STRETCHES))) if len(edges) else ():
        if min(rows[starts[-1] : cut].sum(), rows[cut:].sum()) >= FEWEST_SHARING:
            starts.append(cut)
    weights, bounds = term.weights[:-1], [*starts, len(rows)]
    means = np.add.reduceat(weights * heights[:-1], starts) / np.maximum(np.add.reduceat(weights, starts), 1e-300)
    for own in (means, -means):
        lower = np.flatnonzero(own < own.max() - _SLIGHT * np.ptp(own))
        start = bounds[lower[lower < own.argmax()].max(initial=-1) + 1]
        stop = bounds[lower[lower > own.argmax()].min(initial=len(own))]
        sides = formatting.sides([edges[k - 1] for k in (start, stop) if 0 < k < len(rows)], kind)
        found += _effect(spelling.ranges(sides, kind)[int(start > 0)], term, heights, slice(start, stop))
    return found


def _of_categories(term: Term, heights: Array, schema: Schema) -> list[Effect]:
    (axis,), common = term.axes, term.rows >= max(FEWEST_SHARING, _RARE * term.rows.sum())
    names = [formatting.listing(list(map(formatting.plain, own)), _NAMED) for own in spelling.members(axis, schema)]
    names.append(spelling.last_category(axis, schema))
    found = [(names[k], float(heights[k])) for k in np.flatnonzero(common)]
    return found + _effect("the rare categories", term, heights, ~common)


def _extremes(term: Term, heights: Array, schema: Schema) -> tuple[list[Effect], list[Effect]]:
    (j,) = term.features
    if j in schema.categories:
        found = _of_categories(term, heights, schema)
    elif j >= schema.n_columns:
        found = _effect("no", term, heights, slice(1)) + _effect("yes", term, heights, slice(1, -1))
    else:
        found = _of_numbers(term, heights, schema.kind(j))
    found.sort(key=lambda effect: -abs(effect[1]))
    most = _NAMED if j in schema.categories else 1
    return [one for one in found if one[1] > 0][:most], [one for one in found if one[1] < 0][:most]


def directions(model: Model, curves: Curves, most: int, sought: int | None) -> list[Direction]:
    """Of the columns that matter most, alone and in pairs. Of two classes, they speak of the `sought` one."""
    columns = {term.features[0]: term for term in curves.terms if len(term.axes) == 1}
    strengths, found = dict.fromkeys(columns, 0.0), []
    for term in curves.terms:
        for j in term.features:
            strengths[j] += term.variance
    for j in sorted(filter(strengths.get, columns), key=lambda j: -strengths[j])[:most]:
        term, subjects = columns[j], formatting.score_names(model)
        if sought == 0:
            term, subjects = term.scaled(-1), formatting.class_names(model)[:1]
        score = strongest_score(term)
        alone = term.variance >= 2 * _SLIGHT * strengths[j]
        way = trend(term, model.schema, score) if alone else "depends on other columns"
        extremes = _extremes(term, term.values[:, score], model.schema)
        found.append(Direction(formatting.feature_name(model.schema, j), subjects[score], way, *extremes))
    return found
