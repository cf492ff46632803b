"""The methods by which a fitted estimator explains itself.

Each checks and encodes the user's rows, and leaves the work to the package `stumpwise.inspection`.
"""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.algorithms.settings import Settings
from stumpwise.data.dataset import class_numbers, read_targets, read_weights, with_class_weights
from stumpwise.data.inference import learn_schema
from stumpwise.data.matrix import Matrix
from stumpwise.data.schema import Schema
from stumpwise.data.table_adapters import labels_in_order
from stumpwise.estimators.decorators import available_if, built_in_trees, has_classes, has_rounds, once_fitted
from stumpwise.inspection import terms
from stumpwise.inspection.contributions import Contributions, as_contributions, contributions
from stumpwise.inspection.formatting import custom_index, index_ids, read_ids
from stumpwise.inspection.importance import Importance, importance
from stumpwise.inspection.labelled_rows import LabelledRows
from stumpwise.inspection.margins import HardRows, hardest_rows, margins
from stumpwise.inspection.partial_dependence import Curves, check_has_curves
from stumpwise.inspection.rules import Rules, rules
from stumpwise.inspection.scorecard import Scorecard, check_scorecard, scorecard
from stumpwise.inspection.stability import Rows, Stability, stability
from stumpwise.inspection.trace import Trace, Traces, trace
from stumpwise.inspection.why import Why, why
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array, TableLike
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor

if TYPE_CHECKING:
    import polars as pl


class InspectionMixin:
    """Methods that read `model_`."""

    if TYPE_CHECKING:  # `BaseModel` provides these
        n_jobs: int | None

        @property
        def model_(self) -> Model: ...

        _predictor: Predictor

        def _encode(self, X: TableLike) -> Matrix: ...

    @available_if(once_fitted(check_has_curves))
    def terms(self, X: TableLike | None = None) -> dict[str, "pl.DataFrame"]:
        """Give each column's curve in the whole model, and the leading pairs, as tables.

        An additive model is the sum of these. Where a model has trees, a curve is the partial dependence: what a
        value adds on average over the other columns. A pair's table is what the two add beyond their curves. Scores
        are log odds, or in the units of a regressor's target.

        A table has a row for each `bin`: the values `above` one threshold and `up_to` the next, or a category. The
        last is for missing values or new categories.

        Then come its `score` and that score's `standard_error`, which is null where trees add to it; its `rows`; and
        whether it is `neutral`, which means 0 because training never saw it. A pair has an `other_bin` too, and with
        over two classes there is a row for each `class`. A scorecard has `points`, `rows`, `bad_rate`, the weight
        of evidence `woe`, and `iv`, which adds up to the column's information value.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), default=None
            For a model with trees, the rows to average over. By default the training rows, as far as the model's own
            counts tell of them.

        Returns
        -------
        dict of polars.DataFrame
            By the column's name, or as "age & income" for a pair. The strongest is first.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from stumpwise import AdditiveRegressor
        >>> model = AdditiveRegressor(random_state=0).fit(*load_diabetes(return_X_y=True, as_frame=True, scaled=False))
        >>> model.terms()["sex"].select("bin", "rows", "neutral").rows()
        [('≤ 1.5', 235, False), ('> 1.5', 207, False), ('missing', 0, True)]
        """
        return terms.term_frames(self.model_, self._curves(X))

    def rules(self, strongest: int | None = None, *, trees: bool = False) -> Rules:
        """Put the model into words: its learners, or for a searched, blended or additive model, its `terms`.

        Parameters
        ----------
        strongest : int, default=None
            Give only this many of the strongest, the strongest first. By default all, in order.
        trees : bool, default=False
            Give the trees of a searched or blended model, in place of its terms.

        Returns
        -------
        Rules
            A sequence of rules that prints as a table. All the rules of a model of stumps come with its scorecard.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.rules(strongest=1)[0].round
        3
        """
        return rules(self.model_, strongest, trees=trees)

    @available_if(once_fitted(check_scorecard))
    def scorecard(self) -> Scorecard:
        """Fold a model of stumps into one step function for each column, or give a `ScorecardClassifier`'s card.

        Returns
        -------
        Scorecard
            A table of points. For stumps they add up to the textbook's score.

        Raises
        ------
        ValueError
            If the model is neither a sum of the built-in stumps nor a card.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.scorecard().columns[0].thresholds
        array([2.5, 5.5, 8.5])
        """
        return scorecard(self.model_)

    @available_if(has_rounds)
    def trace(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Trace | Traces:
        """Replay the rounds, to show each one's error, vote, bounds and row weights.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows that `fit` was given.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights that `fit` was given.

        Returns
        -------
        Trace or Traces
            Under one-vs-rest or one-vs-one, a dict with a trace for each two-class problem.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.trace(X, y).alpha.round(2)
        array([0.42, 0.65, 0.75])
        """
        return trace(self._weighted_rows(X, y, sample_weight))

    @available_if(built_in_trees("exact contributions"))
    def contributions(self, X: TableLike, to: str = "decision") -> Contributions:
        """Compute exact SHAP values: what each column adds to each row's score.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.
        to : {'decision', 'log_odds', 'votes'}, default='decision'
            What they add up to: `decision_function` or a regressor's prediction; the log odds of `predict_proba`,
            which for many classes are the logits of its softmax; or the plain sum of the learners' votes. Only
            'votes' serves for one-vs-one (by pair) and AdaBoost.R2 (the trees' weighted mean).

        Returns
        -------
        Contributions
            An array of shape (n_samples, n_features + 1) or (n_samples, n_features + 1, n_classes). The last column
            is the base value.

        References
        ----------
        .. [1] S. Lundberg et al., "From local explanations to global understanding with explainable AI for trees",
               2020.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> import numpy as np
        >>> np.allclose(model.contributions(X).sum(axis=1), model.decision_function(X))
        True
        """
        return as_contributions(
            contributions(self.model_, self._encode(X), to, n_jobs=self.n_jobs), self.model_, custom_index(X)
        )

    @available_if(built_in_trees("exact contributions"))
    def why(self, X: TableLike, row: int = 0) -> Why:
        """Explain one row's prediction.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.
        row : int, default=0
            The position of the row in X.

        Returns
        -------
        Why
            The prediction, and what each column adds to an average row's score. It prints as a table.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.why(X, row=4).answer
        'b'
        """
        matrix = self._encode(X)
        n_rows = matrix.shape[0]
        if row not in range(-n_rows, n_rows):
            raise ValueError(f"row must be a position among the {n_rows:,} rows of X, not {row!r}")
        return why(self.model_, matrix[[row]])

    @available_if(built_in_trees("importance by loss removed"))
    def importance(self) -> Importance:
        """Rank the columns by the training loss that their splits removed.

        Unlike `feature_importances_`, it gives little say to late rounds, which often split on noise.

        Returns
        -------
        Importance
            The columns' `shares`, their `ranking`, and those `selected`, in order. It prints as a table.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.importance().shares
        array([1.])
        """
        return importance(self.model_)

    @available_if(has_classes)
    def margins(self, X: TableLike, y: ArrayLike) -> Array:
        """Compute the right class's lead over the best wrong one, as a share of the greatest possible lead.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            From -1 to 1. Below 0, the model is wrong.

        References
        ----------
        .. [1] R. Schapire, Y. Freund, P. Bartlett and W. S. Lee, "Boosting the margin", 1998.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.margins(X, y)[[0, 3, 6]].round(2)
        array([0.18, 0.29, 0.54])
        """
        sample = self._labelled_rows(X, y)
        return margins(self.model_, sample.raw_scores, sample.y)

    def hardest_rows(self, X: TableLike, y: ArrayLike, count: int = 10, *, ids: TableLike | None = None) -> HardRows:
        """Find the rows of lowest margin, or for regression of greatest error, where wrong labels gather.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns that `fit` was given.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their targets.
        count : int, default=10
            The most rows to give.
        ids : array-like of shape (n_samples,) or data frame, default=None
            What identifies each row of X, to show beside it. By default, the index of a pandas frame.

        Returns
        -------
        HardRows
            Their positions, ids, targets and predictions, the hardest first. It prints as a table.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.hardest_rows([[0], [1], [4]], ["a", "b", "b"], count=1).rows
        array([1])
        """
        sample = self._labelled_rows(X, y)
        names = sample.ids if ids is None else read_ids(ids, len(sample.y))
        return hardest_rows(self.model_, sample.raw_scores, sample.y, count, names)

    def stability(self, X_old: TableLike, X_new: TableLike) -> Stability:
        """Measure how far the score and each column have moved between two sets of rows. It needs no labels.

        The measure is the population stability index (PSI), over the old rows' tenths or a card's own bins.

        Parameters
        ----------
        X_old : table of shape (n_old, n_features)
            The rows to compare with, such as those that `fit` was given.
        X_new : table of shape (n_new, n_features)
            Later rows with the same columns.

        Returns
        -------
        Stability
            A `psi` for the score and for each column, with the columns that moved the score most first. It prints as
            a table.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x, x % 7] for x in range(100)], ["a"] * 50 + ["b"] * 50
        >>> found = AdaBoostClassifier().fit(X, y).stability(X, [[12 * x, z] for x, z in X])
        >>> [(column.name, column.change) for column in found.columns]
        [('x0', 'large'), ('x1', 'small')]
        """
        matrices, schema = [self._encode(X_old), self._encode(X_new)], self.model_.schema
        scores = [self._predictor.raw_scores(matrix, self.n_jobs) for matrix in matrices]
        if not isinstance(self.model_.learners, Forest):  # whose rows are not encoded, and may not even be a table
            old, new = matrices
            schema, matrices[0] = learn_schema(old.X) if len(old.shape) == 2 else (Schema(0), None)
            matrices[1] = schema.encode(new.X) if schema.n_columns else None
        return stability(self.model_, schema, *map(Rows, matrices, scores))

    def report(
        self,
        path: str | os.PathLike[str],
        X: TableLike | None = None,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_test: TableLike | None = None,
        y_test: ArrayLike | None = None,
        sample_weight_test: ArrayLike | None = None,
        title: str | None = None,
        show_rows: bool = False,
    ) -> None:
        """Write one HTML file with scores, plots and rules; or for a scorecard, a validation pack.

        The file loads nothing, so it works offline. It is made to be sent on, so it leaves out single rows.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        X : table of shape (n_samples, n_features), default=None
            The rows that `fit` was given. Without any rows, the report shows the model alone.
        y : array-like of shape (n_samples,) or (n_samples, n_labels), default=None
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights that `fit` was given.
        X_test : table, default=None
            Rows that the model has not seen.
        y_test : array-like, default=None
            Their targets.
        sample_weight_test : array-like, default=None
            Their weights, which only a scorecard's report uses.
        title : str, default=None
            The page's heading; by default, the kind of model.
        show_rows : bool, default=False
            Add what quotes single rows: the hardest rows, the slider through the rounds, a regressor's dot for each
            row, and the names of categories that under three rows have.

        Examples
        --------
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
        >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
        >>> model.report("report.html", X, y, title="Ten points")
        """
        from stumpwise.inspection.report import write_report

        if (X is None) != (y is None):
            raise ValueError("X and y must be given together")
        training = None if X is None or y is None else self._training_rows(X, y, sample_weight)
        tests = [
            replace(test, weights=read_weights(sample_weight_test, len(test.y)))
            for test in self._test_rows(X_test, y_test)
        ]
        write_report(path, self.model_, training, *tests, title=title, show_rows=show_rows)

    # The user's rows, in the forms that `stumpwise.inspection` takes. The plots use these too.

    def _targets(self, y: ArrayLike, n_rows: int) -> Array:
        link, schema = self.model_.link, self.model_.schema
        targets = read_targets(labels_in_order(y, schema.labels), n_rows, link.task.has_classes, schema.target_unit)
        wanted = (n_rows, len(link.classes)) if link.task.many_labels else (n_rows,)
        if targets.shape != wanted:
            raise ValueError(f"y has shape {targets.shape}, but this model needs {wanted}")
        return targets

    def _labelled_rows(self, X: TableLike, y: ArrayLike, name: str = "") -> LabelledRows:
        """Any rows with their targets, unweighted. `name` is for a legend."""
        link, matrix = self.model_.link, self._encode(X)
        targets = self._targets(y, matrix.shape[0])
        if link.task.one_class_each:
            targets = class_numbers(targets, link.classes)
        return LabelledRows(name, self.model_, matrix, targets, ids=index_ids(custom_index(X)))

    def _weighted_rows(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None) -> LabelledRows:
        """The rows with the weights that `fit` gives them."""
        model, matrix = self.model_, self._encode(X)
        targets, class_weight = self._targets(y, matrix.shape[0]), Settings.of(model).class_weight
        if class_weight is None and not isinstance(model.learners, Forest):
            class_weight = getattr(getattr(self, "estimator", None), "class_weight", None)
        weights = with_class_weights(read_weights(sample_weight, len(targets)), targets, class_weight)
        if model.link.task.one_class_each:  # the model may not know the class of a row that weighs nothing
            labels, targets = targets, np.zeros(len(targets), np.uint16)
            targets[weights > 0] = class_numbers(labels[weights > 0], model.link.classes)
        return LabelledRows("training", model, matrix, targets, None, weights, ids=index_ids(custom_index(X)))

    def _training_rows(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None) -> LabelledRows:
        """The rows that `fit` trains on, which are those that have any weight."""
        sample = self._weighted_rows(X, y, sample_weight)
        assert sample.weights is not None
        return sample if sample.weights.all() else sample.take(np.flatnonzero(sample.weights))

    def _test_rows(self, X_test: TableLike | None, y_test: ArrayLike | None) -> list[LabelledRows]:
        """The test rows as a list of one, or an empty list if there are none."""
        if X_test is None and y_test is None:
            return []
        if X_test is None or y_test is None:
            raise ValueError("X_test and y_test must be given together")
        return [self._labelled_rows(X_test, y_test, name="test")]

    def _curves(self, X: TableLike | None) -> Curves:
        return terms.terms_of_model(self.model_, None if X is None else self._encode(X))
