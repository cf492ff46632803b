"""The algorithms' passes over every row, for when they cannot carry their histograms from round to round.

Leaves are cast to unsigned indices, which spares Numba's test for a negative one.
"""

from collections.abc import Callable, Sequence

import numpy as np

from stumpwise.runtime.intrinsics import exp
from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.reweight import FLOOR

_MOST_RESPONSE = 4.0  # Friedman, Hastie and Tibshirani's guards against rows whose probability is near 0 or 1
MOST_LOG_RATIO = 100.0  # of a prediction to the mean. Rows that are all zero would otherwise fall without end
_BLOCK_ROWS = 1 << 18
_LEAST_VARIANCE = 2 * float(np.finfo(float).eps)


@kernel
def exponentiate(logs: Array, start: Array, cap: float, most: float, out: Array) -> None:
    """Set out = start × exp(min(logs, cap) - most), and no less than FLOOR. `most` keeps it from overflowing."""
    for k in range(len(out)):
        weight = start[k] * exp((logs[k] if logs[k] < cap else cap) - most)
        out[k] = weight if weight > FLOOR else FLOOR


def sum_in_blocks(
    add: Callable[..., None], arrays: Sequence[Array], shape: tuple[int, ...], threads: ThreadPool
) -> Array:
    """Total what one of the next two kernels adds up from arrays of the rows.

    Threads share out fixed blocks of rows, so their number changes no sum.
    """
    starts = range(0, len(arrays[0]), _BLOCK_ROWS)
    parts = np.zeros((len(starts), 4, *shape))

    def task(low: int, high: int) -> None:
        for start, out in zip(starts[low:high], parts[low:high], strict=True):
            add(*(array[start : start + _BLOCK_ROWS] for array in arrays), out)

    threads.over(len(starts), task, min(len(arrays[0]), _BLOCK_ROWS))
    return parts.reshape(-1, *shape).sum(axis=0)


@kernel
def sum_by_leaf(weights: Array, leaves: Array, channels: Array, out: Array) -> None:
    """Add to out[lane, leaf, channel]. Rows take turns among four lanes, so that one need not wait for the last."""
    for row in range(len(leaves)):
        for k in range(channels.shape[1]):
            out[row & 3, np.uint64(leaves[row]), channels[row, k]] += weights[row, k]


@kernel
def sum_targets(weights: Array, targets: Array, leaves: Array, out: Array) -> None:
    """Add w and w*y to out[lane, leaf], in the same way."""
    for row in range(len(leaves)):
        out[row & 3, np.uint64(leaves[row]), 0] += weights[row]
        out[row & 3, np.uint64(leaves[row]), 1] += weights[row] * targets[row]


@kernel
def add_by_leaf(values: Array, leaves: Array, channels: Array, out: Array) -> None:
    """Add values[leaf, channel] to the entry of each row and label."""
    for row in range(len(leaves)):
        for k in range(channels.shape[1]):
            out[row, k] += values[np.uint64(leaves[row]), channels[row, k]]


@kernel
def add_values(values: Array, leaves: Array, out: Array) -> None:
    """Add the value of its leaf to each row."""
    for row in range(len(leaves)):
        out[row] += values[np.uint64(leaves[row])]


@kernel
def log_partition(scores: Array, most: Array, total: Array) -> None:
    """For each row of scores[class, row], the greatest score and the sum of exp(score - greatest)."""
    for row in range(len(most)):
        most[row], total[row] = scores[0, row], 0.0
    for k in range(1, len(scores)):
        for row in range(len(most)):
            most[row] = scores[k, row] if scores[k, row] > most[row] else most[row]
    for k in range(len(scores)):
        for row in range(len(most)):
            total[row] += exp(scores[k, row] - most[row])


@inline
def newton(p: float, q: float, label: float, start: float, row: int, weights: Array, responses: Array) -> None:
    """Write one row's LogitBoost weight p q and working response (y - p) / (p q), where q = 1 - p.

    The response is 1 / p for a label of +1, and -1 / q for -1. Where it is cut, the weight rises so that their product
    stays y - p. Cutting it alone, as the paper does, would understate a rare class's gradient and so its probability.
    """
    right, wrong = (p, q) if label > 0 else (q, p)
    right = right if right > 1 / _MOST_RESPONSE else 1 / _MOST_RESPONSE
    weights[row] = start * (right * wrong if right * wrong > _LEAST_VARIANCE else _LEAST_VARIANCE)
    responses[row] = label / right


@kernel
def logit_problem(
    scores: Array, most: Array, total: Array, labels: Array, start: Array, weights: Array, responses: Array
) -> None:
    """Write LogitBoost's weights and working responses for one score.

    `most` and `total` are from `log_partition`. If they are empty there are two classes, and the score is half the log
    odds.
    """
    if len(total):
        for row in range(len(scores)):
            p = exp(scores[row] - most[row]) / total[row]
            newton(p, 1 - p, labels[row], start[row], row, weights, responses)
        return
    for row in range(len(scores)):
        odds = exp(2 * scores[row])
        q = 1 / (1 + odds)
        newton(odds * q, q, labels[row], start[row], row, weights, responses)


@kernel
def tweedie_problem(
    power: float, base: float, scores: Array, y: Array, start: Array, weights: Array, responses: Array
) -> None:
    """Write the weights μ^(2 - power) and the working responses y / μ - 1 of a log link, where μ = exp(score).

    The weights take μ relative to exp(base), so that they and a ridge do not depend on the target's unit.
    """
    per_mean = exp(-base)
    for row in range(len(scores)):
        score = min(max(scores[row] - base, -MOST_LOG_RATIO), MOST_LOG_RATIO)
        weights[row] = start[row] * exp((2 - power) * score)
        responses[row] = y[row] * per_mean * exp(-score) - 1
