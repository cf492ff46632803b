"""SAMME.R (Zhu et al. 2006), as in scikit-learn 1.5.

With K classes, a leaf whose weight is shared among them as p votes

    f[k] = (K - 1) (ln p[k] - the mean of ln p),

and a row of class k has its weight multiplied by exp(-learning_rate × f[k] / (K - 1)). As in scikit-learn, the rate
slows the weights but not the votes, and neither p nor a row's share of the weight falls below the machine epsilon.
"""

import numpy as np

from stumpwise.algorithms.base import EPSILON
from stumpwise.algorithms.exponential import ExponentialLoss, RoundResult
from stumpwise.models.model import Votes
from stumpwise.models.tasks import CLASSIFICATION
from stumpwise.runtime.types import Array


class SammeR(ExponentialLoss):
    name = "SAMME.R"
    summary = "Each leaf votes the logarithms of its class shares, as in scikit-learn 1.5."
    tasks = (CLASSIFICATION,)
    criteria = ("gini", "entropy", "log_loss", "error")
    backends = ("dask",)
    learner_method = "predict_proba"
    floor = EPSILON
    ends_when_perfect = True
    by_labels = False

    @staticmethod
    def votes_of(outputs: Array) -> Votes:
        logs = np.log(np.maximum(outputs / outputs.sum(axis=1, keepdims=True), EPSILON))
        values = (outputs.shape[1] - 1) * (logs - logs.mean(axis=1, keepdims=True))
        return Votes(values[:, 1:] if outputs.shape[1] == 2 else values, np.zeros(len(outputs), np.intp))

    def vote(self, seen: Array, sums: Array, n_rows: float) -> RoundResult:
        votes = self.votes_of(seen)
        error = float(sums.sum(where=seen.argmax(axis=1)[:, None] != np.arange(seen.shape[1])) / sums.sum())
        exponents = self.exponents(votes.values)
        return RoundResult(votes, exponents, 1.0, error, True, np.ptp(exponents))

    def exponents(self, scores: Array) -> Array:
        count = scores.shape[1]
        if count == 1:
            return self.rate * super().exponents(scores)
        return self.rate * (-scores / (count - 1))

    @staticmethod
    def decision(raw_scores: Array, total: float) -> Array:
        if raw_scores.shape[1] == 1:  # the second class's score less the first's, which is its negative
            return 2 * raw_scores / total
        return raw_scores / total
