"""Counts and amounts in the search and in additive models: the choice of loss, the floor at 0, and the total."""

import numpy as np
import pandas as pd
import pytest
from export.runtimes import RUNTIMES, assert_agrees
from numpy.testing import assert_allclose, assert_array_equal

from stumpwise import AdaBoostRegressor, AdaBoostRegressorCV, AdditiveRegressor, load

random = np.random.default_rng(0)
X = pd.DataFrame({"age": random.uniform(18, 80, 3000), "area": random.choice(["town", "city", "farm"], 3000)})
years = random.uniform(0.1, 1, 3000)
rate = np.exp(-(X.age.to_numpy() - 18) / 30) * np.where(X.area == "city", 2, 1)
claims = random.poisson(rate * years)
TARGETS = {
    "counts": (claims, None, "poisson"),
    "rates": (claims / years, years, "poisson"),
    "costs": (random.gamma(2 * claims, 400).round(), None, "tweedie"),
    "sizes": (random.gamma(2, rate), None, "gamma"),
    "heights": (random.normal(170, 5, 3000) + rate, None, "squared"),
    "hinged": (
        np.maximum(2.5 - np.exp(X.age / 80) + (X.area == "city") + random.normal(size=3000) / 9, 0),
        None,
        "squared",
    ),
}


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("share", [None, 0])
def test_the_search_takes_the_loss_that_suits_and_keeps_the_total(name, share):
    y, weights, algorithm = TARGETS[name]
    model = AdaBoostRegressorCV(additive_share=share, random_state=0).fit(X, y, weights)
    assert model.best_params_["algorithm"] == algorithm
    assert np.average(model.predict(X), weights=weights) == pytest.approx(np.average(y, weights=weights))
    again = AdaBoostRegressor(random_state=0, **model.best_params_).fit(X, y, weights)
    assert_array_equal(again.predict(X), model.predict(X))


def corner():
    """A sum of curves is negative where both columns are 0."""
    X = np.random.default_rng(0).integers(2, size=(400, 2))
    return X, 8.0 * X.prod(axis=1)


@pytest.mark.parametrize(
    "model",
    [AdditiveRegressor(interactions=0), AdaBoostRegressorCV(algorithm="squared", max_depth=1)],
    ids=lambda model: type(model).__name__,
)
def test_nothing_is_predicted_below_zero_unless_a_target_was(model, tmp_path):
    X, y = corner()
    assert model.set_params(random_state=0).fit(X, y - 0.01).predict(X).min() < -1
    predictions = model.fit(X, y).predict(X)
    assert predictions.min() == 0 and predictions.sum() == pytest.approx(y.sum())
    assert_allclose(model.contributions(X).sum(axis=1), predictions, atol=1e-9)
    model.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").predict(X), predictions)
    for run in RUNTIMES:
        assert_agrees(run, model, X, tmp_path)


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_an_additive_model_is_a_tariff(loss, tmp_path):
    y, weights, _ = TARGETS["sizes" if loss == "gamma" else "rates"]
    model = AdditiveRegressor(loss=loss, interactions=0, random_state=0).fit(X, y, weights)
    factors = dict(model.terms()["area"].select("bin", "factor").rows())
    assert factors["city"] / factors["farm"] == pytest.approx(2, rel=0.2)
    ratios = model.predict(X.assign(area="city")) / model.predict(X.assign(area="farm"))
    assert_allclose(ratios, factors["city"] / factors["farm"])
    assert f"×{factors['city']:.4g}" in str(model.rules()) and "multiplies it by one factor" in str(model.rules())
    assert np.average(model.predict(X), weights=weights) == pytest.approx(np.average(y, weights=weights))
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").loss == loss
    for run in RUNTIMES:
        assert_agrees(run, model, X[:100], tmp_path)


@pytest.mark.parametrize(
    "model", [AdaBoostRegressorCV(algorithm="tweedie"), AdditiveRegressor(loss="tweedie")], ids=str
)
@pytest.mark.parametrize("unit", [2.0**-200, 2.0**200])
def test_the_targets_unit_changes_nothing(model, unit):
    y = TARGETS["costs"][0]
    expected = model.set_params(random_state=0).fit(X, y).predict(X)
    assert_allclose(model.fit(X, y * unit).predict(X) / unit, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "model", [AdaBoostRegressor(algorithm="poisson", n_estimators=900), AdditiveRegressor(loss="poisson")], ids=str
)
def test_rows_of_zeros_leave_finite_predictions(model):
    X, y = corner()
    assert_allclose(model.fit(X, y).predict(X), y, atol=0.05)
    assert_allclose(model.fit(X, 0 * y).predict(X), 0, atol=1e-50)


def test_a_log_link_is_mended_to_zero_and_to_more():
    model = AdaBoostRegressor(algorithm="poisson", n_estimators=10, learning_rate=0.2).fit(X[2:], claims[2:])
    assert_allclose(model.mend(X[:2], [0, 7], X_old=X[2:], y_old=claims[2:]).predict(X[:2]), [0, 7], atol=1e-9)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (AdaBoostRegressor(algorithm="poisson"), claims - 1, "a target is -1, and the 'poisson' loss needs"),
        (AdditiveRegressor(loss="gamma"), claims, "above 0; 'tweedie' allows zeros"),
        (AdaBoostRegressor(nonnegative=True), claims - 1, "nonnegative cannot be used with a target of -1"),
        (AdaBoostRegressor(algorithm="poisson", power=1.2), claims, "power cannot be used with .*it is for 'tweedie'"),
        (AdditiveRegressor(power=1.2), claims, "power cannot be used with loss='squared_error'"),
        (AdditiveRegressor(loss="tweedie", power=2), claims, "power must be a number between 1 and 2"),
    ],
)
def test_what_does_not_fit_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
