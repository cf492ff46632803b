"""Any number of labels for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stumpwise.core import metrics
from stumpwise.core.tasks.base import Task, falling_sigmoid
from stumpwise.runtime.types import Array


class Multilabel(Task):
    """Each label has a score, which is positive where it is present. The classes are the labels' positions."""

    name = "multilabel"
    has_classes = many_labels = True
    error_name = "share of labels that are wrong"

    @property
    def stated(self) -> Task:
        from stumpwise.core.tasks.classification import CLASSIFICATION  # which imports this module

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

    def answers(self, choices: Array, classes: Array) -> Array:
        return choices.astype(np.int64)

    def probabilities(self, logits: Array, n_classes: int) -> Array:
        return falling_sigmoid(-logits)

    def log_probabilities(self, logits: Array, n_classes: int) -> Array:
        return -np.logaddexp(0, -logits)

    def log_losses(self, logits: Array, y: Array, n_classes: int) -> Array:
        return -self.log_probabilities(np.where(y, logits, -logits), n_classes).mean(axis=1)

    def measure(self, y: Array, choices: Array, logits: Array, names: Sequence[str]) -> dict[str, Any]:
        return metrics.many_labels(y, choices, logits, names)


MULTILABEL = Multilabel()
