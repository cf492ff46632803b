"""Fitting what turns raw scores into probabilities: the temperature, and where that is not enough, an offset.

With raw scores s, the probabilities are softmax(t s). Against targets q, their mean log loss is

    L(t) = mean of [ ln sum over k of exp(t s[k]) ]  -  t × mean of [ sum over k of q[k] s[k] ].

The first part is the log partition function, whose derivatives are the mean and the variance of s under the
probabilities. The second is t times a constant, the target score. So L is convex, and a few Newton steps find its least
value. One score for two classes, or for a label, is the same with s = (0, score).

The targets are Platt's: a row of a class with n rows has q = (n + 1) / (n + 2) for that class, rather than 1. Otherwise
a model that gets every row right would have an infinite temperature.

`boosting.calibration` chooses the rows to fit on.
"""

from collections.abc import Callable

import numpy as np

from stumpwise.data.dataset import effective_weights
from stumpwise.data.matrix import LOCAL, AllReduce
from stumpwise.runtime.types import Array

_CELLS = 4096  # two-class margins are pooled into this many cells, which moves the result by about 1e-7
_LEAST_SCORE = 1e-50  # so that votes of nearly nothing get a temperature that a model file can hold

LEAST_LOGIT_SHARE = 1e-3  # an offset may shrink a row's log odds to this share of what they were, and no further
_OFFSET_CELLS = 32  # on each side of zero
_FACTORS = np.array([0.003, 0.03, *np.arange(0.1, 1.35, 0.1)])  # on the temperature, tried with an offset
_LEAST_NATS, _LEAST_SHARE = 2.0, 0.005  # that an offset must save, in all and as a share of the loss

# At a temperature: the mean log-partition function and its first two derivatives.
Partition = Callable[[float], tuple[float, float, float]]


def fit_temperature(
    raw_scores: Array,
    labels: Array,
    weights: Array,
    guess: float = 0.0,
    allreduce: AllReduce = LOCAL,
    evidence: float = 1.0,
) -> tuple[float, float]:
    """The t > 0 with the least loss L(t), and that loss.

    In Platt's targets a row counts `evidence` times, so more of it means less smoothing. The search is Newton's method
    from `guess`, kept inside a bracket. The raw scores may be on a GPU.
    """
    largest = float(np.abs(raw_scores).max()) if raw_scores.size else 0.0
    weights = evidence * effective_weights(weights, allreduce)
    size = allreduce.max(max(largest, _LEAST_SCORE))
    if labels.ndim == 2 or raw_scores.shape[1] == 1:
        partition, target_score = _two_class_loss(raw_scores, labels.reshape(raw_scores.shape), weights, allreduce)
    else:
        partition, target_score = _many_class_loss(raw_scores, labels, weights, allreduce)
    least = 1e-6 / size  # still enough for the probabilities to rank classes as the raw scores do
    t, low, high = max(guess or 4 / size, least), 0.0, np.inf
    for _ in range(100):
        loss, slope, curvature = allreduce.sum(
            np.array([*map(float, partition(t))]) - (t * target_score, target_score, 0.0)
        )
        if slope < 0:
            low = t
        else:
            high = t
        step = t - slope / curvature if curvature > 1e-300 else t
        if not low <= step <= min(high, 4 * t):  # widen the bracket until it has an upper end, and then halve it
            step = 4 * t if high == np.inf else (low + high) / 2
        before, t = t, max(step, least)
        if abs(t - before) <= 1e-5 * t:
            break
    return float(t), float(loss)


def _two_class_loss(margins: Array, positive: Array, weights: Array, allreduce: AllReduce) -> tuple[Partition, float]:
    """The two parts of L, for two classes or for many labels with a column each.

    Many margins are pooled into cells, each at its mean, so that a Newton step need not pass over the rows.
    """
    positive, weights = np.asarray(positive, like=margins), np.asarray(weights, like=margins)[:, None]
    present = weights * positive
    ones, whole = allreduce.sum(present.sum(axis=0)), allreduce.sum(weights.sum())
    zeros, total = whole - ones, whole * margins.shape[1]
    weighted, of_ones = weights * margins, (present * margins).sum(axis=0)
    target_score = (of_ones * (1 - 1 / (ones + 2)) + (weighted.sum(axis=0) - of_ones) / (zeros + 2)).sum() / total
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

    return partition, float(target_score)


def _many_class_loss(raw_scores: Array, labels: Array, weights: Array, allreduce: AllReduce) -> tuple[Partition, float]:
    """The two parts of L for many classes. Each row's greatest score is taken off first, so nothing overflows."""
    votes, shares = raw_scores.T.copy() - raw_scores.max(axis=1), weights / allreduce.sum(weights.sum())
    smoothing = 1 / (allreduce.sum(np.bincount(labels, weights, len(votes)))[labels] + 2)
    shares, smoothing, labels = (np.asarray(array, like=votes) for array in (shares, smoothing, labels))
    own = votes[labels, np.arange(len(labels), like=votes)]
    target_score = (shares * (own * (1 - smoothing) + (votes.sum(axis=0) - own) * smoothing / (len(votes) - 1))).sum()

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

    return partition, float(target_score)


def with_offset(scaled: Array, offset: float | Array) -> Array:
    """Add an offset to log odds, but never past even odds, so that it changes no label and no ranking."""
    return np.where(
        scaled > 0,
        np.maximum(scaled + offset, LEAST_LOGIT_SHARE * scaled),
        np.minimum(scaled + offset, LEAST_LOGIT_SHARE * scaled),
    )


def fit_offset(
    raw_scores: Array, positive: Array, weights: Array, temperature: float, allreduce: AllReduce = LOCAL
) -> tuple[float, float]:
    """A temperature and offset for two classes; or the given temperature and none, unless those do clearly better.

    A temperature alone treats both classes alike. Where one is rare and the votes are poor, even the best then loses to
    the class prior. `with_offset` has a kink, so the temperature is sought on a grid of factors, and the offset is
    solved for at each: it makes the probabilities add up to the targets.
    """
    scaled, weights = raw_scores[:, 0] * temperature, effective_weights(weights, allreduce)
    size = allreduce.max(float(np.abs(scaled).max(initial=_LEAST_SCORE)))
    # Pool the rows into cells that do not straddle zero, each with its weight of either class and its mean score.
    cells = np.ceil(scaled / size * _OFFSET_CELLS).astype(np.intp) + _OFFSET_CELLS
    terms = (weights * positive, weights * (1 - positive), weights * scaled)
    sums = allreduce.sum(np.array([np.bincount(cells, term, 2 * _OFFSET_CELLS + 1) for term in terms]))
    ones, zeros, total = sums[:, sums[0] + sums[1] > 0]
    n_ones, n_zeros, points = ones.sum(), zeros.sum(), total / (ones + zeros)
    targets = ones * (1 - 1 / (2 * n_ones + 2)) + zeros / (2 * n_zeros + 2)  # Platt's, with each row counted twice

    def loss(logits: Array) -> Array:
        return np.logaddexp(0, logits) @ (ones + zeros) - logits @ targets

    slopes = _FACTORS[:, None] * points
    # Start each offset where the mean log odds are the prior's.
    offsets = np.log((n_ones + 1) / (n_zeros + 1)) - slopes @ (ones + zeros) / (n_ones + n_zeros)
    for _ in range(8):  # Newton's method, for every factor at once
        probabilities = np.exp(-np.logaddexp(0, -with_offset(slopes, offsets[:, None])))
        gradients = targets.sum() - probabilities @ (ones + zeros)
        curvatures = (probabilities - probabilities**2) @ (ones + zeros) + 1
        offsets += (gradients / curvatures).clip(-1, 1)
    losses, without = loss(with_offset(slopes, offsets[:, None])), loss(points)
    # The rarer a class, the less its sum shows in the loss, and the more it needs an offset.
    rarer = min(float(n_ones), float(n_zeros)) / float(n_ones + n_zeros)
    least_saving = max(_LEAST_NATS, _LEAST_SHARE * float(without)) * min(1.0, 10 * rarer) ** 2
    if without - losses.min() <= least_saving:
        return temperature, 0.0
    return float(temperature * _FACTORS[losses.argmin()]), float(offsets[losses.argmin()])
