"""The other libraries, behind one call."""

import time

import catboost
import lightgbm
import numpy as np
import xgboost
from scipy.sparse import csc_array, issparse
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.data import one_hot
from benchmarks.harness import THREADS, best_time

GBDT = ("LightGBM", "XGBoost", "CatBoost")


class CatBoost:
    """Takes the same data frames as the others: CatBoost wants its categories named, and none missing."""

    patience = None  # seconds after which a fit is stopped

    def __init__(self, kind, **parameters):
        self.model = kind(verbose=0, allow_writing_files=False, **parameters)

    def after_iteration(self, _):
        if time.perf_counter() > self._deadline:
            self.stopped = True
        return not self.stopped

    @staticmethod
    def _filled(X):
        names = list(X.select_dtypes("category")) if hasattr(X, "columns") else []
        return X.assign(**{name: X[name].cat.codes for name in names}) if names else X, names

    def fit(self, X, y):
        X, names = self._filled(X)
        self.stopped, self._deadline = False, time.perf_counter() + (self.patience or 0)
        self.model.fit(X, y, cat_features=names or None, callbacks=[self] if self.patience else None)
        return self

    def predict(self, X):
        return self.model.predict(self._filled(X)[0], thread_count=THREADS).ravel()

    def predict_proba(self, X):
        return self.model.predict_proba(self._filled(X)[0])


class ChimeraBoost:
    """Takes the same data frames as the others: ChimeraBoost wants its categories named."""

    def __init__(self, regression, **parameters):
        import chimeraboost  # only one suite needs it

        kind = chimeraboost.ChimeraBoostRegressor if regression else chimeraboost.ChimeraBoostClassifier
        self.model = kind(thread_count=THREADS, random_state=0, **parameters)

    def fit(self, X, y):
        self.model.fit(X, y, cat_features=list(X.select_dtypes("category")) or None)
        return self

    def predict(self, X):
        return self.model.predict(X)

    def predict_proba(self, X):
        return self.model.predict_proba(X)


def gbdt(name, regression=False, rounds=None, depth=None, threads=THREADS):
    """A gradient booster with its defaults, but for the rounds and depth if they are given."""
    shape = {"n_estimators": rounds, "max_depth": depth} if rounds else {}
    if name == "LightGBM":
        kind = lightgbm.LGBMRegressor if regression else lightgbm.LGBMClassifier
        return kind(n_jobs=threads, verbose=-1, **shape, **({"num_leaves": 2**depth} if rounds else {}))
    if name == "XGBoost":
        kind = xgboost.XGBRegressor if regression else xgboost.XGBClassifier
        return kind(n_jobs=threads, enable_categorical=True, **shape)
    return CatBoost(
        catboost.CatBoostRegressor if regression else catboost.CatBoostClassifier, thread_count=threads, **shape
    )


def adaboost(regression=False, rounds=50, depth=1, **more):
    """scikit-learn's."""
    if regression:
        return ensemble.AdaBoostRegressor(DecisionTreeRegressor(max_depth=depth), n_estimators=rounds, **more)
    return ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=depth), n_estimators=rounds, **more)


def for_sklearn(X):
    """Its AdaBoost takes neither categories nor missing values."""
    if issparse(X):
        return X
    X = np.nan_to_num(one_hot(X) if hasattr(X, "columns") else X, nan=-1)
    return csc_array(X) if X.size > 5e8 and np.count_nonzero(X) < X.size / 100 else X  # or it takes many minutes


def adaboost_time(X, y, rounds, depth, regression=False, budget=6.0):
    """Seconds for scikit-learn's fit, and the model if it ran every round. Past the budget, fewer are scaled up."""
    X = for_sklearn(X)
    first, _ = best_time(lambda: adaboost(regression, 1, depth).fit(X, y), most=1)
    count = max(1, min(rounds, int(budget / first)))
    if count == 1:
        return first * rounds, None
    taken, model = best_time(lambda: adaboost(regression, count, depth, random_state=0).fit(X, y))
    return taken / len(model) * rounds, model if count == rounds else None


def gbdt_times(X, y, rounds, depth, regression=False, names=GBDT):
    """Each library's seconds and model, fastest first."""
    found = {name: best_time(lambda: gbdt(name, regression, rounds, depth).fit(X, y)) for name in names}
    return dict(sorted(found.items(), key=lambda item: item[1][0]))
