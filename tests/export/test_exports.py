"""Every export, run by its real runtime, against the model's own predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from export import old_onnx
from export.kinds import CLASSIFIERS, KINDS, fitted, new_rows
from export.runtimes import EVERY_RUNTIME, RUNTIMES, assert_agrees, run_oldest_onnx
from sklearn.datasets import load_breast_cancer, load_iris

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, AdditiveRegressor

AWKWARD = [
    "it's",
    'say "a"',
    "-- no",
    "*/ /* //",
    "two\nlines\r.",
    "中文",
    "??/",
    "back\\",
    "%s {{ x }} $1 ?",
    "; DROP",
]


@pytest.fixture(params=EVERY_RUNTIME, ids=lambda run: run.__name__[4:])
def agrees(request, tmp_path):
    return lambda model, X: assert_agrees(request.param, model, X, tmp_path)


@pytest.fixture
def all_agree(tmp_path):
    """For models that are slow to fit."""
    return lambda model, X: [assert_agrees(run, model, X, tmp_path) for run in RUNTIMES]


def on_thresholds(model, X):
    """Copies of rows with a value on a threshold, and just either side of it."""
    nodes = model.model_.learners.nodes
    splits = nodes[(nodes["column"] >= 0) & (nodes["category_set"] < 0)][:100]
    rows = X.sample(3 * len(splits), replace=True, random_state=0).reset_index(drop=True)
    for j in np.unique(splits["column"]):
        edges = splits["threshold"][:, None]
        values = np.nextafter(edges, edges + [-np.inf, 0, np.inf], where=np.isfinite(edges), out=edges.repeat(3, 1))
        rows.isetitem(j, np.where((splits["column"] == j).repeat(3), values.ravel(), rows.iloc[:, j]))
    return rows


def hard_rows(model, X):
    """Real rows, rows on thresholds, and rows with shuffled columns, more missing values and unseen categories."""
    random = np.random.default_rng(0)
    real = X.sample(300, random_state=0).reset_index(drop=True)
    odd = real.apply(lambda column: column.iloc[random.permutation(300)].reset_index(drop=True))
    odd = odd.mask(random.random(odd.shape) < 0.1)
    for name in X.select_dtypes(exclude="number"):
        odd.loc[random.random(300) < 0.1, name] = "unseen"
    return pd.concat([real, odd, on_thresholds(model, real)], ignore_index=True)


@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_and_column(kind, depth, agrees):
    agrees(fitted(kind, depth, 8), new_rows())


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize(
    ("name", "algorithm"),
    [(name, algorithm) for name in ("adult.csv.gz", "soybean.csv") for algorithm in CLASSIFIERS]
    + [("california_housing.csv.gz", algorithm) for algorithm in ("R2", "squared")],
)
@pytest.mark.slow
def test_real_tables(name, algorithm, depth, table, all_agree):
    X, y = table(name)
    kind = AdaBoostRegressor if name.startswith("california") else AdaBoostClassifier
    rounds = 3 if name == "soybean.csv" and algorithm != "SAMME" and depth > 1 else 20
    model = kind(algorithm=algorithm, max_depth=depth, n_estimators=rounds, random_state=0).fit(X[::2], y[::2])
    all_agree(model, hard_rows(model, X))


@pytest.mark.parametrize("load", [load_iris, load_breast_cancer])
def test_the_default_model(load, agrees):
    """Some of its roots have a leaf on one side and a split on the other."""
    X, y = load(return_X_y=True)
    agrees(AdaBoostClassifier().fit(X, y), X)


@pytest.mark.parametrize("kind", ["two-SAMME", "value-R2"])
def test_an_onnx_runtime_that_is_too_old_refuses_the_file(kind, tmp_path):
    with pytest.raises(RuntimeError, match="Could not find an implementation for TreeEnsemble"):
        run_oldest_onnx(fitted(kind, 1, 8), new_rows(), tmp_path, old_onnx.TOO_OLD)


def test_large_sets_inside_each_other_are_refused_by_runtimes_that_would_unroll_them(tmp_path):
    random = np.random.default_rng(0)
    codes, effects = random.integers(300, size=(3000, 2)), random.normal(size=300)
    X = pd.DataFrame(codes, columns=["a", "b"]).map("k{}".format)
    model = AdaBoostClassifier(algorithm="logit", max_depth=4, n_estimators=5).fit(X, effects[codes].sum(axis=1) > 0)
    assert_agrees(run_oldest_onnx, model, X, tmp_path)
    with pytest.raises(RuntimeError, match="Unsupported model IR version: 11"):
        run_oldest_onnx(model, X, tmp_path, old_onnx.TOO_OLD)


def test_scores_too_far_apart_for_an_exponential(agrees):
    for y in (np.arange(300) // 150, np.arange(300) // 100):
        model = AdaBoostClassifier(algorithm="gentle").fit(X := np.arange(300.0)[:, None], y)
        agrees(model._set_model(replace(model.model_, link=replace(model.model_.link, temperature=1e6))), X)


def noise(n_rows=300, n_columns=3):
    return np.random.default_rng(0).normal(size=(n_rows, n_columns))


@pytest.mark.parametrize(
    "model",
    [
        AdaBoostClassifier(algorithm="real"),
        AdaBoostClassifier(max_leaf_nodes=3),
        AdaBoostRegressor(max_depth=1, learning_rate=0.001, loss="square", random_state=0),
    ],
    ids=["stumps", "trees", "median"],
)
@pytest.mark.slow
def test_2000_rounds(model, all_agree):
    X = pd.DataFrame(noise())
    model.set_params(n_estimators=2000).fit(X[[0, 1]], (X.sum(axis=1) > 0).astype(int))
    assert len(model) == 2000
    all_agree(model, on_thresholds(model, X[[0, 1]])[:90])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_tied_votes(n_classes, agrees):
    X = noise(600)
    y = np.random.default_rng(1).integers(n_classes, size=300)
    model = AdaBoostClassifier(algorithm="SAMME.R", max_depth=12, n_estimators=6).fit(X[:300], y)
    scores = np.sort(model.predict_proba(X), axis=1)
    assert (scores[:, -1] - scores[:, -2] < 1e-12).any()
    agrees(model, X)


@pytest.mark.parametrize("y", [np.arange(300) % 2, np.arange(2048)], ids=["tall", "bushy"])
def test_very_deep_trees(y, agrees):
    X = np.arange(len(y), dtype=float)[:, None]
    agrees(AdaBoostRegressor(max_depth=1000, n_estimators=1, resample=False).fit(X, y), X)


@pytest.mark.parametrize("scale", [1e-99, 1e-50, 1e50])
@pytest.mark.parametrize(
    "model", [AdaBoostRegressor(), AdaBoostRegressor(algorithm="squared"), AdditiveRegressor()], ids=repr
)
def test_targets_of_any_size(model, scale, all_agree):
    X = pd.DataFrame(noise())
    all_agree(model.fit(X, (X[0] + 9) * scale), X)


@pytest.mark.parametrize(
    "constants",
    [{"temperature": 1 + 1e-8}, {"temperature": 1e50, "base": np.array([1e-50])}],
    ids=lambda constants: list(constants)[-1],
)
def test_constants_that_are_zero_or_one_in_single_precision(constants, agrees):
    X = pd.DataFrame(noise())
    model = AdaBoostClassifier(algorithm="gentle", n_estimators=5).fit(X, X[0] + X[1] > 0)
    if "base" in constants:
        model.model_.learners.values[:] *= 1e-50
    agrees(model._set_model(replace(model.model_, link=replace(model.model_.link, **constants))), X)


@pytest.mark.parametrize("scale", [1e-310, 1e-100, 1e-9, 1e15, 1e100, 1e307])
def test_thresholds_of_any_size(scale, agrees):
    X = pd.DataFrame(noise() * scale)
    model = AdaBoostClassifier(algorithm="gentle", n_estimators=100).fit(X, noise()[::-1, 0] > 0)
    agrees(model, on_thresholds(model, X))


@pytest.mark.parametrize("depth", [1, 3])
def test_awkward_names_categories_and_labels(depth, agrees):
    random = np.random.default_rng(0)
    names = [*AWKWARD, "label", "probabilities", "constant0", "place", "x0", "t"]
    X = pd.DataFrame(
        random.choice([*AWKWARD, "nan", "None", "NULL", "1", "1.0", "a", "A", "a "], (400, 16)), None, names
    )
    model = AdaBoostClassifier(max_depth=depth, algorithm="gentle", n_estimators=60 // depth**2)
    agrees(model.fit(X, random.choice(AWKWARD, 400)), X.mask(random.random(X.shape) < 0.1))


@pytest.mark.parametrize("values", [[2**60, 2**60 + 1, 5, 6], ["a", 1, 2.5, True], [0, 1e-3, -7, 2**53]], ids=str)
def test_categories_of_other_types(values, agrees):
    X = pd.DataFrame({"kind": np.array(values * 10, object)})
    model = AdaBoostClassifier(categorical_features=["kind"]).fit(X, [0, 1, 0, 1] * 10)
    agrees(model, X)


@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor])
@pytest.mark.parametrize("n_categories", [6, 300])
def test_splits_on_sets_inside_each_other(n_categories, kind, agrees):
    codes = np.random.default_rng(0).integers(n_categories, size=(600, 1))
    X = pd.DataFrame({"kind": [f"k{code}" for code in codes[:, 0]]})
    agrees(kind(max_depth=6, random_state=0).fit(X, codes[:, 0] % 5), X)


@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor])
@pytest.mark.parametrize("value", [1.0, "same"])
def test_a_model_without_splits(kind, value, agrees):
    X = pd.DataFrame({"constant": [value] * 30})
    agrees(kind(random_state=0).fit(X, [0, 1, 1] * 10), X)


def test_single_leaves_among_trees(agrees):
    X, y = np.arange(20.0)[:, None], np.append(np.ones(18), [2, 3])
    model = AdaBoostRegressor(subsample=0.3, learning_rate=0.01, max_depth=2, random_state=0).fit(X, y)
    assert {1} < set(np.diff(model.model_.learners.starts))
    agrees(model, X)


@pytest.mark.parametrize("labels", [[False, True], [-1.0, 4.0, 5.0], [-(2**62), 2**62], range(70)], ids=str)
def test_labels_keep_their_values(labels, agrees):
    X = noise(210)
    agrees(AdaBoostClassifier(max_depth=3, n_estimators=5).fit(X, np.resize(list(labels), 210)), X)
