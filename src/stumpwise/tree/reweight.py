"""Updating the rows between two trees, and carrying the root's histogram over to the next round.

Under exponential loss, a round multiplies a row's weight by a factor that depends only on its leaf and its channel c,
and then divides by the normaliser Z. Most rows of a channel share one factor. Call that factor over Z the channel's
usual factor u_c, and write the update as

    w' = w factor[leaf, c] / Z = w u_c ratio[leaf, c]

where the ratio is 1 for most rows. A true weight is kept as a stored weight times its channel's scale. So u_c goes into
the scale, and only the rows whose ratio is not 1 change. The next root's histogram follows from the last one's:

    H'[bin, c] = u_c H[bin, c] + sum of w u_c (ratio - 1) over the changed rows in that bin

For a stump, the changed rows are its smaller side, which is often a tenth of the table.

Rounding errors are carried too, and grow with the factors. `plan_carry` tracks a bound on them, and has the sums
rebuilt from the rows when it grows too large. Strong trees have large factors, so they rebuild every few rounds.

A stump under squared loss lowers every residual by one of two constants, so `shift_side` carries its histogram in the
same way. Logistic loss, sampling and capped weights have no such shortcut.
"""

import numpy as np

from stumpwise.runtime.intrinsics import prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.feature_values import count_below
from stumpwise.tree.structs import TINY, GrowingTree, PickedRows, WeightedRows, Worker

FLOOR = 1e-280  # the least weight, so that none falls to zero or into the slow subnormal floats
_RANGE = 1e20  # a channel's scale stays within this factor of 1, so that true weights stay normal floats too
_NOISE = 500.0  # the error that carried sums may gather, in roundings of the total weight
_TILE, _LEAF_ROWS = 1 << 15, 256  # rows in a tile, and the fewest that it should have for each leaf


def carry(
    worker: Worker, leaves: Array, factors: Array, noise: Array, z: float, threads: ThreadPool | None = None
) -> int:
    """Multiply weights by factors[leaf, channel] and normalise them, touching as few rows as possible.

    If the normaliser `z` is 0, it and the usual factors are planned here. Otherwise the caller has put those in
    `worker.factors`, where `histogram.fill` also finds them.

    Returns the number of rows that were picked to correct the root's histogram; or -1, having changed no weight, when
    it is time to sum the rows afresh.
    """
    ratios, n_rows, tile = np.empty(factors.shape), len(worker.rows.order), max(_TILE, _LEAF_ROWS * len(leaves))
    if not _fold_factors(worker, leaves, factors, noise, z, ratios):
        return -1
    if threads is None or threads.size == 1 or n_rows < 8 * tile:
        return _scale_tiles(worker, leaves, ratios, 0, n_rows, tile)
    n_tiles = -(-n_rows // tile)
    starts = [min(n_rows, tile * threads.share(n_tiles, k)[0]) for k in range(threads.size + 1)]
    stops = starts.copy()

    def task(k: int) -> None:
        stops[k] = _scale_tiles(worker, leaves, ratios, starts[k], starts[k + 1], tile)

    threads.run(task)
    # Each thread took whole tiles, so closing up their lists gives the order that one thread would have.
    count, picked = stops[0], worker.picked
    for start, stop in zip(starts[1:], stops[1:], strict=True):
        for packed in (picked.rows, picked.values, picked.channel):
            packed[count : count + stop - start] = packed[start:stop]
        count += stop - start
    return count


@inner
def plan_carry(tree: GrowingTree, leaves: Array, factors: Array, scale: Array, noise: Array, usual: Array) -> float:
    """Work out Z and the usual factors, and decide whether the histogram can be carried once more.

    The factors are repeated to fill `usual`. noise[c] bounds the error in channel c's carried sums, in roundings of the
    total weight. Each round adds the rounding of the channel's weight W_c, and then magnifies the whole:

        noise_c' = (noise_c + W_c) max(u_c, greatest factor_c / Z)

    Returns Z; or 0 when it is time to sum the rows afresh.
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


@inline
def _usual_factor(tree: GrowingTree, leaves: Array, factors: Array, c: int) -> float:
    """The factor that most rows of channel c share, by Boyer and Moore's majority vote.

    Any factor would give the right weights, and this one changes the fewest. But if a leaf's rows are not listed they
    cannot be changed, so its factor must be the usual one.
    """
    usual, lead = factors[0, c], 0.0
    for k in range(len(leaves)):
        node = tree.nodes[leaves[k]]
        if not tree.work[leaves[k]].listed:
            return factors[k, c]
        if tree.sums[leaves[k], c] == 0:  # as are most, with many classes
            continue
        rows = node.rows * tree.sums[leaves[k], c] / node.weight  # an estimate, since rows are not counted by channel
        lead += rows if factors[k, c] == usual else -rows
        if lead < 0:
            usual, lead = factors[k, c], -lead
    return usual


@inline
def _greatest_factor(tree: GrowingTree, leaves: Array, factors: Array, c: int) -> float:
    """The greatest factor that can multiply the error in the root's sum for channel c.

    Subtraction hands that error down to one leaf. It is the leaf whose rows are not listed if there is one, and
    otherwise it may be any.
    """
    greatest = 0.0
    for k in range(len(leaves)):
        if not tree.work[leaves[k]].listed:
            return factors[k, c]
        greatest = max(greatest, factors[k, c] if tree.sums[leaves[k], c] else 0.0)
    return greatest


@kernel
def _fold_factors(worker: Worker, leaves: Array, factors: Array, noise: Array, z: float, ratios: Array) -> bool:
    """Put each channel's usual factor into its scale, and write the `ratios` and the next root's sums.

    Returns False, having done none of that, when it is time to sum the rows afresh.
    """
    rows, tree, usual = worker.rows, worker.tree, worker.factors
    if z == 0:
        z = plan_carry(tree, leaves, factors, rows.scale, noise, usual)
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


@kernel
def _scale_tiles(worker: Worker, leaves: Array, ratios: Array, low: int, high: int, tile: int) -> int:
    """Scale rows low:high, and pick those that change into the places from `low` on. Return where they end.

    A tile is a range of rows whose weights stay in the cache while each leaf in turn takes its few of them.
    """
    rows, count = worker.rows, low
    for start in range(low, high, tile):
        for k in range(len(leaves)):
            work, differs = worker.tree.work[leaves[k]], False
            for c in range(ratios.shape[1]):
                differs |= ratios[k, c] != 1
            if differs:
                own = rows.order[work.start : work.stop]
                own = own[_first_from(own, start) : _first_from(own, start + tile)]
                count = _scale_leaf(rows, worker.picked, own, ratios[k], count)
    return count


@inline
def _scale_leaf(rows: WeightedRows, picked: PickedRows, own: Array, ratios: Array, count: int) -> int:
    """Multiply the weights of a leaf's rows by their ratios, and pick each row that changes along with its change.

    They are picked into the places from `count` on, and the new count is returned. The scales already hold the usual
    factors, so weight * scale * (ratio - 1) is the correction to the histogram.
    """
    if len(rows.channel):
        at = np.uint64(count)
        for k in range(len(own)):
            row = own[k]
            prefetch(rows.weights, own[np.uint64(min(k + 128, len(own) - 1))])
            c, weight = rows.channel[row], rows.weights[row, 0]
            rows.weights[row, 0] = max(weight * ratios[c], FLOOR)
            picked.rows[at], picked.channel[at], picked.values[at, 0] = row, c, weight * rows.scale[c] * (ratios[c] - 1)
            # Every row is written, and one that did not change is overwritten by the next. That spares a branch.
            at += np.uint64(ratios[c] != 1)
        return np.int64(at)  # type: ignore[return-value]
    # With many labels, a row has a weight in each channel. One of each label's two is zero, and must stay so.
    for k in range(len(own)):
        weights, change = rows.weights[own[k]], picked.values[count + k]
        picked.rows[count + k] = own[k]
        for c in range(len(ratios)):
            change[c] = weights[c] * rows.scale[c] * (ratios[c] - 1)
            weights[c] = max(weights[c] * ratios[c], FLOOR) if weights[c] else 0.0
    return count + len(own)


@inner
def _first_from(own: Array, row: int) -> int:
    """Where the rows from `row` on start, in an ascending list. A table of one tile needs no search."""
    if not len(own) or own[len(own) - 1] < row:
        return len(own)
    return count_below(own, row, False) if row else 0


@kernel
def shift_side(worker: Worker, small: int, large: int, step: float) -> int:
    """Lower the targets of a stump's smaller side by `step`, and update the root's sums without reading other rows.

    `small` and `large` are the stump's leaves. The caller subtracts the larger side's vote from all targets at once, by
    moving their centre, so `step` is the difference between the two votes. Returns the number of rows that were picked
    to correct the root's histogram.
    """
    rows, picked, tree = worker.rows, worker.picked, worker.tree
    root, moved, kept, sums = tree.work[0], tree.work[small], tree.work[large], tree.sums[0]
    own, values, size = rows.order[moved.start : moved.stop], picked.values, 0.0
    for k in range(len(own)):
        row = picked.rows[k] = own[k]
        weight, before = rows.weights[row, 0], rows.targets[row]
        rows.targets[row] = before - step
        # The changes to the row's w and w y, and in a wide cell to its w |y| and its count.
        values[k, 0], values[k, 1] = 0.0, -weight * step
        if len(sums) > 2:
            values[k, 2], values[k, 3] = weight * (abs(before - step) - abs(before)), 0.0
            size += values[k, 2]
    # Pool the two sides, whose means are now `apart`: the variance is that within them plus that between them.
    share, apart = tree.sums[small, 0] / sums[0], moved.mean - step - kept.mean
    root.mean = kept.mean + share * apart
    root.variance = share * moved.variance + (1 - share) * (kept.variance + share * apart * apart)
    root.reach = max(moved.reach + abs(apart) * (1 - share), kept.reach + abs(apart) * share)
    sums[1] = sums[0] * root.mean
    if len(sums) > 2:
        sums[2] += size
    return len(own)


# What the algorithms read from a finished tree


@inner
def number_rows(order: Array, work: Array, leaves: Array, low: int, high: int, out: Array) -> None:
    """Write out[row], for the tree's rows in low:high, as the position in `leaves` of the row's leaf."""
    tile = max(_TILE, _LEAF_ROWS * len(leaves))
    for start in range(low, high, tile):
        part = out[start : min(high, start + tile)]
        # A leaf whose rows are not listed has all those that the other leaves do not overwrite.
        for k in range(len(leaves)):
            if not work[leaves[k]].listed:
                for row in range(len(part)):
                    part[row] = k
        for k in range(len(leaves)):
            if work[leaves[k]].listed:
                own = order[work[leaves[k]].start : work[leaves[k]].stop]
                own = own[_first_from(own, start) : _first_from(own, start + len(part))]
                for i in range(len(own)):
                    out[own[i]] = k


write_leaves = kernel(number_rows)  # the same, for Python to call


@kernel
def vote_by_majority(seen: Array, sums: Array, labels: Array, exponents: Array) -> float:
    """SAMME's vote: label each leaf by its heaviest class in `seen`, and return the weighted error on `sums`.

    Both are (leaves, classes). `exponents` gets the log of the factor on each weight for a vote of 1. It is higher by 1
    for the wrong classes than for the right one, and zero on average.
    """
    mistaken = right = 0.0
    for leaf in range(len(seen)):
        best = 0
        for c in range(seen.shape[1]):
            if seen[leaf, c] > seen[leaf, best] * (1 + TINY):  # so that rounding never breaks a tie
                best = c
        for c in range(seen.shape[1]):
            exponents[leaf, c] = 1 / seen.shape[1] - (c == best)
            mistaken += sums[leaf, c] * (c != best)
        labels[leaf], right = best, right + sums[leaf, best]
    return mistaken / (mistaken + right)
