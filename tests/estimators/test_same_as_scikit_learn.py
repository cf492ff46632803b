"""The same model as scikit-learn's, and its own tests run on our classes."""

import functools
import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn.datasets import make_classification, make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_text, plot_tree
from sklearn.utils.estimator_checks import parametrize_with_checks

from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV, AdaBoostRegressor, AdaBoostRegressorCV

THEIRS = importlib.import_module("sklearn.ensemble.tests.test_weight_boosting")
NEEDS_WEIGHING = "test_adaboostclassifier_without_sample_weight"

# Their tests are collected here, with their parameters, and find our classes under the names that they use.
# Version 1.6 also tests a warning about `algorithm`, which is no longer deprecated here.
NAMES = [name for name in vars(THEIRS) if name.startswith("test_") and name != "test_deprecated_algorithm"]
globals().update({f"test_their{name[4:]}": getattr(THEIRS, name) for name in NAMES})


@pytest.fixture(autouse=True)
def our_classes(monkeypatch, request):
    weighing = request.node.originalname == f"test_their{NEEDS_WEIGHING[4:]}"
    classifier = functools.partial(AdaBoostClassifier, resample=False) if weighing else AdaBoostClassifier
    monkeypatch.setattr(THEIRS, "AdaBoostClassifier", classifier)
    monkeypatch.setattr(THEIRS, "AdaBoostRegressor", AdaBoostRegressor)


@pytest.fixture
def global_random_seed():
    return 42


def drawn_rows_are_not_repeated_rows(estimator):
    if isinstance(estimator, AdaBoostRegressor) and (estimator.algorithm, estimator.resample) == ("R2", "auto"):
        return {f"check_sample_weight_equivalence_on_{kind}_data": "it resamples" for kind in ("dense", "sparse")}
    return {}


@parametrize_with_checks(
    [
        AdaBoostClassifier(),
        AdaBoostRegressor(),
        AdaBoostRegressor(resample=False),
        AdaBoostRegressor(algorithm="huber"),
        AdaBoostClassifierCV(),
        AdaBoostRegressorCV(),
    ],
    expected_failed_checks=drawn_rows_are_not_repeated_rows,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def weights_of(*models):
    return [model.estimator_weights_ for model in models]


def impurity(tree):
    return (tree.impurity * tree.weighted_n_node_samples)[tree.feature < 0].sum()


def classes(k, weighted, n=1000):
    X, y = make_classification(n, 8, n_informative=5, n_classes=k, flip_y=0.2, random_state=k)
    return X.astype(np.float32), y, np.random.default_rng(0).uniform(0.2, 3, n) if weighted else None


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("k", [2, 5])
def test_stumps_have_the_same_splits(k, weighted):
    X, y, w = classes(k, weighted)
    ours, theirs = (kind(n_estimators=200).fit(X, y, w) for kind in (AdaBoostClassifier, ensemble.AdaBoostClassifier))
    for our, their in zip(ours, theirs, strict=True):
        assert (our.tree_.feature[0], our.tree_.threshold[0]) == (their.tree_.feature[0], their.tree_.threshold[0])
    for name in ("estimator_weights_", "estimator_errors_", "feature_importances_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, rtol=0)
    new = X[::-1] + np.float32(0.1)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-9)
    assert_allclose(list(ours.staged_decision_function(new)), list(theirs.staged_decision_function(new)), atol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("k", [2, 5])
def test_depth_four_has_the_same_training_predictions(k, weighted):
    X, y, w = classes(k, weighted, 3000)
    tree = DecisionTreeClassifier(max_depth=4)
    ours = AdaBoostClassifier(tree, n_estimators=200).fit(X, y, w)
    theirs = ensemble.AdaBoostClassifier(tree, n_estimators=200, random_state=0).fit(X, y, w)
    for our, their, our_weight, their_weight in zip(*(ours, theirs), *weights_of(ours, theirs), strict=True):
        if (our.predict(X) != their.predict(X)).any():  # equal starting weights make ties, which they break at random
            assert not weighted and impurity(our.tree_) == pytest.approx(impurity(their.tree_), abs=1e-7)
            break
        assert our_weight == pytest.approx(their_weight, abs=1e-9)


def test_a_least_share_of_the_weight_in_each_leaf():
    X, y, w = classes(3, True, 3000)
    tree = DecisionTreeClassifier(max_depth=4, min_weight_fraction_leaf=0.07)
    ours, theirs = (kind(tree).fit(X, y, w) for kind in (AdaBoostClassifier, ensemble.AdaBoostClassifier))
    assert type(ours[0]) is not DecisionTreeClassifier
    assert_allclose(*weights_of(ours, theirs), atol=1e-9)


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
@pytest.mark.parametrize("learner", [DecisionTreeRegressor(max_depth=2, min_samples_leaf=30), LinearRegression()])
def test_the_regressor_draws_the_same_rows(learner, loss):
    X, y = make_friedman1(1500, noise=1, random_state=0)
    X, w = X.astype(np.float32), np.random.default_rng(0).integers(0, 4, len(y))
    kinds = (AdaBoostRegressor, ensemble.AdaBoostRegressor)
    ours, theirs = (kind(learner, n_estimators=25, loss=loss, random_state=3).fit(X, y, w) for kind in kinds)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, atol=1e-6)
    assert_allclose(list(ours.staged_predict(X[w > 0])), list(theirs.staged_predict(X[w > 0])), atol=1e-5)


def test_members_print_and_plot_as_scikit_learns_do():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    X, y, w = classes(3, True)
    tree = DecisionTreeClassifier(max_depth=2)
    ours, theirs = (
        kind(tree, n_estimators=4).fit(X, y, w) for kind in (AdaBoostClassifier, ensemble.AdaBoostClassifier)
    )
    assert export_text(ours[3], show_weights=True) == export_text(theirs[3], show_weights=True)
    assert_allclose(ours[3].predict_proba(X), theirs[3].predict_proba(X), atol=1e-6)
    assert_allclose(ours[3].feature_importances_, theirs[3].feature_importances_, atol=1e-5)
    assert (ours[3].decision_path(X).sum(axis=1) == 3).all()
    labels = [
        sorted(box.get_text() for box in plot_tree(model[3], ax=pyplot.subplots()[1])) for model in (ours, theirs)
    ]
    assert labels[0] == labels[1]


@pytest.mark.parametrize("trained_as", [np.float32, np.float64])
@pytest.mark.parametrize("max_bins", [None, 255])
def test_a_value_halfway_gets_one_label_in_either_precision(trained_as, max_bins):
    random, agreed = np.random.default_rng(0), []
    for _ in range(150):
        scale, low, gap = 10.0 ** random.integers(0, 5), random.integers(-3000, 3000), random.integers(1, 30)
        X, halfway = np.array([[low], [low + 2 * gap]], float) / scale, np.array([[low + gap]]) / scale
        ours = AdaBoostClassifier(max_bins=max_bins, calibration="training").fit(X.astype(trained_as), [0, 1])
        [label] = ours.predict(halfway)
        assert ours.predict(halfway.astype(np.float32)) == label
        assert ours.predict(X).tolist() == [0, 1]
        if trained_as is np.float64:
            assert ours.rules()[0].text.split()[2:4] in ([sign, f"{halfway.item():g}"] for sign in ("≤>", "<≥")[label])
        agreed.append(DecisionTreeClassifier().fit(X, [0, 1]).predict(halfway) == label)
    assert np.mean(agreed) > 0.93  # where the middle is a whole number of quarters, or near zero, it stays there
