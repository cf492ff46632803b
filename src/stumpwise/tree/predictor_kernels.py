"""The kernels of prediction. A row's raw scores are the base plus the values of the leaves that it ends in.

Following one row down one tree is slow, since each test waits for the last and its outcome cannot be foreseen. So rows
go through in tiles, laid out column by column, and one test runs on many rows at once.

- `add_steps` is for stumps. All the stumps on one column add up to one step function, which `fold_stumps` makes. A row
  then costs one search for each column, however many rounds there were.
- `add_trees` is for deeper trees. It first turns each value into its rank among the model's thresholds for that column,
  since x > threshold[k] exactly when more than k thresholds are below x. Ranks are usually 16 bits wide, so one
  instruction tests four times as many of them as of doubles. A small tree then tests every node on the whole tile, and
  a large one moves the tile's rows down one level at a time.
- `add_row` walks a single row down each tree, where arranging a tile would cost more than it saves.
- `descend` finds the rows' leaves in one tree, straight from the matrix, which is what training needs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise.data.matrix import RawMatrix
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.feature_values import copy_stretch, value_at
from stumpwise.tree.structs import in_set

TILE = 256  # rows
# A tree's nodes times the size of a code. Up to here, testing every node on every row beats following each row's path.
_SWEEP_BYTES = 1600
_WORD_BYTES = 8  # a set of categories that fits a machine word is tested on many rows at once
_SET_BYTES = 100  # what a test on a larger set counts for against that limit, since it takes one row at a time
_CACHED_ROWS = 4096  # this many stay in the cache from one level of a tree to the next
_SCAN_THRESHOLDS = 40  # up to this many, comparing a tile with each threshold beats binary search


class UsedColumns(NamedTuple):
    """The columns that a model reads."""

    columns: Array
    place: Array  # of each column among them, or -1


@inner
def load_tile(raw: RawMatrix, used: UsedColumns, start: int, count: int, tile: Array) -> None:
    """Write tile[k, i] as the value of row start + i in the k-th used column, for `count` rows."""
    if not len(raw.indptr):
        for k in range(len(used.columns)):
            j = used.columns[k]
            new_line = k == 0 or j >> 3 != used.columns[k - 1] >> 3  # eight columns share a cache line
            copy_stretch(raw, start, j, new_line, tile[k, :count])
        return
    for k in range(len(used.columns)):
        for i in range(count):
            tile[k, i] = 0.0
    for i in range(count):
        for at in range(raw.indptr[start + i], raw.indptr[start + i + 1]):
            if used.place[raw.indices[at]] >= 0:
                tile[used.place[raw.indices[at]], i] = raw.singles[at] if len(raw.singles) else raw.doubles[at]


@inline
def goes_right(value: float, threshold: float, category_set: int, missing_right: bool, sets: Array) -> bool:
    """Whether a value goes to a split's right child. A category that the sets do not cover counts as missing."""
    if category_set >= 0:
        return not in_set(sets[category_set], np.int64(value)) if 0 <= value < 8 * sets.shape[1] else missing_right
    return (value > threshold) | ((value != value) & missing_right)


@inline
def _count_thresholds_below(thresholds: Array, values: Array, at: Array) -> None:
    """Write at[i] as the number of sorted thresholds that are below values[i]."""
    length = len(thresholds)
    for i in range(len(at)):
        at[i] = 0
    if length <= _SCAN_THRESHOLDS:
        for k in range(length):
            threshold = thresholds[k]
            for i in range(len(at)):
                at[i] = np.uint32(at[i] + np.uint32(values[i] > threshold))
        return
    # One level of every row's binary search at a time, with no branch, so that the searches overlap.
    length += 1
    while length > 1:
        half = length >> 1
        middle = thresholds[half - 1 :]
        for i in range(len(at)):
            at[i] += half * (middle[at[i]] < values[i])
        length -= half


# Stumps, folded into step functions


@kernel
def fold_stumps(
    roots: Array, sets: Array, left: Array, right: Array, stumps: Array, starts: Array, thresholds: Array, table: Array
) -> None:
    """Add stumps, sorted by column and threshold, into one step function for each column.

    Column k has the stumps stumps[k]:stumps[k + 1], whose leaves vote `left` and `right`. A value in step s has passed
    s of their thresholds, so

        table[s] = sum of right[:s] + sum of left[s:]

    Equal thresholds leave steps of no width. A column of categories has a row of `table` for each category instead.
    """
    for k in range(len(starts) - 1):
        first, count, missing = stumps[k], stumps[k + 1] - stumps[k], starts[k + 1] - 1
        for row in range(starts[k], starts[k + 1]):
            thresholds[row] = roots[first + row - starts[k]].threshold if row - starts[k] < count else np.inf
        for c in range(table.shape[1]):
            passed = ahead = 0.0
            for s in range(count):
                root, back = roots[first + s], count - 1 - s
                table[missing, c] += left[first + s, c] if root.missing_left else right[first + s, c]
                if root.category_set >= 0:
                    for code in range(missing - starts[k]):
                        goes_left = in_set(sets[root.category_set], code)
                        table[starts[k] + code, c] += left[first + s, c] if goes_left else right[first + s, c]
                    continue
                # Both sums grow in this one loop: that of right votes forwards, and that of left votes backwards.
                passed, ahead = passed + right[first + s, c], ahead + left[first + back, c]
                table[starts[k] + s + 1, c] += passed
                table[starts[k] + back, c] += ahead


@kernel
def add_steps(
    raw: RawMatrix, used: UsedColumns, thresholds: Array, starts: Array, categorical: Array, table: Array, tile: Array,
    at: Array, start: int, stop: int, scores: Array,
) -> None:  # fmt: skip
    """Add each column's step function to scores[row - start].

    A column's rows of `table` are its steps or its categories, and then one for missing values.
    """
    width = table.shape[1]
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        load_tile(raw, used, first, count, tile)
        out = scores.reshape(-1)[(first - start) * width :]
        for k in range(len(used.columns)):
            values, own = tile[k], table.reshape(-1)[starts[k] * width :]
            missing = np.uint32(starts[k + 1] - starts[k] - 1)
            if categorical[k]:
                for i in range(count):
                    at[i] = np.uint32(values[i]) if (values[i] >= 0) & (values[i] < missing) else missing
            else:
                _count_thresholds_below(thresholds[starts[k] : starts[k + 1] - 2], values, at[:count])
                for i in range(count):
                    at[i] = at[i] if values[i] == values[i] else missing
            if width == 1:
                for i in range(count):
                    out[i] += own[at[i]]
                continue
            for i in range(count):
                target, step = out[i * width :], own[at[i] * width :]
                for c in range(width):
                    target[c] += step[c]


# Deeper trees, on ranks


class Ranks(NamedTuple):
    """How values become codes, which are much narrower, so that one instruction tests more rows.

    A code is 0 for missing, and otherwise 1 more than the category, or than the count of thresholds below the value.
    """

    sources: Array  # for each row of codes, its row of the tile
    starts: Array  # and its first threshold; categories have none
    thresholds: Array


def node_test(code: np.dtype) -> np.dtype:
    """The record of a node as `add_trees` needs it, for codes of the given type.

    A row goes right if code - missing_right > limit, in unsigned arithmetic. A missing value's code is 0, so
    subtracting 1 wraps it round to the greatest. `place` is the node's row of codes. A leaf is its own left child, with
    a limit that no code passes.
    """
    fields = [("place", "u4"), ("category_set", "i4"), ("left", code), ("limit", code), ("missing_right", code)]
    return np.dtype(fields, align=True)


@kernel
def rank_thresholds(order: Array, places: Array, thresholds: Array, counts: Array, last: Array, out: Array) -> None:
    """Write each split's rank among the distinct thresholds of its place, and count those.

    `order` sorts the splits by threshold. `counts` starts as zeros, and `last` as NaN.
    """
    for node in order:
        place = places[node]
        counts[place] += thresholds[node] != last[place]
        last[place], out[node] = thresholds[node], counts[place] - 1


@kernel
def add_trees(
    raw: RawMatrix, used: UsedColumns, ranks: Ranks, tests: Array, sets: Array, starts: Array, values: Array,
    outputs: Array, tile: Array, codes: Array, moving: Array, start: int, stop: int, apart: bool, scores: Array,
) -> None:  # fmt: skip
    """Add each tree's leaf values to scores[row - start]; or, with `apart`, write them to scores[tree]."""
    width, single = values.shape[1], scores.shape[1] == 1 and not apart
    all_values, all_scores, at = values.reshape(-1), scores.reshape(-1), codes[len(codes) - 1]
    for first in range(start, stop, len(at)):
        count = min(len(at), stop - first)
        load_tile(raw, used, first, count, tile)
        _rank_tile(ranks, 8 * sets.shape[1], tile, moving[:count], codes)
        for t in range(len(starts) - 1):
            _find_leaves(tests[starts[t] : starts[t + 1]], sets, codes, at[:count], moving)
            own, output = all_values[starts[t] * width :], outputs[starts[t] :]
            if apart or single:
                out = scores[t, first - start :] if apart else all_scores[first - start :]
                for i in range(count):
                    out[i] += own[at[i]]
            elif width == 1:
                for i in range(count):
                    scores[np.uint64(first - start + i), output[at[i]]] += own[at[i]]
            else:
                for i in range(count):
                    out, leaf = scores[first - start + i], own[at[i] * width :]
                    for c in range(width):
                        out[c] += leaf[c]


@inner
def _rank_tile(ranks: Ranks, n_categories: int, tile: Array, below: Array, codes: Array) -> None:
    """Turn a tile's values into codes, as `Ranks` describes them. `below` is work space."""
    for k in range(len(ranks.sources)):
        values, out = tile[ranks.sources[k]], codes[k]
        if ranks.starts[k] == ranks.starts[k + 1]:
            for i in range(len(below)):
                out[i] = np.int32(values[i] if (values[i] >= 0) & (values[i] < n_categories) else -1) + 1
            continue
        _count_thresholds_below(ranks.thresholds[ranks.starts[k] : ranks.starts[k + 1]], values, below)
        for i in range(len(below)):
            out[i] = below[i] + 1 if values[i] == values[i] else 0


@inner
def _find_leaves(tests: Array, sets: Array, codes: Array, at: Array, moving: Array) -> None:
    """Write at[i] as the node of one tree that row i of the tile ends in, by whichever way costs less."""
    for i in range(len(at)):
        at[i] = 0
    cost = len(tests) * codes.itemsize
    if sets.shape[1] and cost <= _SWEEP_BYTES:
        set_cost = _SET_BYTES if sets.shape[1] > _WORD_BYTES else 2 * _WORD_BYTES
        for index in range(len(tests)):
            if tests[index].category_set >= 0:
                cost += set_cost
    if cost <= _SWEEP_BYTES and len(at) >= 64:
        _sweep(tests, sets, codes, at)
        return
    count = len(at)
    for i in range(count):
        moving[i] = i
    while count:
        count = _step_down(tests, sets, codes, at, moving[:count])


@inline
def _sweep(tests: Array, sets: Array, codes: Array, at: Array) -> None:
    """Test each node in turn on every row, and move the rows that are at that node on to a child.

    Children come after their parent, so one sweep takes every row to its leaf. Most of the tests are wasted, but they
    run in vector instructions with no branch.
    """
    narrow = at.dtype.type  # or Numba would widen every sum to 64 bits
    for index in range(len(tests)):
        test, here, none = tests[index], narrow(index), narrow(0)
        own, limit, shift = codes[test.place], test.limit, test.missing_right
        left, right = narrow(test.left - here), narrow(test.left + 1 - here)
        if left == 0:  # a leaf
            continue
        # Rows move by addition, since a conditional store compiles to an instruction that some processors do slowly.
        if test.category_set < 0:
            for i in range(len(at)):
                step = right if narrow(np.int64(own[i]) - shift) > limit else left
                at[i] += step if at[i] == here else none
        elif sets.shape[1] <= _WORD_BYTES:
            word, unknown = np.uint64(0), right if shift else left
            for k in range(sets.shape[1]):
                word |= np.uint64(sets[test.category_set, k]) << np.uint64(8 * k)
            for i in range(len(at)):
                step = left if (word >> np.uint64((own[i] - 1) & 63)) & np.uint64(1) else right
                step = step if own[i] else unknown
                at[i] += step if at[i] == here else none
        else:
            for i in range(len(at)):
                step = right if _outside_set(own[i], test, sets) else left
                at[i] += step if at[i] == here else none


@inner
def _step_down(tests: Array, sets: Array, codes: Array, at: Array, moving: Array) -> int:
    """Take the `moving` rows one level down, and keep in that list those that moved. Return how many did.

    The rows are independent, so they hide each other's waits for memory.
    """
    count, with_sets = np.uint64(0), sets.shape[1] > 0
    for k in range(len(moving)):
        i = moving[k]
        here = at[i]
        test = tests[here]
        code, left = codes[test.place, i], test.left
        right = at.dtype.type(np.int64(code) - test.missing_right) > test.limit
        if with_sets and test.category_set >= 0:
            right = _outside_set(code, test, sets)
        at[i], moving[count] = left + right, i
        count += np.uint64(left != here)
    return np.int64(count)  # type: ignore[return-value]


@inline
def _outside_set(code: int, test: Record, sets: Array) -> bool:
    """Whether a code goes right at a split on categories."""
    return not in_set(sets[test.category_set], np.int64(code) - 1) if code else test.missing_right != 0


# One row


@dataclass
class RowForest(Struct):
    """A forest, for one row at a time."""

    nodes: Array
    sets: Array
    starts: Array
    values: Array
    base: Array
    apart: int  # whether each tree has a score of its own, as a median needs


@kernel
def add_row(walk: RowForest, row: Array, scores: Array) -> None:
    """One row's scores. Arranging a tile, and passing its arrays, would take longer than this does."""
    for c in range(len(scores)):
        scores[c] = 0.0 if walk.apart else walk.base[c]
    for t in range(len(walk.starts) - 1):
        index = first = walk.starts[t]
        while walk.nodes[index].column >= 0:
            node = walk.nodes[index]
            right = goes_right(row[node.column], node.threshold, node.category_set, not node.missing_left, walk.sets)
            index = first + node.left + right
        for c in range(walk.values.shape[1]):
            scores[t if walk.apart else walk.nodes[index].output + c] += walk.values[index, c]


# One tree


@kernel
def descend(raw: RawMatrix, nodes: Array, sets: Array, rows: Array, out: Array, space: Array) -> None:
    """Write out[row], for each of `rows`, as the place among one tree's leaves of the one that it ends in.

    It reorders `rows`. `space` has room for them and three numbers for each node.
    """
    block = max(_CACHED_ROWS, 16 * len(nodes))
    for start in range(0, len(rows), block):
        _descend_block(raw, nodes, sets, rows[start : start + block], out, space)


@inline
def _descend_block(raw: RawMatrix, nodes: Array, sets: Array, rows: Array, out: Array, space: Array) -> None:
    """Partition a block of rows at each node in turn. Node k's rows are then rows[starts[k]:stops[k]]."""
    spare, starts = space[: len(rows)], space[len(rows) :]
    stops, places, count = starts[len(nodes) :], starts[2 * len(nodes) :], 0
    for index in range(len(nodes)):
        starts[index], stops[index], places[index] = 0, 0, count
        count += nodes[index].column < 0
    stops[0] = len(rows)
    for index in range(len(nodes)):
        node, own, n_left = nodes[index], rows[starts[index] : stops[index]], np.uint64(0)
        j, left, threshold = node.column, node.left, node.threshold
        members, missing = node.category_set, node.missing_left
        if j < 0:
            for k in range(len(own)):
                out[own[k]] = places[index]
        elif nodes[left].column < 0 and nodes[left + 1].column < 0:
            # Both children are leaves, so the rows need not be moved.
            first = places[left]
            for k in range(len(own)):
                out[own[k]] = first + goes_right(value_at(raw, own[k], j), threshold, members, not missing, sets)
        else:
            for k in range(len(own)):
                # Write the row as the next on both sides, and keep only one, to spare a branch.
                row = own[n_left] = spare[np.uint64(k) - n_left] = own[k]
                n_left += np.uint64(not goes_right(value_at(raw, row, j), threshold, members, not missing, sets))
            rest = own[n_left:]
            for k in range(len(rest)):
                rest[k] = spare[k]
            starts[left], stops[left + 1] = starts[index], stops[index]
            stops[left] = starts[left + 1] = starts[index] + n_left
