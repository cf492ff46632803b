"""scikit-learn's protocol."""

from stumpwise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from stumpwise.estimators.adaboost_cv import AdaBoostClassifierCV, AdaBoostRegressorCV
from stumpwise.estimators.additive import AdditiveClassifier, AdditiveRegressor
from stumpwise.estimators.conversion import from_sklearn
from stumpwise.estimators.loading import load, register_old_modules
from stumpwise.estimators.scorecard import ScorecardClassifier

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
