"""Boosting under absolute error (Friedman 2001, algorithm 3)."""

import numpy as np

from stumpwise.algorithms.quantile import Quantile
from stumpwise.runtime.types import Array


class Absolute(Quantile):
    """It takes no `quantile`, which therefore stays at one half."""

    name = "absolute"
    summary = "Absolute error: it predicts the median, so wrong targets hardly move it."
    parameters = ()
    estimates = "median"

    def losses(self, raw_scores: Array, y: Array, temperature: float = 1.0) -> Array:
        return np.abs(y - raw_scores[:, 0])
