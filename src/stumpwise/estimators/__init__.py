"""scikit-learn's protocol."""

from stumpwise.estimators.classifier import AdaBoostClassifier
from stumpwise.estimators.conversion import from_sklearn
from stumpwise.estimators.loading import load
from stumpwise.estimators.regressor import AdaBoostRegressor
from stumpwise.estimators.tuned import AdaBoostClassifierCV, AdaBoostRegressorCV

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostClassifierCV",
    "AdaBoostRegressor",
    "AdaBoostRegressorCV",
    "from_sklearn",
    "load",
]
