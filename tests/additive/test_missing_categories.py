"""Blanks in a column of categories have a score of their own, and new categories have none."""

import numpy as np
import pandas as pd
import pytest
from export.runtimes import RUNTIMES, assert_agrees
from numpy.testing import assert_allclose

import stumpwise

X = pd.DataFrame({"colour": ["red", "blue", None] * 60, "shop": np.repeat([3, 5, np.nan], 60)})
y = np.tile([1.0, 2, 9], 60) + np.repeat([0, 10, 50], 60)
NEW = pd.DataFrame({"colour": ["red", None, "NA", "", "green", "green"], "shop": [3, 5, np.nan, 4, np.nan, 4]})


@pytest.fixture(scope="module")
def model():
    return stumpwise.AdditiveRegressor(categorical_features=["shop"], random_state=0).fit(X, y)


def test_a_missing_value_is_learned_and_a_new_category_is_average(model, tmp_path):
    model.save(tmp_path / "model.json")
    assert_allclose(stumpwise.load(tmp_path / "model.json").predict(NEW), [1, 19, 59, 29, 54, 24], atol=0.01)


@pytest.mark.parametrize("run", RUNTIMES, ids=lambda run: run.__name__[4:])
def test_every_export_tells_them_apart(model, run, tmp_path):
    assert_agrees(run, model, NEW, tmp_path)


def test_beside_free_text():
    model = stumpwise.AdditiveRegressor(categorical_features=["shop"], text_features=["note"], random_state=0)
    assert_allclose(model.fit(X.assign(note="a b"), y).predict(X.assign(note="b")), y, atol=0.01)
