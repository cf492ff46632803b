"""Reasons to stop early, and which round to keep."""

import numpy as np

from stumpwise.boosting.evaluator import Evaluator
from stumpwise.core.model import Round
from stumpwise.tree.layout import TINY


class TargetError:
    def __init__(self, evaluator: Evaluator, target: float) -> None:
        self._evaluator, self._target = evaluator, target

    def __call__(self, step: Round) -> str | None:
        self._evaluator.add(step)
        return "target_error" if self._evaluator.error() <= self._target * (1 + TINY) else None


class EarlyStopping:
    def __init__(self, evaluator: Evaluator, patience: int, earlier: int) -> None:
        self._evaluator, self._patience, self._count, self.best_count = evaluator, patience, earlier, earlier
        self._best, self.losses = evaluator.loss() if earlier else np.inf, list[float]()

    def __call__(self, step: Round) -> str | None:
        self._evaluator.add(step)
        self.losses.append(self._evaluator.loss())
        self._count += 1
        if self.losses[-1] < self._best * (1 - 1e-9) or self._count == 1:
            self._best, self.best_count = self.losses[-1], self._count
        return "early_stopping" if self._count - self.best_count >= self._patience else None
