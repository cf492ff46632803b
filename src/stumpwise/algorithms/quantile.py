"""Boosting under the pinball loss (Friedman 2001; Koenker and Bassett 1978)."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from stumpwise.algorithms.residual import Grown, ResidualLoss, Residuals
from stumpwise.data.dataset import Dataset
from stumpwise.data.quantiles import group_quantiles, quantile
from stumpwise.models.model import Round
from stumpwise.models.tasks import REGRESSION
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Tree

_FEWEST_BEYOND = 4.99  # rows; not whole, so that rounding has no say
_ORDINARY = 2.0  # times the mean size of the residuals


class Quantile(ResidualLoss):
    """Trees split on the residuals' signs, and each leaf steps to its residuals' quantile.

    A quantile is no sum over rows, so no other back end can find it.
    """

    name = "quantile"
    summary = "The pinball loss: it predicts the `quantile` of the target."
    tasks = (REGRESSION,)
    parameters: ClassVar[tuple[str, ...]] = ("quantile",)
    estimates = "quantile"

    def intercept(self, data: Dataset) -> Array:
        return np.array([quantile(data.y, data.weights, self.settings.quantile)])

    def problems(self, rows: Residuals) -> Iterator[tuple[Array, Array]]:
        targets, scores, level = rows.targets[0], rows.scores[0], self.settings.quantile
        yield rows.start, level * (targets > scores) - (1 - level) * (targets < scores)

    def leaf_quantiles(self, rows: Residuals, grown: Grown, residuals: Array) -> Array:
        """Over all the rows, not only those that the tree saw, so that no step can raise their loss."""
        return group_quantiles(
            residuals, rows.start, grown.leaves, len(grown.tree.summary), self.settings.quantile, rows.space
        )

    def leaf_values(self, rows: Residuals, grown: Grown) -> Array:
        """A quantile with hardly a row beyond it may be one wrong target, so its step is kept to an ordinary size."""
        residuals, level = rows.targets[0] - rows.scores[0], self.settings.quantile
        steps = self.leaf_quantiles(rows, grown, residuals)
        doubtful = np.bincount(grown.leaves, rows.counts) * min(level, 1 - level) < _FEWEST_BEYOND
        if doubtful.any():
            most = _ORDINARY * np.einsum("i,i", np.abs(residuals), rows.counts) / rows.counts.sum()
            steps[doubtful] = np.clip(steps[doubtful], -most, most)
        return self.rate * steps

    def losses(self, raw_scores: Array, y: Array, temperature: float = 1.0) -> Array:
        residuals = y - raw_scores[:, 0]
        return residuals * (self.settings.quantile - (residuals < 0))

    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        """To first order: the spread of the gradient between the leaves, times that of their steps."""
        spreads = []
        for tree in (step.learners[0] for step in rounds):
            assert isinstance(tree, Tree)
            steps, shares = tree.leaf_votes.values[:, 0], tree.nodes["weight"][tree.leaves]
            spreads.append(np.sqrt(shares @ np.square(steps - shares @ steps)))
        return np.sqrt(gains[:, 0]) * spreads
