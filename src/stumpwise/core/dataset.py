"""Rows with their answers and weights."""

from typing import NamedTuple

import numpy as np

from stumpwise.core.allreduce import LOCAL, AllReduce
from stumpwise.core.matrix import Matrix, QuantisedMatrix
from stumpwise.core.targets import effective_weights
from stumpwise.runtime.types import Array


class Dataset(NamedTuple):
    X: Matrix
    y: Array  # class numbers, a boolean matrix of labels, or floats
    weights: Array  # all above zero

    @property
    def allreduce(self) -> AllReduce:
        return self.X.allreduce if isinstance(self.X, QuantisedMatrix) else LOCAL

    def take(self, rows: Array) -> "Dataset":
        return Dataset(self.X[rows], self.y[rows], self.weights[rows])

    def thinned(self, count: int) -> "Dataset":
        """At most `count` rows that stand for them all: one drawn from each equal stretch of the total weight."""
        if len(self.y) <= count or isinstance(self.X, QuantisedMatrix):
            return self
        ends = np.cumsum(effective_weights(self.weights))
        points = (np.arange(count) + np.random.default_rng(0).random(count)) * (ends[-1] / count)
        return self.take(np.searchsorted(ends[:-1], points))._replace(weights=np.full(count, ends[-1] / count))
