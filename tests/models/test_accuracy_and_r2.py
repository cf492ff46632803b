import numpy as np
import pandas as pd
import pytest
import synthetic_tables
from sklearn.metrics import accuracy_score, r2_score

from stumpwise import AdaBoostClassifier, AdaBoostRegressor
from stumpwise.tree import predictor


@pytest.mark.parametrize("classes", [2, 4, "labels", "values"])
def test_a_score_is_scikit_learns(classes):
    X, y, w = synthetic_tables.rows(0, classes=classes)
    kind, metric = (AdaBoostRegressor, r2_score) if classes == "values" else (AdaBoostClassifier, accuracy_score)
    model = kind(n_estimators=5).fit(X, y)
    assert model.score(X, y, w) == pytest.approx(metric(y, model.predict(X), sample_weight=w))


@pytest.mark.parametrize(
    "labels",
    [pd.Series([0, 1], dtype=object), np.array([b"a", b"b"]), pd.to_datetime(["2020", "2021"]), pd.Categorical([3, 9])],
    ids=str,
)
def test_any_labels_that_fit_takes_can_be_scored(labels):
    X, y = np.arange(20.0)[:, None], labels.repeat(10)
    model = AdaBoostClassifier().fit(X, y)
    assert model.score(X, y) == next(model.staged_score(X, y)) == 1
    assert model.score(X + 5, y) == 0.75


def test_a_new_class_is_a_mistake_and_labels_of_another_kind_are_refused():
    model = AdaBoostClassifier().fit([[0], [1]], [0, 1])
    assert model.score([[0], [1]], [0, 7]) == 0.5
    with pytest.raises(ValueError, match="labels such as '0'"):
        model.score([[0], [1]], ["0", "1"])


def test_many_classes_are_predicted_a_few_rows_at_a_time(monkeypatch):
    X, y, _ = synthetic_tables.rows(0, 2000, classes=9)
    model, sizes, whole = AdaBoostClassifier().fit(X, y), [], predictor.Predictor.raw_scores
    expected = model.predict_proba(X).argmax(axis=1)
    monkeypatch.setattr(predictor, "_SCORE_CELLS", 9 * 300)
    monkeypatch.setattr(predictor.Predictor, "raw_scores", lambda self, X, n: sizes.append(len(X)) or whole(self, X, n))
    assert (model.predict(np.asfortranarray(X)) == expected).all()
    assert max(sizes) == 300
