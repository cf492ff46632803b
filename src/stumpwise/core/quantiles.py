"""Weighted quantiles, of many groups of rows at once."""

import numpy as np

from stumpwise.runtime.jit import inner, kernel
from stumpwise.runtime.types import Array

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
