"""Boosting under the Poisson deviance with a log link, for counts and rates.

It is `tweedie` at a power of 1: the variance of y grows as its mean μ does, and a row costs 2 (y ln(y / μ) - y + μ).
A count over an exposure, such as claims over years insured, is given as their ratio with the exposure as its weight.
That is the same model as the count with an offset of ln(exposure).
"""

from stumpwise.algorithms.tweedie import Tweedie
from stumpwise.parameters import Parameters


class Poisson(Tweedie):
    name = "poisson"
    summary = "The Poisson deviance with a log link, for counts and rates."
    parameters = ("l2_regularization", "additive_share")

    @staticmethod
    def power(settings: Parameters) -> float:
        return 1.0
