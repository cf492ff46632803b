"""Choosing a threshold for `--cost` or `--scoring`, on votes for training rows that the voter has not seen."""

import math
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from stumpwise.cli.splitting import TrainingRows, folds
from stumpwise.core.model import Model
from stumpwise.core.splits import Split
from stumpwise.core.thresholds import Costs, choose_threshold
from stumpwise.inspection.costs import costs_of
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

_FOLDS = 5
_FEWEST = 10  # rows of each class, in the latest periods
_ENOUGH = 1000  # rows of each class; more would hardly move the threshold
_SUREST = 1e-6  # probabilities beyond this tell no more, and would bend the curve


def _rarest(y: Array) -> int:
    return int(np.bincount(y, minlength=2).min())


def _splits(rows: TrainingRows, seed: int) -> list[Split]:
    """The latest periods first; or stretches of all times, if those periods hardly have one of the classes."""
    data, forward = rows.problem.keyed().data, rows.inner_splits()
    if forward and _rarest(data.y[np.concatenate([held for _, held in forward])]) >= _FEWEST:
        return forward[::-1]
    return folds(data, _FOLDS, seed)[::-1]


def _held_out_votes(rows: TrainingRows, fit: Callable[[TrainingRows], Model], seed: int) -> tuple[Array, Array]:
    """Some rows' classes and probabilities."""
    data, answers, probabilities = rows.problem.data, [], []
    for training, held in _splits(rows, seed):
        model = fit(rows.take(training))
        answers.append(data.y[held])
        probabilities.append(model.link.probabilities(Predictor(model).raw_scores(data.X[held])))
        if _rarest(np.concatenate(answers)) >= _ENOUGH:
            break
    return np.concatenate(answers), np.concatenate(probabilities)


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


def steadied(positive: Array, probabilities: Array) -> tuple[Array, Array, Array]:
    """Rows, probabilities and weights to choose on.

    Among few rows, the best cut is mostly luck. Each then counts towards both classes, by a smooth curve.
    """
    if not 0 < _rarest(positive) < _ENOUGH:
        return positive, probabilities, np.ones(len(positive))
    chances = _platt_curve(positive, probabilities)
    return np.repeat([True, False], len(positive)), np.tile(probabilities, 2), np.append(chances, 1 - chances)


def chosen_threshold(
    model: Model, rows: TrainingRows, fit: Callable[[TrainingRows], Model], scoring: str | None, seed: int
) -> float:
    """By `scoring`, or else by the model's costs. `fit` trains as the model was trained on `rows`."""
    y, probabilities = _held_out_votes(rows, fit, seed)
    if not scoring:
        costs = costs_of(model)
        assert costs is not None
        return choose_threshold(*steadied(y == 1, probabilities[:, 1]), costs=Costs(costs[1], costs[0]))
    # F1 and the like are about the class that is sought. Of "bad" and "good", that is not the later one.
    if np.mean(rows.problem.data.y) <= 0.5:
        return choose_threshold(*steadied(y == 1, probabilities[:, 1]), metric=scoring)
    of_first = choose_threshold(*steadied(y == 0, probabilities[:, 0]), metric=scoring)
    # In decimals, since 1 - 0.07 is 0.9299999999999999 in doubles, and options are printed to be typed again.
    return min(float(1 - Decimal(repr(of_first))), math.nextafter(1, 0))
