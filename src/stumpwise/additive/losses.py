"""The losses that an additive model minimises. Scores have the shape (scores, rows)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from stumpwise.additive import solver
from stumpwise.models.metrics import deviances
from stumpwise.models.model import Link
from stumpwise.models.tasks import CLASSIFICATION
from stumpwise.runtime.types import Array


class Loss(ABC):
    """A loss on fixed rows. Boosting works on raw scores less `offset`, in units of `scale`, and begins at `start`."""

    start: Array
    offset: float = 0.0
    scale: float = 1.0
    unit: float = 1.0  # what a loss of 1 comes to for the user's own targets
    positives: Array | None = None  # for two classes: each row's weight if it is of the second, or else 0

    def __init__(self, weights: Array) -> None:
        self.weights, self.shares = weights, weights / weights.sum()

    def quadratic(self) -> tuple[Array, Array]:
        """Arrays for the `targets` and the `curvatures` of `solver.SweepBuffers`."""
        return np.empty(len(self.weights)), np.empty(len(self.weights))

    @abstractmethod
    def linearised(self, scores: Array, spans: Array, buffers: solver.SweepBuffers) -> Iterator[int]:
        """Yield each score's number, once `buffers` holds the loss as a quadratic in that score.

        The caller may change that score before it asks for the next.
        """

    @abstractmethod
    def of_rows(self, scores: Array, rows: slice, smoothing: float) -> Array:
        """The losses of the `rows`, from their `scores`.

        With the chance `smoothing`, a label is taken to be the other of two classes, or one drawn evenly from many.
        """

    @abstractmethod
    def derivatives(self, scores: Array, rows: slice) -> tuple[Array, Array]:
        """The negative gradients and the curvatures, for a weight of 1."""

    def noise(self, loss: float) -> float:
        """An error in the raw scores that would add about as much again to this loss."""
        return 1.0


class SquaredError(Loss):
    """The target is centred and scaled to lie within ±1, so that its size cannot overflow the sums."""

    def __init__(self, y: Array, weights: Array) -> None:
        super().__init__(weights)
        self.start, self.offset = np.zeros(1), float(y[0] + ((y - y[0]) * self.shares).sum())
        self.scale = float(np.abs(y - self.offset).max()) or 1.0
        self._y, self.unit = (y - self.offset) / self.scale, self.scale**2

    def quadratic(self) -> tuple[Array, Array]:
        return self.shares * self._y, self.shares

    def linearised(self, scores: Array, spans: Array, buffers: solver.SweepBuffers) -> Iterator[int]:
        yield 0  # it is a quadratic already

    def of_rows(self, scores: Array, rows: slice, smoothing: float) -> Array:
        return np.square(scores[0] - self._y[rows])

    def derivatives(self, scores: Array, rows: slice) -> tuple[Array, Array]:
        return self._y[rows] - scores, np.ones_like(scores)

    def noise(self, loss: float) -> float:
        return self.scale * max(loss, 1e-12) ** 0.5


class Deviance(Loss):
    """Tweedie's deviance, of which Poisson's and gamma's are the ends. The score is the log of the prediction.

    The target is divided by its mean, so that its unit changes nothing but the offset.
    """

    def __init__(self, y: Array, weights: Array, link: Link) -> None:
        super().__init__(weights)
        mean, power = math.exp(link.base[0]), link.power
        self.start, self.offset, self.unit = np.zeros(1), float(link.base[0]), mean ** (2 - power)
        self._y, self._power = y / mean, power
        self._at_start = deviances(self._y, np.ones(len(y)), power)

    def linearised(self, scores: Array, spans: Array, buffers: solver.SweepBuffers) -> Iterator[int]:
        for start, stop in spans.tolist():
            solver.linearise_deviance(scores[0], self._y[start:stop], self._power, self.shares, start, buffers)
        yield 0

    def of_rows(self, scores: Array, rows: slice, smoothing: float) -> Array:
        """The deviance at the start plus the integral of its gradient, which spares a power of every target."""
        expected, found = (_integral_of_exp(rate - self._power, scores[0]) for rate in (2, 1))
        return self._at_start[rows] + 2 * (expected - self._y[rows] * found)

    def derivatives(self, scores: Array, rows: slice) -> tuple[Array, Array]:
        curvatures = np.exp((2 - self._power) * scores)
        return curvatures * (self._y[rows] * np.exp(-scores) - 1), curvatures

    def noise(self, loss: float) -> float:
        return min(max(loss, 1e-12) ** 0.5, 1.0)


def _integral_of_exp(rate: float, scores: Array) -> Array:
    """The integral of exp(rate × s) from 0 to each score."""
    return np.expm1(rate * scores) / rate if rate else scores


def _log_sizes(y: Array, weights: Array, n_classes: int) -> Array:
    """The log of each class's weight. A class that these rows lack counts as half the lightest row."""
    return np.log(np.maximum(np.bincount(y, weights, n_classes), weights.min() / 2))


class Logistic(Loss):
    """The log loss of two classes. The one score is the log odds of the second."""

    def __init__(self, y: Array, weights: Array) -> None:
        super().__init__(weights)
        self.start, self.positives = np.diff(_log_sizes(y, weights, 2)), weights * y
        self._second, self._rivals = y == 1, np.zeros(len(y))

    def linearised(self, scores: Array, spans: Array, buffers: solver.SweepBuffers) -> Iterator[int]:
        for start, stop in spans.tolist():
            solver.linearise(scores[0], self._rivals, self._second[start:stop], self.shares, start, buffers)
        yield 0

    def of_rows(self, scores: Array, rows: slice, smoothing: float) -> Array:
        losses = np.empty(scores.shape[1])
        solver.log_losses(scores[0], self._second[rows], smoothing, losses)
        return losses

    def derivatives(self, scores: Array, rows: slice) -> tuple[Array, Array]:
        first, second = CLASSIFICATION.probabilities(scores.T.copy(), 2).T[:, None]
        return self._second[rows] - second, first * second


class Softmax(Loss):
    """The log loss of many classes. They step in turn, since classes that stepped together would overshoot."""

    def __init__(self, y: Array, weights: Array, n_classes: int) -> None:
        super().__init__(weights)
        logs = _log_sizes(y, weights, n_classes)
        self.start, self._y = logs - logs.mean(), y

    def linearised(self, scores: Array, spans: Array, buffers: solver.SweepBuffers) -> Iterator[int]:
        parts = [slice(start, stop) for start, stop in spans.tolist() if stop > start]
        maxima = [scores[:, part].max(axis=0) for part in parts]
        totals = [np.exp(scores[:, part] - largest).sum(axis=0) for part, largest in zip(parts, maxima, strict=True)]
        # `totals` holds the softmax's denominators. Each class is taken out for its step, then put back as it now is.
        for k, own in enumerate(scores):
            for part, largest, total in zip(parts, maxima, totals, strict=True):
                np.maximum(total - np.exp(own[part] - largest), 1e-16, out=total)
                solver.linearise(own, np.log(total) + largest, self._y[part] == k, self.shares, part.start, buffers)
            yield k
            for part, largest, total in zip(parts, maxima, totals, strict=True):
                total += np.exp(np.minimum(own[part] - largest, 30))

    def of_rows(self, scores: Array, rows: slice, smoothing: float) -> Array:
        logs = CLASSIFICATION.log_probabilities(scores.copy().T, len(scores))
        return (smoothing - 1) * logs[np.arange(len(logs)), self._y[rows]] - smoothing * logs.mean(axis=1)

    def derivatives(self, scores: Array, rows: slice) -> tuple[Array, Array]:
        probabilities = CLASSIFICATION.probabilities(scores.copy().T, len(scores)).T
        return (self._y[rows] == np.arange(len(scores))[:, None]) - probabilities, probabilities * (1 - probabilities)


def loss_for(link: Link, y: Array, weights: Array) -> Loss:
    """The loss of a model with this link."""
    if link.among_classes:
        return Softmax(y, weights, len(link.classes))
    if link.task.has_classes:
        return Logistic(y, weights)
    if link.algorithm.log_link:
        return Deviance(y, weights, link)
    return SquaredError(y, weights)
