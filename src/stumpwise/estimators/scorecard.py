"""ScorecardClassifier. `additive.fit_card` has the method, and `additive.card` adds up the points."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from stumpwise.additive.card import Card, with_cutoff
from stumpwise.additive.given_bins import special_by_column
from stumpwise.additive.settings import CardSettings, two_classes
from stumpwise.boosting.problem import Problem
from stumpwise.data.dataset import Dataset, weights_in_safe_range
from stumpwise.data.matrix import Matrix, feature_values
from stumpwise.estimators.additive import BaseAdditive
from stumpwise.estimators.base import BaseClassifier
from stumpwise.export.dispatch import export_model
from stumpwise.io.model_files import save_model_or_card
from stumpwise.models.metrics import auc
from stumpwise.models.terms import Axis
from stumpwise.runtime.types import Array, TableLike
from stumpwise.training.fit import fit_model

_TESTED_ROWS = 20_000  # on which the constraints are compared with the labels
_CLEARLY = 3.0  # standard errors


class ScorecardClassifier(BaseAdditive, BaseClassifier):
    """A points scorecard for two classes: a few bins for each column, and whole points for each bin.

    A row's total is the starting points plus one bin's from each column, and more points are safer. The bins have
    round thresholds, and are chosen to come closest to an `AdditiveClassifier`. Missing values earn their own points
    in a column where training had 20 or more. Otherwise they get the column's lowest, which are 0, so that an applicant
    gains nothing by leaving such a field empty. A new category gets the lowest too, except that among ordered
    categories it counts as missing. The card is saved as CSV, can be edited in a spreadsheet, and is read back by
    `stumpwise.load`.

    Parameters
    ----------
    bad : label, default=None
        The class that loses points, such as those who default. If it is not given, it is inferred
        with a warning: it is the class whose risk follows `monotonic_cst`, or else the rarer.
        So it is too where `cross_val_predict`, stacking or voting has renamed the labels 0 and 1.
    monotonic_cst : list or dict of {-1, 0, 1}, default=None
        1 where the risk of `bad` may only rise with a column, and -1 where it may only fall:
        one for each column, or a dict by name or position. Any other column keeps to its
        trend too, if that is plain.
    special_codes : dict or list, default=None
        Numbers that measure nothing, as in ``{"months_since_late": [-7, -9]}``. Each gets its own
        line, outside the column's order; those in an inner list share one. A plain list is for
        every column of numbers. A code of under 20 rows gets the column's lowest points.
    bins : dict, default=None
        Your own bins for some columns, which are then always on the card. For numbers and times
        they are edges, as in ``{"age": [25, 35]}``. A value on an edge is in the bin below it,
        unless the edge is written ``"< 25"``. For categories they are groups, as in
        ``{"home": [["own", "mortgage"], "rent"]}``, and those left out share one more.
    cutoff : int, default=None
        The least total at which `predict` and the exports give the good class. By default they
        give the likelier one. `set_params` changes it without a new fit.
    max_lines : int, default=50
        The most bins on the card, with each column's bin for missing values. Those that
        `special_codes` and `bins` ask for come on top.
    max_bins : int, default=8
        The most ordinary bins in one column.
    min_bin_size : float, default=0.01
        The least share of the training rows' weight in such a bin. It is
        raised to the share of 20 rows, or of a quarter of the rows if that is less.
    base_score : int, default=600
        The total at which the odds are `odds`.
    odds : float, default=50
        Good rows to each bad one, at `base_score`.
    points_to_double : int, default=20
        The points that double the odds.
    categorical_features : list of names or positions, or mask, default=None
        Columns of numbers that are categories too. Free text, and columns of over 300
        categories, get no points.
    random_state : int or RandomState, default=None
        Seeds the division of the rows into folds.
    n_jobs : int, default=None
        Threads; by default, one for each core, up to five. The card does not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, in order. `predict_proba` and `decision_function` follow them, whichever is bad.
    n_classes_ : int
        Always 2.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if they had any.

    See Also
    --------
    AdditiveClassifier : Smooth curves, pairs and many classes.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from stumpwise import ScorecardClassifier
    >>> data = load_breast_cancer(as_frame=True)
    >>> X, y = data.data, data.target_names[data.target]
    >>> card = ScorecardClassifier(bad="malignant", max_lines=20, random_state=0).fit(X[::2], y[::2])
    >>> card.score(X[1::2], y[1::2]) > 0.9
    True
    >>> card.scorecard().table()[0]
    ['column', 'value', 'points', 'rows', 'bad rate']
    """

    def __init__(
        self,
        *,
        bad: Any = None,
        monotonic_cst: Any = None,
        special_codes: Any = None,
        bins: Any = None,
        cutoff: int | None = None,
        max_lines: int = 50,
        max_bins: int = 8,
        min_bin_size: float = 0.01,
        base_score: int = 600,
        odds: float = 50,
        points_to_double: int = 20,
        categorical_features: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the columns, their bins and the points.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a list of rows, a pandas, polars or Arrow table, or a sparse matrix.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts, as when only a sample of the good rows was kept.

        Returns
        -------
        object
            The estimator itself.
        """
        settings = CardSettings(**self.get_params())
        problem = self._prepare(settings, X, y, sample_weight)
        settings = replace(settings, bad=_bad_class(settings, problem, y))
        return self._set_model(fit_model(settings, problem).model)

    def refit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the card's columns and bins, and learn its points and counts anew, as after editing its file.

        The points are those of a logistic regression on the bins, with a light ridge penalty. As in `fit`, a column
        keeps to `monotonic_cst`, or to its trend if that is plain.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the card's columns.
        y : array-like of shape (n_samples,)
            Their labels, of the card's two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts.

        Returns
        -------
        object
            The estimator itself.

        Examples
        --------
        >>> from stumpwise import ScorecardClassifier
        >>> X, y = [[debt] for debt in range(100)], ["paid"] * 70 + ["defaulted"] * 30
        >>> card = ScorecardClassifier(bad="defaulted", bins={0: [69]}, random_state=0).fit(X, y)
        >>> card.refit(X[::2], y[::2]).terms()["x0"].select("bin", "rows").rows()
        [('<= 69', 35), ('> 69', 15), ('missing', 0)]
        """
        from stumpwise.additive.fit_card import refit_card  # it imports scipy.optimize, which is slow

        rows = self._training_rows(X, y, sample_weight)
        assert rows.weights is not None
        data = Dataset(rows.X, rows.y, weights_in_safe_range(rows.weights))
        return self._set_model(refit_card(CardSettings(**self.get_params()), self.model_, data))

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A new `cutoff` takes effect at once, and the others at the next fit.

        Parameters
        ----------
        **params : dict
            Values by the parameters' names.

        Returns
        -------
        self
            The estimator.
        """
        if "cutoff" in params and self.__sklearn_is_fitted__():
            self._set_model(with_cutoff(self.model_, CardSettings(cutoff=params["cutoff"]).cutoff))
        return super().set_params(**params)

    def _encode(self, X: Any) -> Matrix:
        """A card's file lists only the columns that have points, so a table's other columns are passed over."""
        names, frame = self.model_.schema.names, nw.from_native(X, pass_through=True)
        named = False
        if isinstance(frame, nw.DataFrame | nw.LazyFrame):
            given = frame.collect_schema().names()
            if names and set(names) < set(given):
                X = frame.select(nw.col(*names)).to_native()
            named = all(isinstance(name, str) for name in given)
        if not named and self.model_.card and self.model_.card.by_name:
            raise ValueError("a card that is read from a file finds its columns by name, so X must be a data frame")
        return super()._encode(X)

    def points(self, X: TableLike) -> Array:
        """Add up each row's points.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the card's columns.

        Returns
        -------
        ndarray of shape (n_samples,)
            Whole numbers. More are safer.

        Examples
        --------
        >>> from stumpwise import ScorecardClassifier
        >>> X, y = [[debt] for debt in range(100)], ["paid"] * 70 + ["defaulted"] * 30
        >>> card = ScorecardClassifier(bad="defaulted", random_state=0).fit(X, y)
        >>> low_debt, high_debt = card.points([[10], [90]]).tolist()
        >>> low_debt > high_debt
        True
        """
        card = Card.of(self.model_)
        return card.totals(card.points(self._encode(X)))

    def reasons(self, X: TableLike, count: int = 4) -> Array:
        """Give reason codes: the columns in which each row's points fall furthest below the average.

        The average is that of the training rows, as in the second method of comment 9(b)(2)-5 to Regulation B. A
        column is never a reason if no ordinary value, that is neither missing nor a special code, earns more. A row
        that is below the cut-off, yet below no average, gets the one column in which it is least above.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the card's columns.
        count : int, default=4
            The most reasons for a row.

        Returns
        -------
        ndarray of shape (n_samples, count)
            Names of columns, the costliest first, and on a tie in the card's order. None follows the last.

        Examples
        --------
        >>> from stumpwise import ScorecardClassifier
        >>> X, y = [[debt] for debt in range(100)], ["paid"] * 70 + ["defaulted"] * 30
        >>> card = ScorecardClassifier(bad="defaulted", random_state=0).fit(X, y)
        >>> card.reasons([[10], [90]], count=2).tolist()
        [[None, None], ['x0', None]]
        """
        card = Card.of(self.model_)
        return card.reasons(card.points(self._encode(X)), count)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the card as CSV, to be read and edited, or as JSON. `stumpwise.load` and the commands read both.

        Parameters
        ----------
        path : str or path-like
            The file to write. A name that ends in ".csv" gives CSV.

        Examples
        --------
        >>> import stumpwise
        >>> X, y = [[debt] for debt in range(100)], ["paid"] * 70 + ["defaulted"] * 30
        >>> stumpwise.ScorecardClassifier(bad="defaulted", random_state=0).fit(X, y).save("card.csv")
        >>> stumpwise.load("card.csv").predict([[90]]).tolist()
        ['defaulted']
        """
        save_model_or_card(self.model_, path)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        table: str | None = None,
        keep: str | Sequence[str] = (),
        dialect: str | None = None,
        reasons: int | None = None,
        points: bool = False,
    ) -> None:
        """Write the card as ONNX, C or SQL, to run without stumpwise. A query returns the total `points` too.

        Parameters
        ----------
        path : str or path-like
            The file to write. Its suffix chooses the target: ".onnx", ".c" or ".sql".
        table : str, default=None
            The table that a SQL query reads; by default "data".
        keep : str or sequence of str, default=()
            Columns of that table for the query to return first.
        dialect : {"sqlite", "duckdb", "postgresql", "mysql"}, default=None
            The database that runs the query. By default it runs in both SQLite and DuckDB.
        reasons : int, default=None
            So many columns for the query to return last: `reason_1` and so on.
        points : bool, default=False
            Whether ONNX or C predicts the total points, as a regressor would, in place of the class.

        Examples
        --------
        >>> from stumpwise import ScorecardClassifier
        >>> X, y = [[debt] for debt in range(100)], ["paid"] * 70 + ["defaulted"] * 30
        >>> card = ScorecardClassifier(bad="defaulted", random_state=0).fit(X, y)
        >>> card.export("card.sql", table="applicants", reasons=2)
        """
        export_model(self.model_, path, table=table, keep=keep, dialect=dialect, reasons=reasons, points=points)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.classifier_tags.multi_class = False
        return tags


def _bad_class(settings: CardSettings, problem: Problem, y: Any) -> Any:
    """The class that `bad` means.

    scikit-learn's `cross_val_predict`, stacking and voting rename the labels 0 and 1 before they call `fit`, and tell
    it nothing. Then bad="default" names no class, and bad=1 of the labels 1 and 2 names the good one. Only the rows can
    tell. A class that `bad` does name is overruled only if the constraints clearly fit the other, and that is also
    much the rarer. Whatever is inferred comes with a warning.
    """
    classes, bad, data = two_classes(problem), settings.bad, problem.data
    maybe_renamed = isinstance(y, np.ndarray) and y.dtype.kind == "i" and classes == [0, 1] and not np.ndim(bad)
    if bad is not None and not maybe_renamed:
        return bad
    sizes, agreement = np.bincount(data.y, data.weights, 2), _agreement_with_second_class(settings, problem)
    by_constraints = int(agreement > 0) if abs(agreement) > _CLEARLY else None
    rarer = int(sizes[1] <= sizes[0])
    clearly_rarer = 2 * sizes[rarer] <= sizes[1 - rarer]
    advice = "If scikit-learn has renamed your labels 0 and 1, use those labels yourself, and name one as bad"
    if bad is None or bad not in (0, 1, "0", "1"):
        cause = "bad was not given" if bad is None else f"bad={bad!r} is not among the labels, which may be renamed"
        if by_constraints is None and not clearly_rarer and settings.cutoff is not None:
            raise ValueError(f"{cause}, and the cut-off needs it. {advice}")
        place = rarer if by_constraints is None else by_constraints
    elif by_constraints == rarer != int(bad) and clearly_rarer:
        place, cause = rarer, f"the risk of bad={bad!r} runs against monotonic_cst, as if the labels were renamed"
    else:
        if by_constraints not in (None, int(bad)):
            warnings.warn(f"the risk of bad={bad!r} runs against monotonic_cst. {advice}", stacklevel=3)
        elif by_constraints is None and clearly_rarer and rarer != int(bad):
            warnings.warn(f"bad={bad!r} names the class that most rows have. {advice}", stacklevel=3)
        return int(bad)
    reason = "is the rarer" if by_constraints is None else "follows monotonic_cst"
    warnings.warn(f"{cause}; the class {classes[place]!r} {reason}, and is taken for the bad one", stacklevel=3)
    return classes[place]


def _agreement_with_second_class(settings: CardSettings, problem: Problem) -> float:
    """In standard errors, how well the second class follows the constraints: Mann-Whitney tests, pooled."""
    directions, special = settings.directions(problem.schema), special_by_column(settings.special_codes, problem.schema)
    if not directions.any():
        return 0.0
    sample, scores = problem.data.systematic_sample(_TESTED_ROWS), []
    for j in np.flatnonzero(directions).tolist():
        values = Axis(j, np.empty(0), special=special.get(j, ())).ordinary_values(feature_values(sample.X, j))
        second, values = sample.y[~np.isnan(values)] == 1, values[~np.isnan(values)]
        if (area := auc(second, directions[j] * values)) is not None:
            scores.append((area - 0.5) * np.sqrt(12 * len(second) * second.var()))
    return float(np.sum(scores) / np.sqrt(len(scores) or 1))
