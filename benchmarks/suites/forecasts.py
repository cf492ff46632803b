"""Dates, counts and constraints, beside LightGBM with the same loss or constraints. Ratios are ours over theirs."""

import time

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, mean_tweedie_deviance, root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit, train_test_split

from benchmarks import data, peers
from benchmarks.harness import best_time, ratio, seconds, warm_time
from benchmarks.suites.tuned import SPLITS
from stumpwise import (
    AdaBoostClassifier,
    AdaBoostClassifierCV,
    AdaBoostRegressor,
    AdaBoostRegressorCV,
    AdditiveRegressor,
)

LOSSES = {"poisson": 1, "tweedie": 1.5, "gamma": 2}  # with their powers
CONSTRAINTS = {
    "give_me_some_credit": {"age": -1, "MonthlyIncome": -1} | dict.fromkeys(
        ["RevolvingUtilizationOfUnsecuredLines", "DebtRatio", "NumberOfTime30-59DaysPastDueNotWorse",
         "NumberOfTime60-89DaysPastDueNotWorse", "NumberOfTimes90DaysLate"], 1),
    "ames": dict.fromkeys(
        ["Lot_Area", "Year_Built", "Year_Remod_Add", "Total_Bsmt_SF", "First_Flr_SF", "Second_Flr_SF", "Gr_Liv_Area",
         "Full_Bath", "Fireplaces", "Garage_Cars", "Garage_Area"], 1),
}  # fmt: skip


def lightgbm(regression=True, **parameters):
    return peers.gbdt("LightGBM", regression).set_params(**parameters)


def fitted(model, X, y, weights=None):
    """The model, and the seconds that it took once compiled."""
    model.fit(X, y, weights)
    started = time.perf_counter()
    return model.fit(X, y, weights), time.perf_counter() - started


def demand():
    """bike_hours, tested on its last fifth: R², with the least over seeds; negative forecasts; time to fit."""
    X, y = data.table("bike_hours")
    when, cut = pd.to_datetime(X.pop("datetime").astype(str)), len(y) * 4 // 5
    dated = X.assign(when=when)
    by_hand = X.assign(hour=when.dt.hour, weekday=when.dt.day_of_week, day=when.dt.day_of_year)
    for name, model, table in (
        ("the search", AdaBoostRegressorCV(), dated),
        ("the search, cv=TimeSeriesSplit()", AdaBoostRegressorCV(cv=TimeSeriesSplit()), dated),
        ("LightGBM, given the calendar and the time", lightgbm(), by_hand.assign(when=when.astype("int64"))),
        ("LightGBM, given the calendar", lightgbm(), by_hand),
    ):
        found = []
        for seed in SPLITS:
            model, taken = fitted(model.set_params(random_state=seed), table[:cut], y[:cut])
            found.append((model.score(table[cut:], y[cut:]), (model.predict(table[cut:]) < 0).mean(), taken))
        r2, negative, taken = np.transpose(found)
        yield {
            "model": name,
            "R²": f"{r2.mean():.3f} ({r2.min():.3f})",
            "below zero": f"{negative.mean():.1%}",
            "time": seconds(taken.mean()),
        }


def amounts():
    X, claims = data.table("car_claims")
    years, cost = X.pop("exposure").to_numpy(), X.pop("claim_cost").to_numpy()
    some = claims > 0
    yield "car_claims, claims a year", "poisson", X, claims / years, years
    yield "car_claims, cost a year", "tweedie", X, cost / years, years
    yield "car_claims, cost of a claim", "gamma", X[some], cost[some] / claims[some], claims[some]
    X, visits = data.table("doctor_contacts")
    yield "doctor_contacts", "poisson", X, visits.astype(float), np.ones(len(X))


def deviance():
    """Counts and amounts with default settings: test deviance; time to fit. The search is not told the loss."""
    for name, loss, *rows in amounts():
        found = []
        for seed in SPLITS:
            X, X_test, y, y_test, w, w_test = train_test_split(*rows, test_size=0.3, random_state=seed)
            for model in (lightgbm(objective=loss), AdaBoostRegressorCV(), AdditiveRegressor(loss=loss)):
                model, taken = fitted(model.set_params(random_state=0), X, y, w)
                predicted = model.predict(X_test)
                found.append(
                    (mean_tweedie_deviance(y_test, predicted, sample_weight=w_test, power=LOSSES[loss]), taken)
                )
        theirs, *ours = gmean(np.reshape(found, (-1, 3, 2)))
        cells = ["{:.3f}; {:.1f}".format(*own / theirs) for own in ours]
        yield {
            "target": f"{name} ({loss})",
            "LightGBM": f"{theirs[0]:.4g}; {seconds(theirs[1])}",
            "the search": cells[0],
            "additive": cells[1],
        }


def constrained_loss():
    """The search under natural constraints: log loss or RMSE; time to fit."""
    for name, signs in CONSTRAINTS.items():
        (table, target), regression, found = data.table(name), name == "ames", []
        search, listed = AdaBoostRegressorCV if regression else AdaBoostClassifierCV, [signs.get(c, 0) for c in table]
        for seed in SPLITS:
            X, X_test, y, y_test = data.split(table, target.astype(float) if regression else target, seed=seed)
            for model in (lightgbm(regression, monotone_constraints=listed), search(monotonic_cst=signs), search()):
                model, taken = fitted(model.set_params(random_state=0), X, y)
                if regression:
                    found.append((root_mean_squared_error(y_test, model.predict(X_test)), taken))
                else:
                    found.append((log_loss(y_test, model.predict_proba(X_test)), taken))
        theirs, *ours = gmean(np.reshape(found, (-1, 3, 2)))
        cells = ["{:.3f}; {:.1f}".format(*own / theirs) for own in ours]
        yield {
            "table": name,
            "LightGBM, constrained": f"{theirs[0]:,.5g}; {seconds(theirs[1])}",
            "the search, constrained": cells[0],
            "the search, free": cells[1],
        }


def speed_tables():
    """Targets above zero, so that every loss can take them."""
    for name in ("diamonds", "california_housing", "deliveries"):
        X, y = data.table(name)
        yield name, X, y / y.mean()
    for name, (X, _, y, _) in (("smooth", data.smooth(200_000, 50)), ("friedman", data.friedman(500_000, 20))):
        yield f"{name} {len(X):,} × {X.shape[1]}", pd.DataFrame(X), np.exp((y - y.mean()) / y.std())


def speed():
    """500 trees of 31 leaves, with 255 bins and a rate of 0.1: our time, and how many times faster than LightGBM."""
    shape = {"n_estimators": 500, "max_leaf_nodes": 31, "max_bins": 255, "learning_rate": 0.1, "min_samples_leaf": 20}
    for name, X, y in speed_tables():
        slopes = X.select_dtypes("number").corrwith(pd.Series(y), method="spearman")
        signs = np.sign(slopes[slopes.abs().nlargest(5).index]).reindex(X.columns, fill_value=0).astype(int).tolist()
        works = {loss: (AdaBoostRegressor(algorithm=loss), lightgbm(objective=loss), y) for loss in LOSSES}
        works["constrained, squared"] = (
            AdaBoostRegressor(algorithm="squared", monotonic_cst=signs), lightgbm(monotone_constraints=signs), y
        )  # fmt: skip
        works["constrained, two classes"] = (
            AdaBoostClassifier(algorithm="logit", monotonic_cst=signs),
            lightgbm(False, monotone_constraints=signs),
            y > np.median(y),
        )
        row = {"table": name}
        for title, (model, peer, target) in works.items():
            ours, _ = warm_time(lambda: model.set_params(**shape).fit(X, target), budget=3)
            theirs, _ = best_time(lambda: peer.set_params(n_estimators=500).fit(X, target), budget=3)
            assert len(model) == peer.booster_.num_trees() == 500
            row[title] = f"{seconds(ours)}, {ratio(theirs, ours)}"
        yield row


TABLES = [demand, deviance, constrained_loss, speed]
