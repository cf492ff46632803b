"""Boosting under the absolute error |y - F(x)| (Friedman 2001, algorithm 3).

It is quantile boosting at one half: trees are fitted to the residuals' signs, and a leaf votes their median times the
learning rate.
"""

import numpy as np

from stumpwise.algorithms.quantile import Quantile
from stumpwise.runtime.types import Array


class Absolute(Quantile):
    """It takes no `quantile`, which therefore stays at one half."""

    name = "absolute"
    summary = "Absolute error: it predicts the median, so wrong targets hardly move it."
    parameters = ()
    estimates = "median"

    def losses(self, raw_scores: Array, y: Array) -> Array:
        return np.abs(y - raw_scores[:, 0])
