"""Boosting by fitting regression trees to what is left: LogitBoost and squared loss."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from stumpwise.algorithms import weight_kernels as kernels
from stumpwise.algorithms.base import Round
from stumpwise.core.model import Link, Votes, WeakLearner
from stumpwise.core.sampling import Sampler
from stumpwise.runtime.types import Array
from stumpwise.tree.learner import TreeLearner


class Squared:
    """L2Boost (Buehlmann and Yu 2003), with a tree for each score. Classes are targets of -1 and +1."""

    def __init__(
        self, link: Link, learner: TreeLearner, targets: Array, weights: Array, sampler: Sampler, rate: float,
        passes: Any = kernels,
    ) -> None:  # fmt: skip
        """`targets` has a row for each score. It and `weights` may be on a GPU, whose `passes` are then given."""
        self._link, self._learner, self._sampler, self._rate = link, learner, sampler, rate
        self._targets, self._weights, self._step, self._passes = targets, weights, rate, passes
        self._scores = np.asarray(link.base[:, None], like=weights).repeat(len(weights), axis=1)

    def problems(self) -> Iterator[tuple[Array, Array]]:
        """For each score, the weights and targets of its next tree."""
        for targets, scores in zip(self._targets, self._scores, strict=True):
            yield self._weights, targets - scores

    def find(self, number: int, attempt: int) -> None:
        seed, self._learners, self._changes = self._sampler.seeds(attempt)[0], list[WeakLearner](), []
        self._left = 0.0
        for k, (weights, targets) in enumerate(self.problems()):
            fitted, sample = self._sampler.draw(weights, number, attempt)
            hypothesis = self._learner.fit(fitted, targets, sample, [seed + k])
            values, leaves = self._step * hypothesis.summary, hypothesis.leaves()
            # A drawn row speaks for the rows that were not. At a rate above their share, its noise can feed on itself.
            if sample is not None and self._rate * len(weights) > len(sample.rows):
                values = self._harmless(values, leaves, weights, targets)
            self._learners.append(hypothesis.weak_learner(Votes(values[:, None], np.full(len(values), k))))
            self._changes.append((values, leaves))
            self._left += hypothesis.unexplained() / len(self._scores)

    def _harmless(self, values: Array, leaves: Array, weights: Array, targets: Array) -> Array:
        """Leaf values from a sample; or from all rows if those would raise their loss, as can happen every round."""
        parts = np.zeros((4, len(values), 2))
        kernels.sum_targets(weights, targets, leaves, parts)
        weight, total = parts.sum(axis=0).T
        return self._step * total / weight if (values * (weight * values - 2 * total)).sum() > 0 else values

    def weigh(self) -> Round:
        if max(np.abs(values).max() for values, _ in self._changes) > 1e120:
            return Round(self._learners, self._rate, self._left, "diverged")
        return Round(self._learners, self._rate, self._left)

    def reweight(self) -> None:
        for scores, (values, leaves) in zip(self._scores, self._changes, strict=True):
            self._passes.add_values(values, leaves, scores)

    def resume(self, rounds: Iterable[Round], X: Any) -> bool:
        for learners, *_ in rounds:
            self._sampler.skip_round()
            for scores, learner in zip(self._scores, learners, strict=True):
                scores += learner.votes(X).values[:, 0]
        return True


class Logit(Squared):
    """LogitBoost (Friedman, Hastie and Tibshirani 2000, algorithms 3 and 6): Newton steps on the log likelihood.

    The paper also centres each round's trees across classes. That changes no probability, so the link does it once.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        n_scores, n_rows = self._targets.shape
        self._joint = self._link.task == "classification" and n_scores > 1
        self._step = self._rate * (1 - 1 / n_scores if self._joint else 0.5)
        self._variances, self._responses = np.empty((2, n_rows), like=self._weights)
        self._most, self._total = np.empty((2, n_rows * self._joint), like=self._weights)

    def problems(self) -> Iterator[tuple[Array, Array]]:
        if self._joint:
            self._passes.log_partition(self._scores, self._most, self._total)
        for labels, scores in zip(self._targets, self._scores, strict=True):
            problem = self._variances, self._responses
            self._passes.logit_problem(scores, self._most, self._total, labels, self._weights, *problem)
            yield problem
