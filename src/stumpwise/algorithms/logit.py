"""LogitBoost (Friedman, Hastie and Tibshirani 2000, algorithms 3 and 6)."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from stumpwise.algorithms.base import of_loss_left
from stumpwise.algorithms.residual import ResidualLoss, Residuals
from stumpwise.models.model import Round
from stumpwise.models.tasks import CLASSIFICATION, MULTILABEL
from stumpwise.runtime.types import Array


class Logit(ResidualLoss):
    """The paper also centres each round's trees across classes. That changes no probability, so it is done once."""

    name = "logit"
    summary = "LogitBoost: each leaf takes a Newton step on the log likelihood."
    tasks = (CLASSIFICATION, MULTILABEL)
    parameters = ("l2_regularization", "additive_share")
    backends = ("dask", "cuda")

    @cached_property
    def step(self) -> float:
        return self.rate * (1 - 1 / len(self.link.base) if self.link.among_classes else 0.5)

    def problems(self, rows: Residuals) -> Iterator[tuple[Array, Array]]:
        weights, responses, most, total = rows.space
        if self.link.among_classes:
            rows.kernels.log_partition(rows.scores, most, total)
        else:
            most, total = most[:0], total[:0]
        for labels, scores in zip(rows.targets, rows.scores, strict=True):
            rows.by_parts(rows.kernels.logit_problem, scores, most, total, labels, rows.start, weights, responses)
            yield weights, responses

    @staticmethod
    def decision(raw_scores: Array, total: float) -> Array:
        return raw_scores - raw_scores.mean(axis=1, keepdims=True) if raw_scores.shape[1] > 1 else raw_scores

    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        # Its targets are about twice Gentle AdaBoost's, and so are the roots of its falls in impurity.
        removed = np.minimum(self.reach * gains / 8, 0.9)
        return of_loss_left(1 - removed, removed)

    def tree_weights(self, steps: Array) -> Array:
        """Gains are for each unit of a tree's weight, p (1 - p), which falls far for a rare class.

        This is that weight over its value at even odds. The steps follow the log odds of each class's mean probability.
        """
        link, before = self.link, steps.cumsum(axis=0) - steps
        if not link.among_classes:
            return 1 - np.tanh(before) ** 2
        chances = link.task.probabilities(before, len(link.classes))
        return 4 * chances * (1 - chances)
