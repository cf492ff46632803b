"""A fitted estimator's `plot_` methods. The package `stumpwise.inspection` decides what they show, and draws it."""

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from stumpwise.estimators.decorators import available_if, built_in_trees, has_classes, has_rounds, once_fitted
from stumpwise.estimators.inspection import InspectionMixin
from stumpwise.inspection import charts
from stumpwise.inspection.decision_regions import check_regions
from stumpwise.inspection.partial_dependence import check_has_curves
from stumpwise.inspection.scorecard import check_scorecard
from stumpwise.runtime.types import TableLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from stumpwise.inspection.plots import Panels


def _plots() -> ModuleType:
    """Matplotlib is an extra, so it is imported only when a plot is drawn."""
    from stumpwise.inspection import plots

    return plots


class PlotMixin(InspectionMixin):
    """Methods that draw `model_`."""

    @available_if(once_fitted(check_has_curves))
    def plot_terms(
        self, names: str | Sequence[str] | None = None, *, X: TableLike | None = None, ax: "Panels | None" = None
    ) -> "Figure":
        """Plot terms, with their rows and any band of two standard errors. Pairs are heat maps.

        Parameters
        ----------
        names : str or list of str, default=None
            Keys of `terms`, with a panel for each. By default, the nine strongest.
        X : table of shape (n_samples, n_features), default=None
            As for `terms`.
        ax : matplotlib Axes or array of them, default=None
            One for each panel; by default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from stumpwise import AdditiveRegressor
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> model = AdditiveRegressor(interactions=[("bmi", "bp")], random_state=0).fit(X, y)
        >>> model.plot_terms(["bmi", "bmi & bp"]).savefig("terms.png")
        """
        return _plots().plot_terms(self.model_, self._curves(X).terms, names, ax)

    @available_if(has_classes, has_rounds, once_fitted(check_regions))
    def plot_rounds(
        self,
        X: TableLike,
        y: ArrayLike,
        rounds: int | Sequence[int] | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        ax: "Panels | None" = None,
    ) -> "Figure":
        """Plot the decision regions after some rounds, with rows sized by weight and mistakes ringed.

        It needs a classifier with one label for each row, on one or two columns of numbers.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows that `fit` was given.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.
        rounds : int or list of int, default=None
            Counted from 1, with a panel for each. By default the first, the last and one between.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights that `fit` was given.
        ax : matplotlib Axes or array of them, default=None
            One for each panel; by default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.plot_rounds(X, y, [1, 3]).savefig("rounds.png")
        """
        return _plots().plot_rounds(self._training_rows(X, y, sample_weight), rounds, ax)

    @available_if(has_rounds)
    def plot_errors(
        self,
        X: TableLike,
        y: ArrayLike,
        X_test: TableLike | None = None,
        y_test: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        ax: "Panels | None" = None,
    ) -> "Figure":
        """Plot the training and test error after each round, and the bounds where they hold.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows that `fit` was given.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.
        X_test : table, default=None
            Rows that the model has not seen.
        y_test : array-like, default=None
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights that `fit` was given.
        ax : matplotlib Axes, default=None
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.plot_errors(X, y).savefig("errors.png")
        """
        samples = self._training_rows(X, y, sample_weight), *self._test_rows(X_test, y_test)
        return _plots().draw([charts.errors_chart(*samples)], ax)

    @available_if(has_classes)
    def plot_margins(
        self,
        X: TableLike,
        y: ArrayLike,
        X_test: TableLike | None = None,
        y_test: ArrayLike | None = None,
        *,
        ax: "Panels | None" = None,
    ) -> "Figure":
        """Plot the share of rows at or below each margin.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.
        X_test : table, default=None
            Rows that the model has not seen.
        y_test : array-like, default=None
            Their targets.
        ax : matplotlib Axes, default=None
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.plot_margins(X, y).savefig("margins.png")
        """
        tests = self._test_rows(X_test, y_test)
        sample = self._labelled_rows(X, y, name="training" if tests else "")  # one curve needs no legend
        return _plots().draw([charts.margins_chart(sample, *tests)], ax)

    @available_if(once_fitted(check_scorecard))
    def plot_steps(
        self, columns: str | int | Sequence[str | int] | None = None, *, ax: "Panels | None" = None
    ) -> "Figure":
        """Plot the scorecard's step functions.

        Parameters
        ----------
        columns : str, int or list of them, default=None
            Names or positions, with a panel for each. By default, the six with the widest range of points.
        ax : matplotlib Axes or array of them, default=None
            One for each panel; by default, those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.plot_steps().savefig("steps.png")
        """
        return _plots().plot_steps(self.model_, columns, ax)

    @available_if(built_in_trees("importance by loss removed"))
    def plot_importance(self, most: int = 15, *, ax: "Panels | None" = None) -> "Figure":
        """Plot the share of the training loss that each column removed.

        Parameters
        ----------
        most : int, default=15
            The most columns to show.
        ax : matplotlib Axes, default=None
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.plot_importance().savefig("importance.png")
        """
        return _plots().draw([charts.importance_bars(self.model_, most)], ax)

    @available_if(has_classes)
    def plot_roc(self, X: TableLike, y: ArrayLike, *, ax: "Panels | None" = None) -> "Figure":
        """Plot the ROC curve of each class or label against the rest. More than six are pooled.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.
        ax : matplotlib Axes, default=None
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.plot_roc(X, y).savefig("roc.png")
        """
        return _plots().draw([charts.roc_chart(self._labelled_rows(X, y))], ax)

    @available_if(has_classes)
    def plot_calibration(self, X: TableLike, y: ArrayLike, *, ax: "Panels | None" = None) -> "Figure":
        """Plot predicted probabilities against how often they came true.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.
        ax : matplotlib Axes, default=None
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.plot_calibration(X, y).savefig("calibration.png")
        """
        return _plots().draw([charts.calibration_chart(self._labelled_rows(X, y))], ax)
