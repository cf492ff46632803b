"""Monotone constraints: making a tree's votes only rise, or only fall, with some of its columns.

A sum or a median of such trees is monotone too. It takes two steps:

1. The split search passes over any split on such a column whose sides' means are the wrong way round (`gains`).
2. Later splits can still take a leaf past its neighbour, so the finished tree's votes are made isotonic, here.

A leaf is a box. Two leaves are neighbours if they face each other across a split on a constrained column, and their
boxes overlap in every other column. A row whose value grows passes from neighbour to neighbour, so the tree is monotone
exactly if each such pair is in order. Pairs that are not are pooled at their weighted mean, the worst first, as in the
algorithm of pooling adjacent violators. That binds far fewer leaves than keeping all of one side below all of the other
would. Missing values have no order, so nothing binds a leaf that holds only those.
"""

from typing import NamedTuple

import numpy as np

from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record

_SET_BYTES = 7  # of a set of categories, that are told apart when boxes are compared
_ALL = (2 << 8 * _SET_BYTES) - 1


class Box(NamedTuple):
    """The values that reach one leaf, by column: the numbers above `low` and up to `high`, and those in `others`.

    Bit 0 of `others` stands for missing values, and for any category beyond those that have a bit of their own.
    """

    low: Array
    high: Array
    others: Array


class LeafOrder:
    """Makes one tree after another monotone. `directions` has 1, -1 or 0 for each column."""

    def __init__(self, directions: Array) -> None:
        count = len(directions)
        self._directions = directions.astype(np.int64)
        self._box = Box(np.full(count, -np.inf), np.full(count, np.inf), np.full(count, _ALL))
        self._pairs = np.empty((256, 2), np.int64)

    def pooled(self, nodes: Array, sets: Array, leaves: Array, values: Array) -> Array:
        """The `values` of a tree's `leaves`, with those that break a constraint pooled."""
        space = np.empty((2, len(nodes)), np.int64)
        while (count := find_neighbours(nodes, sets, self._directions, self._box, space, self._pairs)) > len(
            self._pairs
        ):
            self._pairs = np.empty((2 * count, 2), np.int64)
        by_node = np.zeros(len(nodes))
        by_node[leaves] = values
        pool_violators(self._pairs[:count], by_node, nodes["weight"].copy(), space[0])
        return by_node[leaves]


@inline
def _others_on_side(node: Record, sets: Array, left: bool) -> int:
    """The bits of `Box.others` that a split sends to one side."""
    bits = 1 if node.missing_left == left else 0
    if node.category_set < 0:
        return bits
    for k in range(sets.shape[1]):
        byte = np.int64(sets[node.category_set, k]) ^ (0 if left else 255)
        if k < _SET_BYTES:
            bits |= int(byte) << (8 * k + 1)
        elif byte:
            bits |= 1
    return bits


@inner
def _overlaps(box: Box, node: Record, sets: Array, left: bool) -> bool:
    """Whether some of the box goes to that side of a split."""
    low, high = box.low[node.column], box.high[node.column]
    if box.others[node.column] & _others_on_side(node, sets, left):
        return True
    low, high = (low, min(high, node.threshold)) if left else (max(low, node.threshold), high)
    return node.category_set < 0 and (low < high or (left and low == -np.inf))  # -inf is a value too


@inner
def _add_facing(nodes: Array, sets: Array, box: Box, leaf: int, split: Record, sign: int, stack: Array, pairs: Array,
                count: int) -> int:  # fmt: skip
    """Pair a leaf at the left of a split with each that faces it from the right. Returns the new count of pairs."""
    stack[0], depth = split.left + 1, 1
    while depth:
        depth -= 1
        index = stack[depth]
        node = nodes[index]
        if node.column < 0:
            if count < len(pairs):
                pairs[count, 0], pairs[count, 1] = (leaf, index) if sign > 0 else (index, leaf)
            count += 1
        elif node.column == split.column:  # the side with the values just above the split
            stack[depth] = node.left if node.threshold > split.threshold else node.left + 1
            depth += 1
        else:
            for side in range(2):
                if _overlaps(box, node, sets, side == 0):
                    stack[depth] = node.left + side
                    depth += 1
    return count


@kernel
def find_neighbours(nodes: Array, sets: Array, directions: Array, box: Box, space: Array, pairs: Array) -> int:
    """Write the pairs of leaves whose first may not vote more than its second, as far as there is room. Count them.

    `box` holds every value, and is left so.
    """
    parents, count = space[0], 0
    for index in range(len(nodes)):
        if nodes[index].column >= 0:
            parents[nodes[index].left], parents[nodes[index].left + 1] = index, index
    for leaf in range(len(nodes)):
        if nodes[leaf].column >= 0:
            continue
        # Climb to the root three times: to narrow the box, to find the splits that it touches, and to widen it again.
        for climb in range(3):
            child = leaf
            while child:
                split = nodes[parents[child]]
                j, left = split.column, child == split.left
                if climb == 0:
                    box.others[j] &= _others_on_side(split, sets, left)
                    if left:
                        box.high[j] = min(box.high[j], split.threshold)
                    else:
                        box.low[j] = max(box.low[j], split.threshold)
                elif climb == 2:
                    box.low[j], box.high[j], box.others[j] = -np.inf, np.inf, _ALL
                elif directions[j] and left and box.low[j] <= box.high[j] == split.threshold < np.inf:
                    count = _add_facing(nodes, sets, box, leaf, split, directions[j], space[1], pairs, count)
                child = parents[child]
    return count


@inline
def _pool_of(pools: Array, index: int) -> int:
    """The node that stands for a pool, as in a disjoint-set forest with path halving."""
    while pools[index] != index:
        pools[index] = pools[pools[index]]
        index = pools[index]
    return index


@kernel
def pool_violators(pairs: Array, values: Array, weights: Array, pools: Array) -> None:
    """Pool `values` until no pair's first is above its second. Each pass takes those at least half as bad as any."""
    for index in range(len(values)):
        pools[index] = index
    least = np.inf
    while True:
        worst = 0.0
        for k in range(len(pairs)):
            a, b = _pool_of(pools, pairs[k, 0]), _pool_of(pools, pairs[k, 1])
            excess = values[a] - values[b]
            worst = max(worst, excess)
            if excess > least:
                values[a] -= excess * weights[b] / (weights[a] + weights[b])
                weights[a], pools[b] = weights[a] + weights[b], a
        if not worst > 0:
            break
        least = worst / 2
    for index in range(len(values)):
        values[index] = values[_pool_of(pools, index)]
