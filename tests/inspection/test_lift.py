import re
from dataclasses import replace

import numpy as np
import pytest
from explained_models import booster, mixed, scores_of
from scipy.special import expit
from sklearn import metrics

from stumpwise.inspection import charts
from stumpwise.inspection.scorecard import scorecard


def rare(label):
    X, signal = mixed("amount", 600)
    return X, np.where(signal > 2, label, "m")


@pytest.mark.parametrize("threshold", [None, 0.137])
@pytest.mark.parametrize("label", ["a", "z"])
def test_each_line_of_the_table_is_what_a_model_with_that_threshold_does(label, threshold):
    X, y = rare(label)
    model = booster("two", threshold=threshold).fit(X, y)
    model._set_model(replace(model.model_, costs=tuple(10 if name == label else 2 for name in model.classes_)))
    sample = model._labelled_rows(X, y)
    positive_class = charts.class_of_interest(sample)
    table = charts.threshold_table(sample, positive_class)
    assert model.classes_[positive_class] == label and len(table) > 4
    assert [line.threshold for line in table if line.own] == [threshold or 0.5]
    for line in table:
        called = (model if line.own else booster("two", threshold=line.threshold).fit(X, y)).predict(X) == label
        _, false_alarms, missed, _ = metrics.confusion_matrix(y == label, called).ravel()
        precision, recall = metrics.precision_score(y == label, called), metrics.recall_score(y == label, called)
        lift, accuracy = precision / np.mean(y == label), np.mean(called == (y == label))
        assert line[2:-1] == pytest.approx((called.mean(), precision, recall, lift, false_alarms, missed, accuracy))
        assert line.cost == pytest.approx((10 * missed + 2 * false_alarms) / len(y))


def test_the_curves_are_scikit_learns_and_lift_is_a_count():
    X, y = rare("a")
    model = booster("two", algorithm="gentle", n_estimators=40).fit(X, y)
    chances, (curve,) = model.predict_proba(X)[:, 0], charts.gains(model._labelled_rows(X, y), 0)
    series = charts.precision_chart([curve], None).series[0]
    assert series.name == f"a (average precision {metrics.average_precision_score(y == 'a', chances):.3f})"
    precision, recall, _ = metrics.precision_recall_curve(y == "a", chances)
    assert (np.isclose(series.x[1::2, None], recall) & np.isclose(series.y[1::2, None], precision)).any(axis=1).all()
    top = chances >= np.quantile(chances, 0.8)
    assert curve.lift(top.mean()) == pytest.approx(np.mean(y[top] == "a") / np.mean(y == "a"))


@pytest.mark.parametrize("threshold", [0.1, 0.9])
def test_every_view_agrees_with_predict_under_a_threshold(threshold):
    X, y = mixed("two")
    model, plain = booster("two", threshold=threshold).fit(X, y), booster("two").fit(X, y)
    answers, totals = model.predict(X), scores_of(model, X)[:, 0]
    moved = np.flatnonzero(answers != plain.predict(X))
    why = model.why(X, moved[0])
    assert why.answer == answers[moved[0]] and why.probability == model.predict_proba(X)[moved[0]].min()
    for text in str(why), str(model.scorecard()), model.rules().heading:
        stated = float(re.search(r"total is above (\S+),", text)[1])
        np.testing.assert_array_equal(totals > stated, answers == "yes")
    np.testing.assert_array_equal(totals > model.scorecard().cut, answers == "yes")
    margins, hard = model.margins(X, y), model.hardest_rows(X, y, len(y))
    np.testing.assert_array_equal(margins < 0, answers != y)
    assert hard.predicted == answers[hard.rows].tolist() and np.abs(margins).max() <= 1


def test_the_views_of_training_leave_the_threshold_out_and_say_so():
    X, y = mixed("two")
    model = booster("two", threshold=0.1).fit(X, y)
    chart = charts.errors_chart(model._training_rows(X, y, None), model._labelled_rows(X, y))
    np.testing.assert_allclose(chart.series[0].y, chart.series[1].y)
    assert "without the threshold" in chart.y_label and "threshold" in str(model.trace(X, y))


@pytest.mark.parametrize("offset", [-1.5, 0.7])
def test_a_scorecards_formula_includes_the_offset(offset):
    X, y = mixed("two")
    model = booster("two").fit(X, y)
    link, totals = replace(model.model_.link, offset=offset), scores_of(model, X)
    card, expected = scorecard(replace(model.model_, link=link)), link.probabilities(totals)[:, 1]
    between = totals[:, 0] * (totals[:, 0] - card.even) < 0
    found = np.where(between, 0.5, expit(card.temperature * (totals[:, 0] - card.even)))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert f"(total {'-' if offset < 0 else '+'} {abs(card.even):.6g})" in card.conversion
