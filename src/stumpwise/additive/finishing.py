"""From the bags' values to terms that a person can read: averaged, centred, and neutral where nothing is known."""

import math
from collections.abc import Sequence

import numpy as np

from stumpwise.additive import kernels
from stumpwise.additive.assembly import LEVELS
from stumpwise.additive.bags import Folds
from stumpwise.additive.design import Design
from stumpwise.additive.tables import Axis, Term
from stumpwise.runtime.types import Array


def finish(
    axes: Sequence[tuple[Axis, ...]],
    design: Design,
    values: Array,
    weights: Array,
    positives: Array | None,
    folds: Folds,
) -> tuple[list[Term], Array]:
    """The terms, and what centring them leaves to the base. `values` is (bags, scores, cells), and is overwritten."""
    slots, rows = design.slots, _count(design, np.ones(len(weights)))
    totals = rows if (weights == 1).all() else _count(design, weights)
    positives = None if positives is None else _count(design, positives)
    if values.shape[1] > 1:  # what all classes share changes no probability
        values -= values.mean(axis=1, keepdims=True)
    means = np.add.reduceat(values * (totals / weights.sum()), slots["first"], axis=2)
    values -= np.repeat(means, slots["size"], axis=2)
    # The delete-d jackknife: bags that share most of their rows differ less than new samples would.
    spread = (values.std(axis=0) * math.sqrt(folds.taken / max(1, folds.count - folds.taken))).T.copy()
    average, rows, terms = values.mean(axis=0).T.copy(), rows.astype(np.int64), []
    for own, (first, size, *directions) in zip(
        axes, slots[["first", "size", "direction", "across"]].tolist(), strict=True
    ):
        part, shape = slice(first, first + size), [axis.size for axis in own]
        tables = [table[part].reshape(*shape, -1) for table in (average, spread)]
        counts = [table[part].reshape(shape) for table in (rows, totals, positives) if table is not None]
        terms.append(Term(own, *tables, *counts))
        _settle(terms[-1], directions)
    return terms, means.mean(axis=0).sum(axis=1)


def _count(design: Design, weights: Array) -> Array:
    totals = np.zeros(design.n_cells)
    kernels.count_cells(design, weights, totals)
    return totals


def _settle(term: Term, directions: Sequence[int]) -> None:
    """In place."""
    if len(term.axes) == 1 and term.axes[0].groups is not None and len(term.values) > LEVELS + 1:
        unit = np.maximum(np.ptp(term.values, axis=0), 1e-300) / (LEVELS - 1)
        term.values[:] = np.rint(term.values / unit) * unit
    for number, axis in enumerate(term.axes):
        if sign := directions[number]:  # boosting holds it only to rounding, and only along a pair's last axis
            line = term.values.swapaxes(0, number)[:-1]
            line[:] = sign * np.maximum.accumulate(sign * line)
    for number, axis in enumerate(term.axes):
        unseen = ~term.rows.swapaxes(0, number).reshape(axis.size, -1).any(axis=1)
        if axis.groups is None:
            unseen[:-1] = False
        else:
            unseen[-1] = True
        term.values.swapaxes(0, number)[unseen] = term.spread.swapaxes(0, number)[unseen] = 0
