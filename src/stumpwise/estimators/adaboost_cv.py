"""AdaBoostClassifierCV and AdaBoostRegressorCV, which choose their own parameters.

`training.search` does the choosing, and knows nothing of scikit-learn. This file translates: `cv` into splits,
`scoring` into functions of a model, and the search's trials into `cv_results_`.
"""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from stumpwise.backends.dask import is_lazy
from stumpwise.boosting.problem import Problem
from stumpwise.data.dataset import read_weights, targets_for_scorer
from stumpwise.data.splitter import Split
from stumpwise.data.table_adapters import collect_if_lazy
from stumpwise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor, MendMixin
from stumpwise.estimators.base import BaseClassifier, BaseRegressor, progress_printer
from stumpwise.estimators.callbacks import needs_class_numbers, takes_weights
from stumpwise.estimators.custom_learner import UserTable
from stumpwise.estimators.decorators import complete_docstring
from stumpwise.models.model import Model
from stumpwise.parameters import conflict
from stumpwise.runtime.types import Array
from stumpwise.training.fit import fit_model, prepare_problem
from stumpwise.training.racing import Scorer, Trial, Unscorable
from stumpwise.training.search import SearchSettings, search_base_settings

_SEARCH_PARAMETERS = ("cv", "scoring", "time_limit")  # which steer the search, and are not boosting's


class BaseAdaBoostCV(MendMixin):
    """Searches for the parameters that are None."""

    _plain_class: Any  # the estimator without a search, which is what a scorer is shown
    cv: Any
    scoring: Any
    time_limit: float | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Search for the best settings, then train on every row.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a list of rows, a pandas, polars or Arrow table, or a sparse matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Labels of any type, a matrix of 0 and 1 for many labels, or numbers for regression.
        sample_weight : array-like of shape (n_samples,), default=None
            Numbers from 0 up. By default, rows weigh the same.
        groups : array-like of shape (n_samples,), default=None
            Each row's group. No fold divides one, unless `cv` is a splitter, which is then given them.

        Returns
        -------
        self
            The fitted estimator.
        """
        if is_lazy(X):
            raise conflict(
                "a search", "a Dask collection", "search on a sample, and give best_params_ to the plain estimator"
            )
        params = self.get_params()
        given = {name: value for name, value in params.items() if value is not None and name not in _SEARCH_PARAMETERS}
        settings = search_base_settings(self._task, given)
        X = collect_if_lazy(X)
        problem = prepare_problem(SearchSettings(settings), X, y, sample_weight).splittable(_checked_groups(groups, y))
        y = targets_for_scorer(y, self._task.has_classes, problem.schema.target_unit)
        search = SearchSettings(
            settings,
            fixed=given,
            time_limit=self.time_limit,
            splits=self._user_splits(X, y, groups, problem),
            scorer=None if self.scoring is None else self._scorer(X, y, sample_weight, problem),
            constant_scorer=None if self.scoring is None else partial(self._score_constant, X),
        )
        model, _, selection, _ = fit_model(
            search, problem, progress=progress_printer("step") if settings.verbose else None
        )
        assert selection
        self._set_model(model)
        self.best_params_, self.cv_results_ = selection.params, _cv_results(selection.trials)
        points = [point for trial in selection.trials for point in trial.points]
        self.best_index_ = next(k for k, point in enumerate(points) if point is selection.point)
        self.best_score_ = selection.point.score
        return self

    def _user_splits(self, X: Any, y: Any, groups: Any, problem: Problem) -> list[Split] | None:
        """The user's folds, numbered among the problem's rows."""
        if self.cv is None:
            return None
        folds = check_cv(self.cv, y, classifier=self._task.one_class_each)
        if isinstance(self.cv, Integral):  # our own folds keep duplicates and groups together
            splits = problem.splitter.splits(folds.get_n_splits(), 0)
        else:
            all_rows = np.arange(np.shape(y)[0])

            def in_problem(rows: Any) -> Array:
                """The problem lacks the rows of zero weight, and may repeat those of a table of counts."""
                return np.flatnonzero(np.isin(problem.given_rows, all_rows[rows]))  # `rows` may be a mask

            splits = [(in_problem(training), in_problem(held)) for training, held in folds.split(X, y, groups)]
        usable = [(training, held) for training, held in splits if len(training) and len(held)]
        if not usable:
            raise ValueError("cv gave no split with rows on both sides")
        return usable

    def _score_constant(self, X: Any, y: Array, constant: float) -> float:
        """The score of predicting a constant for made-up targets. A scorer needs rows, so X's first is repeated."""
        rows = UserTable(X)[np.zeros(len(y), int)].X
        model = DummyRegressor(strategy="constant", constant=constant).fit(rows, y)
        return float(check_scoring(model, self.scoring)(model, rows, y))

    def _scorer(self, X: Any, y: Any, sample_weight: Any, problem: Problem) -> Scorer:
        """`scoring`, as a function of a model and some of the problem's rows. It sees those as the user gave them."""
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one scorer's name or a callable, not {self.scoring!r}")
        scorer, original = check_scoring(self._plain_class(), self.scoring), problem.given_rows
        tables = UserTable(X), UserTable(y)
        weighted = sample_weight is not None and takes_weights(scorer)
        # Without class_weight, which is about training. The rows that a count became share its weight.
        weights = read_weights(sample_weight, np.shape(y)[0])[original] / np.bincount(original)[original]

        def score(model: Model, rows: Array) -> float:
            options = {"sample_weight": weights[rows]} if weighted else {}
            X_held, y_held = (table[original[rows]].X for table in tables)
            if needs_class_numbers(self.scoring, problem.classes):
                model, y_held = replace(model, link=replace(model.link, classes=np.arange(2))), problem.data.y[rows]
            try:
                estimator = self._plain_class(n_jobs=self.n_jobs)._set_model(model)
                return float(scorer(estimator, X_held, y_held, **options))
            except ValueError as error:
                message = f"no candidate could be scored: {str(error).rstrip('.')}"
                if self._task.has_classes:
                    message += ". A fold may lack a class, which the default scoring allows for"
                raise Unscorable(message) from error

        return score


@complete_docstring
class AdaBoostClassifierCV(BaseClassifier, BaseAdaBoostCV):
    """A classifier that needs no tuning: it blends trees and an additive model as cross-validation suggests.

    It chooses `algorithm`, `n_estimators`, `learning_rate`, the trees' size, `min_samples_leaf`, `max_features`,
    `max_bins`, `category_splits`, `l2_regularization`, `additive_share`, `calibration` and `categorical_features`,
    unless they are set. Any other that is None has `AdaBoostClassifier`'s default.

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

    _plain_class = AdaBoostClassifier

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
        monotonic_cst: Any = None,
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
        self._store_parameters(locals())


@complete_docstring
class AdaBoostRegressorCV(BaseRegressor, BaseAdaBoostCV):
    """A regressor that needs no tuning: it blends trees and an additive model as cross-validation suggests.

    It chooses `algorithm`, `n_estimators`, `learning_rate`, the trees' size, `min_samples_leaf`, `max_features`,
    `max_bins`, `category_splits`, `l2_regularization`, `additive_share`, `nonnegative` and `categorical_features`,
    unless they are set. Any other that is None has `AdaBoostRegressor`'s default.

    Parameters
    ----------
    cv : int, splitter or iterable of splits, default=None
        By default five folds, of which larger tables score only the first few.
    scoring : str or callable, default=None
        A scikit-learn scorer. By default, the algorithm's own loss: a deviance for a skewed
        target that is never negative, and otherwise squared error. With a scorer, the losses that suit it are tried.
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

    _plain_class = AdaBoostRegressor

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
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        text_features: Any = None,
        loss: str | None = None,
        quantile: float | None = None,
        power: float | None = None,
        nonnegative: bool | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())


def _cv_results(trials: list[Trial]) -> dict[str, Any]:
    """A row for each candidate and number of rounds that was scored, under GridSearchCV's names."""
    rows = [(trial, point) for trial in trials for point in trial.points]
    params = [point.params for _, point in rows]
    scores = np.array([point.score for _, point in rows])
    by_fold = np.array([point.scores.by_fold for _, point in rows])
    names = dict.fromkeys(name for row in params for name in row)
    return {
        "params": params,
        **{f"param_{name}": np.array([row.get(name) for row in params], object) for name in names},
        **{f"split{k}_test_score": column for k, column in enumerate(by_fold.T)},
        "mean_test_score": scores,
        "std_test_score": by_fold.std(axis=1),
        "rank_test_score": 1 + (scores > scores[:, None]).sum(axis=1),
        "mean_fit_time": np.array([point.seconds for _, point in rows]) / by_fold.shape[1],
        "outcome": np.array([trial.outcome for trial, _ in rows]),
    }


def _checked_groups(groups: Any, y: Any) -> Array | None:
    if groups is None:
        return None
    checked, n_rows = np.asarray(groups), np.shape(y)[0]
    if checked.shape != (n_rows,):
        raise ValueError(f"groups must have one value for each of the {n_rows:,} rows, not the shape {checked.shape}")
    if (checked == checked[:1]).all():
        raise ValueError("groups has only one group, so no rows can be held out")
    return checked
