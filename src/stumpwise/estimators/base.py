"""What the classifier and the regressor share."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from stumpwise import __version__
from stumpwise.backends.dask import is_lazy
from stumpwise.backends.dask.driver import partitions, train_on_cluster
from stumpwise.backends.dask.lazy import answer_lazily
from stumpwise.boosting.settings import TREE_PARAMETERS, Settings, conflict
from stumpwise.boosting.training import Progress, prepare, train
from stumpwise.core.matrix import on_device
from stumpwise.core.model import Model
from stumpwise.core.parameters import plain_parameters
from stumpwise.estimators.explaining import Explaining
from stumpwise.estimators.own_learner import OwnLearner, tree_settings
from stumpwise.estimators.sklearn_trees import FittedLearners
from stumpwise.export.dispatch import export_model
from stumpwise.export.model_file import save_model
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor


def reporter(unit: str) -> Progress:
    started = last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= 1:
            last = time.monotonic()
            print(f"{unit} {done} of {total}, {last - started:.1f} s", file=sys.stderr)

    return report


class Fitted(Explaining, MetaEstimatorMixin, BaseEstimator):
    """An estimator around a model, however that was trained. All that it learns is set at once, or not at all."""

    _task: ClassVar[str]
    _predictor: Predictor
    n_jobs: int | None

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if value is not self})

    @property
    def model_(self) -> Model:
        """The fitted model as plain data."""
        if "_predictor" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        return self._predictor.model

    def _adopt(self, model: Model) -> Self:
        learned = {
            "_predictor": Predictor(model),
            "n_features_in_": model.schema.n_columns,
            "stop_reason_": model.stop_reason,
        }
        if model.schema.names:
            learned["feature_names_in_"] = np.array(model.schema.names, object)
        if self._task == "classification":
            learned |= {"classes_": model.link.classes, "n_classes_": len(model.link.classes)}
        for stale in ("feature_names_in_", "_members"):
            self.__dict__.pop(stale, None)
        self.__dict__.update(learned)
        return self

    def _encode(self, X: Any) -> Any:
        model = self.model_
        if on_device(X):
            raise ValueError(
                "X is on a GPU, where only predict, predict_proba, predict_log_proba and decision_function work, for "
                "built-in trees on columns of numbers. Copy it to the host"
            )
        if not isinstance(model.learners, Forest):
            schema, table = OwnLearner.read(X)
            if len(table.shape) > 1:
                positions = model.schema.positions(table.shape, schema.names)
                if not isinstance(positions, range):
                    raise ValueError("Feature names must be in the same order as they were in fit.")
            return table
        if model.schema.names and not hasattr(X, "columns"):
            message = f"X does not have valid feature names, but {type(self).__name__} was fitted with feature names"
            warnings.warn(message, stacklevel=5)
        return model.schema.encode(X)

    def _raw_scores(self, X: Any) -> Array:
        model, schema = self.model_, self.model_.schema
        if on_device(X) and isinstance(model.learners, Forest) and schema.plain:
            from stumpwise.backends import cuda

            X = cuda.read_matrix(X)
            schema.positions(X.shape, None)
            return cuda.raw_scores(model, X)
        X = self._encode(X)
        return self._predictor.raw_scores(X, self.n_jobs)

    def _staged_raw_scores(self, X: Any) -> Iterator[Array]:
        X = self._encode(X)
        return self._predictor.staged(X)

    def _answer(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        if not is_lazy(X):
            return finish(self._raw_scores(X))
        if not isinstance(self.model_.learners, Forest):
            raise conflict("a Dask collection", "a learner of your own", "map its `predict` over the partitions")
        return answer_lazily(self.model_, finish, X)

    def predict(self, X: Any) -> Array:
        """The label, the 0/1 labels or the value of each row. For a Dask collection, a lazy array of them."""
        return self._answer(X, self.model_.link.answers)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        yield from map(self.model_.link.answers, self._staged_raw_scores(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """`score` after each round."""
        from sklearn.metrics import accuracy_score, r2_score

        measure = r2_score if self._task == "regression" else accuracy_score
        for predicted in self.staged_predict(X):
            yield measure(y, predicted, sample_weight=sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `stumpwise.load` and the command line read."""
        save_model(self.model_, path)

    def export(self, path: str | os.PathLike[str], *, table: str | None = None, keep: str | Sequence[str] = ()) -> None:
        """Write the model as ONNX, C or SQL, by the suffix of `path`: ".onnx", ".c" or ".sql".

        A SQL query reads `table`, by default "data", and returns its columns `keep` beside the predictions.
        """
        export_model(self.model_, path, table=table, keep=keep)

    @property
    def estimator_(self) -> Any:
        """The unfitted learner that each round's is like."""
        parameters = self.model_.parameters
        if getattr(self, "estimator", None) is not None:
            return self.estimator
        regression = self._task == "regression"
        shape = {name: parameters[name] for name in TREE_PARAMETERS if parameters.get(name) is not None}
        if "max_leaf_nodes" not in shape:
            shape.setdefault("max_depth", 3 if regression else 1)
        if regression or shape.get("criterion") not in ("entropy", "log_loss"):
            shape.pop("criterion", None)
        return (DecisionTreeRegressor if regression else DecisionTreeClassifier)(**shape)

    @property
    def estimators_(self) -> FittedLearners:
        """Each round's learner."""
        if "_members" not in self.__dict__:
            self._learners = FittedLearners(self.model_, self.estimator_)
        return self._learners

    def _by_round(self, values: Array, padding: float) -> Array:
        model = self.model_
        padded = np.full(max(model.n_rounds, model.parameters.get("n_estimators", 0)), padding)
        padded[: model.n_rounds] = np.bincount(model.rounds, values) / np.bincount(model.rounds)
        return padded

    @property
    def estimator_weights_(self) -> Array:
        """Each round's weight, padded with zeros. For two classes it is twice the textbook's alpha."""
        return self._by_round(self.model_.weights, 0.0)

    @property
    def estimator_errors_(self) -> Array:
        """Each round's weighted error, padded with ones."""
        return self._by_round(self.model_.errors, 1.0)

    @property
    def validation_loss_(self) -> Array:
        """Under early stopping, the held-out log loss or mean squared error after each round that was run."""
        return self.model_.validation_loss

    @property
    def feature_importances_(self) -> Array:
        """scikit-learn's: the weighted mean of each learner's own importances."""
        model = self.model_
        shares = model.weights / model.weights.sum()
        if not isinstance(model.learners, Forest):
            if not hasattr(model.learners[0].estimator, "feature_importances_"):
                raise AttributeError("Unable to compute feature importances: the learner has no feature_importances_")
            return shares @ np.array([learner.estimator.feature_importances_ for learner in model.learners])
        nodes, starts = model.learners.nodes, model.learners.starts
        totals = np.add.reduceat(nodes["gain"], starts[:-1])
        gains = nodes["gain"] * np.repeat(shares / np.where(totals > 0, totals, 1), np.diff(starts))
        source = np.array([*range(model.schema.n_columns), *(j for j, _ in model.schema.word_features)])
        return np.bincount(source[nodes["column"]], gains, model.schema.n_columns)

    def __len__(self) -> int:
        return self.model_.n_rounds

    def __bool__(self) -> bool:
        return True  # or `if estimator:` would ask an unfitted one for its length

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name != "_members"}
        if "_predictor" in state:
            state["_pickled"] = (self._pickle_stamp(self.model_), state.pop("_predictor").model)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_pickled" in state:
            stamp, model = state.pop("_pickled")
            if stamp != (here := self._pickle_stamp(model)):
                raise ValueError(
                    f"this pickle was made with {stamp}, and might predict differently with {here}. "
                    "Load it with the old version; models on the built-in trees move between versions with `save`"
                )
            state["_predictor"] = Predictor(model)
        self.__dict__.update(state)

    @staticmethod
    def _pickle_stamp(model: Model) -> str:
        ours = f"stumpwise {__version__}"
        return ours if isinstance(model.learners, Forest) else f"{ours} and scikit-learn {sklearn.__version__}"


class Booster(Fitted):
    """Trains with the parameters as given."""

    estimator: Any

    def _settings(self, parameters: dict[str, Any]) -> tuple[Settings, OwnLearner | None]:
        parameters = dict(parameters)
        estimator = parameters.pop("estimator")
        settings = Settings(task=self._task, **parameters)
        if estimator is None:
            return settings, None
        for name in TREE_PARAMETERS:
            if parameters[name] is not None:
                raise conflict(name, "estimator", "it describes the built-in tree, so set it on the estimator instead")
        if (class_weight := getattr(estimator, "class_weight", None)) is not None:
            if settings.class_weight is not None:
                raise conflict("class_weight", "an estimator that has a class_weight", "set only one")
            settings = replace(settings, class_weight="balanced" if isinstance(class_weight, str) else class_weight)
        if (shape := tree_settings(estimator, self._task)) is None:
            return settings, OwnLearner(estimator, settings)
        if shape["criterion"] == type(estimator)().criterion:
            del shape["criterion"]  # each algorithm has its own default
        return replace(settings, **shape), None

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
        """Train on X: an array, a list of rows, a pandas, polars or Arrow table, a sparse matrix or a Dask collection.

        Given `X_val` and `y_val`, training stops early on those rows and keeps the best round.
        """
        parameters = self.get_params(deep=False)
        settings, own = self._settings(parameters)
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
        if not is_lazy(X):
            problem = prepare(settings, X, y, sample_weight, validation=validation, previous=previous, own=own)
            model = train(settings, problem, previous=previous, own=own, progress=progress)
        elif own:
            raise conflict("estimator", "a Dask collection", "a learner of your own needs all the rows in one place")
        else:
            parts, held = partitions(X, y, sample_weight), partitions(*validation) if validation else ()
            model = train_on_cluster(settings, parts, validation=held, previous=previous, progress=progress)
        if self.estimator is not None:
            parameters["estimator"] = None if own else self.estimator.get_params()
        return self._adopt(
            replace(model, parameters=plain_parameters(parameters), notes=previous.notes if previous else {})
        )
