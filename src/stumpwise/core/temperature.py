"""Fitting the one number, the temperature, that turns raw scores into probabilities."""

from collections.abc import Callable

import numpy as np

from stumpwise.core.allreduce import LOCAL, AllReduce
from stumpwise.core.targets import effective_weights
from stumpwise.runtime.types import Array

_CELLS = 4096  # two-class margins are pooled into this many cells, which moves the answer by about 1e-7
_LEAST_SCORE = 1e-50  # so that votes of nearly nothing get a temperature that a model file can hold

# At a temperature: the mean log-partition function and its first two derivatives.
Partition = Callable[[float], tuple[float, float, float]]


def _margins(margins: Array, positive: Array, weights: Array, allreduce: AllReduce) -> tuple[Partition, float]:
    """For two classes, or for many labels with a column each."""
    positive, weights = np.asarray(positive, like=margins), np.asarray(weights, like=margins)[:, None]
    present = weights * positive
    ones, whole = allreduce.sum(present.sum(axis=0)), allreduce.sum(weights.sum())
    zeros, total = whole - ones, whole * margins.shape[1]
    weighted, of_ones = weights * margins, (present * margins).sum(axis=0)
    aimed = (of_ones * (1 - 1 / (ones + 2)) + (weighted.sum(axis=0) - of_ones) / (zeros + 2)).sum() / total
    shares, points = np.broadcast_to(weights / total, margins.shape).ravel(), margins.ravel()
    if len(points) > _CELLS and isinstance(points, np.ndarray):  # a GPU's bincount adds in no fixed order
        low = points.min()
        cell = ((points - low) * (_CELLS / max(points.max() - low, 1e-300))).astype(np.intp)
        shares, sums = np.bincount(cell, shares), np.bincount(cell, weighted.ravel())
        shares, points = shares[shares > 0], sums[shares > 0] / total / shares[shares > 0]

    def partition(t: float) -> tuple[float, float, float]:
        log_sum = np.logaddexp(0, t * points)
        p = np.exp(t * points - log_sum)
        moment = shares * points * p
        return (shares * log_sum).sum(), moment.sum(), (moment * points * (1 - p)).sum()

    return partition, float(aimed)


def _classes(raw_scores: Array, labels: Array, weights: Array, allreduce: AllReduce) -> tuple[Partition, float]:
    votes, shares = raw_scores.T.copy() - raw_scores.max(axis=1), weights / allreduce.sum(weights.sum())
    doubt = 1 / (allreduce.sum(np.bincount(labels, weights, len(votes)))[labels] + 2)
    shares, doubt, labels = (np.asarray(array, like=votes) for array in (shares, doubt, labels))
    own = votes[labels, np.arange(len(labels), like=votes)]
    aimed = (shares * (own * (1 - doubt) + (votes.sum(axis=0) - own) * doubt / (len(votes) - 1))).sum()

    def partition(t: float) -> tuple[float, float, float]:
        terms = np.exp(np.maximum(t * votes, -700))
        total = terms.sum(axis=0)
        terms *= votes
        mean = terms.sum(axis=0) / total
        terms *= votes
        return (
            (shares * np.log(total)).sum(),
            (shares * mean).sum(),
            (shares * (terms.sum(axis=0) / total - mean**2)).sum(),
        )

    return partition, float(aimed)


def fit_temperature(
    raw_scores: Array,
    labels: Array,
    weights: Array,
    guess: float = 0.0,
    allreduce: AllReduce = LOCAL,
    evidence: float = 1.0,
) -> tuple[float, float]:
    """The t > 0 for which softmax(t * scores) has the least log loss against Platt's smoothed targets, and that loss.

    In those targets, a row counts `evidence` times.
    The loss is convex in t: Newton's method, kept inside a bracket. The raw scores may be on a GPU.
    """
    largest = float(np.abs(raw_scores).max()) if raw_scores.size else 0.0
    weights, size = evidence * effective_weights(weights, allreduce), allreduce.max(max(largest, _LEAST_SCORE))
    if labels.ndim == 2 or raw_scores.shape[1] == 1:
        partition, aimed = _margins(raw_scores, labels.reshape(raw_scores.shape), weights, allreduce)
    else:
        partition, aimed = _classes(raw_scores, labels, weights, allreduce)
    least = 1e-6 / size  # still enough for the probabilities to rank classes as the raw scores do
    t, low, high = max(guess or 4 / size, least), 0.0, np.inf
    for _ in range(100):
        loss, slope, curvature = allreduce.sum(np.array([*map(float, partition(t))]) - (t * aimed, aimed, 0.0))
        low, high = (t, high) if slope < 0 else (low, t)
        step = t - slope / curvature if curvature > 1e-300 else t
        if not low <= step <= min(high, 4 * t):
            step = 4 * t if high == np.inf else (low + high) / 2
        step, before = max(step, least), t
        t = step
        if abs(t - before) <= 1e-5 * t:
            break
    return float(t), float(loss)
