"""Reasons to stop early, and which round to keep."""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from stumpwise.algorithms.base import Round
from stumpwise.calibration import effective_weights, fit_temperature
from stumpwise.kernels.layout import TINY, Array
from stumpwise.matrix import Coded
from stumpwise.model import Head
from stumpwise.pooling import ALONE, Pool
from stumpwise.predictor import Tally


class Data(NamedTuple):
    X: Any
    y: Array  # class numbers, a boolean matrix of labels, or floats
    weights: Array  # all above zero

    @property
    def pool(self) -> Pool:
        return self.X.pool if isinstance(self.X, Coded) else ALONE

    def take(self, rows: Array) -> "Data":
        return Data(self.X[rows], self.y[rows], self.weights[rows])

    def thinned(self, count: int) -> "Data":
        """At most `count` rows that stand for them all: one drawn from each equal stretch of the total weight."""
        if len(self.y) <= count or isinstance(self.X, Coded):
            return self
        ends = np.cumsum(effective_weights(self.weights))
        points = (np.arange(count) + np.random.default_rng(0).random(count)) * (ends[-1] / count)
        return self.take(np.searchsorted(ends[:-1], points))._replace(weights=np.full(count, ends[-1] / count))


class Judge:
    """How a growing ensemble does on some rows."""

    def __init__(self, head: Head, data: Data, earlier: Iterable[Round] = ()) -> None:
        self._head, self._data, self.tally, self._temperature = head, data, Tally(head, data.X), 0.0
        for step in earlier:
            self.add(step)

    def add(self, step: Round) -> None:
        self.tally.add(step.members, repeat(step.weight, len(step.members)))

    def error(self) -> float:
        """The weighted share of wrong labels, or the mean squared error."""
        choices, (_, y, weights) = self._head.choices(self.tally.current()), self._data
        losses = np.square(choices - y) if self._head.task == "regression" else choices != y
        lost, total = self._data.pool.sum(np.array([float((losses.T * weights).sum()), float(weights.sum())]))
        return float(lost / total / math.prod(y.shape[1:]))

    def loss(self) -> float:
        """For classes, the log loss at the best temperature: unlike the error, it moves with every round."""
        if self._head.task == "regression" or len(self._head.classes) == 1:
            return self.error()
        _, y, weights = self._data
        self._temperature, loss = fit_temperature(self.tally.current(), y, weights, self._temperature, self._data.pool)
        return loss


class TargetError:
    def __init__(self, judge: Judge, target: float) -> None:
        self._judge, self._target = judge, target

    def __call__(self, step: Round) -> str | None:
        self._judge.add(step)
        return "target_error" if self._judge.error() <= self._target * (1 + TINY) else None


class EarlyStopping:
    def __init__(self, judge: Judge, patience: int, earlier: int) -> None:
        self._judge, self._patience, self._count, self.best_count = judge, patience, earlier, earlier
        self._best, self.losses = judge.loss() if earlier else np.inf, list[float]()

    def __call__(self, step: Round) -> str | None:
        self._judge.add(step)
        self.losses.append(self._judge.loss())
        self._count += 1
        if self.losses[-1] < self._best * (1 - 1e-9) or self._count == 1:
            self._best, self.best_count = self.losses[-1], self._count
        return "early_stopping" if self._count - self.best_count >= self._patience else None


def training_errors(judge: Judge, rounds: Sequence[Round]) -> Array:
    errors = []
    with np.errstate(over="ignore"):
        for step in rounds:
            judge.add(step)
            errors.append(judge.error())
    return np.array(errors)
