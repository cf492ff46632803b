"""What each split gains, and the most that any split inside a bin could gain.

Sums are scaled so that the node weighs 1. Let p_c be class c's share of it, l_c and r_c the class's weights on the two
sides of a split, and L and R = 1 - L the weights of those sides. The gain is the fall in impurity:

    Gini           sum over c of (l_c - p_c L)² / (L R)
    entropy        sum over c of l_c log2(l_c / (p_c L)) + r_c log2(r_c / (p_c R))
    error          max l_c + max r_c - max p_c
    normaliser     2 (sqrt(p_0 p_1) - sqrt(l_0 l_1) - sqrt(r_0 r_1)), the fall in Z (Schapire and Singer 1999)
    squared error  D² / (L R) / variance, where D is the sum of w (y - mean) on the left

With many labels, each label is a problem of two classes, and their gains are added.

Bounds are what make exact splits cheap. Gini, entropy and the normaliser are sums of terms f(a, b), where a and b are
the left-hand weights of one class and of the rest, and each f is convex. As the threshold moves through a bin, a and b
only rise, from (a0, b0) at the bin's lower edge to (a1, b1) at its upper edge. So every split inside the bin lies in
that box, and a convex function is greatest at a corner:

    f(a, b) <= max(f(a0, b0), f(a1, b1), f(a0, b1), f(a1, b0))

This needs nothing but the histogram. `splitting` reads the rows of only those bins whose bound could win. Error and
squared error have bounds of their own, given at `_error_gains` and `_target_gains`.

The candidates are steps: running sums over a list of cells. Step t's bound covers the bin that it adds to step t - 1.
Each part of the work is a flat loop over all the steps, which the compiler turns into vector instructions. That is why
conditions in these loops are joined by `&`, and select values instead of branching.
"""

import math

import numpy as np

from stumpwise.runtime.intrinsics import LANES, eight_bytes, log, sum_pairs
from stumpwise.runtime.jit import inline, inner
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.structs import CLASSES, CONTINUES, ERROR, GINI, NORMALISER, PAIRS, RAGGED, TARGETS, TINY, Scratch

REALS = 4  # rows of Scratch.reals that this file works in
_ALL_CONTINUE = CONTINUES * 0x0101010101010101  # that flag in each of eight steps


@inner
def evaluate(
    cells: Array, steps: Array, flags: Array, total: Array, node: Record, work: Record, spec: Record, space: Scratch,
    gains: Array, bounds: Array, direction: int,
) -> float:  # fmt: skip
    """Write each step's gain and, if `bounds` is not empty, its bound. Return the best gain.

    `steps` names the cells to add up, and `total` has the node's sums. A gain is -1 where the split is not allowed, and
    a bound is -1 where there is nothing to find inside the bin. `direction` is that of the steps' columns.
    """
    n, unit, left = len(gains), 1 / node.weight, space.left
    room = whole_vectors(n)
    if spec.form == TARGETS:
        # Gains need only w and w y. A cell's other two sums serve the bounds and the limit on a leaf's rows.
        n_sums = spec.width if len(bounds) or spec.min_leaf > 1 else 2
        for c in range(0, n_sums, 2):
            _running_sums(cells[c:], spec.width, steps, flags, unit, left[c * room :], left[(c + 1) * room :])
        _target_gains(left, work, gains, bounds)
    else:
        _sum_channels(cells, steps, flags, total, unit, left)
        _channel_gains(left, total, unit, spec, space.reals, gains, bounds)
    if direction and spec.form == TARGETS:
        _require_target_order(left, work.mean, direction, gains, bounds)
    elif direction:
        _require_class_order(left, total, direction, gains, bounds)
    if spec.min_leaf > 1:
        counts = left[(spec.width - 1) * room :]  # scaled by `unit`, as all the running sums are
        _require_rows(counts, spec.min_leaf * unit, (node.rows - spec.min_leaf) * unit, gains, bounds)
    weight = left if spec.form == TARGETS else space.reals[0]
    least = max(TINY, spec.min_weight * unit)
    if len(bounds):
        bounds[0] = -1.0
    # Keep a bound only if its bin has several values and some of the node's weight, and if a split inside it could
    # leave enough weight on both sides. Rounding may have taken it a little below zero.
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


@inline
def greatest(values: Array) -> float:
    """The greatest of the values that are not negative; or a negative number if there are none."""
    # Floats of one sign sort as their bits do, and only the integer maximum is compiled to vector instructions.
    bits, best = values.view(np.int64), np.float64(-1.0).view(np.int64)
    for t in range(len(bits)):
        best = max(best, bits[t])
    return np.int64(best).view(np.float64)


@inline
def whole_vectors(n: int) -> int:
    """The room that each channel's n running sums get, so that they all start on a cache line."""
    return (n + LANES - 1) & -LANES


# Running sums


@inline
def _sum_channels(cells: Array, steps: Array, flags: Array, total: Array, unit: float, left: Array) -> None:
    """Write the running sums of each channel that the node has, one after the other in `left`."""
    width, room = len(total), whole_vectors(len(steps))
    c = 0
    while c < width:
        if total[c] != 0:
            c = min(c, width - 2)  # channels are summed in twos, so the last goes with the one before it
            _running_sums(cells[c:], width, steps, flags, unit, left[c * room :], left[(c + 1) * room :])
            c += 1
        c += 1


@inner
def _running_sums(cells: Array, width: int, steps: Array, flags: Array, unit: float, a: Array, b: Array) -> None:
    """Write to a and b the running sums of the cells' first two values, times `unit`.

    A run of steps starts afresh wherever the flag CONTINUES is absent. Each run is summed eight steps at a time from
    its own start, so its rounding does not depend on which columns are evaluated with it.
    """
    t = 0
    while t < len(steps):
        sum_a = sum_b = 0.0
        # Eight steps are taken at once if they all continue the run, except that the run's first step does not.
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
def _sum_weights(left: Array, total: Array, first: int, last: int, weight: Array, gains: Array) -> None:
    """Write each step's left-hand weight, which is the sum of the channels first..last, and clear the gains."""
    n = len(gains)
    one, other = left[first * whole_vectors(n) :], left[last * whole_vectors(n) :]
    for t in range(n):
        weight[t], gains[t] = one[t] + (other[t] if last > first else 0.0), 0.0
    for c in range(first + 1, last):
        if total[c] != 0:
            own = left[c * whole_vectors(n) :]
            for t in range(n):
                weight[t] += own[t]


# Classes and labels


@inline
def _channel_gains(
    left: Array, total: Array, unit: float, spec: Record, reals: Array, gains: Array, bounds: Array
) -> None:
    """Gains and bounds for classes or labels. It leaves each step's left-hand weight in reals[0]."""
    room = whole_vectors(len(gains))
    for t in range(len(bounds)):
        bounds[t] = 0.0
    present = first = last = 0
    for c in range(spec.channels):
        if total[c] != 0:
            present, first, last = present + 1, first if present else c, c
    _sum_weights(left, total, first, last, reals[0], gains)
    two_classes = spec.form == CLASSES and present == 2 and (spec.criterion == GINI or spec.criterion == NORMALISER)
    if two_classes or spec.form == PAIRS:
        # Each label, or a node's only two classes, is one problem between two channels. The two channels' terms are
        # equal, so one is taken twice.
        for pair in range(1 if two_classes else spec.channels >> 1):
            a, b = (first, last) if two_classes else (2 * pair, 2 * pair + 1)
            if total[a] != 0 and total[b] != 0:
                share_a, share_b = total[a] * unit, total[b] * unit
                left_a, left_b = left[a * room :], left[b * room :]
                _add_term(left_a, left_b, share_a, share_b, spec.criterion, 2.0, reals, gains, bounds)
    elif spec.criterion == ERROR:
        _error_gains(left, total, unit, spec.channels, reals, gains, bounds)
    else:
        _class_gains(left, total, unit, spec, reals, gains, bounds)


@inline
def _class_gains(
    left: Array, total: Array, unit: float, spec: Record, reals: Array, gains: Array, bounds: Array
) -> None:
    """Gini or entropy for any number of classes: one term for each class against the rest."""
    n, weight, rest = len(gains), reals[0], left[spec.width * whole_vectors(len(gains)) :]
    # Gini's terms share the denominator L R, so where no bounds are wanted, one division serves every class.
    squares = spec.criterion == GINI and not len(bounds)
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
def _error_gains(
    left: Array, total: Array, unit: float, channels: int, reals: Array, gains: Array, bounds: Array
) -> None:
    """The fall in weighted error, when each side votes for its heaviest class.

    Through a bin, every class's weight rises on the left and falls on the right. So the bound takes the left side from
    the bin's upper edge, and the right side from its lower edge.
    """
    n, most_left, most_right, most = len(gains), reals[1], reals[2], 0.0
    for c in range(channels):
        if total[c] != 0:
            own, share = left[c * whole_vectors(n) :], total[c] * unit
            for t in range(n):  # `most` is zero for the first class, when the work space holds nothing yet
                most_left[t] = max(most_left[t] if most else 0.0, own[t])
                most_right[t] = max(most_right[t] if most else 0.0, share - own[t])
            most = max(most, share)
    for t in range(n):
        gains[t] = most_left[t] + most_right[t] - most
    for t in range(1, len(bounds)):
        bounds[t] = most_left[t] + most_right[t - 1] - most


@inner
def _add_term(
    a: Array, b: Array, total_a: float, total_b: float, criterion: int, times: float, reals: Array, gains: Array,
    bounds: Array,
) -> None:  # fmt: skip
    """Add `times` a convex term to the gains, and its greatest value at each bin's four corners to the bounds."""
    n, total = len(gains), total_a + total_b
    edge, one, other = reals[1, :n], reals[2, : n - 1], reals[3, : n - 1]
    if criterion == GINI:
        _add_gini(a, b, total_a / total, total, times * total, edge, gains, bounds)
        return
    _pair_gains(a, b, total_a, total_b, criterion, edge)
    for t in range(n):
        gains[t] += times * edge[t]
    if len(bounds):
        # Two corners are the bin's edges. At the others, the bin's rows of one channel go left and the rest right.
        _pair_gains(a, b[1:], total_a, total_b, criterion, one)
        _pair_gains(a[1:], b, total_a, total_b, criterion, other)
        for t in range(n - 1):
            bounds[t + 1] += times * max(max(edge[t], edge[t + 1]), max(one[t], other[t]))


@inline
def _add_gini(
    a: Array, b: Array, share: float, total: float, times: float, edge: Array, gains: Array, bounds: Array
) -> None:
    """`_add_term` for Gini's criterion. `share` is channel a's share of the `total` of both."""
    for t in range(len(gains)):
        above, below = _gini(a[t], b[t], share, total)
        edge[t] = gain = times * above / below
        gains[t] += gain
    for t in range(len(bounds) - 1):
        above, below = _gini(a[t], b[t + 1], share, total)
        other_above, other_below = _gini(a[t + 1], b[t], share, total)
        # Compare the two corners by cross-multiplying, so that only the greater needs a division.
        other = other_above * below > above * other_below
        corner = times * (other_above if other else above) / (other_below if other else below)
        bounds[t + 1] += max(max(edge[t], edge[t + 1]), corner)


@inline
def _gini(a: float, b: float, share: float, total: float) -> tuple[float, float]:
    """Gini's term, over the total, as a numerator and a denominator. Division is slow, so it is left to the caller."""
    left = a + b
    excess = a - share * left
    return excess * excess, max(left * (total - left), TINY * total)


@inner
def _pair_gains(a: Array, b: Array, total_a: float, total_b: float, criterion: int, out: Array) -> None:
    """The normaliser's or the entropy's term for channel a against channel b, given their left-hand sums."""
    total = total_a + total_b
    share = total_a / total
    if criterion == NORMALISER:
        whole = _root_of_product(total_a, total_b)
        for t in range(len(out)):
            out[t] = whole - _root_of_product(a[t], b[t]) - _root_of_product(total_a - a[t], total_b - b[t])
    else:
        for t in range(len(out)):
            left = a[t] + b[t]
            out[t] = _entropy_term(a[t], share * left) + _entropy_term(total_a - a[t], share * (total - left))


@inline
def _entropy_term(seen: float, expected: float) -> float:
    """One class's part of the entropy gain on one side, in bits: seen log(seen / expected) - seen + expected.

    The last two terms cancel over the two sides. With them, each part is convex and never negative.
    """
    seen, expected = max(seen, 0.0), max(expected, 1e-300)
    return (seen * log(max(seen / expected, 1e-300)) - seen + expected) * (1 / math.log(2.0))


@inline
def _root_of_product(a: float, b: float) -> float:
    return math.sqrt(a * b if (a > TINY) & (b > TINY) else 0.0)  # a root would magnify rounding noise


# Regression, the limit on a leaf's rows, and monotone constraints


@inline
def _target_gains(left: Array, work: Record, gains: Array, bounds: Array) -> None:
    """The fall in squared error, as a share of the node's variance: D² / (L R) / variance.

    D is the sum of w (y - mean) on the left. It may rise and fall within a bin, so there is no box. The bound is the
    lesser of two others:

    - D goes from D0 to D1 in moves whose sizes add up to at most some swing V, so |D| <= (|D0 + D1| + V) / 2. The
      product L R is concave, so it is least at one of the bin's edges.
    - That is useless at the ends of a column, where L R nears zero. But no target is further than `reach` from the
      mean, so |D| <= reach min(L, R), and D² / (L R) <= reach² min(L, R) / max(L, R).
    """
    n = len(gains)
    weight, total, size = left, left[whole_vectors(n) :], left[2 * whole_vectors(n) :]
    mean, per_variance, reach_squared = work.mean, 1 / work.variance, work.reach**2
    for t in range(n):
        gains[t] = (total[t] - mean * weight[t]) ** 2 * per_variance / max(weight[t] * (1 - weight[t]), TINY)
    for t in range(len(bounds) - 1):
        before, after = weight[t], weight[t + 1]
        swing = size[t + 1] - size[t] + abs(mean) * (after - before)  # at least the bin's sum of w|y - mean|
        furthest = (abs(total[t] + total[t + 1] - mean * (before + after)) + swing) / 2
        inside = furthest * furthest / max(min(before * (1 - before), after * (1 - after)), TINY * TINY)
        at_tail = reach_squared * min(after, 1 - before) / max(max(1 - after, before), TINY)
        bounds[t + 1] = min(inside, at_tail) * per_variance


@inline
def _require_rows(rows: Array, low: float, high: float, gains: Array, bounds: Array) -> None:
    """Rule out the splits, and the bins, that cannot put between `low` and `high` rows on the left."""
    for t in range(len(gains)):
        gains[t] = gains[t] if (rows[t] >= low) & (rows[t] <= high) else -np.inf
    for t in range(len(bounds) - 1):
        bounds[t + 1] = bounds[t + 1] if (rows[t + 1] > low) & (rows[t] < high) else -1.0


@inner
def _require_target_order(left: Array, mean: float, direction: int, gains: Array, bounds: Array) -> None:
    """Rule out the splits whose left side's mean is on the wrong side of the node's, and the bins with no other."""
    n = len(gains)
    weight, total, size = left, left[whole_vectors(n) :], left[2 * whole_vectors(n) :]
    for t in range(n):
        gains[t] = gains[t] if direction * (total[t] - mean * weight[t]) <= 0 else -np.inf
    for t in range(len(bounds) - 1):  # D stays within half its swing of the mean of its ends, as in `_target_gains`
        swing = size[t + 1] - size[t] + abs(mean) * (weight[t + 1] - weight[t])
        ends = total[t] + total[t + 1] - mean * (weight[t] + weight[t + 1])
        bounds[t + 1] = bounds[t + 1] if direction * ends <= swing else -1.0


@inner
def _require_class_order(left: Array, total: Array, direction: int, gains: Array, bounds: Array) -> None:
    """The same for two classes: the left side must take no more of the class that rises than of the other."""
    rising = 1 if direction > 0 else 0
    own, other = left[rising * whole_vectors(len(gains)) :], left[(1 - rising) * whole_vectors(len(gains)) :]
    own_total, other_total = total[rising], total[1 - rising]
    for t in range(len(gains)):
        gains[t] = gains[t] if own[t] * other_total <= other[t] * own_total else -np.inf
    for t in range(len(bounds) - 1):
        bounds[t + 1] = bounds[t + 1] if own[t] * other_total <= other[t + 1] * own_total else -1.0
