"""Reasons to stop early, and which round to keep."""

import math
from collections.abc import Callable

import numpy as np

from stumpwise.boosting.evaluator import Evaluator
from stumpwise.core.model import Link, Round
from stumpwise.runtime.types import Array
from stumpwise.tree.layout import TINY

_NOTICEABLE = 1e-9


class TargetError:
    def __init__(self, evaluator: Evaluator, target: float) -> None:
        self._evaluator, self._target = evaluator, target

    def __call__(self, step: Round) -> str | None:
        self._evaluator.add(step)
        return "target_error" if self._evaluator.error() <= self._target * (1 + TINY) else None


class EarlyStopping:
    """Follows the scorer if there is one, and otherwise the loss."""

    def __init__(
        self, evaluator: Evaluator, patience: int, earlier: int, scorer: Callable[[Link, Array], float] | None = None
    ) -> None:
        self._evaluator, self._patience, self._scorer = evaluator, patience, scorer
        self._count = self.best_count = earlier
        self._best = self._measure() if earlier else (np.inf, -np.inf)
        self.losses, self.scores = list[float](), list[float]()

    def _measure(self) -> tuple[float, float]:
        loss = self._evaluator.loss()
        score = self._scorer(*self._evaluator.scaled()) if self._scorer else 0.0
        return loss, -np.inf if math.isnan(score) else score

    def _beats_best(self, loss: float, score: float) -> bool:
        """A score of labels can stand still for many rounds while the model improves, so the loss settles a tie."""
        best_loss, best_score = self._best
        if math.isclose(score, best_score, rel_tol=_NOTICEABLE):
            return loss < best_loss * (1 - _NOTICEABLE)
        return score > best_score

    def __call__(self, step: Round) -> str | None:
        self._evaluator.add(step)
        loss, score = self._measure()
        self.losses.append(loss)
        if self._scorer:
            self.scores.append(score)
        self._count += 1
        if self._beats_best(loss, score) or self._count == 1:
            self._best, self.best_count = (loss, score), self._count
        return "early_stopping" if self._count - self.best_count >= self._patience else None
