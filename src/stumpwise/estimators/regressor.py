"""AdaBoostRegressor."""

from typing import Any

from sklearn.base import RegressorMixin

from stumpwise.estimators.base import Booster


class AdaBoostRegressor(RegressorMixin, Booster):
    """AdaBoost.R2, or boosting under squared loss. With the defaults it is scikit-learn's model.

    Parameters
    ----------
    estimator : regressor, optional
        The learner. By default the built-in tree, of depth 3, which also stands in for a `DecisionTreeRegressor`.
    loss : {"linear", "square", "exponential"}
        How AdaBoost.R2 turns a row's error into its loss.
    algorithm : {"R2", "squared"}
        A weighted median of trees, or a sum of trees that are each fitted to the residuals.
    resample : bool or "auto"
        Draw rows by weight, as "auto" does for AdaBoost.R2; or, if False, weigh them, which is deterministic.

    The others are `AdaBoostClassifier`'s.
    """

    _task = "regression"

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        algorithm: str = "R2",
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: float | None = None,
        min_weight_fraction_leaf: float | None = None,
        max_features: float | str | None = None,
        criterion: str | None = None,
        max_bins: int | None = None,
        categorical_features: Any = None,
        subsample: float = 1.0,
        resample: bool | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: int = 0,
    ) -> None:
        self._keep(locals())
