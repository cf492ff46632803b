"""Making splits: sending a node's rows to its children, and summing the children.

`WeightedRows.order` keeps each node's rows together. A split is a stable partition of its node's stretch of that array,
so every node's rows stay in ascending order. The smaller child's rows are then picked: summed, and packed with their
values ready for its histogram. The larger child is usually not read again, because

    larger child's sums = parent's sums - smaller child's sums

Subtraction leaves the parent's rounding error in the result, and boosting's weights can differ by many orders of
magnitude. So a child that has under a thousandth of what it was taken from is summed from its rows after all.

A stump on all rows does less still. It lists only its smaller side, by comparing 64 bin codes at a time.

Workers divide the small nodes among them, and share each pass over a large one. Rows keep their order and are summed in
fixed blocks, so who does which part changes no bit of the result.
"""

import numpy as np

from stumpwise.data.matrix import RawMatrix
from stumpwise.runtime.intrinsics import call_stage, prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.thread_pool import FAILED, run_stages
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.feature_values import midpoint, select_rows, value_at
from stumpwise.tree.structs import (
    ROW,
    TARGETS,
    Bins,
    GrowingTree,
    PickedRows,
    Queues,
    WeightedRows,
    Worker,
    in_set,
)

SPLIT, SPLIT_LARGE = -1, -2  # tasks of `route`; any other is the number of a node to sum
DIVIDE, DIVIDE_ALL, PLACE, PICK, LABEL = range(5)  # the passes of `do_part`
COMPARE = 2  # the side of a bin that the threshold lies inside; the others are 1 for left and 0 for right
TARGET_SUMS = 7  # the numbers that `_pick_targets` finds for a block of rows

_CANCELLED = 1e-3  # a sum found by subtraction is not trusted below this share of what it was taken from
STALE = 1e-3  # nor is a histogram, below this share of the weight of the last ancestor that was summed from its rows
_AHEAD = 128  # rows to prefetch ahead, which is enough to hide a trip to memory


@kernel
def route(worker: Worker, task: int) -> None:
    """Make the chosen splits, or sum one node.

    With SPLIT, each worker splits its share of the small nodes. With SPLIT_LARGE, the first worker splits the large
    ones in turn, and the others help with each pass.
    """
    tree, spec = worker.tree, worker.tree.spec[0]
    if task >= 0:
        _pick(worker, task, _is_large(spec, tree.work[task]))
        return
    large, total, passed = task == SPLIT_LARGE, rows_to_split(tree, worker.queues, False), 0
    for turn in range(spec.n_chosen):
        index = worker.queues.chosen[turn]
        if _is_large(spec, tree.work[index]) != large:
            continue
        before, passed = passed, passed + tree.work[index].stop - tree.work[index].start
        # Lay the small nodes' rows end to end, and give each worker an equal part. A node goes where its middle falls.
        if large or (before + passed) * worker.count // (2 * total + 1) == worker.number:
            _split(worker, index, large)


@inner
def rows_to_split(tree: GrowingTree, queues: Queues, large: bool) -> int:
    """The number of rows in the chosen nodes that are large, or in the others."""
    rows = 0
    for k in range(tree.spec[0].n_chosen):
        work = tree.work[queues.chosen[k]]
        if _is_large(tree.spec[0], work) == large:
            rows += work.stop - work.start
    return rows


@inline
def _is_large(spec: Record, work: Record) -> bool:
    return work.stop - work.start >= spec.shared_rows and not spec.shard


@inline
def _split(worker: Worker, index: int, shared: bool) -> None:
    """Make one node's split: fix its threshold, give its children their rows and sums, and place missing values."""
    table, tree = worker.table, worker.tree
    spec, node, work = tree.spec[0], tree.nodes[index], tree.work[index]
    column, own, all_rows = table.columns[node.column], worker.rows.order[work.start : work.stop], not work.listed
    codes = table.codes[node.column] if len(table.codes) else worker.space.codes
    if not len(table.codes):
        _write_codes(table, node.column, own[:0] if all_rows else own, codes)
    if spec.exact and not (all_rows or work.inside or column.categorical):
        node.threshold = _node_threshold(table, worker.raw, codes, own, node.column, work.cut)
    _write_sides(table, node, work, tree.sets[index], worker.space.sides)
    # A stump first tries to do without its larger side's rows, and lists them only if subtraction fails.
    partial = all_rows and spec.max_depth == 1
    while True:
        small = _assign_rows(worker, codes, index, partial, shared)
        if small < 0 or _sum_children(worker, index, small, shared):
            break
        partial = False
    if small < 0:  # one side's weight was only rounding noise, so the node stays a leaf
        node.column = -1
        return
    if len(worker.rows.label) and tree.work[small].depth < spec.max_depth:
        # The larger child keeps its parent's label. The place where the two meet is unique, so it is the new label.
        tree.work[small].label = tree.work[node.left].stop
        _run_pass(worker, LABEL, small, shared)
    # If the node saw no missing values, those of new rows go to its heavier child.
    if not (column.categorical or (column.missing and (all_rows or _has_missing(codes, own, column.bins)))):
        node.missing_left = tree.nodes[node.left].weight > (0.5 + 1e-9) * node.weight


@inline
def _write_codes(table: Bins, j: int, own: Array, spare: Array) -> None:
    """Write a sparse column's bin codes to `spare`, at least for the rows `own`, or for all rows if that is empty."""
    first, common = table.columns[j].first, table.columns[j].common
    for k in range(len(own) if len(own) else table.n_rows):
        spare[own[k] if len(own) else k] = common
    for cell in range(first, table.columns[j + 1].first):
        if cell != first + common:
            for k in range(table.member_start[cell], table.member_start[cell] + table.bins[cell].rows):
                spare[table.members[k] & ROW] = cell - first


@inline
def _node_threshold(table: Bins, raw: RawMatrix, codes: Array, own: Array, j: int, cut: int) -> float:
    """The threshold halfway between the node's own nearest values on the two sides of a bin's edge.

    The edge lies between values of the whole table, which this node may not have. An exact split is placed as
    scikit-learn places it, among the node's own. It is infinite if only missing values go right.
    """
    bins = table.bins[table.columns[j].first :]
    low_code, high_code, low, high = np.int64(0), table.columns[j].bins - 1, -np.inf, np.inf
    if cut == high_code:
        return np.inf
    for k in range(len(own)):
        code = np.int64(codes[own[k]])
        # Only the nearest bins so far can improve on them. One unsigned comparison tests low_code <= code <= high_code.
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
    """Write the side of each bin code: 1 for left, 0 for right, or COMPARE if it depends on the row's value."""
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
def _assign_rows(worker: Worker, codes: Array, index: int, partial: bool, shared: bool) -> int:
    """Give the children their rows, or with `partial` only the smaller one.

    Returns the smaller child, or -1 if a side has no rows. In a shard, which child counts as the smaller is decided for
    the whole table, and a side may be empty.
    """
    table, tree = worker.table, worker.tree
    node, work = tree.nodes[index], tree.work[index]
    left, right, own = tree.work[node.left], tree.work[node.left + 1], worker.rows.order[work.start : work.stop]
    shard = tree.spec[0].shard
    side, count = work.light if shard else -1, len(own)
    if partial:
        side, count = _list_smaller_side(table, codes, worker.space.sides, node.column, side, own)
    if partial and not (work.inside or table.columns[node.column].categorical):
        n_left = count if side == 1 else 0  # the list is exactly that side
    else:
        n_left = _divide(worker, index, count, partial or work.listed, shared)
    left.start, left.stop = work.start, work.start + n_left
    right.start, right.stop = left.stop, work.start + count
    left_is_small = side == 1 if side >= 0 else 2 * n_left <= count
    left.listed, right.listed = left_is_small or not partial, not (left_is_small and partial)
    size = n_left if left_is_small else count - n_left
    if not (shard or 0 < size < len(own)):
        return -1
    return node.left if left_is_small else node.left + 1


@inline
def _list_smaller_side(table: Bins, codes: Array, sides: Array, j: int, side: int, out: Array) -> tuple[int, int]:
    """List the table's rows on one side of a split: the given one, or if that is -1, the one with fewer rows.

    It selects a range of codes, so the list has rows of the other side too if the split is on categories or inside a
    bin. Returns the side and the list's length.
    """
    column, balance = table.columns[j], 0  # the rows on the left, less those on the right
    for code in range(column.bins + (column.missing > 0)):
        if sides[code] != COMPARE:
            balance += table.bins[column.first + code].rows * (2 * np.int64(sides[code]) - 1)
    if side < 0:
        side = 1 if balance < 0 else 0
    low, high = column.bins, -1
    for code in range(column.bins):
        if sides[code] != 1 - side:
            low, high = min(low, code), code
    also = column.bins if sides[column.bins] == side or high < 0 else low  # the code of missing values, if wanted
    return side, select_rows(codes, table.n_rows, low, max(high, 0), also, out)


@inline
def _sum_children(worker: Worker, index: int, small: int, shared: bool) -> bool:
    """Sum both children. Return False if that takes the larger one's rows, and they are not listed."""
    tree = worker.tree
    spec, work, large = tree.spec[0], tree.work[index], 2 * tree.nodes[index].left + 1 - small
    node, own = tree.nodes[large], tree.work[large]
    _pick(worker, small, shared)
    trusted = _subtract(spec, tree, index, small, large)
    derivable = work.slot >= 0 and spec.subtract
    # The larger child's rows are needed if its sums are in doubt, or if it needs a histogram that cannot be derived.
    if not trusted or (own.depth < spec.max_depth and not (derivable and node.weight >= STALE * work.reference)):
        if not own.listed:
            return False
        _pick(worker, large, shared)
    own.derived = derivable and node.weight >= STALE * work.reference
    own.reference, own.label = work.reference if own.derived else node.weight, work.label
    return True


@inline
def _subtract(spec: Record, tree: GrowingTree, parent: int, small: int, large: int) -> bool:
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
    # The parent's squared error is the children's own, plus each one's weight times its mean's squared distance from
    # the parent's. Solve that for the larger child.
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


# Passes over one node's rows, which all workers share if the node is large


@inline
def _divide(worker: Worker, index: int, count: int, listed: bool, shared: bool) -> int:
    """Move those of a node's first `count` rows that go left to the front, keeping their order. Return how many.

    Each worker first divides its own part of the rows. Once all the counts are known, it copies them into place.
    """
    tree = worker.tree
    tree.work[tree.nodes[index].left + 1].stop = tree.work[index].start + count  # which tells `do_part` the count
    _run_pass(worker, DIVIDE if listed else DIVIDE_ALL, index, shared)
    _run_pass(worker, PLACE, index, shared)
    return _count_left(worker.team.partial[worker.number], worker.count if shared else 1)


@inner
def _pick(worker: Worker, index: int, shared: bool) -> None:
    """Sum a node's rows, and pack them ready for its histogram."""
    tree, partial = worker.tree, worker.team.partial[worker.number]
    spec, node, work, sums, total = tree.spec[0], tree.nodes[index], tree.work[index], tree.sums[index], partial[0]
    for c in range(len(total)):
        total[c] = 0.0  # for a node without rows
    _run_pass(worker, PICK, index, shared and work.stop - work.start > 4 * spec.block_rows)
    # `total` is the first block's sums. Add the others to it in order.
    for block in range(1, -((work.start - work.stop) // spec.block_rows)):
        for c in range(5 if spec.form == TARGETS else spec.channels + 1):
            total[c] += partial[block, c]
        if spec.form == TARGETS:
            total[5], total[6] = min(total[5], partial[block, 5]), max(total[6], partial[block, 6])
    node.rows = total[0]
    if spec.form == TARGETS:
        _record_moments(total, _origin(worker.rows, work), node, work, sums)
    else:
        node.weight, sums[spec.width - 1] = 0.0, node.rows
        for c in range(spec.channels):
            sums[c] = total[c + 1]
            node.weight += sums[c]
    work.reference = node.weight


@inline
def _record_moments(total: Array, origin: float, node: Record, work: Record, sums: Array) -> None:
    """Turn the sums that `_pick_targets` made about `origin` into the node's mean, variance and reach."""
    count, weight, first, second, size, low, high = total[0], total[1], total[2], total[3], total[4], total[5], total[6]
    shift = first / weight if count else 0.0
    work.mean, work.variance = origin + shift, max(second / weight - shift * shift, 0.0) if count else 0.0
    work.reach, node.weight = max(high - work.mean, work.mean - low), weight
    sums[0], sums[1], work.spread = weight, weight * work.mean, second
    if len(sums) > 2:
        sums[2], sums[3] = size, count


@inner
def _run_pass(worker: Worker, kind: int, index: int, shared: bool) -> None:
    """Run `do_part` over one node's rows, on every worker if `shared`, and otherwise on this one.

    A stage takes one integer, so the node, the pass and `shared` are packed into one. Only the first worker, outside
    any stage, may share a pass.
    """
    team, task = worker.team, index << 4 | kind << 1 | shared
    if shared:
        team.program[0, 1] = task
        run_stages(team.task_queue, team.workers, team.program, not worker.tree.spec[0].alone)
    elif call_stage(team.program[0, 0], team.workers[worker.number], task):
        team.task_queue[FAILED] = 1


@kernel
def do_part(worker: Worker, task: int) -> None:
    """Do this worker's part of a pass. `task` is as `_run_pass` packs it."""
    tree, rows, team = worker.tree, worker.rows, worker.team
    index, kind, shared = task >> 4, task >> 1 & 7, task & 1
    part, parts = (worker.number, worker.count) if shared else (0, 1)
    node, work, partial = tree.nodes[index], tree.work[index], team.partial[0 if shared else worker.number]
    if kind == PICK:
        _pick_blocks(worker, work, part, parts, partial)
        return
    count = work.stop - work.start if kind == LABEL else tree.work[node.left + 1].stop - work.start
    start, stop = work.start + count * part // parts, work.start + count * (part + 1) // parts
    if kind == LABEL:
        own, label = rows.order[start:stop], work.label
        for k in range(len(own)):
            rows.label[own[k]] = label
    elif kind == PLACE:
        # This part's left rows follow those of earlier parts. Its right rows follow all left rows and earlier parts'
        # right.
        before = _count_left(partial, part)
        lefts, rights = rows.order[work.start + before :], rows.order[start - before + _count_left(partial, parts) :]
        _place_part(worker.picked.rows[start:stop], np.int64(partial[part, 0]), lefts, rights)
    else:
        space = team.space if shared else worker.space
        codes = worker.table.codes[node.column] if len(worker.table.codes) else space.codes
        if kind == DIVIDE:  # two calls, so that each is compiled with `listed` as a constant
            partial[part, 0] = _divide_part(worker, codes, space.sides, node, start, stop, True)
        else:
            partial[part, 0] = _divide_part(worker, codes, space.sides, node, start, stop, False)


@inline
def _divide_part(worker: Worker, codes: Array, sides: Array, node: Record, start: int, stop: int, listed: bool) -> int:
    """Write the rows that go left to picked.rows[start:], and the others backwards from `stop`. Count the first."""
    own, out, j, threshold = worker.rows.order[start:stop], worker.picked.rows[start:stop], node.column, node.threshold
    n_left, last = np.uint64(0), np.uint64(len(own) - 1)
    for k in range(len(own)):
        row = own[k] if listed else np.uint32(start + k)
        side = np.uint64(sides[codes[row]])
        if side == COMPARE:
            side = np.uint64(value_at(worker.raw, row, j) <= threshold)
        # Write the row to the next free place at both ends, and keep only one. A branch here would be mispredicted.
        out[n_left] = out[last + n_left] = row
        n_left, last = n_left + side, last - np.uint64(1)
    return np.int64(n_left)  # type: ignore[return-value]


@inline
def _place_part(divided: Array, n_left: int, lefts: Array, rights: Array) -> None:
    """Copy out the rows that `_divide_part` wrote, turning the right side back into ascending order."""
    for k in range(n_left):
        lefts[k] = divided[k]
    for k in range(len(divided) - n_left):
        rights[k] = divided[np.uint64(len(divided) - 1 - k)]


@inline
def _count_left(partial: Array, parts: int) -> int:
    """The rows that go left in the first `parts` parts."""
    count = 0
    for part in range(parts):
        count += int(partial[part, 0])
    return count


@inline
def _pick_blocks(worker: Worker, work: Record, part: int, parts: int, partial: Array) -> None:
    """Pick one part of a node's blocks of rows, and write each block's sums to its row of `partial`."""
    rows, picked, spec = worker.rows, worker.picked, worker.tree.spec[0]
    count = -((work.start - work.stop) // spec.block_rows)  # rounded up
    for block in range(count * part // parts, count * (part + 1) // parts):
        start = work.start + block * spec.block_rows
        own, listed = picked.rows[start : min(work.stop, start + spec.block_rows)], rows.order[start:]
        for k in range(len(own)):
            own[k] = listed[k] if work.listed else start + k
        if spec.form == TARGETS:
            _pick_targets(rows, picked, own, start, _origin(rows, work), partial[block])
        else:
            _pick_weights(rows, picked, spec, own, start, partial[block])


@inline
def _pick_weights(rows: WeightedRows, picked: PickedRows, spec: Record, own: Array, at: int, out: Array) -> None:
    """Pack the true weights of the rows `own` from place `at` on. `out` gets their count, then each channel's sum."""
    values, channel, weights, sums = picked.values[at:], picked.channel[at:], rows.weights.reshape(-1), out[1:]
    for c in range(spec.channels):
        sums[c] = 0.0
    if len(rows.channel) and spec.channels == 2:
        # Two classes are summed in registers, with no branch. Through memory, each addition would wait for the last.
        negative = positive = 0.0
        flat = values.reshape(-1)
        for k in range(len(own)):
            later = own[np.uint64(min(k + _AHEAD, len(own) - 1))]
            prefetch(weights, later)
            prefetch(rows.channel, later)
            label = rows.channel[own[k]]
            weight = weights[own[k]] * rows.scale[label]
            flat[k], channel[k] = weight, label
            share = weight * np.float64(label)
            negative, positive = negative + (weight - share), positive + share
        sums[0], sums[1] = negative, positive
    elif len(rows.channel):
        for k in range(len(own)):
            label = rows.channel[own[k]]
            values[k, 0], channel[k] = weights[own[k]] * rows.scale[label], label
            sums[label] += values[k, 0]
    else:
        for k in range(len(own)):
            for c in range(spec.channels):
                values[k, c] = rows.weights[own[k], c] * rows.scale[c]
                sums[c] += values[k, c]
    out[0] = 0.0 if len(rows.draws) else len(own)
    if len(rows.draws):
        for k in range(len(own)):
            out[0] += rows.draws[own[k]]
            if spec.min_leaf > 1:
                picked.draws[at + k] = rows.draws[own[k]]


@inline
def _pick_targets(rows: WeightedRows, picked: PickedRows, own: Array, at: int, origin: float, out: Array) -> None:
    """Pack w and w y of the rows `own` from place `at` on; for drawn rows and wide cells, also w |y| and the count.

    `out` gets the count of rows; the sums of w, w d, w d² and w |y|; and the least and greatest y. Here d is y less
    `origin`, which is one of the node's targets, so that a small variance stays accurate.
    """
    weights, targets = rows.weights.reshape(-1), rows.targets
    stride = np.uint64(picked.values.shape[1] if len(rows.draws) else 2)
    values = picked.values.reshape(-1)[np.uint64(at) * stride :]
    low = high = origin
    weight = first = second = size = 0.0
    count = 0.0 if len(rows.draws) else len(own)
    for k in range(len(own)):
        later = own[np.uint64(min(k + _AHEAD, len(own) - 1))]
        prefetch(weights, later)
        prefetch(targets, later)
        w, y = weights[own[k]], targets[own[k]]
        place, size = np.uint64(k) * stride, size + abs(w * y)
        values[place], values[place + np.uint64(1)] = w, w * y
        weight, low, high = weight + w, y if y < low else low, y if y > high else high
        first, second = first + w * (y - origin), second + w * (y - origin) ** 2
    if len(rows.draws):
        for k in range(len(own)):
            count += rows.draws[own[k]]
            if stride > 2:
                values[4 * k + 2], values[4 * k + 3] = abs(values[4 * k + 1]), rows.draws[own[k]]
    out[0], out[1], out[2], out[3], out[4], out[5], out[6] = count, weight, first, second, size, low, high


@inline
def _origin(rows: WeightedRows, work: Record) -> float:
    """The target of a node's first row."""
    if work.stop <= work.start:
        return 0.0
    return rows.targets[rows.order[work.start] if work.listed else 0]
