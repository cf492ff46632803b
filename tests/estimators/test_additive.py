"""AdditiveClassifier and AdditiveRegressor, as people use them."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from additive.untidy import TASKS, estimator, fitted, new_rows, rows, scores
from export.runtimes import RUNTIMES, assert_agrees
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

import stumpwise
from stumpwise import AdditiveClassifier, AdditiveRegressor
from stumpwise.additive import design
from stumpwise.export.model_file import to_document


@parametrize_with_checks([AdditiveClassifier(), AdditiveRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def pairs_of(model):
    return [features for features in model.term_features_ if len(features) == 2]


@pytest.mark.parametrize(("task", "least"), [("regression", 0.85), ("two", 0.84), ("many", 0.62)])
def test_it_learns_every_kind_of_column_and_finds_the_pair(task, least):
    model = estimator(task).fit(*rows(task))
    assert model.score(*rows(task, seed=1)) > least
    assert pairs_of(model)[0] == (0, 3)
    assert model.feature_importances_[5:].sum() < 0.02


def test_a_pair_with_no_effect_of_its_own_columns_is_found_and_pairs_are_counted():
    X = np.random.default_rng(0).normal(size=(2000, 8))
    y = (X[:, 2] > 0) ^ (X[:, 6] > 0)
    assert AdditiveClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.93
    for asked, count in (0, 0), (3, 3), (100, 28), ([], 0), (np.array([[6, 2], [2, 6]]), 1):
        found = pairs_of(AdditiveClassifier(interactions=asked, random_state=0).fit(X, y))
        assert len(found) == count and found[:1] == [(2, 6)][:count]


def test_a_strong_column_of_a_wide_table_is_not_paired_with_every_other():
    X = np.random.default_rng(0).normal(size=(3000, 300))
    y = 3 * X[:, 0] + 2 * np.abs(X[:, 1]) + X[:, 2] * (1 + X[:, 3]) + X[:, 3] > np.random.default_rng(1).logistic(
        size=3000
    )
    first, *others = pairs_of(AdditiveClassifier(random_state=0).fit(X, y))
    assert first == (2, 3) and sum(pair[0] < 4 for pair in others) < 5


@pytest.mark.parametrize("copies", [1, 5])
def test_noise_is_not_learned_even_from_duplicated_rows(copies):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2400, 15)), random.random(2400) < 0.3
    model = AdditiveClassifier(random_state=0).fit(X[:400].repeat(copies, axis=0), y[:400].repeat(copies))
    assert log_loss(y[400:], model.predict_proba(X[400:])) < 1.04 * log_loss(y, np.full(2400, 0.3))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("ample_rows", [200_000, 4000])
def test_the_model_is_the_same_at_any_n_jobs(task, ample_rows, monkeypatch):
    monkeypatch.setattr(design, "_AMPLE_ROWS", ample_rows)
    monkeypatch.setattr("stumpwise.additive.fit_terms._THREAD_CELLS", 1)
    one, three = (estimator(task, n_jobs=n_jobs).fit(*rows(task, 12_000)) for n_jobs in (1, 3))
    assert to_document(one.model_)["terms"] == to_document(three.model_)["terms"]
    assert one.score(*rows(task, seed=1)) > fitted(task).score(*rows(task, seed=1))


@pytest.mark.parametrize("task", ["regression", "two"])
@pytest.mark.parametrize("interactions", [0, 10])
def test_constraints_hold_exactly_in_the_whole_model(task, interactions):
    signs = {"age": 1, "income": 1, "noise": -1}
    model = estimator(task, monotonic_cst=signs, interactions=interactions).fit(*rows(task))
    X, grid = new_rows()[:60], np.linspace(-3, 3, 300)
    for name, sign in signs.items():
        swept = X.loc[X.index.repeat(300)].assign(**{name: np.tile(grid, 60)})
        changes = sign * np.diff(scores(model, swept).reshape(60, 300))
        assert changes.min() == 0 and (name == "noise" or changes.sum(axis=1).min() > 0.3)


@pytest.mark.parametrize("task", TASKS)
def test_the_scale_of_the_weights_does_not_matter(task):
    (X, y), weights = rows(task, 500), np.arange(500) % 4
    small, large = (estimator(task).fit(X, y, weights * scale) for scale in (2.0**-40, 2.0**40))
    assert_allclose(scores(small, new_rows()), scores(large, new_rows()), atol=1e-9)


@pytest.mark.parametrize(("scale", "offset"), [(1e-90, 0), (1e90, 0), (1, 1e9)])
def test_nor_do_the_units_of_the_target(scale, offset):
    (X, y), (X_test, y_test) = rows("regression"), rows("regression", seed=1)
    assert estimator("regression").fit(X, y * scale + offset).score(X_test, y_test * scale + offset) > 0.85


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1.0]], [3]),
        ([[1.0], [1.0]], [3, 3]),
        ([[np.nan], [np.nan], [np.nan]], [0, 1, 1]),
        (np.tile([[-np.inf], [0], [np.inf]], (20, 2)), [0, 1, 0] * 20),
        (pd.DataFrame({"a": pd.Categorical([None] * 4), "b": list("wxyz")}), [0, 1, 2, 0]),
    ],
)
@pytest.mark.parametrize("kind", [AdditiveClassifier, AdditiveRegressor])
def test_the_smallest_and_oddest_tables_fit_and_save(kind, X, y, tmp_path):
    model = kind(interactions=1, random_state=0).fit(X, y)
    model.save(tmp_path / "model.json")
    predicted = stumpwise.load(tmp_path / "model.json").predict(X)
    assert_array_equal(predicted, model.predict(X))
    assert min(y) - 0.01 <= predicted.min() <= predicted.max() <= max(y) + 0.01


def test_sparse_rows_learn_as_well_as_dense_ones():
    X = sparse.random_array((4000, 40), density=0.03, format="csr", rng=np.random.default_rng(0))
    y = 5 + X @ np.linspace(-3, 3, 40) + np.random.default_rng(1).normal(size=4000) / 5
    ours, dense = (estimator("regression").fit(part, y[:3000]) for part in (X[:3000], X[:3000].toarray()))
    assert ours.score(X[3000:], y[3000:]) > dense.score(X[3000:], y[3000:]) - 0.02 > 0.85


def test_words_get_terms():
    random = np.random.default_rng(0)
    words = random.choice([f"word{k}" for k in range(200)], (1500, 8))
    X, y = pd.DataFrame({"note": list(map(" ".join, words))}), np.isin(words, ["word3", "word7", "word9"]).any(axis=1)
    model = AdditiveClassifier(text_features=["note"], random_state=0).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.99


def test_memory_does_not_grow_with_the_square_of_the_columns():
    X = np.random.default_rng(0).normal(size=(60, 1500))
    estimator("two").fit(X[:, :5], X[:, 0] > 0)
    tracemalloc.start()
    model = estimator("two").fit(X, X[:, 0] > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * X.nbytes and model.feature_importances_.argmax() == 0


@pytest.mark.parametrize("task", TASKS)
def test_it_is_saved_and_explained_like_any_model(task, tmp_path):
    model, X = fitted(task), new_rows()
    model.save(tmp_path / "model.json")
    for again in stumpwise.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert type(again) is type(model) and again.get_params() == model.get_params()
        assert again.term_features_ == model.term_features_
        assert_array_equal(scores(again, X), scores(model, X))
    assert_allclose(model.contributions(X).sum(axis=1), scores(model, X), atol=1e-9)
    assert "region" in str(model.rules()) and "age" in str(model.why(X))
    with pytest.raises(AttributeError, match="has no rounds to replay"):
        model.trace(*rows(task))


def test_constraints_by_name_survive_saving(tmp_path):
    estimator("two", monotonic_cst={"age": 1, 1: -1}, interactions=0).fit(*rows("two", 200)).save(tmp_path / "m.json")
    assert stumpwise.load(tmp_path / "m.json").monotonic_cst == {"age": 1, 1: -1}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("run", RUNTIMES, ids=lambda run: run.__name__[4:])
def test_every_export_agrees(task, run, tmp_path):
    assert_agrees(run, fitted(task), new_rows(), tmp_path)


@pytest.mark.parametrize(
    ("task", "parameters", "message"),
    [
        ("two", {"interactions": -1}, "interactions must be"),
        ("two", {"interactions": ["age", "day"]}, "a list of pairs"),
        ("two", {"interactions": [("age", "height")]}, "names 'height'"),
        ("two", {"interactions": [("age", 0)]}, "with itself"),
        ("two", {"monotonic_cst": [1, 0]}, "2 entries, but X has 7"),
        ("two", {"monotonic_cst": {"age": 2}}, "-1, 0 and 1"),
        ("two", {"monotonic_cst": {"region": 1}}, "'region': it has no order"),
        ("many", {"monotonic_cst": {"age": 1}}, "4 classes"),
        ("two", {"max_bins": None}, "max_bins must be"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(task, parameters, message):
    with pytest.raises(ValueError, match=message):
        estimator(task, **parameters).fit(*rows(task, 100))


def test_many_labels_are_refused():
    with pytest.raises(ValueError, match="many labels"):
        AdditiveClassifier().fit(np.eye(4), np.eye(4)[:, :2])


@pytest.mark.parametrize(("interactions", "theirs"), [(0, 0.2741), ("auto", 0.2723)])
def test_it_is_as_good_as_the_explainable_boosting_machine_on_adult(table, interactions, theirs):
    X, y = table("adult.csv.gz")
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=0, stratify=y)
    model = AdditiveClassifier(interactions=interactions, random_state=0).fit(X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < 1.01 * theirs
