"""Scoring a whole fit on rows that it has not seen: one hold-out or K folds, at random, by groups or in time order.

Settings and thresholds are chosen anew within each split's training rows, so no choice has seen the rows that score it.
The model that is kept is then trained on all the rows.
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
from stumpwise.data.splitter import Split, Splitter, evenly, periods, row_hashes
from stumpwise.models.model import Model
from stumpwise.models.thresholds import Costs, choose_threshold, with_threshold
from stumpwise.parameters import Mention, ParameterError
from stumpwise.runtime.types import Array
from stumpwise.training.fit import AnySettings, Interrupted, Result, common_settings, fit
from stumpwise.training.search import SearchSettings
from stumpwise.tree.predictor import Predictor

# MERGED training.threshold: Choosing a threshold by costs or by a metric, on out-of-fold predictions for the training
# rows.


_FOLDS = 5
_FEWEST = 10  # rows of each class, in the latest periods
_ENOUGH = 1000  # rows of each class; more would hardly move the threshold
_SUREST = 1e-6  # probabilities beyond this tell no more, and would bend the curve


def _rarest(y: Array) -> int:
    return int(np.bincount(y, minlength=2).min())


def _splits(problem: Problem, seed: int) -> list[Split]:
    """The latest periods first; or stretches of all times, if those periods hardly have one of the classes."""
    forward = problem.splitter.forward()
    if forward and _rarest(problem.data.y[np.concatenate([held for _, held in forward])]) >= _FEWEST:
        return forward[::-1]
    return problem.splitter.splits(_FOLDS, seed)[::-1]


def _platt_curve(positive: Array, probabilities: Array) -> Array:
    """Each row's chance of being positive, by a logistic curve through the log odds, with Platt's smoothed targets."""
    from scipy.optimize import minimize  # slow to import, and most fits choose no threshold
    from scipy.special import expit, logit

    terms = np.column_stack([logit(probabilities.clip(_SUREST, 1 - _SUREST)), np.ones(len(positive))])
    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def loss_and_slope(line: Array) -> tuple[float, Array]:
        odds = terms @ line
        return np.logaddexp(0, odds).sum() - targets @ odds, (expit(odds) - targets) @ terms

    return expit(terms @ minimize(loss_and_slope, [1.0, 0.0], jac=True).x)


def smoothed_labels(positive: Array, probabilities: Array) -> tuple[Array, Array, Array]:
    """Rows, probabilities and weights to choose on.

    Among few rows, the best cut is mostly luck. Each then counts towards both classes, by a smooth curve.
    """
    if not 0 < _rarest(positive) < _ENOUGH:
        return positive, probabilities, np.ones(len(positive))
    chances = _platt_curve(positive, probabilities)
    return np.repeat([True, False], len(positive)), np.tile(probabilities, 2), np.append(chances, 1 - chances)


def tuned_threshold(
    problem: Problem, fit: Callable[[Problem], Model], by: str, costs: Sequence[float], seed: int
) -> float:
    """`by` is a metric's name, or "cost" for the `costs` of a mistake on each class. `fit` trains on some rows."""

    def predict(part: Problem, held: Dataset) -> Array:
        fitted = fit(part)
        return fitted.link.probabilities(Predictor(fitted).raw_scores(held.X))

    rows, probabilities = out_of_fold(problem, _splits(problem, seed), predict, _ENOUGH)
    if not len(rows):
        raise ValueError("a threshold is chosen on held-out rows, and these rows cannot be parted")
    y = problem.data.y[rows]
    if by == "cost":
        return choose_threshold(*smoothed_labels(y == 1, probabilities[:, 1]), costs=Costs(costs[1], costs[0]))
    # F1 and the like are about the class that is sought. Of "bad" and "good", that is not the later one.
    if np.mean(problem.data.y) <= 0.5:
        return choose_threshold(*smoothed_labels(y == 1, probabilities[:, 1]), metric=by)
    of_first = choose_threshold(*smoothed_labels(y == 0, probabilities[:, 0]), metric=by)
    # In decimals, since 1 - 0.07 is 0.9299999999999999 in doubles, and options are printed to be typed again.
    return min(float(1 - Decimal(repr(of_first))), math.nextafter(1, 0))


# MERGED training.cross_validation: Scoring a whole fit on rows that it has not seen: one hold-out or K folds, at
# random, by groups or in time order.
#
# Settings and thresholds are chosen anew within each split's training rows, so no choice has seen the rows that score
# it. The model that is kept is then trained on all the rows.


_PARTS = 5  # of one set of held-out rows, that show how much its score varies
_TELLING_SHARE = 0.05  # of the rows: fewer duplicates could not move a score by much
_GROUP, _ORDER = Mention("group"), Mention("order")
_TOO_FEW = " leaves under two rows or groups to train on; duplicates join their groups"


class TestSplits(NamedTuple):
    splits: list[Split]  # one, or the folds
    parts: list[Array]  # of the scored rows, to score one by one: the folds, or parts of a hold-out of groups or times
    fraction: float  # of the rows, that a split was meant to hold out


def outer_splits(problem: Problem, fraction: float, cv: int | None, seed: int, grouped: bool) -> TestSplits | None:
    """`cv` folds, or else one hold-out. None if that comes to no row.

    `grouped` says that the user named the splitter's groups, and so is owed a score on whole groups.
    """
    fraction = 1 / cv if cv else fraction
    if not fraction:
        return None
    if problem.splitter.times is None:
        splits, parts = _at_random(problem.splitter, fraction, cv, seed, grouped)
        cause = _GROUP if grouped else Mention("cv")
    else:
        (splits, parts), cause = _in_order(problem.splitter, fraction, cv, grouped), _ORDER
    for training, _ in splits if parts else ():
        _check_training_rows(problem, training, cause)
    return TestSplits(splits, parts, fraction) if splits else None


def _members(rows: Array, labels: Array) -> list[Array]:
    return [rows[labels == k] for k in range(labels.max() + 1)]


def _at_random(
    splitter: Splitter, fraction: float, cv: int | None, seed: int, grouped: bool
) -> tuple[list[Split], list[Array]]:
    if cv:
        splits = splitter.splits(cv, seed)
        if (count := sum(len(held) > 0 for _, held in splits)) < cv:
            raise ParameterError(Mention("cv", cv), f" needs as many rows or groups that can be parted, not {count}")
        return splits, [held for _, held in splits]
    split = splitter.hold_out(fraction, seed)
    if not grouped:
        return [split] if split else [], []
    if not split:
        raise ParameterError(_GROUP, _TOO_FEW)
    return [split], _members(split[1], splitter.take(split[1]).folds(_PARTS, seed))


def _in_order(splitter: Splitter, fraction: float, cv: int | None, grouped: bool) -> tuple[list[Split], list[Array]]:
    assert splitter.times is not None
    wanted = cv or 1
    if (distinct := len(np.unique(splitter.times))) <= wanted:
        raise ParameterError(_ORDER, f" needs {wanted + 1} different times here, and its column has {distinct}")
    splits = splitter.forward(evenly(cv + 1) if cv else [1 - fraction])
    if len(splits) < wanted:
        group = " or its group" if grouped else ""
        raise ParameterError(_ORDER, f": every row of a later period repeats an earlier row{group}")
    scored = [held for _, held in splits]
    return splits, scored if cv else _members(scored[0], periods(splitter.times[scored[0]], evenly(_PARTS)))


def _check_training_rows(problem: Problem, rows: Array, cause: Mention) -> None:
    """Groups and periods, unlike single rows, cannot always be dealt so that there is something to learn."""
    if len(np.unique(problem.splitter.keys[rows])) < 2:
        raise ParameterError(cause, _TOO_FEW)
    if len(problem.classes) > 1 and problem.data.y.ndim == 1 and np.ptp(problem.data.y[rows]) == 0:
        raise ParameterError(cause, " leaves only rows of one class to train on")


# What a fit is for: the first model, a fold's, the one on all rows after the folds, the first one's refit on all rows,
# predictions to choose a threshold on, or the other view of duplicates.
Stage = Literal["first", "fold", "final", "refit", "threshold", "other view"]


class Observer:
    """Stands between a `Procedure` and its fits, so that a front end can show them, save them and cut them short."""

    def fit(self, stage: Stage, settings: AnySettings, rows: Problem, previous: Model | None) -> Result:
        return fit(settings, rows, previous=previous)

    def keeps_model(self, stage: Stage) -> bool:
        """After Ctrl-C in that stage: whether to go on with the best model so far."""
        return False


class Tested(NamedTuple):
    model: Model
    training: Array  # the rows that it has seen
    held: Array


class OtherView(NamedTuple):
    """Identical rows may be one case or several, and the splitter can only judge which is likelier."""

    tested: Tested
    separate: bool  # whether this view takes them for separate cases


@dataclass(frozen=True)
class Procedure:
    """All that is learned from a set of rows: the settings that are not given, the model, and its threshold."""

    settings: AnySettings
    previous: Model | None = None
    costs: tuple[float, ...] = ()  # for the model to keep
    threshold_by: str | None = None  # "cost", or one of `models.thresholds.METRICS`
    observer: Observer = field(default_factory=Observer)

    @property
    def seed(self) -> int:
        return common_settings(self.settings).random_state

    def run(self, rows: Problem, stage: Stage = "first") -> Result:
        try:
            result = self.observer.fit(stage, self.settings, rows, self.previous)
        except Interrupted as stopped:
            # A fold's model is not the one to keep, nor is one that lacks the threshold that was asked for.
            if stage not in ("first", "final") or self.threshold_by or not self.observer.keeps_model(stage):
                raise
            result = stopped.best_so_far()
        result = result._replace(model=replace(result.model, costs=self.costs or result.model.costs))
        return self._with_threshold(result, rows) if self.threshold_by else result

    def repeat(self, result: Result, rows: Problem, stage: Stage) -> Model:
        """On other rows, with nothing chosen again."""
        model = self.observer.fit(stage, result.settings, rows, self.previous).model
        return replace(model, method=result.model.method, costs=result.model.costs)

    def _with_threshold(self, result: Result, rows: Problem) -> Result:
        assert self.threshold_by
        assert not isinstance(result.settings, CardSettings)
        threshold = tuned_threshold(
            rows, lambda part: self.repeat(result, part, "threshold"), self.threshold_by, self.costs, self.seed
        )
        settings = replace(result.settings, threshold=threshold)
        return result._replace(model=with_threshold(result.model, threshold), settings=settings)


class Validation(NamedTuple):
    final: Result  # on all the rows, unless it was interrupted
    tested: list[Tested]  # one for each split
    other_view: OtherView | None = None


def fit_and_test(
    procedure: Procedure, problem: Problem, plan: TestSplits | None, both_views: bool = True
) -> Validation:
    """`plan` is from `outer_splits`. With `both_views`, many duplicates get a second score."""
    if not plan:
        return Validation(procedure.run(problem), [])
    if len(plan.splits) == 1:
        [(training, held)] = plan.splits
        result = procedure.run(problem.take(training))
        tested = [Tested(result.model, training, held)]
    else:
        if isinstance(search := procedure.settings, SearchSettings) and search.time_limit:
            procedure = replace(
                procedure, settings=replace(search, time_limit=search.time_limit / (len(plan.splits) + 1))
            )
        tested = [Tested(procedure.run(problem.take(split[0]), "fold").model, *split) for split in plan.splits]
        result = procedure.run(problem, "final")
    if result.interrupted:
        return Validation(result, tested)
    other = _other_view(procedure, result, problem, plan.fraction) if both_views else None
    return Validation(_refitted(procedure, result, problem) if len(tested) == 1 else result, tested, other)


def _refitted(procedure: Procedure, first: Result, problem: Problem) -> Result:
    """At Ctrl-C the first model may be kept, if it took a search to find."""
    try:
        return first._replace(model=procedure.repeat(first, problem, "refit"))
    except KeyboardInterrupt:
        if not (first.selection and procedure.observer.keeps_model("refit")):
            raise
        return first._replace(selection=None, interrupted=True)


def _other_view(procedure: Procedure, result: Result, problem: Problem, fraction: float) -> OtherView | None:
    """A hold-out on the opposite of what the splitter made of most identical rows. None if too few are to matter."""
    splitter, n_rows = problem.splitter, len(problem.data.y)
    together, apart = splitter.with_keys(row_hashes(problem.data.X)), splitter.with_keys(np.arange(n_rows))
    fewest, own, most = (len(np.unique(view.keys)) for view in (together, splitter, apart))
    if most - fewest < _TELLING_SHARE * n_rows or (np.diff(problem.given_rows) == 0).any():  # counts state their cases
        return None
    separate = own - fewest < most - own
    view = apart if separate else together
    if not (split := view.hold_out(fraction, procedure.seed)):
        return None
    rows = replace(problem, known_splitter=view).take(split[0])
    try:
        if 2 * (most - fewest) > n_rows:  # with so many, settings that suit one view may not suit the other
            model = procedure.run(rows, "other view").model
        else:
            model = procedure.repeat(result, rows, "other view")
    except ValueError:  # the few kinds of row that are left may have nothing to learn from
        return None
    return OtherView(Tested(model, *split), separate)
