"""L2Boost (Buehlmann and Yu 2003)."""

from collections.abc import Iterator, Sequence

import numpy as np

from stumpwise.algorithms.residual import ResidualLoss, Residuals
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Round
from stumpwise.core.tasks import CLASSIFICATION, MULTILABEL, REGRESSION
from stumpwise.runtime.types import Array


class Squared(ResidualLoss):
    """Classes are targets of -1 and +1."""

    name = "squared"
    summary = "L2Boost: a sum of trees that are each fitted to the residuals."
    tasks = (CLASSIFICATION, MULTILABEL, REGRESSION)
    parameters = ("l2_regularization", "additive_share")
    backends = ("dask", "cuda")

    def intercept(self, data: Dataset) -> Array:
        sums = (self.link.task.signed_targets(data.y, len(self.link.base)) * data.weights).sum(axis=1)
        return data.allreduce.sum(sums) / data.allreduce.sum(data.weights.sum())

    def problems(self, rows: Residuals) -> Iterator[tuple[Array, Array]]:
        for targets, scores in zip(rows.targets, rows.scores, strict=True):
            yield rows.start, targets - scores

    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        return gains * np.array([[step.weight] for step in rounds])  # falls in the mean squared error
