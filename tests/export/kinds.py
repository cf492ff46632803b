"""Small made-up tables, and a model of every kind."""

import functools

import numpy as np
import pandas as pd

from stumpwise import AdaBoostClassifier, AdaBoostRegressor

CLASSIFIERS = ("SAMME", "SAMME.R", "real", "gentle", "logit", "squared")
KINDS = {
    **{f"{task}-{name}": (task, {"algorithm": name}) for task in ("two", "many") for name in CLASSIFIERS},
    "many-ovr": ("many", {"multi_class": "ovr"}),
    "many-ovo": ("many", {"multi_class": "ovo"}),
    "many-ovo-squared": ("many", {"multi_class": "ovo", "algorithm": "squared"}),
    **{f"labels-{name}": ("labels", {"algorithm": name}) for name in CLASSIFIERS if name != "SAMME.R"},
    "labels-ovr": ("labels", {"multi_class": "ovr", "algorithm": "SAMME.R"}),
    "one-SAMME": ("one", {}),
    "value-R2": ("value", {}),
    "value-squared": ("value", {"algorithm": "squared"}),
}


def mixed_table(n_rows=300, seed=0):
    """A column of every kind, most with missing values, and a signal that needs them all."""
    random = np.random.default_rng(seed)
    size, count, colour = random.normal(size=n_rows), random.integers(9, size=n_rows), random.integers(5, size=n_rows)
    shop, flag, day = random.integers(40, size=n_rows), random.random(n_rows) < 0.5, random.integers(900, size=n_rows)
    grade, wait = random.integers(4, size=n_rows), random.random(n_rows)
    X = pd.DataFrame(
        {
            "size": size,
            "count": count,
            "colour": np.array(["red", "green", "blue", "grey", "红"])[colour],
            "shop": [f"street {number // 3} {('north', 'east', 'west')[number % 3]}" for number in shop],
            "flag": flag,
            "grade": pd.Categorical(np.array([10, -3, 2.5, 7])[grade]),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"),
            "wait": pd.to_timedelta((wait * 1e4).round(), "s"),
        }
    )
    signal = (
        size + count / 4 + 1.5 * (colour % 2) + (shop % 3 == 0) + 1.5 * flag + 2 * (grade % 2) + day / 300 + 3 * wait
    )
    for name in ("size", "colour", "grade", "day"):
        X[name] = X[name].mask(random.random(n_rows) < 0.1)
    return X, signal + 2 * X["size"].isna().to_numpy()


def target(task, signal):
    quarter = np.searchsorted(np.quantile(signal, [0.25, 0.5, 0.75]), signal)
    return {
        "one": np.full(len(signal), 7),
        "two": np.where(quarter > 1, "yes", "no"),
        "many": np.array([3, -1, 20, 5])[quarter],
        "labels": np.column_stack([quarter > 0, quarter > 1, quarter == 2]).astype(int),
        "value": 100 * signal,
    }[task]


def estimator(kind, **parameters):
    task, own = KINDS[kind]
    return (AdaBoostRegressor if task == "value" else AdaBoostClassifier)(random_state=0, **own, **parameters)


@functools.cache
def fitted(kind, max_depth, n_estimators=20):
    X, signal = mixed_table()
    return estimator(kind, max_depth=max_depth, n_estimators=n_estimators).fit(X, target(KINDS[kind][0], signal))


def new_rows(n_rows=200):
    X = mixed_table(n_rows, seed=1)[0]
    X.loc[::7, "shop"] = "never seen"
    X.loc[::9, "size"] = np.resize([np.inf, -np.inf, 0.0], len(X.loc[::9]))
    X["grade"] = X["grade"].cat.add_categories([99.0])
    X.loc[::11, "grade"] = 99.0
    return X


def answers(model, X):
    """Everything that a model predicts."""
    methods = ("predict", "decision_function", "predict_proba")
    return {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}
