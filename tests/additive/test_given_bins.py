"""Special codes, the user's own bins, and refitting a card on its bins."""

import datetime
import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from additive.loans import BY_HAND, CODES, coded_rows, fitted, rows
from export import runtimes
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import stumpwise
from stumpwise import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor, ScorecardClassifier

MODELS = {
    "card": ScorecardClassifier(bad=True, cutoff=520),
    "additive": AdditiveClassifier(),
    "pairs": AdditiveClassifier(interactions=[("months", "debt")]),
    "regressor": AdditiveRegressor(),
}
every_model = pytest.mark.parametrize("kind", MODELS)


@functools.cache
def coded(kind):
    model = clone(MODELS[kind]).set_params(special_codes=CODES, monotonic_cst={"months": -1}, random_state=0)
    return model.fit(*coded_rows())


def risks(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)


@every_model
def test_each_code_gets_its_own_rate_and_the_other_values_keep_their_order(kind):
    model, (X, y) = coded(kind), coded_rows()
    table = model.terms()["months"]
    assert table["bin"][-4:].to_list() == ["is -7", "is 0", "is 96 or 98", "missing"]
    groups = [X.months.isin(codes) for codes in ([-7], [0], [96, 98])]
    assert table["rows"][-4:-1].to_list() == [own.sum() for own in groups]
    for own in groups:
        assert risks(model, X[own]).mean() == pytest.approx(y[own].mean(), abs=0.03)
    for debt in -2, 0, 2:
        ordinary = pd.DataFrame({"months": [-8, -6, *range(1, 96), 97, 99, 500], "debt": debt, "age": 40})
        assert (np.diff(risks(model, ordinary)) <= 1e-12).all() and np.ptp(risks(model, ordinary)) > 0.1


@pytest.mark.parametrize("run", runtimes.EVERY_RUNTIME)
@pytest.mark.parametrize("kind", ["card", "pairs"])
def test_every_export_knows_the_codes_and_the_cut_off(kind, run, tmp_path):
    X = coded_rows(300, seed=1)[0]
    X.loc[:5, "months"] = [-7.001, -1e-30, -0.0, 1e-30, 97, np.nan]
    runtimes.assert_agrees(run, coded(kind), X, tmp_path)


@every_model
def test_a_model_with_codes_is_saved_and_explained_like_any_other(kind, tmp_path):
    model, (X, y) = coded(kind), coded_rows()
    model.save(tmp_path / "model.json")
    for copy in stumpwise.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert copy.get_params() == model.get_params() and np.array_equal(risks(copy, X), risks(model, X))
    shares = model.contributions(X, to="votes")
    assert shares[:, :-1].sum(axis=1).mean() == pytest.approx(0, abs=1e-6)
    assert np.corrcoef(shares.sum(axis=1), risks(model, X))[0, 1] > 0.9
    model.report(tmp_path / "report.html", X, y)
    assert "is 96 or 98" in str(model.rules()) and "is 96 or 98" in (tmp_path / "report.html").read_text("utf-8")
    pytest.importorskip("matplotlib")
    assert len(model.plot_terms().axes) >= 3


def test_trees_that_continue_a_model_keep_its_codes_in_its_curves(tmp_path, capsys):
    from stumpwise.cli import main

    (X, y), path = coded_rows(), str(tmp_path / "model.json")
    coded("additive").save(path)
    X.assign(late=y).to_csv(tmp_path / "rows.csv", index=False)
    line = ["fit", str(tmp_path / "rows.csv"), "--continue", path, "--n-estimators", "2", "--model", path + "2"]
    main(line, standalone_mode=False)
    model = stumpwise.load(path + "2")
    assert isinstance(model, AdaBoostClassifier)
    curve = model.terms(X)["months"]
    below, code = curve.filter(curve["up_to"] <= -7)["score"][-2:]
    assert code < below - 2


def test_a_sparse_table_and_one_list_for_every_column():
    X, y = coded_rows()
    X = X.to_numpy() * (np.random.default_rng(0).random(X.shape) < [1, 0.03, 1])
    model = AdditiveClassifier(special_codes=[0, -7], interactions=0, random_state=0)
    dense, stored = (clone(model).fit(table, y) for table in (X, sparse.csr_array(X)))
    assert all(table["bin"][-3:-1].to_list() == ["is 0", "is -7"] for table in stored.terms().values())
    assert np.abs(stored.predict_proba(X) - dense.predict_proba(X)).mean() < 0.02


def test_a_code_that_training_hardly_had_earns_nothing():
    X, y = coded_rows()
    X.loc[np.flatnonzero(~y)[:10], "debt"] = -99
    card = ScorecardClassifier(bad=True, special_codes={"debt": [-99, -98]}, random_state=0).fit(X, y)
    assert card.terms()["debt"].select("points", "rows").rows()[-3:] == [(0, 10), (0, 0), (0, 0)]


def test_the_users_bins_are_kept_exactly_and_come_on_top_of_the_others(tmp_path):
    X, y = rows()
    bins = {
        "age": [-np.inf, 19, 25.5, "< 60", 200],
        "=home": [["1-2", "Zürich"], "=SUM(A1)"],
        "opened": [datetime.date(2021, 1, 1), "< 2022-01-01"],
        "wait": [pd.Timedelta(days=30)],
        "constant": [],
    }
    card = ScorecardClassifier(bad="default", bins=bins, max_lines=4, random_state=0).fit(X, y)
    lines = {name: table["bin"].to_list() for name, table in card.terms().items()}
    assert lines.pop("age") == ["<= 19", "> 19 and <= 25.5", "> 25.5 and < 60", ">= 60 and <= 200", "> 200", "missing"]
    assert lines.pop("=home")[:2] == ['is "1-2" or "Zürich"', 'is "=SUM(A1)"']
    assert card.terms()["=home"]["bin"][3:].to_list() == ["is missing", "new"]
    assert lines.pop("opened")[1] == "> 2021-01-01 and < 2022-01-01"
    assert (lines.pop("wait")[0], lines.pop("constant")) == ("<= 30 days", ["any value", "missing"])
    assert sum(map(len, lines.values())) == 4
    young = X.age.between(20, 25)
    assert card.predict_proba(X[young])[:, 0].mean() == pytest.approx((y[young] == "default").mean(), abs=0.05)
    card.save(tmp_path / "card.json")
    again = clone(stumpwise.load(tmp_path / "card.json")).fit(X, y)
    assert np.array_equal(again.points(X), card.points(X))


def test_groups_of_an_ordered_column_keep_its_order():
    X, y = coded_rows()
    X["age"] = pd.cut(X.age, [0, 30, 45, 60, 99], labels=list("dcba"))
    card = ScorecardClassifier(bad=True, bins={"age": [["a", "b"], "d"]}, monotonic_cst={"age": -1}, random_state=0)
    table = card.fit(X, y).terms()["age"]
    assert table["bin"][:3].to_list() == ['is "d"', 'is "c"', 'is "b" or "a"'] and table["points"][:3].is_sorted()
    with pytest.raises(ValueError, match="run of neighbours"):
        card.set_params(bins={"age": [["a", "d"]]}).fit(X, y)


def test_a_refit_is_the_logistic_regression_on_the_bins(tmp_path):
    X, y = rows(20_000)
    X = X.assign(home=np.array(["own", "parents", "rent"])[(X.SEPT2.astype(int) // 10 % 3).to_numpy()])
    (tmp_path / "card.csv").write_text(BY_HAND + "(cut-off),,555,,\n")
    card = stumpwise.load(tmp_path / "card.csv").refit(X, y)
    ages = pd.cut(X.age, [0, 30, 49, 99], labels=False)
    marks = np.column_stack([ages == 1, ages == 2, X.home == "rent"])
    expected = LogisticRegression(C=1e9).fit(marks, y).predict_proba(marks)
    assert card.predict_proba(X) == pytest.approx(expected, abs=0.01)
    table = card.terms()["age"]
    assert table["bin"].to_list() == ["<= 30", "> 30 and < 50", ">= 50", "missing"] and card.cutoff == 555
    assert table["rows"].to_list() == [*np.bincount(ages), 0]
    assert table["bad_rate"][:3].to_list() == pytest.approx(pd.Series(y == "default").groupby(ages).mean().tolist())


def test_a_refit_keeps_the_directions_and_codes_in_the_cards_file(tmp_path):
    X, y = coded_rows()
    coded("card").save(tmp_path / "card.csv")
    card = stumpwise.load(tmp_path / "card.csv")
    assert (card.monotonic_cst, card.special_codes) == ({"months": -1}, CODES)
    assert np.abs(card.refit(X, y).points(X) - coded("card").points(X)).mean() < 4
    points = card.refit(X, ~y).terms()["months"]["points"]
    assert points[:-4].n_unique() == 1 and points[-4] < points[-2]
    with pytest.raises(ValueError, match="rows of both its classes"):
        card.refit(X[y], y[y])


def test_a_refit_takes_weights_and_every_kind_of_column():
    (X, y), card = rows(), pickle.loads(pickle.dumps(fitted()))
    plain = card.refit(X, y).points(X)
    assert np.corrcoef(plain, fitted().points(X))[0, 1] > 0.98
    assert np.median(card.refit(X, y, np.where(y == "paid", 4, 1)).points(X) - plain) == pytest.approx(40, abs=3)


@pytest.mark.parametrize("code", [-9, np.nan])
def test_columns_that_lack_a_record_together_share_its_cost(code):
    rng = np.random.default_rng(0)
    X, absent = rng.normal(size=(20_000, 3)), rng.random(20_000) < 0.03
    y = rng.logistic(size=len(X)) < np.where(absent, 0.5, X @ [1, 0.5, 0.3] - 3)
    X[absent] = code
    card = ScorecardClassifier(bad=True, special_codes=[-9], random_state=0).fit(X, y)
    line, costs = "is -9" if code == -9 else "missing", []
    for table in card.terms().values():
        costs.append(np.average(table["points"], weights=table["rows"]) - table.filter(bin=line)["points"][0])
    assert min(costs) > 25 and np.ptp(costs) < 3
    assert card.predict_proba(X)[absent, 1][0] == pytest.approx(y[absent].mean(), abs=0.04)


@pytest.mark.parametrize("signs", [None, {"months": -1}])
def test_a_bin_without_rows_follows_its_neighbour_and_makes_no_reasons(signs):
    X, y = coded_rows()
    X.loc[X.index[~y][:3], "months"] = 300
    bins = {"months": [-50, *range(12, 37, 24), ">= 200", 400]}
    card = ScorecardClassifier(bad=True, special_codes=CODES, bins=bins, monotonic_cst=signs, random_state=0).fit(X, y)
    for _ in range(2):
        table = card.terms()["months"]
        assert table["rows"].gather([0, 4, 5]).to_list() == [0, 3, 0]
        assert table["points"][0] == table["points"][1] and table["points"][:6].max() == table["points"][3]
        assert "months" not in card.reasons(X[X.months.between(37, 90)])
        card.refit(X, y)


def test_a_refit_says_what_it_would_otherwise_pass_over(tmp_path):
    X, y = coded_rows()
    X = X.assign(home=np.where(X.debt > 0, "rent", "own"))
    card = ScorecardClassifier(bad=True, bins={"home": ["rent"]}, random_state=0).fit(X, y, np.where(y, 1, 10))
    with pytest.warns(UserWarning, match="trained with weights"):
        pickle.loads(pickle.dumps(card)).refit(X, y)
    card.report(tmp_path / "pack.html", X, y)
    assert "They have no weights" in (tmp_path / "pack.html").read_text("utf-8")
    card.report(tmp_path / "pack.html", X, y, np.where(y, 1, 10))
    assert "They have no weights" not in (tmp_path / "pack.html").read_text("utf-8")
    card.save(path := tmp_path / "card.csv")
    path.write_text(path.read_text().replace("rent", "Rent"))
    with pytest.warns(UserWarning, match="no row's 'home' is \"Rent\""):
        stumpwise.load(path).refit(X[::-1], y[::-1], np.where(y[::-1], 1, 10))
    with pytest.raises(ValueError, match="keeps the card's bins"):
        card.set_params(bins={"age": [30]}).refit(X, y)


def test_a_bad_class_that_may_have_been_renamed_is_not_passed_over():
    X, y = coded_rows()
    assert y.mean() < 1 / 3
    with pytest.warns(UserWarning, match="names the class that most rows have"):
        ScorecardClassifier(bad=1).fit(X, 1 - np.asarray(y, int))
    with pytest.raises(ValueError, match="the cut-off needs it"):
        ScorecardClassifier(bad="late", cutoff=500).fit(X, np.asarray(X.debt > 0, int))
