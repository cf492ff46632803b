"""Probabilities that hold on new rows."""

import numpy as np
import pytest
import synthetic_tables
from export.runtimes import RUNTIMES, assert_agrees
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss

from stumpwise import AdaBoostClassifier, algorithms, load
from stumpwise.boosting import train
from stumpwise.boosting.calibration import OutOfFoldCalibration
from stumpwise.models.tasks import CLASSIFICATION

every_algorithm = pytest.mark.parametrize("algorithm", [kind.name for kind in algorithms.for_task(CLASSIFICATION)])


def prior_loss(y, y_test):
    return -np.log(np.bincount(y) / len(y))[y_test].mean()


def rare(seed, n):
    """One row in ten is positive, and little tells which."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 5))
    return X, (X[:, 0] + X[:, 1] + random.normal(size=n) > 2.2).astype(int)


@every_algorithm
@pytest.mark.parametrize("depth", [1, 5, 100])
@pytest.mark.parametrize("classes", [2, 4])
def test_they_beat_the_prior_and_are_near_the_best_scale(classes, depth, algorithm):
    (X, y, _), (X_test, y_test, _) = synthetic_tables.rows(0, 600, classes), synthetic_tables.rows(1, 3000, classes)
    parameters = {"algorithm": algorithm, "max_depth": depth, "n_estimators": 20}
    model = AdaBoostClassifier(**parameters).fit(X, y)
    logs = model.predict_log_proba(X_test)

    def loss(scale):
        return -log_softmax(scale * logs, axis=1)[np.arange(len(y_test)), y_test].mean()

    assert loss(1) < min(prior_loss(y, y_test), 1.04 * minimize_scalar(loss, bounds=(0, 5)).fun)
    uncalibrated = AdaBoostClassifier(calibration="training", **parameters).fit(X, y)
    assert_array_equal(synthetic_tables.scores(model, X_test), synthetic_tables.scores(uncalibrated, X_test))
    assert_array_equal(logs.argmax(axis=1), model.predict(X_test))


@pytest.mark.parametrize("sign", [0, 1])
def test_an_offset_serves_a_rare_class_and_changes_no_label_or_ranking(sign, tmp_path):
    (X, y), (X_test, y_test) = rare(0, 1500), rare(1, 4000)
    model = AdaBoostClassifier(algorithm="squared", max_depth=6).fit(X, y ^ sign)
    model.save(tmp_path / "model.json")
    found = load(tmp_path / "model.json").predict_proba(X_test)
    assert (model.model_.link.offset > 0) == sign and model.model_.link.offset != 0
    assert log_loss(y_test ^ sign, found) < 0.95 * prior_loss(y, y_test)
    assert_array_equal(found.argmax(axis=1), model.predict(X_test))
    assert (np.diff(found[model.decision_function(X_test).argsort(), 1]) >= 0).all()


@pytest.mark.parametrize("run", RUNTIMES)
@pytest.mark.parametrize("sign", [0, 1])
def test_exports_have_the_offset(sign, run, tmp_path):
    X, y = rare(0, 1500)
    model = AdaBoostClassifier(algorithm="squared", max_depth=6, n_estimators=20).fit(X, y ^ sign)
    assert model.model_.link.offset
    assert_agrees(run, model, rare(1, 300)[0], tmp_path)


def test_a_learner_of_ones_own_is_calibrated_on_unseen_rows_too():
    (X, y, _), (X_test, y_test, _) = (
        synthetic_tables.rows(0, missing=False),
        synthetic_tables.rows(1, 1000, missing=False),
    )
    model = AdaBoostClassifier(RandomForestClassifier(3, max_depth=6), n_estimators=5, random_state=0).fit(X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < prior_loss(y, y_test)


@pytest.mark.parametrize(("n_rows", "depth", "fits"), [(5000, 1, 1), (5000, 5, 2), (300, 1, 5)])
def test_out_of_fold_fits_are_trained_only_as_needed(n_rows, depth, fits, monkeypatch):
    calls, boost = [], train._fit_uncalibrated
    monkeypatch.setattr(train, "_fit_uncalibrated", lambda *given: calls.append(len(given[1].data.y)) or boost(*given))
    AdaBoostClassifier(max_depth=depth).fit(*synthetic_tables.rows(0, n_rows)[:2])
    assert len(calls) == fits
    assert all(size < 0.82 * n_rows for size in calls[1:])


@pytest.mark.parametrize("calibration", ["auto", "training"])
@pytest.mark.parametrize("algorithm", ["SAMME", "real"])
@pytest.mark.parametrize("weight", [1e-3, 200_000])
def test_one_weight_on_every_row_changes_nothing(weight, algorithm, calibration):
    X, y = load_breast_cancer(return_X_y=True)
    model = AdaBoostClassifier(algorithm=algorithm, calibration=calibration, n_estimators=20)
    expected = model.fit(X, y).predict_proba(X)
    assert_allclose(model.fit(X, y, np.full(len(y), weight)).predict_proba(X), expected, atol=1e-6)


def test_duplicates_of_the_rows_do_not_fool_it():
    (X, y, _), (X_test, y_test, _) = synthetic_tables.rows(0), synthetic_tables.rows(1, 2000)
    once, often = (AdaBoostClassifier(max_depth=5).fit(X.repeat(n, axis=0), y.repeat(n)) for n in (1, 6))
    assert log_loss(y_test, often.predict_proba(X_test)) == pytest.approx(
        log_loss(y_test, once.predict_proba(X_test)), rel=0.03
    )


@every_algorithm
def test_a_continued_fit_equals_one_run_even_past_a_tree_without_mistakes(algorithm):
    X, y, _ = synthetic_tables.rows(0, 80, 3)
    whole = AdaBoostClassifier(algorithm=algorithm, max_depth=9, n_estimators=12).fit(X, y)
    model = AdaBoostClassifier(algorithm=algorithm, max_depth=9, n_estimators=4, warm_start=True).fit(X, y)
    assert len(model.set_params(n_estimators=12).fit(X, y)) == len(whole)
    assert_allclose(model.predict_proba(X), whole.predict_proba(X), atol=1e-6)


def test_one_small_tree_can_memorise_a_rare_class():
    (X, y), (X_test, y_test) = ((X, X[:, 0] + y / 2 > 2.3) for X, y in (rare(0, 2500), rare(1, 9000)))
    model = AdaBoostClassifier(max_depth=100).fit(X, y)
    assert len(model) == 1 and model[0].get_n_leaves() < 2500 / 30
    assert log_loss(y_test, model.predict_proba(X_test)) < 0.8 * log_loss(
        y_test, model.set_params(calibration="training").fit(X, y).predict_proba(X_test)
    )


def test_stumps_with_values_of_their_own_can_memorise_a_rare_class():
    X, X_test = np.random.default_rng(0).normal(size=(2, 4000, 30))
    y, y_test = (np.random.default_rng(1).random((2, 4000)) < 0.03).astype(int)
    model = AdaBoostClassifier(algorithm="SAMME.R").fit(X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < 1.1 * prior_loss(y, y_test)


@pytest.mark.parametrize("options", [{"max_depth": 5}, {"algorithm": "logit", "max_depth": 4, "multi_class": "ovr"}])
def test_folds_that_start_beside_the_model_give_the_same_probabilities(options, monkeypatch):
    X = np.random.default_rng(0).normal(size=(600, 20))
    y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2] + np.random.default_rng(1).normal(size=600), [-1, 1])
    alone = AdaBoostClassifier(n_jobs=1, random_state=0, **options).fit(X, y)
    sizes, start = [], OutOfFoldCalibration.start
    monkeypatch.setattr(OutOfFoldCalibration, "start", lambda *given: sizes.append(given[2].size) or start(*given))
    monkeypatch.setattr("stumpwise.boosting.train._SHORTEST_ROUND", 0)
    monkeypatch.setattr("stumpwise.runtime.thread_pool._cores", lambda: 2)
    beside = AdaBoostClassifier(n_jobs=2, random_state=0, **options).fit(X, y)
    assert sizes == [2]
    assert np.array_equal(beside.predict_proba(X), alone.predict_proba(X))
