"""AdaBoost.R2 (Drucker 1997)."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stumpwise.algorithms.base import Round
from stumpwise.algorithms.rules import EPSILON
from stumpwise.core.allreduce import LOCAL, AllReduce
from stumpwise.core.learner import Learner
from stumpwise.core.model import Votes
from stumpwise.core.sampling import Sampler
from stumpwise.runtime.types import Array

LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda share: share,
    "square": np.square,
    "exponential": lambda share: 1 - np.exp(-share),
}


class R2Weights:
    """Each row's share of the weight. Like scikit-learn's it has a floor, without which the draws would differ."""

    def __init__(self, targets: Array, start: Array, loss: str, allreduce: AllReduce = LOCAL) -> None:
        self._targets, self._loss, self._allreduce = targets, LOSSES[loss], allreduce
        self.shares = np.maximum(start / allreduce.sum(start.sum()), EPSILON)

    def judge(self, predictions: Array) -> float:
        """The mean loss, with the worst row's error as the unit."""
        errors = np.abs(predictions - self._targets)
        worst = float(self._allreduce.max(errors.max()))
        errors /= worst or 1.0
        self._losses, self._most = self._loss(errors), float(self._loss(np.array(worst and 1.0)))
        return float(self._allreduce.sum((self.shares * self._losses).sum()))

    def shift(self, alpha: float) -> float:
        """Multiply each weight by beta ** (1 - loss), for the predictions last judged. Return the normaliser."""
        self.shares *= np.exp(alpha * (self._losses - self._most))
        total = self._allreduce.sum(self.shares.sum())
        self.shares = np.maximum(self.shares / total, EPSILON)
        return float(total * math.exp(alpha * (self._most - 1)))


class R2:
    def __init__(self, learner: Learner, targets: Array, weights: R2Weights, sampler: Sampler, rate: float) -> None:
        self._learner = learner
        self._targets = targets
        self._weights = weights
        self._sampler = sampler
        self._rate = rate
        self._earlier = 0.0

    def find(self, number: int, attempt: int) -> None:
        seeds = self._sampler.seeds(attempt)
        fitted, sample = self._sampler.draw(self._weights.shares, number, attempt)
        self._hypothesis = self._learner.fit(fitted, self._targets, sample, seeds)

    def weigh(self) -> Round:
        values = self._hypothesis.summary
        error = self._weights.judge(np.asarray(values, like=self._targets).take(self._hypothesis.leaves()))
        learners = (self._hypothesis.weak_learner(Votes(values[:, None], np.zeros(len(values), np.intp))),)
        if error <= 0:
            return Round(learners, 1 + self._earlier, 0.0, "perfect_fit")
        if error >= 0.5:  # a first learner is kept even so, since it is all there is to predict with
            return Round(() if self._earlier else learners, 1.0, error, "no_better_than_chance")
        self._alpha = self._rate * math.log((1 - error) / error)
        self._earlier += self._alpha
        return Round(learners, self._alpha, error, "diverged" if self._alpha > 700 else None)

    def reweight(self) -> None:
        self._weights.shift(self._alpha)

    def resume(self, rounds: Iterable[Round], X: Any) -> bool:
        finished = False
        for learners, weight, error, _ in rounds:
            now = self._weights.judge(learners[0].votes(X).values[:, 0])
            finished = now <= 0 or min(now, error) >= 0.5
            self._weights.shift(weight)
            self._sampler.skip_round()
            self._earlier += weight
        return not finished
