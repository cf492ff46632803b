"""Calibration: turning a finished model's raw scores into probabilities.

Boosted votes rank the classes well, but their size means little. So the probabilities are

    softmax(t × raw scores),

with one temperature t, and for two classes perhaps an offset on the log odds. `models.temperature` fits those to any
rows. This file chooses the rows, because a model that can memorise its training rows has large margins on them all, and
a temperature that is fitted there is overconfident:

- If early stopping held rows out, those are used.
- Otherwise, if the model `can_memorise`, `OutOfFoldCalibration` trains up to four more models to score unseen rows.
- Otherwise the training rows are as good, and cost nothing.

`train.train` makes that choice. The second part of this file corrects the probabilities of rare classes, for the search
and for additive models. The third does the same for amounts that are never negative.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.boosting.callbacks import weighted_mean
from stumpwise.boosting.problem import Problem, on_enough_folds
from stumpwise.data.dataset import Dataset, effective_weights
from stumpwise.data.matrix import on_host
from stumpwise.models.model import Link, Model
from stumpwise.models.tasks import Task
from stumpwise.models.temperature import fit_offset, fit_temperature
from stumpwise.parameters import Mention, conflict
from stumpwise.runtime.jobs import Jobs
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor

_MOST_CELLS = 1 << 22  # rows times scores; more would cost memory and time, and hardly move one number
_FEWEST_ROWS = 500  # that are kept, however many scores there are
_ENOUGH_CASES = 200  # scored rows outside the commonest class, after which no more folds are trained
_ROWS_A_LEAF = 30  # with so many for each leaf, the training rows' votes are as good as out-of-fold ones
_FOLDS = 4
_COMPARED_ROWS = 2000  # on which a fold's model is scaled to the real one


def calibrate_link(model: Model, data: Dataset, offset: bool, n_jobs: int | None, known: Array | None = None) -> Link:
    """The model's link, with a temperature that is fitted to these rows, and with `offset` perhaps an offset.

    `known` holds its raw scores for them, if the caller has those.
    """
    if known is not None and known.size <= _MOST_CELLS:
        return _fit_link(model.link, np.ascontiguousarray(known), data, offset)
    data = data.systematic_sample(_most_rows(model))
    return _fit_link(model.link, Predictor(model).raw_scores(data.X, n_jobs), data, offset)


def can_memorise(model: Model, data: Dataset, n_rounds: int = 0) -> bool:
    """Whether the model has so many leaves that its votes for its own rows may be overconfident.

    It has if there are under 30 rows for each leaf, or under 15 outside the commonest class (5 for discrete stumps). A
    learner of the user's own is always taken to. With `n_rounds`, it is whether so many rounds like its own would.
    """
    if not isinstance(forest := model.learners, Forest):
        return True
    # A tree of n nodes has (n + 1) / 2 leaves. Only one tree a round counts, since only one adds to each score.
    leaves = (len(forest.nodes) + len(forest)) / 2 * (n_rounds or model.n_rounds) / len(forest)
    rows = data.allreduce.sum(len(data.y))
    discrete_stumps = model.link.algorithm.discrete and len(forest.nodes) <= 3 * len(forest)
    if model.link.task.one_class_each:
        # Boosting spends its leaves on the rare classes, and a leaf's own value is extreme where it holds none.
        commonest = data.allreduce.sum(np.bincount(data.y, minlength=len(model.link.classes))).max()
        rows = min(rows, (6 if discrete_stumps else 2) * (rows - commonest))
    return bool(leaves * _ROWS_A_LEAF > rows)


class _FoldModel(NamedTuple):
    """What calibration needs of a fold's model."""

    raw_scores: Array  # for the held-out rows
    seen: Dataset  # some of its training rows
    size: float  # of its scores for those


@dataclass
class OutOfFoldCalibration:
    """Calibrates a model on out-of-fold predictions.

    Each fold's model is trained as the real one was, on three quarters of its rows. Its scores for the other quarter
    stand for the real model's on new rows. The folds' models need nothing from the real one, so they can `start` while
    that is still growing.
    """

    problem: Problem
    fit: Callable[[Problem], Model]
    readable: Callable[[Dataset], Dataset]  # puts rows where a model can read them
    n_jobs: int | None
    _folds: tuple[list[Array], list[Callable[[], _FoldModel | None]]] | None = None  # held-out rows, and their jobs

    def start(self, model: Model, jobs: Jobs) -> None:
        """Submit the folds' fits. `model` may be any part of the real one."""
        problem = self.problem = self.problem.splittable()
        splits = problem.splitter.splits(_FOLDS, 1, stratified=False)
        splits = [(training, held[:: 1 + len(held) // _most_rows(model)]) for training, held in splits]
        self._folds = on_enough_folds(
            problem, splits, lambda *split: jobs.submit(partial(self._fit_fold, *split)), _ENOUGH_CASES
        )

    def calibrated(self, model: Model) -> Link | None:
        """The model's link, with its temperature and offset. None if no fold's model could be trained."""
        if not self._folds:
            self.start(model, Jobs(1))
        assert self._folds
        folds = [(held, fold) for held, result in zip(*self._folds, strict=True) if (fold := result())]
        if not folds:
            return None
        # A fold may have run for a different number of rounds, so its votes are scaled on rows that both models saw.
        scaled = [_mean_score_size(model, own.seen, self.n_jobs) / own.size * own.raw_scores for _, own in folds]
        data, rows = self.problem.data, np.concatenate([held for held, _ in folds])
        # Platt's targets take about one row of each class to be wrong. Unseen rows need little such smoothing, so this
        # makes it about one row in all.
        evidence = len(model.link.classes) if model.link.task.one_class_each else 1
        scored = data._replace(y=data.y[rows], weights=data.weights[rows])
        return _fit_link(model.link, np.concatenate(scaled), scored, True, evidence)

    def _fit_fold(self, training: Array, held: Array) -> _FoldModel | None:
        part, unseen = self.problem.take(training), self.problem.data.take(held)
        try:
            model = self.fit(part)
        except ValueError:  # a part of a tiny table may have nothing to learn from
            return None
        seen = self.readable(part.data.systematic_sample(_COMPARED_ROWS))
        size = _mean_score_size(model, seen, self.n_jobs) or 1.0
        return _FoldModel(Predictor(model).raw_scores(self.readable(unseen).X, self.n_jobs), seen, size)


def _fit_link(link: Link, raw_scores: Array, data: Dataset, try_offset: bool, evidence: int = 1) -> Link:
    y, weights, allreduce = data.y, data.weights, data.allreduce
    temperature, _ = fit_temperature(raw_scores, y, weights, allreduce=allreduce, evidence=evidence)
    offset = 0.0
    if try_offset and link.task.one_class_each and len(link.classes) == 2:
        temperature, offset = fit_offset(on_host(raw_scores), y, weights, temperature, allreduce)
    return replace(link, temperature=temperature, offset=offset)


def _most_rows(model: Model) -> int:
    return max(_FEWEST_ROWS, _MOST_CELLS // len(model.link.base))


def _mean_score_size(model: Model, data: Dataset, n_jobs: int | None) -> float:
    """The mean absolute raw score, which for many classes is measured from each row's mean."""
    raw_scores = Predictor(model).raw_scores(data.X, n_jobs)
    if model.link.task.one_class_each and raw_scores.shape[1] > 1:
        raw_scores -= raw_scores.mean(axis=1, keepdims=True)
    return weighted_mean(np.abs(raw_scores), data)


# Making the probabilities of rare classes add up to their share of new rows.
#
# Stopping early, shrinking and averaging log odds all move that sum. The usual remedy is an intercept that makes it
# right on the training rows, but that fails here: a model overfits the few rows of a rare class, which leaves too
# little probability for the rest. It hardly overfits the many other rows, and if z are true log odds, then for any
# function w, on average,
#
#     sum over the class's rows of w(z)  =  sum over the other rows of exp(z) w(z).
#
# The usual intercept solves this for w = 1 / (1 + exp(z)). With 1 / (1 + exp(z - c)) instead, a row of the class counts
# in full until its log odds near c, however it is overfitted. c grows with the class's rarity, from 0 for equal
# classes. The log of the ratio of the two sides is then the shift that the class's log odds need.

# c, as a share of the rarity. On real tables thinned to 1% or less, 0.5 gave up to 13% too much, and 1 up to 24%.
_CUTOFF = 0.3
_PRIOR_ROWS = 1.0  # rows added to both sums, which keeps their ratio finite where the classes are separated
_MOST_SUMMED_ROWS = 100_000  # shared among the classes
_COMMON = 0.1  # of the commonest class's size
_STEPS = 4  # in the search for a temperature


def class_rarities(data: Dataset, n_classes: int) -> Array:
    """The log of how many times commoner the commonest class is than each."""
    sizes = np.bincount(data.y, effective_weights(data.weights), n_classes).clip(1)
    return np.log(sizes.max() / sizes)


def rare_class_strengths(rarity: Array) -> Array:
    """How far each class is corrected: from 1 for a very rare one, down to 0 at a tenth of the commonest's size.

    Beyond that, the other rows are few enough to be overfitted too.
    """
    return np.maximum(0, 1 - (np.exp(-rarity) / _COMMON) ** 2)


class _RareClassSums:
    """The two sides of the equation above, on a sample: all the rows of a rare class, and some of a common one."""

    def __init__(self, model: Model, data: Dataset, rarity: Array, n_jobs: int | None) -> None:
        self._link, self._rare, count = model.link, rare_class_strengths(rarity), len(rarity)
        chances = np.minimum(1, _MOST_SUMMED_ROWS / count / np.bincount(data.y, minlength=count).clip(1))[data.y]
        rows = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
        self._raw_scores = Predictor(model).raw_scores(data.X if len(rows) == len(chances) else data.X[rows], n_jobs)
        self._own = data.y[rows, None] == np.arange(count)
        weights = (effective_weights(data.weights) / chances)[rows, None]
        self._weights = weights / (1 + self._odds(1.0) * np.exp(-_CUTOFF * rarity))  # times w(z)

    def _odds(self, factor: float) -> Array:
        """Each row's odds of each class, exp(z), with the temperature times `factor`."""
        return 1 / np.expm1(-self._link.log_probabilities(self._raw_scores * factor).clip(-500, -1e-15))

    def shifts(self, factor: float = 1.0) -> Array:
        """What each class's log odds lack, with the temperature times `factor`."""
        found, expected = self._weights * self._own, self._weights * ~self._own * self._odds(factor)
        return self._rare * np.log((found.sum(axis=0) + _PRIOR_ROWS) / (expected.sum(axis=0) + _PRIOR_ROWS))


def with_rare_class_base(model: Model, data: Dataset, n_jobs: int | None) -> Model:
    """Correct the rare classes' probabilities by shifting the base scores. Without any, the model is unchanged."""
    link = model.link
    if not link.task.one_class_each:
        return model
    rarity = class_rarities(data, len(link.classes))
    if not rare_class_strengths(rarity).any():
        return model
    shifts = _RareClassSums(model, data, rarity, n_jobs).shifts()
    if len(link.base) == 1:  # the one score is the second class's less the first's
        shifts = np.diff(shifts)
    return replace(model, link=replace(link, base=link.base + shifts / link.temperature))


def rare_class_temperature(model: Model, data: Dataset, n_jobs: int | None) -> float:
    """The temperature that corrects the rare classes' probabilities, for boosted trees, which have no base.

    A rare class's log odds are about minus its rarity, so a factor on them acts as a shift. Each step moves towards
    the least squares of the rare classes' shifts, and of the factor's log for each other class.
    """
    link = model.link
    if not link.task.one_class_each:
        return link.temperature
    rarity = class_rarities(data, len(link.classes))
    shares = rare_class_strengths(rarity)
    if not shares.any():
        return link.temperature
    sums, n_common, factor = _RareClassSums(model, data, rarity, n_jobs), (1 - shares).sum(), 1.0
    for _ in range(_STEPS):
        slope = sums.shifts(factor) @ rarity + n_common * np.log(factor)
        factor *= np.exp(-slope / (shares @ rarity**2 + n_common))
    return float(link.temperature * factor)


# Making the predictions of an amount add up to its total.
#
# Only Poisson's deviance is least where they do, and only if it is minimised fully. Under any other log link, and after
# averaging two models' logarithms, they come out too low; and a sum that is cut off at 0 comes out too high.

# The total is fitted on enough rows to have so small a relative standard error.
_TOTAL_ERROR, _FEWEST_TOTALLED = 0.0025, 5000
_MOST_NEWTON_STEPS = 20


def is_nonnegative(task: Task, y: Array) -> bool:
    """Whether the targets are amounts that are never negative."""
    return not task.has_classes and bool(y.min() >= 0)


def as_nonnegative(model: Model, data: Dataset, n_jobs: int | None) -> Model:
    """The regressor as one that predicts nothing below 0. If it is of the mean, its base moves to fit the total."""
    link, total = replace(model.link, nonnegative=not model.link.algorithm.log_link), data.allreduce.sum
    if (least := -data.allreduce.max(-data.y.min())) < 0:
        raise conflict(Mention("nonnegative"), f"a target of {least:g}", "it is for amounts that are never below 0")
    mean = total((data.y * data.weights).sum()) / total(data.weights.sum())
    if algorithms.of(link).estimates != "mean" or not mean:
        return replace(model, link=link)
    data, raw_scores = _rows_to_total(replace(model, link=link), data, mean, n_jobs)
    wanted, shift = total((data.y * data.weights).sum()), 0.0
    for _ in range(_MOST_NEWTON_STEPS):
        predictions = link.choices(raw_scores + shift)
        found = total((predictions * data.weights).sum())
        if abs(found - wanted) <= 1e-9 * wanted:
            break
        if link.algorithm.log_link:
            shift += np.log(wanted / found)
        else:
            shift += (wanted - found) / (total(data.weights[predictions > 0].sum()) or total(data.weights.sum()))
    return replace(model, link=replace(link, base=link.base + shift))


def _rows_to_total(model: Model, data: Dataset, mean: float, n_jobs: int | None) -> tuple[Dataset, Array]:
    """Enough rows to fit the total on, as the errors on a first few show, and their raw scores."""
    some, total = data.systematic_sample(_FEWEST_TOTALLED), data.allreduce.sum
    raw_scores = on_host(Predictor(model).raw_scores(some.X, n_jobs))
    errors = np.square((some.y - model.link.choices(raw_scores)) / mean)
    needed = total((errors * some.weights).sum()) / total(some.weights.sum()) / _TOTAL_ERROR**2
    if total(len(some.y)) >= min(needed, total(len(data.y))):
        return some, raw_scores
    some = data.systematic_sample(int(min(needed, total(len(data.y)))))
    return some, on_host(Predictor(model).raw_scores(some.X, n_jobs))
