"""What an additive model says about its terms."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stumpwise.core.model import Model
from stumpwise.inspection import terms

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from stumpwise.inspection.plots import Panels


class Terms:
    """Methods that read an additive `model_`."""

    if TYPE_CHECKING:

        @property
        def model_(self) -> Model: ...

    def terms(self) -> dict[str, "pl.DataFrame"]:
        """Give each term as a table.

        A table has a row for each `bin`: the values `above` one threshold and `up_to` the next, or a category. The
        last is for missing values or new categories.

        Then come its `score` and that score's `standard_error`, from the spread between
        folds; its training `rows`; and whether it is `neutral`, which means 0 because training never saw it. A pair
        has an `other_bin` too, and with over two classes there is a row for each `class`. A scorecard has `points`,
        `rows` and `bad_rate`.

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
        return terms.frames(self.model_)

    def plot_terms(self, names: str | Sequence[str] | None = None, *, ax: "Panels | None" = None) -> "Figure":
        """Plot terms, with their training rows and a band of two standard errors. Pairs are heat maps.

        Parameters
        ----------
        names : str or list of str, default=None
            Keys of `terms`, with a panel for each. By default, the nine strongest.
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

        return plot_terms(self.model_, names, ax)
