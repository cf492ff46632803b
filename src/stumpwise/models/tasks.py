"""The tasks: classification, many labels and regression. A task's class owns all that differs between them.

That is how targets are encoded, how many raw scores a model has, and how those become predictions and probabilities.
The end of the file has the estimators' `score`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stumpwise.data import dataset
from stumpwise.data.dataset import known_class_numbers, read_targets, read_weights
from stumpwise.runtime.types import Array


class Task(ABC):
    """There is one instance of each. `y` is as `encode` gives it, and logits are raw scores times their scale."""

    name: ClassVar[str]
    has_classes: ClassVar[bool]  # and so probabilities
    one_class_each: ClassVar[bool] = False
    many_labels: ClassVar[bool] = False
    default_depth: ClassVar[int] = 1
    error_name: ClassVar[str]  # of the mean of `errors`

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()  # so that a copy is the one instance

    @property
    def stated(self) -> "Task":
        """The task as a user names it."""
        return self

    def refined(self, y: Array) -> "Task":
        """The task that these targets make of the one that the user named: a 2-D `y` means many labels."""
        return self

    @abstractmethod
    def find_classes(self, y: Array) -> Array:
        """The classes among the user's targets."""

    def encode(self, y: Array, classes: Array, name: str = "y") -> Array:
        """The user's targets as class numbers, a boolean matrix of labels, or floats."""
        return y

    def reductions(self, n_classes: int) -> tuple[str, ...]:
        """The values of `multi_class` that divide it into two-class problems."""
        return ()

    @abstractmethod
    def count_scores(self, n_classes: int, multi_class: str) -> int: ...

    @abstractmethod
    def signed_targets(self, y: Array, n_scores: int) -> Array:
        """A row of targets for each score: the values themselves, or -1 and +1."""

    @abstractmethod
    def choices(self, raw_scores: Array) -> Array:
        """Predictions, in the form of `y`."""

    def predictions(self, choices: Array, classes: Array) -> Array:
        """Predictions in the user's form."""
        return choices

    def errors(self, choices: Array, y: Array) -> Array:
        """What each prediction costs: whether it is wrong, or for regression its squared error."""
        return choices != y

    def probabilities(self, logits: Array, n_classes: int) -> Array:
        """The probability of each class or label. It may overwrite `logits`, as `log_probabilities` may."""
        raise ValueError(f"{self} has no probabilities")

    def log_probabilities(self, logits: Array, n_classes: int) -> Array:
        raise ValueError(f"{self} has no probabilities")

    def log_losses(self, logits: Array, y: Array, n_classes: int) -> Array:
        """Each row's log loss."""
        raise ValueError(f"{self} has no probabilities")


class Classification(Task):
    """Two classes share one score, the textbook's sum of alpha times h, which is positive for the second class."""

    name = "classification"
    has_classes = one_class_each = True
    error_name = "share of rows that are wrong"

    def refined(self, y: Array) -> Task:
        return MULTILABEL if y.ndim == 2 else self

    def find_classes(self, y: Array) -> Array:
        return dataset.find_classes(y)

    def encode(self, y: Array, classes: Array, name: str = "y") -> Array:
        return dataset.class_numbers(y, classes, name)

    def reductions(self, n_classes: int) -> tuple[str, ...]:
        return ("ovr", "ovo") if n_classes > 2 else ()

    def count_scores(self, n_classes: int, multi_class: str) -> int:
        if n_classes <= 2:
            return 1
        return n_classes * (n_classes - 1) // 2 if multi_class == "ovo" else n_classes

    def signed_targets(self, y: Array, n_scores: int) -> Array:
        positive = y[None] if n_scores == 1 else y == np.arange(n_scores)[:, None]
        return np.where(positive, 1.0, -1.0)

    def choices(self, raw_scores: Array) -> Array:
        if raw_scores.shape[1] == 1:
            return (raw_scores[:, 0] > 0).view(np.uint8)
        return raw_scores.argmax(axis=1)

    def predictions(self, choices: Array, classes: Array) -> Array:
        return classes.take(choices)

    def probabilities(self, logits: Array, n_classes: int) -> Array:
        if n_classes == 2:
            return _falling_sigmoid(np.concatenate([logits, -logits], axis=1))
        logits -= logits.max(axis=1, keepdims=True)
        shares = np.exp(logits, out=logits)
        return np.divide(shares, shares.sum(axis=1, keepdims=True), out=shares)

    def log_probabilities(self, logits: Array, n_classes: int) -> Array:
        if n_classes == 2:
            return -np.logaddexp(0, logits * [1, -1])
        logits -= logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    def log_losses(self, logits: Array, y: Array, n_classes: int) -> Array:
        return -self.log_probabilities(logits, n_classes)[np.arange(len(y)), y]


CLASSIFICATION = Classification()


class Multilabel(Task):
    """Each label has a score, which is positive where it is present. The classes are the labels' positions."""

    name = "multilabel"
    has_classes = many_labels = True
    error_name = "share of labels that are wrong"

    @property
    def stated(self) -> Task:
        return CLASSIFICATION

    def find_classes(self, y: Array) -> Array:
        return np.arange(y.shape[1])

    def reductions(self, n_classes: int) -> tuple[str, ...]:
        return ("ovr",)

    def count_scores(self, n_classes: int, multi_class: str) -> int:
        return n_classes

    def signed_targets(self, y: Array, n_scores: int) -> Array:
        return np.where(np.ascontiguousarray(y.T), 1.0, -1.0)

    def choices(self, raw_scores: Array) -> Array:
        return (raw_scores > 0).view(np.uint8)

    def predictions(self, choices: Array, classes: Array) -> Array:
        return choices.astype(np.int64)

    def probabilities(self, logits: Array, n_classes: int) -> Array:
        return _falling_sigmoid(-logits)

    def log_probabilities(self, logits: Array, n_classes: int) -> Array:
        return -np.logaddexp(0, -logits)

    def log_losses(self, logits: Array, y: Array, n_classes: int) -> Array:
        return -self.log_probabilities(np.where(y, logits, -logits), n_classes).mean(axis=1)


MULTILABEL = Multilabel()


class Regression(Task):
    """A number for each row, which is its one raw score."""

    name = "regression"
    has_classes = False
    default_depth = 3
    error_name = "mean squared error"

    def find_classes(self, y: Array) -> Array:
        return np.empty(0)

    def count_scores(self, n_classes: int, multi_class: str) -> int:
        return 1

    def signed_targets(self, y: Array, n_scores: int) -> Array:
        return y[None]

    def choices(self, raw_scores: Array) -> Array:
        return raw_scores[:, 0]

    def errors(self, choices: Array, y: Array) -> Array:
        return np.square(choices - y)


REGRESSION = Regression()


TASKS: dict[str, Task] = {task.name: task for task in (CLASSIFICATION, MULTILABEL, REGRESSION)}


def _falling_sigmoid(logits: Array) -> Array:
    """1 / (1 + exp(logits)), in place."""
    odds = np.exp(np.minimum(logits, 700, out=logits), out=logits)
    return np.reciprocal(np.add(odds, 1, out=odds), out=odds)


# Accuracy and R² as scikit-learn defines them, for any targets that `fit` takes. They are summed in parts, so that
# the partitions of a Dask collection can be scored apart.


class ScoreTotals(NamedTuple):
    """What `score_from_totals` needs to know of some rows."""

    weight: float
    error: float  # the weighted sum of squared errors, or the weight of the rows that are wrong
    mean: float = 0.0  # of regression targets
    squares: float = 0.0  # about that mean


def score_totals(
    classes: Array, choices: Array, y: Any, sample_weight: Any = None, unit: str | None = None
) -> ScoreTotals:
    """Sum up predictions against the user's `y`. An unknown label is a mistake, and regression has no `classes`."""
    y, weights = read_targets(y, len(choices), len(classes) > 0, unit), read_weights(sample_weight, len(choices))
    if y.shape != choices.shape:
        raise ValueError(f"y has shape {y.shape}, but this model needs {choices.shape}")
    if not len(classes):
        mean = np.average(y, weights=weights)
        return ScoreTotals(weights.sum(), weights @ np.square(y - choices), mean, weights @ np.square(y - mean))
    wrong = (y != choices).any(axis=1) if y.ndim == 2 else known_class_numbers(y, classes) != choices
    return ScoreTotals(weights.sum(), weights @ wrong)


def score_from_totals(classes: Array, parts: Sequence[ScoreTotals]) -> float:
    """The accuracy, or for regression the R², of all the parts' rows together."""
    weights, errors, means, squares = np.array(parts).T
    if len(classes):
        return float((weights.sum() - errors.sum()) / weights.sum())
    total_squares = squares.sum()
    if len(parts) > 1:  # add the squares between the parts to those within them
        total_squares += weights @ np.square(means - np.average(means, weights=weights))
    if not total_squares:  # scikit-learn's rule for a constant target
        return 0.0 if errors.any() else 1.0
    return float(1 - errors.sum() / total_squares)
