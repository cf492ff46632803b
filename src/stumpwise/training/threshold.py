"""Choosing a threshold by costs or by a metric, on out-of-fold predictions for the training rows."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from stumpwise.boosting.problem import Problem, out_of_fold
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.splitter import Split
from stumpwise.core.thresholds import Costs, choose_threshold
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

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
