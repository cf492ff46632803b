"""ScorecardClassifier. `additive.fit_card` has the method, and `additive.card` adds up the points."""

import os
from collections.abc import Sequence
from typing import Any, Self

import narwhals.stable.v2 as nw
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from stumpwise.additive.card import Card
from stumpwise.additive.settings import CardSettings
from stumpwise.data.matrix import Matrix
from stumpwise.estimators.additive import BaseAdditive
from stumpwise.estimators.base import BaseClassifier
from stumpwise.export.dispatch import export_model
from stumpwise.io.model_files import save_model_or_card
from stumpwise.runtime.types import Array, TableLike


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
        The class that loses points, such as those who default. It must be given.
    monotonic_cst : list or dict of {-1, 0, 1}, default=None
        1 where the risk of `bad` may only rise with a column, and -1 where it may only fall:
        one for each column, or a dict by name or position. Any other column keeps to its
        trend too, if that is plain.
    max_lines : int, default=50
        The most bins on the card, with each column's bin for missing values.
    max_bins : int, default=8
        The most bins in one column, besides that one.
    min_bin_size : float, default=0.01
        The least share of the training rows' weight in a bin, other than that one. It is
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
        return self._fit(CardSettings(**self.get_params()), X, y, sample_weight)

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
        """Give reason codes: the columns in which each row falls furthest short of the most points.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the card's columns.
        count : int, default=4
            The most reasons for a row.

        Returns
        -------
        ndarray of shape (n_samples, count)
            Names of columns, the costliest first, and on a tie in the card's order. None follows the last that cost
            any points.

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
