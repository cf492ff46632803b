"""Finding each node's best split: at bin edges, then inside the bins that might hold a better one."""

import math

import numpy as np

from stumpwise.data.matrix import Raw
from stumpwise.data.sampling import uniform
from stumpwise.runtime.intrinsics import atomic_add, atomic_load, atomic_swap, prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.gains import REALS, TURN, any_from, best_gains, clear, evaluate, next_from, note_block, promising
from stumpwise.tree.structs import (
    CLASSES,
    LAST_OF_VALUE,
    ROW,
    TARGETS,
    TINY,
    UNLISTED,
    UNSORTED,
    Bins,
    Growing,
    Rows,
    Scratch,
    Search,
    Worker,
    midpoint,
    prefetch_value,
    select_rows,
    sort_items,
    sort_key,
    value_at,
)

# MERGED tree.exact: The exact search: looking inside the bins whose bounds show that they might hold a better split.


_AHEAD = 48  # rows; enough to hide a trip to memory
_CHUNK = 16  # rows summed together in a first, coarse look inside a bin


@inline
def _claim_unsorted(table: Bins, cell: int) -> int:
    """Where a bin's rows are listed, for this thread alone to sort; or -1 if another came first."""
    held = atomic_swap(table.member_start, cell, UNLISTED)
    if held >= 0:
        atomic_swap(table.member_start, cell, held)
    return UNSORTED - held if held <= UNSORTED else -1


@inline
def _sorted_members(table: Bins, raw: Raw, own: Array, cell: int, space: Scratch) -> tuple[int, int]:
    """Where in `table.members` a bin's rows are, in order of value.

    They are all its rows, kept for next time, or the node's `own` rows if that is cheaper.
    Two threads may sort one bin at once; both lists are the same, and either is kept.
    """
    start, size, j = atomic_load(table.member_start, cell), np.int64(table.bins[cell].rows), table.bins[cell].column
    few = len(table.codes) > 0 and 0 < len(own) < size * (1 if start >= 0 else 8) and len(own) < table.n_rows // 16
    if start >= 0 and not few:
        return start, start + size
    codes, code, found, count = table.codes[j], cell - table.columns[j].first, space.items[0], 0
    home = _claim_unsorted(table, cell) if start < UNLISTED and not few else -1
    if home >= 0:
        for k in range(size):
            found[k] = table.members[home + k]
        count = int(size)
    elif few:
        for k in range(len(own)):
            found[count] = own[k]
            count += codes[own[k]] == code
    else:
        count = select_rows(codes, table.n_rows, code, code, code, found)
    keys = space.keys[0]
    for k in range(count):
        prefetch_value(raw, found[np.uint64(min(k + _AHEAD, count - 1))], j)
        keys[k] = sort_key(value_at(raw, found[k], j))
    sort_items(space.keys, space.items, count)
    start = len(table.members) if few else home if home >= 0 else atomic_add(table.member_start, len(table.bins), count)
    kept = start + count <= len(table.members) and not few
    start = start if kept else space.spill
    out = table.members[start:]
    for k in range(count):
        out[k] = found[k] + (LAST_OF_VALUE if k + 1 == count or keys[k] != keys[k + 1] else 0)
    if kept:
        atomic_swap(table.member_start, cell, start)
    return start, start + count


@inline
def _keep_labelled(members: Array, labels: Array, label: int, out: Array) -> int:
    """Copy to out[1:] the members that carry the label. Return where they end."""
    place, latest = np.uint64(0), np.uint32(0)
    for k in range(len(members)):
        prefetch(labels, members[np.uint64(min(k + _AHEAD, len(members) - 1))] & ROW)
        member = members[k]
        own = labels[member & ROW] == label
        latest = member if own else np.uint32(latest | (member & LAST_OF_VALUE))
        place += np.uint64(own)
        out[place] = latest
    return np.int64(place) + 1  # type: ignore[return-value]


@inline
def _two_class_chunks(members: Array, rows: Rows, cells: Array) -> int:
    """What `_spread_out` does most, with the sums in registers."""
    weights, n, count = rows.weights.reshape(-1), len(members), 0
    for k in range(min(n, _AHEAD)):
        prefetch(weights, members[k] & ROW)
    for start in range(0, n, _CHUNK):
        negative = positive = 0.0
        for k in range(np.uint64(start), np.uint64(min(start + _CHUNK, n))):
            row, later = members[k] & ROW, members[np.uint64(min(int(np.int64(k)) + _AHEAD, n - 1))] & ROW
            prefetch(weights, later)
            prefetch(rows.channel, later)
            share = weights[row] * np.float64(rows.channel[row])
            negative, positive = negative + (weights[row] - share), positive + share
        count += 1
        cells[2 * count], cells[2 * count + 1] = negative * rows.scale[0], positive * rows.scale[1]
    return count


@inner
def _spread_out(members: Array, rows: Rows, spec: Record, coarse: bool, cells: Array, examples: Array) -> int:
    """After cell 0, make a cell for each distinct value among the members, or for each chunk. Return how many."""
    if coarse and spec.form == CLASSES and spec.width == 2:
        return _two_class_chunks(members, rows, cells)
    count, closed, width, n, form, channels = 0, True, spec.width, len(members), spec.form, spec.channels
    weights, stride, counted = rows.weights.reshape(-1), rows.weights.shape[1], spec.min_leaf > 1
    for k in range(n):
        row, later = members[k] & ROW, members[np.uint64(min(k + _AHEAD, n - 1))] & ROW
        prefetch(weights, later * stride)
        if closed:
            count += 1
            examples[count] = row
            for c in range(width):
                cells[np.uint64(count * width + c)] = 0.0
        cell, weight = cells[np.uint64(count * width) :], weights[np.uint64(row * stride)]
        if form == CLASSES:
            prefetch(rows.channel, later)
            cell[rows.channel[row]] += weight * rows.scale[rows.channel[row]]
        elif form == TARGETS:
            prefetch(rows.targets, later)
            target = rows.targets[row]
            cell[0], cell[1], cell[2] = cell[0] + weight, cell[1] + weight * target, cell[2] + weight * abs(target)
        else:
            for c in range(channels):
                cell[c] += rows.weights[row, c] * rows.scale[c]
        if counted:
            cell[width - 1] += rows.copies[row] if len(rows.copies) else 1.0
        closed = (k + 1) % _CHUNK == 0 if coarse else members[k] >= LAST_OF_VALUE
    return count


@inline
def run_start(table: Bins, j: int, step: int) -> int:
    """Where the run of one of column j's steps starts. A second run, if there is one, starts from the missing rows."""
    second = table.columns[j + 1].step - table.columns[j].bins - 1
    return second if table.columns[j].missing and step >= second else table.columns[j].step


@inline
def _sum_before(table: Bins, cells: Array, total: Array, summed: int, step: int, out: Array) -> None:
    """The running sums before a step. `out` holds those before the earlier step `summed`, unless that is -1."""
    start = max(summed, run_start(table, table.bins[table.steps[step]].column, step))
    steps, width = table.steps[start:step], len(total)
    for c in range(width):
        running = out[c] if start == summed else 0.0
        if total[c] != 0 or c < 2:
            own = cells[c:]
            for t in range(len(steps)):
                running += own[np.uint64(steps[t] * width)]
        out[c] = running


@inline
def _best_inside(worker: Worker, b: int, step: int, members: Array, floor: float) -> float:
    """The best gain inside a bin, whose place is noted; or -1 if none comes up to `floor`.

    The bounds of chunks of its rows are far tighter than its own, and settle most bins without a look at each value.
    """
    table, tree, space, index = worker.table, worker.tree, worker.space, worker.search.batch[b]
    spec, node, work, examples = tree.spec[0], tree.nodes[index], tree.work[index], space.items[1]
    coarse = len(members) > 3 * _CHUNK
    while True:
        count = _spread_out(members, worker.rows, spec, coarse, space.cells, examples) + coarse
        gains, bounds = space.reals[REALS, :count], space.reals[REALS + 1, : count * coarse]
        steps, flags = space.items[4, :count], space.flags[:count]
        if count > 1:
            evaluate(space.cells, steps, flags, tree.sums[index], node, work, spec, space, gains, bounds)
        peak = -1.0
        for k in range(1, count):  # the first cell ends at the bin's edge
            peak = max(peak, max(gains[k], bounds[k]) if coarse else gains[k])
        if peak < max(floor - 2 * TINY, 0.0):
            return -1.0
        if not coarse:
            break
        coarse = False
    k, j = 1, table.bins[table.steps[step]].column
    while gains[k] < peak - TINY:
        k += 1
    worker.search.places[b, step] = midpoint(
        value_at(worker.raw, examples[k], j), value_at(worker.raw, examples[k + 1], j)
    )
    return peak


@inline
def open_bins(worker: Worker) -> None:
    """Replace each bound by the true best gain inside its bin, or by -1 if the bound shows that it cannot win."""
    table, search, kept = worker.table, worker.search, worker.space.items[2]
    for b in range(worker.tree.spec[0].n_batch):
        work, floor, best = worker.tree.work[search.batch[b]], best_gains(search.peaks, b)[0], -1.0
        first, last = promising(search.peaks, b, max(floor, 0.0) - 2 * TINY, False)
        bounds = search.bounds[b, :last]
        own = worker.rows.order[work.start : work.stop if work.listed else work.start]
        cells, total, summed = search.cells[work.slot], worker.tree.sums[search.batch[b]], -1
        # Threads take turns of a few steps, since promising bins sit side by side.
        for turn in range(first + (worker.number + b) % worker.count * TURN, len(bounds), worker.count * TURN):
            if not any_from(bounds[turn : turn + TURN], max(floor, 0.0) - 2 * TINY):
                continue
            for t in range(turn, min(turn + TURN, len(bounds))):
                if bounds[np.uint64(t)] < max(floor, 0.0) - 2 * TINY:
                    continue
                start, stop = _sorted_members(table, worker.raw, own, table.steps[t], worker.space)
                members = table.members[start:stop]
                if work.listed:
                    members = kept[1 : _keep_labelled(members, worker.rows.label, work.label, kept)]
                _sum_before(table, cells, total, summed, t, worker.space.cells)
                bounds[t], summed = _best_inside(worker, b, t, members, floor), t
                best, floor = max(best, bounds[t]), max(floor, bounds[t])
        search.peaks[worker.number, b].inside = best


# MERGED tree.splitting: Finding each node's best split: at bin edges, then inside the bins that might hold a better
# one.


AT_EDGES, INSIDE = 0, 1
_PLAIN, _RAGGED, _BARRED = range(3)
_SHARE_STEPS = 1000.0
BLOCK = 512  # steps evaluated together, so that the work space stays in the fastest cache


@inline
def _kind(search: Search, columns: Array, b: int, j: int) -> int:
    """Neighbouring columns of one kind are evaluated together."""
    if len(search.allowed) and not search.allowed[b, j]:
        return _BARRED
    return _RAGGED if columns[j].ragged else _PLAIN


@inline
def _scan_edges(worker: Worker) -> None:
    """Evaluate the splits between bins in the worker's columns, for each node of the batch."""
    table, tree, search, space = worker.table, worker.tree, worker.search, worker.space
    first, last = worker.first, worker.last
    spec, columns = tree.spec[0], table.columns
    for b in range(spec.n_batch):
        index, peak, j = search.batch[b], search.peaks[worker.number, b], first
        clear(peak)
        node, work = tree.nodes[index], tree.work[index]
        while j < last:
            start, kind = columns[j].step, _kind(search, columns, b, j)
            j += 1
            while j < last and columns[j].step - start < BLOCK and _kind(search, columns, b, j) == kind:
                j += 1
            stop = columns[j].step
            gains, bounds = search.gains[b, start:stop], search.bounds[b, start:stop]
            if kind != _BARRED and stop > start:
                cells, steps, flags = search.cells[work.slot], table.steps[start:stop], table.flags[start:stop]
                wanted = bounds[: len(bounds) * (kind == _RAGGED)]
                best = evaluate(cells, steps, flags, tree.sums[index], node, work, spec, space, gains, wanted)
                note_block(peak, best, start, gains, wanted)
            else:
                for t in range(len(gains)):
                    gains[t] = -1.0
            if kind != _RAGGED:
                for t in range(len(bounds)):
                    bounds[t] = -1.0


@kernel
def scan(worker: Worker, where: int) -> None:
    if where == AT_EDGES:
        _scan_edges(worker)
    else:
        open_bins(worker)


@inner
def _column_of(columns: Array, step: int) -> int:
    low, high = 0, len(columns) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if columns[middle].step <= step:
            low = middle
        else:
            high = middle
    return low


@inline
def _pick_tied(columns: Array, tree: Growing, index: int, gains: Array, bounds: Array, tied: float, first: int) -> int:
    """The lowest tied step of a column: at the root the lowest column, as in the textbook, and below it any.

    Small nodes tie often. Were the lowest column always to win there, all trees would err alike. The hash is of the
    node's share of the weight, which changes every round, rounded so that the order of sums has no say.
    """
    picked = t = next_from(gains, bounds, tied, first)
    if tree.work[index].depth == 0:
        return picked
    share = int(np.rint(_SHARE_STEPS * math.log(tree.nodes[0].weight / max(tree.nodes[index].weight, 1e-290))))
    count = 0
    while t < len(gains):
        count += 1
        if uniform(share, tree.work[index].path, count) * count < 1:
            picked = t
        t = next_from(gains, bounds, tied, columns[_column_of(columns, t) + 1].step)
    return picked


@inner
def choose(table: Bins, tree: Growing, search: Search) -> None:
    """Give each node one of the splits that are tied for its best."""
    spec = tree.spec[0]
    for b in range(spec.n_batch):
        node, work = tree.nodes[search.batch[b]], tree.work[search.batch[b]]
        edge, inside = best_gains(search.peaks, b)
        best = max(edge, inside)
        if best < 0:
            continue
        # A bound left unopened is below every tied gain, so only true gains count as tied.
        tied = max(best - TINY, 0.0)
        # As for opening bins, not from `tied`: the normaliser's floor on sums lets a gain pass its bound by a little.
        first, stop = promising(search.peaks, b, max(edge, 0.0) - 2 * TINY, True)
        gains, bounds = search.gains[b, :stop], search.bounds[b, : stop * (inside >= tied)]
        t = _pick_tied(table.columns, tree, search.batch[b], gains, bounds, tied, first)
        node.column = _column_of(table.columns, t)
        node.gain = best * node.weight * (work.variance if spec.form == TARGETS else 1.0)
        column = table.columns[node.column]
        if column.categorical:
            continue
        work.cut, work.inside = table.steps[t] - column.first, inside >= tied and bounds[t] >= tied
        node.missing_left = run_start(table, node.column, t) > column.step
        if work.cut == column.bins:  # the missing rows alone: the same split as all other rows against them
            work.cut, node.missing_left = column.bins - 1, False
        node.threshold = search.places[b, t] if work.inside else table.bins[column.first + work.cut].edge
