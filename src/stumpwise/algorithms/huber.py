"""Boosting under Huber's loss (Friedman 2001, algorithm 4), which is squared up to δ and linear beyond it.

Each round sets δ to the 90th percentile of the sizes of the residuals r, and fits its tree to r clipped to ±δ. A leaf
whose residuals have the median m votes

    learning_rate × (m + the mean of clip(r - m, -δ, δ)),

which is one step from the median towards the least loss.
"""

from collections.abc import Iterator

import numpy as np

from stumpwise.algorithms.absolute import Absolute
from stumpwise.algorithms.residual import Residuals, UnvotedTree
from stumpwise.data.quantiles import quantile
from stumpwise.runtime.types import Array

_SQUARED_SHARE = 0.9  # of the rows, whose residuals count in full


class Huber(Absolute):
    """Since δ moves with every round, held-out rows are judged by their absolute error."""

    name = "huber"
    summary = "Huber's loss: squared for nine tenths of the rows, and absolute for those with the largest residuals."

    def tree_targets(self, rows: Residuals) -> Iterator[tuple[Array, Array]]:
        residuals = rows.targets[0] - rows.scores[0]
        sizes = np.abs(residuals)
        # Where nearly all residuals are zero, a δ of zero would leave nothing to learn from.
        delta = quantile(sizes, rows.sample_weights, _SQUARED_SHARE) or sizes.max()
        yield rows.sample_weights, np.clip(residuals, -delta, delta)

    def leaf_values(self, rows: Residuals, grown: UnvotedTree) -> Array:
        residuals, delta = rows.targets[0] - rows.scores[0], np.abs(grown.targets).max()
        medians = self.leaf_quantiles(rows, grown, residuals)
        clipped = rows.sample_weights * np.clip(residuals - medians[grown.leaves], -delta, delta)
        return self.rate * (
            medians + np.bincount(grown.leaves, clipped) / np.bincount(grown.leaves, rows.sample_weights)
        )
