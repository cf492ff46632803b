"""A number for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stumpwise.core import metrics
from stumpwise.core.tasks.base import Task
from stumpwise.runtime.types import Array


class Regression(Task):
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

    def measure(self, y: Array, choices: Array, logits: Array, names: Sequence[str]) -> dict[str, Any]:
        return metrics.regression(y, choices)


REGRESSION = Regression()
