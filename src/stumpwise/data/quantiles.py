"""Weighted medians of the learners' values, for many rows at once."""

import numpy as np

from stumpwise.runtime.jit import inner, kernel
from stumpwise.runtime.types import Array

# MERGED core.quantiles: Weighted quantiles, of many groups of rows at once.


_SLACK = 1 - 1e-12  # so that the order of a sum does not choose between two values


@inner
def _select(values: Array, weights: Array, spare_values: Array, spare_weights: Array, wanted: float) -> float:
    """The least value with at least `wanted` weight at or below it. It overwrites all four arrays."""
    count = len(values)
    while count > 1:
        first, middle, last = values[0], values[count >> 1], values[count - 1]
        pivot = max(min(first, middle), min(max(first, middle), last))
        n_below = n_above = np.uint64(0)
        below = equal = 0.0
        for k in range(count):  # without a branch, since each would be a guess
            value, weight = values[k], weights[k]
            values[n_below] = spare_values[n_above] = value
            weights[n_below] = spare_weights[n_above] = weight
            below += weight * np.float64(value < pivot)
            equal += weight * np.float64(value == pivot)
            n_below += np.uint64(value < pivot)
            n_above += np.uint64(value > pivot)
        if n_below and below >= wanted:
            count = np.int64(n_below)  # type: ignore[assignment]
        elif not n_above or below + equal >= wanted:
            return pivot
        else:
            count, wanted = np.int64(n_above), wanted - below - equal  # type: ignore[assignment]
            values, weights, spare_values, spare_weights = spare_values, spare_weights, values, weights
    return values[0]


@kernel
def _by_group(
    values: Array, weights: Array, groups: Array, level: float, space: Array, ends: Array, out: Array
) -> None:
    """`ends` and `out` start as zeros."""
    for row in range(len(values)):
        ends[np.uint64(groups[row])] += 1
        out[np.uint64(groups[row])] += weights[row]
    start = 0
    for group in range(len(out)):
        start, ends[group] = start + ends[group], start
    for row in range(len(values)):
        at = np.uint64(ends[np.uint64(groups[row])])
        space[0, at], space[1, at] = values[row], weights[row]
        ends[np.uint64(groups[row])] += 1
    start = 0
    for group in range(len(out)):
        stop, wanted = ends[group], level * out[group] * _SLACK
        if stop > start:
            out[group] = _select(space[0, start:stop], space[1, start:stop], space[2], space[3], wanted)
        start = stop


def group_quantiles(values: Array, weights: Array, groups: Array, count: int, level: float, space: Array) -> Array:
    """The lower quantile of each of `count` groups, or 0 if it is empty. `space` is four rows as long as `values`."""
    out = np.zeros(count)
    _by_group(values, weights, groups, float(level), space, np.zeros(count, np.int64), out)
    return out


def quantile(values: Array, weights: Array, level: float) -> float:
    """The least value with at least that share of the weight at or below it."""
    groups, space = np.zeros(len(values), np.int32), np.empty((4, len(values)))
    return float(group_quantiles(values, weights, groups, 1, level, space)[0])


# MERGED tree.medians: Weighted medians of the learners' values, for many rows at once.


_TILE = 256


@kernel
def _halve(values: Array, weights: Array, space: Array, out: Array) -> None:
    """The lower weighted median of each column of `values`, by halving its range of values for a tile at a time."""
    low, high, pivot, below, under, over = space[0], space[1], space[2], space[3], space[4], space[5]
    half = 0.0
    for t in range(len(weights)):
        half += weights[t] / 2
    for first in range(0, len(out), _TILE):
        count = min(_TILE, len(out) - first)
        for i in range(count):
            low[i] = high[i] = values[0, first + i]
        for t in range(1, len(weights)):
            own = values[t, first:]
            for i in range(count):
                low[i], high[i] = min(low[i], own[i]), max(high[i], own[i])
        unsettled = count
        while unsettled:
            for i in range(count):
                middle = low[i] / 2 + high[i] / 2
                pivot[i] = middle if (middle >= low[i]) & (middle < high[i]) else low[i]
                below[i], under[i], over[i] = 0.0, low[i], high[i]
            for t in range(len(weights)):
                own, weight = values[t, first:], weights[t]
                for i in range(count):
                    value = own[i]
                    passed = value <= pivot[i]
                    below[i] += weight if passed else 0.0
                    under[i] = value if passed & (value > under[i]) else under[i]
                    over[i] = value if (not passed) & (value < over[i]) else over[i]
            unsettled = 0
            for i in range(count):
                low[i], high[i] = (low[i], under[i]) if below[i] >= half else (over[i], high[i])
                unsettled += low[i] < high[i]
        for i in range(count):
            out[first + i] = low[i]


@kernel
def _insert(
    values: Array, weight: float, count: int, total: float, ordered: Array, state: Array, medians: Array
) -> None:
    """Add a value to each row's `count` ordered pairs of value and weight, and move its lower weighted median.

    A row's state is its median's place, and the weight before that place.
    """
    for row in range(len(values)):
        own, value, gap, place, before = ordered[row], values[row], count, np.int64(state[row, 0]), state[row, 1]
        while gap > 0 and own[gap - 1, 0] > value:
            own[gap, 0], own[gap, 1] = own[gap - 1, 0], own[gap - 1, 1]
            gap -= 1
        own[gap, 0], own[gap, 1] = value, weight
        if gap <= place and count:
            place, before = place + 1, before + weight
        while place and before >= total / 2:
            place -= 1
            before -= own[place, 1]
        while place < count and before + own[place, 1] < total / 2:
            before += own[place, 1]
            place += 1
        state[row, 0], state[row, 1], medians[row] = place, before, own[place, 0]


def weighted_median(values: Array, weights: Array) -> Array:
    """The lower weighted median of each column."""
    out = np.empty(values.shape[1])
    _halve(values, np.array(weights), np.empty((6, _TILE)), out)
    return out


class RunningMedian:
    """Each row's values so far, kept in order, and its place among them."""

    def __init__(self, n_rows: int) -> None:
        self.medians, self._count, self._total = np.zeros(n_rows), 0, 0.0
        self._sorted, self._state = np.empty((n_rows, 0, 2)), np.zeros((n_rows, 2))

    def add(self, values: Array, weight: float) -> None:
        if self._count == self._sorted.shape[1]:
            self._sorted, old = np.empty((len(values), self._count * 3 // 2 + 8, 2)), self._sorted
            self._sorted[:, : self._count] = old
        self._total += weight
        _insert(values, weight, self._count, self._total, self._sorted, self._state, self.medians)
        self._count += 1
