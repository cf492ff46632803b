"""Exact AdaBoost, hundreds of times faster, with a model you can read.

The names below come from `estimators`, which is the place to start reading. docs/architecture.md has a map of the rest.
"""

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
    # The estimators are imported on first use, since scikit-learn takes longer to load than most commands take to run.
    if name in __all__:
        return getattr(importlib.import_module("stumpwise.estimators"), name)
    raise AttributeError(f"module 'stumpwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
