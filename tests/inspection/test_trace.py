import tracemalloc

import numpy as np
import pandas as pd
import pytest
from explained_models import KINDS, booster, kind_name, mixed, scores_of, ten_points
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from stumpwise import load
from stumpwise.inspection import trace


def each(found):
    return list(found.values()) if isinstance(found, dict) else [found]


def test_ten_points_give_the_textbooks_table():
    X, y = ten_points()
    found = booster("two", criterion="error", target_error=0).fit(X, y).trace(X, y)
    assert found.learners == ["1 if x ≤ 2.5", "1 if x ≤ 8.5", "-1 if x ≤ 5.5"]
    assert found.error == pytest.approx([3 / 10, 3 / 14, 2 / 11])
    assert found.alpha == pytest.approx([0.423649, 0.649641, 0.752039], abs=1e-6)
    assert found.z == pytest.approx([0.916515, 0.820652, 0.771389], abs=1e-6)
    assert found.wrong.tolist() == [3, 3, 0] and found.train_error == pytest.approx([0.3, 0.3, 0])
    assert found.edge_bound == pytest.approx(np.exp(-2 * np.cumsum([0.2**2, (4 / 14) ** 2, (7 / 22) ** 2])))
    weights = [[0.1] * 4, [0.0714, 0.0714, 0.1667, 0.0714], [0.0455, 0.1667, 0.1061, 0.0455]]
    np.testing.assert_allclose(found.weights[:3][:, [0, 3, 6, 9]], weights, atol=5e-5)
    assert found.weights[-1][[0, 3, 6, 9]] == pytest.approx([0.1250, 0.1019, 0.0648, 0.1250], abs=5e-5)
    assert list(pd.DataFrame(found.columns()))[:5] == ["round", "learner", "error", "alpha", "z"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("task", "options"), KINDS, ids=kind_name)
def test_the_replay_finds_the_errors_that_training_recorded(task, options, weighted):
    X, y = mixed(task)
    weights = np.random.default_rng(0).integers(0, 4, len(y)) if weighted else None
    model = booster(task, max_depth=2, learning_rate=0.7 if weighted else 1.0, **options).fit(X, y, weights)
    traces = each(model.trace(X, y, weights))
    errors = np.concatenate([found.error for found in traces])
    recorded = model.model_.errors if len(traces) > 1 else model.estimator_errors_[: len(model)]
    np.testing.assert_allclose(np.sort(errors), np.sort(recorded), rtol=1e-8)
    for found in traces:
        assert found.as_trained and len(str(found).split("\n")) > len(found)
        assert [shares.sum() for shares in found.weights] == pytest.approx(np.ones(len(found) + 1))
        assert found.bound is None or (found.train_error <= found.bound).all()
        assert found.edge_bound is None or (found.bound <= found.edge_bound).all()
        assert not weighted or not found.weights[1][weights == 0].any()
    if len(traces) == 1:
        losses = [np.square(p - y) if task == "amount" else p != y for p in model.staged_predict(X)]
        np.testing.assert_allclose(found.train_error, [np.average(loss, 0, weights).mean() for loss in losses])


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"class_weight": {"yes": 3.0}},
        {"estimator": DecisionTreeClassifier(max_depth=2, class_weight={"no": 2, "yes": 1})},
        {"sampling": "balanced"},
        {"subsample": 0.5},
        {"resample": True},
        {"max_weight": 1.5},
        {"max_bins": 8, "max_features": 2},
        {"early_stopping": True, "n_iter_no_change": 3},
        {"early_stopping": True, "algorithm": "logit", "class_weight": "balanced"},
    ],
    ids=str,
)
def test_settings_that_change_the_weights_are_replayed_from_a_saved_model(options, tmp_path):
    X, y = mixed("two")
    model = booster("two", **options).fit(X, y)
    model.save(tmp_path / "model.json")
    found = load(tmp_path / "model.json").trace(X, y)
    np.testing.assert_allclose(found.error, model.estimator_errors_[: len(model)], rtol=1e-8)
    assert len(found.rows) == (216 if "early_stopping" in options else 240)
    assert (found.bound is None) == ("max_weight" in options or "algorithm" in options)
    assert found.bound is None or (found.train_error <= found.bound).all()


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "real", "gentle"])
def test_the_bound_is_the_mean_exponential_loss(algorithm):
    X, y = mixed("two")
    model = booster("two", algorithm=algorithm).fit(X, y)
    losses, found = np.exp(-np.where(y == "yes", 1, -1) * scores_of(model, X)[:, 0]), model.trace(X, y)
    assert found.bound[-1] == pytest.approx(losses.mean())
    np.testing.assert_allclose(found.weights[-1], losses / losses.sum(), atol=1e-12)
    assert (found.edge_bound is not None) == (found.alpha is not None) == (algorithm == "SAMME")


def test_capped_weights_have_their_measured_normaliser():
    X, y = mixed("two")
    model = booster("two", max_weight=1).fit(X, y)
    losses = np.minimum(1, np.exp(-np.where(y == "yes", 1, -1) * scores_of(model, X)[:, 0]))
    assert model.trace(X, y).z.prod() == pytest.approx(losses.mean())


def test_logitboost_weighs_rows_by_their_doubt():
    X, y = mixed("two")
    model = booster("two", algorithm="logit").fit(X, y)
    p = 1 / (1 + np.exp(-2 * scores_of(model, X)[:, 0]))
    right = np.where(y == model.classes_[1], p, 1 - p)
    doubt = np.maximum(right, 1 / 4) * (1 - right)  # p(1 - p), raised where the response is cut at 4
    np.testing.assert_allclose(model.trace(X, y).weights[-1], doubt / doubt.sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("task", "options"),
    [("many", {}), ("many", {"algorithm": "SAMME.R"}), ("two", {"algorithm": "squared"}), ("amount", {})],
    ids=kind_name,
)
def test_no_bound_is_shown_where_none_is_proved(task, options):
    X, y = mixed(task)
    found = booster(task, **options).fit(X, y).trace(X, y)
    assert found.bound is None and found.edge_bound is None and "No bound" in str(found)


class Listening(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight):
        self.heard_, self.inner_ = sample_weight / sample_weight.sum(), GaussianNB().fit(X, y, sample_weight)
        return self

    def predict(self, X):
        return self.inner_.predict(X)


def test_the_weights_are_those_that_each_learner_was_given():
    X, y = mixed("many")
    model = booster("many", estimator=Listening()).fit(X[["a", "noise"]], y)
    found = model.trace(X[["a", "noise"]], y)
    np.testing.assert_allclose(found.weights[:-1], [learner.heard_ for learner in model])
    assert found.learners[0] == "Listening()"


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("two", {"estimator": LogisticRegression(class_weight="balanced")}),
        ("many", {"estimator": GaussianNB(), "algorithm": "SAMME.R"}),
        ("many", {"estimator": KNeighborsClassifier(), "multi_class": "ovo"}),
        ("amount", {"estimator": LinearRegression()}),
    ],
    ids=kind_name,
)
def test_a_learner_of_ones_own_is_replayed(task, options):
    X, y = mixed(task)
    model = booster(task, n_estimators=3, **options).fit(X[["a", "noise"]], y)
    errors = np.concatenate([found.error for found in each(model.trace(X[["a", "noise"]], y))])
    np.testing.assert_allclose(np.sort(errors), np.sort(model.model_.errors))


def test_other_rows_are_noticed_and_keep_a_true_bound():
    model, (X, y) = booster("two").fit(*mixed("two")), mixed("two", seed=1)
    found = model.trace(X, y)
    assert not found.as_trained and "not exactly the rows" in str(found)
    assert found.edge_bound is None and (found.train_error <= found.bound).all()


def test_held_out_rows_are_found_again_without_a_seed():
    X, y = mixed("two")
    found = booster("two", early_stopping=True, random_state=None).fit(X, y).trace(X, y)
    assert found.as_trained and len(found.rows) == 216


def test_rows_given_for_validation_hold_none_out():
    (X, y), (X_val, y_val) = mixed("two"), mixed("two", seed=1)
    found = booster("two", early_stopping=True).fit(X, y, X_val=X_val, y_val=y_val).trace(X, y)
    assert found.as_trained and len(found.rows) == 240


def test_one_vs_one_has_a_trace_for_each_pair_on_its_own_rows():
    X, y = mixed("many")
    found = booster("many", multi_class="ovo").fit(X, y).trace(X, y)
    assert set(y[found["top against low"].rows]) == {"low", "top"}
    with pytest.raises(AttributeError, match=r"trace\['mid against low'\].alpha"):
        _ = found.alpha


def test_a_perfect_learner_one_class_and_a_weightless_class():
    X = np.arange(6.0)[:, None]
    assert booster("two").fit(X, [0, 0, 0, 1, 1, 1]).trace(X, [0, 0, 0, 1, 1, 1]).wrong.tolist() == [0]
    assert booster("two").fit(X, [5] * 6).trace(X, [5] * 6).error.tolist() == [0]
    y, weights = [0, 0, 1, 1, 2, 2], [1, 1, 1, 1, 0, 0]
    assert booster("two").fit(X, y, weights).trace(X, y, weights).rows.tolist() == [0, 1, 2, 3]
    assert booster("two", class_weight={2: 0}).fit(X, y).trace(X, y).rows.tolist() == [0, 1, 2, 3]


def test_labels_that_do_not_fit_the_model_are_refused():
    X, y = mixed("two")
    model = booster("two").fit(X, y)
    with pytest.raises(ValueError, match="'top'|'mid'|'low'"):
        model.trace(X, mixed("many")[1])
    with pytest.raises(ValueError, match="shape"):
        model.trace(X, mixed("labels")[1])


@pytest.mark.parametrize("task", ["two", "amount"])
def test_it_does_not_hold_rounds_times_rows(task, monkeypatch):
    monkeypatch.setattr(trace, "_MEDIAN_CELLS", 50_000)
    X, y = mixed(task, 5000)
    X = X[["a", "noise"]].to_numpy()
    model = booster(task, n_estimators=150, learning_rate=0.01, max_depth=1).fit(X, y)
    tracemalloc.start()
    found = model.trace(X, y)
    total, (_, peak) = sum(shares[0] for shares in found.weights), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(found) == 150 and total > 0 and peak < 150 * 5000 * 8 / 3
    last = np.square(model.predict(X) - y) if task == "amount" else model.predict(X) != y
    assert found.train_error[-1] == pytest.approx(last.mean())


def test_errors_that_were_recorded_on_samples_are_not_claimed_to_match():
    X, y = mixed("two")
    assert booster("two", algorithm="logit", subsample=0.5).fit(X, y).trace(X, y).as_trained is None


@pytest.mark.filterwarnings("ignore:Sample weights have reached")
@pytest.mark.parametrize("seed", range(30))
def test_the_replay_holds_under_random_settings(seed):
    random = np.random.default_rng(seed)
    task, options = KINDS[random.integers(len(KINDS))]
    choices = {"max_depth": [1, 12], "learning_rate": [0.1, 1.0, 5.0], "subsample": [1.0, 0.5]}
    options = options | {name: values[random.integers(len(values))] for name, values in choices.items()}
    (X, y), weights = mixed(task, 90, seed), random.choice([0, 1e-6, 1, 1000], 90)
    model = booster(task, n_estimators=20, early_stopping=seed % 3 == 0, **options).fit(X, y, weights)
    for found in each(model.trace(X, y, weights)):
        assert found.as_trained is not False
        assert found.bound is None or (found.train_error <= found.bound * (1 + 1e-9)).all()
