"""Worked examples from the books, and the theorem."""

import numpy as np
import pytest
import synthetic_tables
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, make_hastie_10_2
from sklearn.model_selection import train_test_split

from stumpwise import AdaBoostClassifier


def textbook(X, y, rounds=50, target_error=0):
    return AdaBoostClassifier(n_estimators=rounds, criterion="error", target_error=target_error).fit(X, y)


def wrong_by_round(model, X, y):
    return [int((labels != y).sum()) for labels in model.staged_predict(X)]


def test_ten_points():
    X, y = np.arange(10)[:, None], np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    model = textbook(X, y)
    assert [stump.tree_.threshold[0] for stump in model] == [2.5, 8.5, 5.5]
    assert [stump.predict([[0]])[0] for stump in model] == [1, 1, -1]
    assert_allclose(model.estimator_errors_[:3], [3 / 10, 3 / 14, 2 / 11])
    assert_allclose(model.estimator_weights_[:3] / 2, [0.423649, 0.649641, 0.752039], atol=1e-6)
    assert wrong_by_round(model, X, y) == [3, 3, 0]
    assert model.stop_reason_ == "target_error"


def test_five_points():
    X, y = [(1, 2.1), (2, 1.1), (1.3, 1), (1, 1), (2, 1)], [1, 1, -1, -1, 1]
    model = textbook(X, y)
    assert_allclose(model.estimator_weights_[: len(model)] / 2, [0.693147, 0.972955, 0.895880], atol=1e-6)
    assert model[2].predict(X).tolist() == [1] * 5


def test_harringtons_hundred_points(data_file):
    rows = np.loadtxt(data_file("textbook/testSet.txt"))
    wrong = wrong_by_round(textbook(rows[:, :2], rows[:, 2]), rows[:, :2], rows[:, 2])
    assert [wrong[k - 1] for k in (1, 3, 5, 10)] == [5, 5, 5, 3]
    assert (len(wrong), wrong[-1]) == (13, 0)


def test_horse_colic(data_file):
    train, test = (np.loadtxt(data_file(f"textbook/horseColic{part}2.txt")) for part in ("Training", "Test"))
    model = textbook(train[:, :-1], train[:, -1])
    assert [(model.predict(rows[:, :-1]) != rows[:, -1]).sum() for rows in (train, test)] == [55, 15]


def test_two_species_of_iris():
    X, y = (part[50:] for part in load_iris(return_X_y=True))
    stumps, right = [], []
    for seed in range(40):
        X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=20, random_state=seed, stratify=y)
        model = textbook(X_train, y_train, 200)
        stumps.append(len(model))
        right.append((model.predict(X_test) == y_test).sum())
    # The published means are of another 40 splits.
    assert np.mean(stumps) == pytest.approx(13.1, abs=2.5)
    assert np.mean(right) == pytest.approx(18.4, abs=0.4)


def test_ten_gaussians():
    X, y = make_hastie_10_2(12_000, random_state=1)
    model = AdaBoostClassifier(n_estimators=400, algorithm="real").fit(X[:2000], y[:2000])
    assert 1 - model.score(X[2000:], y[2000:]) < 0.062


@pytest.mark.parametrize("seed", range(20))
def test_the_training_error_is_within_its_bounds(seed):
    X, y, w = synthetic_tables.rows(seed, n=40 + 30 * seed)
    criterion = ("error", "gini", "entropy")[seed % 3]
    model = AdaBoostClassifier(n_estimators=80, max_depth=1 + seed % 2, criterion=criterion).fit(X, y, w)
    errors = model.estimator_errors_[: len(model)]
    product = np.cumprod(2 * np.sqrt(errors * (1 - errors)))
    assert (1 - np.array(list(model.staged_score(X, y, w))) <= product + 1e-12).all()
    assert (product <= np.exp(-2 * np.cumsum((0.5 - errors) ** 2)) + 1e-12).all()
