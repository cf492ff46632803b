"""AdaBoostClassifier and AdaBoostRegressor, which train with their parameters as given.

`BaseAdaBoost.fit` turns the parameters into `Settings`, and then makes the two calls of `training.fit`:
`prepare_problem` encodes the rows, and `fit_model` boosts. What is left here is only what scikit-learn's protocol
brings: a learner given as `estimator`, scorers and callbacks.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from sklearn.base import clone

from stumpwise.algorithms.settings import Settings
from stumpwise.backends.dask import is_lazy
from stumpwise.backends.dask.partitions import partitions
from stumpwise.boosting.problem import make_problem
from stumpwise.boosting.train import Hooks
from stumpwise.data.schema import Schema
from stumpwise.estimators.base import BaseClassifier, BaseModel, BaseRegressor, progress_printer
from stumpwise.estimators.callbacks import HeldOutScorer, UserCallback, run_callbacks
from stumpwise.estimators.custom_learner import OwnLearner, is_built_in
from stumpwise.estimators.decorators import complete_docstring
from stumpwise.models.model import Model
from stumpwise.parameters import TREE_PARAMETERS, conflict
from stumpwise.runtime.types import Array
from stumpwise.training.fit import Partitions, fit_model, prepare_problem
from stumpwise.training.mend import mend
from stumpwise.training.warm_start import check_warm_start_rows
from stumpwise.tree.forest import Forest


class MendMixin(BaseModel):
    """Gives `mend` to the estimators whose models can take more trees. `training.mend` has the method."""

    def mend(self, X: Any, y: Any, *, X_old: Any, y_old: Any) -> Self:
        """Correct the predictions for some cases, and keep the rest.

        It adds trees that vote only where the cases lie. Where five or more cases agree, in a region without an old
        row that the model has right, the whole region is corrected, and so are new rows in it. Any other case gets a
        tight box of its own. No old row that the model has right changes its prediction or its probabilities; for
        regression no old row does, unless it is one of the cases.

        Parameters
        ----------
        X : table of shape (n_cases, n_features)
            The cases. They may hold new categories. Of a new kind of row, give the ones that the model has right too:
            they show where the correction should end.
        y : array-like of shape (n_cases,) or (n_cases, n_labels)
            Their true targets, among the model's classes.
        X_old : table of shape (n_samples, n_features)
            The rows that the model was trained on, or a fair sample of at least 1,000. With fewer, each case is
            corrected alone.
        y_old : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.

        Returns
        -------
        self
            The estimator, corrected in place.

        Warns
        -----
        UserWarning
            If a case stays wrong because an identical row has another target.

        Examples
        --------
        >>> from sklearn.datasets import load_breast_cancer
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = AdaBoostClassifier().fit(X[:400], y[:400])
        >>> wrong = model.predict(X) != y
        >>> model.mend(X[wrong], y[wrong], X_old=X[:400], y_old=y[:400]).score(X[wrong], y[wrong])
        1.0
        """
        model = self.model_
        if not isinstance(model.learners, Forest):
            raise ValueError("only a model of built-in trees can be mended, and this one boosts a learner of your own")
        settings = Settings.for_task(self._task, {})
        # Either set of rows may bring new categories, so the schema grows twice.
        old = make_problem(settings, X_old, y_old, previous=model)
        cases = make_problem(settings, X, y, previous=replace(model, schema=old.schema))
        mended = mend(replace(model, schema=cases.schema), old.data, cases.data, self.n_jobs)
        left = mended.contradicted
        if len(left):
            warnings.warn(
                f"{len(left):,} case(s) stay wrong, first at position {left[0]}, because an identical row has another "
                "answer. Correct or remove that row, or train with a column that tells them apart.",
                stacklevel=2,
            )
        return self._set_model(mended.model)


class BaseAdaBoost(MendMixin):
    """The fit that the classifier and the regressor share."""

    estimator: Any
    callbacks: Sequence[UserCallback] | None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a list of rows, a pandas, polars or Arrow table, a sparse matrix or a Dask collection.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Labels of any type, a matrix of 0 and 1 for many labels, or numbers for regression.
        sample_weight : array-like of shape (n_samples,), default=None
            Numbers from 0 up. By default, rows weigh the same.
        X_val : table, default=None
            Held-out rows. Given these, training stops early on them and keeps the best round.
        y_val : array-like, default=None
            Their targets.
        sample_weight_val : array-like, default=None
            Their weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        stated = self._stated_settings()
        settings, own_learner = self._resolve_estimator(stated)
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together")
        previous = self._model_to_continue(X, own_learner) if settings.warm_start else None
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        progress = progress_printer("round") if settings.verbose else None
        # The model records the parameters as they were stated, with those of a tree that was given as `estimator`.
        tree = None if own_learner or self.estimator is None else self.estimator.get_params()

        if is_lazy(X):
            _check_for_dask(settings, own_learner)
            parts = Partitions(partitions(X, y, sample_weight), partitions(*validation) if validation else ())
            model = fit_model(settings, parts, previous=previous, progress=progress).model
            return self._set_model(replace(model, parameters=stated.saved(tree)))

        read = own_learner.read if own_learner else None
        problem = prepare_problem(settings, X, y, sample_weight, validation=validation, previous=previous, read=read)
        if previous:
            check_warm_start_rows(settings, problem, previous)

        def with_stated_parameters(model: Model) -> Model:
            n_rows = len(problem.data.y) if own_learner else 0  # the built-in trees count their own rows
            return replace(model, parameters=stated.saved(tree), n_rows=n_rows)

        hooks = self._hooks(settings, with_stated_parameters, validation or (X, y, sample_weight), problem.schema)
        result = fit_model(
            settings, problem, previous=previous, progress=progress, own_learner=own_learner, hooks=hooks
        )
        return self._set_model(with_stated_parameters(result.model))

    def _stated_settings(self) -> Settings:
        """The parameters, checked, and without `estimator`."""
        parameters = self.get_params(deep=False)
        del parameters["estimator"]
        return Settings(task=self._task, **parameters)

    def _resolve_estimator(self, settings: Settings) -> tuple[Settings, OwnLearner | None]:
        """The settings to train with, and the user's own learner if there is one.

        A scikit-learn tree that the built-in tree can match exactly becomes settings, and leaves no learner.
        """
        if self.estimator is None:
            return settings, None
        for name in TREE_PARAMETERS:
            if getattr(settings, name) is not None:
                raise conflict(name, "estimator", "it describes the built-in tree, so set it on the estimator instead")
        if is_built_in(self.estimator, self._task):
            return settings.with_tree(self.estimator.get_params()), None
        if settings.monotonic_columns:
            raise conflict("monotonic_cst", "estimator", "only the built-in trees keep to it")
        settings = settings.with_class_weight(getattr(self.estimator, "class_weight", None))
        return settings, OwnLearner(self.estimator, settings)

    def _model_to_continue(self, X: Any, own_learner: OwnLearner | None) -> Model | None:
        """For `warm_start`: the fitted model, if there is one."""
        if not self.__sklearn_is_fitted__():
            return None
        if isinstance(self.model_.learners, Forest) == bool(own_learner):
            raise conflict(
                "warm_start", "a different kind of estimator", "built-in trees and other learners do not mix"
            )
        if own_learner:
            self._encode(X)  # checks the columns, since nothing else will for a table that is passed on as it is
        return self.model_

    def _hooks(
        self,
        settings: Settings,
        with_parameters: Callable[[Model], Model],
        given: tuple[Any, Any, Any],
        schema: Schema,
    ) -> Hooks | None:
        """The user's scorer and callbacks, as the loop calls them.

        `given` is the X, y and weights that any held-out rows are among.
        """

        def wrap(model: Model) -> "BaseAdaBoost":
            return clone(self)._set_model(with_parameters(model))

        scorer = None if settings.scoring is None else HeldOutScorer(self, settings.scoring, wrap, given, schema)
        callback = partial(run_callbacks, settings.callbacks, wrap) if settings.callbacks else None
        return Hooks(scorer, callback) if scorer or callback else None

    @property
    def validation_score_(self) -> Array:
        """Under early stopping, the held-out `scoring` after each round that was run, or else the negative loss."""
        model = self.model_
        return model.validation_score if len(model.validation_score) else -model.validation_loss

    def __sklearn_clone__(self) -> Self:
        """A clone shares the callbacks, since a copy of a log or of a trial would be written to in vain."""
        if not getattr(self, "callbacks", None):
            return super().__sklearn_clone__()
        # scikit-learn's clone copies every parameter, so it is given a shallow copy that has no callbacks.
        bare = object.__new__(type(self))
        bare.__dict__.update(vars(self), callbacks=None)
        return clone(bare).set_params(callbacks=self.callbacks)


@complete_docstring
class AdaBoostClassifier(BaseClassifier, BaseAdaBoost):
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
        monotonic_cst: Any = None,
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
        self._store_parameters(locals())


@complete_docstring
class AdaBoostRegressor(BaseRegressor, BaseAdaBoost):
    """AdaBoost.R2, and boosting under the usual losses for numbers.

    With the defaults it is scikit-learn's model. Columns may hold missing values, categories, dates and text.

    Parameters
    ----------
    estimator : regressor, default=None
        The learner. By default the built-in tree, which also stands in for a `DecisionTreeRegressor`.
    {parameters}

    Attributes
    ----------
    {attributes}
    validation_loss_ : ndarray
        Under early stopping, the algorithm's loss on the held-out rows after each round that was run.
    validation_score_ : ndarray
        Likewise the held-out `scoring`, or without one the negative of that loss.

    See Also
    --------
    AdaBoostRegressorCV : The same, choosing its own settings.
    AdaBoostClassifier : The same for classes.

    References
    ----------
    .. [1] H. Drucker, "Improving regressors using boosting techniques", 1997.
    .. [2] P. Buehlmann and B. Yu, "Boosting with the L2 loss", 2003.
    .. [3] J. Friedman, "Greedy function approximation: a gradient boosting machine", 2001.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from stumpwise import AdaBoostRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = AdaBoostRegressor(algorithm="squared", n_estimators=200, learning_rate=0.1).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        algorithm: str = "R2",
        quantile: float = 0.5,
        power: float = 1.5,
        nonnegative: bool = False,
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
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        text_features: Any = "auto",
        subsample: float = 1.0,
        resample: bool | str = "auto",
        early_stopping: bool = False,
        scoring: Any = None,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        callbacks: Sequence[UserCallback] | None = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())


def _check_for_dask(settings: Settings, own_learner: OwnLearner | None) -> None:
    if own_learner:
        raise conflict("estimator", "a Dask collection", "a learner of your own needs all the rows in one place")
    if settings.callbacks or settings.scoring is not None:
        name = "callbacks" if settings.callbacks else "scoring"
        raise conflict(name, "a Dask collection", "the rounds are run on the workers")
