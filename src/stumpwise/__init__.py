"""Exact AdaBoost, hundreds of times faster, with a model you can read."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stumpwise.estimators import (
        AdaBoostClassifier,
        AdaBoostClassifierCV,
        AdaBoostRegressor,
        AdaBoostRegressorCV,
        AdditiveClassifier,
        AdditiveRegressor,
        ScorecardClassifier,
        from_sklearn,
        load,
    )

__version__ = "0.1.0"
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


def __getattr__(name: str) -> Any:
    # The estimators import scikit-learn, which takes longer than most commands do.
    if name in __all__:
        return getattr(importlib.import_module("stumpwise.estimators"), name)
    raise AttributeError(f"module 'stumpwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
