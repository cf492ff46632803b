"""LogitBoost (Friedman, Hastie and Tibshirani 2000, algorithms 3 and 6): Newton's method on the log loss.

With p the probability of a class so far, and y 1 or 0, each round fits a tree for each score to

    the working response z = (y - p) / (p (1 - p)),  with the weight p (1 - p).

A leaf's weighted mean of z is then its Newton step. It votes that, times the learning rate and (K - 1) / K for K
classes. Two classes, like each of many labels, have one score, which is half the log odds. The response is cut at ±4,
in a way that keeps the gradient true (see `weight_kernels`).

The paper also centres each round's trees across the classes. That changes no probability, so it is done only once, in
`decision`.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from stumpwise.algorithms.base import shares_of_first_loss
from stumpwise.algorithms.residual import ResidualLoss, Residuals
from stumpwise.models.model import Round
from stumpwise.models.tasks import CLASSIFICATION, MULTILABEL
from stumpwise.runtime.types import Array


class Logit(ResidualLoss):
    name = "logit"
    summary = "LogitBoost: each leaf takes a Newton step on the log likelihood."
    tasks = (CLASSIFICATION, MULTILABEL)
    parameters = ("l2_regularization", "additive_share")
    fits_log_odds = True
    backends = ("dask", "cuda")

    @cached_property
    def step(self) -> float:
        if self.link.among_classes:
            return self.rate * (1 - 1 / len(self.link.base))
        return self.rate * 0.5

    def tree_targets(self, rows: Residuals) -> Iterator[tuple[Array, Array]]:
        weights, responses, most, total = rows.scratch
        if self.link.among_classes:
            rows.kernels.log_partition(rows.scores, most, total)
        else:
            most, total = most[:0], total[:0]  # empty, which tells the kernel that each score stands alone
        for labels, scores in zip(rows.targets, rows.scores, strict=True):
            rows.by_parts(
                rows.kernels.logit_problem, scores, most, total, labels, rows.sample_weights, weights, responses
            )
            yield weights, responses

    @staticmethod
    def decision(raw_scores: Array, total: float) -> Array:
        if raw_scores.shape[1] > 1:
            return raw_scores - raw_scores.mean(axis=1, keepdims=True)
        return raw_scores

    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        # Its targets are about ±2, twice Gentle AdaBoost's. So its falls in squared error are 4 times those, or 8 times
        # the falls in Gini impurity that Gentle AdaBoost records.
        removed = np.minimum(self.share_of_best_gain * gains / 8, 0.9)
        return shares_of_first_loss(1 - removed, removed)

    def tree_weights(self, steps: Array) -> Array:
        """Gains are for each unit of a tree's weight, p (1 - p), which falls far for a rare class.

        This is that weight over its value at even odds. The sum of the earlier `steps` stands for the raw scores
        of a typical row, and so gives p.
        """
        link, before = self.link, steps.cumsum(axis=0) - steps
        if not link.among_classes:
            return 1 - np.tanh(before) ** 2
        probabilities = link.task.probabilities(before, len(link.classes))
        return 4 * probabilities * (1 - probabilities)
