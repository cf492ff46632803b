"""Weighted medians of the learners' values, for many rows at once."""

import numpy as np

from stumpwise.runtime.jit import kernel
from stumpwise.runtime.types import Array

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
