"""The callbacks that stop the boosting loop early, and the `Evaluator` by which they follow the model's scores."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from stumpwise.algorithms.base import Algorithm
from stumpwise.data.dataset import Dataset
from stumpwise.models.model import Link, Round, WeakLearner
from stumpwise.models.temperature import fit_temperature
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import RunningScores
from stumpwise.tree.structs import TINY

_TOLERANCE = 1e-9  # a smaller relative change is taken for rounding


def weighted_mean(values: Array, data: Dataset) -> float:
    """The mean of a value for each row, or for each row and label, under the rows' weights."""
    lost, total = data.allreduce.sum(np.array([float((values.T * data.weights).sum()), float(data.weights.sum())]))
    return float(lost / total / math.prod(values.shape[1:]))


def mean_error(link: Link, raw_scores: Array, data: Dataset) -> float:
    """The weighted share of wrong labels, or the mean squared error."""
    return weighted_mean(link.task.errors(link.choices(raw_scores), data.y), data)


class Evaluator:
    """A growing ensemble's error and loss on fixed rows. `add` gives it each new round."""

    def __init__(
        self, algorithm: Algorithm, data: Dataset, earlier: Iterable[Round] = (), start: Iterable[WeakLearner] = ()
    ) -> None:
        self._algorithm = algorithm
        self._link = algorithm.link
        self._data = data
        self._temperature = 0.0  # the latest, from which the next is sought
        self._scores = RunningScores(algorithm.link, data.X, earlier, start)
        self.add = self._scores.add_round

    def error(self) -> float:
        return mean_error(self._link, self._scores.current(), self._data)

    def loss(self) -> float:
        """The regression algorithm's own loss, or for classes the log loss at the best temperature.

        Votes are not log odds and grow with the rounds, so at a fixed temperature the loss would mostly judge scale.
        """
        raw_scores, data = self._scores.current(), self._data
        if not self._link.calibrated:
            return weighted_mean(self._algorithm.losses(raw_scores, data.y), data)
        self._temperature, loss = fit_temperature(raw_scores, data.y, data.weights, self._temperature, data.allreduce)
        return loss

    def link_and_scores(self) -> tuple[Link, Array]:
        """The link at the temperature of the latest `loss`, and the raw scores."""
        return replace(self._link, temperature=self._temperature or 1.0), self._scores.current().copy()


class TargetError:
    """Stops once the training error is at most a target."""

    def __init__(self, evaluator: Evaluator, target: float) -> None:
        self._evaluator, self._target = evaluator, target

    def __call__(self, step: Round) -> str | None:
        self._evaluator.add(step)
        return "target_error" if self._evaluator.error() <= self._target * (1 + TINY) else None


class EarlyStopping:
    """Stops after `patience` rounds without a better score, or if there is no scorer, a lower held-out loss.

    `best_count` is the number of rounds to keep. It includes the `earlier` rounds of a model that is continued.
    """

    def __init__(
        self, evaluator: Evaluator, patience: int, earlier: int, scorer: Callable[[Link, Array], float] | None = None
    ) -> None:
        self._evaluator, self._patience, self._scorer = evaluator, patience, scorer
        self._count = self.best_count = earlier
        self._best = self._measure() if earlier else (np.inf, -np.inf)
        self.losses: list[float] = []
        self.scores: list[float] = []

    def _measure(self) -> tuple[float, float]:
        loss = self._evaluator.loss()
        score = self._scorer(*self._evaluator.link_and_scores()) if self._scorer else 0.0
        return loss, -np.inf if math.isnan(score) else score

    def _beats_best(self, loss: float, score: float) -> bool:
        """A score of labels can stand still for many rounds while the model improves, so the loss settles a tie."""
        best_loss, best_score = self._best
        if math.isclose(score, best_score, rel_tol=_TOLERANCE):
            return loss < best_loss * (1 - _TOLERANCE)
        return score > best_score

    def __call__(self, step: Round) -> str | None:
        self._evaluator.add(step)
        loss, score = self._measure()
        self.losses.append(loss)
        if self._scorer:
            self.scores.append(score)
        self._count += 1
        if self._beats_best(loss, score) or self._count == 1:
            self._best, self.best_count = (loss, score), self._count
        return "early_stopping" if self._count - self.best_count >= self._patience else None
