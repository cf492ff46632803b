"""The user's scorer and callbacks, as the boosting loop calls them.

Both expect a fitted estimator after every round. Building one and predicting with it each time would make a fit
quadratic in its rounds. So a callback gets a function that builds one on demand, and a scorer gets a stand-in that
answers from the held-out rows' scores, which the loop keeps up to date.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring

from stumpwise.boosting.loop import Run
from stumpwise.boosting.train import ValidationRows
from stumpwise.data.dataset import read_weights, targets_for_scorer
from stumpwise.data.matrix import on_host
from stumpwise.data.schema import Schema
from stumpwise.data.table_adapters import collect_if_lazy, labels_in_order
from stumpwise.estimators.base import BaseModel
from stumpwise.estimators.custom_learner import UserTable
from stumpwise.models.model import Model
from stumpwise.models.tasks import Task
from stumpwise.runtime.types import Array, TableLike

Wrap = Callable[[Model], BaseModel]  # makes a fitted estimator of a model


@dataclass(frozen=True)
class RoundReport:
    """What a callback is told after a round.

    Attributes
    ----------
    round : int
        How many rounds the model now has.
    error : float
        This round's entry in `estimator_errors_`.
    weight : float
        Its entry in `estimator_weights_`.
    validation_loss : float or None
        Its entry in `validation_loss_`, if rows are held out.
    validation_score : float or None
        Its entry in `validation_score_`, likewise. Greater is better.
    estimator : callable
        Makes a fitted estimator of the rounds up to this one, which costs about as much as predicting with it.
    """

    round: int
    error: float
    weight: float
    validation_loss: float | None
    validation_score: float | None
    estimator: Callable[[], BaseModel] = field(repr=False)


UserCallback = Callable[[RoundReport], object]


def run_callbacks(callbacks: Sequence[UserCallback], wrap: Wrap, run: Run, model: Callable[[], Model]) -> bool:
    """Call them all, and return whether any asks to stop. Only True does, since a logger may return anything."""
    step, loss, score = run.rounds[-1], None, None
    if run.stopper:
        loss = run.stopper.losses[-1]
        score = run.stopper.scores[-1] if run.stopper.scores else -loss
    report = RoundReport(len(run.rounds), float(step.error), float(step.weight), loss, score, lambda: wrap(model()))
    results = [callback(report) for callback in callbacks]
    return any(result is True or result is np.True_ for result in results)


class HeldOutScorer:
    """A scikit-learn scorer on the held-out rows as the user gave them, without predicting them anew."""

    def __init__(
        self, estimator: BaseModel, scoring: Any, wrap: Wrap, given: tuple[Any, Any, Any], schema: Schema
    ) -> None:
        """`given` is the X, y and weights that the held-out rows are among."""
        self._scorer, self._wrap, self._given, self._schema = check_scoring(estimator, scoring), wrap, given, schema
        self._scoring = scoring
        self._held_out: tuple[Any, Any, dict[str, Array]] | None = None

    def _take_held_out(self, rows: Array, task: Task) -> tuple[Any, Any, dict[str, Array]]:
        """Their X and y, and the keyword arguments for the scorer."""
        X, y, weights = map(on_host, self._given)
        y = targets_for_scorer(labels_in_order(y, self._schema.labels), task.has_classes, self._schema.target_unit)
        X, y = UserTable(collect_if_lazy(X)), UserTable(y)
        weighted = weights is not None and takes_weights(self._scorer)
        # These lack class_weight, which is about training.
        options = {"sample_weight": read_weights(weights, X.shape[0])[rows]} if weighted else {}
        return X[rows].X, y[rows].X, options

    def __call__(self, held: ValidationRows) -> float:
        if self._held_out is None:  # they are the same rows in every round
            self._held_out = self._take_held_out(held.rows, held.link.task)
        X, y, options = self._held_out
        if needs_class_numbers(self._scoring, held.link.classes):
            y, held = held.y, held._replace(link=replace(held.link, classes=np.arange(2)))
        kind = _ClassifierSoFar if held.link.task.has_classes else _RegressorSoFar
        return float(self._scorer(kind(held, X, self._wrap), X, y, **options))


class _EstimatorSoFar(BaseEstimator):
    """Stands in for the estimator before a scorer. It knows the scores of `X`, and builds a model for other rows."""

    def __init__(self, held: ValidationRows, X: TableLike, wrap: Wrap) -> None:
        self.held, self.X, self.wrap = held, X, wrap

    @cached_property
    def _estimator(self) -> BaseModel:
        return self.wrap(self.held.model())

    def _raw_scores(self, X: TableLike) -> Array:
        return self.held.raw_scores if X is self.X else self._estimator._raw_scores(X)

    def predict(self, X: TableLike) -> Array:
        return self.held.link.predictions(self._raw_scores(X))


class _RegressorSoFar(RegressorMixin, _EstimatorSoFar):
    pass


class _ClassifierSoFar(ClassifierMixin, _EstimatorSoFar):
    @property
    def classes_(self) -> Array:
        return self.held.link.classes

    def decision_function(self, X: TableLike) -> Array:
        return self.held.link.decision(self._raw_scores(X), self.held.total)

    def predict_proba(self, X: TableLike) -> Array:
        return self.held.link.probabilities(self._raw_scores(X))

    def predict_log_proba(self, X: TableLike) -> Array:
        return self.held.link.log_probabilities(self._raw_scores(X))


def takes_weights(scorer: Callable[..., Any]) -> bool:
    """Whether to give it the weights. If not, it scores without them and there is a warning, as in GridSearchCV."""
    # What make_scorer returns always takes them, and passes them on to its metric. scikit-learn 1.6 has no way to ask.
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    if any(one.name == "sample_weight" or one.kind is one.VAR_KEYWORD for one in parameters):
        return True
    warnings.warn(f"The scoring {scorer} does not support sample_weight, so it counts all rows alike", stacklevel=2)
    return False


def needs_class_numbers(scoring: object, classes: Array) -> bool:
    """Whether a named scorer must be shown the two classes as 0 and 1.

    'f1' and its like know no positive class but 1. Where that is not a label, the second class is the positive one.
    """
    return isinstance(scoring, str) and len(classes) == 2 and 1 not in classes.tolist()
