"""Making splits: sending a node's rows to its children and summing them."""

import numpy as np

from stumpwise.core.matrix import Raw
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.layout import ROW, TARGETS, Bins, Growing, Queues, Worker
from stumpwise.tree.passes import COMPARE, divide, pick, write_label
from stumpwise.tree.values import in_set, midpoint, select_rows, value_at

SPLIT, SPLIT_LARGE = -1, -2  # as tasks; any other is the number of a node to sum
_CANCELLED = 1e-3  # a sum found by subtraction is not trusted below this share of what it was taken from
STALE = 1e-3  # nor is a histogram below this share of its reference weight


@inline
def _write_codes(table: Bins, j: int, own: Array, spare: Array) -> None:
    """A sparse column's bin codes, right at least for the rows `own` (all rows if that is empty)."""
    first, common = table.columns[j].first, table.columns[j].common
    for k in range(len(own) if len(own) else table.n_rows):
        spare[own[k] if len(own) else k] = common
    for cell in range(first, table.columns[j + 1].first):
        if cell != first + common:
            for k in range(table.member_start[cell], table.member_start[cell] + table.bins[cell].rows):
                spare[table.members[k] & ROW] = cell - first


@inline
def _halfway(table: Bins, raw: Raw, codes: Array, own: Array, j: int, cut: int) -> float:
    """The point between the node's own nearest values on the two sides of a bin edge."""
    bins = table.bins[table.columns[j].first :]
    low_code, high_code, low, high = np.int64(0), table.columns[j].bins - 1, -np.inf, np.inf
    if cut == high_code:
        return np.inf
    for k in range(len(own)):
        code = np.int64(codes[own[k]])
        if np.uint64(code - low_code) <= np.uint64(high_code - low_code):
            value = bins[code].low if bins[code].low == bins[code].high else value_at(raw, own[k], j)
            if code <= cut:
                low_code, low = code, max(low, value)
            else:
                high_code, high = code, min(high, value)
            if low == bins[cut].high and high == bins[cut + 1].low:
                break
    return midpoint(low, high) if high < np.inf or bins[high_code].high == np.inf else np.inf


@inline
def _write_sides(table: Bins, node: Record, work: Record, bits: Array, sides: Array) -> None:
    """For each bin code: 1 for left, 0 for right."""
    column = table.columns[node.column]
    for code in range(column.bins):
        if column.categorical:
            sides[code] = in_set(bits, np.int64(table.bins[column.first + code].low))
        else:
            sides[code] = code <= work.cut
    sides[column.bins] = node.missing_left
    if work.inside:
        sides[work.cut] = COMPARE


@inline
def _list_lighter_side(table: Bins, codes: Array, sides: Array, j: int, given: int, out: Array) -> tuple[int, int]:
    """List rows that include the whole of the side with fewer rows. Return that side and the list's length."""
    column, balance = table.columns[j], 0
    for code in range(column.bins + (column.missing > 0)):
        if sides[code] != COMPARE:
            balance += table.bins[column.first + code].rows * (2 * np.int64(sides[code]) - 1)
    side, low, high = given if given >= 0 else 1 if balance < 0 else 0, column.bins, -1
    for code in range(column.bins):
        if sides[code] != 1 - side:
            low, high = min(low, code), code
    also = column.bins if sides[column.bins] == side or high < 0 else low
    return side, select_rows(codes, table.n_rows, low, max(high, 0), also, out)


@inline
def _subtract(spec: Record, tree: Growing, parent: int, small: int, large: int) -> bool:
    """Find the larger child's sums by subtraction. Return whether they can be trusted."""
    whole, part, rest, node = tree.sums[parent], tree.sums[small], tree.sums[large], tree.nodes[large]
    node.weight, node.rows, trusted = 0.0, tree.nodes[parent].rows - tree.nodes[small].rows, True
    for c in range(spec.width):
        rest[c] = whole[c] - part[c]
        if c < (1 if spec.form == TARGETS else spec.channels):
            node.weight += rest[c]
            trusted &= rest[c] >= _CANCELLED * whole[c]
    if spec.form != TARGETS:
        return trusted
    both, other, own = tree.work[parent], tree.work[small], tree.work[large]
    apart = other.mean - both.mean
    shift = -apart * part[0] / rest[0]
    own.mean, own.reach = both.mean + shift, both.reach + abs(shift)
    own.variance = (whole[0] * both.variance - part[0] * (other.variance + apart * apart)) / rest[0] - shift * shift
    own.spread = both.spread
    return trusted and rest[0] * own.variance >= _CANCELLED * both.spread


@inline
def _has_missing(codes: Array, own: Array, missing_code: int) -> bool:
    for k in range(len(own)):  # noqa: SIM110 (Numba compiles no generators)
        if codes[own[k]] == missing_code:
            return True
    return False


@inline
def _share_rows(worker: Worker, codes: Array, index: int, partial: bool, shared: bool) -> int:
    """Give the children their rows, or with `partial` only the smaller one. Return it, or -1 if it has none."""
    table, tree = worker.table, worker.tree
    node, work = tree.nodes[index], tree.work[index]
    left, right, own = tree.work[node.left], tree.work[node.left + 1], worker.rows.order[work.start : work.stop]
    shard = tree.spec[0].shard
    side, count = work.light if shard else -1, len(own)
    if partial:
        side, count = _list_lighter_side(table, codes, worker.space.sides, node.column, side, own)
    if partial and not (work.inside or table.columns[node.column].categorical):
        n_left = count * side  # the list is that side exactly
    else:
        n_left = divide(worker, index, count, partial or work.listed, shared)
    left.start, left.stop = work.start, work.start + n_left
    right.start, right.stop = left.stop, work.start + count
    left_is_small = side == 1 if side >= 0 else 2 * n_left <= count
    left.listed, right.listed = left_is_small or not partial, not (left_is_small and partial)
    size = n_left if left_is_small else count - n_left
    return node.left + (not left_is_small) if shard or 0 < size < len(own) else -1


@inline
def _sum_children(worker: Worker, index: int, small: int, shared: bool) -> bool:
    """Sum both children. Return false if that takes the larger one's rows and they are not listed."""
    tree = worker.tree
    spec, work, large = tree.spec[0], tree.work[index], 2 * tree.nodes[index].left + 1 - small
    node, own = tree.nodes[large], tree.work[large]
    pick(worker, small, shared)
    trusted = _subtract(spec, tree, index, small, large)
    derivable = work.slot >= 0 and spec.subtract
    if not trusted or (own.depth < spec.max_depth and not (derivable and node.weight >= STALE * work.reference)):
        if not own.listed:
            return False
        pick(worker, large, shared)
    own.derived = derivable and node.weight >= STALE * work.reference
    own.reference, own.label = work.reference if own.derived else node.weight, work.label
    return True


@inline
def _is_large(spec: Record, work: Record) -> bool:
    return work.stop - work.start >= spec.shared_rows and not spec.shard


@inner
def rows_to_split(tree: Growing, queues: Queues, large: bool) -> int:
    """In the chosen nodes that are large, or in the others."""
    rows = 0
    for k in range(tree.spec[0].n_chosen):
        work = tree.work[queues.chosen[k]]
        rows += (work.stop - work.start) * (_is_large(tree.spec[0], work) == large)
    return rows


@inline
def _split(worker: Worker, index: int, shared: bool) -> None:
    table, tree = worker.table, worker.tree
    spec, node, work = tree.spec[0], tree.nodes[index], tree.work[index]
    column, own, everyone = table.columns[node.column], worker.rows.order[work.start : work.stop], not work.listed
    codes = table.codes[node.column] if len(table.codes) else worker.space.codes
    if not len(table.codes):
        _write_codes(table, node.column, own[:0] if everyone else own, codes)
    if spec.exact and not (everyone or work.inside or column.categorical):
        node.threshold = _halfway(table, worker.raw, codes, own, node.column, work.cut)
    _write_sides(table, node, work, tree.sets[index], worker.space.sides)
    partial = everyone and spec.max_depth == 1
    while True:
        small = _share_rows(worker, codes, index, partial, shared)
        if small < 0 or _sum_children(worker, index, small, shared):
            break
        partial = False
    if small < 0:  # rounding noise passed for a row
        node.column = -1
        return
    if len(worker.rows.label) and tree.work[small].depth < spec.max_depth:
        tree.work[small].label = tree.work[node.left].stop  # no other split ends here
        write_label(worker, small, shared)
    if not (column.categorical or (column.missing and (everyone or _has_missing(codes, own, column.bins)))):
        node.missing_left = tree.nodes[node.left].weight > (0.5 + 1e-9) * node.weight


@kernel
def route(worker: Worker, task: int) -> None:
    """Sum a node; or split the large chosen nodes with all workers' help; or this worker's share of the others."""
    tree, spec = worker.tree, worker.tree.spec[0]
    if task >= 0:
        pick(worker, task, _is_large(spec, tree.work[task]))
        return
    large, total, passed = task == SPLIT_LARGE, rows_to_split(tree, worker.queues, False), 0
    for turn in range(spec.n_chosen):
        index = worker.queues.chosen[turn]
        if _is_large(spec, tree.work[index]) != large:
            continue
        before, passed = passed, passed + tree.work[index].stop - tree.work[index].start
        if large or (before + passed) * worker.count // (2 * total + 1) == worker.number:  # like numbers of rows each
            _split(worker, index, large)
