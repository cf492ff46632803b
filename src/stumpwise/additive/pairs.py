"""Finding the pairs of columns that matter together, and laying out their tables."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from stumpwise.additive import kernels
from stumpwise.additive.bags import T
from stumpwise.additive.design import PAIR, Design, make_slots
from stumpwise.additive.tables import Axis, Term
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

T.update(side=32, screen=8, npairs=3, maxpairs=50, const=0.0, pfloor=0.01, power=1.0)
_CANDIDATES = 64  # columns, so that the search does not grow with the square of a wide table's
_SEARCH_CELLS = 1 << 26  # rows times pairs times scores


class Coarse(NamedTuple):
    """A column with fewer bins."""

    axis: Axis
    merged: Array  # the new bin of each old one
    weights: Array


def coarsen(term: Term, most: int) -> Coarse:
    """At most so many bins, besides the last: of about equal weight, or for the commonest categories and the rest."""
    axis, weights = term.axes[0], term.weights[:-1]
    if axis.groups is not None:
        common = np.sort(np.argsort(-weights, kind="stable")[: most - 1])
        merged = np.full(len(weights), len(common))
        merged[common] = np.arange(len(common))
        axis = Axis(axis.feature, groups=merged[axis.groups])
    else:
        assert axis.edges is not None
        merged = np.arange(len(weights))
        if len(weights) > most:
            room = np.minimum(weights, weights.sum() / most)  # a frequent value leaves the other bins to the rest
            merged = np.unique(((room.cumsum() - room / 2) * most / room.sum()).astype(int), return_inverse=True)[1]
        axis = Axis(axis.feature, axis.edges[np.diff(merged) > 0])
    merged = np.append(merged, axis.size - 1)
    return Coarse(axis, merged.astype(np.uint16), np.bincount(merged, term.weights))


def find_pairs(
    mains: Sequence[Term],
    design: Design,
    residuals: tuple[Array, Array],
    weights: Array,
    count: int | None,
    threads: ThreadPool,
) -> list[tuple[int, int]]:
    """The most promising first, as places among `mains`: `count` of them, or as many as seem to help."""
    varied = [j for j, term in enumerate(mains) if np.count_nonzero(term.rows) > 1]
    room = max(_CANDIDATES, int((2 * (count or 0)) ** 0.5) + 2)
    chosen = sorted(sorted(varied, key=lambda j: -mains[j].variance)[:room])
    pairs = np.array(list(combinations(range(len(chosen)), 2)))
    if not len(pairs):
        return []
    n_rows, side = len(weights), T["screen"]
    rows = slice(None, None, 1 + n_rows * len(pairs) * len(residuals[0]) // _SEARCH_CELLS)
    codes = np.array([coarsen(mains[j], side).merged[design.column(j, n_rows)[rows]] for j in chosen])
    gains = np.zeros(len(pairs))
    for gradients, curvatures in zip(*residuals, strict=True):
        moments, held = weights[rows] * [gradients[rows], gradients[rows] ** 2], weights[rows] * curvatures[rows]

        def measure(worker: int, moments: Array = moments, held: Array = held) -> None:
            part, sums = slice(*threads.share(len(pairs), worker)), np.empty(((side + 1) ** 2, 3))
            kernels.pair_gains(codes, moments, held, pairs[part], side + 1, sums, gains[part])

        threads.run(measure)
    if count is None:
        count = min(int(T["npairs"] * len(varied)), T["maxpairs"], int((gains > 0).sum()))
    return [(chosen[a], chosen[b]) for a, b in pairs[np.argsort(-gains, kind="stable")[:count]].tolist()]


def _shapes(column: Coarse) -> tuple[Array, Array]:
    """The shapes that a pair's table is made of along one axis, as columns, and how readily each is taken up.

    They are the principal components of the column's stumps, so smooth shapes come before rough ones.
    """
    shares, size = column.weights / column.weights.sum(), column.axis.size
    stumps = np.eye(size)
    if column.axis.groups is None:
        stumps = np.tri(size).T[:, :-1]
    means = shares @ stumps
    stumps = stumps - means
    if column.axis.groups is None:
        stumps /= np.sqrt(means * (1 - means) + T["pfloor"])
    roots = np.sqrt(shares + 1e-9)[:, None]
    spectrum, shapes = np.linalg.eigh((roots * stumps) @ (roots * stumps).T)
    spectrum = np.maximum(spectrum, 0) ** T["power"]
    spectrum /= spectrum.sum() or 1
    if T["const"]:
        return (lambda s, v: (v / roots, np.maximum(s, 0)))(
            *np.linalg.eigh(shapes * spectrum @ shapes.T + T["const"] * roots * roots.T)
        )
    return shapes / roots, spectrum


def lay_out(
    mains: Sequence[Term], design: Design, pairs: Sequence[tuple[int, int]], n_rows: int
) -> tuple[list[tuple[Axis, ...]], Design]:
    used, side = sorted({j for pair in pairs for j in pair}), T["side"]
    columns = {j: coarsen(mains[j], side) for j in used}
    bases, spectra = np.zeros((len(used), 2, (side + 1) ** 2)), np.zeros((len(used), side + 1))
    for basis, spectrum, column in zip(bases, spectra, columns.values(), strict=True):
        shapes, spectrum[: column.axis.size] = _shapes(column)
        basis[:, : shapes.size] = shapes.T.ravel(), shapes.ravel()
    axes: list[tuple[Axis, ...]] = [(columns[a].axis, columns[b].axis) for a, b in pairs]
    slots = make_slots([first.size * second.size for first, second in axes], [n_rows] * len(pairs))
    slots["kind"], slots["width"] = PAIR, [second.size for _, second in axes]
    slots["basis"], slots["other_basis"] = np.searchsorted(used, pairs).T
    slots["direction"], slots["across"] = design.slots["direction"][np.array(pairs)].T
    bins = {j: column.merged[design.column(j, n_rows)] for j, column in columns.items()}
    codes = np.empty((len(pairs), n_rows), np.uint16)
    for out, (a, b) in zip(codes, pairs, strict=True):
        out[:] = bins[a] * columns[b].axis.size + bins[b]
    return axes, Design(slots, codes.ravel(), np.empty(0, np.uint32), bases, spectra)
