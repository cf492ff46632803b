"""Labelled rows, and how a model does on them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from stumpwise.additive import is_additive
from stumpwise.core.dataset import Dataset
from stumpwise.core.matrix import Matrix
from stumpwise.core.model import Model
from stumpwise.inspection import formatting
from stumpwise.inspection.ids import Ids, taken
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor


@dataclass(frozen=True, eq=False)
class LabelledRows:
    name: str  # such as "training" or "test"
    model: Model
    X: Matrix  # encoded
    y: Array  # class numbers, a boolean matrix of labels, or floats
    row_names: Array | None = None  # by default, rows go by their positions
    weights: Array | None = None  # with any class weights in them; they matter only to a replay
    row_noun: str = "row"  # what `row_names` number
    ids: Ids = field(default_factory=dict)  # shown beside the hardest rows

    @cached_property
    def raw_scores(self) -> Array:
        return Predictor(self.model).raw_scores(self.X)

    def measure(self) -> dict[str, Any]:
        """The metrics that suit the model's task."""
        return self.model.link.measure(self.y, self.raw_scores, formatting.class_names(self.model))

    def take(self, rows: Array) -> Self:
        names = rows if self.row_names is None else self.row_names[rows]
        weights = None if self.weights is None else self.weights[rows]
        return replace(
            self, X=self.X[rows], y=self.y[rows], row_names=names, weights=weights, ids=taken(self.ids, rows)
        )

    def thinned(self, most: int | None) -> Self:
        """At most so many of the rows, drawn at random but the same every time."""
        if most is None or len(self.y) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self.y), most, replace=False)))

    def for_replay(self) -> tuple[Dataset, Array]:
        """The rows that weigh something, and their positions."""
        if is_additive(self.model):
            raise ValueError("an additive model adds its rounds up into terms, so they cannot be replayed")
        data = Dataset(self.X, self.y, np.ones(len(self.y)) if self.weights is None else self.weights)
        rows = np.flatnonzero(data.weights)
        return data if len(rows) == len(self.y) else data.take(rows), rows
