"""What a model that is a sum says about each column."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stumpwise.core.matrix import Matrix
from stumpwise.core.model import Model
from stumpwise.estimators.availability import available_if, once_fitted
from stumpwise.estimators.types import TableLike
from stumpwise.inspection import terms
from stumpwise.inspection.dependence import Curves, check_sum

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from stumpwise.inspection.plots import Panels


class Terms:
    """Methods that read `model_` as curves."""

    if TYPE_CHECKING:

        @property
        def model_(self) -> Model: ...
        def _encode(self, X: TableLike) -> Matrix: ...

    def _curves(self, X: TableLike | None) -> Curves:
        return terms.of(self.model_, None if X is None else self._encode(X))

    @available_if(once_fitted(check_sum))
    def terms(self, X: TableLike | None = None) -> dict[str, "pl.DataFrame"]:
        """Give each column's curve in the whole model, and the leading pairs, as tables.

        An additive model is the sum of these. Where a model has trees, a curve is the partial dependence: what a
        value adds on average over the other columns. A pair's table is what the two add beyond their curves. Scores
        are log odds, or in the units of a regressor's target.

        A table has a row for each `bin`: the values `above` one threshold and `up_to` the next, or a category. The
        last is for missing values or new categories.

        Then come its `score` and that score's `standard_error`, which is null where trees add to it; its `rows`; and
        whether it is `neutral`, which means 0 because training never saw it. A pair has an `other_bin` too, and with
        over two classes there is a row for each `class`. A scorecard has `points`, `rows` and `bad_rate`.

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
        return terms.frames(self.model_, self._curves(X))

    @available_if(once_fitted(check_sum))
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
        from stumpwise.inspection.plots import plot_terms

        return plot_terms(self.model_, self._curves(X).terms, names, ax)
