"""From the bags' values to terms that a person can read: averaged, rounded, centred, and neutral for the unknown."""

import math
from collections.abc import Sequence

import numpy as np

from stumpwise.additive import kernels
from stumpwise.additive.bags import Bags, TermGroup
from stumpwise.additive.design import Design
from stumpwise.core.categories import BLANK_CATEGORY
from stumpwise.core.schema import Schema
from stumpwise.core.terms import Axis, Term
from stumpwise.runtime.types import Array
from stumpwise.tree.lowering import LEVELS

_PRECISION = 1 / 64  # of the noise: all terms' rounding together adds about two parts in 100,000 to the loss


def averaged(axes: Sequence[tuple[Axis, ...]], stage: TermGroup, bags: Bags) -> list[Term]:
    """Their standard errors are left at 0."""
    design, loss, values = stage.design, bags.loss, stage.values * bags.loss.scale
    rows = _count(design, np.ones(len(loss.weights)))
    weights = rows if (loss.weights == 1).all() else _count(design, loss.weights)
    counts = [rows.astype(np.int64), weights, *([] if loss.positives is None else [_count(design, loss.positives)])]
    if values.shape[1] > 1:  # what all classes share changes no probability
        values -= values.mean(axis=1, keepdims=True)
    means, terms = values.mean(axis=0).T.copy(), []
    for own, (first, size) in zip(axes, design.slots[["first", "size"]].tolist(), strict=True):
        part, shape = slice(first, first + size), [axis.size for axis in own]
        table = means[part].reshape(*shape, -1)
        terms.append(Term(own, table, np.zeros(table.shape), *(count[part].reshape(shape) for count in counts)))
    return terms


def _count(design: Design, weights: Array) -> Array:
    totals = np.zeros(design.n_cells)
    kernels.count_cells(design, weights, totals)
    return totals


def settle(terms: Sequence[Term], directions: Array, noise: float, score_blanks: bool = False) -> Array:
    """Change the terms' values in place. Returns what that leaves to the base.

    With `score_blanks`, the blanks in a column of categories keep their score, and new categories share it.
    """
    unit = 2.0 ** math.floor(math.log2(_PRECISION * noise / math.sqrt(len(terms))))
    return np.sum([_settle(term, directions, unit, score_blanks) for term in terms], axis=0)


def _settle(term: Term, directions: Array, unit: float, score_blanks: bool) -> Array:
    values, flat, shares = term.values, term.values.reshape(term.rows.size, -1), term.weights.ravel()
    level = (shares[:, None] * flat).sum(axis=0) / shares.sum()
    if len(term.axes) == 1 and term.axes[0].groups is not None and len(values) > LEVELS + 1:
        unit = max(unit, np.ptp(values) / (LEVELS - 1))
    exact = values - level
    values[:] = np.rint(exact / unit) * unit
    np.hypot(term.spread, values - exact, out=term.spread)
    known = np.ones(term.rows.shape, bool)
    for number, axis in enumerate(term.axes):
        if sign := directions[axis.feature]:  # boosting holds it only to rounding, and only along a pair's last axis
            line = values.swapaxes(0, number)[:-1]
            line[:] = sign * np.maximum.accumulate(sign * line)
        known.swapaxes(0, number)[_unknown(axis, term.rows.swapaxes(0, number), score_blanks)] = False
    shares = shares * known.ravel()
    flat -= flat[shares.argmax()]  # so that a flat term is exactly zero
    flat -= (shares[:, None] * flat).sum(axis=0) / (shares.sum() or 1)
    values[~known] = term.spread[~known] = 0
    return level


def score_new_categories(term: Term, schema: Schema) -> None:
    """In place. A new category is at least no blank, so it scores as the others do on average, which is otherwise 0."""
    axis = term.axes[0]
    if len(term.axes) == 1 and axis.groups is not None and BLANK_CATEGORY in schema.categories[axis.feature]:
        weights = term.weights.copy()
        weights[axis.groups[schema.categories[axis.feature].index(BLANK_CATEGORY)]] = 0
        term.values[-1] = weights @ term.values / (weights.sum() or 1)


def _unknown(axis: Axis, rows: Array, score_blanks: bool) -> Array:
    """The bins that must be neutral: those without rows, but for a stretch of a curve; and that of new categories."""
    unknown = rows.reshape(axis.size, -1).sum(axis=1) == 0
    if axis.groups is None:
        unknown[:-1] = False
    elif not score_blanks:
        unknown[-1] = True
    return unknown


def simplified(term: Term) -> Term:
    """A curve with one bin for each stretch of equal values. Any other term is as it was."""
    axis = term.axes[0]
    if len(term.axes) > 1 or axis.edges is None:
        return term
    changes = (term.values[1:-1] != term.values[:-2]).any(axis=1)
    starts = np.flatnonzero(np.concatenate([[True], changes, [True]]))
    counts = [np.add.reduceat(part, starts) for part in (term.rows, term.weights, term.positives) if part is not None]
    spread = np.add.reduceat(term.spread, starts) / np.add.reduceat(np.ones(term.spread.shape), starts)
    return Term((Axis(axis.feature, axis.edges[changes]),), term.values[starts], spread, *counts)
