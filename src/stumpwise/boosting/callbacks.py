"""Reasons to stop early, and which round to keep."""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from stumpwise.algorithms.base import Round
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Link
from stumpwise.core.temperature import fit_temperature
from stumpwise.runtime.types import Array
from stumpwise.tree.layout import TINY
from stumpwise.tree.predictor import RunningScores


class Evaluator:
    """How a growing ensemble does on some rows."""

    def __init__(self, link: Link, data: Dataset, earlier: Iterable[Round] = ()) -> None:
        self._link, self._data, self.running, self._temperature = link, data, RunningScores(link, data.X), 0.0
        for step in earlier:
            self.add(step)

    def add(self, step: Round) -> None:
        self.running.add(step.learners, repeat(step.weight, len(step.learners)))

    def error(self) -> float:
        """The weighted share of wrong labels, or the mean squared error."""
        choices, (_, y, weights) = self._link.choices(self.running.current()), self._data
        losses = np.square(choices - y) if self._link.task == "regression" else choices != y
        lost, total = self._data.allreduce.sum(np.array([float((losses.T * weights).sum()), float(weights.sum())]))
        return float(lost / total / math.prod(y.shape[1:]))

    def loss(self) -> float:
        """For classes, the log loss at the best temperature: unlike the error, it moves with every round."""
        if self._link.task == "regression" or len(self._link.classes) == 1:
            return self.error()
        _, y, weights = self._data
        self._temperature, loss = fit_temperature(
            self.running.current(), y, weights, self._temperature, self._data.allreduce
        )
        return loss


class TargetError:
    def __init__(self, evaluator: Evaluator, target: float) -> None:
        self._evaluator, self._target = evaluator, target

    def __call__(self, step: Round) -> str | None:
        self._evaluator.add(step)
        return "target_error" if self._evaluator.error() <= self._target * (1 + TINY) else None


class EarlyStopping:
    def __init__(self, evaluator: Evaluator, patience: int, earlier: int) -> None:
        self._evaluator, self._patience, self._count, self.best_count = evaluator, patience, earlier, earlier
        self._best, self.losses = evaluator.loss() if earlier else np.inf, list[float]()

    def __call__(self, step: Round) -> str | None:
        self._evaluator.add(step)
        self.losses.append(self._evaluator.loss())
        self._count += 1
        if self.losses[-1] < self._best * (1 - 1e-9) or self._count == 1:
            self._best, self.best_count = self.losses[-1], self._count
        return "early_stopping" if self._count - self.best_count >= self._patience else None


def training_errors(evaluator: Evaluator, rounds: Sequence[Round]) -> Array:
    errors = []
    with np.errstate(over="ignore"):
        for step in rounds:
            evaluator.add(step)
            errors.append(evaluator.error())
    return np.array(errors)
