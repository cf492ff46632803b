"""Making splits: sending a node's rows to its children and summing them."""

import numpy as np

from stumpwise.data.matrix import Raw
from stumpwise.runtime.intrinsics import call_stage, prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.thread_pool import FAILED, run_stages
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.structs import (
    ROW,
    TARGETS,
    Bins,
    Growing,
    Picked,
    Queues,
    Rows,
    Worker,
    in_set,
    midpoint,
    select_rows,
    value_at,
)

# MERGED tree.passes: Passes over one node's rows. A large node's are shared among the workers, and a small one's are
# made by one.
#
# Rows keep their order and are summed in fixed blocks, so it does not matter to any bit who does which part.


DIVIDE, DIVIDE_ALL, PLACE, PICK, LABEL = range(5)
COMPARE = 2  # a bin's side, where the threshold lies inside it
TARGET_SUMS = 7  # that a block of targets has
_AHEAD = 128  # rows; enough to hide a trip to memory


@inline
def _pick_targets(rows: Rows, picked: Picked, own: Array, at: int, origin: float, out: Array) -> None:
    """Sums are about `origin`, one of the targets, which keeps a small variance accurate."""
    values, weights, targets = picked.values[at:], rows.weights.reshape(-1), rows.targets
    low = high = origin
    weight = first = second = size = 0.0
    count = 0.0 if len(rows.copies) else len(own)
    for k in range(len(own)):
        later = own[np.uint64(min(k + _AHEAD, len(own) - 1))]
        prefetch(weights, later)
        prefetch(targets, later)
        w, y = weights[own[k]], targets[own[k]]
        values[k, 0], values[k, 1] = w, w * y
        if values.shape[1] > 2:
            values[k, 2], values[k, 3], size = w * abs(y), 1.0, size + w * abs(y)
        weight, low, high = weight + w, y if y < low else low, y if y > high else high
        first, second = first + w * (y - origin), second + w * (y - origin) ** 2
    for k in range(len(own) if len(rows.copies) else 0):
        count += rows.copies[own[k]]
        if values.shape[1] > 2:
            values[k, 3] = rows.copies[own[k]]
    out[0], out[1], out[2], out[3], out[4], out[5], out[6] = count, weight, first, second, size, low, high


@inline
def _pick_weights(rows: Rows, picked: Picked, spec: Record, own: Array, at: int, out: Array) -> None:
    values, channel, weights, sums = picked.values[at:], picked.channel[at:], rows.weights.reshape(-1), out[1:]
    for c in range(spec.channels):
        sums[c] = 0.0
    if len(rows.channel) and spec.channels == 2:
        negative = positive = 0.0  # in registers: through memory, each addition would wait for the last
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
    out[0] = 0.0 if len(rows.copies) else len(own)
    if len(rows.copies):
        for k in range(len(own)):
            out[0] += rows.copies[own[k]]
            if spec.min_leaf > 1:
                picked.copies[at + k] = rows.copies[own[k]]


@inline
def _origin(rows: Rows, work: Record) -> float:
    return rows.targets[rows.order[work.start] if work.listed else 0] if work.stop > work.start else 0.0


@inline
def _pick_blocks(worker: Worker, work: Record, part: int, parts: int, partial: Array) -> None:
    rows, picked, spec = worker.rows, worker.picked, worker.tree.spec[0]
    count = -((work.start - work.stop) // spec.block_rows)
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
def _divide(worker: Worker, codes: Array, sides: Array, node: Record, start: int, stop: int, listed: bool) -> int:
    """Write the rows that go left to picked.rows[start:], and the others backwards from `stop`. Count the first."""
    own, out, j, threshold = worker.rows.order[start:stop], worker.picked.rows[start:stop], node.column, node.threshold
    n_left, last = np.uint64(0), np.uint64(len(own) - 1)
    for k in range(len(own)):
        row = own[k] if listed else np.uint32(start + k)
        side = np.uint64(sides[codes[row]])
        if side == COMPARE:
            side = np.uint64(value_at(worker.raw, row, j) <= threshold)
        out[n_left] = out[last + n_left] = row
        n_left, last = n_left + side, last - np.uint64(1)
    return np.int64(n_left)  # type: ignore[return-value]


@inline
def _place(divided: Array, n_left: int, lefts: Array, rights: Array) -> None:
    for k in range(n_left):
        lefts[k] = divided[k]
    for k in range(len(divided) - n_left):
        rights[k] = divided[np.uint64(len(divided) - 1 - k)]


@inline
def _count_left(partial: Array, parts: int) -> int:
    count = 0
    for part in range(parts):
        count += int(partial[part, 0])
    return count


@kernel
def do_part(worker: Worker, task: int) -> None:
    """This worker's part of a pass. `task` is as `_run` packs it."""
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
        before = _count_left(partial, part)
        lefts, rights = rows.order[work.start + before :], rows.order[start - before + _count_left(partial, parts) :]
        _place(worker.picked.rows[start:stop], np.int64(partial[part, 0]), lefts, rights)
    else:
        space = team.space if shared else worker.space
        codes = worker.table.codes[node.column] if len(worker.table.codes) else space.codes
        if kind == DIVIDE:  # twice, so that the compiler knows which
            partial[part, 0] = _divide(worker, codes, space.sides, node, start, stop, True)
        else:
            partial[part, 0] = _divide(worker, codes, space.sides, node, start, stop, False)


@inner
def _run(worker: Worker, kind: int, index: int, shared: bool) -> None:
    """Only the first worker, outside any stage, may share a pass."""
    team, task = worker.team, index << 4 | kind << 1 | shared
    if shared:
        team.program[0, 1] = task
        run_stages(team.task_queue, team.workers, team.program, True)
    elif call_stage(team.program[0, 0], team.workers[worker.number], task):
        team.task_queue[FAILED] = 1


@inline
def divide(worker: Worker, index: int, count: int, listed: bool, shared: bool) -> int:
    """Move those of a node's first `count` rows that go left to the front. Return how many they are."""
    tree = worker.tree
    tree.work[tree.nodes[index].left + 1].stop = tree.work[index].start + count
    _run(worker, DIVIDE if listed else DIVIDE_ALL, index, shared)
    _run(worker, PLACE, index, shared)
    return _count_left(worker.team.partial[worker.number], worker.count if shared else 1)


@inline
def write_label(worker: Worker, index: int, shared: bool) -> None:
    _run(worker, LABEL, index, shared)


@inline
def _describe_targets(total: Array, origin: float, node: Record, work: Record, sums: Array) -> None:
    count, weight, first, second, size, low, high = total[0], total[1], total[2], total[3], total[4], total[5], total[6]
    shift = first / weight if count else 0.0
    work.mean, work.variance = origin + shift, max(second / weight - shift * shift, 0.0) if count else 0.0
    work.reach, node.weight = max(high - work.mean, work.mean - low), weight
    sums[0], sums[1], work.spread = weight, weight * work.mean, second
    if len(sums) > 2:
        sums[2], sums[3] = size, count


@inner
def pick(worker: Worker, index: int, shared: bool) -> None:
    """Sum a node's rows, and pack them ready for its histogram."""
    tree, partial = worker.tree, worker.team.partial[worker.number]
    spec, node, work, sums, total = tree.spec[0], tree.nodes[index], tree.work[index], tree.sums[index], partial[0]
    for c in range(len(total)):
        total[c] = 0.0  # for a node without rows
    _run(worker, PICK, index, shared and work.stop - work.start > 4 * spec.block_rows)
    for block in range(1, -((work.start - work.stop) // spec.block_rows)):
        for c in range(5 if spec.form == TARGETS else spec.channels + 1):
            total[c] += partial[block, c]
        if spec.form == TARGETS:
            total[5], total[6] = min(total[5], partial[block, 5]), max(total[6], partial[block, 6])
    node.rows = total[0]
    if spec.form == TARGETS:
        _describe_targets(total, _origin(worker.rows, work), node, work, sums)
    else:
        node.weight, sums[spec.width - 1] = 0.0, node.rows
        for c in range(spec.channels):
            sums[c] = total[c + 1]
            node.weight += sums[c]
    work.reference = node.weight


# MERGED tree.partition: Making splits: sending a node's rows to its children and summing them.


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
