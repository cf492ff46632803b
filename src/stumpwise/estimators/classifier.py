"""AdaBoostClassifier."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from stumpwise.estimators.base import Booster, Fitted
from stumpwise.runtime.types import Array


class Classifier(ClassifierMixin, Fitted):
    """What a fitted classifier answers."""

    _task = "classification"

    def decision_function(self, X: Any) -> Array:
        """Each class's score; for two classes one score, which is positive for the second."""
        return self._answer(X, partial(self.model_.link.decision, total=self.model_.weights.sum()))

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities of the classes, or of each label's being present."""
        return self._answer(X, self.model_.link.probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, finite however small that is."""
        return self._answer(X, self.model_.link.log_probabilities)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """`decision_function` after each round."""
        model = self.model_
        totals = np.bincount(model.rounds, model.weights).cumsum()
        yield from map(model.link.decision, self._staged_raw_scores(X), totals)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """`predict_proba` after each round, at the finished model's temperature."""
        yield from map(self.model_.link.probabilities, self._staged_raw_scores(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class AdaBoostClassifier(Classifier, Booster):
    """AdaBoost for two classes, many classes or many labels (a 2-D `y` of zeros and ones).

    With the defaults it is scikit-learn's model. Columns may hold missing values, strings and dates.

    Parameters
    ----------
    estimator : classifier, optional
        The learner. By default the built-in tree, which also stands in for a `DecisionTreeClassifier`.
    n_estimators : int
        The most rounds.
    learning_rate : float
        The factor on each round's vote.
    algorithm : {"SAMME", "SAMME.R", "real", "gentle", "logit", "squared"}
    multi_class : {"native", "ovr", "ovo"}
        Boost all classes together, each against the rest, or each pair.
    max_depth, max_leaf_nodes, min_samples_leaf, min_weight_fraction_leaf, max_features : optional
        The built-in tree's, as in scikit-learn's trees. With neither of the first two it is a stump.
    criterion : {"gini", "entropy", "error"}, optional
        What a split minimises; by default the algorithm's own. "error" gives the textbook stump.
    max_bins : int, optional
        Split only at this many bin edges for each column, which is faster. By default splits are exact.
    categorical_features : names, positions or a mask, optional
        Columns of numbers that are categories. String, category and boolean columns always are.
    class_weight : dict or "balanced", optional
        Factors on the classes' starting weights.
    subsample : float
        The share of rows that each learner sees.
    sampling : "balanced", optional
        RUSBoost: each learner sees about as many rows of every class as the smallest has.
    max_weight : float, optional
        The most that a row may weigh, as a multiple of its starting weight. It resists wrong labels.
    resample : bool or "auto"
        Draw rows by weight instead of weighing them. "auto" does so only for a learner that takes no weights.
    early_stopping, validation_fraction, n_iter_no_change
        Hold out that fraction, stop after that many rounds without a lower loss on it, and keep the best round.
    target_error : float, optional
        Stop once the training error is at most this.
    warm_start : bool
        Keep the rounds so far and add more, up to `n_estimators`, on the same rows or new ones.
    random_state : int or RandomState, optional
    n_jobs : int, optional
        Threads; by default, the cores that this process may use. The model does not depend on it.
    device : {"cpu", "cuda"}
        Where to train. "cuda" needs the extra of that name, and there `max_bins=None` means 255.
    verbose : int
        Report progress on standard error.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str = "SAMME",
        multi_class: str = "native",
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: float | None = None,
        min_weight_fraction_leaf: float | None = None,
        max_features: float | str | None = None,
        criterion: str | None = None,
        max_bins: int | None = None,
        categorical_features: Any = None,
        class_weight: Any = None,
        subsample: float = 1.0,
        sampling: str | None = None,
        max_weight: float | None = None,
        resample: bool | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        target_error: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: int = 0,
    ) -> None:
        self._keep(locals())
