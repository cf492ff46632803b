import numpy as np
import pandas as pd
import pytest
from explained_models import booster
from scipy.sparse import csr_array

from stumpwise.data.schema import Schema
from stumpwise.inspection import report
from stumpwise.inspection.partial_dependence import curves
from stumpwise.inspection.terms import column_directions, describe_trend
from stumpwise.models.terms import Axis, Term


def found(model, X, positive_class=None):
    own = curves(model.model_, model.model_.schema.encode(X), votes=True)
    return {one.name: one for one in column_directions(model.model_, own, 20, positive_class)}


def test_planted_shapes_are_named():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(-1, 1, (10_000, 8)), columns=["up", "down", "hill", "dip", "wave", "gap", "p", "q"])
    X["gap"], X["shop"] = X.gap.where(X.gap < 0.5), random.choice(["x", "y", "z"], len(X))
    X["seldom"], X["mostly"] = (random.random((2, len(X))) < [[0.03], [0.97]]).astype(float)
    y = X.up - X.down - 2 * X.hill**2 + 2 * X.dip**2 + np.sin(7 * X.wave) + X.gap.isna() + (X.shop == "y")
    y += 3 * X.seldom - 3 * X.mostly + 4 * X.p * X.q
    options = {"max_depth": 5, "n_estimators": 300, "learning_rate": 0.15, "min_samples_leaf": 50}
    ways = found(booster("amount", algorithm="squared", **options).fit(X, y), X)
    assert {name: one.trend for name, one in ways.items()} == {
        "up": "rises with it",
        "down": "falls with it",
        "hill": "is highest in the middle",
        "dip": "is lowest in the middle",
        "wave": "rises and falls",
        "gap": "differs by whether it is missing",
        "p": "depends on other columns",
        "q": "depends on other columns",
        "shop": "differs by category",
        "seldom": "rises with it",
        "mostly": "falls with it",
    }
    assert ways["shop"].raising == [("y", pytest.approx(2 / 3, abs=0.1))] and len(ways["shop"].lowering) == 2
    assert ways["gap"].raising[0][0] == "missing" and ways["seldom"].raising == [("> 0.5", pytest.approx(2.9, abs=0.4))]


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_they_speak_of_the_class_that_is_sought(form):
    x = np.arange(40.0)[:, None]
    X, y = form(x), np.where(x[:, 0] > 30, "old", "young")
    model = booster("two").fit(X, y)
    assert found(model, X, 0)["x0"][1:3] == ("old", "rises with it")
    assert found(model, X, 1)["x0"][1:3] == ("young", "falls with it")


def test_each_column_speaks_of_the_class_that_it_moves_most():
    X = np.random.default_rng(0).normal(size=(900, 3))
    y = np.array(list("abc"))[(X * [1, -1, 1]).argmax(axis=1)]
    ways = found(booster("many", algorithm="logit", n_estimators=30).fit(X, y), X)
    assert [ways[f"x{j}"][1:3] for j in range(3)] == [
        ("a", "rises with it"),
        ("b", "falls with it"),
        ("c", "rises with it"),
    ]


def test_words_push_too():
    X, y = pd.DataFrame({"note": ["free cash", "free prize", "see cash", "see prize"] * 5}), [1, 1, 0, 0] * 5
    [(name, one)] = found(booster("two", text_features=["note"]).fit(X, y), X, 1).items()
    assert one.trend == ("rises with the word" if "free" in name else "falls with the word")


def test_rare_categories_are_pooled():
    X = pd.DataFrame({"cabin": pd.Categorical(["none"] * 400 + [f"c{k // 2}" for k in range(20)])})
    y = X.cabin != "none"
    one = found(booster("two").fit(X, y), X, 1)["cabin"]
    assert [[name for name, _ in side] for side in (one.raising, one.lowering)] == [["the rare categories"], ["none"]]


def curve(heights, rows):
    values, rows = np.append(heights, 0.0)[:, None], np.append(rows, 0)
    return Term((Axis(0, np.arange(len(heights) - 1.0)),), values, 0 * values, rows, rows)


@pytest.mark.parametrize(
    ("heights", "rows", "expected"),
    [
        ([0, 1, 2, 10], [50, 50, 50, 50], "rises with it"),
        ([0, 5, 4.8, 10], [50, 50, 50, 50], "rises with it"),  # no reader would see that fall
        ([0, 5, 10, 8], [50, 50, 50, 10], "mostly rises"),
        ([0, 6, 4, 10], [50, 50, 50, 50], "mostly rises"),
        ([0, 5, 10, 9], [500, 500, 500, 1], "rises with it"),
        ([0, 5, 10, 2], [500, 500, 500, 1], "mostly rises"),
        ([0, 10, 9, 1], [50, 50, 50, 50], "is highest in the middle"),
        ([0, 10, 0, 10, 0, 10], [50] * 6, "rises and falls"),
        ([0, 1], [5000, 0], "rises with it"),  # too few rows to have been counted
        ([0, 0], [50, 50], "does not change with it"),
    ],
)
def test_only_a_curve_that_rises_is_said_to(heights, rows, expected):
    assert describe_trend(curve(heights, rows), Schema(1), 0) == expected
    opposite = expected.replace("rises", "falls").replace("falls and", "rises and").replace("highest", "lowest")
    assert describe_trend(curve(heights, rows).scaled(-1e200), Schema(1), 0) == opposite


def test_no_single_rows_value_is_quoted():
    X = pd.DataFrame({"pay": [*[10.0] * 20, *[20.0] * 20, 7777, np.nan], "name": ["Ann", *["a", "b"] * 20, "a"]})
    y = X.pay.fillna(-9000) + 9000 * (X.name == "Ann") + 100 * (X.name == "b")
    ways = found(booster("amount", algorithm="squared", n_estimators=100).fit(X, y), X)
    assert {name for one in ways.values() for name, _ in one.raising + one.lowering} <= {"≤ 15", "> 15", "a", "b"}
    assert ways["pay"].raising and ways["name"].lowering


def test_models_that_are_no_sums_speak_of_their_votes():
    X = np.arange(90.0)[:, None]
    (one,) = found(booster("amount", algorithm="R2").fit(X, -X[:, 0]), X).values()
    assert one.trend == "falls with it" and 25 < one.raising[0][1] < 45
    (one,) = found(booster("many", multi_class="ovo").fit(X, np.repeat(list("abc"), 30)), X).values()
    assert "against" in one.subject and one.trend == "rises with it"


@pytest.mark.parametrize("multi_class", ["native", "ovr", "ovo"])
def test_the_figures_of_a_report_in_votes_do_not_depend_on_the_temperature(multi_class):
    X, y = np.arange(90.0)[:, None], np.repeat(list("abc"), 30)
    models = [booster("many", multi_class=multi_class, calibration=factor).fit(X, y) for factor in (1.0, 3.0)]
    plain, scaled = (report._directions(one.model_, curves(one.model_, X, votes=True), None)[0] for one in models)
    assert scaled.raising[0][1] == pytest.approx(plain.raising[0][1])
    if multi_class == "ovo":  # whose scores are not centred, so that they are those of `why`
        assert scaled.raising[0][1] == pytest.approx(models[1].contributions(X, "votes")[:, 0, 0].max())
