"""Boosting under the gamma deviance with a log link, for amounts above zero, such as the size of a claim.

It is `tweedie` at a power of 2: the spread of y is in proportion to its mean μ, and a row costs
2 (y / μ - ln(y / μ) - 1). So an error counts by its ratio, and small amounts matter as much as large ones.
"""

from stumpwise.algorithms.tweedie import Tweedie
from stumpwise.parameters import Parameters


class Gamma(Tweedie):
    name = "gamma"
    summary = "The gamma deviance with a log link, for amounts above zero whose errors are in proportion to them."
    parameters = ("l2_regularization", "additive_share")

    @staticmethod
    def power(settings: Parameters) -> float:
        return 2.0
