"""Training with the parameters as given."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from sklearn.base import clone

from stumpwise.algorithms.settings import Settings
from stumpwise.backends.dask import is_lazy
from stumpwise.backends.dask.partitions import partitions
from stumpwise.boosting.monitor import Hooks
from stumpwise.core.checks import conflict
from stumpwise.core.model import Model
from stumpwise.core.parameters import TREE_PARAMETERS
from stumpwise.core.schema import Schema
from stumpwise.estimators.base import reporter
from stumpwise.estimators.mending import Mending
from stumpwise.estimators.own_learner import OwnLearner, is_built_in
from stumpwise.estimators.watching import HeldOutScorer, UserCallback, tell
from stumpwise.runtime.types import Array
from stumpwise.training.fit import Partitions, fit, prepare
from stumpwise.training.warm_start import check_rows
from stumpwise.tree.forest import Forest


def _check_lazy(settings: Settings, own: OwnLearner | None) -> None:
    if own:
        raise conflict("estimator", "a Dask collection", "a learner of your own needs all the rows in one place")
    if settings.callbacks or settings.scoring is not None:
        name = "callbacks" if settings.callbacks else "scoring"
        raise conflict(name, "a Dask collection", "the rounds are run on the workers")


class Plain(Mending):
    estimator: Any
    callbacks: Sequence[UserCallback] | None

    def _stated_settings(self) -> Settings:
        parameters = self.get_params(deep=False)
        del parameters["estimator"]
        return Settings(task=self._task, **parameters)

    def _with_estimator(self, settings: Settings) -> tuple[Settings, OwnLearner | None]:
        """The settings once `estimator` has had its say, and that estimator unless the built-in tree stands in."""
        if self.estimator is None:
            return settings, None
        for name in TREE_PARAMETERS:
            if getattr(settings, name) is not None:
                raise conflict(name, "estimator", "it describes the built-in tree, so set it on the estimator instead")
        if is_built_in(self.estimator, self._task):
            return settings.with_tree(self.estimator.get_params()), None
        settings = settings.with_class_weight(getattr(self.estimator, "class_weight", None))
        return settings, OwnLearner(self.estimator, settings)

    def _hooks(
        self,
        settings: Settings,
        described: Callable[[Model], Model],
        given: tuple[Any, Any, Any],
        schema: Schema,
    ) -> Hooks | None:
        """`given` is the X, y and weights that any held-out rows are among."""

        def wrap(model: Model) -> "Plain":
            return clone(self)._adopt(described(model))

        scorer = None if settings.scoring is None else HeldOutScorer(self, settings.scoring, wrap, given, schema)
        callback = partial(tell, settings.callbacks, wrap) if settings.callbacks else None
        return Hooks(scorer, callback) if scorer or callback else None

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
        settings, own = self._with_estimator(stated)
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together")
        previous = self.model_ if settings.warm_start and self.__sklearn_is_fitted__() else None
        if previous and isinstance(previous.learners, Forest) == bool(own):
            raise conflict(
                "warm_start", "a different kind of estimator", "built-in trees and other learners do not mix"
            )
        if previous and own:
            self._encode(X)
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        progress = reporter("round") if settings.verbose else None
        tree = None if own or self.estimator is None else self.estimator.get_params()
        if is_lazy(X):
            _check_lazy(settings, own)
            parts = Partitions(partitions(X, y, sample_weight), partitions(*validation) if validation else ())
            model = fit(settings, parts, previous=previous, progress=progress).model
            return self._adopt(replace(model, parameters=stated.saved(tree)))
        problem = prepare(
            settings, X, y, sample_weight, validation=validation, previous=previous, read=own and own.read
        )
        if previous:
            check_rows(settings, problem, previous)

        def as_stated(model: Model) -> Model:
            """Only this class knows of `estimator`."""
            return replace(model, parameters=stated.saved(tree), n_rows=len(problem.data.y) if own else 0)

        hooks = self._hooks(settings, as_stated, validation or (X, y, sample_weight), problem.schema)
        result = fit(settings, problem, previous=previous, progress=progress, own=own, hooks=hooks)
        return self._adopt(as_stated(result.model))

    @property
    def validation_score_(self) -> Array:
        """Under early stopping, the held-out `scoring` after each round that was run, or else the negative loss."""
        model = self.model_
        return model.validation_score if len(model.validation_score) else -model.validation_loss

    def __sklearn_clone__(self) -> Self:
        """A clone shares the callbacks, since a copy of a log or of a trial would be written to in vain."""
        if not getattr(self, "callbacks", None):
            return super().__sklearn_clone__()
        bare = object.__new__(type(self))
        bare.__dict__.update(vars(self), callbacks=None)
        return clone(bare).set_params(callbacks=self.callbacks)
