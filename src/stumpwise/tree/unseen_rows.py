"""Finding every row's leaf in a tree that grew on a sample of them.

The rows outside the sample may be ten times as many as those in it, so they must cost far less each. They are not
partitioned. Instead each row of a tile holds one byte, which names its node by that node's leftmost leaf. So a left
child has its parent's name, a leaf's name is its own place, and a split is

    name = the right child's name, where name is the split's and the row's bin code is in the range that goes right

which runs on up to 64 rows in one instruction. Only rows whose bins leave a doubt are tested one by one: those at a
split on categories, and those in a bin that the threshold lies inside.

A byte names 256 leaves, and beyond that a pass for each split would not pay. Larger trees, and sparse tables, which
have no codes, go through `forest.find_leaves`.
"""

import numpy as np

from stumpwise.data.matrix import RawMatrix
from stumpwise.runtime.intrinsics import aligned_zeros, mask_between, trailing_zeros
from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.binning import BinnedMatrix
from stumpwise.tree.feature_values import value_at
from stumpwise.tree.forest import find_leaves
from stumpwise.tree.predictor_kernels import goes_right
from stumpwise.tree.structs import Bins

_TILE = 2048  # rows; a multiple of 64
_MOST_NODES = 511
# For each node: its name, and the first and last of the codes that go right, and of those in doubt.
_TEST = np.dtype([(name, "i8") for name in ("name", "low", "high", "doubt_low", "doubt_high")])


def all_leaves(binned: BinnedMatrix, nodes: Array, sets: Array, threads: ThreadPool, share: float | None) -> Array:
    """For every row, the place of its leaf among the tree's leaves.

    With a `share`, the nodes' counts of rows are rewritten as that share of all the rows that reach them. A sample that
    favours hard rows would misstate how common each branch is, on which SHAP values and warm starts rest.
    """
    table, out = binned.table, np.empty(binned.table.n_rows, np.int32)
    counts = np.zeros((threads.size, 4, (len(nodes) + 1) // 2), np.int64)

    def task(worker: int, start: int, stop: int) -> None:
        start, stop = 64 * start, min(64 * stop, len(out))
        if len(table.codes) and len(nodes) <= _MOST_NODES:
            tests, names = np.empty(len(nodes), _TEST), aligned_zeros((_TILE,), np.uint8)
            _sweep(table, binned.raw, nodes, sets, start, stop, tests, names, out, counts[worker])
        else:
            find_leaves(binned.raw, nodes, sets, np.arange(start, stop, dtype=np.uint32), out)
            counts[worker, 0] = np.bincount(out[start:stop], minlength=counts.shape[2])

    threads.over_parts(-(-len(out) // 64), task, 64 + len(nodes))
    if share:
        _count_rows(nodes, counts.reshape(-1, counts.shape[2]), share)
    return out


@kernel
def _sweep(
    table: Bins, raw: RawMatrix, nodes: Array, sets: Array, start: int, stop: int, tests: Array, names: Array,
    out: Array, counts: Array,
) -> None:  # fmt: skip
    """Write out[start:stop], and count each leaf's rows, in four lanes so that one count need not wait for the last."""
    n_leaves = counts.shape[1]
    for index in range(len(nodes) - 1, -1, -1):  # children come after their parent
        if nodes[index].column < 0:
            tests[index].name = n_leaves = n_leaves - 1
        else:
            tests[index].name = tests[nodes[index].left].name
            _write_test(table, nodes[index], tests[index])
    for first in range(start, stop, _TILE):
        own, leaves = names[: min(_TILE, stop - first)], out[first:]
        for i in range(len(own)):
            own[i] = tests[0].name
        for index in range(len(nodes)):
            node, test = nodes[index], tests[index]
            if node.column >= 0 and test.low <= test.high:
                _move_right(table.codes[node.column, first:], test, tests[node.left + 1].name, own)
            if node.column >= 0 and test.doubt_low <= test.doubt_high:
                _settle_doubts(table, raw, node, sets, test, tests[node.left + 1].name, first, own)
        for i in range(len(own)):
            leaves[i] = own[i]
        for i in range(len(own)):
            counts[i & 3, own[i]] += 1


@inline
def _write_test(table: Bins, node: Record, test: Record) -> None:
    column = table.columns[node.column]
    if column.categorical:
        test.low, test.high, test.doubt_low, test.doubt_high = 1, 0, 0, column.bins
        return
    bins, code = table.bins[column.first :], 0
    while code < column.bins and bins[code].high <= node.threshold:
        code += 1
    inside = code < column.bins and bins[code].low <= node.threshold
    test.doubt_low, test.doubt_high = code, code if inside else -1
    test.low, test.high = code + inside, column.bins - node.missing_left  # missing values have the last code


@inline
def _move_right(codes: Array, test: Record, right: int, names: Array) -> None:
    narrow = codes.dtype.type  # or Numba would widen every difference to 64 bits
    name, low, span, step = np.uint8(test.name), narrow(test.low), narrow(test.high - test.low), right - test.name
    for i in range(len(names)):
        moves = (names[i] == name) & (narrow(np.int64(codes[i]) - low) <= span)
        names[i] = np.uint8(np.int64(names[i]) + (step if moves else 0))


@inline
def _settle_doubts(
    table: Bins, raw: RawMatrix, node: Record, sets: Array, test: Record, right: int, first: int, names: Array
) -> None:
    j, name, threshold, members, missing_right = (
        node.column, test.name, node.threshold, node.category_set, not node.missing_left
    )  # fmt: skip
    codes, bins = table.codes[j, first:], table.bins[table.columns[j].first :]
    for block in range(0, len(names), 64):
        mask = mask_between(names, block, name, name) & mask_between(codes, block, test.doubt_low, test.doubt_high)
        if len(names) - block < 64:
            mask &= (1 << (len(names) - block)) - 1
        while mask:
            i = np.uint64(block + trailing_zeros(mask))
            value = bins[codes[i]].low if members >= 0 else value_at(raw, first + np.int64(i), j)
            names[i] = right if goes_right(value, threshold, members, missing_right, sets) else name
            mask &= mask - 1


@kernel
def _count_rows(nodes: Array, counts: Array, share: float) -> None:
    """Set each node's rows to a share of those below it. The leaves' counts are the sums of the columns of `counts`."""
    leaf = counts.shape[1]
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        if node.column >= 0:
            node.rows = nodes[node.left].rows + nodes[node.left + 1].rows
            continue
        leaf, count = leaf - 1, 0
        for lane in range(len(counts)):
            count += counts[lane, leaf]
        node.rows = share * count
