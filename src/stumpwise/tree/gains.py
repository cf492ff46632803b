"""What each split gains, and the most that any split inside a bin could gain.

Candidates are running sums over a list of cells, scaled so that the node weighs 1. Each stage is a flat loop over
all candidates, which the compiler turns into vector instructions.
"""

import math

import numpy as np

from stumpwise.runtime.intrinsics import LANES, eight_bytes, log, sum_pairs
from stumpwise.runtime.jit import inline, inner
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.structs import CLASSES, CONTINUES, ERROR, GINI, NORMALISER, PAIRS, RAGGED, TARGETS, TINY, Scratch

# MERGED tree.gains: What each split gains, and the most that any split inside a bin could gain.
#
# Candidates are running sums over a list of cells, scaled so that the node weighs 1. Each stage is a flat loop over all
# candidates, which the compiler turns into vector instructions.


REALS = 4  # rows of Scratch.reals that this file uses
_ALL_CONTINUE = CONTINUES * 0x0101010101010101  # in eight steps' flags


@inline
def whole_vectors(n: int) -> int:
    """The room that each channel's n running sums get, so that they all start on a cache line."""
    return (n + LANES - 1) & -LANES


@inner
def _running_sums(cells: Array, width: int, steps: Array, flags: Array, unit: float, a: Array, b: Array) -> None:
    """Of the cells' first two values. Runs are summed eight steps at a time from their start, whatever comes before."""
    t = 0
    while t < len(steps):
        sum_a = sum_b = 0.0
        start, wanted = t, _ALL_CONTINUE - CONTINUES
        while t + LANES <= len(steps) and eight_bytes(flags, t) & wanted == wanted:
            sum_a, sum_b = sum_pairs(cells, width, steps, t, (sum_a, sum_b), unit, a, b)
            t, wanted = t + LANES, _ALL_CONTINUE
        while t < len(steps) and (t == start or flags[np.uint64(t)] & CONTINUES):
            cell = np.uint64(steps[np.uint64(t)] * width)
            sum_a, sum_b = sum_a + cells[cell], sum_b + cells[cell + np.uint64(1)]
            a[np.uint64(t)], b[np.uint64(t)] = sum_a * unit, sum_b * unit
            t += 1


@inline
def _sum_channels(cells: Array, steps: Array, flags: Array, total: Array, unit: float, left: Array) -> None:
    """Write the running sums of each channel that the node has, one after the other."""
    width, room = len(total), whole_vectors(len(steps))
    c = 0
    while c < width:
        if total[c] != 0:
            c = min(c, width - 2)
            _running_sums(cells[c:], width, steps, flags, unit, left[c * room :], left[(c + 1) * room :])
            c += 1
        c += 1


@inline
def _surprise(seen: float, expected: float) -> float:
    """One class's term of the entropy gain, in the centred form that is convex and never negative."""
    seen, expected = max(seen, 0.0), max(expected, 1e-300)
    return (seen * log(max(seen / expected, 1e-300)) - seen + expected) * (1 / math.log(2.0))


@inline
def _root(a: float, b: float) -> float:
    return math.sqrt(a * b if (a > TINY) & (b > TINY) else 0.0)  # a root would magnify rounding noise


@inner
def _pair_gains(a: Array, b: Array, total_a: float, total_b: float, criterion: int, out: Array) -> None:
    """The gain from telling channel a from channel b, given their left sums. It is convex in (a, b)."""
    total = total_a + total_b
    share = total_a / total
    if criterion == NORMALISER:
        whole = _root(total_a, total_b)
        for t in range(len(out)):
            out[t] = whole - _root(a[t], b[t]) - _root(total_a - a[t], total_b - b[t])
    else:
        for t in range(len(out)):
            left = a[t] + b[t]
            out[t] = _surprise(a[t], share * left) + _surprise(total_a - a[t], share * (total - left))


@inline
def _gini(a: float, b: float, share: float, total: float) -> tuple[float, float]:
    """The same under Gini's criterion, over the total. It is left as a fraction, since division is slow."""
    left = a + b
    excess = a - share * left
    return excess * excess, max(left * (total - left), TINY * total)


@inline
def _add_gini(
    a: Array, b: Array, share: float, total: float, times: float, edge: Array, gains: Array, bounds: Array
) -> None:
    for t in range(len(gains)):
        above, below = _gini(a[t], b[t], share, total)
        edge[t] = gain = times * above / below
        gains[t] += gain
    for t in range(len(bounds) - 1):
        above, below = _gini(a[t], b[t + 1], share, total)
        other_above, other_below = _gini(a[t + 1], b[t], share, total)
        other = other_above * below > above * other_below
        corner = times * (other_above if other else above) / (other_below if other else below)
        bounds[t + 1] += max(max(edge[t], edge[t + 1]), corner)


@inner
def _add_term(
    a: Array, b: Array, total_a: float, total_b: float, criterion: int, times: float, reals: Array, gains: Array,
    bounds: Array,
) -> None:  # fmt: skip
    """Add one convex term. Inside a bin it is at most its greatest value at the corners of the bin's box."""
    n, total = len(gains), total_a + total_b
    edge, one, other = reals[1, :n], reals[2, : n - 1], reals[3, : n - 1]
    if criterion == GINI:
        _add_gini(a, b, total_a / total, total, times * total, edge, gains, bounds)
        return
    _pair_gains(a, b, total_a, total_b, criterion, edge)
    for t in range(n):
        gains[t] += times * edge[t]
    if len(bounds):
        _pair_gains(a, b[1:], total_a, total_b, criterion, one)
        _pair_gains(a[1:], b, total_a, total_b, criterion, other)
        for t in range(n - 1):
            bounds[t + 1] += times * max(max(edge[t], edge[t + 1]), max(one[t], other[t]))


@inline
def _sum_weights(left: Array, total: Array, first: int, last: int, weight: Array, gains: Array) -> None:
    """Of the channels from `first` to `last`, and clear the gains."""
    n = len(gains)
    one, other = left[first * whole_vectors(n) :], left[last * whole_vectors(n) :]
    for t in range(n):
        weight[t], gains[t] = one[t] + (other[t] if last > first else 0.0), 0.0
    for c in range(first + 1, last):
        if total[c] != 0:
            own = left[c * whole_vectors(n) :]
            for t in range(n):
                weight[t] += own[t]


@inline
def _error_gains(
    left: Array, total: Array, unit: float, channels: int, reals: Array, gains: Array, bounds: Array
) -> None:
    n, most_left, most_right, most = len(gains), reals[1], reals[2], 0.0
    for c in range(channels):
        if total[c] != 0:
            own, share = left[c * whole_vectors(n) :], total[c] * unit
            for t in range(n):
                most_left[t] = max(most_left[t] if most else 0.0, own[t])
                most_right[t] = max(most_right[t] if most else 0.0, share - own[t])
            most = max(most, share)
    for t in range(n):
        gains[t] = most_left[t] + most_right[t] - most
    for t in range(1, len(bounds)):
        bounds[t] = most_left[t] + most_right[t - 1] - most


@inline
def _class_gains(
    left: Array, total: Array, unit: float, spec: Record, reals: Array, gains: Array, bounds: Array
) -> None:
    """Any number of classes: one term for each class against the rest."""
    n, weight, rest = len(gains), reals[0], left[spec.width * whole_vectors(len(gains)) :]
    squares = spec.criterion == GINI and not len(bounds)  # then the terms share a denominator
    for c in range(spec.channels):
        if total[c] == 0:
            continue
        own, share = left[c * whole_vectors(n) :], total[c] * unit
        if squares:
            for t in range(n):
                gains[t] += (own[t] - share * weight[t]) ** 2
            continue
        for t in range(n):
            rest[t] = weight[t] - own[t]
        _add_term(own, rest, share, 1 - share, spec.criterion, 1.0, reals, gains, bounds)
    if squares:
        for t in range(n):
            gains[t] /= max(weight[t] * (1 - weight[t]), TINY)


@inline
def _channel_gains(
    left: Array, total: Array, unit: float, spec: Record, reals: Array, gains: Array, bounds: Array
) -> None:
    """Of classes or labels. Each label, or a node's only two classes, is one problem between two channels."""
    n = len(gains)
    for t in range(len(bounds)):
        bounds[t] = 0.0
    present = first = last = 0
    for c in range(spec.channels):
        if total[c] != 0:
            present, first, last = present + 1, first if present else c, c
    _sum_weights(left, total, first, last, reals[0], gains)
    two_classes = spec.form == CLASSES and present == 2 and (spec.criterion == GINI or spec.criterion == NORMALISER)
    if two_classes or spec.form == PAIRS:
        for pair in range(1 if two_classes else spec.channels >> 1):
            a, b = (first, last) if two_classes else (2 * pair, 2 * pair + 1)
            if total[a] != 0 and total[b] != 0:
                share_a, share_b = total[a] * unit, total[b] * unit
                _add_term(
                    left[a * whole_vectors(n) :],
                    left[b * whole_vectors(n) :],
                    share_a,
                    share_b,
                    spec.criterion,
                    2.0,
                    reals,
                    gains,
                    bounds,
                )
    elif spec.criterion == ERROR:
        _error_gains(left, total, unit, spec.channels, reals, gains, bounds)
    else:
        _class_gains(left, total, unit, spec, reals, gains, bounds)


@inline
def _target_gains(left: Array, work: Record, gains: Array, bounds: Array) -> None:
    """Squared error, as a share of the node's variance."""
    n = len(gains)
    weight, total, size = left, left[whole_vectors(n) :], left[2 * whole_vectors(n) :]
    mean, per_variance, reach = work.mean, 1 / work.variance, work.reach**2
    for t in range(n):
        gains[t] = (total[t] - mean * weight[t]) ** 2 * per_variance / max(weight[t] * (1 - weight[t]), TINY)
    for t in range(len(bounds) - 1):
        before, after = weight[t], weight[t + 1]
        swing = size[t + 1] - size[t] + abs(mean) * (after - before)  # at least the bin's sum of w|y - mean|
        furthest = (abs(total[t] + total[t + 1] - mean * (before + after)) + swing) / 2
        inside = furthest * furthest / max(min(before * (1 - before), after * (1 - after)), TINY * TINY)
        at_tail = reach * min(after, 1 - before) / max(max(1 - after, before), TINY)
        bounds[t + 1] = min(inside, at_tail) * per_variance


@inline
def _need_rows(rows: Array, low: float, high: float, gains: Array, bounds: Array) -> None:
    """Rule out splits whose count of rows on the left is not between these."""
    for t in range(len(gains)):
        gains[t] = gains[t] if (rows[t] >= low) & (rows[t] <= high) else -np.inf
    for t in range(len(bounds) - 1):
        bounds[t + 1] = bounds[t + 1] if (rows[t + 1] > low) & (rows[t] < high) else -1.0


@inline
def greatest(values: Array) -> float:
    """Of those that are not negative; or else a negative number."""
    # Floats of one sign sort as their bits do, and only the integer maximum is compiled to vector instructions.
    bits, best = values.view(np.int64), np.float64(-1.0).view(np.int64)
    for t in range(len(bits)):
        best = max(best, bits[t])
    return np.int64(best).view(np.float64)


@inner
def evaluate(
    cells: Array, steps: Array, flags: Array, total: Array, node: Record, work: Record, spec: Record, space: Scratch,
    gains: Array, bounds: Array,
) -> float:  # fmt: skip
    """Write each step's gain and, if `bounds` is not empty, its bound; -1 where there is no split. Return the best."""
    n, unit, left = len(gains), 1 / node.weight, space.left
    if spec.form == TARGETS:
        for c in range(0, spec.width if len(bounds) or spec.min_leaf > 1 else 2, 2):
            _running_sums(
                cells[c:],
                spec.width,
                steps,
                flags,
                unit,
                left[c * whole_vectors(n) :],
                left[(c + 1) * whole_vectors(n) :],
            )
        _target_gains(left, work, gains, bounds)
    else:
        _sum_channels(cells, steps, flags, total, unit, left)
        _channel_gains(left, total, unit, spec, space.reals, gains, bounds)
    if spec.min_leaf > 1:
        _need_rows(
            left[(spec.width - 1) * whole_vectors(n) :],
            spec.min_leaf * unit,
            (node.rows - spec.min_leaf) * unit,
            gains,
            bounds,
        )
    weight, least = left if spec.form == TARGETS else space.reals[0], max(TINY, spec.min_weight * unit)
    if len(bounds):
        bounds[0] = -1.0
    for t in range(len(bounds) - 1):
        ragged = ((flags[t + 1] & RAGGED) != 0) & (weight[t + 1] - weight[t] > TINY / 16)
        bounds[t + 1] = (
            abs(bounds[t + 1])
            if ragged & (bounds[t + 1] > -1) & (weight[t + 1] > least) & (weight[t] < 1 - least)
            else -1.0
        )
    for t in range(n):
        possible = (weight[t] > least) & (weight[t] < 1 - least) & (gains[t] > -np.inf)
        gains[t] = max(gains[t], 0.0) if possible else -1.0
    return greatest(gains)


# MERGED tree.peaks: Where each worker's best gains are, so that nobody need look through them all again.


TURN = 32  # steps that are tested at once
_NOWHERE = 2**31 - 1


@inline
def clear(peak: Record) -> None:
    peak.edge, peak.bound, peak.inside, peak.first, peak.stop = -1.0, -1.0, -1.0, _NOWHERE, 0


@inline
def any_from(gains: Array, least: float) -> bool:
    count = 0
    for t in range(len(gains)):
        count += gains[t] >= least
    return count > 0


@inner
def next_from(gains: Array, bounds: Array, least: float, t: int) -> int:
    """The first step from t on whose gain or bound is this great, or the end. `bounds` may be empty."""
    while t < len(gains):
        stop = min(t + TURN, len(gains))
        if any_from(gains[t:stop], least) or (len(bounds) and any_from(bounds[t:stop], least)):
            while gains[np.uint64(t)] < least and not (len(bounds) and bounds[np.uint64(t)] >= least):
                t += 1
            return t
        t = stop
    return t


@inline
def note_block(peak: Record, best: float, start: int, gains: Array, bounds: Array) -> None:
    """Take in the steps from `start` on, whose best gain that is."""
    top = greatest(bounds)
    if best > max(peak.edge, peak.bound) + 2 * TINY:
        peak.first = _NOWHERE
    peak.edge, peak.bound = max(peak.edge, best), max(peak.bound, top)
    least = max(peak.edge, 0.0) - 2 * TINY
    if max(best, top) < least:
        return
    stop = len(gains)
    while not (
        any_from(gains[max(stop - TURN, 0) : stop], least) or any_from(bounds[max(stop - TURN, 0) : stop], least)
    ):
        stop -= TURN
    peak.stop = start + stop
    if peak.first == _NOWHERE:
        peak.first = start + next_from(gains, bounds, least, 0)


@inline
def best_gains(peaks: Array, b: int) -> tuple[float, float]:
    """At an edge, and inside a bin."""
    edge = inside = -1.0
    for worker in range(len(peaks)):
        edge, inside = max(edge, peaks[worker, b].edge), max(inside, peaks[worker, b].inside)
    return edge, inside


@inline
def promising(peaks: Array, b: int, least: float, with_edges: bool) -> tuple[int, int]:
    """A range of steps that holds every bound that is this great, and perhaps every such gain."""
    first, stop = _NOWHERE, 0
    for worker in range(len(peaks)):
        peak = peaks[worker, b]
        if peak.bound >= least or (with_edges and peak.edge >= least):
            first, stop = min(first, peak.first), max(stop, peak.stop)
    return first, stop
