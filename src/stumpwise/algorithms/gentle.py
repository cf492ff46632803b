"""Gentle AdaBoost (Friedman, Hastie and Tibshirani 2000).

A leaf with the weight W+ where a label is present, and W- where it is absent, votes

    f = learning_rate × (W+ - W-) / (W+ + W-).

That is a Newton step on the exponential loss, where Real AdaBoost goes all the way to its minimum, so a vote is never
greater than the rate. Splits minimise the weighted squared error, which for labels of -1 and +1 is twice the Gini
impurity.
"""

from stumpwise.algorithms.exponential import ExponentialLoss, RoundResult
from stumpwise.runtime.types import Array


class Gentle(ExponentialLoss):
    name = "gentle"
    summary = "Gentle AdaBoost: each leaf votes the weighted mean of its labels, -1 and +1."
    criteria = ("gini",)

    def vote(self, seen: Array, sums: Array, n_rows: float) -> RoundResult:
        absent, present = seen[:, 0::2], seen[:, 1::2]
        values = self.rate * (present - absent) / (present + absent)
        return self.by_label(values, self.rate, self.label_error(values > 0, sums))
