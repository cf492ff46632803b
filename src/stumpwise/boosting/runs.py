"""One run of the boosting loop: its parts put together from the settings."""

import warnings
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from stumpwise.algorithms import rules, weight_kernels
from stumpwise.algorithms.base import Algorithm, Round
from stumpwise.algorithms.exponential import Carried, Exponential, RowWeights
from stumpwise.algorithms.r2 import R2, R2Weights
from stumpwise.algorithms.residual import Logit, Squared
from stumpwise.boosting.callbacks import EarlyStopping, Evaluator, TargetError, training_errors
from stumpwise.boosting.loop import Callback, boost
from stumpwise.boosting.settings import RESIDUAL, Settings, conflict
from stumpwise.core.allreduce import LOCAL, AllReduce
from stumpwise.core.dataset import Dataset
from stumpwise.core.learner import Learner
from stumpwise.core.matrix import QuantisedMatrix
from stumpwise.core.model import Link
from stumpwise.core.sampling import Sampler
from stumpwise.core.targets import balancing, effective_weights
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import Binned
from stumpwise.tree.learner import TreeLearner
from stumpwise.tree.rows import CpuRows, TreeRows

_ATTEMPTS = 20
_MOST_PAIRED = 2000  # classes, which make two million pairs
_UNSTABLE_RATE = 2.0  # from here on, a step overshoots by as much as it corrects


class Source(Protocol):
    """Makes learners for one set of rows."""

    takes_weights: bool

    def learner(self, settings: Settings, link: Link, data: Dataset, labels: Array | None) -> Learner: ...


class Trees:
    """The built-in trees, on a matrix that is binned once for any number of runs."""

    takes_weights = True

    def __init__(self, binned: Binned, threads: ThreadPool, rows: Callable[..., TreeRows] = CpuRows) -> None:
        self._binned, self._threads, self._rows = binned, threads, rows

    def learner(self, settings: Settings, link: Link, data: Dataset, labels: Array | None) -> Learner:
        count = len(link.classes) if labels is None or labels.ndim == 1 else labels.shape[1]
        shape, centre = settings.tree_shape(self._binned.table.n_rows, data.X.shape[1]), 0.0
        if link.algorithm == "R2":
            centre = data.allreduce.max(float(np.quantile(data.y[:: -(-len(data.y) // 999)], 0.5, method="lower")))
        return TreeLearner(self._binned, labels, count, shape, self._threads, centre, self._rows)


def make_link(settings: Settings, classes: Array, data: Dataset) -> Link:
    """The link of a model that is yet to be trained."""
    task = "multilabel" if data.y.ndim == 2 else settings.task
    count, algorithm, multi_class = len(classes), settings.algorithm, settings.multi_class
    if task == "classification" and count <= 2:
        algorithm, multi_class = algorithm if count == 2 else "SAMME", "native"
    if multi_class == "ovo" and count > _MOST_PAIRED:
        raise conflict(
            "multi_class='ovo'", f"{count:,} classes", f"each pair is boosted, so the limit is {_MOST_PAIRED:,}"
        )
    base = np.zeros(Link.count_scores(task, multi_class, count))
    if algorithm == "squared" and multi_class == "native":
        sums = (signed_targets(data.y, task, len(base)) * data.weights).sum(axis=1)
        base = data.allreduce.sum(sums) / data.allreduce.sum(data.weights.sum())
    return Link(task, algorithm, multi_class, classes, base)


def signed_targets(y: Array, task: str, n_scores: int) -> Array:
    """A row of targets for each score: the values themselves, or -1 and +1."""
    if task == "regression":
        return y[None]
    present = y.T if y.ndim == 2 else y[None] if n_scores == 1 else y == np.arange(n_scores)[:, None]
    return np.where(np.ascontiguousarray(present), 1.0, -1.0)


def make_rule(
    link: Link, rate: float, weights: Array, y: Array, allreduce: AllReduce = LOCAL
) -> tuple[rules.Rule, Array]:
    """The voting rule for a link of exponential loss, and the labels in the form that it weighs them."""
    count = max(2, len(link.classes))
    if link.algorithm in ("real", "gentle") and y.ndim == 1 and count > 2:
        y = y[:, None] == np.arange(count)
    if link.algorithm == "real":
        return rules.Real(rate, allreduce.sum(effective_weights(weights, allreduce).sum()) * y.size / len(y)), y
    if link.algorithm == "gentle":
        return rules.Gentle(rate), y
    if link.algorithm == "SAMME.R":
        return rules.SammeR(count, rate), y
    return rules.DiscreteLabels(rate) if y.ndim == 2 else rules.Samme(count, rate), y


def starting_weights(settings: Settings, data: Dataset) -> Array:
    weights = data.weights
    if settings.sampling == "balanced":
        weights = weights * balancing(data.y, weights)[data.y]
    most = data.allreduce.max(weights.max())
    return weights if weights.min() == most == 1 else np.maximum(weights / most, 1e-150)


def _sampler(
    settings: Settings, random: np.random.RandomState, learner: Learner, source: Source, y: Array, n_rows: int
) -> Sampler:
    by_default = settings.algorithm == "R2" or not source.takes_weights
    resample = by_default if settings.resample == "auto" else bool(settings.resample)
    if resample and settings.algorithm == "R2":
        return Sampler(random, learner.n_seeds, 1.0, True, max(1, round(n_rows * settings.subsample)))
    chance: float | Array = settings.subsample
    if settings.sampling == "balanced":
        sizes = np.bincount(y)
        chance = chance * sizes[sizes > 0].min() / sizes[y]
    return Sampler(random, learner.n_seeds, chance, resample)


def _algorithm(
    settings: Settings, link: Link, data: Dataset, source: Source, random: np.random.RandomState, n_rows: int
) -> tuple[Algorithm, Sampler]:
    rate, start = float(settings.learning_rate), starting_weights(settings, data)
    if link.algorithm == "R2" or link.algorithm in RESIDUAL:
        learner = source.learner(settings, link, data, None)
        sampler = _sampler(settings, random, learner, source, data.y, n_rows)
        beside, passes = (data.X.beside, data.X.passes) if isinstance(data.X, QuantisedMatrix) else (np.asarray, None)
        if link.algorithm == "R2":
            y = beside(data.y)
            return R2(learner, y, R2Weights(y, beside(start), settings.loss, data.allreduce), sampler, rate), sampler
        assert isinstance(learner, TreeLearner)
        kind = Logit if link.algorithm == "logit" else Squared
        targets = beside(signed_targets(data.y, link.task, len(link.base)))
        return kind(link, learner, targets, beside(start), sampler, rate, passes or weight_kernels), sampler
    rule, labels = make_rule(link, rate, data.weights, data.y, data.allreduce)
    learner = source.learner(settings, link, data, labels)
    sampler = _sampler(settings, random, learner, source, data.y, n_rows)
    carries = isinstance(learner, TreeLearner) and not (sampler.samples or settings.max_weight or rule.floor)
    weights = RowWeights(rule, labels, start, settings.max_weight, data.allreduce)
    return (Carried if carries else Exponential)(rule, learner, weights, sampler, len(link.base)), sampler


class Run:
    """Rounds on one problem. It can be advanced again and again."""

    def __init__(
        self,
        settings: Settings,
        link: Link,
        data: Dataset,
        source: Source,
        random: np.random.RandomState,
        validation: Dataset | None = None,
        earlier: Sequence[Round] = (),
        n_rows: int = 0,
    ) -> None:
        """`n_rows` counts the rows given, those of zero weight too: AdaBoost.R2 draws that many."""
        self._settings, self.link, self._data, self._earlier = settings, link, data, len(earlier)
        self._algorithm, sampler = _algorithm(settings, link, data, source, random, n_rows or len(data.y))
        drawn = sampler.samples or settings.max_features is not None
        self._attempts = _ATTEMPTS if drawn and link.algorithm != "R2" else 1
        self.rounds, self.stop_reason = list(earlier), ""
        self._callbacks: list[Callback] = []
        self.stopper: EarlyStopping | None = None
        if earlier and not self._algorithm.resume(earlier, data.X):
            self.stop_reason = "perfect_fit" if earlier[-1].error == 0 else "no_better_than_chance"
        if settings.target_error is not None:
            evaluator = Evaluator(link, data, earlier)
            self._callbacks.append(TargetError(evaluator, settings.target_error))
            if earlier and evaluator.error() <= settings.target_error:
                self.stop_reason = "target_error"
        if validation is not None:
            self.stopper = EarlyStopping(Evaluator(link, validation, earlier), settings.n_iter_no_change, len(earlier))
            self._callbacks.append(self.stopper)

    def advance(self, limit: int, callback: Callable[[Round], str | None] | None = None) -> None:
        """Boost until there are `limit` rounds, unless the run has ended for another reason."""
        if self.stop_reason in ("", "n_estimators") and len(self.rounds) < limit:
            if self.stop_reason:
                self._algorithm.reweight()
            callbacks = [*self._callbacks, callback] if callback else self._callbacks
            self.stop_reason = boost(self._algorithm, self.rounds, limit, self._attempts, callbacks)

    def finish(self) -> None:
        """Keep the best rounds."""
        self.stop_reason = self.stop_reason or "n_estimators"
        if not self.rounds:
            raise ValueError(
                "The first learner is no better or worse than random, so there is nothing to boost: no split of any "
                "column changes the balance of classes. Check for constant columns, or try a greater max_depth"
            )
        if self.stop_reason == "diverged" or self._settings.learning_rate >= _UNSTABLE_RATE:
            self._undo_divergence()
        if self.stopper:
            del self.rounds[self.stopper.best_count :]

    def _undo_divergence(self) -> None:
        errors = training_errors(Evaluator(self.link, self._data), self.rounds)
        if self.stop_reason != "diverged" and errors[-1] <= errors[0] and errors[-1] <= 2 * errors.min():
            return
        first, ran = max(0, self._earlier - 1), len(self.rounds)
        del self.rounds[first + 1 + int(errors[first:].argmin()) :]
        self.stop_reason = "diverged"
        warnings.warn(
            f"Sample weights have reached infinite values, or were diverging, by round {ran}. The first "
            f"{len(self.rounds)} round(s), which had the lowest training error, are kept. Lower learning_rate.",
            stacklevel=2,
        )
