"""Subsamples: their rows, their weights, and the models that grow on them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

from stumpwise import AdaBoostClassifier, AdaBoostRegressor
from stumpwise.data.sampling import Sampler
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.tree import learner, rows
from stumpwise.tree.forest import find_leaves


def sampler(share, **more):
    return Sampler(np.random.RandomState(0), 0, share, **more)


@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
@pytest.mark.parametrize("spread", [0, 2, 100])
def test_it_keeps_the_share_that_was_asked_for_however_uneven_the_weights(share, spread):
    weights = np.exp(spread * np.random.default_rng(0).uniform(-3, 0, 50_000))
    draws = sampler(share)
    sizes = [len(draws.draw(weights, number)[1].rows) for number in range(10)]
    assert np.mean(sizes) == pytest.approx(share * 50_000, rel=0.1)


@pytest.mark.parametrize("shape", ["classes", "labels", "targets", "zeros"])
def test_every_rows_weight_is_right_on_average(shape):
    random, draws = np.random.default_rng(0), sampler(0.4)
    weights = random.uniform(0.3, 3, (40, 3) if shape == "labels" else 40)
    targets = {"targets": random.normal(size=40), "zeros": np.zeros(40)}.get(shape, np.empty(0))
    totals = np.zeros_like(weights)
    for number in range(6000):
        fitted, sample = draws.draw(weights, number, 0, targets)
        totals[sample.rows] += fitted[sample.rows]
    assert_allclose(totals / 6000, weights, rtol=0.25)
    assert totals.sum() / 6000 == pytest.approx(weights.sum(), rel=0.01)


def test_rows_that_matter_are_always_kept_with_their_own_weights():
    weights, targets = np.ones((2, 20_000))
    weights[::500], targets[1::500] = 1000, -1000
    fitted, sample = sampler(0.05).draw(weights, 0, 0, targets)
    certain = np.flatnonzero(np.abs(weights * targets) > 1)
    assert np.isin(certain, sample.rows).all()
    assert_array_equal(fitted[certain], weights[certain])


def test_threads_draw_the_same_rows():
    weights = np.random.default_rng(0).exponential(size=200_001)
    with ThreadPool(3) as threads:
        (alone, one), (shared, other) = sampler(0.1).draw(weights, 0), sampler(0.1, threads=threads).draw(weights, 0)
    assert_array_equal(one.rows, other.rows)
    assert_array_equal(alone[one.rows], shared[one.rows])


def untidy(n_rows=5003):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "smooth": random.normal(size=n_rows),
            "missing": np.where(random.random(n_rows) < 0.2, np.nan, random.normal(size=n_rows)),
            "few": random.integers(-3, 4, n_rows) * 1.0,
            "kind": pd.Categorical(np.where(random.random(n_rows) < 0.1, np.nan, random.integers(0, 9, n_rows))),
        }
    )
    y = np.sin(3 * X.smooth) + X.missing.fillna(2) * (X.few > 0) + X.kind.cat.codes % 3 + random.normal(size=n_rows)
    return X, y.to_numpy()


FITS = [
    {"algorithm": "SAMME", "max_depth": 1},
    {"algorithm": "SAMME", "max_depth": 5, "min_samples_leaf": 3},
    {"algorithm": "gentle", "max_depth": 4, "classes": 3},
    {"algorithm": "logit", "max_leaf_nodes": 40, "max_bins": 32},
    {"algorithm": "logit", "max_depth": 3, "classes": 3},
    {"algorithm": "logit", "max_leaf_nodes": 20, "max_bins": 1000, "max_features": 1},
    {"algorithm": "squared", "max_leaf_nodes": 256, "classes": 0},
    {"algorithm": "squared", "max_depth": 30, "classes": 0},
]


def fit(X, y, classes=2, **options):
    options |= {"n_estimators": 6, "learning_rate": 0.5, "random_state": 0}
    if not classes:
        return AdaBoostRegressor(**options).fit(X, y)
    labels = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    return AdaBoostClassifier(calibration="training", **options).fit(X, labels)


@pytest.mark.parametrize("options", FITS, ids=str)
def test_every_row_gets_the_leaf_that_its_values_lead_to(options, monkeypatch):
    real, checked = learner.all_leaves, []

    def compared(binned, nodes, sets, *more):
        found, expected = real(binned, nodes, sets, *more), np.empty(5003, np.int32)
        find_leaves(binned.raw, nodes, sets, np.arange(5003, dtype=np.uint32), expected)
        checked.append(np.array_equal(found, expected))
        return found

    monkeypatch.setattr(learner, "all_leaves", compared)
    fit(*untidy(), subsample=0.2, **options)
    assert len(checked) >= 6 and all(checked)


@pytest.mark.parametrize("options", FITS, ids=str)
def test_a_copy_of_the_sample_gives_the_same_trees(options, monkeypatch):
    monkeypatch.setattr(learner, "_GROUP_CELLS", 0)  # trees that grow side by side take no copies
    in_place, copies, real = fit(*untidy(), subsample=0.2, **options).model_.learners, [], rows.take_rows
    monkeypatch.setattr(rows, "_CACHED_BYTES", 0)
    monkeypatch.setattr(rows, "take_rows", lambda *arguments: copies.append(1) or real(*arguments))
    copied = fit(*untidy(), subsample=0.2, **options).model_.learners
    assert len(copies) >= 6
    assert_array_equal(copied.nodes, in_place.nodes)
    assert_array_equal(copied.values, in_place.values)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("algorithm", ["SAMME", "logit"])
def test_nodes_count_all_the_rows_so_that_contributions_start_from_the_mean(algorithm, sparse):
    X, y = untidy()
    X = X.iloc[:, :3].fillna(0).to_numpy()
    X = csr_array(X) if sparse else X
    model = fit(X, y, algorithm=algorithm, max_depth=3, subsample=0.1)
    for tree in model.model_.learners:
        reached = np.bincount(tree.find_leaves(X), minlength=len(tree.leaves))
        assert_allclose(tree.nodes["rows"][tree.leaves], 0.1 * reached)
        assert tree.nodes["rows"][0] == pytest.approx(500.3)


def test_a_learner_of_your_own_gets_both_classes_however_light_one_is():
    X = np.random.default_rng(0).normal(size=(400, 3))
    model = AdaBoostClassifier(LogisticRegression(), n_estimators=3, subsample=0.2, class_weight={0: 1, 1: 1e4})
    model.set_params(random_state=0, calibration="training").fit(X, (X[:, 0] > 0) * 1)
    assert all(len(own.classes_) == 2 for own in model.estimators_)
    assert model.predict(X[X[:, 0] > 0]).all()


def test_all_the_rows_decide_the_votes():
    X, y = untidy()
    X = X.iloc[:, :3].to_numpy()
    tree = fit(X, y, 0, algorithm="squared", max_depth=3, subsample=0.05).model_.learners[0]
    leaves = tree.find_leaves(X)
    assert_allclose(tree.leaf_votes.values[:, 0], 0.5 * np.bincount(leaves, y - y.mean()) / np.bincount(leaves))


@pytest.mark.parametrize("algorithm", ["SAMME", "real", "gentle", "logit"])
def test_a_tenth_of_the_rows_learns_about_as_well_as_all(algorithm):
    X, y = untidy(40_000)
    options = {"algorithm": algorithm, "max_depth": 3, "learning_rate": 0.5, "random_state": 0}
    whole, tenth = (
        AdaBoostClassifier(subsample=share, **options).fit(X[:30_000], y[:30_000] > 1).score(X[30_000:], y[30_000:] > 1)
        for share in (1.0, 0.1)
    )
    assert tenth > whole - 0.006
