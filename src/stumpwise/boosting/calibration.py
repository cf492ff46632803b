"""Choosing the votes on which the probabilities' scale is fitted."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from stumpwise.boosting.problem import Problem
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.splits import hashed_folds
from stumpwise.core.temperature import fit_temperature
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor

_MOST_CELLS = 1 << 22  # rows times scores; more would cost memory and time, and hardly move one number
_ENOUGH_ROWS = 500
_ROWS_A_LEAF = 50  # with this many, training votes are as good as others
_FOLDS = 4

# Trains a side model on the first rows. Returns it, and the second rows where it can read them.
SideFit = Callable[[Problem, Dataset], tuple[Model, Dataset]]


def _votes(model: Model, data: Dataset, n_jobs: int | None) -> tuple[Array, Array, Array]:
    X, y, weights, _ = data.thinned(max(_ENOUGH_ROWS, _MOST_CELLS // len(model.link.base)))
    return Predictor(model).raw_scores(X, n_jobs), y, weights


def temperature_on(model: Model, data: Dataset, n_jobs: int | None = None) -> float:
    return fit_temperature(*_votes(model, data, n_jobs), allreduce=data.allreduce)[0]


def can_memorise(model: Model, data: Dataset) -> bool:
    """Whether its votes for its own rows may flatter it."""
    if not isinstance(forest := model.learners, Forest):
        return True
    leaves = (len(forest.nodes) + len(forest)) / 2 * model.n_rounds / len(forest)  # that add to one score
    return bool(leaves * _ROWS_A_LEAF > data.allreduce.sum(len(data.y)))


def _side_votes(model: Model, problem: Problem, fit: SideFit, n_jobs: int | None) -> Iterator[tuple[Array, ...]]:
    data, keys, count = problem.data, problem.data.keys, 0
    assert keys is not None
    folds, allreduce = hashed_folds(data, _FOLDS, 1), data.allreduce
    for held in (folds == fold for fold in range(_FOLDS)):
        if count >= _ENOUGH_ROWS:
            return
        if allreduce.max(int(held.all())) or not allreduce.max(int(held.any())):
            continue
        with contextlib.suppress(ValueError):  # a part of a tiny table may have nothing to learn from
            side, unseen = fit(problem.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held)))
            raw_scores, y, weights = _votes(side, unseen, n_jobs)
            count += allreduce.sum(len(np.unique(keys[held])))
            yield raw_scores * model.link.algorithm.vote_ratio(model, side), y, weights


def held_out_temperature(model: Model, problem: Problem, fit: SideFit, n_jobs: int | None) -> float | None:
    """Fitted on the votes of side models for rows that they have not seen; None if there could be none."""
    if not (parts := list(_side_votes(model, problem.keyed(), fit, n_jobs))):
        return None
    raw_scores, y, weights = map(np.concatenate, zip(*parts, strict=True))
    return fit_temperature(raw_scores, y, weights, allreduce=problem.data.allreduce)[0]
