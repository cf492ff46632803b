"""Inside scikit-learn's tools, threads and processes."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import synthetic_tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from stumpwise import AdaBoostClassifier, AdaBoostRegressor

X = np.random.default_rng(0).normal(size=(400, 5))
y = ((X[:, 1] > 0) ^ (X[:, 3] > 0.7)).astype(int)


@pytest.mark.slow
def test_a_grid_search_in_processes_reaches_the_learners_parameters():
    pipeline = make_pipeline(StandardScaler(), AdaBoostClassifier(DecisionTreeClassifier()))
    search = GridSearchCV(pipeline, {"adaboostclassifier__estimator__max_depth": [1, 2]}, n_jobs=2).fit(X, y)
    assert list(search.best_params_.values()) == [2]
    assert cross_val_score(search.best_estimator_, X, y, n_jobs=2).mean() == search.best_score_ > 0.95


@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor])
def test_selection_and_inspection_find_the_signal(kind):
    model = kind(max_depth=2, random_state=0)
    for selector in (SelectFromModel(model, max_features=2, threshold=0), RFE(model, n_features_to_select=2)):
        assert selector.fit(X, y).get_support(indices=True).tolist() == [1, 3]
    importances = permutation_importance(model.fit(X, y), X, y, n_repeats=2, random_state=0).importances_mean
    assert set(importances.argsort()[-2:]) == {1, 3}
    curve = partial_dependence(model, X, [1], grid_resolution=5)["average"][0]
    assert curve[-1] > curve[0] + 0.2


def test_calibration_wraps_it():
    assert CalibratedClassifierCV(AdaBoostClassifier(max_depth=2), cv=3).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("learner", [GaussianNB(), LogisticRegression(), make_pipeline(StandardScaler(), GaussianNB())])
@pytest.mark.parametrize("more", [{}, {"algorithm": "SAMME.R"}, {"multi_class": "ovo"}, {"subsample": 0.7}], ids=str)
def test_other_learners_are_boosted_but_not_saved(learner, more, tmp_path):
    X, y, _ = synthetic_tables.rows(0, classes=3, missing=False)
    model = AdaBoostClassifier(learner, n_estimators=5, random_state=0, **more).fit(np.arcsinh(X), y)
    assert model.score(np.arcsinh(X), y) > 0.4
    assert_allclose(list(model.staged_predict_proba(np.arcsinh(X)))[-1], model.predict_proba(np.arcsinh(X)))
    with pytest.raises(ValueError, match="pickle"):
        model.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def threaded_fit(_=None):
    X, y, _ = synthetic_tables.rows(0, 20_000)
    return AdaBoostClassifier(max_depth=3, n_jobs=2).fit(X, y).predict_proba(X)


def test_several_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(threaded_fit, range(4)):
            assert_array_equal(found, threaded_fit())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_a_fork():
    expected = threaded_fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(threaded_fit).get(120), expected)


def test_an_interrupt_ends_a_fit_and_its_threads():
    script = """
import _thread, threading, numpy as np, stumpwise
X = np.random.rand(50_000, 8)
model = stumpwise.AdaBoostClassifier(n_estimators=2, max_depth=3, n_jobs=2).fit(X, X[:, 0] > X[::-1, 1])
timer = threading.Timer(0.5, _thread.interrupt_main)
timer.start()
try:
    model.set_params(n_estimators=10**8).fit(X, X[:, 0] > X[::-1, 1])
except KeyboardInterrupt:
    timer.join()
    print(len(model), threading.active_count())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300).stdout.split() == [
        b"2",
        b"1",
    ]
