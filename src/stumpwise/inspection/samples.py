"""Labelled rows, and how a model does on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from stumpwise.core import metrics
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.targets import class_factors
from stumpwise.inspection import formatting
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor


@dataclass(frozen=True, eq=False)
class LabelledRows:
    name: str  # such as "training" or "test"
    model: Model
    X: Any  # encoded
    y: Array  # class numbers, a boolean matrix of labels, or floats
    row_names: Array | None = None  # by default, rows go by their positions
    weights: Array | None = None  # with any class weights in them; they matter only to a replay
    row_noun: str = "row"  # what `row_names` number

    @cached_property
    def raw_scores(self) -> Array:
        return Predictor(self.model).raw_scores(self.X)

    def take(self, rows: Array) -> Self:
        names = rows if self.row_names is None else self.row_names[rows]
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, X=self.X[rows], y=self.y[rows], row_names=names, weights=weights)

    def thinned(self, most: int | None) -> Self:
        """At most so many of the rows, drawn at random but the same every time."""
        if most is None or len(self.y) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self.y), most, replace=False)))

    def for_replay(self) -> tuple[Dataset, Array]:
        """The rows that weigh something, and their positions."""
        data = Dataset(self.X, self.y, np.ones(len(self.y)) if self.weights is None else self.weights)
        rows = np.flatnonzero(data.weights)
        return data if len(rows) == len(self.y) else data.take(rows), rows


def with_class_weights(weights: Array, labels: Array, class_weight: Any) -> Array:
    return weights if class_weight is None else weights * class_factors(class_weight, labels, weights)


def scores(model: Model, raw_scores: Array, y: Array, names: list[str] | None = None) -> dict[str, Any]:
    """The measures that suit the model's task."""
    link, names = model.link, names or formatting.class_names(model)
    if link.task == "regression":
        return metrics.regression(y, link.choices(raw_scores))
    if link.task == "multilabel":
        return metrics.many_labels(y, link.choices(raw_scores), raw_scores * link.temperature, names)
    return metrics.classification(y, link.choices(raw_scores), link.log_probabilities(raw_scores), names)
