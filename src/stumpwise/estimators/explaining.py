"""What a fitted estimator says about itself."""

import os
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from stumpwise.boosting.settings import Settings
from stumpwise.core.model import Model
from stumpwise.core.targets import class_numbers, read_targets, read_weights, with_class_weights
from stumpwise.inspection import charts
from stumpwise.inspection.contributions import contributions
from stumpwise.inspection.importance import Importance, importance
from stumpwise.inspection.margins import HardRows, hardest_rows, margins
from stumpwise.inspection.rules import Rules, rules
from stumpwise.inspection.samples import LabelledRows
from stumpwise.inspection.scorecard import Scorecard, scorecard
from stumpwise.inspection.trace import Trace, Traces, trace
from stumpwise.inspection.why import Why, why
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest


def _plots() -> ModuleType:
    from stumpwise.inspection import plots

    return plots


class Explaining:
    """Methods that read `model_`."""

    if TYPE_CHECKING:
        n_jobs: int | None

        @property
        def model_(self) -> Model: ...

        def _encode(self, X: Any) -> Any: ...

    def _targets(self, y: Any, n_rows: int) -> Array:
        link = self.model_.link
        y = read_targets(y, n_rows, link.task.stated)
        if y.shape[1:] != (wanted := (len(link.classes),) if link.task.many_labels else ()):
            raise ValueError(f"y has shape {y.shape}, but this model needs {(n_rows, *wanted)}")
        return y

    def _sample(self, X: Any, y: Any, name: str = "") -> LabelledRows:
        link, X = self.model_.link, self._encode(X)
        y = self._targets(y, X.shape[0])
        return LabelledRows(name, self.model_, X, class_numbers(y, link.classes) if link.task.one_class_each else y)

    def _as_fitted(self, X: Any, y: Any, sample_weight: Any) -> LabelledRows:
        """The rows with the weights that `fit` gives them."""
        model, X = self.model_, self._encode(X)
        y, class_weight = self._targets(y, X.shape[0]), Settings.of(model).class_weight
        if class_weight is None and not isinstance(model.learners, Forest):
            class_weight = getattr(getattr(self, "estimator", None), "class_weight", None)
        weights = with_class_weights(read_weights(sample_weight, len(y)), y, class_weight)
        if model.link.task.one_class_each:  # the model may not know the class of a row that weighs nothing
            labels, y = y, np.zeros(len(y), np.uint16)
            y[weights > 0] = class_numbers(labels[weights > 0], model.link.classes)
        return LabelledRows("training", model, X, y, None, weights)

    def _training(self, X: Any, y: Any, sample_weight: Any) -> LabelledRows:
        """The same, without the rows that weigh nothing."""
        sample = self._as_fitted(X, y, sample_weight)
        assert sample.weights is not None
        return sample if sample.weights.all() else sample.take(np.flatnonzero(sample.weights))

    def _test_sample(self, X_test: Any, y_test: Any) -> list[LabelledRows]:
        if (X_test is None) != (y_test is None):
            raise ValueError("X_test and y_test must be given together")
        return [] if X_test is None else [self._sample(X_test, y_test, name="test")]

    def rules(self, strongest: int | None = None) -> Rules:
        """The learners in words, and for stumps the scorecard; or only so many of the strongest learners."""
        return rules(self.model_, strongest)

    def scorecard(self) -> Scorecard:
        """A model of stumps as one step function for each column, whose points add up to the textbook's score."""
        return scorecard(self.model_)

    def trace(self, X: Any, y: Any, sample_weight: Any = None) -> Trace | Traces:
        """The rounds replayed on what `fit` was given: `error`, `alpha`, `z`, `bound`, `train_error` and `weights`.

        Under one-vs-rest or one-vs-one, a dict with a trace for each two-class problem.
        """
        return trace(self._as_fitted(X, y, sample_weight))

    def contributions(self, X: Any, to: str = "decision") -> Array:
        """Exact SHAP values, shaped (rows, columns + 1[, classes]), the last column being the base value.

        They add up to `decision_function`, or to a regressor's prediction. With `to="votes"` they add up to the plain
        sum of the learners' votes, which also serves for one-vs-one (by pair) and AdaBoost.R2 (the weighted mean).
        """
        return contributions(self.model_, self._encode(X), to, n_jobs=self.n_jobs)

    def why(self, X: Any, row: int = 0) -> Why:
        """Why the row at this position got its answer: what each column adds to an average row's score."""
        X = self._encode(X)
        if row not in range(-X.shape[0], X.shape[0]):
            raise ValueError(f"row must be a position among the {X.shape[0]:,} rows of X, not {row!r}")
        return why(self.model_, X[[row]])

    def importance(self) -> Importance:
        """The columns' `shares` of the training loss removed, their `ranking`, and those `selected`, in order."""
        return importance(self.model_)

    def margins(self, X: Any, y: Any) -> Array:
        """The right answer's lead in the vote, from -1 to 1. Below 0, the model is wrong."""
        sample = self._sample(X, y)
        return margins(self.model_, sample.raw_scores, sample.y)

    def hardest_rows(self, X: Any, y: Any, count: int = 10) -> HardRows:
        """The rows of lowest margin, or greatest error: where to look for wrong labels."""
        sample = self._sample(X, y)
        return hardest_rows(self.model_, sample.raw_scores, sample.y, count)

    def report(
        self,
        path: str | os.PathLike[str],
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_test: Any = None,
        y_test: Any = None,
        title: str = "AdaBoost model",
    ) -> None:
        """Write one HTML file with scores, plots, rules and hardest rows. X and y are what `fit` was given."""
        from stumpwise.inspection.report import write_report

        training = None if X is None and y is None else self._training(X, y, sample_weight)
        write_report(path, self.model_, training, *self._test_sample(X_test, y_test), title=title)

    def plot_rounds(self, X: Any, y: Any, rounds: Any = None, *, sample_weight: Any = None, ax: Any = None) -> Any:
        """For one or two columns: the regions after each of `rounds`, rows sized by weight, and mistakes ringed.

        Like every plot, it returns the figure. `ax` has one matplotlib axes for each panel.
        """
        return _plots().plot_rounds(self._training(X, y, sample_weight), rounds, ax)

    def plot_errors(
        self, X: Any, y: Any, X_test: Any = None, y_test: Any = None, *, sample_weight: Any = None, ax: Any = None
    ) -> Any:
        """The training and test error after each round, and the bounds where they hold."""
        samples = self._training(X, y, sample_weight), *self._test_sample(X_test, y_test)
        return _plots().draw([charts.errors_chart(*samples)], ax)

    def plot_margins(self, X: Any, y: Any, X_test: Any = None, y_test: Any = None, *, ax: Any = None) -> Any:
        """The share of rows at or below each margin."""
        tests = self._test_sample(X_test, y_test)
        return _plots().draw([charts.margins_chart(self._sample(X, y, name="training" * len(tests)), *tests)], ax)

    def plot_steps(self, columns: Any = None, *, ax: Any = None) -> Any:
        """The scorecard's step functions for these columns; by default, for the six with the widest range."""
        return _plots().plot_steps(self.model_, columns, ax)

    def plot_importance(self, most: int = 15, *, ax: Any = None) -> Any:
        """The columns that removed the most loss."""
        return _plots().draw([charts.importance_bars(self.model_, most)], ax)

    def plot_roc(self, X: Any, y: Any, *, ax: Any = None) -> Any:
        """The ROC curve of each class or label against the rest."""
        return _plots().draw([charts.roc_chart(self._sample(X, y))], ax)

    def plot_calibration(self, X: Any, y: Any, *, ax: Any = None) -> Any:
        """Predicted probabilities against how often they came true."""
        return _plots().draw([charts.calibration_chart(self._sample(X, y))], ax)
