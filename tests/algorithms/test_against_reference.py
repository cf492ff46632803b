"""Every algorithm, tree shape and layout of rows against the slow reference."""

import numpy as np
import pytest
import reference
import synthetic_tables
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from stumpwise import AdaBoostClassifier, AdaBoostRegressor

SHAPES = [{}, {"max_depth": 3}, {"max_leaf_nodes": 5}, {"max_depth": 2, "min_samples_leaf": 25}]
ROUNDS = 12

shapes = pytest.mark.parametrize("shape", SHAPES, ids=str)


def assert_matches(expected, X, y, w, kind=AdaBoostClassifier, **parameters):
    """Dense, sparse, and binned with a bin for every value."""
    for table, max_bins in ((X, None), (csr_array(X), None), (X, 2000)):
        model = kind(n_estimators=ROUNDS, max_bins=max_bins, **parameters).fit(table, y, w)
        found = synthetic_tables.scores(model, table)
        if parameters.get("algorithm") == "logit" and y.ndim == 1 and y.max() > 1:
            found = model.decision_function(table)
        assert_allclose(found, expected.reshape(found.shape), rtol=1e-7, atol=1e-7)


@shapes
@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize("criterion", ["gini", "entropy", "error"])
def test_samme(criterion, classes, shape):
    if criterion == "error" and shape == {"max_depth": 3}:
        shape = {"max_depth": 2}  # its splits often gain nothing, and which of those is taken decides the next level
    X, y, w = synthetic_tables.rows(1, classes=classes)
    expected, _ = reference.samme(X, y, w, ROUNDS, 0.9, getattr(reference, criterion), **shape)
    assert_matches(expected, X, y, w, criterion=criterion, learning_rate=0.9, **shape)


@shapes
@pytest.mark.parametrize("classes", [2, 4])
def test_samme_r(classes, shape):
    X, y, w = synthetic_tables.rows(2, classes=classes)
    expected = reference.samme_r(X, y, w, ROUNDS, 0.1, **shape)
    assert_matches(expected, X, y, w, algorithm="SAMME.R", learning_rate=0.1, **shape)


@shapes
@pytest.mark.parametrize("classes", [2, 4, "labels"])
@pytest.mark.parametrize("algorithm", ["real", "gentle", "logit", "squared"])
def test_real_valued_votes(algorithm, classes, shape):
    X, y, w = synthetic_tables.rows(3, classes=classes)
    if algorithm == "logit":
        expected = reference.logit(X, y, w, ROUNDS, 0.5, **shape)
    elif algorithm == "squared":
        expected = reference.l2_boost(X, reference.signs(y), w, ROUNDS, 0.5, **shape)
    else:
        expected = reference.by_label(algorithm, X, y, w, ROUNDS, 0.5, **shape)
    assert_matches(expected, X, y, w, algorithm=algorithm, learning_rate=0.5, **shape)


@shapes
def test_discrete_votes_on_many_labels(shape):
    X, y, w = synthetic_tables.rows(4, classes="labels")
    assert_matches(reference.by_label("discrete", X, y, w, ROUNDS, **shape), X, y, w, **shape)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("max_weight", [1, 2.5])
def test_capped_weights(max_weight, classes):
    X, y, w = synthetic_tables.rows(5, classes=classes)
    capped = {"max_weight": max_weight, "max_depth": 2}
    assert_matches(reference.samme(X, y, w, ROUNDS, **capped)[0], X, y, w, **capped)
    assert_matches(reference.by_label("gentle", X, y, w, ROUNDS, **capped), X, y, w, algorithm="gentle", **capped)


@pytest.mark.parametrize("shape", [{"max_depth": 1}, *SHAPES[1:]], ids=str)
@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_regression(loss, shape):
    X, y, w = synthetic_tables.rows(6, classes="values")
    expected = reference.r2(X, y, w, ROUNDS, loss=loss, **shape)
    assert_matches(expected, X, y, w, AdaBoostRegressor, loss=loss, resample=False, **shape)
    expected = reference.l2_boost(X, y[:, None], w, ROUNDS, **shape)
    assert_matches(expected, X, y, w, AdaBoostRegressor, algorithm="squared", **shape)


@pytest.mark.parametrize("depth", [1, 3])
def test_the_best_set_of_categories_is_found(depth):
    X, y, w = synthetic_tables.rows(7)
    expected, _ = reference.samme(X, y, w, ROUNDS, max_depth=depth, categorical=(3, 5))
    assert_matches(expected, X, y, w, max_depth=depth, categorical_features=[3, 5])
    expected = reference.logit(X, y, w, ROUNDS, max_depth=depth, categorical=(3, 5))
    assert_matches(expected, X, y, w, algorithm="logit", max_depth=depth, categorical_features=[3, 5])


@pytest.mark.slow
def test_ten_thousand_rounds_stay_finite_and_right():
    X, y, w = synthetic_tables.rows(8, n=60)
    X = X[:, :2]
    model = AdaBoostClassifier(n_estimators=10_000).fit(X, y, w)
    scores, alphas = reference.samme(X, y, w, 10_000)
    assert len(model) == 10_000 and np.isfinite(model.predict_log_proba(X)).all()
    # Boosting is chaotic, so rounding parts two right runs in the end. Our own rounds can be replayed for ever.
    assert_allclose(model.estimator_weights_[:300], alphas[:300], rtol=1e-7)
    assert (model.predict(X) == (scores[:, 0] > 0)).all()
    assert_allclose(model.estimator_errors_, reference.errors(model, X, y, w), atol=1e-9, rtol=0)


@pytest.mark.parametrize("max_bins", [None, 255])
@pytest.mark.parametrize("depth", [1, 3, 5])
@pytest.mark.parametrize("algorithm, classes", [("SAMME", 2), ("SAMME", 4), ("real", 2), ("gentle", 2)])
def test_strong_learners_do_not_magnify_rounding(algorithm, classes, depth, max_bins):
    """A small error means large factors on the weights, and so on any rounding in the sums that are carried."""
    for seed in range(5):
        X, y, w = synthetic_tables.rows(seed, n=150, classes=classes)
        model = AdaBoostClassifier(n_estimators=100, algorithm=algorithm, max_depth=depth, max_bins=max_bins)
        model.fit(X, y, w)
        assert_allclose(model.estimator_errors_[: len(model)], reference.errors(model, X, y, w), rtol=1e-7, atol=1e-11)
