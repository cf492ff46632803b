"""How much of an additive model to average with the best trees."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stumpwise.additive import blending
from stumpwise.additive.folds import Folds
from stumpwise.additive.training import BaggedFit
from stumpwise.algorithms.base import Algorithm
from stumpwise.core.model import Model
from stumpwise.core.schema import Schema
from stumpwise.runtime.types import Array
from stumpwise.tree.lowering import model_of_terms
from stumpwise.tuning.racing import TIED, Leader
from stumpwise.tuning.trials import OutOfFold, Scores

_SHARES = np.linspace(0, 1, 11)
_TRUST = 0.5  # that a row counts for: the final trees are better than the ones that were scored, so not just like them
_MOST_TRUSTED = 4000  # rows
_SCORES, _LEANS = (3, 9), (1.5, 3.0)  # quick trees lose most where there is one for each of many classes


@dataclass
class Mixer:
    additive: BaggedFit
    folds: Folds
    held: OutOfFold
    trees: Leader
    algorithm: Algorithm
    schema: Schema

    @cached_property
    def _additive_logits(self) -> Array:
        parts = [
            self.additive.held_out_scores(k)[np.searchsorted(self.folds.rows(k), rows)]
            for k, rows in enumerate(self.held.rows)
        ]
        return np.concatenate(parts)

    def _logits(self, share: float) -> Array:
        return share * self._additive_logits + (1 - share) * self.trees.point.logits

    def model(self, fold: int, share: float) -> Model:
        additive, (trial, point) = self.additive.without(fold), self.trees
        if share == 1:
            return model_of_terms(self.schema, additive.link, additive.terms)
        return blending.blended(trial.model(fold, point.rounds, point.temperature), additive, share)

    def scores(self, share: float) -> Scores:
        if not share:
            return self.trees.point.scores
        return self.held.scores(self.algorithm, self._logits(share), lambda fold: self.model(fold, share))

    def likely_share(self) -> float:
        """Its posterior mean. The best share on a few rows is mostly luck, so with few this stays near a half."""
        losses = np.array([self.held.losses(self.algorithm, self._logits(share)).sum() for share in _SHARES])
        if not self.algorithm.link.task.has_classes:
            losses = np.log(losses + 1e-300) / 2  # as a Gaussian's log loss
        likelihoods = np.exp(_TRUST * min(len(self.held.y), _MOST_TRUSTED) * (losses.min() - losses))
        return _rounded(np.average(_SHARES, weights=likelihoods))


def _rounded(share: float) -> float:
    return round(20 * share) / 20


def beside_slower_trees(share: float, n_scores: int) -> float:
    """The share that was found beside quick trees is too large for the final ones, which are better."""
    return _rounded(share ** float(np.interp(n_scores, _SCORES, _LEANS)))


def simplest(scores: dict[float, Scores]) -> float:
    """Of the shares that tie for the best score: the additive model alone, or else the trees alone, or else a blend."""
    best = max(found.score for found in scores.values())
    tied = [share for share, found in scores.items() if found.score >= best - TIED / 2 * abs(best)]
    return min(tied, key=lambda share: (share != 1, share != 0))
