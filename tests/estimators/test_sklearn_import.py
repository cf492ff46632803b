import numpy as np
import pytest
from export.runtimes import RUNTIMES, assert_agrees
from scipy.sparse import csr_array
from sklearn import datasets, ensemble
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor

from stumpwise import AdaBoostClassifier, from_sklearn, load


def near_thresholds(theirs, X):
    """Rows on each threshold, on its float32 neighbours, and on and beside the points where rounding tips over."""
    rows = [X]
    for tree in (member.tree_ for member in theirs.estimators_):
        for column, threshold in zip(tree.feature[:8], tree.threshold[:8], strict=True):
            singles = np.nextafter(np.float32(threshold), np.float32([-np.inf, threshold, np.inf])).astype(float)
            points = np.concatenate([[threshold], singles, (singles[1:] + singles[:-1]) / 2])
            values = np.concatenate([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)])
            rows.append(X[np.arange(len(values)) * 9 % len(X)])
            rows[-1][:, max(column, 0)] = values
    return np.concatenate(rows)


def assert_same(ours, theirs, X):
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
    for method in ("decision_function", "predict_proba") if hasattr(theirs, "classes_") else ():
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), rtol=0, atol=1e-12)


def boosted(kind, tree, **parameters):
    return kind(tree, **{"n_estimators": 15, "random_state": 0} | parameters)


@pytest.mark.parametrize("data", [datasets.load_breast_cancer, datasets.load_wine, datasets.load_diabetes])
@pytest.mark.parametrize("shape", [None, {"max_depth": 3}, {"max_leaf_nodes": 5}, {"max_depth": 2, "extra": True}, {}])
@pytest.mark.filterwarnings("ignore:divide by zero encountered in log")  # scikit-learn's, on weights of zero
def test_predicts_as_scikit_learn_does(data, shape, tmp_path):
    (X, y), regression = data(return_X_y=True), data is datasets.load_diabetes
    trees = (DecisionTreeRegressor, ExtraTreeRegressor) if regression else (DecisionTreeClassifier, ExtraTreeClassifier)
    tree = None if shape is None else trees["extra" in shape](**{key: shape[key] for key in shape if key != "extra"})
    theirs = boosted(ensemble.AdaBoostRegressor if regression else ensemble.AdaBoostClassifier, tree, learning_rate=0.7)
    theirs.fit(X, y if regression else np.array(list("cab"))[y], sample_weight=np.arange(len(y)) % 4)
    ours, rows = from_sklearn(theirs), near_thresholds(theirs, X)
    ours.save(tmp_path / "model.json")
    for model in (ours, load(tmp_path / "model.json")):
        for given in (rows, rows.astype(np.float32), csr_array(rows)):
            assert_same(model, theirs, given)
        for name in ("estimator_weights_", "estimator_errors_", "feature_importances_"):
            np.testing.assert_allclose(getattr(model, name), getattr(theirs, name), atol=1e-12)
        np.testing.assert_array_equal(model[0].predict(rows), theirs[0].predict(rows))
    np.testing.assert_array_equal(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))


def test_values_that_float32_cannot_tell_apart_stay_together():
    X = 1.7e9 + np.arange(400.0)[:, None]
    theirs = boosted(ensemble.AdaBoostClassifier, None).fit(X, X[:, 0] > 1.7e9 + 150)
    assert theirs.score(X, X[:, 0] > 1.7e9 + 150) < 1
    assert_same(from_sklearn(theirs), theirs, X)


def test_it_keeps_names_and_can_be_explained_exported_and_refitted(tmp_path):
    X, y = datasets.load_wine(return_X_y=True, as_frame=True)
    theirs = boosted(ensemble.AdaBoostClassifier, DecisionTreeClassifier(max_depth=2, class_weight={0: 2})).fit(X, y)
    ours = from_sklearn(theirs)
    np.testing.assert_array_equal(ours.predict(X[X.columns[::-1]]), theirs.predict(X))
    assert "proline" in str(ours.rules())
    np.testing.assert_allclose(ours.contributions(X).sum(axis=1), theirs.decision_function(X), atol=1e-9)
    for run in RUNTIMES:
        assert_agrees(run, ours, X, tmp_path)
    assert clone(ours).fit(X, y).score(X, y) > 0.95


def test_calibrating_changes_only_the_probabilities():
    X, y = datasets.load_digits(return_X_y=True)
    theirs = boosted(ensemble.AdaBoostClassifier, DecisionTreeClassifier(max_depth=3)).fit(X[:600], y[:600])
    ours = from_sklearn(theirs, X[600:1200], y[600:1200])
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    np.testing.assert_array_equal(ours.decision_function(X), from_sklearn(theirs).decision_function(X))
    assert log_loss(y[1200:], ours.predict_proba(X[1200:])) < log_loss(y[1200:], theirs.predict_proba(X[1200:])) / 2


@pytest.mark.parametrize("data", [datasets.load_breast_cancer, datasets.load_wine])
def test_samme_r_from_an_old_pickle_keeps_its_meaning(data):
    X, y = data(return_X_y=True)
    theirs = boosted(ensemble.AdaBoostClassifier, None).fit(X, y)
    theirs.algorithm, theirs.estimator_weights_[:], count = "SAMME.R", 1, theirs.n_classes_  # as 1.5 left them
    logs = np.log(np.maximum([member.predict_proba(X) for member in theirs], np.finfo(float).eps))
    decision = (count - 1) * (logs - logs.mean(axis=2, keepdims=True)).mean(axis=0)
    ours, odds = from_sklearn(theirs), np.exp(decision / (count - 1))
    np.testing.assert_allclose(ours.decision_function(X), 2 * decision[:, 1] if count == 2 else decision, atol=1e-12)
    np.testing.assert_allclose(ours.predict_proba(X), odds / odds.sum(axis=1, keepdims=True), atol=1e-12)


def test_one_class_and_a_rejected_first_tree(tmp_path):
    X = np.zeros((20, 1))
    rejected = ensemble.AdaBoostRegressor(random_state=0).fit(X, np.arange(20) % 2)
    assert not rejected.estimator_weights_.any()
    for theirs in (ensemble.AdaBoostClassifier().fit(X, ["a"] * 20), rejected):
        from_sklearn(theirs).save(tmp_path / "model.json")
        assert_same(load(tmp_path / "model.json"), theirs, X)


def test_refusals():
    X, y = datasets.load_iris(return_X_y=True)
    theirs = boosted(ensemble.AdaBoostClassifier, None).fit(X, y)
    for arguments, error, reason in [
        ([AdaBoostClassifier().fit(X, y)], TypeError, "takes scikit-learn's"),
        ([ensemble.AdaBoostClassifier()], NotFittedError, "not fitted"),
        ([boosted(ensemble.AdaBoostClassifier, GaussianNB()).fit(X, y)], ValueError, "boosts GaussianNB"),
        ([theirs, X], ValueError, "together"),
        ([theirs, X, y + 1], ValueError, "label 3"),
        ([theirs, X[:, :2], y], ValueError, "2 features"),
        ([boosted(ensemble.AdaBoostRegressor, None).fit(X, y), X, y], ValueError, "regressor"),
    ]:
        with pytest.raises(error, match=reason):
            from_sklearn(*arguments)
