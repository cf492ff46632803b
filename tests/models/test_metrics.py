import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, log_softmax
from sklearn import metrics as theirs
from sklearn.dummy import DummyClassifier

from stumpwise.models import metrics


@pytest.mark.parametrize("count", [2, 5])
def test_classification_agrees_with_scikit_learn(count):
    random = np.random.default_rng(count)
    y = random.integers(count, size=300).astype(np.uint16)
    logs = log_softmax(random.integers(3, size=(300, count)) + 1.0 * np.eye(count)[y], axis=1).round(12)  # many ties
    predicted, probabilities = logs.argmax(axis=1), np.exp(logs)
    got = metrics.classification(y, predicted, logs, list("abcde"[:count]))
    assert got["confusion"] == theirs.confusion_matrix(y, predicted).tolist()
    assert got["accuracy"] == got["right"] / (got["right"] + got["wrong"]) == theirs.accuracy_score(y, predicted)
    assert got["balanced_accuracy"] == approx(theirs.balanced_accuracy_score(y, predicted))
    assert got["log_loss"] == approx(theirs.log_loss(y, probabilities))
    assert got["macro_f1"] == approx(theirs.f1_score(y, predicted, average="macro"))
    assert got["auc"] == approx(theirs.roc_auc_score(np.eye(count)[y], probabilities))
    expected = theirs.precision_recall_fscore_support(y, predicted)
    for name, values in zip(["precision", "recall", "f1", "support"], expected, strict=True):
        assert [entry[name] for entry in got["classes"]] == approx(values)


def test_roc_points_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    positive, scores = random.random(100) < 0.3, random.integers(8, size=100) / 8
    expected = theirs.roc_curve(positive, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(metrics.roc_points(positive, scores), expected)


def test_many_labels_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    y = random.random((200, 3)) < 0.4
    odds = random.normal(size=y.shape) + 2 * y - 1
    got = metrics.many_labels(y, (odds > 0).view(np.uint8), odds, list("abc"))
    assert got["accuracy"] == theirs.accuracy_score(y, odds > 0)
    assert got["hamming_loss"] == approx(theirs.hamming_loss(y, odds > 0))
    assert got["micro_f1"] == approx(theirs.f1_score(y, odds > 0, average="micro"))
    assert got["auc"] == approx(theirs.roc_auc_score(y, odds))
    assert got["log_loss"] == approx(theirs.log_loss(y.ravel(), expit(odds).ravel()))


def test_regression_agrees_with_scikit_learn():
    y, predicted = np.random.default_rng(0).normal(size=(2, 50))
    found = metrics.regression(y, predicted)
    del found["baseline"]
    assert found == approx(
        {
            "rows": 50,
            "r2": theirs.r2_score(y, predicted),
            "rmse": theirs.root_mean_squared_error(y, predicted),
            "mae": theirs.mean_absolute_error(y, predicted),
            "median_error": theirs.median_absolute_error(y, predicted),
            "max_error": theirs.max_error(y, predicted),
            "mean_prediction": predicted.mean(),
        }
    )


@pytest.mark.parametrize("power", [1, 1.3, 2])
def test_exposures_and_deviances_agree_with_scikit_learn(power):
    y, predicted, exposures = np.random.default_rng(0).gamma(2, size=(3, 50))
    y[: 10 * (power < 2)] = 0
    found = metrics.regression(y, predicted, exposures, power)
    assert found["deviance"] == approx(theirs.mean_tweedie_deviance(y, predicted, sample_weight=exposures, power=power))
    assert found["r2"] == approx(theirs.r2_score(y, predicted, sample_weight=exposures))
    explained = 1 - found["deviance"] / found["baseline"]["deviance"]
    assert explained == approx(theirs.d2_tweedie_score(y, predicted, sample_weight=exposures, power=power))


def test_tenths_have_equal_exposure_and_keep_equal_predictions_together():
    y, exposures = np.arange(6.0), np.array([3.0, 1, 1, 1, 0, 3])
    groups = metrics.by_prediction(y, np.array([1.0, 2, 3, 3, 3, 4]), exposures, 3)
    assert [(group["rows"], group["actual"]) for group in groups] == [(1, 0), (4, 2), (1, 5)]
    assert len(metrics.by_prediction(y, np.ones(6), None, 10)) == 1


def test_undefined_measures_are_none():
    got = metrics.classification(np.zeros(3, int), np.zeros(3, int), np.log([[0.9, 0.1]] * 3), ["a", "b"])
    assert got["auc"] is None
    assert got["classes"][1] == {"label": "b", "precision": None, "recall": None, "f1": None, "support": 0, "auc": None}
    assert metrics.regression(np.full(3, 0.1), np.zeros(3))["r2"] is None


def test_the_baseline_is_scikit_learns_dummy():
    random = np.random.default_rng(0)
    y, values = random.choice(3, 200, p=[0.2, 0.7, 0.1]), random.exponential(size=200)
    dummy, X = DummyClassifier().fit(y[:, None], y), y[:, None]
    found = metrics.classification(y, y, np.zeros((200, 3)), list("abc"))["baseline"]
    assert (found["answer"], found["accuracy"]) == ("b", dummy.score(X, y))
    assert found["log_loss"] == approx(theirs.log_loss(y, dummy.predict_proba(X)))
    found = metrics.regression(values, values)["baseline"]
    assert found["rmse"] == approx(theirs.root_mean_squared_error(values, np.full(200, found["answer"])))
    labels = np.array([[1, 0, 1], [1, 0, 1], [0, 0, 0], [1, 0, 0]])
    found = metrics.many_labels(labels, labels, np.zeros((4, 3)), list("abc"))["baseline"]
    assert (found["answer"], found["accuracy"]) == ("{a, c}", 0.5)
