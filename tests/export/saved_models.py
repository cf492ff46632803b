"""Models saved in each version of the format, with what they predicted. Every later release must agree with them.

`python -m export.saved_models`, run in tests/, adds the current version's models that have no file yet. It never
replaces one. Version 1's are in `saved` itself.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from export.kinds import answers, estimator, mixed_table, target

from stumpwise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    AdditiveClassifier,
    AdditiveRegressor,
    ScorecardClassifier,
    load,
)
from stumpwise.export.model_file import VERSION

SAVED = Path(__file__).with_name("saved")


def saved_rows():
    rows = pd.read_csv(SAVED / "rows.csv", parse_dates=["day"])
    return rows.assign(wait=pd.to_timedelta(rows["wait"]))


def as_text(X):
    """The same table as a German spreadsheet might hold it, with a column of remarks."""
    return pd.DataFrame(
        {
            "size": X["size"].clip(-9, 9).map("{:.3f}".format).str.replace(".", ","),
            "count": X["count"].astype(str),
            "colour": " " + X["colour"].fillna("N/A"),
            "flag": X["flag"].map({True: "TRUE", False: "false"}),
            "day": X["day"].dt.strftime("%d/%m/%Y"),
            "remark": "we went to " + X["shop"] + " for " + X["count"].astype(str) + " things",
        }
    )


def with_years(X):
    return X.set_axis(range(2020, 2020 + X.shape[1]), axis=1)


def four_columns(X):
    return X[["size", "count", "colour", "flag"]]


def with_units_and_order(X):
    return X.assign(size=X["size"].clip(-9, 9).map("{:.3f} kg".format), count=pd.cut(X["count"], [-1, 1, 3, 10, 99]))


# How each model of version 2 is given the saved rows, and the table that it was trained on.
FORMS = {
    "as-text": (lambda X: as_text(X).iloc[:, ::-1], as_text),
    "keys-and-labels": (lambda X: with_years(X).iloc[:, ::-1], with_years),
    "other-types": (
        lambda X: X.assign(flag=np.where(X["flag"], "yes", "no"), grade=X["grade"].astype(str)),
        pd.DataFrame,
    ),
    **dict.fromkeys(("additive", "card", "offset", "quantile"), (pd.DataFrame, pd.DataFrame)),
}
ADDED_IN_3 = {"threshold": (pd.DataFrame, pd.DataFrame)}
ADDED_IN_3 |= dict.fromkeys(("blend", "terms-alone", "from-file"), (four_columns, four_columns))
ADDED_IN_4 = {"units-and-order": (with_units_and_order, with_units_and_order)}
ADDED_IN_5 = dict.fromkeys(("blend", "card"), (four_columns, four_columns))
ADDED_IN_6 = dict.fromkeys(("tariff", "nonnegative"), (lambda X: X, lambda X: X))
ADDED_IN_7 = dict.fromkeys(("coded-card", "coded-pair"), (four_columns, four_columns))


def trained(name):
    X, signal = mixed_table()
    X = (FORMS | ADDED_IN_3 | ADDED_IN_4 | ADDED_IN_5 | ADDED_IN_6 | ADDED_IN_7)[name][1](X)
    if name == "keys-and-labels":
        y = pd.DataFrame(target("labels", signal), columns=["warm", "hot", "mild"])
        return estimator("labels-gentle", max_depth=3, n_estimators=6).fit(X, y)
    if name == "additive":
        return AdditiveClassifier(interactions=1, max_bins=8, random_state=0).fit(X, target("two", signal))
    if name == "units-and-order":
        y = [f"{value:.2f} m" for value in target("value", signal)]
        return AdditiveRegressor(interactions=0, max_bins=8, random_state=0).fit(X, y)
    if name == "blend":
        trees = {"n_estimators": 4, "max_depth": 2, "learning_rate": 0.3, "random_state": 0}
        return AdaBoostClassifier(algorithm="logit", additive_share=0.4, **trees).fit(X, target("many", signal))
    if name == "tariff":
        y = np.exp(signal / 3) * (1 + (X["day"].dt.day_of_week > 4)) * (1 + X["count"] % 2)
        return AdditiveRegressor(loss="tweedie", power=1.2, interactions=1, max_bins=8, random_state=0).fit(X, y)
    if name == "nonnegative":
        trees = {"n_estimators": 6, "max_depth": 2, "monotonic_cst": {"size": 1}}
        return AdaBoostRegressor(algorithm="squared", nonnegative=True, **trees).fit(X, (signal - 7).clip(0))
    if name == "coded-card":
        own = {"special_codes": {"count": [0, [2, 3]]}, "bins": {"size": [-0.2, "< 0.7"]}, "cutoff": 500}
        return ScorecardClassifier(bad="no", random_state=0, **own).fit(X, target("two", signal))
    if name == "coded-pair":
        own = {"special_codes": {"count": [0, [2, 3]]}, "interactions": [("size", "count")]}
        return AdditiveRegressor(max_bins=8, random_state=0, **own).fit(X, target("value", signal))
    if name == "card":
        return ScorecardClassifier(bad="no", random_state=0).fit(X, target("two", signal))
    if name == "offset":  # a rare class that the columns say nothing of
        y = np.random.default_rng(0).random(len(X)) < 0.1
        return AdaBoostClassifier(algorithm="real", max_depth=4, n_estimators=8, random_state=0).fit(X, y)
    if name == "quantile":
        return AdaBoostRegressor(algorithm="quantile", quantile=0.8, n_estimators=6).fit(X, target("value", signal))
    if name == "threshold":
        return estimator("two-SAMME", threshold=0.2, scoring="roc_auc", early_stopping=True).fit(
            X, target("two", signal)
        )
    return estimator("two-real", max_depth=3, n_estimators=12).fit(X, target("two", signal))


if __name__ == "__main__":
    folder = SAVED / f"version-{VERSION}"
    folder.mkdir(exist_ok=True)
    for name, (form, _) in ADDED_IN_7.items():
        if not (path := folder / f"{name}.model.json").exists():
            trained(name).save(path)
            expected = {method: values.tolist() for method, values in answers(load(path), form(saved_rows())).items()}
            (folder / f"{name}.expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
