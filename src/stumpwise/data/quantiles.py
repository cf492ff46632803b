"""Weighted quantiles and medians, without sorting.

The lower quantile at level q is the least value that has at least a share q of the weight at or below it. Three methods
suit three shapes of problem:

- `group_quantiles` selects within a few large groups, such as the residuals in each leaf of a tree.
- `weighted_median` bisects many short columns at once: the learners' predictions for each row, in AdaBoost.R2.
- `RunningMedian` keeps those medians up to date as learners are added, for staged predictions.
"""

import numpy as np

from stumpwise.runtime.jit import inner, kernel
from stumpwise.runtime.types import Array

# Quantiles of groups of rows


_SLACK = 1 - 1e-12  # so that the order of a sum does not choose between two values


def group_quantiles(values: Array, weights: Array, groups: Array, count: int, level: float, space: Array) -> Array:
    """The lower quantile of each of `count` groups, or 0 if it is empty. `space` is four rows as long as `values`."""
    out = np.zeros(count)
    _select_by_group(values, weights, groups, float(level), space, np.zeros(count, np.int64), out)
    return out


def quantile(values: Array, weights: Array, level: float) -> float:
    """The least value with at least that share of the weight at or below it."""
    groups, space = np.zeros(len(values), np.int32), np.empty((4, len(values)))
    return float(group_quantiles(values, weights, groups, 1, level, space)[0])


@inner
def _select(values: Array, weights: Array, spare_values: Array, spare_weights: Array, wanted: float) -> float:
    """The least value with at least `wanted` weight at or below it. It overwrites all four arrays.

    This is quickselect. Each pass packs the values below a pivot to the front, and those above it into the spare
    arrays, and goes on with the side in which the wanted weight is reached.
    """
    count = len(values)
    while count > 1:
        first, middle, last = values[0], values[count >> 1], values[count - 1]
        pivot = max(min(first, middle), min(max(first, middle), last))  # the median of the three
        n_below = n_above = np.uint64(0)
        below = equal = 0.0
        # A branch here would often be mispredicted. So each value is written to both sides, and only one moves on.
        for k in range(count):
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
def _select_by_group(
    values: Array, weights: Array, groups: Array, level: float, space: Array, ends: Array, out: Array
) -> None:
    """Bring each group's rows together by a counting sort, and select within each. `ends` and `out` start as zeros.

    Until a group's quantile is known, `out` holds its total weight.
    """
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


# Medians of the learners' predictions


_TILE = 256


def weighted_median(values: Array, weights: Array) -> Array:
    """The lower weighted median of each column."""
    out = np.empty(values.shape[1])
    _bisect_medians(values, np.array(weights), np.empty((6, _TILE)), out)
    return out


@kernel
def _bisect_medians(values: Array, weights: Array, space: Array, out: Array) -> None:
    """The lower weighted median of each column of `values`, by bisection between its least and greatest values.

    A step sums the weight at or below the midpoint, and finds the nearest values `under` and `over` it. The bound that
    moves goes to one of those, so the bounds are always real values, and they meet at the median exactly. A tile of
    columns takes each step together and without branches, so that the inner loops use vector instructions.
    """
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
        n_open = count
        while n_open:
            for i in range(count):
                middle = low[i] / 2 + high[i] / 2  # between neighbouring floats, it may round up to `high`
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
            n_open = 0
            for i in range(count):
                low[i], high[i] = (low[i], under[i]) if below[i] >= half else (over[i], high[i])
                n_open += low[i] < high[i]
        for i in range(count):
            out[first + i] = low[i]


class RunningMedian:
    """Each row's lower weighted median of the values so far. Those are kept in order, so it moves only a few places."""

    def __init__(self, n_rows: int) -> None:
        self.medians, self._count, self._total = np.zeros(n_rows), 0, 0.0
        self._sorted, self._state = np.empty((n_rows, 0, 2)), np.zeros((n_rows, 2))

    def add(self, values: Array, weight: float) -> None:
        if self._count == self._sorted.shape[1]:
            self._sorted, old = np.empty((len(values), self._count * 3 // 2 + 8, 2)), self._sorted
            self._sorted[:, : self._count] = old
        self._total += weight
        _insert_sorted(values, weight, self._count, self._total, self._sorted, self._state, self.medians)
        self._count += 1


@kernel
def _insert_sorted(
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
            place, before = place + 1, before + weight  # the new value went in before the median
        while place and before >= total / 2:
            place -= 1
            before -= own[place, 1]
        while place < count and before + own[place, 1] < total / 2:
            before += own[place, 1]
            place += 1
        state[row, 0], state[row, 1], medians[row] = place, before, own[place, 0]
