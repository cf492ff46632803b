"""The probabilities of a rare class."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV, AdditiveClassifier


def rare(seed, share, signal=1.0, n=12_000):
    """Training rows, and three times as many new ones with their true chances."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(4 * n, 6))
    odds = np.exp(signal * (X[:, 0] + X[:, 1] * (X[:, 2] > 0)))
    chances = 1 / (1 + odds.mean() / odds / share)
    y = (random.random(4 * n) < chances) * 1
    return X[:n], y[:n], X[n:], y[n:]


@pytest.mark.parametrize("share", [0.002, 0.01])
@pytest.mark.parametrize(
    "model",
    [AdaBoostClassifierCV(), AdaBoostClassifierCV(additive_share=0), AdditiveClassifier()],
    ids=["search", "trees", "additive"],
)
def test_they_add_up_to_the_share_that_training_saw(model, share):
    draws = [rare(seed, share) for seed in range(4)]
    model.set_params(random_state=0)
    ratios = [model.fit(X, y).predict_proba(X_new)[:, 1].mean() / y.mean() for X, y, X_new, _ in draws]
    assert np.mean(ratios) == pytest.approx(1, abs=0.07)


def test_so_do_those_of_one_class_among_three():
    ratios = []
    for seed in range(3):
        X, y, X_new, _ = rare(seed, 0.004)
        labels = np.where(y, 2, X[:, 3] + np.random.default_rng(seed).normal(size=len(y)) > 0)
        ratios.append(AdaBoostClassifierCV(random_state=0).fit(X, labels).predict_proba(X_new)[:, 2].mean() / y.mean())
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("share", [None, 0, 1])
def test_the_chosen_parameters_repeat_them(share):
    X, y, X_new, _ = rare(0, 0.005)
    search = AdaBoostClassifierCV(additive_share=share, random_state=0).fit(X, y)
    again = AdaBoostClassifier(**({"additive_share": share or 0} | search.best_params_), random_state=0).fit(X, y)
    assert_allclose(again.predict_proba(X_new), search.predict_proba(X_new))


@pytest.mark.parametrize("signal", [0, 0.3])
@pytest.mark.parametrize("share", [0.002, 0.01])
def test_samme_does_as_well_as_the_prior_and_keeps_its_labels(share, signal):
    ratios = []
    for seed in range(5):
        X, y, X_new, y_new = rare(seed, share, signal)
        model = AdaBoostClassifier().fit(X, y)
        ratios.append(log_loss(y_new, model.predict_proba(X_new)) / log_loss(y_new, np.full(len(y_new), y.mean())))
        assert_array_equal(model.predict(X_new), AdaBoostClassifier(calibration=1.0).fit(X, y).predict(X_new))
    assert np.mean(ratios) < 1.02
