"""A made-up table with every kind of column, and models of it."""

import functools

import numpy as np
import pandas as pd

from stumpwise import AdditiveClassifier, AdditiveRegressor

TASKS = ["regression", "two", "many"]


def rows(task, n_rows=3000, seed=0):
    random = np.random.default_rng(seed)
    age, income, day = random.uniform(-2, 2, (3, n_rows))
    region, shop = random.integers(4, size=n_rows), random.integers(300, size=n_rows)
    blank = random.random(n_rows) < 0.1
    truth = np.sin(2 * age) + np.where(blank, 2, income / 2) + day / 2 + region / 2 + np.sin(shop) + age * (region == 1)
    X = pd.DataFrame(
        {
            "age": age,
            "income": np.where(blank, np.nan, income),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.rint(day * 100), "D"),
            "region": np.array(["east", "north", "south", "west"])[region],
            "shop": [f"s{number}" for number in shop],
            "noise": random.normal(size=n_rows),
            "empty": np.nan,
        }
    )
    y = truth + random.normal(size=n_rows) / 2
    return X, {"regression": y, "two": np.where(y > 1, "yes", "no"), "many": np.digitize(y, [0, 1, 2])}[task]


def estimator(task, **parameters):
    return (AdditiveRegressor if task == "regression" else AdditiveClassifier)(**{"random_state": 0} | parameters)


@functools.cache
def fitted(task):
    return estimator(task, interactions=[("age", "region"), ("income", "day"), ("region", "shop")]).fit(*rows(task))


def new_rows():
    """With blanks and categories that training never saw."""
    X = rows("two", 400, seed=1)[0]
    X.loc[::7, "shop"], X.loc[::11, "region"], X.loc[::13, "empty"] = "new", "abroad", 1.0
    return X.mask(np.random.default_rng(0).random(X.shape) < 0.1)


def scores(model, X):
    return model.decision_function(X) if hasattr(model, "classes_") else model.predict(X)
