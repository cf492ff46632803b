"""ScorecardClassifier keeps its limits, and every way of running it gives the card's points."""

import pickle

import numpy as np
import pandas as pd
import pytest
from additive.loans import fitted, new_rows, rows
from export import runtimes
from export.databases import DATABASES, Sqlite
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score, train_test_split

import stumpwise
from stumpwise import AdditiveClassifier, ScorecardClassifier


def looked_up(card, X):
    """Each row's points in each column, by the card's public table alone."""
    found = {}
    for steps in card.scorecard().columns:
        values = runtimes.plain_columns(card, X)[steps.name + "_seconds" * (steps.kind in ("datetime", "duration"))]
        lines = []
        for value in values:
            if steps.kind == "category":
                value = "(blank)" if pd.isna(value) else value
                lines.append(next((k for k, group in enumerate(steps.categories) if value in group), -1))
            else:
                lines.append(-1 if value != value else sum(value > steps.thresholds))
        found[steps.name] = steps.points[lines, 0]
    return pd.DataFrame(found)


@pytest.mark.parametrize("bad", ["default", "paid"])
def test_points_odds_and_reasons_are_what_the_card_says(bad):
    card, X = fitted(bad), new_rows()
    table, points = card.scorecard(), looked_up(card, X)
    totals = table.base[0] + points.sum(axis=1).to_numpy()
    assert card.points(X).tolist() == totals.tolist()
    risk = card.predict_proba(X)[:, list(card.classes_).index(bad)]
    assert (1 - risk) / risk == pytest.approx(50 * 2 ** ((totals - 600) / 20))
    assert 1 - risk == pytest.approx(1 / (1 + np.exp(-table.temperature * (totals - table.even))))
    assert f"The bad class is {bad} " in str(card.rules())
    lost = pd.Series({steps.name: steps.points.max() for steps in table.columns}) - points
    for given, (_, own) in zip(card.reasons(X, 9), lost.iterrows(), strict=True):
        expected = sorted(own.index[own > 0], key=lambda name: -own[name])
        assert given.tolist() == expected + [None] * (9 - len(expected))
    assert card.why(X, 3).accounts[0].total == totals[3]


def test_it_comes_near_the_additive_model_and_is_calibrated():
    X, y = rows(5000, seed=2)
    smooth = AdditiveClassifier(interactions=0, random_state=0).fit(*rows()).predict_proba(X)[:, 1]
    assert roc_auc_score(y, fitted().points(X)) > roc_auc_score(y, smooth) - 0.02
    X, y = rows()
    assert fitted().predict_proba(X)[:, 0].mean() == pytest.approx((y == "default").mean(), abs=0.01)


def test_rows_and_bad_rates_are_those_of_the_training_rows():
    (X, y), table = rows(), fitted().terms()["debt"]
    bins = pd.cut(X.debt, [-np.inf, *table["up_to"].drop_nulls(), np.inf], labels=False).fillna(99)
    counted = pd.Series(y == "default").groupby(bins).agg(["size", "mean"])
    assert table["rows"].to_list() == counted["size"].tolist()
    assert table["bad_rate"].to_list() == pytest.approx(counted["mean"].tolist())


def test_it_keeps_its_limits():
    card = ScorecardClassifier(bad="default", max_lines=21, max_bins=3, min_bin_size=0.15).fit(*rows())
    tables = card.terms().values()
    assert 15 < sum(map(len, tables)) <= 21
    assert max(map(len, tables)) == 4
    assert min(table["rows"][:-1].min() for table in tables) >= 450
    assert {table["points"].min() for table in tables} == {0}


def test_a_plain_trend_or_an_asked_one_is_kept_and_a_valley_is_not_flattened():
    def changes(card, name):
        return set(np.sign(np.diff(card.terms()[name]["points"][:-1])).tolist())

    assert changes(fitted(), "debt") == {-1}
    assert changes(fitted(), "age") == {-1, 1}
    for bad, sign in ("default", -1), ("paid", 1):
        assert changes(ScorecardClassifier(bad=bad, monotonic_cst={"age": sign}).fit(*rows()), "age") == {-sign}


def test_missing_values_earn_what_training_showed_or_else_nothing():
    points = {name: table["points"].to_list() for name, table in fitted().terms().items()}
    assert points["age"][-1] == 0
    assert 0 < points["debt"][-1] < max(points["debt"])
    riskiest, new = fitted().terms()["=home"]["bin"][-2:]
    assert (riskiest, new, points["=home"][-1]) == ("is missing", "new", 0)
    X, y = rows()
    X.loc[X.index[X["=home"].isna()][19:], "=home"] = "1-2"
    table = ScorecardClassifier(bad="default", random_state=0).fit(X, y).terms()["=home"]
    assert table.select("bin", "points", "rows").row(-1) == ("missing or new", 0, 19)


def test_weights_stand_for_rows_that_were_not_sampled():
    X, y = rows()
    card = ScorecardClassifier(bad="default", random_state=0).fit(X, y, np.where(y == "paid", 4, 1))
    assert np.median(card.points(X) - fitted().points(X)) == pytest.approx(40, abs=5)


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({}, [0, 1], "bad must name the class that loses points: 0 or 1$"),
        ({"bad": "1"}, [0, 1], "0 or 1, not '1'"),
        ({"bad": 1}, [0, 1, 2], "needs two classes, not 3"),
        ({"bad": 1, "odds": 0}, [0, 1], "odds must be a number above 0"),
        ({"bad": 1}, [0, 1], "no column tells the bad rows from the good"),
    ],
)
def test_refusals(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        ScorecardClassifier(**parameters).fit(np.ones((60, 2)), np.resize(y, 60))


def test_it_is_an_ordinary_estimator(tmp_path):
    card, X = fitted(), new_rows()
    card.save(tmp_path / "card.json")
    for copy in stumpwise.load(tmp_path / "card.json"), pickle.loads(pickle.dumps(card)):
        assert copy.get_params() == card.get_params()
        assert np.array_equal(copy.points(X), card.points(X))
    assert cross_val_score(card, *rows(600), cv=2, scoring="roc_auc").min() > 0.65


def queried(card, X, database, folder):
    card.export(folder / "card.sql", keep="id", reasons=8, dialect=database.dialect)
    database.holding(runtimes.plain_columns(card, X) | {"id": np.arange(len(X))})
    return np.array(sorted(database.rows((folder / "card.sql").read_text("utf-8"))), object)


@pytest.mark.parametrize("database", DATABASES)
def test_sql_gives_the_same_predictions_points_and_reasons(database, tmp_path):
    card, X = fitted(), new_rows()
    found = queried(card, X, database(), tmp_path)
    assert found[:, 1].tolist() == card.predict(X).tolist()
    assert found[:, 2:4].astype(float) == pytest.approx(card.predict_proba(X))
    assert found[:, 4].tolist() == card.points(X).tolist()
    assert found[:, 5:].tolist() == card.reasons(X, 8).tolist()


@pytest.mark.parametrize("run", [runtimes.run_onnx, runtimes.run_c])
def test_onnx_and_c_give_the_same_predictions(run, tmp_path):
    runtimes.assert_agrees(run, fitted(), new_rows(), tmp_path)


def test_onnx_gives_the_total_when_asked(tmp_path):
    card, X = fitted(), new_rows().dropna()
    card.export(tmp_path / "total.onnx", points=True)
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "total.onnx")
    columns = runtimes.plain_columns(card, X)
    feed = {
        own.name: columns[own.name].astype(object if "string" in own.type else float) for own in session.get_inputs()
    }
    assert session.run(None, feed)[0].ravel().tolist() == card.points(X).tolist()


@pytest.mark.filterwarnings("ignore:.*blank in most rows")
def test_give_me_some_credit(table, tmp_path):
    X, y = table("give_me_some_credit.csv.gz")
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    risk = dict.fromkeys(X, 1) | {"age": -1, "MonthlyIncome": -1}
    card = ScorecardClassifier(bad=1, monotonic_cst=risk, random_state=0).fit(X, y)
    points, tables = card.points(X_test), card.terms()
    assert sum(map(len, tables.values())) <= 50
    assert all((risk[name] * np.diff(table["points"][:-1]) < 0).all() for name, table in tables.items())
    assert round(roc_auc_score(y_test, -points), 3) >= 0.860
    assert queried(card, X_test, Sqlite(), tmp_path)[:, 4].tolist() == points.tolist()
    riskiest = X_test.iloc[[points.argmin()]]
    blanked = riskiest.assign(**dict.fromkeys(card.reasons(riskiest)[0], np.nan))
    assert card.predict_proba(blanked)[0, 1] >= card.predict_proba(riskiest)[0, 1] > 0.8
