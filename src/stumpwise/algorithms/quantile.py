"""Boosting under the pinball loss (Friedman 2001; Koenker and Bassett 1978).

For the quantile q, a residual r = y - F(x) costs q r if it is positive, and (q - 1) r if not. F starts at the quantile
of y. Each tree is fitted to the negative gradient, which is q or q - 1 by the residual's sign. That says where to split
but not how far to go, so a leaf votes the quantile of its residuals, times the learning rate.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from stumpwise.algorithms.residual import ResidualLoss, Residuals, UnvotedTree
from stumpwise.data.dataset import Dataset
from stumpwise.data.quantiles import group_quantiles, quantile
from stumpwise.models.model import Round
from stumpwise.models.tasks import REGRESSION
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Tree

_FEWEST_BEYOND = 4.99  # rows; not whole, so that rounding has no say
_LONGEST_STEP = 2.0  # of a leaf with fewer, as a multiple of the mean size of the residuals


class Quantile(ResidualLoss):
    """A quantile is not a sum over rows, so neither Dask nor the GPU can train this."""

    name = "quantile"
    summary = "The pinball loss: it predicts the `quantile` of the target."
    tasks = (REGRESSION,)
    parameters: ClassVar[tuple[str, ...]] = ("quantile",)
    estimates = "quantile"

    def intercept(self, data: Dataset) -> Array:
        return np.array([quantile(data.y, data.weights, self.settings.quantile)])

    def tree_targets(self, rows: Residuals) -> Iterator[tuple[Array, Array]]:
        targets, scores, level = rows.targets[0], rows.scores[0], self.settings.quantile
        yield rows.sample_weights, level * (targets > scores) - (1 - level) * (targets < scores)

    def leaf_quantiles(self, rows: Residuals, grown: UnvotedTree, residuals: Array) -> Array:
        """Each leaf's quantile over all the rows, not only those that the tree saw, so no step can raise their loss."""
        return group_quantiles(
            residuals, rows.sample_weights, grown.leaves, len(grown.tree.summary), self.settings.quantile, rows.scratch
        )

    def leaf_values(self, rows: Residuals, grown: UnvotedTree) -> Array:
        """A quantile with under five rows beyond it may be one wrong target, so such a leaf's step is limited.

        With 1% of the targets wrong, the limit took a quarter off the pinball loss at q = 0.95.
        """
        residuals, level = rows.targets[0] - rows.scores[0], self.settings.quantile
        steps = self.leaf_quantiles(rows, grown, residuals)
        doubtful = np.bincount(grown.leaves, rows.counts) * min(level, 1 - level) < _FEWEST_BEYOND
        if doubtful.any():
            most = _LONGEST_STEP * np.einsum("i,i", np.abs(residuals), rows.counts) / rows.counts.sum()
            steps[doubtful] = np.clip(steps[doubtful], -most, most)
        return self.rate * steps

    def losses(self, raw_scores: Array, y: Array) -> Array:
        residuals = y - raw_scores[:, 0]
        level = self.settings.quantile
        return residuals * np.where(residuals < 0, level - 1, level)

    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        """To first order: the spread of the gradient between the leaves, times that of their steps."""
        spreads = []
        for tree in (step.learners[0] for step in rounds):
            assert isinstance(tree, Tree)
            steps, shares = tree.leaf_votes.values[:, 0], tree.nodes["weight"][tree.leaves]
            spreads.append(np.sqrt(shares @ np.square(steps - shares @ steps)))
        return np.sqrt(gains[:, 0]) * spreads
