"""Discrete AdaBoost (Freund and Schapire 1997) and, for more classes, SAMME (Zhu et al. 2009).

Each leaf names its heaviest class. With K classes and the weighted error ε, the learner gets the weight

    α = learning_rate × (ln((1 - ε) / ε) + ln(K - 1)),

and the rows that it gets wrong gain a factor of exp(α) on the others. It must beat chance: ε < 1 - 1 / K.

This α is scikit-learn's. For two classes the textbook's is half of it, and that half is what a leaf adds to the score
or takes from it. With more classes, a leaf adds α to the score of the class that it names. With many labels it votes
±α / 2 on each, which is discrete AdaBoost.MH.
"""

import math
from collections.abc import Sequence

import numpy as np

from stumpwise.algorithms.base import Bounds
from stumpwise.algorithms.exponential import ExponentialLoss, RoundResult
from stumpwise.data.dataset import Dataset
from stumpwise.models.model import Link, Round, Votes
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import GrownTree
from stumpwise.tree.predictor import RunningScores
from stumpwise.tree.reweight import vote_by_majority
from stumpwise.tree.structs import TINY

_CLEARLY = 1 + 1e-6  # so that rounding does not turn a bare win into a tie


class Samme(ExponentialLoss):
    name = "SAMME"
    summary = "Discrete AdaBoost: each learner names a class, and votes with one weight. It is scikit-learn's."
    criteria = ("gini", "entropy", "log_loss", "error")
    learner_method = "predict"
    discrete = ends_when_perfect = True
    by_labels = False

    def _alpha(self, error: float, n_classes: int) -> float:
        if 0 < error < 1:
            return self.rate * (math.log((1 - error) / error) + math.log(n_classes - 1))
        return 1.0  # the formula is infinite; see `perfect`

    def vote(self, seen: Array, sums: Array, n_rows: float) -> RoundResult:
        if self.link.task.many_labels:
            present = seen[:, 1::2] > seen[:, 0::2] * (1 + TINY)
            error = self.label_error(present, sums)
            alpha = self._alpha(error, 2)
            return self.by_label(np.where(present, alpha / 2, -alpha / 2), alpha, error)
        count, labels, exponents = seen.shape[1], np.empty(len(seen), np.intp), np.empty(seen.shape)
        error = vote_by_majority(seen, sums, labels, exponents)
        alpha = self._alpha(error, count)
        exponents *= alpha
        if count == 2:  # the first class's exponent, ±α / 2, is also the vote for the second
            votes = Votes(exponents[:, :1], np.zeros(len(labels), np.intp))
        else:
            votes = Votes(np.full((len(labels), 1), alpha), labels)
        return RoundResult(votes, exponents, alpha, error, error < 1 - 1 / count - TINY, alpha)

    def monotone_vote(self, tree: GrownTree, seen: Array, sums: Array, n_rows: float) -> RoundResult:
        """A leaf can only name a class, so it is the classes' shares that are made monotone."""
        shares = tree.monotone(seen[:, 1] / seen.sum(axis=1))
        return self.vote(np.column_stack([1 - shares, shares]), sums, n_rows)

    def exponents(self, scores: Array) -> Array:
        if self.link.among_classes:
            return scores.mean(axis=1, keepdims=True) - scores
        return super().exponents(scores)

    def perfect(self, result: RoundResult, earlier: Sequence[Round], data: Dataset) -> RoundResult:
        """Weight 1, or the least above that which gets every row right. More would make the ensemble one tree."""
        scores = RunningScores(self.link, data.X, earlier).current()
        if self.link.among_classes:
            behind = scores.max(axis=1) - scores[np.arange(len(scores)), data.y]
        else:
            behind = -2 * scores.T * self.link.task.signed_targets(data.y, scores.shape[1])
        alpha = max(1.0, _CLEARLY * float(data.allreduce.max(behind.max())))
        votes = Votes(result.votes.values * alpha, result.votes.outputs)
        return result._replace(votes=votes, exponents=result.exponents * alpha, weight=alpha)

    @staticmethod
    def decision(raw_scores: Array, total: float) -> Array:
        """As in scikit-learn, a learner counts α for its class and -α / (K - 1) for each other, over the sum of α."""
        count = raw_scores.shape[1]
        if count == 1:
            return 4 * raw_scores / total
        return (raw_scores - (total - raw_scores) / (count - 1)) / total

    @staticmethod
    def alphas(link: Link, weights: Array) -> Array:
        return weights if link.among_classes else weights / 2

    @staticmethod
    def voting_note(link: Link) -> str:
        if link.among_classes:
            return "Each adds alpha (SAMME's, as in estimator_weights_) to the class that it names."
        return "Each votes with the textbook's alpha, which is half of estimator_weights_."

    def trace_note(self) -> str:
        if self.link.among_classes:
            return "α is SAMME's, as in estimator_weights_."
        return "α is the textbook's, half of estimator_weights_."

    def bounds(self, errors: Array, z: Array) -> Bounds:
        """Add the bound from the errors alone, which holds only at a rate of 1."""
        bounds, edges = super().bounds(errors, z), np.square(0.5 - errors)
        if bounds.product is None or self.rate != 1 or (z > np.exp(-2 * edges) * (1 + 1e-9)).any():
            return bounds
        return Bounds(
            "error ≤ bound = ∏Z ≤ exp bound = exp(−2 Σ(½ − ε)²).", bounds.product, np.exp(-2 * edges.cumsum())
        )
