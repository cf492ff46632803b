"""Every regression loss in the registry works with every feature."""

import json

import numpy as np
import pandas as pd
import pytest
import reference
import synthetic_tables
from click.testing import CliRunner
from export.runtimes import RUNTIMES, assert_agrees
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.metrics import make_scorer, mean_absolute_error, mean_pinball_loss, mean_tweedie_deviance

from stumpwise import AdaBoostRegressor, AdaBoostRegressorCV, algorithms, load
from stumpwise.algorithms.settings import Settings
from stumpwise.cli import main
from stumpwise.models.tasks import REGRESSION

SUMS = [kind for kind in algorithms.for_task(REGRESSION) if kind.combine == "sum"]
ROBUST = [kind for kind in SUMS if kind.estimates != "mean"]
LOG_LINKS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
X, y, w = synthetic_tables.rows(0, classes="values")
y = y + 5  # above 0, as a log link needs


def each(kinds):
    return pytest.mark.parametrize("name", [kind.name for kind in kinds])


def booster(name, **parameters):
    return AdaBoostRegressor(**{"algorithm": name, "n_estimators": 20, "learning_rate": 0.3} | parameters)


def with_outliers(n_rows, seed):
    X, y = make_friedman1(n_rows, noise=0.5, random_state=seed)
    return X, np.where(np.arange(n_rows) % 25, y, 10 * y), y


@each(ROBUST)
@pytest.mark.parametrize("shape", [{"max_depth": 1}, {"max_depth": 2, "min_samples_leaf": 25}], ids=str)
def test_it_matches_the_reference(name, shape):
    level = {"quantile": 0.8} if name == "quantile" else {}
    expected = reference.robust(name, X, y, w, 20, 0.3, *level.values(), **shape)
    assert_allclose(booster(name, **shape, **level).fit(X, y, w).predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(("name", "power"), LOG_LINKS.items())
@pytest.mark.parametrize("shape", [{"max_depth": 1}, {"max_depth": 2, "min_samples_leaf": 25}], ids=str)
def test_a_log_link_matches_the_reference(name, power, shape):
    amounts = np.exp(y / 2) * (y > 5 * (power < 2))
    expected = reference.tweedie(X, amounts, w, 20, 0.3, power, **shape)
    assert_allclose(booster(name, **shape).fit(X, amounts, w).predict(X), expected, rtol=1e-9)


@each(ROBUST)
def test_it_shrugs_off_wrong_targets(name):
    (X, y, _), (X_test, _, y_test) = with_outliers(800, 0), with_outliers(800, 1)
    robust, squared = (booster(kind, n_estimators=100, min_samples_leaf=10).fit(X, y) for kind in (name, "squared"))
    assert (
        mean_absolute_error(y_test, robust.predict(X_test)) < mean_absolute_error(y_test, squared.predict(X_test)) / 3
    )


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_quantile_has_its_share_of_the_rows_below_it(level):
    X, y = make_friedman1(6000, noise=2, random_state=0)
    model = booster("quantile", quantile=level, n_estimators=100, learning_rate=0.1).fit(X[:3000], y[:3000])
    below = y <= model.predict(X)
    assert below[:3000].mean() == pytest.approx(level, abs=0.01)
    assert below[3000:].mean() == pytest.approx(level, abs=0.05)


@each(SUMS)
def test_early_stopping_keeps_the_round_of_least_loss(name):
    X_val, y_val, _ = synthetic_tables.rows(1, classes="values")
    y_val = np.abs(y_val + 5)
    model = booster(name, n_estimators=500, n_iter_no_change=5).fit(X, y, X_val=X_val, y_val=y_val)
    assert model.stop_reason_ == "early_stopping"
    assert len(model) == model.validation_loss_.argmin() + 1
    errors = np.abs(model.predict(X_val) - y_val)
    expected = {"mean": errors**2, "median": errors, "quantile": errors / 2}[algorithms.named(name).estimates]
    if name in LOG_LINKS:
        expected = mean_tweedie_deviance(y_val, model.predict(X_val), power=LOG_LINKS[name])
    assert model.validation_loss_.min() == pytest.approx(np.mean(expected))


@each(SUMS)
def test_it_is_explained_saved_and_continued(name, tmp_path):
    model = booster(name).fit(X, y, w)
    assert model.trace(X, y, w).as_trained
    totals = model.contributions(X).sum(axis=1)
    assert_allclose(np.exp(totals) if name in LOG_LINKS else totals, model.predict(X), atol=1e-9)
    assert model.importance().ranking[0].name == "x0"
    booster(name, n_estimators=8).fit(X, y, w).save(tmp_path / "model.json")
    continued = load(tmp_path / "model.json").set_params(warm_start=True, n_estimators=20).fit(X, y, w)
    assert_array_equal(continued.predict(X), model.predict(X))


@each(SUMS)
@pytest.mark.parametrize("run", RUNTIMES)
def test_exports_agree(name, run, tmp_path):
    assert_agrees(run, booster(name).fit(X, y), X, tmp_path)


@each(SUMS)
def test_the_search_and_the_command_line_take_it(name, tmp_path):
    pd.DataFrame(X).add_prefix("c").assign(y=y).to_csv(tmp_path / "data.csv", index=False)
    result = CliRunner().invoke(main, ["fit", str(tmp_path / "data.csv"), "--algorithm", name, "--search", "--json"])
    facts = json.loads(result.stdout)
    assert facts["parameters"]["algorithm"] == name
    assert facts["r2"] > 0.3


@each(ROBUST)
def test_other_back_ends_refuse_it_by_name(name):
    with pytest.raises(ValueError, match=f"{name}.* cannot be used with device='cuda'"):
        booster(name, device="cuda").fit(X, y)
    with pytest.raises(ValueError, match=f"{name}.* cannot be used with Dask"):
        Settings.for_task(REGRESSION, {"algorithm": name}).check_backend("dask", "Dask")


def test_the_search_picks_the_quantile_that_its_scorer_asks_for():
    scoring = make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False)
    model = AdaBoostRegressorCV(scoring=scoring, max_depth=2, cv=2, random_state=0).fit(X, y)
    assert model.best_params_.items() >= {"algorithm": "quantile", "quantile": 0.9}.items()


@pytest.mark.parametrize("scoring", ["neg_mean_absolute_error", "neg_median_absolute_error"])
def test_the_search_picks_a_robust_loss_for_a_robust_scorer(scoring):
    model = AdaBoostRegressorCV(scoring=scoring, max_depth=3, cv=2, random_state=0).fit(*with_outliers(400, 0)[:2])
    assert algorithms.named(model.best_params_["algorithm"]).estimates == "median"


def test_a_candidate_that_cannot_be_scored_does_not_end_the_search():
    counts = np.random.default_rng(0).poisson(np.exp(np.nan_to_num(X[:, 0])))
    model = AdaBoostRegressorCV(scoring="neg_mean_poisson_deviance", random_state=0).fit(X, counts)
    assert "could not be scored" in model.cv_results_["outcome"]
    assert set(model.cv_results_["param_algorithm"]) == {"squared", "poisson"}
    assert model.best_score_ > -2
    with pytest.raises(ValueError, match="no candidate could be scored: Mean Tweedie"):
        AdaBoostRegressorCV(scoring="neg_mean_poisson_deviance").fit(X, y - 5)


def test_mapie_conformalises_the_quantiles():
    mapie = pytest.importorskip("mapie.regression")
    X, y = make_friedman1(3000, noise=2, random_state=0)
    models = [booster("quantile", quantile=q, n_estimators=100).fit(X[:1000], y[:1000]) for q in (0.05, 0.95, 0.5)]
    intervals = mapie.ConformalizedQuantileRegressor(models, confidence_level=0.9, prefit=True)
    low, high = intervals.conformalize(X[1000:2000], y[1000:2000]).predict_interval(X[2000:])[1][:, :, 0].T
    assert ((low <= y[2000:]) & (y[2000:] <= high)).mean() == pytest.approx(0.9, abs=0.03)
