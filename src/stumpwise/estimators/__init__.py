"""The estimators: scikit-learn's protocol, as a thin layer over `training.fit` and a fitted `Model`.

Start at `BaseAdaBoost.fit` in `adaboost.py`. The other estimators are in `adaboost_cv.py`, `additive.py` and
`scorecard.py`. All get their predictions from `base.py`, and their other methods from the mixins in `inspection.py`,
`plots.py` and `persistence.py`.
"""

from stumpwise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from stumpwise.estimators.adaboost_cv import AdaBoostClassifierCV, AdaBoostRegressorCV
from stumpwise.estimators.additive import AdditiveClassifier, AdditiveRegressor
from stumpwise.estimators.loading import load, register_old_modules
from stumpwise.estimators.scorecard import ScorecardClassifier
from stumpwise.estimators.sklearn_import import from_sklearn

register_old_modules()

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostClassifierCV",
    "AdaBoostRegressor",
    "AdaBoostRegressorCV",
    "AdditiveClassifier",
    "AdditiveRegressor",
    "ScorecardClassifier",
    "from_sklearn",
    "load",
]
