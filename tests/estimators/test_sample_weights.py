"""Weights that count rows, and weights of any size."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from stumpwise import (
    AdaBoostClassifier,
    AdaBoostClassifierCV,
    AdaBoostRegressor,
    AdditiveClassifier,
    AdditiveRegressor,
    ScorecardClassifier,
)


def shops(count, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"band": random.integers(10, size=count), "shop": random.choice(list("pqrs"), count)})
    return X, (random.random(count) < 1 / (1 + np.exp(2.5 - 0.3 * X.band - (X.shop == "p")))) * 1


@pytest.mark.parametrize("columns", [["band"], ["band", "shop"]])
@pytest.mark.parametrize(
    "model",
    [
        AdaBoostClassifier(),
        AdaBoostClassifier(algorithm="logit", max_depth=3, min_samples_leaf=20, learning_rate=0.3),
        AdaBoostClassifierCV(random_state=0),
        AdditiveClassifier(random_state=0),
        ScorecardClassifier(bad=1, random_state=0),
    ],
    ids=str,
)
def test_a_table_of_counts_gives_the_model_of_its_rows(model, columns):
    (X, y), (X_new, y_new) = shops(8000, 0), shops(8000, 1)
    counts = X[columns].assign(y=y).value_counts().reset_index()
    expected = log_loss(y_new, model.fit(X[columns], y).predict_proba(X_new[columns]))
    model.fit(counts[columns], counts.y, sample_weight=counts["count"])
    assert log_loss(y_new, model.predict_proba(X_new[columns])) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("kind", [AdaBoostClassifierCV, AdditiveClassifier])
def test_so_does_a_table_of_shares(kind):
    (X, y), (X_new, y_new), model = shops(8000, 0), shops(8000, 1), kind(random_state=0)
    shares = X.assign(y=y).value_counts(normalize=True).reset_index()
    expected = log_loss(y_new, model.fit(X, y).predict_proba(X_new))
    model.fit(shares[X.columns], shares.y, sample_weight=shares.proportion)
    assert log_loss(y_new, model.predict_proba(X_new)) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("parameters", [{}, {"algorithm": "logit", "min_samples_leaf": 5}, {"early_stopping": True}])
def test_it_can_be_continued_on_the_same_table(parameters):
    X, y = shops(8000, 0)
    counts = X.assign(y=y).value_counts().reset_index()
    given = counts[X.columns], counts.y, counts["count"]
    model = AdaBoostClassifier(n_estimators=3, warm_start=True, random_state=0, **parameters).fit(*given)
    assert len(model) < len(model.set_params(n_estimators=20).fit(*given))


@pytest.mark.parametrize("factor", [2.0**-1000, 2.0**1020])
@pytest.mark.parametrize("model", [AdaBoostRegressor(algorithm="squared"), AdditiveRegressor(random_state=0)], ids=str)
def test_weights_of_any_size_give_the_same_model(model, factor):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 2))
    y, weights = (X[:, 0] + 3) * 1e90, random.uniform(0.5, 1.5, 400)
    expected = model.fit(X, y, weights * (1024 if factor > 1 else 1 / 1024)).predict(X)
    assert_allclose(model.fit(X, y, weights * factor).predict(X), expected)
