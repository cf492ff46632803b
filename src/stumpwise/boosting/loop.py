"""The boosting loop, `boost`, and the `Run` that sets it up for one set of rows.

Every algorithm's round has the same steps: find a weak learner for the weighted rows, weigh its votes, tell the
callbacks, and reweight the rows. The steps themselves are the algorithm's `Booster`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.base import Algorithm, Booster, Learner, LearnerSource
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.callbacks import EarlyStopping, Evaluator, TargetError
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import Matrix, is_sparse
from stumpwise.data.schema import Schema
from stumpwise.models.model import Link, Round, WeakLearner
from stumpwise.models.thresholds import check_threshold
from stumpwise.parameters import Mention, conflict
from stumpwise.runtime.jit import stop_if_cancelled
from stumpwise.runtime.jobs import Jobs
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import BinnedMatrix, bin_matrix
from stumpwise.tree.learner import TreeLearner
from stumpwise.tree.rows import CpuRows, QuantisedTable, TreeRows

_THREAD_CELLS = 25_000  # the fewest cells that keep a thread busy for longer than it takes to hand it work
_JOB_CELLS = 5000  # the same for a thread that runs whole fits
_MOST_OVO_CLASSES = 2000  # which make two million pairs
_UNSTABLE_RATE = 2.0  # from this learning rate on, a step overshoots by as much as it corrects

# Sees each round as it is added, and may give a reason to stop.
Callback = Callable[[Round], str | None]


def boost(booster: Booster, rounds: list[Round], limit: int, attempts: int, callbacks: Sequence[Callback]) -> str:
    """Append to `rounds` until there are `limit` of them or a reason to stop, and return that reason.

    A round whose rows or columns are drawn at random gets several attempts, so that one bad draw does not end it all.
    """
    while len(rounds) < limit:
        stop_if_cancelled()
        for attempt in range(attempts):
            booster.find(len(rounds), attempt)
            latest = booster.weigh(rounds)
            if latest.learners:
                break
        else:
            return "no_better_than_chance"
        rounds.append(latest)
        stop = latest.stop
        for callback in callbacks:
            reason = callback(latest)
            stop = stop or reason
        if stop:
            return stop
        if len(rounds) < limit:  # after the last round that work would be wasted
            booster.reweight()
    return "n_estimators"


class Run:
    """One algorithm's rounds on one set of rows, with the reasons to stop them.

    Make one, `advance` it once or many times, and `finish` it. The result is in `rounds` and `stop_reason`.
    """

    def __init__(
        self,
        settings: Settings,
        link: Link,
        data: Dataset,
        source: LearnerSource,
        random: np.random.RandomState,
        validation: Dataset | None = None,
        earlier: Sequence[Round] = (),
        n_rows: int = 0,
        scorer: Callable[[Sequence[Round], Link, Array], float] | None = None,
        start: Sequence[WeakLearner] = (),
    ) -> None:
        """Set up the booster and the callbacks. With `validation` rows the run stops early.

        To continue a model, `earlier` holds its rounds and `start` its terms as trees. `n_rows` counts the rows given,
        those of zero weight too: AdaBoost.R2 draws that many. `scorer` gets the rounds so far, and their link and raw
        scores for the validation rows.
        """
        self.link, self._data, self._earlier, self._start = link, data, len(earlier), start
        self.algorithm = algorithms.of(link)(settings, link)
        self._booster = self.algorithm.booster(data, source, random, n_rows or len(data.y))
        self._attempts = self.algorithm.attempts(self._booster.sampler)
        self.rounds, self.stop_reason = list(earlier), ""
        self._callbacks: list[Callback] = []
        self.stopper: EarlyStopping | None = None
        if start:
            self._booster.start_from(start)
        if earlier and not self._booster.resume(earlier):
            self.stop_reason = "perfect_fit" if earlier[-1].error == 0 else "no_better_than_chance"
        if settings.target_error is not None:
            evaluator = Evaluator(self.algorithm, data, earlier, start)
            self._callbacks.append(TargetError(evaluator, settings.target_error))
            if earlier and evaluator.error() <= settings.target_error:
                self.stop_reason = "target_error"
        if validation is not None:
            evaluator = Evaluator(self.algorithm, validation, earlier, start)
            score = partial(scorer, self.rounds) if scorer else None
            self.stopper = EarlyStopping(evaluator, settings.n_iter_no_change, len(earlier), score)
            self._callbacks.append(self.stopper)

    def advance(self, limit: int, callback: Callback | None = None) -> None:
        """Boost until there are `limit` rounds, unless the run has ended for another reason."""
        if self.stop_reason in ("", "n_estimators") and len(self.rounds) < limit:
            if self.stop_reason:  # `boost` left this undone after its last round
                self._booster.reweight()
            callbacks = [*self._callbacks, callback] if callback else self._callbacks
            self.stop_reason = boost(self._booster, self.rounds, limit, self._attempts, callbacks)

    def finish(self) -> None:
        """Drop any rounds after the best one, if the run diverged or has validation rows."""
        self.stop_reason = self.stop_reason or "n_estimators"
        if not self.rounds:
            raise ValueError(
                "The first learner is no better or worse than random, so there is nothing to boost: no split of any "
                "column changes the balance of classes. Check for constant columns, or try a greater max_depth"
            )
        if self.stop_reason == "diverged" or self.algorithm.rate >= _UNSTABLE_RATE:
            self._undo_divergence()
        if self.stopper:
            del self.rounds[self.stopper.best_count :]

    def training_scores(self) -> Array | None:
        """The finished model's raw scores for its own rows, if they are at hand."""
        # The booster's scores include every round that it ran, so none may have been dropped.
        whole = self.stop_reason == "n_estimators" and not self.stopper and len(self.rounds) > self._earlier
        return self._booster.raw_scores() if whole and self.link.calibrated else None

    def _training_errors(self) -> Array:
        """The training error after each round, or for regression the loss."""
        evaluator, errors = Evaluator(self.algorithm, self._data, start=self._start), []
        with np.errstate(over="ignore"):
            for step in self.rounds:
                evaluator.add(step)
                errors.append(evaluator.error() if self.link.task.has_classes else evaluator.loss())
        return np.array(errors)

    def _undo_divergence(self) -> None:
        """Go back to the round with the least training error, but drop none of a continued model's own.

        A run that is only under suspicion for its rate stays whole, unless it ends worse than it began, or with over
        twice its least error.
        """
        errors = self._training_errors()
        if self.stop_reason != "diverged" and errors[-1] <= errors[0] and errors[-1] <= 2 * errors.min():
            return
        first = max(0, self._earlier - 1)
        del self.rounds[first + 1 + int(errors[first:].argmin()) :]
        self.stop_reason = "diverged"


def make_link(settings: Settings, classes: Array, data: Dataset) -> Link:
    """The link of a model that is yet to be trained."""
    task, count, kind = settings.task.refined(data.y), len(classes), settings.algorithm_class
    multi_class = settings.multi_class if task.reductions(count) else "native"
    if settings.threshold is not None:
        check_threshold(task, count)
    if count == 1:  # there is nothing to learn, which only the task's own algorithm allows for
        kind = algorithms.default(task)
    if multi_class == "ovo" and count > _MOST_OVO_CLASSES:
        raise conflict(
            Mention("multi_class", "ovo"),
            f"{count:,} classes",
            f"each pair is boosted, so the limit is {_MOST_OVO_CLASSES:,}",
        )
    base = np.zeros(task.count_scores(count, multi_class))
    link = Link(task, kind, multi_class, classes, base, power=kind.power(settings))
    if multi_class != "native":  # each two-class run finds its own intercept
        return link
    return replace(link, base=kind(settings, link).intercept(data))


class TreeSource:
    """The built-in trees, on a matrix that is binned once for any number of runs."""

    takes_weights = True

    def __init__(self, binned: BinnedMatrix, threads: ThreadPool, rows: Callable[..., TreeRows] = CpuRows) -> None:
        self._binned, self._threads, self._rows = binned, threads, rows

    def learner(self, algorithm: Algorithm, data: Dataset, labels: Array | None, centre: float = 0.0) -> Learner:
        count = len(algorithm.link.classes) if labels is None or labels.ndim == 1 else labels.shape[1]
        shape = algorithm.tree_shape(
            algorithm.settings, algorithm.link.task, self._binned.table.n_rows, data.X.shape[1]
        )
        return TreeLearner(self._binned, labels, count, shape, self._threads, centre, self._rows)


def binned_tree_source(
    X: Matrix, schema: Schema, settings: Settings, threads: ThreadPool, halved: Sequence[int], directions: Array
) -> TreeSource:
    """Bin the matrix for the built-in trees. `halved` are the columns that `target_encoding` coded by halves.

    `directions` has each column's monotone constraint.
    """
    rows: Callable[..., TreeRows] = CpuRows
    if isinstance(X, QuantisedTable):
        binned, rows = X.trees(threads)
    else:
        binned = bin_matrix(X, schema.categorical, settings.max_bins and int(settings.max_bins), threads)
    binned.table.columns["halved"][list(halved)] = True
    binned.table.columns["direction"][:-1] = directions
    return TreeSource(binned, threads, rows)


def jobs_for(X: Matrix, n_jobs: int | None, n_scores: int = 1) -> Jobs:
    """Threads for whole fits of this table. Those of a tiny one are mostly Python, and would only take turns."""
    return Jobs(thread_count(n_jobs, _cells(X) * n_scores // _JOB_CELLS))


def _cells(X: Matrix) -> int:
    return X.nnz if is_sparse(X) else X.shape[0] * X.shape[1]


def threads_for(X: Matrix, n_jobs: int | None, channels: int = 1, jobs: Jobs | None = None) -> ThreadPool:
    """A pool of as many threads as the table can keep busy. `channels` multiplies the work in each cell.

    The pool gives way to any `jobs` that are using the cores.
    """
    size = thread_count(n_jobs, min(X.shape[1], _cells(X) * channels // _THREAD_CELLS))
    return ThreadPool(size, jobs.crowd_out if jobs else None)
