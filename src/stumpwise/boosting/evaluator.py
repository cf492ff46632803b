"""How a growing ensemble does on some rows."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stumpwise.algorithms.base import Algorithm
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Link, Round, WeakLearner
from stumpwise.core.temperature import fit_temperature
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import RunningScores


def weighted_mean(values: Array, data: Dataset) -> float:
    """Of a value for each row, or for each row and label."""
    lost, total = data.allreduce.sum(np.array([float((values.T * data.weights).sum()), float(data.weights.sum())]))
    return float(lost / total / math.prod(values.shape[1:]))


def mean_error(link: Link, raw_scores: Array, data: Dataset) -> float:
    """The weighted share of wrong labels, or the mean squared error."""
    return weighted_mean(link.task.errors(link.choices(raw_scores), data.y), data)


class ValidationLoss:
    """The algorithm's loss on fixed rows. For classes it is at the best temperature, so it moves with every round."""

    def __init__(self, algorithm: Algorithm, data: Dataset) -> None:
        self._algorithm = algorithm
        self._data = data
        self.temperature = 0.0  # the latest, from which the next is sought

    def __call__(self, raw_scores: Array) -> float:
        link, data = self._algorithm.link, self._data
        if not link.calibrated:
            return weighted_mean(self._algorithm.losses(raw_scores, data.y), data)
        self.temperature, loss = fit_temperature(raw_scores, data.y, data.weights, self.temperature, data.allreduce)
        return loss

    def by_row(self, raw_scores: Array) -> Array:
        self(raw_scores)
        return self._algorithm.losses(raw_scores, self._data.y, self.temperature)


class Evaluator:
    def __init__(
        self, algorithm: Algorithm, data: Dataset, earlier: Iterable[Round] = (), start: Iterable[WeakLearner] = ()
    ) -> None:
        self._link = algorithm.link
        self._data = data
        self._loss = ValidationLoss(algorithm, data)
        self._scores = RunningScores(algorithm.link, data.X, earlier, start)
        self.add = self._scores.add_round

    def error(self) -> float:
        return mean_error(self._link, self._scores.current(), self._data)

    def loss(self) -> float:
        return self._loss(self._scores.current())

    def scaled(self) -> tuple[Link, Array]:
        """The link at the temperature of the latest `loss`, and the raw scores."""
        return replace(self._link, temperature=self._loss.temperature or 1.0), self._scores.current().copy()
