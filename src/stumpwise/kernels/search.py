"""Finding each node's best split: at bin edges, then inside the bins that might hold a better one."""

import numpy as np

from stumpwise.kernels.gains import REALS, evaluate
from stumpwise.kernels.jit import inline, inner, kernel
from stumpwise.kernels.layout import (
    CONTINUES,
    LAST_OF_VALUE,
    ROW,
    TARGETS,
    TINY,
    Array,
    Bins,
    Growing,
    Raw,
    Record,
    Rows,
    Scratch,
    Search,
)
from stumpwise.kernels.machine import atomic_add, atomic_load, atomic_swap, prefetch
from stumpwise.kernels.values import midpoint, select_rows, sort_items, sort_key, value_at

BLOCK = 512  # steps evaluated together, so that the work space stays in the fastest cache
_TURN = 32  # threads take turns of this many steps: promising bins sit side by side


@kernel
def scan_edges(table: Bins, tree: Growing, search: Search, reals: Array, lane: int, first: int, last: int) -> None:
    """Evaluate the splits between bins in columns first:last, for each node of the batch."""
    spec, columns, masked = tree.spec[0], table.columns, len(search.allowed) > 0
    for b in range(spec.n_batch):
        index, best, j = search.batch[b], -1.0, first
        node, work = tree.nodes[index], tree.work[index]
        while j < last:
            start, allowed = columns[j].step, not masked or search.allowed[b, j]
            j += 1
            while j < last and columns[j].step - start < BLOCK and (not masked or search.allowed[b, j] == allowed):
                j += 1
            stop = columns[j].step
            gains, bounds = search.gains[b, start:stop], search.bounds[b, start:stop]
            if allowed and stop > start:
                cells, steps, flags = search.cells[work.slot], table.steps[start:stop], table.flags[start:stop]
                peak = evaluate(cells, steps, flags, tree.sums[index], node, work, spec, reals, gains, bounds)
                best = max(best, peak)
            else:
                for t in range(len(gains)):
                    gains[t] = -1.0
                for t in range(len(bounds)):
                    bounds[t] = -1.0
        search.peaks[0, lane, b], search.peaks[1, lane, b] = best, -1.0


@inline
def _peak(peaks: Array, b: int) -> float:
    best = -1.0
    for lane in range(len(peaks)):
        best = max(best, peaks[lane, b])
    return best


@inline
def _sorted_members(table: Bins, raw: Raw, own: Array, cell: int, space: Scratch) -> tuple[int, int]:
    """Where in `table.members` a bin's rows are, in order of value.

    They are all its rows, kept for next time, or the node's `own` rows if that is cheaper. Two threads may sort one bin at once; both lists are the same, and either is kept.
    """
    start, size, j = atomic_load(table.member_start, cell), np.int64(table.bins[cell].rows), table.bins[cell].column
    few = len(table.codes) > 0 and 0 < len(own) < size * (1 if start >= 0 else 8) and len(own) < table.n_rows // 16
    if start >= 0 and not few:
        return start, start + size
    codes, code, found, count = table.codes[j], cell - table.columns[j].first, space.items[0], 0
    if few:
        for k in range(len(own)):
            found[count] = own[k]
            count += codes[own[k]] == code
    else:
        count = select_rows(codes, table.n_rows, code, code, code, found)
    keys = space.keys[0]
    for k in range(count):
        keys[k] = sort_key(value_at(raw, found[k], j))
    sort_items(space.keys, space.items, count)
    start = len(table.members) if few else atomic_add(table.member_start, len(table.bins), count)
    kept = start + count <= len(table.members) and not few
    start = start if kept else space.spill
    out = table.members[start:]
    for k in range(count):
        out[k] = found[k] + (LAST_OF_VALUE if k + 1 == count or keys[k] != keys[k + 1] else 0)
    if kept:
        atomic_swap(table.member_start, cell, start)
    return start, start + count


@inline
def _add_row(cells: Array, at: int, rows: Rows, spec: Record, row: int) -> None:
    if spec.form == TARGETS:
        cells[at] += rows.weights[row, 0]
        cells[at + 1] += rows.weights[row, 0] * rows.targets[row]
    elif len(rows.channel):
        cells[np.uint64(at + rows.channel[row])] += rows.weights[row, 0] * rows.scale[rows.channel[row]]
    else:
        for c in range(spec.channels):
            cells[at + c] += rows.weights[row, c] * rows.scale[c]
    if spec.min_leaf > 1:
        cells[at + spec.width - 1] += rows.copies[row] if len(rows.copies) else 1.0


@inline
def _spread_out(members: Array, rows: Rows, spec: Record, label: int, cells: Array, examples: Array) -> int:
    """After cell 0, make one cell for each distinct value among the members that carry the label (-1: all do)."""
    count, started, width, n = 1, False, spec.width, len(members)
    for k in range(n):
        row = members[k] & ROW
        if label < 0:
            prefetch(rows.weights, (members[min(k + 24, n - 1)] & ROW) * rows.weights.shape[1])
        if label < 0 or rows.label[row] == label:
            if not started:
                for c in range(width):
                    cells[np.uint64(count * width + c)] = 0.0
                examples[count], started = row, True
            _add_row(cells, count * width, rows, spec, row)
        closed = started & (members[k] >= LAST_OF_VALUE)
        count, started = count + closed, started & (not closed)
    return count


@inline
def _sum_before(table: Bins, cells: Array, width: int, step: int, out: Array) -> None:
    for c in range(width):
        out[c] = 0.0
    while table.flags[step] & CONTINUES:
        step -= 1
        for c in range(width):
            out[c] += cells[np.uint64(table.steps[step] * width + c)]


@kernel
def open_bins(table: Bins, raw: Raw, rows: Rows, tree: Growing, search: Search, space: Scratch, lane: int) -> None:
    """Replace each bound by the true best gain inside its bin, or by -1 if the bound shows that it cannot win."""
    spec, lanes, examples = tree.spec[0], search.peaks.shape[1], space.items[1]
    for b in range(spec.n_batch):
        index, bounds, floor, best = search.batch[b], search.bounds[b], _peak(search.peaks[0], b), -1.0
        node, work = tree.nodes[index], tree.work[index]
        everyone = not work.listed
        own = rows.order[work.start : work.start if everyone else work.stop]
        for turn in range((lane + b) % lanes * _TURN, len(bounds), lanes * _TURN):
            for t in range(turn, min(turn + _TURN, len(bounds))):
                if bounds[np.uint64(t)] < max(floor, 0.0) - 2 * TINY:
                    continue
                start, stop = _sorted_members(table, raw, own, table.steps[t], space)
                members = table.members[start:stop]
                count = _spread_out(members, rows, spec, -1 if everyone else work.label, space.cells, examples) - 1
                bounds[t] = -1.0
                if count < 2:
                    continue
                _sum_before(table, search.cells[work.slot], spec.width, t, space.cells)
                gains, steps, flags = space.reals[REALS, :count], space.items[4, :count], space.flags[:count]
                evaluate(space.cells, steps, flags, tree.sums[index], node, work, spec, space.reals, gains, gains[:0])
                peak, k = -1.0, 1  # the first and the last cell end at bin edges
                for later in range(1, count):
                    peak = max(peak, gains[later])
                if peak >= max(floor - 2 * TINY, 0.0):
                    while gains[k] < peak - TINY:
                        k += 1
                    j = table.bins[table.steps[t]].column
                    search.places[b, t] = midpoint(value_at(raw, examples[k], j), value_at(raw, examples[k + 1], j))
                    bounds[t], best, floor = peak, max(best, peak), max(floor, peak)
        search.peaks[1, lane, b] = best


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


@kernel
def choose(table: Bins, tree: Growing, search: Search) -> None:
    """Give each node the first split that is tied with its best: the lowest column, then the lowest threshold."""
    spec = tree.spec[0]
    for b in range(spec.n_batch):
        node, work, gains, bounds = (
            tree.nodes[search.batch[b]],
            tree.work[search.batch[b]],
            search.gains[b],
            search.bounds[b],
        )
        inside = _peak(search.peaks[1], b)
        best = max(_peak(search.peaks[0], b), inside)
        if best < 0:
            continue
        tied, t = max(best - TINY, 0.0), 0
        # A bound left unopened is below every tied gain, so only true gains pass this test.
        while gains[np.uint64(t)] < tied and (inside < tied or bounds[np.uint64(t)] < tied):
            t += 1
        node.column = _column_of(table.columns, t)
        node.gain = best * node.weight * (work.variance if spec.form == TARGETS else 1.0)
        column, start = table.columns[node.column], t
        if column.categorical:
            continue
        while table.flags[start] & CONTINUES:
            start -= 1
        work.cut, work.inside = table.steps[t] - column.first, inside >= tied and bounds[t] >= tied
        node.missing_left = start > column.step
        if work.cut == column.bins:  # the missing rows alone: the same split as all other rows against them
            work.cut, node.missing_left = column.bins - 1, False
        node.threshold = search.places[b, t] if work.inside else table.bins[column.first + work.cut].edge
