"""scikit-learn's protocol."""

from stumpwise.estimators.additive import AdditiveClassifier, AdditiveRegressor
from stumpwise.estimators.classifier import AdaBoostClassifier
from stumpwise.estimators.conversion import from_sklearn
from stumpwise.estimators.cv import AdaBoostClassifierCV, AdaBoostRegressorCV
from stumpwise.estimators.early_pickles import answer_to
from stumpwise.estimators.loading import load
from stumpwise.estimators.regressor import AdaBoostRegressor
from stumpwise.estimators.scorecard import ScorecardClassifier

answer_to(
    "stumpwise.estimators.tuned", AdaBoostClassifierCV=AdaBoostClassifierCV, AdaBoostRegressorCV=AdaBoostRegressorCV
)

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
