"""The CV estimators beside other libraries' defaults, on every table."""

import time

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss
from sklearn.multioutput import MultiOutputClassifier

from benchmarks import data, peers
from stumpwise import AdaBoostClassifierCV, AdaBoostRegressorCV

REGRESSION = ("ames", "california_housing", "concrete", "deliveries", "diamonds", "doctor_contacts", "movielens")
LIBRARIES = ("stumpwise", *peers.GBDT, "scikit-learn")
PATIENCE = 120  # seconds; CatBoost would take over ten minutes on some tables
measured = []  # table, library, measure, value


def split(name):
    X, y = data.table(name)
    y = y.astype(float) if name in REGRESSION else y if y.ndim == 2 else data.numbered(y)
    X, X_test, y, y_test = data.split(X, y, name)
    if name == "sms_spam":
        words = CountVectorizer(binary=True, min_df=2, dtype=np.float32).fit(X.iloc[:, 0].astype(str))
        X, X_test = (words.transform(part.iloc[:, 0].astype(str)) for part in (X, X_test))
    return X, X_test, y, y_test


def default(library, regression, many_labels):
    if library == "stumpwise":
        return (AdaBoostRegressorCV if regression else AdaBoostClassifierCV)(random_state=0)
    if library == "CatBoost" and many_labels:
        return peers.CatBoost(peers.catboost.CatBoostClassifier, loss_function="MultiLogloss")
    model = (
        peers.adaboost(regression, 50, 3 if regression else 1)
        if library == "scikit-learn"
        else peers.gbdt(library, regression)
    )
    return MultiOutputClassifier(model) if many_labels else model


def measures(model, X, y):
    if y.dtype.kind == "f":
        return {"RMSE": np.sqrt(np.mean(np.square(model.predict(X) - y)))}
    shares = model.predict_proba(X)
    if y.ndim == 2:  # each label of each row counts as one two-class answer
        shares = np.column_stack([part[:, 1] for part in shares]) if isinstance(shares, list) else shares
        shares, y = np.column_stack([1 - shares.ravel(), shares.ravel()]), y.ravel()
    shares = shares / shares.sum(axis=1, keepdims=True, dtype=float)
    return {
        "error": np.mean(shares.argmax(axis=1) != y),
        "log loss": log_loss(y, shares, labels=range(shares.shape[1])),
    }


def every_table():
    """Test error and log loss, or RMSE, then seconds to fit, on the usual split if there is one, else 70/30."""
    for name in sorted(path.name.split(".")[0] for path in data.data_path("tables").iterdir()):
        (X, X_test, y, y_test), row = split(name), {"table": name}
        for library in LIBRARIES:
            train, test = map(peers.for_sklearn, (X, X_test)) if library == "scikit-learn" else (X, X_test)
            model, started = default(library, name in REGRESSION, y.ndim == 2), time.perf_counter()
            if library == "CatBoost":
                model.patience = PATIENCE
            if getattr(model.fit(train, y), "stopped", False):
                row[library] = f"stopped after {PATIENCE} s"
                continue
            found = {"seconds": time.perf_counter() - started} | measures(model, test, y_test)
            measured.extend((name, library, *item) for item in found.items())
            figures = f"{found['RMSE']:,.5g}" if "RMSE" in found else f"{found['error']:.1%}, {found['log loss']:.3f}"
            row[library] = f"{figures}; {found['seconds']:.1f} s"
        yield row


def summary():
    """Ours over theirs, as geometric means in which a win counts for at most 2x; and total seconds.

    A table on which a library was stopped is left out of its row.
    """
    results = pd.DataFrame(measured, columns=["table", "library", "measure", "value"])
    results = results.pivot_table("value", ["measure", "table"], "library")
    for library in LIBRARIES[1:]:
        ratios = ((results["stumpwise"] + 1e-12) / (results[library] + 1e-12)).clip(lower=0.5)
        means = np.exp(np.log(ratios).groupby("measure").mean())
        times = results.loc["seconds"].dropna(subset=library).sum()
        yield {
            "against": library,
            **{measure: f"{means[measure]:.3f}" for measure in ("error", "log loss", "RMSE")},
            "our time": f"{times['stumpwise']:,.0f} s",
            "its time": f"{times[library]:,.0f} s",
        }


TABLES = [every_table, summary]
