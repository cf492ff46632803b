"""Splits on sets of categories.

There are 2^(k - 1) - 1 ways to divide k categories, but few need be tried. Once the categories are ordered by their
mean target, or by their share of one of two classes, the best set is a prefix of that order (Breiman et al. 1984). The
prefixes are running sums, which `gains` evaluates as it does a numeric column's. With more classes or labels no one
order is sure to hold the best set, so each of the heaviest few gives an order to try.

Among many categories, the best set gains much by chance alone. Such a column comes `halved`: its rows are divided at
random, and each category has a bin for each half. Let a and b be how far the two halves' sums are from what the node's
mean would give, and w the category's weight. Were the categories all alike, then whatever the loss and the weights,
(a - b)² would on average be as great as (a + b)². So, with sums over the categories,

    reliability = 1 - (sum of (a - b)² / w) / (sum of (a + b)² / w)

is the share of their differences that new rows will have too, as in split-half reliability. Leaves that step by the
whole difference gain on that share and lose on the rest. A set therefore competes with the other splits on

    gain * (2 * reliability - 1)

less a margin for the error in that estimate.
"""

import math

import numpy as np

from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.feature_values import sort_items, sort_key
from stumpwise.tree.gains import REALS, evaluate
from stumpwise.tree.structs import (
    CONTINUES,
    PAIRS,
    TARGETS,
    TINY,
    Bins,
    GrowingTree,
    Scratch,
    SplitSearch,
    Worker,
)

SCAN, WRITE = 0, 1  # the stages of `find_sets`
ORDERS = 8  # the most orders of a column's categories that are tried
_CAUTION = 2.0  # standard errors, by which the reliability is marked down


@kernel
def find_sets(worker: Worker, task: int) -> None:
    """SCAN finds the best set in each of a worker's columns. WRITE, after `splitting.choose`, records the winners."""
    if task == SCAN:
        _scan(worker.table, worker.categorical, worker.tree, worker.search, worker.space, worker.number)
    else:
        _write_sets(worker.table, worker.tree, worker.search, worker.space)


@inline
def _scan(table: Bins, which: Array, tree: GrowingTree, search: SplitSearch, space: Scratch, worker: int) -> None:
    """Write the gain of the best set in each of the columns `which`, at that column's one step.

    Most sets lose to another column, so the set itself is not written. `places` gets what `_write_sets` needs to find
    it again: the channel that ordered the categories, and the length of the prefix.
    """
    spec, steps, flags, channels = tree.spec[0], space.items[5], space.flags[len(space.flags) // 2 :], space.items[6]
    for b in range(spec.n_batch):
        index = search.batch[b]
        node, work, total = tree.nodes[index], tree.work[index], tree.sums[index]
        cells, n_orders = space.cells, _heaviest_channels(total, node, spec, channels)
        for j in which:
            if len(search.allowed) and not search.allowed[b, j]:
                continue
            discount = _merge_halves(table, j, search.cells[work.slot], total, node, spec, cells)
            if discount <= 0:
                continue
            size = table.columns[j].bins + 1
            step = table.columns[j].step
            n = 0
            count = 0
            # Each order is one run of steps, which leaves its last category on the right.
            for order in range(n_orders):
                count = _order_categories(cells, size, channels[order], node, spec, space)
                for k in range(count - 1):
                    steps[n], flags[n] = space.items[0, k], CONTINUES if k else 0
                    n += 1
                if count <= 2:  # there is only one way to divide them
                    break
            if n == 0:
                continue
            gains, t = space.reals[REALS, :n], 0
            best = evaluate(cells, steps[:n], flags[:n], total, node, work, spec, space, gains, gains[:0], np.int64(0))
            while gains[t] < best - TINY:
                t += 1
            search.gains[b, step] = best = best * discount
            channel, length = channels[t // (count - 1)], t % (count - 1) + 1
            search.places[b, step] = channel * size + length
            peak = search.peaks[worker, b]
            if best >= peak.edge - TINY:
                peak.edge, peak.first, peak.stop = max(peak.edge, best), min(peak.first, step), max(peak.stop, step + 1)


@inline
def _write_sets(table: Bins, tree: GrowingTree, search: SplitSearch, space: Scratch) -> None:
    """Write the set of each node whose best split is on categories.

    Categories that the node never saw go where missing values do. If it saw none of those either, that is the heavier
    side.
    """
    spec = tree.spec[0]
    for b in range(spec.n_batch):
        index = search.batch[b]
        node, bits, cells = tree.nodes[index], tree.sets[index], space.cells
        if node.column < 0 or not table.columns[node.column].categorical:
            continue
        column, histogram = table.columns[node.column], search.cells[tree.work[index].slot]
        # The discount served only to choose the split. The node records its whole gain.
        node.gain /= _merge_halves(table, node.column, histogram, tree.sums[index], node, spec, cells)
        channel, size = divmod(np.int64(search.places[b, column.step]), column.bins + 1)
        count, left, missing_at = _order_categories(cells, column.bins + 1, channel, node, spec, space), 0.0, -1
        for k in range(count):
            if k < size:
                left += _cell_weight(cells[space.items[0, k] * spec.width :], spec)
            if space.items[0, k] == column.bins:
                missing_at = k
        node.missing_left = missing_at < size if missing_at >= 0 else left > (0.5 + TINY) * node.weight
        node.category_set, node.threshold, tree.work[index].inside = index, 0.0, False
        # Send every category where missing values go, then flip those that go the other way. A halved category has two
        # neighbouring bits.
        for k in range(len(bits)):
            bits[k] = 255 if node.missing_left else 0
        for k in range(count):
            if k != missing_at and (k < size) != node.missing_left:
                code = np.int64(table.bins[column.first + space.items[0, k]].low)
                bits[code >> 3] ^= 3 << (code & 6) if column.halved else 1 << (code & 7)


@inner
def _merge_halves(table: Bins, j: int, cells: Array, total: Array, node: Record, spec: Record, out: Array) -> float:
    """Copy column j's cells to `out`, with a halved category summed into the first of its two.

    Returns the share of the column's gain that counts, which is 1 unless it is halved.
    """
    column, width = table.columns[j], spec.width
    size = table.columns[j + 1].first - column.first
    for k in range((column.bins + 1) * width):
        out[k] = cells[column.first * width + k] if k < size * width else 0.0
    if not column.halved:
        return 1.0
    found = noise = count = 0.0
    bins, k = table.bins[column.first :], 0
    while k < column.bins:
        one, other = out[k * width :], out[(k + 1) * width :]
        # A rare category may have rows in only one half, and so only one bin.
        paired = k + 1 < column.bins and np.int64(bins[k].low) >> 1 == np.int64(bins[k + 1].low) >> 1
        weight = _cell_weight(one, spec) + (_cell_weight(other, spec) if paired else 0.0)
        if weight > TINY * node.weight:
            for c in range(1, spec.channels, 2 if spec.form == PAIRS else 1):
                a = _excess(one, c, total, spec)
                b = _excess(other, c, total, spec) if paired else 0.0
                found, noise = found + (a + b) ** 2 / weight, noise + (a - b) ** 2 / weight
            count += 1
        if paired:
            for c in range(width):
                one[c], other[c] = one[c] + other[c], 0.0
            k += 1
        k += 1
    if found <= 0:
        return 0.0
    # This is 2 reliability - 1, less two margins. The first is for the ratio's standard error, and the second for small
    # nodes, whose halves may agree by luck.
    return 1 - 2 * noise / found * (1 + _CAUTION / math.sqrt(count)) - _CAUTION / math.sqrt(max(node.rows, 1))


@inner
def _order_categories(cells: Array, size: int, channel: int, node: Record, spec: Record, space: Scratch) -> int:
    """List the node's categories in space.items[0], by their share of a channel. Return how many.

    For regression that share is the mean target. Missing values count as a category.
    """
    count = 0
    for index in range(size):
        cell = cells[index * spec.width :]
        weight = _cell_weight(cell, spec)
        if weight > TINY * node.weight or (spec.min_leaf > 1 and cell[spec.width - 1] > 0):
            whole = cell[channel - 1] + cell[channel] if spec.form == PAIRS else weight
            # Rounded, so that noise does not order categories whose shares are equal.
            share = np.rint(cell[channel] / whole * 2.0**36) if whole > TINY * node.weight else 0.0
            space.keys[0, count], space.items[0, count] = sort_key(share), index
            count += 1
    sort_items(space.keys, space.items, count)
    return count


@inline
def _heaviest_channels(total: Array, node: Record, spec: Record, out: Array) -> int:
    """Write to `out` the channels to order the categories by, heaviest first. Return how many."""
    if spec.form == TARGETS or spec.channels == 2:
        out[0] = 1
        return 1
    count, stride = 0, 2 if spec.form == PAIRS else 1
    # An insertion sort that keeps the first ORDERS. Of a label's two channels, only the positive one is tried.
    for c in range(stride - 1, spec.channels, stride):
        if total[c] > 0:
            at = min(count, ORDERS)
            while at and total[out[at - 1]] < total[c] - TINY * node.weight:
                out[at] = out[at - 1]
                at -= 1
            out[at], count = c, count + 1
    # Two classes give the same order, one the reverse of the other.
    return 1 if count == 2 and spec.form != PAIRS else min(count, ORDERS)


@inline
def _excess(cell: Array, channel: int, total: Array, spec: Record) -> float:
    """How much more of a channel a cell has than it would have at the node's own mean."""
    if spec.form == PAIRS:
        own, whole = cell[channel - 1] + cell[channel], total[channel - 1] + total[channel]
    else:
        own, whole = _cell_weight(cell, spec), _cell_weight(total, spec)
    return cell[channel] - total[channel] * own / max(whole, 1e-300)


@inline
def _cell_weight(cell: Array, spec: Record) -> float:
    weight = 0.0
    for c in range(1 if spec.form == TARGETS else spec.channels):
        weight += cell[c]
    return weight
