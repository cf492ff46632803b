"""The AdaBoosts proper: a row weighs exp(-margin) times what it started with."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from stumpwise.algorithms import weight_kernels as kernels
from stumpwise.algorithms.base import Round
from stumpwise.algorithms.rules import RoundResult, Rule
from stumpwise.core.allreduce import LOCAL, AllReduce
from stumpwise.core.learner import Hypothesis, Learner
from stumpwise.core.sampling import Sampler
from stumpwise.runtime.types import Array
from stumpwise.tree.learner import TreeLearner

_OVERFLOW = 700.0  # about the greatest x with a finite exp(x)


class RowWeights:
    """Each row's weight, kept as a logarithm so that no number of rounds can overflow it."""

    def __init__(
        self, rule: Rule, labels: Array, start: Array, max_weight: float | None, allreduce: AllReduce = LOCAL
    ) -> None:
        """`labels` holds class numbers, or a 0/1 matrix with a column for each label."""
        self._rule, self._cap, self._shape = rule, math.log(max_weight or math.inf), labels.shape
        self._allreduce = allreduce
        channels = labels[:, None] if labels.ndim == 1 else labels + 2 * np.arange(labels.shape[1])
        self._channels = np.ascontiguousarray(channels, np.uint16 if labels.ndim == 1 else np.uint32)
        self._start, self._logs = start if labels.ndim == 1 else start.repeat(labels.shape[1]), np.zeros(labels.size)
        if rule.floor:
            self._least_start, self._total_start = math.log(start.min()), allreduce.sum(start.sum())

    def current(self) -> Array:
        weights = np.empty(self._shape)
        kernels.exponentiate(self._logs, self._start, self._cap, self.log_unit(), weights.reshape(-1))
        return weights

    def log_unit(self) -> float:
        """The logarithm of what `current` divides the weights by, to keep them in range."""
        return min(self._cap, self._allreduce.max(self._logs.max()))

    def sums(self, leaves: Array, weights: Array, shape: tuple[int, ...]) -> Array:
        """The weight in each leaf and channel."""
        parts = np.zeros((4, *shape))
        kernels.sum_by_leaf(weights.reshape(-1), leaves.astype(np.int32, copy=False), self._channels, parts)
        return self._allreduce.sum(parts.sum(axis=0))

    def add(self, exponents: Array, leaves: Array) -> None:
        kernels.add_by_leaf(exponents, leaves.astype(np.int32, copy=False), self._channels, self._logs)
        if self._rule.floor:
            most, lightest = self._allreduce.max(np.array([self._logs.max(), -self._logs.min() - self._least_start]))
            # No row weighs more than exp(most), so rows that are clear of this need no closer look.
            if math.exp(-lightest - most) < self._rule.floor * self._total_start:
                total = self._allreduce.sum(self.current().sum())
                np.maximum(self._logs, most + math.log(self._rule.floor * total) - np.log(self._start), out=self._logs)

    def add_scores(self, scores: Array) -> None:
        self.add(self._rule.exponents(scores), np.arange(len(scores)))

    def all_right(self) -> bool:
        return bool(self._allreduce.max(self._logs.max()) < 0)


class Exponential:
    def __init__(self, rule: Rule, learner: Learner, weights: RowWeights, sampler: Sampler, n_scores: int) -> None:
        self._rule, self._learner, self._weights, self._sampler = rule, learner, weights, sampler
        self._n_scores, self._earlier = n_scores, 0.0

    def find(self, number: int, attempt: int) -> None:
        weights = self._weights.current()
        seeds = self._sampler.seeds(attempt)
        fitted, sample = self._sampler.draw(weights, number, attempt)
        self._hypothesis: Hypothesis = self._learner.fit(fitted, None, sample, seeds)
        self._leaves = self._hypothesis.leaves()
        self._sums = self._weights.sums(self._leaves, weights, self._hypothesis.summary.shape)

    def weigh(self) -> Round:
        result = self._rule.vote(self._hypothesis.summary, self._sums, self._earlier)
        if self._sampler.samples and isinstance(self._learner, TreeLearner) and self._misled(result):
            result = self._rule.vote(self._sums, self._sums, self._earlier)  # let all rows vote
        self._result = result
        if not result.useful:
            return Round((), 0.0, result.error, "no_better_than_chance")
        stop = "perfect_fit" if result.decisive else "diverged" if result.spread > _OVERFLOW else None
        self._earlier += result.weight
        return Round((self._hypothesis.weak_learner(result.votes),), result.weight, result.error, stop)

    def _misled(self, result: RoundResult) -> bool:
        """Whether votes from a sample do no good on all the rows, or raise their loss."""
        if not result.useful:
            return self._sampler.thins
        return bool((self._sums * np.expm1(np.minimum(result.exponents, _OVERFLOW))).sum() > 0)

    def reweight(self) -> None:
        self._weights.add(self._result.exponents, self._leaves)

    def resume(self, rounds: Iterable[Round], X: Any) -> bool:
        error = 1.0
        for learners, weight, error, _ in rounds:  # noqa: B007 (the last error is used)
            scores = np.zeros((X.shape[0], self._n_scores))
            learners[0].votes(X).add_to(scores)
            self._weights.add_scores(scores)
            self._sampler.skip_round()
            self._earlier += weight
        return not (error == 0 and self._weights.all_right())


class Carried(Exponential):
    """The same, when every tree sees every row and nothing caps a weight.

    A round then scales a row by a factor that depends on its leaf and channel alone, so the learner can keep the
    weights and carry its histogram from one round to the next.
    """

    _learner: TreeLearner
    _started = False

    def find(self, number: int, attempt: int) -> None:
        if not self._started or attempt:
            self._start(attempt)
        self._hypothesis = self._learner.grow(self._sampler.seeds(attempt) if self._learner.n_seeds else ())
        self._sums = self._hypothesis.summary

    def _start(self, attempt: int) -> None:
        if attempt:
            self._learner.scale_weights(np.ones_like(self._sums))
        else:
            self._learner.set_weights(self._weights.current())
            self._started = True
            del self._weights

    def reweight(self) -> None:
        self._learner.scale_weights(np.exp(self._result.exponents))
