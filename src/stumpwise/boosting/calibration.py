"""Choosing the votes on which the probabilities' scale is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stumpwise.boosting.callbacks import weighted_mean
from stumpwise.boosting.problem import Problem, out_of_fold
from stumpwise.data.dataset import Dataset, effective_weights
from stumpwise.data.matrix import on_host
from stumpwise.models.model import Link, Model
from stumpwise.models.temperature import fit_offset, fit_temperature
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor

# MERGED boosting.calibration: Choosing the votes on which the probabilities' scale is fitted.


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
class OutOfFoldCalibration:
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


# MERGED boosting.prior: Making the probabilities of rare classes add up to their share of new rows.
#
# Stopping early, shrinking and averaging log odds all move that sum, and the usual remedy, an intercept that makes it
# right on the training rows, fails here: a model flatters the few rows of a rare class, which leaves too little for the
# rest. But it hardly flatters the many other rows, and if z are true log odds, then for any function w
#
#     sum over the class of w(z)  =  sum over the other rows of exp(z) w(z).
#
# The usual intercept solves this for w = 1 / (1 + exp(z)). With 1 / (1 + exp(z - c)) instead, a row of the class counts
# in full until its log odds near c, however it is flattered. c grows with the class's rarity, from 0 for equal classes.


# c, as a share of the rarity. On real tables thinned to 1% or less, 0.5 gave up to 13% too much, and 1 up to 24%.
_REACH = 0.3
_DOUBT = 1.0  # rows added to both sums, which settles them where the classes are separated
_MOST_ROWS = 100_000  # shared among the classes
_COMMON = 0.1  # of the commonest class's size
_STEPS = 4


def rarities(data: Dataset, n_classes: int) -> Array:
    """The log of how many times commoner the commonest class is than each."""
    sizes = np.bincount(data.y, effective_weights(data.weights), n_classes).clip(1)
    return np.log(sizes.max() / sizes)


def rareness(rarity: Array) -> Array:
    """From 1 for a very rare class down to 0, where the other rows are few enough to be flattered too."""
    return np.maximum(0, 1 - (np.exp(-rarity) / _COMMON) ** 2)


class _Sample:
    """Scores of training rows: all those of a rare class, and some of a common one."""

    def __init__(self, model: Model, data: Dataset, rarity: Array, n_jobs: int | None) -> None:
        self._link, self._rare, count = model.link, rareness(rarity), len(rarity)
        chances = np.minimum(1, _MOST_ROWS / count / np.bincount(data.y, minlength=count).clip(1))[data.y]
        rows = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
        self._raw_scores = Predictor(model).raw_scores(data.X if len(rows) == len(chances) else data.X[rows], n_jobs)
        self._own = data.y[rows, None] == np.arange(count)
        weights = (effective_weights(data.weights) / chances)[rows, None]
        self._weights = weights / (1 + self._odds(1.0) * np.exp(-_REACH * rarity))

    def _odds(self, factor: float) -> Array:
        return 1 / np.expm1(-self._link.log_probabilities(self._raw_scores * factor).clip(-500, -1e-15))

    def shifts(self, factor: float = 1.0) -> Array:
        """What each class's log odds lack, with the temperature times `factor`."""
        found, expected = self._weights * self._own, self._weights * ~self._own * self._odds(factor)
        return self._rare * np.log((found.sum(axis=0) + _DOUBT) / (expected.sum(axis=0) + _DOUBT))


def with_matched_base(model: Model, data: Dataset, n_jobs: int | None) -> Model:
    """By its base scores. A model with no rare class comes back as it is."""
    link = model.link
    if not (link.task.one_class_each and rareness(rarity := rarities(data, len(link.classes))).any()):
        return model
    shifts = _Sample(model, data, rarity, n_jobs).shifts()
    shifts = np.diff(shifts) if len(link.base) == 1 else shifts
    return replace(model, link=replace(link, base=link.base + shifts / link.temperature))


def matched_temperature(model: Model, data: Dataset, n_jobs: int | None) -> float:
    """For boosted trees, which have no base.

    A rare class's log odds are about minus its rarity, so a factor on them acts as a shift.
    """
    link = model.link
    if not (link.task.one_class_each and (shares := rareness(rarity := rarities(data, len(link.classes)))).any()):
        return link.temperature
    sample, factor = _Sample(model, data, rarity, n_jobs), 1.0
    for _ in range(_STEPS):  # towards the least squares of the shifts, and of the factor's log for each other class
        pull = (1 - shares).sum()
        factor *= np.exp(-(sample.shifts(factor) @ rarity + pull * np.log(factor)) / (shares @ rarity**2 + pull))
    return float(link.temperature * factor)
