"""Choosing a threshold for `--cost` or `--scoring`, on votes for training rows that the voter has not seen."""

from collections.abc import Callable

import numpy as np

from stumpwise.cli.splitting import TrainingRows, folds
from stumpwise.core.model import Model
from stumpwise.core.thresholds import Costs, choose_threshold
from stumpwise.inspection.costs import costs_of
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

_FOLDS = 5
_ENOUGH = 1000  # rows of each class; more would hardly move the threshold


def _held_out_votes(rows: TrainingRows, fit: Callable[[TrainingRows], Model], seed: int) -> tuple[Array, Array]:
    """Some rows' classes and probabilities. Periods are taken from the latest back."""
    data, answers, probabilities = rows.problem.keyed().data, [], []
    for training, held in reversed(rows.inner_splits() or folds(data, _FOLDS, seed)):
        model = fit(rows.take(training))
        answers.append(data.y[held])
        probabilities.append(model.link.probabilities(Predictor(model).raw_scores(data.X[held])))
        if np.bincount(np.concatenate(answers), minlength=2).min() >= _ENOUGH:
            break
    return np.concatenate(answers), np.concatenate(probabilities)


def chosen_threshold(
    model: Model, rows: TrainingRows, fit: Callable[[TrainingRows], Model], scoring: str | None, seed: int
) -> float:
    """By `scoring`, or else by the model's costs. `fit` trains as the model was trained on `rows`."""
    y, probabilities = _held_out_votes(rows, fit, seed)
    if not scoring:
        costs = costs_of(model)
        assert costs is not None
        return choose_threshold(y == 1, probabilities[:, 1], costs=Costs(costs[1], costs[0]))
    # F1 and the like are about the class that is sought. Of "bad" and "good", that is not the later one.
    if np.mean(rows.problem.data.y) <= 0.5:
        return choose_threshold(y == 1, probabilities[:, 1], metric=scoring)
    return 1 - choose_threshold(y == 0, probabilities[:, 0], metric=scoring)
