"""Reductions, imbalance, drawing and stopping."""

import numpy as np
import pandas as pd
import pytest
import synthetic_tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_classification
from sklearn.metrics import balanced_accuracy_score
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

from stumpwise import AdaBoostClassifier, AdaBoostRegressor


@pytest.mark.parametrize("algorithm", ["SAMME", "gentle"])
def test_reductions_are_two_class_models(algorithm):
    X, y, _ = synthetic_tables.rows(0, classes=4)
    single = AdaBoostClassifier(algorithm=algorithm)
    ovr, ovo = (AdaBoostClassifier(algorithm=algorithm, multi_class=way).fit(X, y) for way in ("ovr", "ovo"))
    parts = OneVsRestClassifier(single).fit(X, y).estimators_
    assert_allclose(
        ovr.decision_function(X), np.hstack([synthetic_tables.scores(part, X) for part in parts]), atol=1e-9
    )
    assert_array_equal(
        ovo.decision_function(X).round(), OneVsOneClassifier(single).fit(X, y).decision_function(X).round()
    )


@pytest.mark.slow
def test_five_hundred_classes():
    X, y = make_blobs(4000, 10, centers=500, cluster_std=0.5, random_state=0)
    model = AdaBoostClassifier(algorithm="real", n_estimators=60, max_bins=32).fit(X[:3500], y[:3500])
    assert model.score(X[3500:], y[3500:]) > 0.7


def test_class_weights_are_sample_weights():
    X, y, w = synthetic_tables.rows(0, classes=3)
    by_class = AdaBoostClassifier(class_weight={0: 5, 2: 0.5}).fit(X, y, w)
    assert_allclose(
        by_class.predict_proba(X), AdaBoostClassifier().fit(X, y, w * np.take([5, 1, 0.5], y)).predict_proba(X)
    )


@pytest.mark.parametrize("algorithm", ["SAMME", "gentle", "logit"])
def test_balanced_sampling_keeps_boosting(algorithm):
    X, y = make_classification(6000, weights=[0.96], flip_y=0, class_sep=0.7, random_state=0)
    plain, balanced = (
        AdaBoostClassifier(algorithm=algorithm, learning_rate=0.3, sampling=sampling, random_state=0).fit(
            X[:4000], y[:4000]
        )
        for sampling in (None, "balanced")
    )
    assert len(balanced) == 50
    assert np.mean([stump.tree_.n_node_samples[0] for stump in balanced]) == pytest.approx(2 * y[:4000].sum(), rel=0.05)
    scores = [balanced_accuracy_score(y[4000:], model.predict(X[4000:])) for model in (plain, balanced)]
    assert scores[1] > scores[0] + 0.03


@pytest.mark.parametrize(
    "drawing", [{"subsample": 0.5}, {"resample": True}, {"max_features": 2}, {"max_features": 1}], ids=str
)
@pytest.mark.parametrize("algorithm", ["SAMME", "logit"])
def test_draws_follow_the_seed_and_still_learn(drawing, algorithm):
    X, y, _ = synthetic_tables.rows(0, 2000)
    first, again, other = (
        AdaBoostClassifier(algorithm=algorithm, max_depth=2, random_state=seed, **drawing).fit(X, y)
        for seed in (0, 0, 1)
    )
    assert_array_equal(first.decision_function(X), again.decision_function(X))
    assert not np.allclose(first.decision_function(X), other.decision_function(X))
    assert len(first) == 50 and first.score(X, y) > 0.76
    rows = np.mean([tree.tree_.n_node_samples[0] for tree in first])
    assert rows == pytest.approx(2000 * drawing.get("subsample", 1), rel=0.02)


@pytest.mark.parametrize("classes", [2, 4, "labels", "values"])
def test_early_stopping_keeps_the_best_round_on_given_rows(classes):
    (X, y, _), (X_val, y_val, _) = (synthetic_tables.rows(seed, classes=classes) for seed in (0, 1))
    kind, algorithm = (AdaBoostRegressor, "squared") if classes == "values" else (AdaBoostClassifier, "gentle")
    model = kind(algorithm=algorithm, max_depth=3, learning_rate=0.2, n_estimators=900, n_iter_no_change=7)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    assert model.stop_reason_ == "early_stopping"
    assert len(model) == model.validation_loss_.argmin() + 1 == len(model.validation_loss_) - 7
    plain = kind(algorithm=algorithm, max_depth=3, learning_rate=0.2, n_estimators=len(model)).fit(X, y)
    assert_array_equal(model.predict(X_val), plain.predict(X_val))


def test_warm_start_corrects_a_model_on_new_rows_and_categories():
    old = pd.DataFrame({"town": ["a", "b"] * 50, "size": np.arange(100)})
    model = AdaBoostClassifier(n_estimators=5, algorithm="gentle").fit(old, (old["size"] > 50) & (old.town == "a"))
    before = model.decision_function(old)
    new = pd.concat([old, old.assign(town="A new town")])
    labels = (new["size"] > 50) & (new.town == "a") | (new.town == "A new town")
    model.set_params(warm_start=True, n_estimators=60).fit(new, labels)
    assert_allclose(list(model.staged_decision_function(old))[4], before)
    assert model.score(new, labels) == 1


@pytest.mark.parametrize("change, cause", [({"n_estimators": 3}, "already has 50"), ({"algorithm": "real"}, "'SAMME'")])
def test_warm_start_refuses_what_it_cannot_continue(change, cause):
    X, y, _ = synthetic_tables.rows(0)
    with pytest.raises(ValueError, match=cause):
        AdaBoostClassifier().fit(X, y).set_params(warm_start=True, **change).fit(X, y)


def test_a_hundred_rounds_twice_are_two_hundred():
    X, y, w = synthetic_tables.rows(0, 2000, classes=3)
    twice = AdaBoostClassifier(n_estimators=100, warm_start=True).fit(X, y, w).set_params(n_estimators=200).fit(X, y, w)
    once = AdaBoostClassifier(n_estimators=200).fit(X, y, w)
    assert_array_equal(twice.model_.learners.nodes["threshold"], once.model_.learners.nodes["threshold"])
    assert_allclose(twice.estimator_weights_, once.estimator_weights_, atol=1e-9, rtol=0)


def test_small_samples_at_a_full_rate_never_raise_the_loss():
    X, y, _ = synthetic_tables.rows(0, classes="values")
    model = AdaBoostRegressor(algorithm="squared", subsample=0.2, n_estimators=300, random_state=0).fit(X, y)
    scores = list(model.staged_score(X, y))
    assert np.diff(scores).min() > -1e-12 and scores[-1] > 0.7


@pytest.mark.parametrize("drawing", [{"resample": True}, {"subsample": 0.2}, {"sampling": "balanced"}], ids=str)
@pytest.mark.parametrize("algorithm", ["SAMME.R", "real", "gentle", "logit", "squared"])
def test_drawn_rows_do_not_make_a_run_diverge(algorithm, drawing):
    X, y = make_classification(600, 10, weights=[0.9], flip_y=0.02, random_state=0)
    model = AdaBoostClassifier(algorithm=algorithm, max_depth=3, n_estimators=300, random_state=0, **drawing).fit(X, y)
    assert balanced_accuracy_score(y, model.predict(X)) > 0.9


def test_a_class_that_one_split_tells_apart_is_not_outvoted():
    X = np.random.RandomState(0).randn(4000, 5)
    y = np.where(X[:, 0] > 0.8, 0, 1 + (X[:, 1] + X[:, 2] > 0))
    model = AdaBoostClassifier(multi_class="ovr", n_estimators=300).fit(X[:1000], y[:1000])
    assert (model.predict(X[X[:, 0] > 0.85]) == 0).all()


def test_going_on_holds_out_the_same_rows():
    X, y, _ = synthetic_tables.rows(0)
    model = AdaBoostClassifier(early_stopping=True, warm_start=True, n_estimators=5, n_iter_no_change=100)
    whole = clone(model).set_params(n_estimators=30).fit(X, y)
    model.fit(X, y).set_params(n_estimators=30).fit(X, y)
    assert_allclose(model.validation_loss_[-20:], whole.validation_loss_[-20:], rtol=1e-6)


def test_validation_rows_may_lack_a_weighted_class():
    X, y, _ = synthetic_tables.rows(0)
    model = AdaBoostClassifier(class_weight={0: 3}).fit(X, y, X_val=X[y == 1], y_val=y[y == 1])
    assert len(model.validation_loss_) >= len(model)
