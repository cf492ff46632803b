"""Choosing the votes on which the probabilities' scale is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stumpwise.boosting.evaluator import weighted_mean
from stumpwise.boosting.problem import Problem, out_of_fold
from stumpwise.core.dataset import Dataset
from stumpwise.core.matrix import on_host
from stumpwise.core.model import Link, Model
from stumpwise.core.temperature import fit_offset, fit_temperature
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor

_MOST_CELLS = 1 << 22  # rows times scores; more would cost memory and time, and hardly move one number
_FEWEST_ROWS = 500
_ENOUGH_CASES = 200  # outside the commonest class
_ROWS_A_LEAF = 30  # with this many, training votes are as good as others
_FOLDS = 4
_COMPARED_ROWS = 2000


def _fitted(link: Link, raw_scores: Array, data: Dataset, offset: bool, evidence: int = 1) -> Link:
    y, weights, allreduce = data.y, data.weights, data.allreduce
    scale = fit_temperature(raw_scores, y, weights, allreduce=allreduce, evidence=evidence)[0], 0.0
    if offset and link.task.one_class_each and len(link.classes) == 2:
        scale = fit_offset(on_host(raw_scores), y, weights, scale[0], allreduce)
    return replace(link, temperature=scale[0], offset=scale[1])


def calibrated_on(model: Model, data: Dataset, offset: bool, n_jobs: int | None, known: Array | None = None) -> Link:
    """Its link, fitted to these rows. `known` holds its raw scores for them, if the caller has those."""
    if known is not None and known.size <= _MOST_CELLS:
        return _fitted(model.link, np.ascontiguousarray(known), data, offset)
    data = data.thinned(_most_rows(model))
    return _fitted(model.link, Predictor(model).raw_scores(data.X, n_jobs), data, offset)


def _most_rows(model: Model) -> int:
    return max(_FEWEST_ROWS, _MOST_CELLS // len(model.link.base))


def can_memorise(model: Model, data: Dataset) -> bool:
    """Whether its votes for its own rows may flatter it."""
    if not isinstance(forest := model.learners, Forest):
        return True
    leaves = (len(forest.nodes) + len(forest)) / 2 * model.n_rounds / len(forest)  # that add to one score
    rows = data.allreduce.sum(len(data.y))
    discrete_stumps = model.link.algorithm.discrete and len(forest.nodes) <= 3 * len(forest)
    if model.link.task.one_class_each:
        # Boosting spends its leaves on the rare classes, and a leaf's own value is extreme where it holds none.
        commonest = data.allreduce.sum(np.bincount(data.y, minlength=len(model.link.classes))).max()
        rows = min(rows, (6 if discrete_stumps else 2) * (rows - commonest))
    return bool(leaves * _ROWS_A_LEAF > rows)


def _spread(model: Model, data: Dataset, n_jobs: int | None) -> float:
    """The mean size of its raw scores."""
    raw_scores = Predictor(model).raw_scores(data.X, n_jobs)
    if model.link.task.one_class_each and raw_scores.shape[1] > 1:
        raw_scores -= raw_scores.mean(axis=1, keepdims=True)
    return weighted_mean(np.abs(raw_scores), data)


@dataclass(frozen=True)
class SideModels:
    """Models trained as the real one was, on three quarters of its rows, whose votes for the rest stand for its own."""

    fit: Callable[[Problem], Model]
    readable: Callable[[Dataset], Dataset]  # puts rows where a model can read them
    n_jobs: int | None

    def calibrated(self, model: Model, problem: Problem) -> Link | None:
        """The model's link, with its temperature and offset. None if there could be no side model."""
        problem = problem.splittable()
        splits = problem.splitter.splits(_FOLDS, 1, stratified=False)
        splits = [(training, held[:: 1 + len(held) // _most_rows(model)]) for training, held in splits]
        rows, raw_scores = out_of_fold(problem, splits, partial(self._votes, model), _ENOUGH_CASES)
        if not problem.data.allreduce.max(len(rows)):
            return None
        scored = problem.data._replace(y=problem.data.y[rows], weights=problem.data.weights[rows])
        # Unseen rows need little smoothing, and Platt's share for each class would add up to much among many.
        evidence = len(model.link.classes) if model.link.task.one_class_each else 1
        return _fitted(model.link, raw_scores, scored, True, evidence)

    def _votes(self, model: Model, part: Problem, held: Dataset) -> Array | None:
        try:
            side = self.fit(part)
        except ValueError:  # a part of a tiny table may have nothing to learn from
            return None
        # The two may have run for different numbers of rounds, so their votes are compared on rows that both saw.
        seen = self.readable(part.data.thinned(_COMPARED_ROWS))
        scale = _spread(model, seen, self.n_jobs) / (_spread(side, seen, self.n_jobs) or 1.0)
        return scale * Predictor(side).raw_scores(self.readable(held).X, self.n_jobs)
