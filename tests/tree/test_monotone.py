"""Monotone constraints in the built-in trees."""

import numpy as np
import pandas as pd
import pytest
import reference
import synthetic_tables
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV, AdaBoostRegressor, AdaBoostRegressorCV, algorithms, load
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION
from stumpwise.tree.monotone import pool_violators

SIGNS = {0: 1, 1: -1, 3: 1}  # the target does not follow the last two, which have missing values
KINDS = [
    (n, kind.name) for n, task in ((2, CLASSIFICATION), ("values", REGRESSION)) for kind in algorithms.for_task(task)
]


def rows(classes, seed=0):
    X, y, w = synthetic_tables.rows(seed, 500, classes)
    X = np.column_stack([X, np.random.default_rng(seed).integers(70, size=500)])
    return X, np.exp(y / 3) if classes == "values" else y, w


def worst_fall(model, X, signs=SIGNS):
    """The most that any row's prediction moves against a constraint, as the column runs through its values."""
    worst = 0.0
    for j, sign in signs.items():
        grid = np.unique(X[~np.isnan(X[:, j]), j])
        grid = np.r_[-np.inf, grid[:: len(grid) // 60 + 1], np.inf]
        varied = X[:150].repeat(len(grid), axis=0)
        varied[:, j] = np.tile(grid, 150)
        found = model.predict_proba(varied)[:, 1] if hasattr(model, "predict_proba") else model.predict(varied)
        worst = max(worst, (-sign * np.diff(found.reshape(150, -1))).max())
    return worst


@pytest.mark.parametrize(("classes", "algorithm"), KINDS)
@pytest.mark.parametrize(
    "shape",
    [
        {"max_depth": 1},
        {"max_depth": 6},
        {"max_leaf_nodes": 40, "max_bins": 16, "subsample": 0.7, "category_splits": "sets"},
    ],
    ids=str,
)
def test_it_holds_exactly(classes, algorithm, shape):
    X, y, w = rows(classes)
    kind = AdaBoostRegressor if classes == "values" else AdaBoostClassifier
    model = kind(
        algorithm=algorithm, n_estimators=25, learning_rate=0.5, categorical_features=[5, 6], random_state=0, **shape
    )
    if shape["max_depth" if "max_depth" in shape else "max_bins"] > 1:
        assert worst_fall(model.fit(X, y, w), X) > 0
    model.set_params(monotonic_cst=SIGNS).fit(X, y, w)
    assert worst_fall(model, X) == worst_fall(model, rows(classes, 1)[0]) == 0
    assert model.score(X, y) > (0.15 if classes == "values" else 0.65)


@pytest.mark.parametrize("classes", [2, "values"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_stump_is_the_best_of_those_in_order(classes, sign):
    X = np.random.default_rng(0).random((3000, 1))  # enough distinct values for a search inside the bins
    y = np.sin(9 * X[:, 0]) + np.random.default_rng(1).normal(size=3000)
    y = y if classes == "values" else (y > 0) * 1.0
    stats, masks = np.column_stack([np.ones(3000), y, y * y]), X[:, 0] <= np.sort(X[:, 0])[:-1, None]
    left, right = masks @ stats, ~masks @ stats
    in_order = sign * (right[:, 1] / right[:, 0] - left[:, 1] / left[:, 0]) > 0
    best = masks[np.where(in_order, reference.squared(left) + reference.squared(right), np.inf).argmin()]
    model = AdaBoostRegressor(algorithm="squared") if classes == "values" else AdaBoostClassifier(algorithm="gentle")
    model.set_params(n_estimators=1, max_depth=1, monotonic_cst=[sign]).fit(X, y)
    assert ((X[:, 0] <= model.model_.learners.nodes["threshold"][0]) == best).all()


@pytest.mark.parametrize("categorical", [None, [1]])
def test_leaves_that_do_not_face_each_other_are_free(categorical):
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat([30, 5, 30, 5], axis=0)
    y = 3 * X[:, 0] + 4 * X[:, 1]  # the first split is on x0, and (0, 1) lies above (1, 0)
    model = AdaBoostRegressor(algorithm="squared", n_estimators=1, max_depth=2, categorical_features=categorical)
    assert_allclose(model.set_params(monotonic_cst={0: 1}).fit(X, y).predict(X), y, atol=1e-12)
    assert model.model_.learners.nodes["column"][0] == 0


def test_violators_are_pooled_at_their_weighted_mean():
    values, pairs = np.array([0.0, 4, 1, 2, 9]), np.array([[0, 1], [1, 2], [2, 3], [3, 4]])
    pool_violators(pairs, values, np.array([1.0, 3, 1, 1, 1]), np.empty(5, np.int64))
    assert_allclose(values, [0, 3, 3, 3, 9])


@pytest.mark.parametrize("classes", [2, "values"])
def test_the_search_keeps_to_it_and_so_do_more_rounds(classes, tmp_path):
    X, y, _ = rows(classes)
    kind = AdaBoostRegressorCV if classes == "values" else AdaBoostClassifierCV
    model = kind(monotonic_cst=SIGNS, additive_share=0.5, random_state=0).fit(X, y)
    model.save(tmp_path / "model.json")
    longer = load(tmp_path / "model.json").set_params(warm_start=True, n_estimators=len(model) + 30).fit(X, y)
    assert worst_fall(model, X) == worst_fall(longer, X) == 0
    with pytest.raises(ValueError, match="was not held to that direction of 'x2'"):
        longer.set_params(monotonic_cst={2: 1}).fit(X, y)
    with pytest.raises(ValueError, match="a monotonic model cannot be mended"):
        model.mend(X[:1], y[1:2], X_old=X, y_old=y)


def test_ordered_categories_and_dates_keep_to_it():
    days, levels = pd.date_range("2020-01-01", periods=900), ["low", "mid", "high", "top"]
    grades = np.random.default_rng(0).integers(4, size=900)
    X = pd.DataFrame({"day": days, "grade": pd.Categorical.from_codes(grades, levels, ordered=True)})
    y = np.arange(900) / 300 + 5 * (days.day_of_week > 4) + np.array([0, 3, 1, 4])[grades]
    model = AdaBoostRegressor(algorithm="squared", monotonic_cst={"day": 1, "grade": 1}).fit(X, y)
    found = np.array([model.predict(X.assign(grade=level)) for level in levels])
    assert min(np.diff(found, axis=0).min(), np.diff(found, axis=1).min()) >= 0
    assert np.ptp(found, axis=0).min() > 0 and np.ptp(found, axis=1).min() > 0


@pytest.mark.parametrize(
    ("classes", "parameters", "message"),
    [
        (3, {}, "monotonic_cst cannot be used with 3 classes"),
        (3, {"multi_class": "ovr"}, "monotonic_cst cannot be used with 3 classes"),
        ("labels", {}, "monotonic_cst cannot be used with 3 labels"),
        (2, {"categorical_features": [0]}, "the category column 'x0': it has no order"),
        (2, {"estimator": LogisticRegression()}, "monotonic_cst cannot be used with estimator"),
        (2, {"monotonic_cst": {0: 2}}, "monotonic_cst must be a list or dict of -1, 0 and 1"),
        (2, {"monotonic_cst": {"age": 1}}, "monotonic_cst names 'age', which X has no column for"),
    ],
)
def test_it_is_refused_where_it_cannot_hold(classes, parameters, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier(**{"monotonic_cst": {0: 1}} | parameters).fit(*rows(classes))
