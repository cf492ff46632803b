"""Boosting a learner of the user's own, given as `estimator`, through its `fit` and `predict`.

The algorithms know only hypotheses that put each row in a leaf and summarise each leaf. Any learner can be seen so:
under SAMME it has a leaf for each class that it predicts, and otherwise a leaf for each row. Three classes stand in for
those of the built-in tree:

    OwnLearner       checks the estimator once, and is the fit's source of learners
    _CloneFitter     fits a clone of it in each round
    OwnWeakLearner   is one fitted clone, as the model keeps it

The user's table is never encoded, so the learner sees it just as it was given. `is_built_in` recognises the
scikit-learn trees that need none of this, because the built-in tree can be them exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral, Number
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.validation import has_fit_parameter

from stumpwise.algorithms.base import Algorithm
from stumpwise.algorithms.settings import SKLEARN_TREE_PARAMETERS, Settings
from stumpwise.data.dataset import Dataset, class_numbers, effective_weights
from stumpwise.data.matrix import is_sparse
from stumpwise.data.sampling import Sample
from stumpwise.data.schema import Schema
from stumpwise.data.table_adapters import collect_if_lazy, is_frame, plain_keys, read_columns
from stumpwise.estimators.sklearn_trees import TREES, tree_settings
from stumpwise.models.model import Link, Votes
from stumpwise.models.tasks import Task
from stumpwise.parameters import conflict
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array


class UserTable:
    """The user's X, untouched but for choosing rows."""

    def __init__(self, X: Any) -> None:
        if is_sparse(X):
            X = X if X.format in ("csr", "csc") else X.tocsr()
        elif not hasattr(X, "shape"):
            X = np.asarray(X)
        self.X, self.shape = X, X.shape
        # Class numbers from training, so that calibration need not ask again.
        self.predicted: dict[OwnWeakLearner, Array] = {}

    def __getitem__(self, rows: Array) -> "UserTable":
        numbers = np.flatnonzero(rows) if rows.dtype == bool else rows
        by_columns = hasattr(self.X, "iloc") or hasattr(self.X, "num_rows")  # pandas and Arrow index their columns
        return UserTable(self.X.take(numbers) if by_columns else self.X[numbers])


@dataclass(frozen=True, eq=False)
class OwnWeakLearner:
    """A fitted estimator as a `WeakLearner`. Pickles hold this class and its fields by name."""

    estimator: Any
    link: Link
    by_class: Votes | None  # under SAMME, the vote that each predicted class casts
    first_output: int = 0

    def votes(self, X: UserTable) -> Votes:
        if self.by_class and self in X.predicted:
            return self.by_class.take(X.predicted[self])
        summary, leaves = _predict_as_leaves(self.estimator, self.link, X.X)
        if self.by_class:
            values, outputs = self.by_class.take(leaves)
        else:
            values, outputs = self.link.algorithm.votes_of(summary)
        return Votes(values, outputs + self.first_output)

    def shifted(self, outputs: int) -> Self:
        return replace(self, first_output=self.first_output + outputs)

    def scaled(self, factor: float) -> Self:
        assert self.by_class
        return replace(self, by_class=Votes(self.by_class.values * factor, self.by_class.outputs))


class _CloneFitter:
    """The `Learner` that fits a clone in each round. It is also the `Hypothesis` of the latest clone."""

    def __init__(self, template: Any, link: Link, data: Dataset) -> None:
        self._template, self._link, self._X = template, link, data.X
        self._y = data.y if not link.task.has_classes else link.classes.take(data.y)
        self._total = effective_weights(data.weights).sum()
        self._seed_names = sorted(name for name in template.get_params() if name.split("__")[-1] == "random_state")
        self.n_seeds, self.threads = len(self._seed_names), ThreadPool(1)

    def fit(self, weights: Array, targets: Array | None, sample: Sample | None, seeds: Sequence[int]) -> Self:
        self._estimator = clone(self._template).set_params(**dict(zip(self._seed_names, seeds, strict=True)))
        X, y, options = self._X, self._y, {}
        # A subsample keeps its rows' weights. Rows that were drawn by weight express it by repeating, and get none.
        if sample is not None:
            rows = self._with_every_class(sample.rows if sample.drawn is None else sample.drawn)
            X, y, weights = X[rows], y[rows], weights[sample.rows]
            if len(rows) > len(weights):  # a row that was added weighs as little as any
                weights = np.append(weights, weights.min())
        if sample is None or sample.drawn is None:
            # Regularisation is relative to the total weight, so that stays what the user gave.
            options["sample_weight"] = weights * (self._total * len(y) / len(self._y) / weights.sum())
        with config_context(skip_parameter_validation=hasattr(self, "summary")):  # checked in round one
            self._estimator.fit(X.X, y, **options)
            self.summary, self._leaves = _predict_as_leaves(self._estimator, self._link, self._X.X)
        return self

    def _with_every_class(self, drawn: Array) -> Array:
        """Most classifiers refuse a single class, which a draw by very uneven weights may give."""
        if not self._link.task.has_classes or (self._y[drawn] != self._y[drawn[0]]).any():
            return drawn
        return np.append(drawn, np.flatnonzero(self._y != self._y[drawn[0]])[:1])

    def leaves(self) -> Array:
        return self._leaves

    def weak_learner(self, votes: Votes) -> OwnWeakLearner:
        by_class = self._link.task.has_classes and self._link.algorithm.discrete
        learner = OwnWeakLearner(self._estimator, self._link, votes if by_class else None)
        if learner.by_class:
            self._X.predicted[learner] = self._leaves
        return learner


class OwnLearner:
    """The `LearnerSource` for an estimator. Making one checks that it can be boosted with these settings."""

    def __init__(self, estimator: Any, settings: Settings) -> None:
        name, algorithm = f"estimator={type(estimator).__name__}", f"algorithm={settings.algorithm!r}"
        if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")) or isinstance(estimator, type):
            raise ValueError(f"estimator must be an object with fit and predict methods, not {estimator!r}")
        is_for_other_task = is_regressor if settings.task.has_classes else is_classifier
        if hasattr(estimator, "__sklearn_tags__") and is_for_other_task(estimator):
            raise conflict(name, settings.task.name, "the learner must solve the same kind of task")
        if (method := settings.algorithm_class.learner_method) is None:
            raise conflict(name, algorithm, "it sets the votes of the built-in tree's leaves")
        if not hasattr(estimator, method):
            raise conflict(name, algorithm, f"it needs a learner with {method}")
        for setting in ("max_bins", "categorical_features"):
            if getattr(settings, setting) is not None:
                raise conflict(name, setting, "only the built-in tree uses it")
        self.takes_weights = has_fit_parameter(estimator, "sample_weight")
        if not self.takes_weights and not settings.resample:
            raise conflict(name, "resample=False", f"{type(estimator).__name__} doesn't support sample_weight")
        self._template = clone(estimator)
        if getattr(estimator, "class_weight", None) is not None:
            self._template.class_weight = None  # it goes into the starting weights, once

    @staticmethod
    def read(X: Any) -> tuple[Schema, UserTable]:
        """In place of encoding: the table as it is, and a schema with only its columns' number and names."""
        table = UserTable(collect_if_lazy(X))
        if not table.shape or not table.shape[0]:
            raise ValueError("X is empty")
        if not is_frame(table.X):
            return Schema(table.shape[1] if len(table.shape) > 1 else 1), table
        columns = read_columns(table.X)
        return Schema(table.shape[1], columns.names, keys=plain_keys(columns.keys)), table

    def learner(self, algorithm: Algorithm, data: Dataset, labels: Array | None, centre: float = 0.0) -> _CloneFitter:
        link = algorithm.link
        if link.task.many_labels:
            raise conflict("estimator", "many labels (a 2-D y)", "use multi_class='ovr' to boost it for each label")
        return _CloneFitter(self._template, link, data)


def _predict_as_leaves(estimator: Any, link: Link, X: Any) -> tuple[Array, Array]:
    """A learner's predictions, as each leaf's summary (a value, or the classes' shares) and each row's leaf."""
    classes = link.classes
    if not link.task.has_classes:
        values = np.asarray(estimator.predict(X), np.float64).reshape(X.shape[0])
        if not np.isfinite(values).all():
            raise ValueError(f"the learner {type(estimator).__name__} predicted NaN or infinity")
        return values, np.arange(len(values))
    count = max(2, len(classes))
    if link.algorithm.discrete:
        return np.eye(count), class_numbers(np.asarray(estimator.predict(X)), classes, "the learner's prediction")
    shares = np.zeros((X.shape[0], count))
    shares[:, class_numbers(np.asarray(estimator.classes_), classes)] = estimator.predict_proba(X)
    return shares, np.arange(len(shares))


# Trees that the engine grows itself.

_CRITERIA = ("gini", "entropy", "log_loss", "squared_error")


def is_built_in(estimator: Any, task: Task) -> bool:
    """Whether the built-in tree can be this estimator exactly."""
    kind = DecisionTreeClassifier if task.has_classes else DecisionTreeRegressor
    if type(estimator) is not kind:
        return False
    given = tree_settings(estimator)
    if given.keys() - {*SKLEARN_TREE_PARAMETERS, "random_state", "class_weight"}:
        return False
    # Only plain values are checked: class weights may name labels that the check's one row lacks, and a generator must
    # not be drawn from.
    plain = {name: value for name, value in given.items() if isinstance(value, str | Number | None)}
    _check_tree_parameters(kind.__name__, **{"random_state": 0} | plain)
    return estimator.criterion in _CRITERIA and isinstance(estimator.min_samples_split, Integral)


@lru_cache(typed=True)
def _check_tree_parameters(kind: str, /, **settings: Any) -> None:
    """Raise what scikit-learn would, whose one public way to check parameters is to fit."""
    TREES[kind](**settings).fit(np.zeros((1, 1), np.float32), np.ones(1, int), check_input=False)
