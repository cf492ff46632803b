"""AdaBoostClassifierCV and AdaBoostRegressorCV."""

from typing import Any

from stumpwise.estimators.classifier import AdaBoostClassifier, Classifier
from stumpwise.estimators.docstrings import documented
from stumpwise.estimators.regressor import AdaBoostRegressor, Regressor
from stumpwise.estimators.tuned import Tuned


@documented
class AdaBoostClassifierCV(Classifier, Tuned):
    """A classifier that needs no tuning: it blends trees and an additive model as cross-validation suggests.

    It chooses `algorithm`, `n_estimators`, `learning_rate`, the trees' size, `min_samples_leaf`, `max_features`,
    `max_bins`, `category_splits`, `l2_regularization`, `additive_share` and `calibration`, unless they are set. Any
    other that is None has `AdaBoostClassifier`'s default.

    Parameters
    ----------
    cv : int, splitter or iterable of splits, default=None
        By default five folds, of which larger tables score only the first few.
    scoring : str or callable, default=None
        A scikit-learn scorer. By default, log loss.
    time_limit : float, default=None
        Seconds. The search ends early enough for the final fit to end at about this time.
    {parameters}

    Attributes
    ----------
    best_params_ : dict
        With these and the parameters that were set, `AdaBoostClassifier` trains this very model. With `cv` or
        `groups`, it stops its additive part on other folds.
    best_score_ : float
        The score out of fold of the row `best_index_`.
    best_index_ : int
        The row of `cv_results_` that `best_params_` follow from: the simplest of those near the best score. Unless
        `cv`, `scoring` or `n_estimators` is set, they have a lower rate, more rounds and a smaller `additive_share`
        than that row, which is usually a little better and is not scored.
    cv_results_ : dict
        As in `GridSearchCV`, with a row for each candidate, number of rounds and share that was scored. Each has the
        score of its own `params`.
    {attributes}

    See Also
    --------
    AdaBoostClassifier : The same with given settings.

    References
    ----------
    .. [1] T. Hastie, R. Tibshirani and J. Friedman, "The Elements of Statistical Learning", chapters 7 and 10, 2009.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from stumpwise import AdaBoostClassifierCV
    >>> X, y = load_wine(return_X_y=True)
    >>> model = AdaBoostClassifierCV(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    _plain = AdaBoostClassifier

    def __init__(
        self,
        *,
        cv: Any = None,
        scoring: Any = None,
        time_limit: float | None = None,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        algorithm: str | None = None,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: float | None = None,
        min_weight_fraction_leaf: float | None = None,
        max_features: float | str | None = None,
        criterion: str | None = None,
        l2_regularization: float | None = None,
        max_bins: int | None = None,
        category_splits: str | None = None,
        additive_share: float | None = None,
        subsample: float | None = None,
        resample: bool | str | None = None,
        categorical_features: Any = None,
        text_features: Any = None,
        class_weight: Any = None,
        sampling: str | None = None,
        max_weight: float | None = None,
        calibration: str | float | None = None,
        threshold: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())


@documented
class AdaBoostRegressorCV(Regressor, Tuned):
    """A regressor that needs no tuning: it blends trees and an additive model as cross-validation suggests.

    It chooses `algorithm`, `n_estimators`, `learning_rate`, the trees' size, `min_samples_leaf`, `max_features`,
    `max_bins`, `category_splits`, `l2_regularization` and `additive_share`, unless they are set. Any other that is None
    has `AdaBoostRegressor`'s default.

    Parameters
    ----------
    cv : int, splitter or iterable of splits, default=None
        By default five folds, of which larger tables score only the first few.
    scoring : str or callable, default=None
        A scikit-learn scorer. By default, the algorithm's own loss, which is squared error
        unless `algorithm` says otherwise. With a scorer, the losses that suit it are tried.
    time_limit : float, default=None
        Seconds. The search ends early enough for the final fit to end at about this time.
    {parameters}

    Attributes
    ----------
    best_params_ : dict
        With these and the parameters that were set, `AdaBoostRegressor` trains this very model. With `cv` or
        `groups`, it stops its additive part on other folds.
    best_score_ : float
        The score out of fold of the row `best_index_`.
    best_index_ : int
        The row of `cv_results_` that `best_params_` follow from: the simplest of those near the best score. Unless
        `cv`, `scoring` or `n_estimators` is set, they have a lower rate, more rounds and a smaller `additive_share`
        than that row, which is usually a little better and is not scored.
    cv_results_ : dict
        As in `GridSearchCV`, with a row for each candidate, number of rounds and share that was scored. Each has the
        score of its own `params`.
    {attributes}

    See Also
    --------
    AdaBoostRegressor : The same with given settings.

    References
    ----------
    .. [1] T. Hastie, R. Tibshirani and J. Friedman, "The Elements of Statistical Learning", chapters 7 and 10, 2009.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from stumpwise import AdaBoostRegressorCV
    >>> X, y = make_friedman1(600, random_state=0)
    >>> model = AdaBoostRegressorCV(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    _plain = AdaBoostRegressor

    def __init__(
        self,
        *,
        cv: Any = None,
        scoring: Any = None,
        time_limit: float | None = None,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        algorithm: str | None = None,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: float | None = None,
        min_weight_fraction_leaf: float | None = None,
        max_features: float | str | None = None,
        criterion: str | None = None,
        l2_regularization: float | None = None,
        max_bins: int | None = None,
        category_splits: str | None = None,
        additive_share: float | None = None,
        subsample: float | None = None,
        resample: bool | str | None = None,
        categorical_features: Any = None,
        text_features: Any = None,
        loss: str | None = None,
        quantile: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())
