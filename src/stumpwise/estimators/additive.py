"""AdditiveClassifier and AdditiveRegressor. The package `stumpwise.additive` has the method."""

import inspect
from typing import Any, Self

from numpy.typing import ArrayLike

from stumpwise.additive.settings import AdditiveSettings, CardSettings
from stumpwise.backends.dask import is_lazy
from stumpwise.boosting.problem import Problem
from stumpwise.data.matrix import on_device
from stumpwise.estimators.base import BaseClassifier, BaseModel, BaseRegressor
from stumpwise.estimators.decorators import Documented, parameter_entry
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION
from stumpwise.parameters import conflict
from stumpwise.runtime.types import TableLike
from stumpwise.training.fit import fit_model, prepare_problem

_SHARED = """\
Each term averages zero over the training rows. A missing value has a score of its own, or zero if
training had none in its column. A category that training never saw scores zero too, with two
exceptions. Among ordered categories it counts as missing, and among over 12 unordered ones it gets
the average score of the rows that were not missing. A number beyond the range of the training rows
scores as the nearest end of its curve does.

Parameters
----------
{losses}interactions : 'auto', int or list of pairs, default='auto'
    The pairs of columns that get a table of their own. 'auto' takes those whose gain stands
    out of the noise, at most 50, from among the 64 strongest columns. A number takes so
    many of the most promising, and 0 none. A list names them, by name or position, or
    for a part of a date as in 'sent (weekday)'.
monotonic_cst : list or dict of {-1, 0, 1}, default=None
    1 where the prediction may only rise with a column, and -1 where it may only fall:
    one for each column, or a dict by name or position. It holds in the whole model,
    for every value but a missing one or a special code. It is not for unordered categories,
    nor for over two classes.
special_codes : dict or list, default=None
    Numbers that measure nothing, as in ``{"months_since_late": [-7, -9]}``. Each gets a score
    of its own, apart from the column's curve; those in an inner list share one. A plain list
    is for every column of numbers.
max_bins : int, default=1023
    The most bins in the curve of a column of numbers or times. Small tables get fewer,
    and neighbours that end with the same value are joined.
categorical_features : list of names or positions, or mask, default=None
    Columns of numbers that are categories too. By default, those of whole numbers in whose
    order the target shows nothing; an empty list takes none.
text_features : 'auto', list of names or positions, or mask, default='auto'
    Columns of free text, whose words get a term each. 'auto' takes those that hold
    sentences.
{threshold}random_state : int or RandomState, default=None
    Seeds the division of the rows into folds.
n_jobs : int, default=None
    Threads; by default, one for each core, up to five. The model does not depend on it.

Attributes
----------
{classes}term_features_ : list of tuple
    For each term, the position of its column, or those of its two columns.
feature_importances_ : ndarray of shape (n_features_in_,)
    Each column's share of the loss that the terms remove, as `importance` gives it.
validation_loss_ : ndarray
    The held-out {loss} at the start and after each sweep over the columns,
    and then likewise with the pairs.
n_features_in_ : int
    The number of columns.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The columns' names, if they had any.

See Also
--------
{others}

References
----------
.. [1] T. Hastie and R. Tibshirani, "Generalized additive models", 1990.
.. [2] P. Buehlmann and B. Yu, "Boosting with the L2 loss", 2003.
.. [3] Y. Lou, R. Caruana, J. Gehrke and G. Hooker, "Accurate intelligible models with
       pairwise interactions", 2013."""
_CLASSES = """\
classes_ : ndarray of shape (n_classes,)
    The labels, in order.
n_classes_ : int
    How many they are.
"""


_LOSSES = """\
loss : {'squared_error', 'poisson', 'gamma', 'tweedie'}, default='squared_error'
    What it minimises. The last three have a log link, so the terms are factors that
    multiply. They are for counts, for amounts above 0, and for amounts that are often 0.
"""


def _complete_docstring(estimator: Documented) -> Documented:
    """Fill in {shared} with the sections that the two estimators have in common."""
    if issubclass(estimator, BaseClassifier):
        threshold, classes = parameter_entry("threshold", None, CLASSIFICATION) + "\n", _CLASSES
        losses, loss, others = "", "log loss", "AdditiveRegressor : The same for numbers."
    else:
        threshold, classes = "", ""
        losses = _LOSSES + parameter_entry("power", 1.5, REGRESSION) + "\n"
        loss, others = "mean squared error or deviance", "AdditiveClassifier : The same for classes."
    shared = _SHARED.replace("{threshold}", threshold).replace("{classes}", classes)
    shared = shared.replace("{losses}", losses).replace("{loss}", loss).replace("{others}", others)
    estimator.__doc__ = inspect.cleandoc(estimator.__doc__ or "").replace("{shared}", shared)
    return estimator


class BaseAdditive(BaseModel):
    """The fit of an estimator that is a sum of terms, which a scorecard is too."""

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the terms.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a list of rows, a pandas, polars or Arrow table, or a sparse matrix.
        y : array-like of shape (n_samples,)
            The labels or values.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. By default they count alike.

        Returns
        -------
        object
            The estimator itself.
        """
        settings = AdditiveSettings(self._task, **self.get_params())
        return self._set_model(fit_model(settings, self._prepare(settings, X, y, sample_weight)).model)

    def _prepare(
        self, settings: AdditiveSettings | CardSettings, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Problem:
        if is_lazy(X) or on_device(X):
            place = "a Dask collection" if is_lazy(X) else "an X that is on a GPU"
            raise conflict(type(self).__name__, place, "it needs the rows in this machine's memory")
        return prepare_problem(settings, X, y, sample_weight)

    @property
    def term_features_(self) -> list[tuple[int, ...]]:
        """For each term, the position of its column, or those of its two columns. Calendars and words follow."""
        return [term.features for term in self.model_.terms]


@_complete_docstring
class AdditiveClassifier(BaseAdditive, BaseClassifier):
    """Classes from a sum of one curve for each column, and a table for each of a few pairs of columns.

    The sum is the log odds; with more than two classes there is one for each. It needs no tuning. Columns may hold
    missing values, categories, dates and text.

    {shared}

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from stumpwise import AdditiveClassifier
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> model = AdditiveClassifier(monotonic_cst={"worst radius": -1}, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        *,
        interactions: Any = "auto",
        monotonic_cst: Any = None,
        special_codes: Any = None,
        max_bins: int = 1023,
        categorical_features: Any = None,
        text_features: Any = "auto",
        threshold: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = False
        return tags


@_complete_docstring
class AdditiveRegressor(BaseAdditive, BaseRegressor):
    """Numbers from a sum of one curve for each column, and a table for each of a few pairs of columns.

    It needs no tuning. Columns may hold missing values, categories, dates and text. If no target is negative, no
    prediction is, and those of the training rows add up to their total.

    {shared}

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from stumpwise import AdditiveRegressor
    >>> X, y = make_friedman1(2000, random_state=0)
    >>> model = AdditiveRegressor(interactions=1, random_state=0).fit(X[::2], y[::2])
    >>> model.term_features_[-1]
    (0, 1)
    >>> model.score(X[1::2], y[1::2]) > 0.95
    True
    """

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        power: float = 1.5,
        interactions: Any = "auto",
        monotonic_cst: Any = None,
        special_codes: Any = None,
        max_bins: int = 1023,
        categorical_features: Any = None,
        text_features: Any = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())
