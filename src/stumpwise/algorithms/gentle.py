"""Gentle AdaBoost (Friedman, Hastie and Tibshirani 2000)."""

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
