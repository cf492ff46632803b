"""An estimator has just the methods that can work on it."""

import matplotlib.pyplot as pyplot
import pytest
import synthetic_tables
from sklearn.naive_bayes import GaussianNB

import stumpwise as sw

TREES = {"n_estimators": 3, "random_state": 0}
ESTIMATORS = {
    "stumps": sw.AdaBoostClassifier(**TREES),
    "own": sw.AdaBoostClassifier(GaussianNB(), **TREES),
    "ovo": sw.AdaBoostClassifier(multi_class="ovo", max_depth=2, **TREES),
    "blend": sw.AdaBoostClassifier(algorithm="logit", additive_share=0.5, **TREES),
    "alone": sw.AdaBoostClassifier(algorithm="logit", additive_share=1, **TREES),
    "searched": sw.AdaBoostClassifierCV(random_state=0),
    "additive": sw.AdditiveClassifier(random_state=0),
    "card": sw.ScorecardClassifier(bad=1, random_state=0),
    "R2": sw.AdaBoostRegressor(**TREES),
    "squared": sw.AdaBoostRegressor(algorithm="squared", **TREES),
    "searched regressor": sw.AdaBoostRegressorCV(random_state=0),
    "additive regressor": sw.AdditiveRegressor(random_state=0),
}
ALONE = ["rules", "scorecard", "importance", "terms", "plot_terms", "plot_steps", "plot_importance"]
WITH_TARGETS = [
    "trace",
    "margins",
    "hardest_rows",
    "plot_rounds",
    "plot_errors",
    "plot_margins",
    "plot_roc",
    "plot_calibration",
]
ABOUT_CLASSES = {"margins", "plot_rounds", "plot_margins", "plot_roc", "plot_calibration"}
STEPS, CURVES, ROUNDS = {"scorecard", "plot_steps"}, {"terms", "plot_terms"}, {"trace", "plot_errors", "plot_rounds"}
ABSENT = {
    "stumps": set(),
    "own": STEPS | CURVES | {"importance", "plot_importance", "contributions", "why"},
    "ovo": STEPS | CURVES,
    "blend": STEPS,
    "alone": STEPS | {"plot_rounds"},
    "additive": STEPS | ROUNDS,
    "card": ROUNDS,
    "R2": STEPS | CURVES | ABOUT_CLASSES,
    "squared": STEPS | ABOUT_CLASSES,
    "searched regressor": STEPS | ABOUT_CLASSES,
    "additive regressor": STEPS | ROUNDS | ABOUT_CLASSES,
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_method_that_is_there_works_and_the_others_say_why_not(name, tmp_path):
    X, y, _ = synthetic_tables.rows(0, classes=3 if name == "ovo" else 2)
    X = X[:, :2].clip(-9, 9)
    X[X != X] = 0
    model = ESTIMATORS[name].fit(X, y)
    calls = dict.fromkeys(ALONE, ()) | dict.fromkeys(WITH_TARGETS, (X, y))
    calls |= {"why": (X,), "contributions": (X, "votes")}
    absent = {method for method in calls if not hasattr(model, method)}
    assert absent == (ABSENT["blend" if len(model) else "alone"] if name == "searched" else ABSENT[name])
    for method in calls.keys() - absent:
        assert getattr(model, method)(*calls[method]) is not None
    pyplot.close("all")
    for method in absent:
        with pytest.raises(ValueError, match=f"has no {method}: .") as refusal:
            getattr(model, method)
        assert "plot_terms" not in str(refusal.value).split(":", 1)[1] or hasattr(model, "plot_terms")
    model.report(tmp_path / "report.html", X, y)
    assert hasattr(model, "save") == hasattr(model, "export") == (name != "own")


def test_before_a_fit_only_the_kind_of_estimator_decides():
    assert not hasattr(sw.AdaBoostRegressor(), "plot_roc") and not hasattr(sw.AdditiveClassifier(), "trace")
    assert hasattr(sw.AdaBoostRegressor(), "scorecard")
