"""Exact TreeSHAP values in one pass over each tree, for a tile of rows at a time.

Shapley's weights are beta integrals. So if each column is known with probability t, and otherwise averaged over, a
column's value is the integral from 0 to 1 of how fast the expected vote grows with its own t. That is a polynomial of
degree below d, the most columns on one path, and Gauss-Legendre quadrature with ceil(d / 2) points is exact.

Take a split that sends a share r of its training rows left, below tests on the same column that a share z pass. For a
row that passes those too, let its lean be 1 - r if it goes left and -r if it goes right; for any other row, 0. With
F = z (1 - t) + t, the row goes left with probability r + lean t / F, and the split adds to its column's integrand

    lean z / F² × the probability of reaching it × (the left side's expected vote - the right side's).

The first is found on the way down and the second on the way up, as in Linear TreeSHAP (Yu et al. 2022). All are
probabilities or means, so deep trees lose no precision, and every loop over rows is a vector loop.
"""

from typing import NamedTuple

import numpy as np

from stumpwise.core.matrix import Raw
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.predictor_kernels import Used, goes_right, load_tile

PLAN = np.dtype([("root", "i8"), ("n_points", "i8"), ("first_score", "i8"), ("n_scores", "i8")])  # of a tree
STEP = np.dtype(
    [
        ("node", "i8"),  # a split, counted from the forest's first node
        ("place", "i8"),  # of the column that it tests
        ("side", "i8"),  # that the walk has taken from it: 0 for left, 1 for right
        ("left_share", "f8"),  # r
        ("passing", "f8"),  # z
    ]
)


class Trees(NamedTuple):
    plans: Array  # PLAN, for each tree that has a split
    nodes: Array
    sets: Array
    values: Array
    rules: Array  # rules[n] holds n quadrature points and their weights
    targets: Array  # for each used column, its first row of the totals


class PathSpace(NamedTuple):
    """One thread's work space. The last axis of the floats is for a tile's rows."""

    tile: Array  # the used columns' values
    path: Array  # STEP, by depth; step 0 is above the root, and every row goes left there
    sides: Array  # by depth: where the row goes, or -1 if it failed an earlier test on the column
    leans: Array  # by depth
    reaches: Array  # by depth and point: the probability of getting there; all ones at depth 0 and 1
    votes: Array  # by depth, side of the parent, score and point: the expected vote from there on
    voting: Array  # by depth, side and score: whether any leaf below adds to that score
    totals: Array  # by player and score


@inline
def _share(step: Record) -> float:
    """Of its training rows, those that took the walk's side."""
    return 1 - step.left_share if step.side else step.left_share


@inner
def _test(trees: Trees, used: Used, root: int, walk: PathSpace, depth: int, count: int) -> None:
    """Find the rows' sides and leans at the split that the walk has reached."""
    path, step, earlier = walk.path, walk.path[depth], 0
    node = trees.nodes[step.node]
    left, right = trees.nodes[root + node.left], trees.nodes[root + node.left + 1]
    step.place, step.side, step.left_share = used.place[node.column], -1, left.rows / (left.rows + right.rows)
    for above in range(1, depth):
        if path[above].place == step.place:
            earlier = above
    step.passing = path[earlier].passing * _share(path[earlier])
    values, before, sides, leans = walk.tile[step.place], walk.sides[earlier], walk.sides[depth], walk.leans[depth]
    threshold, members, missing_right, sets = node.threshold, node.category_set, not node.missing_left, trees.sets
    taken, right_share = np.float64(path[earlier].side), 1 - step.left_share
    if members >= 0:
        for i in range(count):
            side = 1.0 if goes_right(values[i], 0.0, members, missing_right, sets) else 0.0
            sides[i] = side if before[i] == taken else -1.0
            leans[i] = right_share - side if sides[i] >= 0 else 0.0
        return
    for i in range(count):
        side, passed = 1.0 if goes_right(values[i], threshold, -1, missing_right, sets) else 0.0, before[i] == taken
        sides[i] = side if passed else -1.0
        leans[i] = right_share - side if passed else 0.0


@inner
def _descend(points: Array, walk: PathSpace, depth: int, count: int) -> None:
    """Find the probabilities of reaching the child that the walk takes."""
    step, leans = walk.path[depth], walk.leans[depth]
    share = _share(step)
    for q in range(len(points)):
        t, here, below = points[q], walk.reaches[depth, q], walk.reaches[depth + 1, q]
        known = (1 - 2 * step.side) * t / (step.passing * (1 - t) + t)
        for i in range(count):
            below[i] = here[i] * (share + known * leans[i])


@inline
def _factor(trees: Trees, child: int, score: int, voting: bool) -> float:
    """A child's expected vote is this times its row of `votes`, or if it has none there, times 1."""
    if trees.nodes[child].column >= 0:
        return 1.0 if voting else 0.0
    place = score - trees.nodes[child].output
    return trees.values[child, place] if 0 <= place < trees.values.shape[1] else 0.0


@inner
def _ascend(trees: Trees, plan: Record, walk: PathSpace, depth: int, count: int) -> None:
    """Credit a split's column, and find its expected votes from its children's."""
    step, own, leans, ones = walk.path[depth], walk.path[depth - 1].side, walk.leans[depth], walk.reaches[0, 0]
    child, share, rule = plan.root + trees.nodes[step.node].left, step.left_share, trees.rules[plan.n_points]
    for k in range(plan.n_scores):
        left_varies = trees.nodes[child].column >= 0 and walk.voting[depth + 1, 0, k]
        right_varies = trees.nodes[child + 1].column >= 0 and walk.voting[depth + 1, 1, k]
        left_factor = _factor(trees, child, plan.first_score + k, left_varies)
        right_factor = _factor(trees, child + 1, plan.first_score + k, right_varies)
        walk.voting[depth, own, k] = left_factor != 0 or right_factor != 0
        if not walk.voting[depth, own, k]:
            continue
        totals = walk.totals[trees.targets[step.place] + plan.first_score + k]
        for q in range(plan.n_points):
            t, reaches, votes = rule[0, q], walk.reaches[depth, q], walk.votes[depth, own, k, q]
            left = walk.votes[depth + 1, 0, k, q] if left_varies else ones
            right = walk.votes[depth + 1, 1, k, q] if right_varies else ones
            inverse = 1 / (step.passing * (1 - t) + t)
            known, weight = t * inverse, rule[1, q] * step.passing * inverse * inverse
            for i in range(count):
                lean, vote = leans[i], right_factor * right[i]
                gap = left_factor * left[i] - vote
                totals[i] += weight * lean * reaches[i] * gap
                votes[i] = vote + (share + known * lean) * gap


@inner
def _add_tree(trees: Trees, used: Used, plan: Record, walk: PathSpace, count: int) -> None:
    depth, arrived, points = 1, True, trees.rules[plan.n_points, 0][: plan.n_points]
    walk.path[depth].node = plan.root
    while depth:
        step = walk.path[depth]
        if arrived:
            _test(trees, used, plan.root, walk, depth, count)
            arrived = False
        if step.side == 1:
            _ascend(trees, plan, walk, depth, count)
            depth -= 1
            continue
        step.side += 1
        child = plan.root + trees.nodes[step.node].left + step.side
        if trees.nodes[child].column >= 0:
            _descend(points, walk, depth, count)
            depth, arrived = depth + 1, True
            walk.path[depth].node = child


@kernel
def shapley_values(
    raw: Raw, used: Used, trees: Trees, walk: PathSpace, places: Array, start: int, stop: int, out: Array
) -> None:
    """Write out[row, places[k]] from row k of the totals."""
    size = walk.tile.shape[1]
    for first in range(start, stop, size):
        count = min(size, stop - first)
        load_tile(raw, used, first, count, walk.tile)
        for k in range(len(places)):
            for i in range(count):
                walk.totals[k, i] = 0.0
        for t in range(len(trees.plans)):
            _add_tree(trees, used, trees.plans[t], walk, count)
        for i in range(count):
            for k in range(len(places)):
                out[first + i, places[k]] = walk.totals[k, i]
