"""Whole numbers that name things."""

import numpy as np
import pandas as pd
import pytest
from export.runtimes import RUNTIMES, assert_agrees
from numpy.testing import assert_array_equal

from stumpwise import AdaBoostClassifierCV, AdaBoostRegressor, AdaBoostRegressorCV, AdditiveRegressor, load

random = np.random.default_rng(0)
X = pd.DataFrame({name: random.integers(1, 46, 3000) for name in ("age", "shop", "noise")})
X["visits"] = random.geometric(0.3, 3000)
y = np.sin(X.age / 7) + random.normal(size=46)[X.shop] + X.visits % 2 + random.normal(size=3000) / 3


@pytest.mark.parametrize("kind", [AdaBoostRegressorCV, AdditiveRegressor])
def test_they_give_the_model_of_declared_categories(kind):
    found, declared = (kind(categorical_features=given, random_state=0).fit(X, y) for given in (None, ["shop"]))
    assert found.model_.schema.numbered == {1}
    assert_array_equal(found.predict(X), declared.predict(X))


def test_the_search_says_so_for_any_task():
    assert AdaBoostRegressorCV(random_state=0).fit(X, y).best_params_["categorical_features"] == ["shop"]
    classes = AdaBoostClassifierCV(random_state=0).fit(X.to_numpy(), y.round().clip(-1, 1))
    assert classes.best_params_["categorical_features"] == [1]


@pytest.mark.parametrize(
    "model",
    [AdaBoostRegressor(), AdditiveRegressor(categorical_features=[]), AdditiveRegressor(monotonic_cst={"shop": 1})],
    ids=str,
)
def test_the_users_word_and_scikit_learns_model_come_first(model):
    assert not model.fit(X, y).model_.schema.categories


@pytest.mark.parametrize("run", RUNTIMES)
def test_exports_take_the_same_input_as_ever(run, tmp_path):
    AdditiveRegressor(interactions=1, random_state=0).fit(X, y).save(tmp_path / "model.json")
    assert_agrees(
        run,
        load(tmp_path / "model.json"),
        X[:100].assign(shop=np.r_[np.arange(-5, 45), np.arange(1.5, 11), X.shop[:40]]),
        tmp_path,
    )
    if run.__name__ == "run_onnx":
        assert [given.name for given in pytest.importorskip("onnx").load(tmp_path / "model.onnx").graph.input] == ["X"]


def test_next_year_is_as_the_last():
    year = np.arange(2015, 2024).repeat(100)
    sales = np.array([100, 110, 120, 130, 140, 60, 90, 150, 170]).repeat(100) + np.random.default_rng(0).normal(
        size=900
    )
    assert AdditiveRegressor(random_state=0).fit(year[:, None] - 2000, sales).model_.schema.numbered
    assert AdditiveRegressor(random_state=0).fit(year[:, None], sales).predict([[2024]]) == pytest.approx(170, abs=1)
