"""Finding each node's best split exactly, at close to the speed of a search between bins.

It is a branch and bound in three stages, each run for a whole batch of nodes:

- `scan` at the edges. From the histogram, `gains` gives the gain of every split between two bins, and for each bin a
  bound on the gain of any split inside it.
- `scan` inside. A bin is opened only if its bound comes up to the best gain so far. Its rows are sorted by value, once
  for the whole fit, and the splits between its values are evaluated. With `max_bins` this stage is left out.
- `choose`. Gains within TINY of the best are tied, and a fixed rule picks one of them.

A bin that is passed over holds no split that could win or tie. So the result is that of sorting every column at every
node, whichever thread opens which bin. Columns of categories are searched by `category_splitting`.
"""

import math

import numpy as np

from stumpwise.data.matrix import RawMatrix
from stumpwise.data.sampling import uniform
from stumpwise.runtime.intrinsics import atomic_add, atomic_load, atomic_swap, prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.feature_values import midpoint, prefetch_value, select_rows, sort_items, sort_key, value_at
from stumpwise.tree.gains import REALS, evaluate, greatest
from stumpwise.tree.structs import (
    CLASSES,
    LAST_OF_VALUE,
    ROW,
    TARGETS,
    TINY,
    UNLISTED,
    UNSORTED,
    Bins,
    GrowingTree,
    Scratch,
    SplitSearch,
    WeightedRows,
    Worker,
)

AT_EDGES, INSIDE = 0, 1  # the stages of `scan`
BLOCK = 512  # steps that are evaluated together, so that the work space stays in the fastest cache

_PLAIN, _RAGGED, _BARRED = range(3)  # a column needs gains; or gains and bounds; or was not drawn for the node
_TURN = 32  # steps that are tested at once for a promising gain or bound, and that a thread takes at a time
_CHUNK = 16  # rows that are summed together in a first, coarse look inside a bin
_AHEAD = 48  # rows to prefetch ahead, which is enough to hide a trip to memory
_SHARE_STEPS = 1000.0  # to break ties, the log of a node's share of the weight is scaled by this, rounded and hashed
_NOWHERE = 2**31 - 1  # the first step of an empty range


@kernel
def scan(worker: Worker, where: int) -> None:
    """Run one worker's share of the stage AT_EDGES or INSIDE."""
    if where == AT_EDGES:
        _scan_edges(worker)
    else:
        _open_bins(worker)


@inner
def choose(table: Bins, tree: GrowingTree, search: SplitSearch) -> None:
    """Give each node of the batch one of the splits that are tied for its best. A node with none stays a leaf."""
    spec = tree.spec[0]
    for b in range(spec.n_batch):
        node, work = tree.nodes[search.batch[b]], tree.work[search.batch[b]]
        edge, inside = _best_gains(search.peaks, b)
        best = max(edge, inside)
        if best < 0:
            continue
        # A bound left unopened is below every tied gain, so only true gains count as tied.
        tied = max(best - TINY, 0.0)
        # The range is the one in which bins were opened, and not the narrower one that `tied` would give: the
        # normaliser's floor on sums lets a gain pass its bound by a little.
        first, stop = _promising_steps(search.peaks, b, max(edge, 0.0) - 2 * TINY, True)
        n_bounds = stop if inside >= tied else 0
        gains, bounds = search.gains[b, :stop], search.bounds[b, :n_bounds]
        t = _pick_tied(table.columns, tree, search.batch[b], gains, bounds, tied, first)
        node.column = _column_of(table.columns, t)
        node.gain = best * node.weight * (work.variance if spec.form == TARGETS else 1.0)
        column = table.columns[node.column]
        if column.categorical:  # `category_splitting` writes the set
            continue
        work.cut, work.inside = table.steps[t] - column.first, inside >= tied and bounds[t] >= tied
        node.missing_left = _run_start(table, node.column, t) > column.step
        if work.cut == column.bins:  # the missing rows alone: the same split as all other rows against them
            work.cut, node.missing_left = column.bins - 1, False
        node.threshold = search.places[b, t] if work.inside else table.bins[column.first + work.cut].edge


@inline
def _pick_tied(
    columns: Array, tree: GrowingTree, index: int, gains: Array, bounds: Array, tied: float, first: int
) -> int:
    """Pick a column that has a tied split, and return its lowest tied step.

    At the root the lowest column wins, as in the textbook. Below it a hash picks one, because small nodes tie often,
    and were the lowest column always to win there, all trees would err alike. The hash is of the node's path and its
    share of the weight, which changes every round. That share is rounded, so that the order of sums has no say.
    """
    picked = t = _next_at_least(gains, bounds, tied, first)
    if tree.work[index].depth == 0:
        return picked
    share = int(np.rint(_SHARE_STEPS * math.log(tree.nodes[0].weight / max(tree.nodes[index].weight, 1e-290))))
    count = 0
    while t < len(gains):
        count += 1
        # Reservoir sampling: the k-th tied column replaces the pick with chance 1/k.
        if uniform(share, tree.work[index].path, count) * count < 1:
            picked = t
        t = _next_at_least(gains, bounds, tied, columns[_column_of(columns, t) + 1].step)
    return picked


@inner
def _column_of(columns: Array, step: int) -> int:
    """The column that a step belongs to."""
    low, high = 0, len(columns) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if columns[middle].step <= step:
            low = middle
        else:
            high = middle
    return low


@inline
def _run_start(table: Bins, j: int, step: int) -> int:
    """The first step of the run that one of column j's steps is in.

    A column with missing values has two runs: one with those rows on the right, and then one with them on the left.
    """
    second = table.columns[j + 1].step - table.columns[j].bins - 1
    return second if table.columns[j].missing and step >= second else table.columns[j].step


# Splits between bins


@inline
def _scan_edges(worker: Worker) -> None:
    """Evaluate the splits between bins in the worker's columns, for each node of the batch."""
    table, tree, search, space = worker.table, worker.tree, worker.search, worker.space
    first, last = worker.first, worker.last
    spec, columns = tree.spec[0], table.columns
    for b in range(spec.n_batch):
        index, peak, j = search.batch[b], search.peaks[worker.number, b], first
        _clear_peak(peak)
        node, work = tree.nodes[index], tree.work[index]
        while j < last:
            # Take about BLOCK steps, from neighbouring columns of one kind.
            start, kind = columns[j].step, _column_kind(search, columns, b, j)
            direction = np.int64(columns[j].direction)
            j += 1
            while j < last and columns[j].step - start < BLOCK and columns[j].direction == direction:
                if _column_kind(search, columns, b, j) != kind:
                    break
                j += 1
            stop = columns[j].step
            gains, bounds = search.gains[b, start:stop], search.bounds[b, start:stop]
            if kind != _BARRED and stop > start:
                cells, steps, flags = search.cells[work.slot], table.steps[start:stop], table.flags[start:stop]
                n_bounds = len(bounds) if kind == _RAGGED else 0
                wanted = bounds[:n_bounds]
                best = evaluate(
                    cells, steps, flags, tree.sums[index], node, work, spec, space, gains, wanted, direction
                )
                _update_peak(peak, best, start, gains, wanted)
            else:
                for t in range(len(gains)):
                    gains[t] = -1.0
            if kind != _RAGGED:
                for t in range(len(bounds)):
                    bounds[t] = -1.0


@inline
def _column_kind(search: SplitSearch, columns: Array, b: int, j: int) -> int:
    """What node b of the batch needs of column j."""
    if len(search.allowed) and not search.allowed[b, j]:
        return _BARRED
    return _RAGGED if columns[j].ragged else _PLAIN


# Splits inside bins


@inline
def _open_bins(worker: Worker) -> None:
    """Replace each promising bound by the true best gain inside its bin, or by -1 if that cannot win.

    `floor` is the gain to beat. It starts as the best at any edge, and rises with whatever this worker finds.
    """
    table, search, kept = worker.table, worker.search, worker.space.items[2]
    for b in range(worker.tree.spec[0].n_batch):
        work, floor, best = worker.tree.work[search.batch[b]], _best_gains(search.peaks, b)[0], -1.0
        first, last = _promising_steps(search.peaks, b, max(floor, 0.0) - 2 * TINY, False)
        bounds = search.bounds[b, :last]
        n_listed = work.stop - work.start if work.listed else 0
        own = worker.rows.order[work.start : work.start + n_listed]
        cells, total, summed = search.cells[work.slot], worker.tree.sums[search.batch[b]], -1
        # Promising bins sit side by side, mostly in one column. So here the threads take turns of a few steps, and do
        # not divide the columns.
        for turn in range(first + (worker.number + b) % worker.count * _TURN, len(bounds), worker.count * _TURN):
            if not _any_at_least(bounds[turn : turn + _TURN], max(floor, 0.0) - 2 * TINY):
                continue
            for t in range(turn, min(turn + _TURN, len(bounds))):
                if bounds[np.uint64(t)] < max(floor, 0.0) - 2 * TINY:
                    continue
                start, stop = _sorted_members(table, worker.raw, own, table.steps[t], worker.space)
                members = table.members[start:stop]
                if work.listed:  # the node has only some of the rows
                    members = kept[1 : _keep_labelled(members, worker.rows.label, work.label, kept)]
                _sum_before(table, cells, total, summed, t, worker.space.cells)
                bounds[t], summed = _best_inside(worker, b, t, members, floor), t
                best, floor = max(best, bounds[t]), max(floor, bounds[t])
        search.peaks[worker.number, b].inside = best


@inline
def _best_inside(worker: Worker, b: int, step: int, members: Array, floor: float) -> float:
    """The best gain inside a bin, whose threshold is written to `places`; or -1 if no gain comes up to `floor`.

    The members are summed into a small histogram of their own, whose cell 0 already holds the sums before the bin. A
    large bin is first summed in chunks of rows. The chunks' bounds are far tighter than the bin's, and rule out most
    bins. Only if they do not is each distinct value given a cell.
    """
    table, tree, space, index = worker.table, worker.tree, worker.space, worker.search.batch[b]
    spec, node, work, examples = tree.spec[0], tree.nodes[index], tree.work[index], space.items[1]
    coarse, j = len(members) > 3 * _CHUNK, table.bins[table.steps[step]].column
    direction = np.int64(table.columns[j].direction)
    while True:
        n_cells = _sum_members(members, worker.rows, spec, coarse, space.cells, examples)
        # The step that adds the last cell is the bin's upper edge. It is needed only for the last chunk's bound.
        count = n_cells + 1 if coarse else n_cells
        n_bounds = count if coarse else 0
        gains, bounds = space.reals[REALS, :count], space.reals[REALS + 1, :n_bounds]
        steps, flags = space.items[4, :count], space.flags[:count]
        if count > 1:
            evaluate(space.cells, steps, flags, tree.sums[index], node, work, spec, space, gains, bounds, direction)
        peak = -1.0
        for k in range(1, count):  # step 0 is the bin's lower edge
            peak = max(peak, max(gains[k], bounds[k]) if coarse else gains[k])
        if peak < max(floor - 2 * TINY, 0.0):
            return -1.0
        if not coarse:
            break
        coarse = False
    k = 1
    while gains[k] < peak - TINY:
        k += 1
    worker.search.places[b, step] = midpoint(
        value_at(worker.raw, examples[k], j), value_at(worker.raw, examples[k + 1], j)
    )
    return peak


@inline
def _sorted_members(table: Bins, raw: RawMatrix, own: Array, cell: int, space: Scratch) -> tuple[int, int]:
    """Where in `table.members` a bin's rows are, in order of value. They are sorted now if they have not been.

    Usually these are all the bin's rows, and the list is kept for the rest of the fit while there is room. For a small
    node it is cheaper to sort only those among its `own` rows, and not keep them.

    Two threads may sort one bin at once. Both lists are the same, and either is kept.
    """
    start, size, j = atomic_load(table.member_start, cell), np.int64(table.bins[cell].rows), table.bins[cell].column
    # A list that is already sorted is cheap to filter, so the node must be smaller still to do without it.
    few = len(table.codes) > 0 and 0 < len(own) < size * (1 if start >= 0 else 8) and len(own) < table.n_rows // 16
    if start >= 0 and not few:
        return start, start + size
    codes, code, found, count = table.codes[j], cell - table.columns[j].first, space.items[0], 0
    # Find the rows: in the list that binning made, among the node's rows, or among all rows.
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
    if few:
        start = len(table.members)
    elif home >= 0:
        start = home
    else:
        start = atomic_add(table.member_start, len(table.bins), count)  # take the next free places
    kept = start + count <= len(table.members) and not few
    start = start if kept else space.spill
    out = table.members[start:]
    for k in range(count):
        out[k] = found[k] + (LAST_OF_VALUE if k + 1 == count or keys[k] != keys[k + 1] else 0)
    if kept:
        atomic_swap(table.member_start, cell, start)  # last, so that no thread sees a list that is half written
    return start, start + count


@inline
def _claim_unsorted(table: Bins, cell: int) -> int:
    """Claim a bin's unsorted list for this thread to sort. Return its place, or -1 if another thread came first."""
    held = atomic_swap(table.member_start, cell, UNLISTED)
    if held >= 0:  # it has been sorted meanwhile, so put its place back
        atomic_swap(table.member_start, cell, held)
    return UNSORTED - held if held <= UNSORTED else -1


@inline
def _keep_labelled(members: Array, labels: Array, label: int, out: Array) -> int:
    """Copy to out[1:] the members that carry a node's label. Return where they end.

    The loop does not branch on the label. A member that is dropped rewrites the last one kept, and passes LAST_OF_VALUE
    on to it, so that the kept rows still show where the value changes.
    """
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
def _sum_before(table: Bins, cells: Array, total: Array, summed: int, step: int, out: Array) -> None:
    """Write to `out` the left-hand sums just before a step.

    `out` already holds those before the earlier step `summed`, unless that is -1. Within one run it goes on from there.
    """
    start = max(summed, _run_start(table, table.bins[table.steps[step]].column, step))
    steps, width = table.steps[start:step], len(total)
    for c in range(width):
        running = out[c] if start == summed else 0.0
        if total[c] != 0 or c < 2:
            own = cells[c:]
            for t in range(len(steps)):
                running += own[np.uint64(steps[t] * width)]
        out[c] = running


@inner
def _sum_members(members: Array, rows: WeightedRows, spec: Record, coarse: bool, cells: Array, examples: Array) -> int:
    """From cell 1 on, make a cell for each distinct value among the members, or for each chunk. Return how many.

    Unless `coarse`, examples[k] is left as a row that has cell k's value.
    """
    if coarse and spec.form == CLASSES and spec.width == 2:
        return _sum_two_class_chunks(members, rows, cells)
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
            cell[width - 1] += rows.draws[row] if len(rows.draws) else 1.0
        closed = (k + 1) % _CHUNK == 0 if coarse else members[k] >= LAST_OF_VALUE
    return count


@inline
def _sum_two_class_chunks(members: Array, rows: WeightedRows, cells: Array) -> int:
    """The commonest case of `_sum_members`, with the sums in registers."""
    weights, n, count = rows.weights.reshape(-1), len(members), 0
    for k in range(min(n, _AHEAD)):
        prefetch(weights, members[k] & ROW)
    for start in range(0, n, _CHUNK):
        negative = positive = 0.0
        for k in range(np.uint64(start), np.uint64(min(start + _CHUNK, n))):
            row, later = members[k] & ROW, members[np.uint64(min(int(np.int64(k)) + _AHEAD, n - 1))] & ROW
            prefetch(weights, later)
            prefetch(rows.channel, later)
            share = weights[row] * np.float64(rows.channel[row])  # a branch on the class would be mispredicted
            negative, positive = negative + (weights[row] - share), positive + share
        count += 1
        cells[2 * count], cells[2 * count + 1] = negative * rows.scale[0], positive * rows.scale[1]
    return count


# Peaks: a summary of where each worker's best gains are, so that the later stages need not look through them all


@inline
def _clear_peak(peak: Record) -> None:
    peak.edge, peak.bound, peak.inside, peak.first, peak.stop = -1.0, -1.0, -1.0, _NOWHERE, 0


@inline
def _update_peak(peak: Record, best: float, start: int, gains: Array, bounds: Array) -> None:
    """Take a block of gains and bounds into a worker's peak. Its first step is `start`, and its best gain is `best`."""
    top = greatest(bounds)
    if best > max(peak.edge, peak.bound) + 2 * TINY:
        peak.first = _NOWHERE  # no earlier step can win any more
    peak.edge, peak.bound = max(peak.edge, best), max(peak.bound, top)
    least = max(peak.edge, 0.0) - 2 * TINY
    if max(best, top) < least:
        return
    # Go back from the block's end to the last turn that has a promising step.
    stop = len(gains)
    while not (
        _any_at_least(gains[max(stop - _TURN, 0) : stop], least)
        or _any_at_least(bounds[max(stop - _TURN, 0) : stop], least)
    ):
        stop -= _TURN
    peak.stop = start + stop
    if peak.first == _NOWHERE:
        peak.first = start + _next_at_least(gains, bounds, least, 0)


@inline
def _best_gains(peaks: Array, b: int) -> tuple[float, float]:
    """Over all workers, node b's best gain at an edge and its best gain inside a bin."""
    edge = inside = -1.0
    for worker in range(len(peaks)):
        edge, inside = max(edge, peaks[worker, b].edge), max(inside, peaks[worker, b].inside)
    return edge, inside


@inline
def _promising_steps(peaks: Array, b: int, least: float, with_edges: bool) -> tuple[int, int]:
    """A range of steps that holds every bound of at least `least`; and with `with_edges`, every such gain too."""
    first, stop = _NOWHERE, 0
    for worker in range(len(peaks)):
        peak = peaks[worker, b]
        if peak.bound >= least or (with_edges and peak.edge >= least):
            first, stop = min(first, peak.first), max(stop, peak.stop)
    return first, stop


@inner
def _next_at_least(gains: Array, bounds: Array, least: float, t: int) -> int:
    """The first step from t on whose gain or bound is at least `least`, or else the end. `bounds` may be empty."""
    while t < len(gains):
        stop = min(t + _TURN, len(gains))
        if _any_at_least(gains[t:stop], least) or (len(bounds) and _any_at_least(bounds[t:stop], least)):
            while gains[np.uint64(t)] < least and not (len(bounds) and bounds[np.uint64(t)] >= least):
                t += 1
            return t
        t = stop
    return t


@inline
def _any_at_least(gains: Array, least: float) -> bool:
    # Counting compiles to vector instructions, which a loop that returns early would not.
    count = 0
    for t in range(len(gains)):
        count += gains[t] >= least
    return count > 0
