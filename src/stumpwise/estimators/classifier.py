"""AdaBoostClassifier."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from stumpwise.core.tasks import CLASSIFICATION
from stumpwise.core.thresholds import with_threshold
from stumpwise.estimators.base import Fitted
from stumpwise.estimators.docstrings import documented
from stumpwise.estimators.plain import Plain
from stumpwise.estimators.types import TableLike
from stumpwise.estimators.watching import UserCallback
from stumpwise.runtime.types import Array


class Classifier(ClassifierMixin, Fitted):
    """What a fitted classifier answers."""

    _task = CLASSIFICATION
    score = Fitted.score  # not the mixin's

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A new `threshold` takes effect at once, and the others at the next fit.

        Parameters
        ----------
        **params : dict
            Values by the parameters' names.

        Returns
        -------
        self
            The estimator.
        """
        if "threshold" in params and hasattr(self, "threshold") and self.__sklearn_is_fitted__():
            self._adopt(with_threshold(self.model_, params["threshold"]))
        return super().set_params(**params)

    def decision_function(self, X: TableLike) -> Array:
        """Compute each class's score.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given. For a Dask collection the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            A column for each class or label. Two classes have one score, which is positive where `classes_[1]` is the
            likelier, whatever the `threshold`.
        """
        return self._answer(X, partial(self.model_.link.decision, total=self.model_.weights.sum()))

    def predict_proba(self, X: TableLike) -> Array:
        """Predict calibrated probabilities.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given. For a Dask collection the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probability of each class in `classes_`, or of each label's being present.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.predict_proba([[1.5], [4.0]]).argmax(axis=1)
        array([0, 1])
        """
        return self._answer(X, self.model_.link.probabilities)

    def predict_log_proba(self, X: TableLike) -> Array:
        """Predict the logarithms of the probabilities.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given. For a Dask collection the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The logarithm of `predict_proba`, finite however small that is.
        """
        return self._answer(X, self.model_.link.log_probabilities)

    def staged_decision_function(self, X: TableLike) -> Iterator[Array]:
        """Compute each class's score after each round.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.

        Yields
        ------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            What `decision_function` would give with only the rounds so far.
        """
        model = self.model_
        totals = np.bincount(model.rounds, model.weights, minlength=1).cumsum()
        yield from map(model.link.decision, self._staged_raw_scores(X), totals)

    def staged_predict_proba(self, X: TableLike) -> Iterator[Array]:
        """Predict probabilities after each round.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.

        Yields
        ------
        ndarray of shape (n_samples, n_classes)
            The probabilities from the rounds so far, on the scale that was calibrated for the finished model.
        """
        yield from map(self.model_.link.probabilities, self._staged_raw_scores(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@documented
class AdaBoostClassifier(Classifier, Plain):
    """AdaBoost for two classes, many classes or many labels.

    With the defaults it is scikit-learn's model. Columns may hold missing values, categories, dates and text.

    Parameters
    ----------
    estimator : classifier, default=None
        The learner. By default the built-in tree, which also stands in for a `DecisionTreeClassifier`.
    {parameters}

    Attributes
    ----------
    {attributes}
    validation_loss_ : ndarray
        Under early stopping, the held-out log loss after each round that was run.
    validation_score_ : ndarray
        Likewise the held-out `scoring`, or without one the negative of that loss.

    See Also
    --------
    AdaBoostClassifierCV : The same, choosing its own settings.
    AdaBoostRegressor : The same for numbers.

    References
    ----------
    .. [1] Y. Freund and R. Schapire, "A decision-theoretic generalization of on-line learning and an application to
           boosting", 1997.
    .. [2] J. Zhu, H. Zou, S. Rosset and T. Hastie, "Multi-class AdaBoost", 2009.
    .. [3] R. Schapire and Y. Singer, "Improved boosting algorithms using confidence-rated predictions", 1999.
    .. [4] J. Friedman, T. Hastie and R. Tibshirani, "Additive logistic regression", 2000.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = AdaBoostClassifier(n_estimators=100).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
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
        l2_regularization: float = 0.0,
        max_bins: int | None = None,
        category_splits: str = "both",
        additive_share: float = 0.0,
        categorical_features: Any = None,
        text_features: Any = "auto",
        class_weight: Any = None,
        subsample: float = 1.0,
        sampling: str | None = None,
        max_weight: float | None = None,
        resample: bool | str = "auto",
        calibration: str | float = "auto",
        threshold: float | None = None,
        early_stopping: bool = False,
        scoring: Any = None,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        target_error: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        callbacks: Sequence[UserCallback] | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())
