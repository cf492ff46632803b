"""Making splits: sending a node's rows to its children and summing them."""

import numpy as np

from stumpwise.core.matrix import Raw
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.layout import ROW, TARGETS, Bins, Growing, Picked, Queues, Rows, Worker
from stumpwise.tree.values import in_set, midpoint, select_rows, value_at

SPLIT = -1  # as a task; any other is the number of a node to sum
_COMPARE = 2  # a bin's side, where the threshold lies inside it
_CANCELLED = 1e-3  # a sum found by subtraction is not trusted below this share of what it was taken from
STALE = 1e-3  # nor is a histogram below this share of its reference weight


@inline
def _pick_targets(rows: Rows, picked: Picked, node: Record, work: Record, sums: Array) -> None:
    own, values, targets = rows.order[work.start : work.stop], picked.values[work.start :], rows.targets
    # Sums about one of the targets keep a small variance accurate.
    origin = low = high = targets[own[0]] if len(own) else 0.0
    weight = first = second = size = count = 0.0
    for k in range(len(own)):
        w, y = rows.weights[own[k], 0], targets[own[k]]
        copies = rows.copies[own[k]] if len(rows.copies) else 1.0
        values[k, 0], values[k, 1] = w, w * y
        if len(sums) > 2:
            values[k, 2], values[k, 3], size = w * abs(y), copies, size + w * abs(y)
        weight, count, low, high = weight + w, count + copies, y if y < low else low, y if y > high else high
        first, second = first + w * (y - origin), second + w * (y - origin) ** 2
    shift = first / weight if len(own) else 0.0
    work.mean, work.variance = origin + shift, max(second / weight - shift * shift, 0.0) if len(own) else 0.0
    work.reach, node.weight, node.rows = max(high - work.mean, work.mean - low), weight, count
    sums[0], sums[1], work.spread = weight, weight * work.mean, second
    if len(sums) > 2:
        sums[2], sums[3] = size, count


@inline
def _pick_weights(rows: Rows, picked: Picked, spec: Record, node: Record, work: Record, sums: Array) -> None:
    own, values, channel = rows.order[work.start : work.stop], picked.values[work.start :], picked.channel[work.start :]
    for c in range(len(sums)):
        sums[c] = 0.0
    if len(rows.channel) and spec.channels == 2:
        for start in range(0, len(own), 1024):  # in blocks, or a million equal weights would round one way
            negative = positive = 0.0  # in registers: through memory, each addition would wait for the last
            for k in range(np.uint64(start), np.uint64(min(len(own), start + 1024))):
                label = rows.channel[own[k]]
                weight = rows.weights[own[k], 0] * rows.scale[label]
                values[k, 0], channel[k] = weight, label
                share = weight * np.float64(label)
                negative, positive = negative + (weight - share), positive + share
            sums[0], sums[1] = sums[0] + negative, sums[1] + positive
    elif len(rows.channel):
        for k in range(len(own)):
            label = rows.channel[own[k]]
            values[k, 0], channel[k] = rows.weights[own[k], 0] * rows.scale[label], label
            sums[label] += values[k, 0]
    else:
        for k in range(len(own)):
            for c in range(spec.channels):
                values[k, c] = rows.weights[own[k], c] * rows.scale[c]
                sums[c] += values[k, c]
    node.weight, node.rows = 0.0, 0.0 if len(rows.copies) else len(own)
    for c in range(spec.channels):
        node.weight += sums[c]
    if len(rows.copies):
        for k in range(len(own)):
            node.rows += rows.copies[own[k]]
            if spec.min_leaf > 1:
                picked.copies[work.start + k] = rows.copies[own[k]]
    if spec.min_leaf > 1:
        sums[spec.width - 1] = node.rows


@inner
def _pick(rows: Rows, picked: Picked, spec: Record, node: Record, work: Record, sums: Array) -> None:
    """Sum a node's rows, and pack them ready for its histogram."""
    own, out = rows.order[work.start : work.stop], picked.rows[work.start :]
    for k in range(len(own)):
        out[k] = own[k]
    if spec.form == TARGETS:
        _pick_targets(rows, picked, node, work, sums)
    else:
        _pick_weights(rows, picked, spec, node, work, sums)
    work.reference = node.weight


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
        sides[work.cut] = _COMPARE


@inline
def _divide(raw: Raw, codes: Array, sides: Array, node: Record, own: Array, spare: Array) -> int:
    """Move the rows that go left to the front, keeping each side in order. Return how many they are."""
    n_left, j, threshold = np.uint64(0), node.column, node.threshold
    for k in range(len(own)):
        row = own[k]
        side = np.uint64(sides[codes[row]])
        if side == _COMPARE:
            side = np.uint64(value_at(raw, row, j) <= threshold)
        own[n_left] = spare[np.uint64(k) - n_left] = row
        n_left += side
    rest = own[n_left:]
    for k in range(len(rest)):
        rest[k] = spare[k]
    return np.int64(n_left)  # type: ignore[return-value]


@inline
def _list_lighter_side(table: Bins, codes: Array, sides: Array, j: int, given: int, out: Array) -> tuple[int, int]:
    """List rows that include the whole of the side with fewer rows. Return that side and the list's length."""
    column, balance = table.columns[j], 0
    for code in range(column.bins + (column.missing > 0)):
        if sides[code] != _COMPARE:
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
def _share_rows(
    table: Bins, raw: Raw, codes: Array, sides: Array, rows: Rows, picked: Picked, tree: Growing, index: int,
    partial: bool,
) -> int:  # fmt: skip
    """Give the children their rows, or with `partial` only the smaller one. Return it, or -1 if it has none."""
    node, work = tree.nodes[index], tree.work[index]
    left, right, own = tree.work[node.left], tree.work[node.left + 1], rows.order[work.start : work.stop]
    shard = tree.spec[0].shard
    side, count = work.light if shard else -1, len(own)
    if partial:
        side, count = _list_lighter_side(table, codes, sides, node.column, side, own)
    elif not work.listed:
        for k in range(count):
            own[k] = k
    if partial and not (work.inside or table.columns[node.column].categorical):
        n_left = count * side  # the list is that side exactly
    else:
        n_left = _divide(raw, codes, sides, node, own[:count], picked.rows[work.start :])
    left.start, left.stop = work.start, work.start + n_left
    right.start, right.stop = left.stop, work.start + count
    left_is_small = side == 1 if side >= 0 else 2 * n_left <= count
    left.listed, right.listed = left_is_small or not partial, not (left_is_small and partial)
    size = n_left if left_is_small else count - n_left
    return node.left + (not left_is_small) if shard or 0 < size < len(own) else -1


@inline
def _sum_children(rows: Rows, picked: Picked, tree: Growing, index: int, small: int) -> bool:
    """Sum both children. Return false if that takes the larger one's rows and they are not listed."""
    spec, work, large = tree.spec[0], tree.work[index], 2 * tree.nodes[index].left + 1 - small
    node, own = tree.nodes[large], tree.work[large]
    _pick(rows, picked, spec, tree.nodes[small], tree.work[small], tree.sums[small])
    trusted = _subtract(spec, tree, index, small, large)
    derivable = work.slot >= 0 and spec.subtract
    if not trusted or (own.depth < spec.max_depth and not (derivable and node.weight >= STALE * work.reference)):
        if not own.listed:
            return False
        _pick(rows, picked, spec, node, own, tree.sums[large])
    own.derived = derivable and node.weight >= STALE * work.reference
    own.reference, own.label = work.reference if own.derived else node.weight, work.label
    return True


@inner
def rows_to_split(tree: Growing, queues: Queues) -> int:
    rows = 0
    for k in range(tree.spec[0].n_chosen):
        rows += tree.work[queues.chosen[k]].stop - tree.work[queues.chosen[k]].start
    return rows


@kernel
def route(worker: Worker, task: int) -> None:
    """Sum a node, or split this worker's share of the chosen nodes."""
    table, raw, rows, picked, tree = worker.table, worker.raw, worker.rows, worker.picked, worker.tree
    spec, sides, spare_codes = tree.spec[0], worker.space.sides, worker.space.codes
    if task != SPLIT:
        if not tree.work[task].listed:
            for row in range(len(rows.order)):
                rows.order[row] = row
        _pick(rows, picked, spec, tree.nodes[task], tree.work[task], tree.sums[task])
        return
    total, passed = rows_to_split(tree, worker.queues), 0
    for turn in range(spec.n_chosen):
        index = worker.queues.chosen[turn]
        node, work = tree.nodes[index], tree.work[index]
        before, passed = passed, passed + work.stop - work.start
        if (before + passed) * worker.count // (2 * total + 1) != worker.number:  # workers get like numbers of rows
            continue
        column, own, everyone = table.columns[node.column], rows.order[work.start : work.stop], not work.listed
        codes = table.codes[node.column] if len(table.codes) else spare_codes
        if not len(table.codes):
            _write_codes(table, node.column, own[:0] if everyone else own, codes)
        if spec.exact and not (everyone or work.inside or column.categorical):
            node.threshold = _halfway(table, raw, codes, own, node.column, work.cut)
        _write_sides(table, node, work, tree.sets[index], sides)
        partial = everyone and spec.max_depth == 1
        while True:
            small = _share_rows(table, raw, codes, sides, rows, picked, tree, index, partial)
            if small < 0 or _sum_children(rows, picked, tree, index, small):
                break
            partial = False
        if small < 0:  # rounding noise passed for a row
            node.column = -1
            continue
        if len(rows.label) and tree.work[small].depth < spec.max_depth:
            moved = rows.order[tree.work[small].start : tree.work[small].stop]
            label = tree.work[small].label = tree.work[node.left].stop  # no other split ends here
            for k in range(len(moved)):
                rows.label[moved[k]] = label
        if not (column.categorical or (column.missing and (everyone or _has_missing(codes, own, column.bins)))):
            node.missing_left = tree.nodes[node.left].weight > (0.5 + 1e-9) * node.weight
