"""Voting rules under exponential loss: from the weight of each class in each leaf, to the leaves' votes.

A rule takes `seen`, the sums over the rows that the learner was fitted on, and `sums`, over all rows. Both are
(leaves, channels), where a channel is a class, or one of each label's pair: absent, present.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from stumpwise.core.model import Votes
from stumpwise.runtime.types import Array
from stumpwise.tree.layout import TINY
from stumpwise.tree.reweight import majority

EPSILON = float(np.finfo(float).eps)
_SIGNS = np.array([1.0, -1.0])


class RoundResult(NamedTuple):
    votes: Votes
    exponents: Array  # (leaves, channels): the log of the factor on a row's weight
    weight: float
    error: float
    useful: bool  # better than chance
    decisive: bool  # no later round could change a training row's label
    spread: float  # at least the greatest difference between exponents


class Rule(Protocol):
    floor: float  # the least share of the total weight that a row may have

    def vote(self, seen: Array, sums: Array, earlier: float) -> RoundResult:
        """`earlier` is the sum of the earlier learners' weights."""

    def exponents(self, scores: Array) -> Array:
        """The exponents of rows or leaves that get these scores."""


def _by_label(scores: Array) -> Array:
    return (scores[:, :, None] * _SIGNS).reshape(len(scores), -1)


def _alpha(rate: float, error: float, n_classes: int, earlier: float) -> float:
    """On scikit-learn's scale. A learner that makes no mistakes outvotes all before it."""
    return rate * (math.log((1 - error) / error) + math.log(n_classes - 1)) if 0 < error < 1 else 1 + earlier


class Samme:
    """Discrete AdaBoost (Freund and Schapire 1997) and, for more classes, SAMME (Zhu et al. 2009)."""

    floor = 0.0

    def __init__(self, n_classes: int, rate: float) -> None:
        self._k, self._rate = n_classes, rate

    def vote(self, seen: Array, sums: Array, earlier: float) -> RoundResult:
        k, labels, exponents = self._k, np.empty(len(seen), np.intp), np.empty(seen.shape)
        error = majority(seen, sums, labels, exponents)
        alpha = _alpha(self._rate, error, k, earlier)
        exponents *= alpha
        if k == 2:
            votes = Votes(exponents[:, :1], np.zeros(len(labels), np.intp))
        else:
            votes = Votes(np.full((len(labels), 1), alpha), labels)
        return RoundResult(votes, exponents, alpha, error, error < 1 - 1 / k - TINY, error == 0, alpha)

    def exponents(self, scores: Array) -> Array:
        return _by_label(scores) if self._k == 2 else scores.mean(axis=1, keepdims=True) - scores


class SammeR:
    """SAMME.R (Zhu et al. 2006) as in scikit-learn 1.5, whose rate slows the weights but not the votes."""

    floor = EPSILON

    def __init__(self, n_classes: int, rate: float) -> None:
        self._k, self._rate = n_classes, rate

    @staticmethod
    def votes(shares: Array) -> Votes:
        logs = np.log(np.maximum(shares / shares.sum(axis=1, keepdims=True), EPSILON))
        values = (shares.shape[1] - 1) * (logs - logs.mean(axis=1, keepdims=True))
        return Votes(values[:, 1:] if shares.shape[1] == 2 else values, np.zeros(len(shares), np.intp))

    def vote(self, seen: Array, sums: Array, earlier: float) -> RoundResult:
        votes = self.votes(seen)
        error = float(sums.sum(where=seen.argmax(axis=1)[:, None] != np.arange(self._k)) / sums.sum())
        exponents = self.exponents(votes.values)
        return RoundResult(votes, exponents, 1.0, error, True, error == 0, np.ptp(exponents))

    def exponents(self, scores: Array) -> Array:
        return self._rate * (_by_label(scores) if self._k == 2 else -scores / (self._k - 1))


class _ByLabel:
    """AdaBoost.MH (Schapire and Singer 1999): a vote for each label in each leaf. Two classes are one label."""

    floor = 0.0

    def __init__(self, rate: float) -> None:
        self._rate = rate

    def exponents(self, scores: Array) -> Array:
        return _by_label(scores)

    @staticmethod
    def _error(present: Array, sums: Array) -> float:
        return float(np.where(present, sums[:, 0::2], sums[:, 1::2]).sum() / sums.sum())

    def _result(self, values: Array, weight: float, error: float, decisive: bool = False) -> RoundResult:
        votes = Votes(values, np.zeros(len(values), np.intp))
        return RoundResult(
            votes, _by_label(values), weight, error, error < 0.5 - TINY, decisive, 2 * np.abs(values).max()
        )


class DiscreteLabels(_ByLabel):
    def vote(self, seen: Array, sums: Array, earlier: float) -> RoundResult:
        present = seen[:, 1::2] > seen[:, 0::2] * (1 + TINY)
        error = self._error(present, sums)
        alpha = _alpha(self._rate, error, 2, earlier)
        return self._result(np.where(present, alpha / 2, -alpha / 2), alpha, error, error == 0)


class Real(_ByLabel):
    """Half the log odds in each leaf, smoothed by the weight that one row and label start with."""

    def __init__(self, rate: float, n_pairs: float) -> None:
        super().__init__(rate)
        self._smoothing = 1 / n_pairs

    def vote(self, seen: Array, sums: Array, earlier: float) -> RoundResult:
        smoothed = seen + self._smoothing * seen.sum()
        values = self._rate / 2 * np.log(smoothed[:, 1::2] / smoothed[:, 0::2])
        return self._result(values, self._rate, self._error(values > 0, sums))


class Gentle(_ByLabel):
    """The weighted mean of the labels, -1 and +1, in each leaf (Friedman, Hastie and Tibshirani 2000)."""

    def vote(self, seen: Array, sums: Array, earlier: float) -> RoundResult:
        absent, present = seen[:, 0::2], seen[:, 1::2]
        values = self._rate * (present - absent) / (present + absent)
        return self._result(values, self._rate, self._error(values > 0, sums))
