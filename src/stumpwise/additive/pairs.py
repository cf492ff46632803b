"""Choosing the pairs of columns that get a table, and laying those tables out for the solver.

Once the columns' curves are fitted, what is left in the out-of-fold gradients is noise or interaction. Each pair of the
strongest columns is cut into a grid, and scored by

    what the grid gains beyond noise - what its two columns gain alone - margin × the first gain's standard error,

at the best of three sizes of grid. `solver.pair_gains` measures the noise by how much the folds disagree. Without the
margin, pairs overfitted small tables; without the second term, one strong column was paired with every candidate.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from stumpwise.additive import solver
from stumpwise.additive.bags import Bags, TermGroup
from stumpwise.additive.design import PAIR, Design, make_slots
from stumpwise.models.terms import Axis, Term
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

_SIDE = 32  # bins along each axis of a pair's table
# A broad effect shows best in a few cells, and a sharp one in many. With 8 alone, 25 real tables lose 0.5%.
_SEARCH_SIDES = (3, 8, 24)
_CANDIDATES = 64  # columns, so that the search does not grow with the square of a wide table's
_SEARCH_CELLS = 1 << 25  # rows × pairs × scores; beyond it, the search takes evenly spaced rows
_LEAST_MARGIN = 0.7  # standard errors by which a pair's gain must exceed noise
# Beyond a few candidates some are lucky, so the margin grows with their logarithm. That gains 8% on colon, and makes
# tables of over 50 columns 1.3 to 3 times as quick to fit, but it costs 3% to 6% on ames, spambase and sonar.
_LOG_MARGIN, _FEW_PAIRS = 0.8, 40
_PER_COLUMN, _MOST_PAIRS = 3, 50  # the limits when `interactions` is "auto"
_FLOOR = 0.1  # added to a stump's variance, so that those at the ends do not lead

Pair = tuple[int, int]


class CoarseColumn(NamedTuple):
    """A column with fewer bins."""

    axis: Axis
    merged: Array  # the new bin of each old one
    weights: Array


def coarsen(term: Term, most: int) -> CoarseColumn:
    """Merge a column's bins into at most `most`, besides those of special codes and the last.

    A curve's have about equal weight. The commonest categories keep their own, and the rest share one.
    """
    axis, weights = term.axes[0], term.weights[: term.axes[0].n_ordinary]
    if axis.groups is not None:
        common = np.sort(np.argsort(-weights, kind="stable")[: most - 1])
        merged = np.full(len(weights), len(common))
        merged[common] = np.arange(len(common))
        axis = Axis(axis.feature, groups=merged[axis.groups])
    else:
        assert axis.edges is not None
        merged = np.arange(len(weights))
        if len(weights) > most:
            # Cut at quantiles. A frequent value counts for only one bin's weight, which leaves the others to the rest.
            room = np.minimum(weights, weights.sum() / most)
            places = ((room.cumsum() - room / 2) * most / (room.sum() or 1)).astype(int).clip(max=most - 1)
            merged = np.cumsum(np.diff(places, prepend=places[0]) > 0)
        axis = replace(axis, edges=axis.edges[np.diff(merged) > 0])
    merged = np.append(merged, np.arange(axis.n_ordinary, axis.size))
    return CoarseColumn(axis, merged.astype(np.uint16), np.bincount(merged, term.weights))


def find_pairs(
    mains: Sequence[Term], stage: TermGroup, bags: Bags, count: int | None, threads: ThreadPool
) -> list[list[Pair]]:
    """Choose `count` pairs, or by default those whose gain stands out of noise, as places among `mains`.

    There is a list for each bag, chosen without the fold just before the bag's first, which it does not train on. The
    last list is chosen on all rows. Each has the most promising pair first.
    """
    varied = [j for j, term in enumerate(mains) if np.count_nonzero(term.rows) > 1]
    room = max(_CANDIDATES, math.isqrt(2 * (count or 0)) + 2)  # enough columns to make `count` pairs
    strongest_first = sorted(varied, key=lambda j: -mains[j].variance)
    chosen = sorted(strongest_first[:room])
    if len(chosen) < 2:
        return [[]]
    pairs = np.array(list(combinations(range(len(chosen)), 2)))
    *without, whole = _gains_beyond_noise({j: mains[j] for j in chosen}, pairs, stage, bags, threads).T

    def best(gains: Array) -> list[Pair]:
        most = count or min(_PER_COLUMN * len(varied), _MOST_PAIRS, int((gains > 1e-12).sum()))
        return [(chosen[a], chosen[b]) for a, b in pairs[np.argsort(-gains, kind="stable")[:most]].tolist()]

    return [*(best(without[bag - 1]) for bag in range(len(without))), best(whole)]


def lay_out(
    mains: Sequence[Term], design: Design, pairs: Sequence[Pair], n_rows: int
) -> tuple[list[tuple[Axis, ...]], Design]:
    """Make the pairs' axes and design from the columns' terms and `design`."""
    columns = {j: coarsen(mains[j], _SIDE) for j in np.unique(pairs).tolist()}
    axes: list[tuple[Axis, ...]] = [(columns[a].axis, columns[b].axis) for a, b in pairs]
    slots = make_slots([first.size * second.size for first, second in axes], [n_rows] * len(pairs))
    slots["kind"], slots["width"] = PAIR, [second.size for _, second in axes]
    slots["basis"], slots["other_basis"] = np.searchsorted(list(columns), pairs).T
    slots["direction"], slots["across"] = design.slots["direction"][np.array(pairs)].T
    slots["special"], slots["other_special"] = design.slots["special"][np.array(pairs)].T
    codes = np.empty((len(pairs), n_rows), np.uint16)
    for out, (a, b) in zip(codes, pairs, strict=True):
        first, second = (columns[j].merged.take(design.column(j, n_rows)) for j in (a, b))
        out[:] = first * columns[b].axis.size + second
    side = max(column.axis.size for column in columns.values())
    return axes, Design(slots, codes.ravel(), bases=np.array([_basis(column, side) for column in columns.values()]))


def _gains_beyond_noise(
    mains: dict[int, Term], pairs: Array, stage: TermGroup, bags: Bags, threads: ThreadPool
) -> Array:
    """Each pair's score, as the module describes it: without each fold in turn, and then on all rows."""
    design, scores = stage.design, bags.held_out_scores([stage])
    stride = 1 + scores.size * len(pairs) // _SEARCH_CELLS
    rows, starts = slice(None, None, stride), -(-bags.folds.starts // stride)
    shares = bags.loss.shares[rows]
    derivatives = [np.ascontiguousarray(part * shares) for part in bags.loss.derivatives(scores[:, rows], rows)]
    columns = {j: design.column(j, scores.shape[1])[rows] for j in mains}
    margin = max(_LEAST_MARGIN, _LOG_MARGIN * math.log(len(pairs) / _FEW_PAIRS))
    # A column that is paired with itself gives what it gains alone.
    tables = np.concatenate([np.arange(len(mains))[:, None].repeat(2, axis=1), pairs])

    def gains_at(side: int) -> Array:
        # In the search, special codes may share the cell of missing values.
        codes = np.array([coarsen(term, side).merged.clip(max=side)[columns[j]] for j, term in mains.items()])
        found = np.zeros((len(tables), len(starts), 2))

        def task(worker: int) -> None:
            part, sums = slice(*threads.share(len(tables), worker)), np.empty((len(starts) - 1, side + 1, side + 1, 2))
            for gradients, curvatures in zip(*derivatives, strict=True):
                solver.pair_gains(codes, gradients, curvatures, starts, tables[part], sums, found[part])

        threads.run(task)
        alone, together = np.split(found, [len(mains)])
        of_columns = alone[..., 0].clip(min=0)[pairs].sum(axis=1)
        return together[..., 0] - of_columns - margin * np.sqrt(together[..., 1])

    return np.max([gains_at(side) for side in _SEARCH_SIDES], axis=0)


def _basis(column: CoarseColumn, side: int) -> Array:
    """A column's entry in `Design.bases`, with room for `side` bins.

    Its shapes are the principal components of its centred stumps, or of its categories' indicators, with each bin
    weighted by its share of the rows. They are orthonormal under those weights. The smooth ones have most of the
    variance, so a ridge on the stumps becomes a diagonal penalty that favours them.
    """
    shares, size = column.weights / column.weights.sum(), column.axis.size
    stumps = np.eye(size)  # a row for each bin, and a column for each category, special code or stump
    if column.axis.groups is None:
        count = column.axis.n_ordinary
        stumps = np.hstack([np.tri(size).T[:, :count], stumps[:, count:-1]])
    means, roots = shares @ stumps, np.sqrt(shares + 1e-9)[:, None]
    stumps = roots * (stumps - means)
    if column.axis.groups is None:
        stumps /= np.sqrt(means * (1 - means) + _FLOOR)
    # `eigh` gives the same, but it wakes OpenBLAS's threads, which then spin on our cores for a tenth of a second.
    shapes, variances, _ = np.linalg.svd(stumps @ stumps.T)
    shapes, basis = shapes / roots, np.zeros((3, side**2))
    basis[:2, : shapes.size] = shapes.T.ravel(), shapes.ravel()
    basis[2, :size] = variances / max(variances.sum(), 1e-6)
    return basis
