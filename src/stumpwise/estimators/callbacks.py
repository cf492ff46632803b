"""The user's scorer and callbacks, as the boosting loop calls them."""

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
from stumpwise.data.columns import collected, labels_in_order
from stumpwise.data.dataset import read_weights, scored_targets
from stumpwise.data.matrix import on_host
from stumpwise.data.schema import Schema
from stumpwise.estimators.base import BaseModel
from stumpwise.estimators.custom_learner import Table
from stumpwise.models.model import Model
from stumpwise.models.tasks import Task
from stumpwise.runtime.types import Array, TableLike

Wrap = Callable[[Model], BaseModel]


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


def tell(callbacks: Sequence[UserCallback], wrap: Wrap, run: Run, model: Callable[[], Model]) -> bool:
    """Whether any asks to stop. Only True does, since a logger may return anything."""
    step, loss, score = run.rounds[-1], None, None
    if run.stopper:
        loss = run.stopper.losses[-1]
        score = run.stopper.scores[-1] if run.stopper.scores else -loss
    report = RoundReport(len(run.rounds), float(step.error), float(step.weight), loss, score, lambda: wrap(model()))
    answers = [callback(report) for callback in callbacks]
    return any(answer is True or answer is np.True_ for answer in answers)


class _SoFar(BaseEstimator):
    """Stands in for the estimator before a scorer. It knows its answers for `X`, and works out those for other rows."""

    def __init__(self, held: ValidationRows, X: TableLike, wrap: Wrap) -> None:
        self.held, self.X, self.wrap = held, X, wrap

    @cached_property
    def _whole(self) -> BaseModel:
        return self.wrap(self.held.model())

    def _raw_scores(self, X: TableLike) -> Array:
        return self.held.raw_scores if X is self.X else self._whole._raw_scores(X)

    def predict(self, X: TableLike) -> Array:
        return self.held.link.answers(self._raw_scores(X))


class _RegressorSoFar(RegressorMixin, _SoFar):
    pass


class _ClassifierSoFar(ClassifierMixin, _SoFar):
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


def needs_numbers(scoring: object, classes: Array) -> bool:
    """'f1' and its like know no positive class but 1, and here the second class is always the positive one."""
    return isinstance(scoring, str) and len(classes) == 2 and 1 not in classes.tolist()


class HeldOutScorer:
    """A scikit-learn scorer on the held-out rows as the user gave them, without predicting them anew."""

    def __init__(
        self, estimator: BaseModel, scoring: Any, wrap: Wrap, given: tuple[Any, Any, Any], schema: Schema
    ) -> None:
        """`given` is the X, y and weights that the held-out rows are among."""
        self._scorer, self._wrap, self._given, self._schema = check_scoring(estimator, scoring), wrap, given, schema
        self._scoring = scoring
        self._taken: tuple[Any, Any, dict[str, Array]] | None = None

    def _take(self, rows: Array, task: Task) -> tuple[Any, Any, dict[str, Array]]:
        X, y, weights = map(on_host, self._given)
        y = scored_targets(labels_in_order(y, self._schema.labels), task.has_classes, self._schema.target_unit)
        X, y = Table(collected(X)), Table(y)
        weighted = weights is not None and takes_weights(self._scorer)
        # These lack class_weight, which is about training.
        options = {"sample_weight": read_weights(weights, X.shape[0])[rows]} if weighted else {}
        return X[rows].X, y[rows].X, options

    def __call__(self, held: ValidationRows) -> float:
        X, y, options = self._taken = self._taken or self._take(held.rows, held.link.task)
        if needs_numbers(self._scoring, held.link.classes):
            y, held = held.y, held._replace(link=replace(held.link, classes=np.arange(2)))
        kind = _ClassifierSoFar if held.link.task.has_classes else _RegressorSoFar
        return float(self._scorer(kind(held, X, self._wrap), X, y, **options))
