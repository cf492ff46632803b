"""Exact TreeSHAP values, for a tile of rows at a time.

Take a leaf with value v and d distinct columns on its path. For column j, let z be the share of training rows that
its tests on the path let through, and o be 1 if this row passes them all, else 0. The Shapley weights are beta
integrals, so the leaf gives column i

    v (o_i - z_i) times the integral, for t from 0 to 1, of the product over j != i of (z_j (1 - t) + o_j t).

The integrand has degree d - 1, so Gauss-Legendre quadrature with ceil(d / 2) points is exact. Its terms are all
positive, so deep trees lose no precision, and rows differ only in o, so every loop over rows is a vector loop.
"""

from typing import NamedTuple

import numpy as np

from stumpwise.core.matrix import Raw
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.predictor_kernels import Used, goes_right, load_tile

STEP = np.dtype(
    [
        ("node", "i8"),  # that the path reaches by this step
        ("place", "i8"),  # of the column that it tests
        ("earlier", "i8"),  # the last step before it on the same column, or 0
        ("share", "f8"),  # z, for that column's tests so far
        ("last", "?"),  # no later step on the path tests that column
    ],
    align=True,
)


class PathSpace(NamedTuple):
    """One thread's work space. Every 2-D array has a column for each row of a tile."""

    tile: Array  # the used columns' values
    path: Array  # STEP, by depth; step 0 is the root, which every row passes
    passed: Array  # o, by depth
    products: Array  # by quadrature point, and one more row for a sum
    totals: Array  # by player and score


@inline
def _test(parent: Record, right: bool, sets: Array, values: Array, before: Array, out: Array) -> None:
    threshold, members, missing_right = parent.threshold, parent.category_set, not parent.missing_left
    if members >= 0:
        for i in range(len(out)):
            out[i] = before[i] if goes_right(values[i], 0.0, members, missing_right, sets) == right else 0.0
        return
    for i in range(len(out)):
        so_far = before[i]
        out[i] = so_far if goes_right(values[i], threshold, -1, missing_right, sets) == right else 0.0


@inner
def _step(nodes: Array, sets: Array, used: Used, walk: PathSpace, depth: int, right: bool, count: int) -> None:
    """Extend the path from its node at depth - 1 to one of that node's children."""
    path, step = walk.path, walk.path[depth]
    parent = nodes[path[depth - 1].node]
    step.node, step.place, step.earlier, step.last = parent.left + right, used.place[parent.column], 0, True
    for above in range(1, depth):
        if path[above].place == step.place:
            step.earlier = above
    path[step.earlier].last = False
    both = nodes[parent.left].rows + nodes[parent.left + 1].rows
    step.share = path[step.earlier].share * nodes[step.node].rows / both
    _test(parent, right, sets, walk.tile[step.place], walk.passed[step.earlier], walk.passed[depth, :count])


@inner
def _credit(walk: PathSpace, depth: int, values: Array, targets: Array, rules: Array, count: int) -> None:
    """Share a leaf's values among its path's columns. `targets` is each used column's first row of `walk.totals`."""
    path, distinct, total = walk.path, 0, walk.products[len(walk.products) - 1]
    for k in range(1, depth + 1):
        distinct += path[k].last
    n_points = (distinct + 1) >> 1
    points, weights = rules[n_points, 0], rules[n_points, 1]
    for q in range(n_points):
        t, weight, product = points[q], weights[q], walk.products[q]
        for i in range(count):
            product[i] = weight
        for k in range(1, depth + 1):
            if not path[k].last:
                continue
            absent, passed = path[k].share * (1 - t), walk.passed[k]
            for i in range(count):
                product[i] *= absent + t * passed[i]
    for k in range(1, depth + 1):
        if not path[k].last:
            continue
        share, passed = path[k].share, walk.passed[k]
        for i in range(count):
            total[i] = 0.0
        for q in range(n_points):
            t, product = points[q], walk.products[q]
            if_failed, if_passed = -1 / (1 - t), (1 - share) / (share * (1 - t) + t)
            for i in range(count):
                total[i] += product[i] * (if_passed if passed[i] else if_failed)
        for c in range(len(values)):
            value, out = values[c], walk.totals[targets[path[k].place] + c]
            for i in range(count):
                out[i] += value * total[i]


@inner
def _add_tree(
    nodes: Array, sets: Array, values: Array, used: Used, targets: Array, rules: Array, walk: PathSpace, count: int
) -> None:
    path, depth = walk.path, 0
    while True:
        right, index = False, path[depth].node
        if nodes[index].column < 0:
            _credit(walk, depth, values[index], targets[nodes[index].output], rules, count)
            while depth and not right:  # back to the nearest left child, whose sibling is next
                path[path[depth].earlier].last = True
                depth -= 1
                right = path[depth + 1].node == nodes[path[depth].node].left
            if not right:
                return
        depth += 1
        _step(nodes, sets, used, walk, depth, right, count)


@kernel
def shapley_values(
    raw: Raw, used: Used, nodes: Array, sets: Array, starts: Array, values: Array, targets: Array, rules: Array,
    walk: PathSpace, places: Array, start: int, stop: int, out: Array,
) -> None:  # fmt: skip
    """Write out[row, places[k]] from row k of the totals. rules[n] holds n quadrature points and their weights."""
    size = walk.tile.shape[1]
    for first in range(start, stop, size):
        count = min(size, stop - first)
        load_tile(raw, used, first, count, walk.tile)
        for k in range(len(places)):
            for i in range(count):
                walk.totals[k, i] = 0.0
        for t in range(len(starts) - 1):
            _add_tree(nodes[starts[t] :], sets, values[starts[t] :], used, targets, rules, walk, count)
        for i in range(count):
            for k in range(len(places)):
                out[first + i, places[k]] = walk.totals[k, i]
