"""What happens to the rows between two trees."""

import numpy as np

from stumpwise.runtime.intrinsics import prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array
from stumpwise.tree.layout import TINY, Growing, Picked, Rows, Worker

FLOOR = 1e-280  # no weight falls to zero or into the slow subnormal floats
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
            prefetch(rows.weights, own[np.uint64(min(k + 32, len(own) - 1))])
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
def carry(worker: Worker, leaves: Array, factors: Array, state: Array, z: float) -> int:
    """Multiply weights by factors[leaf, channel] and normalise them, touching as few rows as possible.

    Each channel's usual factor goes into its scale, and into `worker.factors` for the histogram; they are planned here
    unless a normaliser `z` is given. Returns the number of rows picked to correct that histogram; or -1, changing no
    weight, when it is time to sum the rows afresh.
    """
    rows, tree, usual, ratios, count = worker.rows, worker.tree, worker.factors, state[1], 0
    if z == 0:
        z = plan_carry(tree, leaves, factors, rows.scale, state[0], usual)
    if z == 0:
        return -1
    for c in range(len(ratios)):
        rows.scale[c] *= usual[c]
    for k in range(len(leaves)):
        work, differs = tree.work[leaves[k]], False
        for c in range(len(ratios)):
            ratios[c] = factors[k, c] / z / usual[c]
            differs |= ratios[c] != 1 and tree.sums[leaves[k], c] != 0
        if differs:
            count = _scale_leaf(rows, worker.picked, rows.order[work.start : work.stop], ratios, count)
    for c in range(len(ratios)):
        total = 0.0
        for k in range(len(leaves)):
            total += tree.sums[leaves[k], c] * factors[k, c]
        tree.sums[0, c] = total / z
    tree.nodes[0].weight = 1.0
    return count


@kernel
def write_leaves(order: Array, work: Array, leaves: Array, out: Array) -> None:
    """Number each of the tree's rows by its leaf."""
    for k in range(len(leaves)):
        if not work[leaves[k]].listed:
            for row in range(len(out)):
                out[row] = k
    for k in range(len(leaves)):
        own = order[work[leaves[k]].start : work[leaves[k]].stop]
        if work[leaves[k]].listed:
            for i in range(len(own)):
                out[own[i]] = k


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
