"""What happens to the rows between two trees."""

import numpy as np

from stumpwise.runtime.intrinsics import prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.structs import TINY, Growing, Picked, Rows, Worker

FLOOR = 1e-280  # no weight falls to zero or into the slow subnormal floats
_TILE, _LEAF_ROWS = 1 << 15, 256  # rows in a tile, and the fewest that it should have for each leaf
_RANGE = 1e20  # of a channel's scale
_NOISE = 500.0  # roundings of the total weight that carried sums may have gathered


@inline
def _usual_factor(tree: Growing, leaves: Array, factors: Array, c: int) -> float:
    """The factor that most rows of channel c share (Boyer and Moore's vote), or that of rows which are not listed."""
    usual, lead = factors[0, c], 0.0
    for k in range(len(leaves)):
        node = tree.nodes[leaves[k]]
        if not tree.work[leaves[k]].listed:
            return factors[k, c]
        if tree.sums[leaves[k], c] == 0:  # as are most, with many classes
            continue
        rows = node.rows * tree.sums[leaves[k], c] / node.weight
        lead += rows if factors[k, c] == usual else -rows
        if lead < 0:
            usual, lead = factors[k, c], -lead
    return usual


@inline
def _greatest_factor(tree: Growing, leaves: Array, factors: Array, c: int) -> float:
    """The most that can multiply the rounding error in the root's sum, which subtraction hands down to one leaf."""
    greatest = 0.0
    for k in range(len(leaves)):
        if not tree.work[leaves[k]].listed:
            return factors[k, c]
        greatest = max(greatest, factors[k, c] if tree.sums[leaves[k], c] else 0.0)
    return greatest


@inline
def _scale_leaf(rows: Rows, picked: Picked, own: Array, ratios: Array, count: int) -> int:
    """Scale a leaf's rows, and pick those that change along with the change."""
    if len(rows.channel):
        at = np.uint64(count)
        for k in range(len(own)):
            row = own[k]
            prefetch(rows.weights, own[np.uint64(min(k + 128, len(own) - 1))])
            c, weight = rows.channel[row], rows.weights[row, 0]
            rows.weights[row, 0] = max(weight * ratios[c], FLOOR)
            picked.rows[at], picked.channel[at], picked.values[at, 0] = row, c, weight * rows.scale[c] * (ratios[c] - 1)
            at += np.uint64(ratios[c] != 1)
        return np.int64(at)  # type: ignore[return-value]
    for k in range(len(own)):
        weights, change = rows.weights[own[k]], picked.values[count + k]
        picked.rows[count + k] = own[k]
        for c in range(len(ratios)):
            change[c] = weights[c] * rows.scale[c] * (ratios[c] - 1)
            weights[c] = max(weights[c] * ratios[c], FLOOR) if weights[c] else 0.0
    return count + len(own)


@inner
def plan_carry(tree: Growing, leaves: Array, factors: Array, scale: Array, noise: Array, usual: Array) -> float:
    """Write each channel's usual factor, repeated to fill `usual`, once the weights are normalised.

    Returns the normaliser; or 0 when it is time to sum the rows afresh.
    """
    spec, z, worst = tree.spec[0], 0.0, 0.0
    for c in range(spec.channels):
        for k in range(len(leaves)):
            z += tree.sums[leaves[k], c] * factors[k, c]
    for c in range(spec.channels):
        usual[c] = _usual_factor(tree, leaves, factors, c) / z
        noise[c] = (noise[c] + tree.sums[0, c]) * max(usual[c], _greatest_factor(tree, leaves, factors, c) / z)
        worst += noise[c] if 1 / _RANGE < scale[c] * usual[c] < _RANGE else np.inf
    for k in range(spec.width, len(usual)):
        usual[k] = usual[k - spec.width]
    return z if worst < _NOISE else 0.0


@kernel
def _fold_factors(worker: Worker, leaves: Array, factors: Array, state: Array, z: float, ratios: Array) -> bool:
    """Put each channel's usual factor into its scale, and write what is left of the others. Return whether it did."""
    rows, tree, usual = worker.rows, worker.tree, worker.factors
    if z == 0:
        z = plan_carry(tree, leaves, factors, rows.scale, state[0], usual)
    if z == 0:
        return False
    for c in range(ratios.shape[1]):
        rows.scale[c] *= usual[c]
        total = 0.0
        for k in range(len(leaves)):
            ratios[k, c] = factors[k, c] / z / usual[c] if tree.sums[leaves[k], c] else 1.0
            total += tree.sums[leaves[k], c] * factors[k, c]
        tree.sums[0, c] = total / z
    tree.nodes[0].weight = 1.0
    return True


@inner
def _rows_from(own: Array, row: int) -> int:
    """Where the rows from that one on start, in an ascending list."""
    if not len(own) or own[len(own) - 1] < row:
        return len(own)
    low, high = 0, len(own) if row else 0
    while low < high:
        middle = (low + high) >> 1
        if own[middle] < row:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _scale_tiles(worker: Worker, leaves: Array, ratios: Array, low: int, high: int, tile: int) -> int:
    """Scale rows low:high, and pick those that change from place `low` on. Return where they end.

    A tile's weights stay in the cache while each leaf in turn takes its few of them.
    """
    rows, count = worker.rows, low
    for start in range(low, high, tile):
        for k in range(len(leaves)):
            work, differs = worker.tree.work[leaves[k]], False
            for c in range(ratios.shape[1]):
                differs |= ratios[k, c] != 1
            if differs:
                own = rows.order[work.start : work.stop]
                own = own[_rows_from(own, start) : _rows_from(own, start + tile)]
                count = _scale_leaf(rows, worker.picked, own, ratios[k], count)
    return count


def carry(
    worker: Worker, leaves: Array, factors: Array, state: Array, z: float, threads: ThreadPool | None = None
) -> int:
    """Multiply weights by factors[leaf, channel] and normalise them, touching as few rows as possible.

    Each channel's usual factor goes into its scale, and into `worker.factors` for the histogram; they are planned here
    unless a normaliser `z` is given. Returns the number of rows picked to correct that histogram; or -1, changing no
    weight, when it is time to sum the rows afresh.
    """
    ratios, n_rows, tile = np.empty(factors.shape), len(worker.rows.order), max(_TILE, _LEAF_ROWS * len(leaves))
    if not _fold_factors(worker, leaves, factors, state, z, ratios):
        return -1
    if threads is None or threads.size == 1 or n_rows < 8 * tile:
        return _scale_tiles(worker, leaves, ratios, 0, n_rows, tile)
    starts = [min(n_rows, tile * threads.share(-(-n_rows // tile), k)[0]) for k in range(threads.size + 1)]
    stops = starts.copy()

    def task(k: int) -> None:
        stops[k] = _scale_tiles(worker, leaves, ratios, starts[k], starts[k + 1], tile)

    threads.run(task)
    count, picked = stops[0], worker.picked
    for start, stop in zip(starts[1:], stops[1:], strict=True):
        for packed in (picked.rows, picked.values, picked.channel):
            packed[count : count + stop - start] = packed[start:stop]
        count += stop - start
    return count


@kernel
def shift_side(worker: Worker, small: int, large: int, step: float) -> int:
    """Lower the targets of a stump's smaller side by `step`, and describe the root anew.

    Returns the number of rows picked to correct its histogram.
    """
    rows, picked, tree = worker.rows, worker.picked, worker.tree
    root, moved, kept, sums = tree.work[0], tree.work[small], tree.work[large], tree.sums[0]
    own, values, size = rows.order[moved.start : moved.stop], picked.values, 0.0
    for k in range(len(own)):
        row = picked.rows[k] = own[k]
        weight, before = rows.weights[row, 0], rows.targets[row]
        rows.targets[row] = before - step
        values[k, 0], values[k, 1] = 0.0, -weight * step
        if len(sums) > 2:
            values[k, 2], values[k, 3] = weight * (abs(before - step) - abs(before)), 0.0
            size += values[k, 2]
    share, apart = tree.sums[small, 0] / sums[0], moved.mean - step - kept.mean
    root.mean = kept.mean + share * apart
    root.variance = share * moved.variance + (1 - share) * (kept.variance + share * apart * apart)
    root.reach = max(moved.reach + abs(apart) * (1 - share), kept.reach + abs(apart) * share)
    sums[1] = sums[0] * root.mean
    if len(sums) > 2:
        sums[2] += size
    return len(own)


@inner
def number_rows(order: Array, work: Array, leaves: Array, low: int, high: int, out: Array) -> None:
    """Number the tree's rows, from `low` to `high`, by their leaves."""
    tile = max(_TILE, _LEAF_ROWS * len(leaves))
    for start in range(low, high, tile):
        part = out[start : min(high, start + tile)]
        for k in range(len(leaves)):
            if not work[leaves[k]].listed:
                for row in range(len(part)):
                    part[row] = k
        for k in range(len(leaves)):
            if work[leaves[k]].listed:
                own = order[work[leaves[k]].start : work[leaves[k]].stop]
                own = own[_rows_from(own, start) : _rows_from(own, start + len(part))]
                for i in range(len(own)):
                    out[own[i]] = k


write_leaves = kernel(number_rows)


@kernel
def majority(seen: Array, sums: Array, labels: Array, exponents: Array) -> float:
    """Label each leaf by its heaviest class in `seen`, and return the other classes' share of `sums`.

    The exponents are for a vote of 1: that much higher for the wrong classes, and zero on average.
    """
    mistaken = right = 0.0
    for leaf in range(len(seen)):
        best = 0
        for c in range(seen.shape[1]):
            if seen[leaf, c] > seen[leaf, best] * (1 + TINY):  # rounding settles no tie
                best = c
        for c in range(seen.shape[1]):
            exponents[leaf, c] = 1 / seen.shape[1] - (c == best)
            mistaken += sums[leaf, c] * (c != best)
        labels[leaf], right = best, right + sums[leaf, best]
    return mistaken / (mistaken + right)
