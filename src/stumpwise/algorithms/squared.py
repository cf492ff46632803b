"""L2Boost (Bühlmann and Yu 2003): boosting under the squared error (y - F(x))².

F starts at the mean of y. Each tree is fitted to the residuals y - F(x), and a leaf votes their mean times the learning
rate. Classes and labels are targets of -1 and +1.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stumpwise.algorithms.base import Booster
from stumpwise.algorithms.residual import ResidualBooster, ResidualLoss, Residuals, UnvotedTree
from stumpwise.data.dataset import Dataset
from stumpwise.data.sampling import Sampler
from stumpwise.models.model import Round
from stumpwise.models.tasks import CLASSIFICATION, MULTILABEL, REGRESSION
from stumpwise.runtime.types import Array
from stumpwise.tree.learner import TreeLearner


class Squared(ResidualLoss):
    name = "squared"
    summary = "L2Boost: a sum of trees that are each fitted to the residuals."
    tasks = (CLASSIFICATION, MULTILABEL, REGRESSION)
    parameters = ("l2_regularization", "additive_share")
    backends = ("dask", "cuda")
    estimates = "mean"

    def intercept(self, data: Dataset) -> Array:
        sums = (self.link.task.signed_targets(data.y, len(self.link.base)) * data.weights).sum(axis=1)
        return data.allreduce.sum(sums) / data.allreduce.sum(data.weights.sum())

    def tree_targets(self, rows: Residuals) -> Iterator[tuple[Array, Array]]:
        for targets, scores in zip(rows.targets, rows.scores, strict=True):
            rows.by_parts(np.subtract, targets, scores, rows.scratch[0])
            yield rows.sample_weights, rows.scratch[0]

    def booster_of(self, rows: Residuals, learner: TreeLearner, sampler: Sampler) -> Booster:
        if learner.can_shift and len(rows.scores) == 1 and not sampler.samples:
            return _CarriedResiduals(self, rows, learner, sampler)
        return ResidualBooster(self, rows, learner, sampler)

    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        return gains * np.array([[step.weight] for step in rounds])  # falls in the mean squared error


class _CarriedResiduals(ResidualBooster):
    """A stump moves every residual by one of two constants, so the learner can keep them and carry its histogram."""

    _started = False

    def _one_by_one(self, number: int, attempt: int, seed: int) -> Iterator[UnvotedTree]:
        rows = self._rows
        if not self._started:
            self._learner.set_weights(rows.sample_weights, rows.targets[0] - rows.scores[0])
            self._started = True
        unneeded = np.empty(0)  # `leaf_values` reads no row when the tree saw them all
        yield UnvotedTree(self._learner.grow([seed]), unneeded, unneeded, unneeded, None)

    def raw_scores(self) -> None:
        return None

    def reweight(self) -> None:
        self._learner.shift_targets(self._changes[0][0])
