"""The estimators that choose their own settings."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import synthetic_tables
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, cross_val_score

from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV, AdaBoostRegressor, AdaBoostRegressorCV, load
from stumpwise.training.racing import BinnedFolds


def test_it_finds_an_interaction_that_stumps_cannot(tmp_path):
    X = np.random.default_rng(0).normal(size=(1200, 4))
    y = np.where(X[:, 0] * X[:, 1] > 0, "same", "differ")
    model = AdaBoostClassifierCV(random_state=0).fit(X[:600], y[:600])
    assert (
        model.score(X[600:], y[600:]) > 0.93 > 0.7 > AdaBoostClassifier().fit(X[:600], y[:600]).score(X[600:], y[600:])
    )
    scored, chosen = model.cv_results_["params"][model.best_index_], model.best_params_
    assert scored["learning_rate"] > chosen["learning_rate"] and scored["n_estimators"] < chosen["n_estimators"]
    assert chosen["max_leaf_nodes"] >= scored["max_leaf_nodes"] > 2
    scores = model.cv_results_["mean_test_score"]
    assert model.best_score_ == scores[model.best_index_] == pytest.approx(scores.max(), rel=0.005)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.get_params().items() >= model.best_params_.items()
    for copy in (loaded, pickle.loads(pickle.dumps(model)), clone(model).fit(X[:600], y[:600])):
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


def test_the_regressor_beats_the_default():
    X, y = make_friedman1(1500, noise=1, random_state=0)
    tuned, plain = (kind(random_state=0).fit(X[:500], y[:500]) for kind in (AdaBoostRegressorCV, AdaBoostRegressor))
    assert tuned.score(X[500:], y[500:]) > plain.score(X[500:], y[500:]) + 0.05


@pytest.mark.parametrize(
    "fixed",
    [
        {},
        {"n_estimators": 100},
        {"algorithm": "SAMME", "max_depth": 5},
        {"additive_share": 0.4},
        {"additive_share": 1},
        {"calibration": "training"},
        {"l2_regularization": 3.0},
    ],
    ids=str,
)
def test_the_best_parameters_give_the_very_model(fixed):
    X, y, _ = synthetic_tables.rows(0)
    X = pd.DataFrame(X).add_prefix("c").assign(shop=[f"s{k}" for k in np.arange(300) % 20 + 10 * y])
    tuned = AdaBoostClassifierCV(random_state=0, **fixed).fit(X, y)
    plain = AdaBoostClassifier(random_state=0, **fixed, **tuned.best_params_).fit(X, y)
    assert_array_equal(plain.predict_proba(X), tuned.predict_proba(X))
    assert len(tuned) == fixed.get("n_estimators", len(tuned))


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
def test_scores_are_those_of_ordinary_cross_validation(scoring):
    X, y, _ = synthetic_tables.rows(0)
    X, folds = pd.DataFrame(X).add_prefix("c").astype({"c5": "category"}), KFold(3)
    fixed = {"algorithm": "gentle", "max_features": 1.0, "subsample": 1.0}
    model = AdaBoostClassifierCV(cv=folds, scoring=scoring, **fixed).fit(X, y)
    expected = cross_val_score(AdaBoostClassifier(**fixed, **model.best_params_), X, y, cv=folds, scoring=scoring)
    assert_allclose([model.cv_results_[f"split{k}_test_score"][model.best_index_] for k in range(3)], expected)


@pytest.mark.parametrize("cv", [None, 3])
def test_each_row_of_the_results_has_the_score_of_its_own_parameters(cv, monkeypatch):
    X, y, _ = synthetic_tables.rows(0)
    used, fixed = [], {"max_features": 1.0, "additive_share": 0}  # each fold would draw its own columns
    monkeypatch.setattr(
        "stumpwise.training.search.BinnedFolds", lambda *given: used.extend(given[1]) or BinnedFolds(*given)
    )
    results = AdaBoostClassifierCV(cv=cv, random_state=0, **fixed).fit(X, y).cv_results_
    for row in (0, len(results["params"]) // 2, -1):
        plain = AdaBoostClassifier(**fixed, **results["params"][row])
        expected = cross_val_score(plain, X, y, cv=used, scoring="neg_log_loss")
        assert_allclose([results[f"split{k}_test_score"][row] for k in range(len(used))], expected)


def test_groups_stay_in_one_fold():
    random = np.random.default_rng(0)
    groups = np.arange(400) // 10
    X, y = random.normal(size=(40, 3))[groups], random.integers(0, 2, 40)[groups]
    model, near = AdaBoostClassifierCV(n_estimators=20, random_state=0), X + 1e-6 * random.normal(size=X.shape)
    assert model.fit(near, y).best_score_ > -0.2
    assert model.fit(near, y, groups=groups).best_score_ < -0.55
    assert model.fit(X, y).best_score_ < -0.55  # exact copies need no groups


def test_rows_of_no_weight_are_left_out_of_given_folds():
    X, y, _ = synthetic_tables.rows(0)
    kept, model = np.arange(300) % 3 > 0, AdaBoostClassifierCV(cv=KFold(2), n_estimators=10, random_state=0)
    assert model.fit(X, np.where(kept, y, 1 - y), kept).best_score_ == model.fit(X[kept], y[kept]).best_score_


def test_a_time_limit_ends_the_search_with_a_model():
    X, y, _ = synthetic_tables.rows(0)
    model = AdaBoostClassifierCV(time_limit=1e-9).fit(X, y)
    assert model.cv_results_["outcome"].tolist() == ["out of time"] and len(model) == 1


@pytest.mark.parametrize("y", [[0], [0, 0], [0, 1], [0, 1, 2], [0, 0, 0, 0, 1, 1, 1, 1, 2]], ids=str)
def test_tiny_tables_and_a_class_of_one_row(y):
    X = np.arange(len(y))[:, None]
    classifier = AdaBoostClassifierCV(random_state=0).fit(X, y)
    assert classifier.classes_.tolist() == sorted(set(y))
    assert_allclose(classifier.predict_proba(X).sum(axis=1), 1)
    assert classifier.score(X, y) >= 0.85
    assert np.isfinite(AdaBoostRegressorCV().fit(X, y).predict(X)).all()


@pytest.mark.parametrize("classes", [3, "labels"])
def test_sparse_input(classes):
    X, y, w = synthetic_tables.rows(0, classes=classes)
    model = AdaBoostClassifierCV(n_estimators=15, random_state=0).fit(csr_array(X), y, w)
    assert (model.predict(X) == y).mean() > 0.65


def test_a_column_of_near_identifiers_is_not_memorised():
    X, y, _ = synthetic_tables.rows(0, 1600)
    X = pd.DataFrame(X).add_prefix("c")
    noisy, model = X.assign(ticket=[f"t{k * 7 % 1100}" for k in range(1600)]), AdaBoostClassifierCV(random_state=0)
    scores = [model.fit(table[:600], y[:600]).score(table[600:], y[600:]) for table in (X, noisy)]
    assert scores[1] > scores[0] - 0.025 and model.feature_importances_[-1] < 0.1


def test_a_time_limit_does_not_cut_short_the_rounds_that_were_set():
    X, y, _ = synthetic_tables.rows(0)
    model = AdaBoostClassifierCV(n_estimators=200, time_limit=1e-9, random_state=0).fit(X, y)
    assert model.cv_results_["param_n_estimators"][model.best_index_] == len(model) == 200


@pytest.mark.parametrize("scoring", ["accuracy", lambda model, X, y: model.score(X, y)])
def test_weights_of_one_change_no_score(scoring):
    X, y, _ = synthetic_tables.rows(0, classes=5)
    model = AdaBoostClassifierCV(scoring=scoring, class_weight="balanced", max_depth=1, random_state=0)
    assert clone(model).fit(X, y > 0).best_score_ == pytest.approx(model.fit(X, y > 0, np.ones(300)).best_score_)


def test_any_whole_number_of_folds_keeps_groups_whole():
    X, y, _ = synthetic_tables.rows(0)
    models = [AdaBoostClassifierCV(cv=cv, max_depth=1, random_state=0) for cv in (3, np.int64(3))]
    assert len({model.fit(X, y, groups=np.arange(300) // 7).best_score_ for model in models}) == 1


@pytest.mark.parametrize(
    "model",
    [AdaBoostClassifierCV(max_depth=1, random_state=0), AdaBoostClassifier(early_stopping=True, random_state=0)],
    ids=["search", "early stopping"],
)
def test_a_metric_that_takes_no_weights_scores_without_them(model):
    X, y, w = synthetic_tables.rows(0)

    def score(metric):
        model.set_params(scoring=make_scorer(metric)).fit(X, y, w)
        return model.best_score_ if hasattr(model, "best_score_") else model.validation_score_.max()

    with pytest.warns(UserWarning, match="does not support sample_weight"):
        found = score(lambda truth, predicted: np.mean(truth == predicted))
    assert found == score(lambda truth, predicted, sample_weight=None: np.mean(truth == predicted))
    assert found != score(lambda truth, predicted, sample_weight=None: np.average(truth == predicted, 0, sample_weight))


def test_a_scorer_that_takes_any_keyword_gets_the_weights():
    (X, y, w), given = synthetic_tables.rows(0), []

    def scoring(model, X, y, **options):
        given.append(options["sample_weight"])
        return model.score(X, y, **options)

    AdaBoostClassifierCV(scoring=scoring, cv=KFold(3), max_depth=1, random_state=0).fit(X, y, w)
    assert_array_equal(given[0], w[:100])


@pytest.mark.parametrize("fixed", [{"max_weight": 5}, {"criterion": "entropy"}, {"max_depth": 2}], ids=str)
def test_settings_for_trees_get_trees_that_obey_them(fixed):
    X, y, _ = synthetic_tables.rows(0)
    model = AdaBoostClassifierCV(random_state=0, **fixed).fit(X, y)
    assert model.model_.parameters.items() >= fixed.items()
    assert "param_additive_share" not in model.cv_results_ and len(model) <= model.best_params_["n_estimators"]


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_threshold_decides_in_the_folds_and_in_the_model(share):
    X, y, _ = synthetic_tables.rows(0)
    make = partial(AdaBoostClassifierCV, scoring="recall", additive_share=share, random_state=0)
    eager, even = make(threshold=0.1).fit(X, y), make().fit(X, y)
    assert eager.best_score_ > even.best_score_
    assert_array_equal(eager.predict(X), eager.predict_proba(X)[:, 1] >= 0.1)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_scorer_sees_the_blend_whose_loss_is_reported(classes):
    X, y, _ = synthetic_tables.rows(0, classes=classes)
    make = partial(AdaBoostClassifierCV, cv=KFold(3), n_estimators=20, learning_rate=0.2, max_depth=3, random_state=0)
    own, scored = (make(additive_share=0.5, scoring=scoring).fit(X, y) for scoring in (None, "neg_log_loss"))
    assert scored.best_score_ == pytest.approx(own.best_score_, rel=1e-6)


@pytest.mark.parametrize(("groups", "words"), [([0, 1], "each of the 300 rows"), (["a"] * 300, "only one group")])
def test_groups_that_cannot_make_folds_are_refused(groups, words):
    with pytest.raises(ValueError, match=words):
        AdaBoostClassifierCV().fit(*synthetic_tables.rows(0)[:2], groups=groups)


def test_a_scorer_takes_the_second_of_two_words_for_the_positive_class():
    X, y, _ = synthetic_tables.rows(0)
    model = AdaBoostClassifierCV(scoring="f1", max_depth=1, random_state=0)
    assert clone(model).fit(X, y).best_score_ == model.fit(X, np.where(y, "yes", "no")).best_score_
