"""The decision threshold, in everything that gives a label."""

import copy
import json
import pickle

import numpy as np
import pytest
from export.kinds import CLASSIFIERS, fitted, mixed_table, new_rows, target
from export.runtimes import EVERY_RUNTIME, assert_agrees
from export.saved_models import SAVED
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV, train_test_split

from stumpwise import AdaBoostClassifier, AdditiveClassifier, load
from stumpwise.export.model_file import save_model
from stumpwise.models.thresholds import Costs, choose_threshold, outcomes, with_threshold

X, y = make_classification(400, 6, weights=[0.8], flip_y=0.1, random_state=0)
ESTIMATORS = [
    *(AdaBoostClassifier(algorithm=name, n_estimators=10, random_state=0) for name in CLASSIFIERS),
    AdaBoostClassifier(LogisticRegression(), n_estimators=3, random_state=0),
    AdditiveClassifier(interactions=0, random_state=0),
]


def with_offset():
    return load(SAVED / "version-2" / "offset.model.json")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda one: getattr(one, "algorithm", "additive"))
def test_labels_follow_the_threshold_and_probabilities_do_not(estimator):
    plain, model = clone(estimator).fit(X, y), clone(estimator).set_params(threshold=0.15).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    np.testing.assert_array_equal(model.decision_function(X), plain.decision_function(X))
    expected = plain.predict_proba(X)[:, 1] >= 0.15
    assert (expected != plain.predict(X)).any()
    np.testing.assert_array_equal(model.predict(X), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    assert model.score(X, y) == list(model.staged_score(X, y))[-1] == (expected == y).mean()
    for labels, probabilities in zip(model.staged_predict(X), model.staged_predict_proba(X), strict=True):
        np.testing.assert_array_equal(labels, probabilities[:, 1] >= 0.15)
    np.testing.assert_array_equal(model.set_params(threshold=None).predict(X), plain.predict(X))


@pytest.mark.parametrize("make", [lambda: copy.deepcopy(fitted("two-real", 4, 8)), with_offset])
def test_a_probability_that_equals_the_threshold_reaches_it(make):
    model, rows = make(), new_rows(60)
    probabilities = model.predict_proba(rows)[:, 1]
    for threshold in [*probabilities, *np.nextafter(probabilities, 1), 0.5, 1e-300, 1 - 1e-16]:
        labels = model.set_params(threshold=threshold).predict(rows)
        np.testing.assert_array_equal(labels == model.classes_[1], probabilities >= threshold)


@pytest.mark.parametrize("run", EVERY_RUNTIME, ids=lambda run: run.__name__[4:])
def test_exports_obey_it_even_for_rows_that_lie_on_it(run, tmp_path):
    rows, offset = new_rows(), with_offset()
    assert offset.model_.link.offset
    for model in (copy.deepcopy(fitted("two-SAMME", 1, 8)), offset):
        on_it = np.sort(model.predict_proba(rows)[:, 1])[50]
        for threshold in (on_it, np.nextafter(on_it, 1), 0.5):
            assert_agrees(run, model.set_params(threshold=threshold), rows, tmp_path)


def test_dask_obeys_it():
    rows = pytest.importorskip("dask.array").from_array(X, chunks=(150, 6))
    model = AdaBoostClassifier(threshold=0.15).fit(X, y)
    np.testing.assert_array_equal(model.predict(rows).compute(), model.predict_proba(X)[:, 1] >= 0.15)


@pytest.mark.parametrize("estimator", [ESTIMATORS[0], ESTIMATORS[-1]], ids=["plain", "additive"])
def test_one_chosen_after_the_fit_is_saved_in_a_version_that_older_releases_refuse(estimator, tmp_path):
    model = clone(estimator).fit(X, y)
    save_model(with_threshold(model.model_, 0.15), path := tmp_path / "model.json")
    assert json.loads(path.read_text())["version"] > 2
    assert load(path).threshold == 0.15
    np.testing.assert_array_equal(load(path).predict(X), model.predict_proba(X)[:, 1] >= 0.15)


@pytest.mark.parametrize(("kind", "threshold"), [("two-SAMME", 1.0), ("two-SAMME", "0.2"), ("many-SAMME", 0.2)])
def test_a_file_with_an_impossible_one_is_refused(kind, threshold, tmp_path):
    fitted(kind, 1, 8).save(path := tmp_path / "model.json")
    document = json.loads(path.read_text()) | {"threshold": threshold}
    del document["checksum"]
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="threshold"):
        load(path)


def test_it_has_no_part_in_training_or_in_the_trace():
    whole = AdaBoostClassifier(n_estimators=20, target_error=0.01).fit(X, y)
    model = AdaBoostClassifier(n_estimators=10, target_error=0.01, warm_start=True, threshold=0.15).fit(X, y)
    model.set_params(n_estimators=20).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), whole.predict_proba(X)[:, 1] >= 0.15)
    np.testing.assert_allclose(model.trace(X, y).train_error, whole.trace(X, y).train_error)


@pytest.mark.parametrize("threshold", [0.02, 0.98])
def test_mending_carries_a_case_over_the_threshold(threshold):
    model = AdaBoostClassifier(threshold=threshold).fit(X[:300], y[:300])
    cases = 300 + np.flatnonzero(model.predict(X[300:]) != y[300:])
    assert model.mend(X[cases], y[cases], X_old=X[:300], y_old=y[:300]).score(X[cases], y[cases]) == 1
    assert model.model_.link.threshold == threshold


@pytest.mark.parametrize(
    ("estimator", "task", "message"),
    [
        (AdaBoostClassifier(threshold=0.2), "many", "threshold cannot be used with 4 classes"),
        (AdditiveClassifier(threshold=0.2), "many", "threshold cannot be used with 4 classes"),
        (AdaBoostClassifier(threshold=0.2), "labels", "threshold cannot be used with many labels"),
        (AdaBoostClassifier(threshold=20), "two", "threshold must be a fraction between 0 and 1"),
        (AdditiveClassifier(threshold=0), "two", "threshold must be a fraction between 0 and 1"),
    ],
)
def test_refusals(estimator, task, message):
    rows, signal = mixed_table()
    with pytest.raises(ValueError, match=message):
        estimator.fit(rows, target(task, signal))


def test_a_fold_with_one_class_predicts_that_class():
    assert AdaBoostClassifier(threshold=0.01).fit(X, 0 * y).predict(X[:2]).tolist() == [0, 0]


@pytest.mark.parametrize("estimator", [ESTIMATORS[0], ESTIMATORS[-1]], ids=["plain", "additive"])
def test_scikit_learns_thresholds_are_ours(estimator):
    rows, signal = mixed_table()
    labels = np.where(signal > np.quantile(signal, 0.8), "yes", "no")
    tuned = TunedThresholdClassifierCV(estimator, cv=2).fit(rows, labels)
    fixed = FixedThresholdClassifier(estimator, threshold=tuned.best_threshold_).fit(rows, labels)
    ours = clone(estimator).set_params(threshold=tuned.best_threshold_).fit(rows, labels)
    for theirs in (tuned, fixed):
        np.testing.assert_array_equal(theirs.predict(new_rows()), ours.predict(new_rows()))


def test_a_chosen_threshold_cuts_the_cost_of_lending(table):
    rows, unseen, labels, truth = train_test_split(*table("give_me_some_credit.csv.gz"), random_state=0)
    rows, held, labels, held_labels = train_test_split(rows, labels, random_state=0)
    model = AdaBoostClassifier(algorithm="logit", max_depth=3, learning_rate=0.2).fit(rows, labels)
    bad, costs = model.classes_[1], Costs(10, 1)

    def cost():
        return np.mean((model.predict(unseen) != truth) * np.where(truth == bad, *costs))

    before = cost()
    model.set_params(
        threshold=choose_threshold(held_labels.to_numpy() == bad, model.predict_proba(held)[:, 1], costs=costs)
    )
    every = outcomes(truth.to_numpy() == bad, model.predict_proba(unseen)[:, 1], np.linspace(0, 1, 1000))
    assert cost() < min(0.65 * before, 1.03 * every.cost(costs).min())
