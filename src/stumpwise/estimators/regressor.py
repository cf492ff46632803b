"""AdaBoostRegressor."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import RegressorMixin

from stumpwise.core.tasks import REGRESSION
from stumpwise.estimators.base import Fitted
from stumpwise.estimators.docstrings import documented
from stumpwise.estimators.plain import Plain
from stumpwise.estimators.watching import UserCallback


class Regressor(RegressorMixin, Fitted):
    """What a fitted regressor answers."""

    _task = REGRESSION
    score = Fitted.score  # not the mixin's


@documented
class AdaBoostRegressor(Regressor, Plain):
    """AdaBoost.R2, and boosting under the usual losses for numbers.

    With the defaults it is scikit-learn's model. Columns may hold missing values, categories, dates and text.

    Parameters
    ----------
    estimator : regressor, default=None
        The learner. By default the built-in tree, which also stands in for a `DecisionTreeRegressor`.
    {parameters}

    Attributes
    ----------
    {attributes}
    validation_loss_ : ndarray
        Under early stopping, the algorithm's loss on the held-out rows after each round that was run.
    validation_score_ : ndarray
        Likewise the held-out `scoring`, or without one the negative of that loss.

    See Also
    --------
    AdaBoostRegressorCV : The same, choosing its own settings.
    AdaBoostClassifier : The same for classes.

    References
    ----------
    .. [1] H. Drucker, "Improving regressors using boosting techniques", 1997.
    .. [2] P. Buehlmann and B. Yu, "Boosting with the L2 loss", 2003.
    .. [3] J. Friedman, "Greedy function approximation: a gradient boosting machine", 2001.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from stumpwise import AdaBoostRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = AdaBoostRegressor(algorithm="squared", n_estimators=200, learning_rate=0.1).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        algorithm: str = "R2",
        quantile: float = 0.5,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: float | None = None,
        min_weight_fraction_leaf: float | None = None,
        max_features: float | str | None = None,
        criterion: str | None = None,
        l2_regularization: float = 0.0,
        max_bins: int | None = None,
        category_splits: str = "both",
        additive_share: float = 0.0,
        categorical_features: Any = None,
        text_features: Any = "auto",
        subsample: float = 1.0,
        resample: bool | str = "auto",
        early_stopping: bool = False,
        scoring: Any = None,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        callbacks: Sequence[UserCallback] | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())
