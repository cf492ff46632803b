import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from stumpwise import AdaBoostClassifier, AdaBoostRegressor

X = np.repeat([[0.0], [1.0]], [30, 10], axis=0)


def test_a_leaf_shrinks_as_in_histogram_boosting():
    y = X[:, 0] + np.random.default_rng(0).normal(size=40)
    ours = AdaBoostRegressor(algorithm="squared", n_estimators=3, l2_regularization=7.0).fit(X, y)
    theirs = HistGradientBoostingRegressor(max_iter=3, learning_rate=1, l2_regularization=7.0, min_samples_leaf=1)
    np.testing.assert_allclose(ours.predict(X), theirs.fit(X, y).predict(X), atol=1e-6)


def test_under_logit_it_is_added_to_the_curvature():
    model = AdaBoostClassifier(algorithm="logit", n_estimators=1, l2_regularization=2.5).fit(X, X[:, 0])
    np.testing.assert_allclose(model.decision_function([[0], [1]]), [-15 / 10 / 2, 5 / 5 / 2])


def test_whole_weights_act_as_repeated_rows():
    y, copies = np.random.default_rng(0).normal(size=40), 1 + np.arange(40) % 3
    model = AdaBoostRegressor(algorithm="squared", n_estimators=3, l2_regularization=7.0)
    weighed = model.fit(X, y, sample_weight=copies).predict(X)
    np.testing.assert_allclose(weighed, model.fit(X.repeat(copies, axis=0), y.repeat(copies)).predict(X))


def test_other_algorithms_refuse_it():
    with pytest.raises(ValueError, match="l2_regularization.*'logit'"):
        AdaBoostClassifier(l2_regularization=1.0).fit(X, X[:, 0])
