"""Columns of many categories."""

import numpy as np
import pandas as pd
import pytest
import synthetic_tables
from export.runtimes import RUNTIMES, assert_agrees
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.model_selection import train_test_split

from stumpwise import (
    AdaBoostClassifier,
    AdaBoostClassifierCV,
    AdaBoostRegressor,
    AdaBoostRegressorCV,
    AdditiveClassifier,
    algorithms,
    load,
)
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import make_problem
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION


def shops(classes, n=600, seed=0):
    """Column 6 has 120 categories, and says something of the answer."""
    X, y, w = synthetic_tables.rows(seed, n, classes)
    hint = y > np.median(y) if classes == "values" else y.reshape(n, -1)[:, 0]
    codes = (np.random.default_rng(seed).integers(0, 70, n) + 35 * hint) % 120
    return np.column_stack([X, np.where(np.arange(n) % 17, codes, np.nan)]), y, w


def estimator(classes, **parameters):
    kind = AdaBoostRegressor if classes == "values" else AdaBoostClassifier
    return kind(**{"n_estimators": 12, "categorical_features": [5, 6], "random_state": 0} | parameters)


@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize(
    ("classes", "algorithm"),
    [(n, kind.name) for n, task in ((2, CLASSIFICATION), ("values", REGRESSION)) for kind in algorithms.for_task(task)],
)
def test_a_column_of_noise_costs_next_to_nothing(classes, algorithm, depth):
    costs = {50: [], 400: [], 10**9: []}
    model = estimator(classes, algorithm=algorithm, max_depth=depth, categorical_features=[6])
    for seed in range(3):
        X, y, _ = synthetic_tables.rows(seed, 2400, classes)
        y, scores = np.exp(y / 4) if algorithms.named(algorithm).log_link else y, {}
        for count in (1, *costs):
            noisy = np.column_stack([X, np.random.default_rng(seed).integers(0, count, len(y))])
            scores[count] = model.fit(noisy[:400], y[:400]).score(noisy[400:], y[400:])
        for count, found in costs.items():
            found.append(scores[1] - scores[count])
    assert max(map(np.mean, costs.values())) < (0.02 if classes == "values" else 0.01)


def test_raw_titanic_does_as_well_as_the_cleaned_one(data_file):
    raw = pd.read_csv(data_file("wild/titanic_train.csv"))
    y, scores = raw.pop("Survived"), []
    for X in (raw, raw.drop(columns=["Name", "Ticket", "Cabin"])):
        splits = (train_test_split(X, y, test_size=0.3, random_state=seed) for seed in range(5))
        scores.append(np.mean([AdaBoostClassifier().fit(A, a).score(B, b) for A, B, a, b in splits]))
    assert scores[0] > scores[1] - 0.015


@pytest.mark.parametrize("kind", [AdaBoostRegressor, AdaBoostRegressorCV])
def test_fifty_states_are_learned_from_five_rows_each(kind):
    random = np.random.default_rng(1)
    effects, states, x = 2 * random.normal(size=50), random.integers(0, 50, 2250), random.normal(size=2250)
    X, y = pd.DataFrame({"state": [f"s{k}" for k in states], "x": x}), effects[states] + x / 2
    y += 0.3 * random.normal(size=len(y))
    assert kind(random_state=0).fit(X[:250], y[:250]).score(X[250:], y[250:]) > 0.9


def test_a_row_never_sees_its_own_target():
    X, y, w = shops("values")
    settings = Settings.for_task(REGRESSION, {"categorical_features": [6], "category_splits": "means"})
    problem = make_problem(settings, X, y, w).splittable()
    encoder = TargetEncoder(problem, settings)
    found, folds, codes = encoder.training_rows(problem.data).X[:, -1], encoder._folds, problem.data.X[:, 6]
    centred = y - np.average(y, weights=w)
    others = (codes == codes[:, None]) & (folds != folds[:, None])
    assert_array_equal(np.isnan(found), ~others.any(axis=1))
    known = others.any(axis=1)
    totals, weights = others[known] @ (w * centred) / np.abs(centred).max(), others[known] @ w
    # They are the other folds' means, for some one weight of the prior, to within their rounding.
    assert min(np.ptp(found[known] - totals / (weights + prior)) for prior in np.arange(1, 10, 0.02)) < 0.01


@pytest.mark.parametrize(("count", "n"), [(12, 60), (14, 6000)])
def test_a_few_well_filled_categories_are_split_by_sets(count, n):
    codes, x = np.arange(n) % count, np.arange(n) // count % 2
    X, y = np.column_stack([codes, x]), (codes % 2) ^ x ^ (codes == 0) * x  # most matter only beside x
    assert AdaBoostClassifier(max_depth=3, categorical_features=[0]).fit(X, y).score(X, y) == 1


CASES = [
    (2, {}),
    (2, {"algorithm": "gentle", "max_depth": 4}),
    (2, {"algorithm": "real", "max_depth": 2, "early_stopping": True, "n_iter_no_change": 50}),
    (4, {"max_depth": 5}),
    (4, {"algorithm": "logit", "max_depth": 3, "max_bins": 32}),
    (4, {"multi_class": "ovo", "max_depth": 2}),
    (20, {"algorithm": "real", "max_depth": 2}),
    ("labels", {"algorithm": "real", "max_depth": 2}),
    ("values", {}),
    ("values", {"algorithm": "squared"}),
]


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize(("classes", "parameters"), CASES, ids=str)
def test_the_trace_and_a_warm_start_agree_with_the_fit(classes, parameters, layout, tmp_path):
    X, y, w = shops(classes)
    whole = estimator(classes, **parameters).fit(layout(X), y, w)
    assert whole.feature_importances_[6] > 0
    whole.save(tmp_path / "whole.json")
    found = load(tmp_path / "whole.json").trace(layout(X), y, w)
    assert all(one.as_trained for one in (found.values() if isinstance(found, dict) else [found]))
    estimator(classes, **parameters, n_estimators=5).fit(layout(X), y, w).save(tmp_path / "first.json")
    continued = load(tmp_path / "first.json").set_params(warm_start=True, n_estimators=12).fit(layout(X), y, w)
    assert_allclose(synthetic_tables.scores(continued, X), synthetic_tables.scores(whole, X), atol=1e-8)


def test_going_on_with_other_rows_leaves_the_earlier_trees_as_they_were():
    (X, y, _), (more, answers, _) = shops(2), shops(2, seed=1)
    more[:, 6] += 20  # some are new
    model = estimator(2, max_depth=3, warm_start=True).fit(X, y)
    before = synthetic_tables.scores(model, more)
    model.set_params(n_estimators=20).fit(np.vstack([X, more]), np.append(y, answers))
    assert_allclose(list(model._staged_raw_scores(more))[11], before, atol=1e-9)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_exports_agree(runtime, tmp_path):
    X, y, _ = shops(2)
    model = estimator(2, algorithm="gentle", max_depth=6).fit(X, y)
    assert_agrees(runtime, model, np.vstack([X, shops(2, seed=1)[0] + [0, 0, 0, 0, 0, 0, 20]]), tmp_path)


@pytest.mark.parametrize("way", ["both", "means", "sets"])
def test_a_column_of_serial_numbers_is_used_only_by_free_sets(way):
    X, y, _ = shops("values")
    model = estimator("values", max_depth=7, categorical_features=[0, 6, 7], category_splits=way)
    assert (model.fit(np.column_stack([np.arange(len(y)), X]), y).feature_importances_[0] > 0) == (way == "sets")


@pytest.mark.parametrize("count", [10, 12, 13, 40, 41, 150])
def test_the_search_finds_a_slope_for_each_category_at_any_count(count):
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(count, size=8000), random.normal(size=8000)])
    y = random.normal(size=count)[X[:, 0].astype(int)] * X[:, 1] + 0.5 * random.normal(size=8000)
    model = AdaBoostRegressorCV(categorical_features=[0], random_state=0).fit(X[:6000], y[:6000])
    assert np.mean((model.predict(X[6000:]) - y[6000:]) ** 2) < 0.37  # the noise is 0.25, and the slopes 1


@pytest.mark.parametrize("share", [0.005, 0.5])
@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostClassifierCV, AdditiveClassifier])
def test_a_missing_value_among_thousands_of_codes_is_not_taken_for_a_new_one(kind, share, tmp_path):
    random = np.random.default_rng(0)
    y = random.random(3000) < share
    X = pd.DataFrame({"x": random.normal(size=3000), "cabin": pd.Series(random.permutation(3000)).astype(str).mask(y)})
    kind(categorical_features=["cabin"], random_state=0).fit(X[:2000], y[:2000]).save(tmp_path / "m.json")
    model = load(tmp_path / "m.json")
    assert model.score(X[2000:], y[2000:]) == 1 and model.predict_proba(X[2000:][~y[2000:]])[:, 1].mean() < 0.05


@pytest.mark.parametrize("count", [5, 60])
def test_ordered_categories_are_split_as_their_ranks_are(count):
    random = np.random.default_rng(0)
    ranks, x = random.integers(count, size=500), random.normal(size=500)
    y = np.sin(ranks) + x + random.normal(size=500)
    grades = pd.Categorical.from_codes(ranks, [f"g{k}" for k in random.permutation(count)], ordered=True)
    model = AdaBoostRegressor(algorithm="squared", max_depth=2, n_estimators=20)
    X, numbered = (pd.DataFrame({"x": x, "grade": own}) for own in (grades, ranks))
    assert_allclose(model.fit(X, y).predict(X), model.fit(numbered, y).predict(numbered))
    assert model.fit(X, y).trace(X, y).as_trained


def test_a_category_that_matters_only_beside_another_column_is_found():
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(0, 24, 5000), random.normal(size=5000)])
    y = np.where(X[:, 0] % 2, X[:, 1], -X[:, 1]) > 0
    model = AdaBoostClassifier(max_depth=3, categorical_features=[0]).fit(X[:2500], y[:2500])
    assert model.score(X[2500:], y[2500:]) > 0.95


@pytest.mark.parametrize("count", [30, 150])
@pytest.mark.parametrize("seed", range(3))
def test_a_stronger_column_does_not_hide_the_categories(seed, count):
    random = np.random.default_rng(seed)
    codes, x = random.integers(0, count, 3000), random.uniform(-2, 2, 3000)
    X, y = np.column_stack([codes, x]), 10 * x + random.normal(size=count)[codes]
    model = AdaBoostRegressor(algorithm="squared", learning_rate=0.3, n_estimators=100, categorical_features=[0])
    assert np.std(model.fit(X[:1000], y[:1000]).predict(X[1000:]) - y[1000:]) < 0.6  # without them, 1


def test_a_table_to_look_up_is_learned():
    X, y = pd.DataFrame({"key": [f"k{k}" for k in range(20)]}), np.arange(20) % 2
    assert AdaBoostClassifier().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("count", [6, 60])
def test_a_table_of_counts_means_what_its_rows_would(count):
    shares = np.random.default_rng(0).integers(50, 950, count)
    X, y = np.column_stack([np.arange(count), np.arange(count) % 2]).repeat(2, axis=0), np.tile([1, 0], count)
    counts = np.column_stack([shares, 1000 - shares]).ravel() * (count // 3)
    model = AdaBoostClassifier(algorithm="logit", categorical_features=[0]).fit(X, y, counts)
    assert_allclose(model.predict_proba(X[::2])[:, 1], shares / 1000, atol=0.02)
