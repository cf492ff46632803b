"""Callbacks, and early stopping by a scorer."""

import pickle
import threading

import numpy as np
import pytest
import synthetic_tables
from export.kinds import mixed_table, target
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, load
from stumpwise.tree.predictor import Predictor

X, y = make_classification(600, 6, weights=[0.8], flip_y=0.1, random_state=0)
TRAINING, HELD = (X[:400], y[:400]), {"X_val": X[400:], "y_val": y[400:]}


class Log:
    def __init__(self):
        self.rounds, self.lock = [], threading.Lock()  # which can be neither copied nor pickled

    def __call__(self, report):
        self.rounds.append(report.round)
        return 7  # as a logger might


def test_reports_hold_what_the_model_keeps():
    reports = []
    model = AdaBoostClassifier(n_iter_no_change=5, callbacks=[reports.append]).fit(*TRAINING, **HELD)
    assert [report.round for report in reports] == list(range(1, len(model) + 6))
    assert_array_equal([report.validation_loss for report in reports], model.validation_loss_)
    assert_array_equal([report.validation_score for report in reports], model.validation_score_)
    assert_array_equal(model.validation_score_, -model.validation_loss_)
    assert_array_equal([report.error for report in reports[: len(model)]], model.estimator_errors_[: len(model)])
    assert_array_equal([report.weight for report in reports[: len(model)]], model.estimator_weights_[: len(model)])
    assert_array_equal(reports[len(model) - 1].estimator().predict_proba(X), model.predict_proba(X))
    assert len(reports[-1].estimator()) == len(reports)


@pytest.mark.parametrize("learner", [{"max_depth": 5}, {"estimator": LogisticRegression()}], ids=["trees", "own"])
def test_a_stopped_fit_is_the_fit_of_that_many_rounds_and_out_of_fold_fits_call_nobody(learner):
    log, options = Log(), {"random_state": 0, **learner}
    stopped = AdaBoostClassifier(n_estimators=10**6, callbacks=[lambda report: report.round == 3, log], **options)
    short, uncalibrated = (
        AdaBoostClassifier(n_estimators=3, calibration=way, **options) for way in ("auto", "training")
    )
    assert_array_equal(stopped.fit(X, y).predict_proba(X), short.fit(X, y).predict_proba(X))
    assert short.model_.link.temperature != uncalibrated.fit(X, y).model_.link.temperature
    assert (log.rounds, stopped.stop_reason_) == ([1, 2, 3], "callback")


def test_a_warm_start_counts_on():
    log = Log()
    model = AdaBoostClassifier(n_estimators=2, warm_start=True, scoring="roc_auc", callbacks=[log])
    kept = len(model.fit(*TRAINING, **HELD))
    model.set_params(n_estimators=4).fit(*TRAINING, **HELD)
    assert log.rounds == [1, 2, *range(kept + 1, 5)]


def test_an_error_in_a_callback_leaves_the_estimator_as_it_was():
    model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    with pytest.raises(ZeroDivisionError):
        model.set_params(n_estimators=9, callbacks=[lambda report: 1 / (report.round - 2)]).fit(X, y)
    assert len(model) == 3


def test_clones_share_callbacks_and_a_fitted_models_pickle_and_file_leave_them_out(tmp_path):
    model = AdaBoostClassifier(n_estimators=2, scoring="f1", early_stopping=True, callbacks=[log := Log()])
    cross_val_score(model, X, y, cv=2)
    assert log.rounds == [1, 2, 1, 2]
    model.fit(X, y).save(tmp_path / "model.json")
    for again in (pickle.loads(pickle.dumps(model)), load(tmp_path / "model.json")):
        assert (again.callbacks, again.scoring) == (None, "f1")
        assert_array_equal(again.validation_score_, model.validation_score_)
        assert_array_equal(again.predict_proba(X), model.predict_proba(X))
    assert clone(model).callbacks == model.callbacks == [log]
    assert pickle.loads(pickle.dumps(AdaBoostClassifier(callbacks=[print]))).callbacks == [print]


@pytest.mark.parametrize(
    ("task", "scoring", "options"),
    [
        ("two", "roc_auc", {}),
        ("two", "balanced_accuracy", {"threshold": 0.3, "class_weight": {"yes": 3}}),
        ("two", "neg_brier_score", {"algorithm": "logit"}),
        ("many", "roc_auc_ovr", {"algorithm": "logit"}),
        ("labels", "f1_micro", {"algorithm": "gentle"}),
        ("labels", "average_precision", {"algorithm": "gentle"}),
        ("value", "neg_mean_absolute_error", {}),
        ("value", "r2", {"algorithm": "squared"}),
    ],
)
def test_the_curve_is_the_scorers_on_each_rounds_model_and_its_best_is_kept(task, scoring, options):
    rows, signal = mixed_table(500)
    answers, weights, reports = target(task, signal), np.arange(200) % 3, []
    answers = answers == "yes" if scoring == "neg_brier_score" else answers
    kind = AdaBoostRegressor if task == "value" else AdaBoostClassifier
    model = kind(n_estimators=12, scoring=scoring, callbacks=[reports.append], random_state=0, **options)
    model.fit(rows[:300], answers[:300], X_val=rows[300:], y_val=answers[300:], sample_weight_val=weights)
    estimators = [*(report.estimator() for report in reports), model]
    expected = [get_scorer(scoring)(one, rows[300:], answers[300:], sample_weight=weights) for one in estimators]
    assert_allclose([*model.validation_score_, model.validation_score_.max()], expected, rtol=1e-5)


@pytest.mark.parametrize("scoring", ["f1", "average_precision"])
def test_a_named_scorer_takes_the_second_class_as_positive(scoring):
    model = AdaBoostClassifier(n_estimators=5, scoring=scoring, random_state=0)
    curves = [
        model.fit(X[:400], labels[:400], X_val=X[400:], y_val=labels[400:]).validation_score_
        for labels in (y, np.where(y, "yes", "no"))
    ]
    assert_array_equal(*curves)


def test_no_round_predicts_anew(monkeypatch):
    calls, predict = [], Predictor.raw_scores
    monkeypatch.setattr(Predictor, "raw_scores", lambda *given: calls.append(1) or predict(*given))
    model = AdaBoostClassifier(n_estimators=15, scoring="roc_auc").fit(*TRAINING, **HELD)
    assert (len(model.validation_score_), len(calls)) == (15, 1)  # that one is for the temperature


def test_a_scorer_of_your_own_gets_the_held_out_rows_as_they_were_given():
    rows, signal = mixed_table()
    answers, seen = target("two", signal), []

    def scorer(estimator, held, truth):
        assert_array_equal(truth, answers[held.index])
        assert_allclose(estimator.predict_proba(held[::2]), estimator.predict_proba(held)[::2], rtol=1e-4)
        assert_allclose(estimator.decision_function(held[::2]), estimator.decision_function(held)[::2], atol=1e-12)
        seen.extend(held.index)
        return estimator.score(held, truth)

    AdaBoostClassifier(n_estimators=4, early_stopping=True, scoring=scorer).fit(rows, answers, rows.index % 2)
    assert set(np.array(seen) % 2) == {1}


def test_a_score_that_stands_still_does_not_stop_a_model_that_improves():
    model = AdaBoostClassifier(algorithm="logit", n_iter_no_change=10, learning_rate=0.1)
    constant = clone(model).set_params(scoring=lambda *_: 0.0)
    assert len(constant.fit(*TRAINING, **HELD)) == len(model.fit(*TRAINING, **HELD)) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": print}, "callbacks must be a list of callables"),
        ({"scoring": ["f1"]}, "scoring must be a scorer's name"),
        ({"scoring": "auc", "early_stopping": True}, "scoring"),
        ({"scoring": "accuracy"}, "scoring needs held-out rows"),
        ({"scoring": lambda *_: np.nan, "early_stopping": True}, "NaN after every round"),
        ({"callbacks": [print], "multi_class": "ovr"}, "callbacks cannot be used with multi_class='ovr'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier(**options).fit(*synthetic_tables.rows(0, classes=3))


def test_dask_refuses_them():
    from_array = pytest.importorskip("dask.array").from_array
    with pytest.raises(ValueError, match="callbacks cannot be used with a Dask collection"):
        AdaBoostClassifier(callbacks=[print]).fit(from_array(X), from_array(y))
