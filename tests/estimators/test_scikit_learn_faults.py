"""Inputs on which scikit-learn's AdaBoost goes wrong."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits, make_classification, make_friedman1
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_validate, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from stumpwise import AdaBoostClassifier, AdaBoostRegressor


def rare(share=0.045):
    return make_classification(4000, weights=[1 - share], flip_y=0, random_state=0)


def test_probabilities_of_many_classes_mean_something():
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    model = AdaBoostClassifier(n_estimators=200).fit(X, y)
    shares = model.predict_proba(X_test)
    assert log_loss(y_test, shares) < 0.6
    assert_array_equal(shares.argmax(axis=1), model.predict(X_test))


def test_probabilities_match_a_rare_class():
    X, y = rare()
    assert AdaBoostClassifier().fit(X, y).predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.005)


@pytest.mark.parametrize("k", [2, 4])
def test_the_temperature_is_the_best_for_platts_targets(k):
    X, y = make_classification(500, n_informative=6, n_classes=k, flip_y=0.3, random_state=0)
    logs = AdaBoostClassifier(calibration="training").fit(X, y).predict_log_proba(X)
    doubt = (1 / (np.bincount(y)[y] + 2))[:, None]
    targets = np.where(np.eye(k)[y], 1 - doubt, doubt / (k - 1))
    losses = [-(targets * (t * logs - np.logaddexp.reduce(t * logs, axis=1)[:, None])).sum() for t in (0.999, 1, 1.001)]
    assert np.argmin(losses) == 1


@pytest.mark.parametrize("classes", [2, 3])
def test_a_late_perfect_tree_gets_the_least_weight_that_leaves_no_row_wrong(classes):
    weights = []
    for seed in range(60):
        X, y = make_classification(40, 6, n_informative=4, n_classes=classes, random_state=seed)
        model = AdaBoostClassifier(max_depth=4, calibration="training").fit(X, y)
        if model.stop_reason_ == "perfect_fit" and len(model) > 1:
            weights.append(weight := model.estimator_weights_[len(model) - 1])
            earlier = model.estimator_weights_[: len(model) - 1]
            votes = sum(w * np.eye(classes)[tree.predict(X)] for tree, w in zip(model[:-1], earlier, strict=True))
            behind = (votes.max(axis=1) - votes[np.arange(len(y)), y]).max()
            assert weight == pytest.approx(max(1, behind), rel=1e-5)
            assert model.score(X, y) == 1
    assert min(weights) == 1 < max(weights)


@pytest.mark.parametrize("offset, scale", [(1.7e9, 1), (1e12, 1), (0, 1e-9)])
def test_large_and_small_values_keep_their_digits(offset, scale):
    steps = np.arange(200)
    X, y = offset + scale * steps[:, None], steps > 77
    assert AdaBoostClassifier().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("algorithm", ["R2", "squared"])
@pytest.mark.parametrize("offset, scale", [(1.7e9, 1), (0, 1e-9)])
def test_shifted_or_scaled_targets_give_the_same_model(offset, scale, algorithm):
    X, y = make_friedman1(400, random_state=0)
    model = AdaBoostRegressor(n_estimators=15, algorithm=algorithm, min_samples_leaf=5, random_state=0)
    plain = model.fit(X, y).predict(X)
    assert_allclose((model.fit(X, offset + scale * y).predict(X) - offset) / scale, plain, atol=1e-4)


def test_early_stopping_keeps_the_best_round_under_skewed_noise():
    X, y = make_friedman1(3000, random_state=0)
    y += np.random.default_rng(0).lognormal(0, 1.3, len(y))
    free, stopped = (
        AdaBoostRegressor(n_estimators=100, early_stopping=on, random_state=0).fit(X, y) for on in (False, True)
    )
    assert len(stopped) == stopped.validation_loss_.argmin() + 1
    assert stopped.score(X, y) > free.score(X, y) + 0.1


@pytest.mark.parametrize("rate", [5, 10, 50])
@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "real", "gentle", "logit", "squared", "R2"])
def test_a_great_learning_rate_ends_no_worse_than_it_began(algorithm, rate):
    X, y = make_friedman1(500, random_state=0) if algorithm == "R2" else load_breast_cancer(return_X_y=True)
    kind = AdaBoostRegressor if algorithm == "R2" else AdaBoostClassifier
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = kind(algorithm=algorithm, learning_rate=rate, random_state=0).fit(X, y)
    scores = list(model.staged_score(X, y))
    assert np.isfinite(model.estimator_weights_).all() and scores[-1] >= scores[0]
    assert ["infinite values" in str(warning.message) for warning in caught] == [True] * (
        model.stop_reason_ == "diverged"
    )
    assert algorithm != "SAMME" or model.stop_reason_ == "diverged"


def test_missing_values_and_strings_are_learned():
    X = pd.DataFrame({"size": [1.0, np.nan, 3, np.nan] * 9, "colour": ["red", "blue", "green"] * 12})
    y = X["size"].isna() | (X["colour"] == "green")
    assert AdaBoostClassifier().fit(X, y).score(X, y) == 1


def test_one_round_of_svc_is_svc():
    X, y = load_breast_cancer(return_X_y=True)
    assert_array_equal(AdaBoostClassifier(SVC(), n_estimators=1).fit(X, y).predict(X), SVC().fit(X, y).predict(X))


def test_nearest_neighbours_are_boosted_by_resampling():
    X, y = load_breast_cancer(return_X_y=True)
    model = AdaBoostClassifier(KNeighborsClassifier(15), n_estimators=15, random_state=0).fit(X, y)
    assert model.score(X, y) > model[0].score(X, y) + 0.02


@pytest.mark.parametrize("more", [{}, {"min_impurity_decrease": 1e-12}], ids=["our engine", "its own fit"])
def test_a_learners_class_weight_is_applied_once(more):
    X, y = rare()
    model = AdaBoostClassifier(DecisionTreeClassifier(max_depth=1, class_weight="balanced", **more)).fit(X, y)
    expected = AdaBoostClassifier().fit(X, y, 1 / np.bincount(y)[y])
    assert len(model) == 50
    assert_allclose(model.estimator_weights_, expected.estimator_weights_)


@pytest.mark.parametrize("n", range(6, 200, 18))
@pytest.mark.parametrize("k", [2, 3])
def test_constant_columns_and_balanced_labels_always_raise(n, k):
    with pytest.raises(ValueError, match="worse than random.*constant columns"):
        AdaBoostClassifier().fit(np.ones((n, 2)), np.arange(n) % k)


def test_a_class_of_no_weight_is_absent():
    X, y = load_digits(n_class=4, return_X_y=True)
    weighted, without = AdaBoostClassifier().fit(X, y, y != 2), AdaBoostClassifier().fit(X[y != 2], y[y != 2])
    assert weighted.classes_.tolist() == [0, 1, 3]
    assert_array_equal(weighted.predict_proba(X), without.predict_proba(X))


def test_a_refit_that_fails_leaves_the_model():
    X, y = load_breast_cancer(return_X_y=True)
    model = AdaBoostClassifier().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="worse than random"):
        model.fit(np.ones((4, 3)), ["a", "b", "a", "b"])
    assert_array_equal(model.predict_proba(X), before)
    assert (model.classes_.tolist(), model.n_features_in_) == ([0, 1], 30)


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "real", "gentle", "logit", "squared"])
def test_one_class(algorithm):
    X = np.arange(6.0)[:, None]
    model = AdaBoostClassifier(algorithm=algorithm).fit(X, ["only"] * 6)
    assert [labels.tolist() for labels in model.staged_predict(X)] == [["only"] * 6]
    assert_array_equal(model.predict_proba(X), np.ones((6, 1)))


def test_a_rejected_first_learner_has_finite_importances():
    X, y = np.arange(40.0)[:, None], np.arange(40) % 2
    model = AdaBoostRegressor(max_depth=1, resample=False).fit(X, y)
    assert model.estimator_errors_[0] >= 0.5 and model.feature_importances_.tolist() == [1.0]


def test_metadata_routing():
    X, y = load_breast_cancer(return_X_y=True)
    w, fold = np.where(y, 1.0, 9.0), (np.arange(400), np.arange(400, len(y)))
    with sklearn.config_context(enable_metadata_routing=True):
        model = AdaBoostClassifier().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        (fitted,) = cross_validate(model, X, y, cv=[fold], params={"sample_weight": w}, return_estimator=True)[
            "estimator"
        ]
    assert_array_equal(
        fitted.estimator_weights_, AdaBoostClassifier().fit(X[:400], y[:400], w[:400]).estimator_weights_
    )
