"""scikit-learn's protocol."""

from stumpwise.estimators.classifier import AdaBoostClassifier
from stumpwise.estimators.loading import load
from stumpwise.estimators.regressor import AdaBoostRegressor

__all__ = ["AdaBoostClassifier", "AdaBoostRegressor", "load"]
