"""ScorecardClassifier keeps its limits, and every way of running it gives the card's points."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from additive.loans import CODES, coded_rows, fitted, new_rows, rows
from export import runtimes
from export.databases import DATABASES, Sqlite
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score, train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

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
    short = looked_up(card, rows()[0]).mean().round(2) - points
    for given, (_, own), total in zip(card.reasons(X, 9), short.iterrows(), totals, strict=True):
        expected = sorted(own.index[own > 0], key=lambda name: -round(own[name], 2))
        if not expected and total < table.cut:  # a declined row is owed a reason
            assert own[given[0]] <= 0
            expected = [given[0]]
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
        ({"bad": "yes"}, [1, 2], "bad must name the class that loses points: 1 or 2, not 'yes'"),
        ({"bad": 1}, [0, 1, 2], "needs two classes, not 3"),
        ({"bad": 1, "odds": 0}, [0, 1], "odds must be a number above 0"),
        ({"bad": 1, "cutoff": 599.5}, [0, 1], "cutoff must be a whole number of points"),
        ({"bad": 1, "special_codes": {0: 7}}, [0, 1], "special_codes must be a list of finite numbers"),
        ({"bad": 1, "special_codes": [np.nan]}, [0, 1], "special_codes must be a list of finite numbers"),
        ({"bad": 1, "special_codes": [7, [7.0, 8]]}, [0, 1], "special_codes has one code twice for 'x0'"),
        ({"bad": 1, "special_codes": {1: [1]}, "categorical_features": [1]}, [0, 1], "'x1' is a category column"),
        ({"bad": 1, "bins": [25, 35]}, [0, 1], "bins must be a dict"),
        ({"bad": 1, "bins": {0: [35, 25]}}, [0, 1], "bins for 'x0': the edges must ascend"),
        ({"bad": 1, "bins": {0: ["2020-01-01"]}}, [0, 1], "the edge 2020-01-01 is not a number"),
        ({"bad": 1, "bins": {0: [[1, 2]]}}, [0, 1], "For groups, declare it as categories"),
        ({"bad": 1, "bins": {0: [[1, 2]]}, "categorical_features": [0]}, [0, 1], "have no category 2"),
        ({"bad": 1, "bins": {0: [1, 1]}, "categorical_features": [0]}, [0, 1], "1 is in two groups"),
    ],
)
def test_refusals(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        ScorecardClassifier(**parameters).fit(np.ones((60, 2)), np.resize(y, 60))


def test_a_table_that_says_nothing_gives_every_row_the_same_points():
    with pytest.warns(UserWarning, match="no column tells the bad rows from the good"):
        card = ScorecardClassifier(bad=1).fit(np.ones((102, 2)), np.arange(102) < 2)
    assert card.points(np.eye(2)).tolist() == [600, 600]


@pytest.mark.filterwarnings("ignore:bad was not given", "ignore:no column tells")
@parametrize_with_checks([ScorecardClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:.*is taken for the bad one")
@pytest.mark.parametrize("labels", [(1, 0), (0, 1), (1, 2), (2, 1), ("bad", "good"), ("late", "current")])
def test_labels_that_scikit_learn_renames_give_the_same_risks(labels):
    X, late = coded_rows()
    card = ScorecardClassifier(monotonic_cst={"debt": 1, "age": -1}, random_state=0)
    expected = cross_val_predict(card.set_params(bad=1), X, late, method="predict_proba", cv=KFold(2))[:, 1]
    y, place = np.where(late, *labels), int(labels[0] > labels[1])
    found = cross_val_predict(card.set_params(bad=labels[0]), X, y, method="predict_proba", cv=KFold(2))[:, place]
    assert np.abs(found - expected).mean() < 0.01
    voting = VotingClassifier([("card", card)], voting="soft").fit(X, y)
    assert voting.predict_proba(X) == pytest.approx(clone(card).fit(X, y).predict_proba(X))


def test_a_class_that_is_inferred_is_announced_and_one_that_is_named_stands():
    X, late = coded_rows()

    def bad_class(y, **parameters):
        return ScorecardClassifier(**parameters).fit(X, y).model_.card.bad

    with pytest.warns(UserWarning, match="bad was not given; the class 'bad' is the rarer"):
        assert bad_class(np.where(late, "bad", "good")) == 0
    with pytest.warns(UserWarning, match="the class False follows monotonic_cst"):
        assert bad_class(late, monotonic_cst={"debt": -1}) == 0
    with pytest.warns(UserWarning, match="runs against monotonic_cst. If scikit-learn"):
        assert bad_class(late.astype(int), bad=1, monotonic_cst={"debt": -1}) == 1
    assert bad_class(pd.Series(1 - late), bad=1, monotonic_cst={"debt": 1}) == 1


def test_no_reason_is_a_column_whose_best_ordinary_value_the_row_has():
    X, late = coded_rows()
    X["age"] = X.age.mask(~late & (X.index % 2 == 0))  # so that missing values earn most, and lift the average
    card = ScorecardClassifier(bad=True, special_codes=CODES, cutoff=700, random_state=0).fit(X, late)
    points, reasons = card.terms()["age"]["points"].to_numpy(), card.reasons(X)
    assert np.average(points, weights=card.terms()["age"]["rows"]) > points[:-1].max()
    best, blamed = card.scorecard().columns[2].thresholds[-1] < X.age, (reasons == "age").any(axis=1)
    assert best.any() and not blamed[best].any() and blamed[X.age < 25].all()


def test_a_cut_off_decides_and_a_declined_row_always_has_a_reason(tmp_path):
    card, X = clone(fitted()).fit(*rows()), new_rows()
    totals, chances = card.points(X), card.predict_proba(X)
    for cutoff in np.sort(totals)[[0, 100, -1]]:
        card.set_params(cutoff=cutoff)
        assert ((card.predict(X) == "paid") == (totals >= cutoff)).all()
        assert card.reasons(X)[totals < cutoff, 0].all()
    assert np.array_equal(card.predict_proba(X), chances)
    for name in "card.csv", "card.json":
        card.save(tmp_path / name)
        back = stumpwise.load(tmp_path / name)
        assert back.cutoff == cutoff and np.array_equal(back.predict(X), card.predict(X))
    assert queried(card, X, Sqlite(), tmp_path)[:, 5:].tolist() == card.reasons(X, 8).tolist()
    with pytest.raises(ValueError, match="cutoff=6000 is off the scale"):
        card.set_params(cutoff=6000)
    assert np.array_equal(card.set_params(cutoff=None).predict(X), fitted().predict(X))


@functools.cache
def card_on_round_figures():
    """Its thresholds are values that rows hold, on both sides of which float32 rounds."""
    X = pd.DataFrame(np.random.default_rng(0).integers(10, size=(2000, 3)) / 10, columns=["a", "b", "c"])
    y = np.random.default_rng(1).random(2000) < X.sum(axis=1) / 3
    bins = {"a": [0.2, 0.3, 0.7], "b": ["< 0.2", "< 0.7", "< 0.9"]}
    return ScorecardClassifier(bad=True, bins=bins, special_codes={"c": [0.1, 0.7]}, random_state=0).fit(X, y), X, y


def test_the_same_figures_as_float32_get_the_same_points_and_card(tmp_path):
    card, X, y = card_on_round_figures()
    narrow = X.astype("float32")
    assert card.terms()["a"].select("bin", "rows").row(0) == ("<= 0.2", (X.a <= 0.2).sum())
    assert card.terms()["b"].select("bin", "rows").row(1) == (">= 0.2 and < 0.7", X.b.between(0.2, 0.6).sum())
    card.save(tmp_path / "card.csv")
    for one in card, stumpwise.load(tmp_path / "card.csv"), clone(card).fit(narrow, y):
        for table in X, narrow, narrow.astype(float):
            assert np.array_equal(one.points(table), card.points(X))
            assert np.array_equal(one.predict_proba(table), card.predict_proba(X))


@pytest.mark.parametrize("database", DATABASES)
def test_a_column_of_type_real_gets_the_same_points(database, tmp_path):
    (card, X, _), database = card_on_round_figures(), database()
    card.export(tmp_path / "card.sql", dialect=database.dialect)
    database.create(dict.fromkeys(X, "FLOAT4")).insert({name: X[name].to_numpy()[:200] for name in X})
    assert [row[-1] for row in database.rows((tmp_path / "card.sql").read_text())] == card.points(X[:200]).tolist()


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
