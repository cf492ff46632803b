"""Boosting under Huber's loss (Friedman 2001, algorithm 4)."""

from collections.abc import Iterator

import numpy as np

from stumpwise.algorithms.absolute import Absolute
from stumpwise.algorithms.residual import Grown, Residuals
from stumpwise.data.quantiles import quantile
from stumpwise.runtime.types import Array

_SQUARED_SHARE = 0.9  # of the rows, whose residuals count in full


class Huber(Absolute):
    """Where the loss bends moves with every round, so held-out rows are judged by their absolute error."""

    name = "huber"
    summary = "Huber's loss: squared for nine tenths of the rows, and absolute for those with the largest residuals."

    def problems(self, rows: Residuals) -> Iterator[tuple[Array, Array]]:
        residuals = rows.targets[0] - rows.scores[0]
        sizes = np.abs(residuals)
        # Where nearly all residuals are zero, a bend there would leave nothing to learn from.
        bend = quantile(sizes, rows.start, _SQUARED_SHARE) or sizes.max()
        yield rows.start, np.clip(residuals, -bend, bend)

    def leaf_values(self, rows: Residuals, grown: Grown) -> Array:
        """One step from each leaf's median."""
        residuals, bend = rows.targets[0] - rows.scores[0], np.abs(grown.targets).max()
        medians = self.leaf_quantiles(rows, grown, residuals)
        pulls = rows.start * np.clip(residuals - medians[grown.leaves], -bend, bend)
        return self.rate * (medians + np.bincount(grown.leaves, pulls) / np.bincount(grown.leaves, rows.start))
