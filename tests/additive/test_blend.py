"""A blend is the weighted mean of its parts, and an ordinary model."""

import numpy as np
import pandas as pd
import pytest
import synthetic_tables
from numpy.testing import assert_allclose, assert_array_equal

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, AdditiveClassifier, AdditiveRegressor, load
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import make_problem
from stumpwise.training.fit import fit_model
from stumpwise.tree.predictor import Predictor

TREES = {"n_estimators": 8, "learning_rate": 0.3, "max_depth": 3, "random_state": 0}
KINDS = pytest.mark.parametrize("classes", [0, 2, 3])


def table(classes):
    X, y, _ = synthetic_tables.rows(0, classes=max(classes, 2))
    X = pd.DataFrame(X).add_prefix("c").assign(shop=[f"s{k}" for k in np.arange(300) % 10 + 5 * (y > 0)])
    return X, y if classes else y + np.nan_to_num(X["c0"].to_numpy())


def estimator(classes, share):
    if classes:
        return AdaBoostClassifier(algorithm="logit", calibration=1.5, additive_share=share, **TREES)
    return AdaBoostRegressor(algorithm="squared", additive_share=share, **TREES)


def scores(model, X):
    if not hasattr(model, "classes_"):
        return model.predict(X)
    logs = model.predict_log_proba(X)
    return logs - logs[:, :1]


@KINDS
def test_it_is_the_weighted_mean_of_its_parts(classes):
    X, y = table(classes)
    terms = (AdditiveClassifier if classes else AdditiveRegressor)(random_state=0).fit(X, y)
    trees, blend, alone = (estimator(classes, share).fit(X, y) for share in (0, 0.3, 1))
    assert_allclose(scores(blend, X), 0.3 * scores(terms, X) + 0.7 * scores(trees, X), atol=1e-9)
    assert_allclose(scores(alone, X), scores(terms, X), atol=1e-9)


@KINDS
@pytest.mark.parametrize("share", [0.3, 1])
def test_it_is_saved_explained_and_replayed(classes, share, tmp_path):
    X, y = table(classes)
    fitted = estimator(classes, share).fit(X, y)
    fitted.save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert type(model) is type(fitted) and model.get_params() == fitted.get_params()
    assert_array_equal(scores(model, X), scores(fitted, X))
    assert_allclose(list(model.staged_predict(X))[-1], model.predict(X))
    assert model.importance().shares.sum() == pytest.approx(1) == model.feature_importances_.sum()
    assert "shop" in str(model.rules()) and len(model.estimators_) == len(model) == (8 if share < 1 else 0)
    replayed = model.trace(X, y)
    assert ("This is a blend" if share < 1 else "has no rounds") in str(replayed)
    if share < 1 and not classes:
        assert replayed.train_error[-1] == pytest.approx(np.mean(np.square(model.predict(X) - y)))
    model.report(tmp_path / "report.html", X, y)
    assert "shop" in (tmp_path / "report.html").read_text()


@KINDS
@pytest.mark.parametrize("share", [0.3, 1])
def test_more_rounds_start_from_the_blend(classes, share):
    X, y = table(classes)
    model = estimator(classes, share).fit(X, y)
    before, score = scores(model, X), model.score(X, y)
    model.set_params(warm_start=True, n_estimators=len(model) + 20, learning_rate=1e-9).fit(X, y)
    assert_allclose(scores(model, X), before, atol=1e-6)
    assert model.set_params(n_estimators=len(model) + 20, learning_rate=0.5).fit(X, y).score(X, y) > score


@pytest.mark.parametrize("share", [0.3, 1])
def test_it_can_be_mended(share):
    X, y = table(3)
    model = estimator(3, share).fit(X, y)
    wrong = model.predict(X) != y
    assert wrong.any() and model.mend(X[wrong], y[wrong], X_old=X[~wrong], y_old=y[~wrong]).score(X, y) == 1


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_missing_category_keeps_its_effect(share):
    X = pd.DataFrame({"plan": np.tile(np.array(["a", "b", None]), 100)})
    y = 10.0 * X["plan"].isna()
    model = AdaBoostRegressor(algorithm="squared", additive_share=share, random_state=0).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.1)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"algorithm": "SAMME"}, "algorithm='SAMME'"),
        ({"algorithm": "squared"}, "algorithm='squared'"),
        ({"multi_class": "ovr"}, "multi_class='ovr'"),
        ({"device": "cuda"}, "device='cuda'"),
    ],
    ids=str,
)
def test_what_cannot_be_blended_is_refused_by_name(given, named):
    with pytest.raises(ValueError, match="additive_share") as refusal:
        estimator(3, 0.5).set_params(**given).fit(*table(3))
    assert named in str(refusal.value)


def test_many_labels_are_refused():
    with pytest.raises(ValueError, match="additive_share cannot be used with many labels"):
        estimator(2, 0.5).fit(*synthetic_tables.rows(0, classes="labels")[:2])


@pytest.mark.parametrize("absent", [0, 2])
def test_the_rows_may_lack_a_class(absent):
    settings = Settings(algorithm="logit", additive_share=1, random_state=0)
    problem = make_problem(settings, *table(3)).splittable()
    part = problem.take(np.flatnonzero(problem.data.y != absent))
    model = fit_model(settings, part).model
    assert model.link.probabilities(Predictor(model).raw_scores(part.data.X))[:, absent].mean() < 0.01
