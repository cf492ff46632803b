"""One class for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stumpwise.core import metrics, targets
from stumpwise.core.tasks.base import Task, falling_sigmoid
from stumpwise.core.tasks.multilabel import MULTILABEL
from stumpwise.runtime.types import Array


class Classification(Task):
    """Two classes share one score, the textbook's sum of alpha times h, which is positive for the second class."""

    name = "classification"
    has_classes = one_class_each = True
    error_name = "share of rows that are wrong"

    def refined(self, y: Array) -> Task:
        return MULTILABEL if y.ndim == 2 else self

    def find_classes(self, y: Array) -> Array:
        return targets.find_classes(y)

    def encode(self, y: Array, classes: Array, name: str = "y") -> Array:
        return targets.class_numbers(y, classes, name)

    def strata(self, y: Array) -> Array:
        return y

    def reductions(self, n_classes: int) -> tuple[str, ...]:
        return ("ovr", "ovo") if n_classes > 2 else ()

    def count_scores(self, n_classes: int, multi_class: str) -> int:
        if n_classes <= 2:
            return 1
        return n_classes * (n_classes - 1) // 2 if multi_class == "ovo" else n_classes

    def signed_targets(self, y: Array, n_scores: int) -> Array:
        return np.where(y[None] if n_scores == 1 else y == np.arange(n_scores)[:, None], 1.0, -1.0)

    def choices(self, raw_scores: Array) -> Array:
        return (raw_scores[:, 0] > 0).view(np.uint8) if raw_scores.shape[1] == 1 else raw_scores.argmax(axis=1)

    def answers(self, choices: Array, classes: Array) -> Array:
        return classes.take(choices)

    def probabilities(self, logits: Array, n_classes: int) -> Array:
        if n_classes == 2:
            return falling_sigmoid(np.concatenate([logits, -logits], axis=1))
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

    def measure(self, y: Array, choices: Array, logits: Array, names: Sequence[str]) -> dict[str, Any]:
        logs = self.log_probabilities(logits, len(names))
        return metrics.classification(y, choices, logs, names)


CLASSIFICATION = Classification()
