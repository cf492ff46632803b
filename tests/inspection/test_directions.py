import numpy as np
import pandas as pd
import pytest
from explained_models import booster
from scipy.sparse import csr_array

from stumpwise.inspection.directions import directions


def found(model, X, y, sought=None):
    features = [entry.feature for entry in model.importance().ranking]
    return {one.name: one for one in directions(model._sample(X, y), features, sought)}


def test_planted_shapes_are_named():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(-1, 1, (3000, 8)), columns=["up", "down", "hill", "dip", "wave", "gap", "p", "q"])
    X["gap"], X["shop"] = X.gap.where(X.gap < 0.5), random.choice(["x", "y", "z"], len(X))
    X["seldom"], X["mostly"] = (random.random((2, len(X))) < [[0.03], [0.97]]).astype(float)
    y = X.up - X.down - 2 * X.hill**2 + 2 * X.dip**2 + np.sin(7 * X.wave) + X.gap.isna() + (X.shop == "y")
    y += 3 * X.seldom - 3 * X.mostly + 4 * X.p * X.q
    ways = found(
        booster("amount", algorithm="squared", max_depth=4, n_estimators=150, learning_rate=0.3).fit(X, y), X, y
    )
    assert {name: one.trend for name, one in ways.items()} == {
        "up": "rises with it",
        "down": "falls with it",
        "hill": "highest in the middle",
        "dip": "lowest in the middle",
        "wave": "rises and falls",
        "gap": "by whether it is missing",
        "p": "depends on other columns",
        "q": "depends on other columns",
        "shop": "by category",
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
    assert found(model, X, y, 0)["x0"][1:3] == ("old", "rises with it")
    assert found(model, X, y, 1)["x0"][1:3] == ("young", "falls with it")


def test_each_column_speaks_of_the_class_that_it_moves_most():
    X = np.random.default_rng(0).normal(size=(900, 3))
    y = np.array(list("abc"))[(X * [1, -1, 1]).argmax(axis=1)]
    ways = found(booster("many", algorithm="logit", n_estimators=30).fit(X, y), X, y)
    assert [ways[f"x{j}"][1:3] for j in range(3)] == [
        ("a", "rises with it"),
        ("b", "falls with it"),
        ("c", "rises with it"),
    ]


def test_words_push_too():
    X, y = pd.DataFrame({"note": ["free cash", "free prize", "see cash", "see prize"] * 5}), [1, 1, 0, 0] * 5
    [(name, one)] = found(booster("two", text_features=["note"]).fit(X, y), X, y, 1).items()
    assert one.trend == ("rises with the word" if "free" in name else "falls with the word")


def test_rare_categories_are_pooled():
    X = pd.DataFrame({"cabin": pd.Categorical(["none"] * 400 + [f"c{k // 2}" for k in range(20)])})
    y = X.cabin != "none"
    one = found(booster("two").fit(X, y), X, y, 1)["cabin"]
    assert [[name for name, _ in side] for side in (one.raising, one.lowering)] == [["the rare categories"], ["none"]]
