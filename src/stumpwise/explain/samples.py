"""Labelled rows, and how a model does on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from stumpwise import measures
from stumpwise.explain import wording
from stumpwise.kernels.layout import Array
from stumpwise.model import Model
from stumpwise.predictor import Predictor
from stumpwise.stopping import Data
from stumpwise.targets import class_factors


@dataclass(frozen=True, eq=False)
class Sample:
    name: str  # such as "training" or "test"
    model: Model
    X: Any  # encoded
    y: Array  # class numbers, a boolean matrix of labels, or floats
    row_names: Array | None = None  # by default, rows go by their positions
    weights: Array | None = None  # with any class weights in them; they matter only to a replay
    row_noun: str = "row"  # what `row_names` number

    @cached_property
    def tallies(self) -> Array:
        return Predictor(self.model).tallies(self.X)

    def take(self, rows: Array) -> Self:
        names = rows if self.row_names is None else self.row_names[rows]
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, X=self.X[rows], y=self.y[rows], row_names=names, weights=weights)

    def thinned(self, most: int | None) -> Self:
        """At most so many of the rows, drawn at random but the same every time."""
        if most is None or len(self.y) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self.y), most, replace=False)))

    def for_replay(self) -> tuple[Data, Array]:
        """The rows that weigh something, and their positions."""
        data = Data(self.X, self.y, np.ones(len(self.y)) if self.weights is None else self.weights)
        rows = np.flatnonzero(data.weights)
        return data if len(rows) == len(self.y) else data.take(rows), rows


def with_class_weights(weights: Array, labels: Array, class_weight: Any) -> Array:
    return weights if class_weight is None else weights * class_factors(class_weight, labels, weights)


def scores(model: Model, tallies: Array, y: Array, names: list[str] | None = None) -> dict[str, Any]:
    """The measures that suit the model's task."""
    head, names = model.head, names or wording.class_names(model)
    if head.task == "regression":
        return measures.regression(y, head.choices(tallies))
    if head.task == "multilabel":
        return measures.many_labels(y, head.choices(tallies), tallies * head.temperature, names)
    return measures.classification(y, head.choices(tallies), head.log_probabilities(tallies), names)
