"""What each split gains, and the most that any split inside a bin could gain.

Candidates are running sums over a list of cells, scaled so that the node weighs 1. Each stage is a flat loop over
all candidates, which the compiler turns into vector instructions.
"""

import math

import numpy as np

from stumpwise.runtime.elementary import log
from stumpwise.runtime.intrinsics import multiply_add
from stumpwise.runtime.jit import inline, inner
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.layout import CLASSES, CONTINUES, ERROR, GINI, NORMALISER, PAIRS, RAGGED, TARGETS, TINY

REALS = 8  # rows of Scratch.reals that this file uses


@inner
def _running_sums(
    cells: Array, width: int, steps: Array, flags: Array, a: int, b: int, unit: float, out_a: Array, out_b: Array
) -> None:
    sum_a = sum_b = 0.0
    for t in range(len(steps)):
        at, keep = np.uint64(steps[t] * width), np.float64(flags[t] & CONTINUES)
        sum_a = multiply_add(sum_a, keep, cells[at + np.uint64(a)])
        sum_b = multiply_add(sum_b, keep, cells[at + np.uint64(b)])
        out_a[t], out_b[t] = sum_a * unit, sum_b * unit


@inline
def _running_weight(
    cells: Array, spec: Record, steps: Array, flags: Array, total: Array, unit: float, out: Array, present: Array
) -> None:
    count, running = 0, 0.0
    if spec.channels < len(present):
        for c in range(spec.channels):
            present[count] = c
            count += total[c] != 0
    few = 0 < 2 * count < spec.channels  # as deep in a tree on many classes
    for t in range(len(steps)):
        cell, even, odd = cells[steps[t] * spec.width :], 0.0, 0.0
        if few:
            for k in range(count):
                even += cell[np.uint64(present[k])]
        else:
            for pair in range(spec.channels >> 1):
                even, odd = even + cell[2 * pair], odd + cell[2 * pair + 1]
            even += cell[spec.channels - 1] if spec.channels & 1 else 0.0
        running = multiply_add(running, flags[t] & CONTINUES, even + odd)
        out[t] = running * unit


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
    if criterion == GINI:
        for t in range(len(out)):
            left = a[t] + b[t]
            excess = a[t] - share * left
            out[t] = total * excess * excess / max(left * (total - left), TINY * total)
    elif criterion == NORMALISER:
        whole = _root(total_a, total_b)
        for t in range(len(out)):
            out[t] = whole - _root(a[t], b[t]) - _root(total_a - a[t], total_b - b[t])
    else:
        for t in range(len(out)):
            left = a[t] + b[t]
            out[t] = _surprise(a[t], share * left) + _surprise(total_a - a[t], share * (total - left))


@inner
def _add_term(
    a: Array, b: Array, total_a: float, total_b: float, criterion: int, times: float, reals: Array, gains: Array,
    bounds: Array,
) -> None:  # fmt: skip
    """Add one convex term. Inside a bin it is at most its greatest value at the corners of the bin's box."""
    n = len(gains)
    edge, one, other = reals[4, :n], reals[5, : n - 1], reals[6, : n - 1]
    _pair_gains(a, b, total_a, total_b, criterion, edge)
    for t in range(n):
        gains[t] += times * edge[t]
    if len(bounds):
        _pair_gains(a, b[1:], total_a, total_b, criterion, one)
        _pair_gains(a[1:], b, total_a, total_b, criterion, other)
        for t in range(n - 1):
            bounds[t + 1] += times * max(max(edge[t], edge[t + 1]), max(one[t], other[t]))


@inline
def _label_gains(
    cells: Array, steps: Array, flags: Array, total: Array, unit: float, spec: Record, reals: Array, gains: Array,
    bounds: Array, a: int, b: int,
) -> None:  # fmt: skip
    """One two-class problem between channels a and b."""
    weight, left_a, left_b = reals[0], reals[1], reals[2]
    _running_sums(cells, spec.width, steps, flags, a, b, unit, left_a, left_b)
    for t in range(len(gains)):
        weight[t] += left_a[t] + left_b[t]
    _add_term(left_a, left_b, total[a] * unit, total[b] * unit, spec.criterion, 2.0, reals, gains, bounds)


@inline
def _class_gains(
    cells: Array, steps: Array, flags: Array, total: Array, unit: float, spec: Record, reals: Array, gains: Array,
    bounds: Array,
) -> None:  # fmt: skip
    """Any number of classes: one term for each class against the rest."""
    n, weight, rest, most_left, most_right = len(gains), reals[0], reals[3], reals[4], reals[5]
    _running_weight(cells, spec, steps, flags, total, unit, weight, rest.view(np.int64))
    most, ready = 0.0, -1
    squares = spec.criterion == GINI and not len(bounds)  # then the terms share a denominator
    for k in range(spec.channels):
        if total[k] == 0:
            continue
        own, share = reals[2 if ready == k else 1], total[k] * unit
        if ready != k:  # two classes' sums cost no more than one's
            ready = min(k + 1, spec.channels - 1)
            while ready + 1 < spec.channels and total[ready] == 0:
                ready += 1
            _running_sums(cells, spec.width, steps, flags, k, ready, unit, own, reals[2])
        if spec.criterion == ERROR:
            for t in range(n):
                most_left[t] = max(most_left[t] if most else 0.0, own[t])
                most_right[t] = max(most_right[t] if most else 0.0, share - own[t])
            most = max(most, share)
            continue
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
    if spec.criterion == ERROR:
        for t in range(n):
            gains[t] = most_left[t] + most_right[t] - most
        for t in range(1, len(bounds)):
            bounds[t] = most_left[t] + most_right[t - 1] - most


@inline
def _target_gains(
    cells: Array, steps: Array, flags: Array, unit: float, work: Record, spec: Record, reals: Array, gains: Array,
    bounds: Array,
) -> None:  # fmt: skip
    """Squared error, as a share of the node's variance."""
    weight, excess, size = reals[0], reals[1], reals[2]
    mean, per_variance, reach = work.mean, 1 / work.variance, work.reach**2
    _running_sums(cells, spec.width, steps, flags, 0, 1, unit, weight, excess)
    for t in range(len(gains)):
        excess[t] -= mean * weight[t]
        gains[t] = excess[t] * excess[t] * per_variance / max(weight[t] * (1 - weight[t]), TINY)
    if len(bounds):
        _running_sums(cells, spec.width, steps, flags, 2, 2, unit, size, size)
        for t in range(len(bounds) - 1):
            before, after = weight[t], weight[t + 1]
            swing = size[t + 1] - size[t] + abs(mean) * (after - before)  # at least the bin's sum of w|y - mean|
            furthest = (abs(excess[t] + excess[t + 1]) + swing) / 2
            inside = furthest * furthest / max(min(before * (1 - before), after * (1 - after)), TINY * TINY)
            at_tail = reach * min(after, 1 - before) / max(max(1 - after, before), TINY)
            bounds[t + 1] = min(inside, at_tail) * per_variance


@inner
def evaluate(
    cells: Array, steps: Array, flags: Array, total: Array, node: Record, work: Record, spec: Record, reals: Array,
    gains: Array, bounds: Array,
) -> float:  # fmt: skip
    """Write each step's gain and, if `bounds` is not empty, its bound; -1 where there is no split. Return the best."""
    n, unit, weight = len(gains), 1 / node.weight, reals[0]
    for t in range(n):
        gains[t] = weight[t] = 0.0
    for t in range(len(bounds)):
        bounds[t] = 0.0
    present = first = last = 0
    for k in range(spec.channels):
        if total[k] != 0:
            present, first, last = present + 1, first if present else k, k
    two_classes = spec.form == CLASSES and present == 2 and (spec.criterion == GINI or spec.criterion == NORMALISER)
    if spec.form == TARGETS:
        _target_gains(cells, steps, flags, unit, work, spec, reals, gains, bounds)
    elif two_classes or spec.form == PAIRS:
        for pair in range(1 if two_classes else spec.channels >> 1):
            a, b = (first, last) if two_classes else (2 * pair, 2 * pair + 1)
            if total[a] + total[b] > 0:
                _label_gains(cells, steps, flags, total, unit, spec, reals, gains, bounds, a, b)
    else:
        _class_gains(cells, steps, flags, total, unit, spec, reals, gains, bounds)

    least = max(TINY, spec.min_weight * unit)
    for t in range(n):
        gains[t] = max(gains[t], 0.0) if (weight[t] > least) & (weight[t] < 1 - least) else -1.0
    if len(bounds):
        bounds[0] = -1.0
    for t in range(len(bounds) - 1):
        ragged = ((flags[t + 1] & RAGGED) != 0) & (weight[t + 1] - weight[t] > TINY / 16)
        bounds[t + 1] = bounds[t + 1] if ragged & (weight[t + 1] > least) & (weight[t] < 1 - least) else -1.0
    if spec.min_leaf > 1:
        rows, low, high = reals[1], spec.min_leaf, node.rows - spec.min_leaf
        _running_sums(cells, spec.width, steps, flags, spec.width - 1, spec.width - 1, 1.0, rows, rows)
        for t in range(n):
            gains[t] = gains[t] if (rows[t] >= low) & (rows[t] <= high) else -1.0
        for t in range(len(bounds) - 1):
            bounds[t + 1] = bounds[t + 1] if (rows[t + 1] > low) & (rows[t] < high) else -1.0
    # Floats of one sign sort as their bits do, and only the integer maximum is compiled to vector instructions.
    bits, best = gains.view(np.int64), np.float64(-1.0).view(np.int64)
    for t in range(n):
        best = max(best, bits[t])
    return np.int64(best).view(np.float64)
