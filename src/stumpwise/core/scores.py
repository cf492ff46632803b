"""Accuracy and R² as scikit-learn defines them, for any answers that `fit` takes, and in parts that can be joined."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stumpwise.core.model import Link
from stumpwise.core.targets import known_class_numbers, read_targets, read_weights
from stumpwise.runtime.types import Array


class Totals(NamedTuple):
    weight: float
    error: float  # the weighted sum of squared errors, or the weight of the rows that are wrong
    mean: float = 0.0  # of regression targets
    squares: float = 0.0  # about that mean


def totals(link: Link, choices: Array, y: Any, sample_weight: Any = None, unit: str | None = None) -> Totals:
    """`y` is the user's. A label that the model never saw counts as a mistake."""
    y, weights = read_targets(y, len(choices), link.task, unit), read_weights(sample_weight, len(choices))
    if y.shape != choices.shape:
        raise ValueError(f"y has shape {y.shape}, but this model needs {choices.shape}")
    if not link.task.has_classes:
        mean = np.average(y, weights=weights)
        return Totals(weights.sum(), weights @ np.square(y - choices), mean, weights @ np.square(y - mean))
    wrong = (y != choices).any(axis=1) if y.ndim == 2 else known_class_numbers(y, link.classes) != choices
    return Totals(weights.sum(), weights @ wrong)


def score(link: Link, parts: Sequence[Totals]) -> float:
    weights, errors, means, squares = np.array(parts).T
    if link.task.has_classes:
        return float((weights.sum() - errors.sum()) / weights.sum())
    spread = squares.sum() + weights @ np.square(means - np.average(means, weights=weights)) * (len(parts) > 1)
    return float(1 - errors.sum() / spread) if spread else float(not errors.any())
