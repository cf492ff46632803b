"""Real AdaBoost (Schapire and Singer 1999).

A leaf with the weight W+ where a label is present, and W- where it is absent, votes

    f = learning_rate × ln((W+ + s) / (W- + s)) / 2.

Without s and the rate, that is the vote with the least exponential loss. It leaves the normaliser Z = 2 × the sum over
the leaves of √(W+ W-), which the splits minimise. The smoothing s is the weight that one row and label start with, and
keeps a pure leaf's vote finite.
"""

import numpy as np

from stumpwise.algorithms.exponential import ExponentialLoss, RoundResult
from stumpwise.runtime.types import Array


class Real(ExponentialLoss):
    name = "real"
    summary = "Real AdaBoost: each leaf votes half its log odds. With many classes or labels it is AdaBoost.MH."
    criteria = ("normaliser", "gini")

    def vote(self, seen: Array, sums: Array, n_rows: float) -> RoundResult:
        smoothed = seen + 1 / (n_rows * len(self.link.base)) * seen.sum()
        values = self.rate / 2 * np.log(smoothed[:, 1::2] / smoothed[:, 0::2])
        return self.by_label(values, self.rate, self.label_error(values > 0, sums))
