"""What every task says."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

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
        """The task that these answers make of the one that the user named."""
        return self

    @abstractmethod
    def find_classes(self, y: Array) -> Array:
        """From the user's answers."""

    def encode(self, y: Array, classes: Array, name: str = "y") -> Array:
        """The user's answers as class numbers, a boolean matrix of labels, or floats."""
        return y

    def strata(self, y: Array) -> Array:
        """Groups that a held-out part should share with the rest in proportion."""
        return np.zeros(len(y), np.uint16)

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

    def answers(self, choices: Array, classes: Array) -> Array:
        """Predictions in the user's form."""
        return choices

    def errors(self, choices: Array, y: Array) -> Array:
        return choices != y

    def probabilities(self, logits: Array, n_classes: int) -> Array:
        """It may overwrite `logits`, as `log_probabilities` may."""
        raise ValueError(f"{self} has no probabilities")

    def log_probabilities(self, logits: Array, n_classes: int) -> Array:
        raise ValueError(f"{self} has no probabilities")

    def log_losses(self, logits: Array, y: Array, n_classes: int) -> Array:
        """One for each row."""
        raise ValueError(f"{self} has no probabilities")

    @abstractmethod
    def measure(self, y: Array, choices: Array, logits: Array, names: Sequence[str]) -> dict[str, Any]:
        """The metrics that suit it, as plain data."""


def falling_sigmoid(logits: Array) -> Array:
    """1 / (1 + exp(logits)), in place."""
    odds = np.exp(np.minimum(logits, 700, out=logits), out=logits)
    return np.reciprocal(np.add(odds, 1, out=odds), out=odds)
