"""The rows that candidates are trained and scored on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stumpwise.additive.blending import folds_for
from stumpwise.additive.folds import Folds, arranged
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.runs import Trees
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.core.dataset import Dataset
from stumpwise.core.splitter import Split
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

_ENOUGH_HELD = 2000  # rows, for two classes; with more classes each row tells more
_MOST_HELD = 50_000
_MOST_BAGS = 20


class Fold(NamedTuple):
    train: Dataset
    trees: Trees  # binned once for all candidates
    rows: Array
    held: Dataset
    encoder: TargetEncoder

    @classmethod
    def of(cls, settings: Settings, problem: Problem, split: Split, threads: ThreadPool) -> "Fold":
        part = problem.take(split[0])
        encoder = TargetEncoder(part, settings)
        train, held = encoder.training_rows(part.data), encoder.other_rows(problem.data.take(split[1]))
        return cls(train, encoder.trees(train.X, settings, threads), split[1], held, encoder)


class BinnedFolds:
    """The folds as the latest candidate needed them. Only another way of splitting categories bins them anew."""

    def __init__(self, problem: Problem, splits: Sequence[Split], threads: ThreadPool) -> None:
        self._problem, self.splits, self._threads = problem, splits, threads
        self._made: dict[str, list[Fold]] = {}

    def __call__(self, settings: Settings) -> list[Fold]:
        if (way := settings.category_splits) not in self._made:
            self.clear()
            self._made[way] = [Fold.of(settings, self._problem, split, self._threads) for split in self.splits]
        return self._made[way]

    def clear(self) -> None:
        self._made.clear()


def default_splits(problem: Problem, seed: int) -> tuple[list[Split], Folds]:
    """The first of the additive model's folds: as many as hold enough rows."""
    folds, everyone = folds_for(problem, seed), np.arange(len(problem.data.y))
    if folds.count == 1:
        return [(everyone, everyone)], folds
    wanted = _ENOUGH_HELD / math.sqrt(max(1.0, len(problem.classes) / 2))
    held = [folds.rows(k) for k in range(folds.count) if folds.starts[k] < wanted]
    return [(np.delete(everyone, rows), rows[:: math.ceil(len(rows) / _MOST_HELD)]) for rows in held], folds


def as_folds(problem: Problem, splits: Sequence[Split]) -> Folds | None:
    """None unless each row is scored once, by a model of all the other folds.

    Any other splits, such as those in time order, forbid something that the additive model's bags would do.
    """
    everyone, folds = np.arange(len(problem.data.y)), np.zeros(len(problem.data.y), np.intp)
    if len(splits) > _MOST_BAGS or not np.array_equal(np.sort(np.concatenate([held for _, held in splits])), everyone):
        return None
    for number, (train, held) in enumerate(splits):
        if not np.array_equal(np.sort(np.append(train, held)), everyone):
            return None
        folds[held] = number
    return arranged(problem.splitter, folds)
