"""What every estimator shares once it is fitted: predictions, scores and scikit-learn's fitted attributes.

An estimator's whole fitted state is one `Predictor`, which holds the `Model`. Attributes such as `estimator_weights_`
are properties that read it. So a model that was trained, loaded, converted or unpickled makes the same estimator.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import Tags

from stumpwise.backends.dask import is_lazy
from stumpwise.backends.dask.partitions import partitions, predict_lazily, score_lazily
from stumpwise.boosting.train import Progress
from stumpwise.data.matrix import Matrix, on_device
from stumpwise.data.schema import warn_of_mostly_missing
from stumpwise.data.table_adapters import is_frame, labels_in_order
from stumpwise.estimators.custom_learner import OwnLearner
from stumpwise.estimators.persistence import PersistenceMixin
from stumpwise.estimators.plots import PlotMixin
from stumpwise.estimators.sklearn_trees import FittedLearners
from stumpwise.inspection.formatting import source_columns
from stumpwise.models import tasks
from stumpwise.models.model import Model
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION, Task
from stumpwise.models.thresholds import with_threshold
from stumpwise.parameters import TREE_PARAMETERS, conflict
from stumpwise.runtime.types import Array, TableLike
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor


class BaseModel(PlotMixin, PersistenceMixin, MetaEstimatorMixin, BaseEstimator):
    """An estimator around a model, however that was trained. All that it learns is set at once, or not at all."""

    _task: ClassVar[Task]
    _predictor: Predictor
    n_jobs: int | None

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if value is not self})

    @property
    def model_(self) -> Model:
        """The fitted model as plain data."""
        if "_predictor" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        return self._predictor.model

    def _set_model(self, model: Model) -> Self:
        """Become fitted with this model. `fit` does this last, so an error or Ctrl-C keeps any earlier model."""
        learned = {
            "_predictor": Predictor(model),
            "n_features_in_": model.schema.n_columns,
            "stop_reason_": model.stop_reason,
        }
        if model.schema.names:
            learned["feature_names_in_"] = np.array(model.schema.names, object)
        if self._task.one_class_each:
            learned |= {"classes_": model.link.classes, "n_classes_": len(model.link.classes)}
        for stale in ("feature_names_in_", "_learners"):
            self.__dict__.pop(stale, None)
        self.__dict__.update(learned)
        return self

    def _encode(self, X: Any) -> Matrix:
        """The rows as the learners read them. X is whatever the user gave, and is checked here."""
        model = self.model_
        if on_device(X):
            raise ValueError(
                "X is on a GPU, where only predict, predict_proba, predict_log_proba and decision_function work, for "
                "built-in trees on columns of numbers. Copy it to the host"
            )
        if not isinstance(model.learners, Forest):
            # The user's own learner gets X as it is, so its columns can be checked but not put in order.
            schema, table = OwnLearner.read(X)
            if len(table.shape) > 1:
                positions = model.schema.positions(table.shape, schema.names, schema.keys)
                if not isinstance(positions, range):
                    raise ValueError("Feature names must be in the same order as they were in fit.")
            return table
        if model.schema.names and not is_frame(X):
            message = f"X does not have valid feature names, but {type(self).__name__} was fitted with feature names"
            warnings.warn(message, stacklevel=4)
        matrix = model.schema.encode(X)
        warn_of_mostly_missing(model.schema, matrix)
        return matrix

    def _raw_scores(self, X: TableLike) -> Array:
        model, schema = self.model_, self.model_.schema
        if on_device(X) and isinstance(model.learners, Forest) and schema.plain:
            from stumpwise.backends import cuda

            matrix = cuda.read_matrix(X)
            schema.positions(matrix.shape, None)  # raises if the number of columns is wrong
            return cuda.raw_scores(model, matrix)
        matrix = self._encode(X)
        return self._predictor.raw_scores(matrix, self.n_jobs)

    def _staged_raw_scores(self, X: TableLike) -> Iterator[Array]:
        matrix = self._encode(X)
        return self._predictor.staged(matrix)

    def _choices(self, X: TableLike) -> Array:
        """Predictions as class numbers, a 0/1 matrix of labels, or values."""
        if on_device(X):
            return self.model_.link.choices(self._raw_scores(X))
        matrix = self._encode(X)
        return self._predictor.choices(matrix, self.n_jobs)

    def _from_raw_scores(self, X: TableLike, transform: Callable[[Array], Array]) -> Array:
        """`transform` of the rows' raw scores, which is lazy for a Dask collection."""
        if is_lazy(X):
            return predict_lazily(self._model_for_dask(), X, transform)
        return transform(self._raw_scores(X))

    def _model_for_dask(self) -> Model:
        if not isinstance(self.model_.learners, Forest):
            raise conflict("a Dask collection", "a learner of your own", "map its `predict` over the partitions")
        return self.model_

    def predict(self, X: TableLike) -> Array:
        """Predict each row's class, labels or value.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given. For a Dask collection the result is lazy.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            Classes in the type that `fit` was given, 0 or 1 for each of many labels, or numbers.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.predict([[1.5], [4.0]]).tolist()
        ['a', 'b']
        """
        link = self.model_.link
        if is_lazy(X):
            return predict_lazily(self._model_for_dask(), X)
        return link.task.predictions(self._choices(X), link.classes)

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Score the predictions.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given. If it is a Dask collection, so are the others.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights in the score.

        Returns
        -------
        float
            Accuracy, or for regression R². With many labels, a row is right if all its labels are.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> AdaBoostClassifier(n_estimators=1).fit(X, y).score(X, y)
        0.7
        """
        if is_lazy(X):
            return score_lazily(self._model_for_dask(), partitions(X, y, sample_weight))
        return self._score(self._choices(X), y, sample_weight)

    def _score(self, choices: Array, y: ArrayLike, sample_weight: ArrayLike | None) -> float:
        classes, schema = self.model_.link.classes, self.model_.schema
        totals = tasks.score_totals(
            classes, choices, labels_in_order(y, schema.labels), sample_weight, schema.target_unit
        )
        return tasks.score_from_totals(classes, [totals])

    def staged_predict(self, X: TableLike) -> Iterator[Array]:
        """Predict after each round.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.

        Yields
        ------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            What `predict` would give with only the rounds so far.
        """
        yield from map(self.model_.link.predictions, self._staged_raw_scores(X))

    def staged_score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Iterator[float]:
        """Score the predictions after each round.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights in the score.

        Yields
        ------
        float
            Accuracy, or for regression R², with only the rounds so far.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> list(model.staged_score(X, y))
        [0.7, 0.7, 1.0]
        """
        for raw_scores in self._staged_raw_scores(X):
            yield self._score(self.model_.link.choices(raw_scores), y, sample_weight)

    @property
    def estimator_(self) -> BaseEstimator:
        """The unfitted learner that each round's is like."""
        parameters = self.model_.parameters
        if getattr(self, "estimator", None) is not None:
            return self.estimator
        regression = not self._task.has_classes
        shape = {name: parameters[name] for name in TREE_PARAMETERS if parameters.get(name) is not None}
        if "max_leaf_nodes" not in shape:
            shape.setdefault("max_depth", self._task.default_depth)
        if regression or shape.get("criterion") not in ("entropy", "log_loss"):
            shape.pop("criterion", None)  # any other is scikit-learn's default, or one that it lacks
        return DecisionTreeRegressor(**shape) if regression else DecisionTreeClassifier(**shape)

    @property
    def estimators_(self) -> FittedLearners:
        """Each round's learner, or a list of them where a round has one for each class."""
        if "_learners" not in self.__dict__:
            self._learners = FittedLearners(self.model_, self.estimator_)
        return self._learners

    def _mean_by_round(self, values: Array, padding: float) -> Array:
        """From a value for each learner to one for each of `n_estimators` rounds, as scikit-learn has them."""
        model = self.model_
        padded = np.full(max(model.n_rounds, model.parameters.get("n_estimators", 0)), padding)
        padded[: model.n_rounds] = np.bincount(model.rounds, values) / np.bincount(model.rounds)
        return padded

    @property
    def estimator_weights_(self) -> Array:
        """Each round's weight, padded with zeros. For two classes it is twice the textbook's alpha."""
        return self._mean_by_round(self.model_.weights, 0.0)

    @property
    def estimator_errors_(self) -> Array:
        """Each round's weighted error, padded with ones."""
        return self._mean_by_round(self.model_.errors, 1.0)

    @property
    def validation_loss_(self) -> Array:
        """Under early stopping, the loss on the held-out rows after each round that was run."""
        return self.model_.validation_loss

    @property
    def feature_importances_(self) -> Array:
        """The weighted mean of each learner's own importances, as in scikit-learn.

        Terms are no learners, so a model that has any, or that a search chose, gives the shares of `importance`.
        """
        model = self.model_
        if model.terms or model.method != "boosting":
            return self.importance().shares
        shares = model.weights / model.weights.sum()
        if not isinstance(model.learners, Forest):
            if not hasattr(model.learners[0].estimator, "feature_importances_"):
                raise AttributeError("Unable to compute feature importances: the learner has no feature_importances_")
            return shares @ np.array([learner.estimator.feature_importances_ for learner in model.learners])
        # Each split counts as its part of its tree's total gain, times the tree's share of the weights.
        nodes, starts = model.learners.nodes, model.learners.starts
        totals = np.add.reduceat(nodes["gain"], starts[:-1])
        corrections = (totals == 0) & (np.diff(starts) > 1)  # the trees of `mend`, whose splits removed no loss
        shares /= shares[~corrections].sum() or 1
        gains = nodes["gain"] * np.repeat(shares / np.where(totals > 0, totals, 1), np.diff(starts))
        return np.bincount(source_columns(model.schema)[nodes["column"]], gains, model.schema.n_columns)

    def __len__(self) -> int:
        return self.model_.n_rounds

    def __bool__(self) -> bool:
        return True  # or `if estimator:` would ask an unfitted one for its length

    def __getitem__(self, index: int | slice) -> BaseEstimator | list[BaseEstimator]:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[BaseEstimator | list[BaseEstimator]]:
        return iter(self.estimators_)

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class BaseClassifier(ClassifierMixin, BaseModel):
    """Adds scores and probabilities for classes."""

    _task = CLASSIFICATION
    score = BaseModel.score  # not the mixin's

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
            self._set_model(with_threshold(self.model_, params["threshold"]))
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
        return self._from_raw_scores(X, partial(self.model_.link.decision, total=self.model_.weights.sum()))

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
        return self._from_raw_scores(X, self.model_.link.probabilities)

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
        return self._from_raw_scores(X, self.model_.link.log_probabilities)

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


class BaseRegressor(RegressorMixin, BaseModel):
    """Makes a `BaseModel` a regressor."""

    _task = REGRESSION
    score = BaseModel.score  # not the mixin's


def progress_printer(unit: str) -> Progress:
    """For `verbose`: prints a line about once a second, and at the end."""
    started = last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= 1:
            last = time.monotonic()
            print(f"{unit} {done} of {total}, {last - started:.1f} s", file=sys.stderr)

    return report
