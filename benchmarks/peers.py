"""The other libraries, behind one call."""

import catboost
import lightgbm
import xgboost

from benchmarks.harness import THREADS

GBDT = ("LightGBM", "XGBoost", "CatBoost")


class CatBoost:
    """Takes the same data frames as the others: CatBoost wants its categories named, and none missing."""

    def __init__(self, kind, **parameters):
        self.model = kind(verbose=0, allow_writing_files=False, **parameters)

    @staticmethod
    def _filled(X):
        names = list(X.select_dtypes("category")) if hasattr(X, "columns") else []
        return X.assign(**{name: X[name].cat.codes for name in names}) if names else X, names

    def fit(self, X, y):
        X, names = self._filled(X)
        self.model.fit(X, y, cat_features=names or None)
        return self

    def predict(self, X):
        return self.model.predict(self._filled(X)[0], thread_count=THREADS).ravel()

    def predict_proba(self, X):
        return self.model.predict_proba(self._filled(X)[0])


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
