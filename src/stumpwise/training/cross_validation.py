"""Scoring a whole fit on rows that it has not seen: one hold-out or K folds, at random, by groups or in time order.

A `TrainingProcedure` is all that is learned from rows: a search's settings, the model, and a threshold. `outer_splits`
plans the splits, and `fit_and_test` runs the whole procedure within each one's training rows, so no choice has seen the
rows that score it. The model that is kept is then trained on all the rows. After one hold-out it has the settings that
were tested, and after K folds the procedure runs once more.

A threshold needs held-out predictions too. It is chosen on inner folds of the procedure's own rows, at the end of this
file.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal, NamedTuple

import numpy as np

from stumpwise.additive.settings import CardSettings
from stumpwise.boosting.problem import Problem, out_of_fold
from stumpwise.data.dataset import Dataset
from stumpwise.data.splitter import Split, Splitter, equal_period_starts, periods, row_hashes
from stumpwise.models.model import Model
from stumpwise.models.thresholds import Costs, choose_threshold, with_threshold
from stumpwise.parameters import Mention, ParameterError
from stumpwise.runtime.types import Array
from stumpwise.training.fit import AnySettings, FitResult, SearchInterrupted, common_settings, fit_model
from stumpwise.training.search import SearchSettings
from stumpwise.tree.predictor import Predictor

_HOLD_OUT_PARTS = 5  # scored one by one, to show how much the score of a single hold-out varies
_FEWEST_DUPLICATES = 0.05  # as a share of the rows; fewer could not move a score by much
_GROUP, _ORDER = Mention("group"), Mention("order")
_TOO_FEW = " leaves under two rows or groups to train on; duplicates join their groups"


class OuterSplits(NamedTuple):
    """The outer splits, whose held-out rows give the reported score."""

    splits: list[Split]  # one, or the folds
    parts: list[Array]  # of the scored rows, to score one by one: the folds, or parts of a hold-out of groups or times
    fraction: float  # of the rows, that a split was meant to hold out


def outer_splits(problem: Problem, fraction: float, cv: int | None, seed: int, grouped: bool) -> OuterSplits | None:
    """`cv` folds, or else one hold-out. None if that comes to no row.

    `grouped` says that the user named the splitter's groups, and so is owed a score on whole groups.
    """
    fraction = 1 / cv if cv else fraction
    if not fraction:
        return None
    if problem.splitter.times is None:
        splits, parts = _random_splits(problem.splitter, fraction, cv, seed, grouped)
        cause = _GROUP if grouped else Mention("cv")
    else:
        splits, parts = _time_ordered_splits(problem.splitter, fraction, cv, grouped)
        cause = _ORDER
    if parts:  # only a plain hold-out has none, and that leaves rows of every class to train on
        for training, _ in splits:
            _check_training_rows(problem, training, cause)
    return OuterSplits(splits, parts, fraction) if splits else None


def _random_splits(
    splitter: Splitter, fraction: float, cv: int | None, seed: int, grouped: bool
) -> tuple[list[Split], list[Array]]:
    """The splits and their `parts`, for rows that have no order in time."""
    if cv:
        splits = splitter.splits(cv, seed)
        if (count := sum(len(held) > 0 for _, held in splits)) < cv:
            raise ParameterError(Mention("cv", cv), f" needs as many rows or groups that can be parted, not {count}")
        return splits, [held for _, held in splits]
    split = splitter.hold_out(fraction, seed)
    if not grouped:
        return ([split] if split else []), []
    if not split:
        raise ParameterError(_GROUP, _TOO_FEW)
    _, held = split
    return [split], _rows_by_label(held, splitter.take(held).folds(_HOLD_OUT_PARTS, seed))


def _time_ordered_splits(
    splitter: Splitter, fraction: float, cv: int | None, grouped: bool
) -> tuple[list[Split], list[Array]]:
    """The splits and their `parts`: the last K of K + 1 periods, or the latest rows, each after all that is earlier."""
    assert splitter.times is not None
    wanted = cv or 1
    if (distinct := len(np.unique(splitter.times))) <= wanted:
        raise ParameterError(_ORDER, f" needs {wanted + 1} different times here, and its column has {distinct}")
    splits = splitter.forward(equal_period_starts(cv + 1) if cv else [1 - fraction])
    if len(splits) < wanted:
        group = " or its group" if grouped else ""
        raise ParameterError(_ORDER, f": every row of a later period repeats an earlier row{group}")
    scored = [held for _, held in splits]
    if cv:
        return splits, scored
    held = scored[0]
    return splits, _rows_by_label(held, periods(splitter.times[held], equal_period_starts(_HOLD_OUT_PARTS)))


def _rows_by_label(rows: Array, labels: Array) -> list[Array]:
    return [rows[labels == k] for k in range(labels.max() + 1)]


def _check_training_rows(problem: Problem, rows: Array, cause: Mention) -> None:
    """Groups and periods, unlike single rows, cannot always be dealt so that there is something to learn."""
    if len(np.unique(problem.splitter.keys[rows])) < 2:
        raise ParameterError(cause, _TOO_FEW)
    if len(problem.classes) > 1 and problem.data.y.ndim == 1 and np.ptp(problem.data.y[rows]) == 0:
        raise ParameterError(cause, " leaves only rows of one class to train on")


# Running the procedure on the splits.

# What a fit is for:
#   "first"       the model of the one hold-out, or of all the rows if none are held out
#   "refit"       the hold-out's settings again, on all the rows
#   "fold"        the model of one of K folds
#   "final"       the whole procedure on all the rows, after the folds
#   "threshold"   out-of-fold predictions to choose a threshold on
#   "other view"  a `DuplicatesView`
FitStage = Literal["first", "fold", "final", "refit", "threshold", "other view"]


class FitObserver:
    """Stands between a `TrainingProcedure` and its fits, so that a front end can show, save and interrupt them."""

    def fit(self, stage: FitStage, settings: AnySettings, rows: Problem, previous: Model | None) -> FitResult:
        return fit_model(settings, rows, previous=previous)

    def keeps_model(self, stage: FitStage) -> bool:
        """After Ctrl-C in that stage: whether to go on with the best model so far."""
        return False


class SplitModel(NamedTuple):
    """One split, and the model that is to be scored on it."""

    model: Model
    training: Array  # the rows that it has seen
    held: Array


class DuplicatesView(NamedTuple):
    """A second hold-out, on the opposite view of identical rows.

    They may be duplicates of one case or separate cases, and the splitter can only judge which is likelier.
    """

    tested: SplitModel
    separate: bool  # whether this view takes them for separate cases


@dataclass(frozen=True)
class TrainingProcedure:
    """All that is learned from a set of rows: the settings that are not given, the model, and its threshold."""

    settings: AnySettings
    previous: Model | None = None
    costs: tuple[float, ...] = ()  # for the model to keep
    threshold_by: str | None = None  # "cost", or one of `models.thresholds.METRICS`
    observer: FitObserver = field(default_factory=FitObserver)

    @property
    def seed(self) -> int:
        return common_settings(self.settings).random_state

    def run(self, rows: Problem, stage: FitStage = "first") -> FitResult:
        """Learn it all from these rows."""
        try:
            result = self.observer.fit(stage, self.settings, rows, self.previous)
        except SearchInterrupted as stopped:
            # A fold's model is not the one to keep, nor is one that lacks the threshold that was asked for.
            if stage not in ("first", "final") or self.threshold_by or not self.observer.keeps_model(stage):
                raise
            result = stopped.best_so_far()
        result = result._replace(model=replace(result.model, costs=self.costs or result.model.costs))
        return self._with_threshold(result, rows) if self.threshold_by else result

    def repeat(self, result: FitResult, rows: Problem, stage: FitStage) -> Model:
        """Train a result's settings on other rows, with nothing chosen again."""
        model = self.observer.fit(stage, result.settings, rows, self.previous).model
        return replace(model, method=result.model.method, costs=result.model.costs)

    def _with_threshold(self, result: FitResult, rows: Problem) -> FitResult:
        assert self.threshold_by
        assert not isinstance(result.settings, CardSettings)
        threshold = _tune_threshold(
            rows, lambda part: self.repeat(result, part, "threshold"), self.threshold_by, self.costs, self.seed
        )
        settings = replace(result.settings, threshold=threshold)
        return result._replace(model=with_threshold(result.model, threshold), settings=settings)


class ValidatedFit(NamedTuple):
    """The model to keep, and those that give its score."""

    final: FitResult  # on all the rows, unless it was interrupted
    tested: list[SplitModel]  # one for each split
    other_view: DuplicatesView | None = None


def fit_and_test(
    procedure: TrainingProcedure, problem: Problem, plan: OuterSplits | None, both_views: bool = True
) -> ValidatedFit:
    """Run the procedure on each split's training rows, and then train the model to keep.

    `plan` is from `outer_splits`. With `both_views`, a table with many identical rows gets a `DuplicatesView` too.
    """
    if not plan:
        return ValidatedFit(procedure.run(problem), [])
    if len(plan.splits) == 1:
        [(training, held)] = plan.splits
        result = procedure.run(problem.take(training))
        tested = [SplitModel(result.model, training, held)]
    else:
        procedure = _share_time_limit(procedure, len(plan.splits) + 1)
        tested = [
            SplitModel(procedure.run(problem.take(training), "fold").model, training, held)
            for training, held in plan.splits
        ]
        result = procedure.run(problem, "final")
    if result.interrupted:
        return ValidatedFit(result, tested)
    other = _test_other_view(procedure, result, problem, plan.fraction) if both_views else None
    if len(plan.splits) == 1:
        result = _refit_on_all_rows(procedure, result, problem)
    return ValidatedFit(result, tested, other)


def _share_time_limit(procedure: TrainingProcedure, n_runs: int) -> TrainingProcedure:
    search = procedure.settings
    if isinstance(search, SearchSettings) and search.time_limit:
        return replace(procedure, settings=replace(search, time_limit=search.time_limit / n_runs))
    return procedure


def _refit_on_all_rows(procedure: TrainingProcedure, first: FitResult, problem: Problem) -> FitResult:
    """At Ctrl-C the first model may be kept, if it took a search to find."""
    try:
        return first._replace(model=procedure.repeat(first, problem, "refit"))
    except KeyboardInterrupt:
        if not (first.selection and procedure.observer.keeps_model("refit")):
            raise
        return first._replace(selection=None, interrupted=True)


def _test_other_view(
    procedure: TrainingProcedure, result: FitResult, problem: Problem, fraction: float
) -> DuplicatesView | None:
    """A hold-out on the opposite of what the splitter made of most identical rows. None if too few are to matter."""
    splitter, n_rows = problem.splitter, len(problem.data.y)
    together, apart = splitter.with_keys(row_hashes(problem.data.X)), splitter.with_keys(np.arange(n_rows))
    # The number of cases if all identical rows are duplicates, as the splitter judged them, and if none are.
    fewest, judged, most = (len(np.unique(view.keys)) for view in (together, splitter, apart))
    from_counts = (np.diff(problem.given_rows) == 0).any()  # a table of counts states its cases, so there is no doubt
    if most - fewest < _FEWEST_DUPLICATES * n_rows or from_counts:
        return None
    separate = judged - fewest < most - judged
    view = apart if separate else together
    split = view.hold_out(fraction, procedure.seed)
    if not split:
        return None
    rows = replace(problem, known_splitter=view).take(split[0])
    try:
        if 2 * (most - fewest) > n_rows:  # with so many, settings that suit one view may not suit the other
            model = procedure.run(rows, "other view").model
        else:
            model = procedure.repeat(result, rows, "other view")
    except ValueError:  # the few kinds of row that are left may have nothing to learn from
        return None
    return DuplicatesView(SplitModel(model, *split), separate)


# Choosing a threshold.

_THRESHOLD_FOLDS = 5
_FEWEST_IN_PERIODS = 10  # rows of each class, in the latest periods
_ENOUGH_OF_CLASS = 1000  # rows; more would hardly move the threshold
_PROBABILITY_CLIP = 1e-6  # probabilities nearer to 0 or 1 tell no more, and would bend Platt's curve


def _tune_threshold(
    problem: Problem, train: Callable[[Problem], Model], by: str, costs: Sequence[float], seed: int
) -> float:
    """The threshold that does best on out-of-fold probabilities, from models that `train` makes of some of the rows.

    `by` is a metric's name, or "cost" for the `costs` of a mistake on each class.
    """

    def predict(part: Problem, held: Dataset) -> Array:
        fitted = train(part)
        return fitted.link.probabilities(Predictor(fitted).raw_scores(held.X))

    rows, probabilities = out_of_fold(problem, _threshold_splits(problem, seed), predict, _ENOUGH_OF_CLASS)
    if not len(rows):
        raise ValueError("a threshold is chosen on held-out rows, and these rows cannot be parted")
    y = problem.data.y[rows]
    if by == "cost":
        return choose_threshold(*smoothed_labels(y == 1, probabilities[:, 1]), costs=Costs(costs[1], costs[0]))
    # F1 and the like are about the rarer class. Of "bad" and "good" that may be the first, but a threshold is always on
    # the probability of the second.
    if np.mean(problem.data.y) <= 0.5:
        return choose_threshold(*smoothed_labels(y == 1, probabilities[:, 1]), metric=by)
    of_first = choose_threshold(*smoothed_labels(y == 0, probabilities[:, 0]), metric=by)
    # In decimals, since 1 - 0.07 is 0.9299999999999999 in doubles, and options are printed to be typed again.
    return min(float(1 - Decimal(repr(of_first))), math.nextafter(1, 0))


def _threshold_splits(problem: Problem, seed: int) -> list[Split]:
    """The latest periods first; or plain folds, if there is no time or those periods hardly have some class."""
    forward = problem.splitter.forward()
    if (
        forward
        and _rarer_class_count(problem.data.y[np.concatenate([held for _, held in forward])]) >= _FEWEST_IN_PERIODS
    ):
        return forward[::-1]
    return problem.splitter.splits(_THRESHOLD_FOLDS, seed)[::-1]


def smoothed_labels(positive: Array, probabilities: Array) -> tuple[Array, Array, Array]:
    """The labels, probabilities and weights to choose a threshold on.

    Among a few hundred rows of a class, the best cut is mostly luck. Each row then comes twice, once in each class,
    weighted by its chance of that class on Platt's curve.
    """
    if not 0 < _rarer_class_count(positive) < _ENOUGH_OF_CLASS:
        return positive, probabilities, np.ones(len(positive))
    chances = _platt_curve(positive, probabilities)
    return np.repeat([True, False], len(positive)), np.tile(probabilities, 2), np.append(chances, 1 - chances)


def _platt_curve(positive: Array, probabilities: Array) -> Array:
    """Each row's chance of being positive, as sigmoid(a * log odds + b) with the a and b of least log loss.

    Platt's smoothed targets, a little short of 0 and 1, keep the slope finite where the classes are separated.
    """
    from scipy.optimize import minimize  # slow to import, and most fits choose no threshold
    from scipy.special import expit, logit

    design = np.column_stack(
        [logit(probabilities.clip(_PROBABILITY_CLIP, 1 - _PROBABILITY_CLIP)), np.ones(len(positive))]
    )
    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def loss_and_gradient(line: Array) -> tuple[float, Array]:
        log_odds = design @ line
        return np.logaddexp(0, log_odds).sum() - targets @ log_odds, (expit(log_odds) - targets) @ design

    return expit(design @ minimize(loss_and_gradient, [1.0, 0.0], jac=True).x)


def _rarer_class_count(y: Array) -> int:
    return int(np.bincount(y, minlength=2).min())
