"""Real AdaBoost (Schapire and Singer 1999)."""

import numpy as np

from stumpwise.algorithms.exponential import ExponentialLoss, RoundResult
from stumpwise.runtime.types import Array


class Real(ExponentialLoss):
    name = "real"
    summary = "Real AdaBoost: each leaf votes half its log odds. With many classes or labels it is AdaBoost.MH."
    criteria = ("normaliser", "gini")

    def vote(self, seen: Array, sums: Array, n_rows: float) -> RoundResult:
        """Smoothed by the weight that one row and label start with."""
        smoothed = seen + 1 / (n_rows * len(self.link.base)) * seen.sum()
        values = self.rate / 2 * np.log(smoothed[:, 1::2] / smoothed[:, 0::2])
        return self.by_label(values, self.rate, self.label_error(values > 0, sums))
