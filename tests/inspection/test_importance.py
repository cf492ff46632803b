import numpy as np
import pytest
from explained_models import KINDS, booster, kind_name, mixed, scores_of
from sklearn.inspection import permutation_importance
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB

from stumpwise import AdaBoostClassifierCV, AdaBoostRegressorCV, AdditiveClassifier, AdditiveRegressor

CLASSES = [kind for kind in KINDS if kind[0] != "amount"]


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "real", "gentle"])
def test_a_column_gets_the_exponential_loss_that_its_stumps_removed(algorithm):
    X, y = mixed("two")
    model, signs = booster("two", algorithm=algorithm, n_estimators=20).fit(X, y), np.where(y == "yes", 1, -1)
    losses, removed = np.ones(len(y)), np.zeros(4)
    for tree in model.model_.learners:
        edge = np.average(signs, weights=losses)
        smoothed = np.arctanh(edge / (1 + 2 / len(y)))
        constant = {"gentle": edge, "real": smoothed}.get(algorithm, np.arctanh(edge))
        without = (losses * np.exp(-signs * constant)).sum()
        losses = losses * np.exp(-signs * tree.votes(model.model_.schema.encode(X)).values[:, 0])
        removed[tree.nodes["column"][0]] += without - losses.sum()
    np.testing.assert_allclose(model.importance().shares, removed / removed.sum(), atol=1e-5)


def test_under_squared_loss_it_is_the_fall_in_squared_error():
    X, y = mixed("amount")
    model = booster("amount", algorithm="squared", max_depth=1, learning_rate=0.5, n_estimators=20).fit(X, y)
    errors = [y.var(), *(np.square(predicted - y).mean() for predicted in model.staged_predict(X))]
    removed = np.bincount([tree.nodes["column"][0] for tree in model.model_.learners], -np.diff(errors), 4)
    np.testing.assert_allclose(model.importance().shares, removed / removed.sum(), atol=1e-9)


@pytest.mark.parametrize(("task", "algorithm"), [("two", "logit"), ("labels", "real"), ("labels", "gentle")])
def test_the_estimates_are_near_the_loss_removed(task, algorithm):
    X, y = mixed(task, 1000)
    model = booster(task, algorithm=algorithm, n_estimators=30).fit(X, y)
    signs = np.where(y == ("yes" if task == "two" else 1), 1, -1)
    margins = [0 * signs, *(signs * scores for scores in model.staged_decision_function(X))]
    losses = [(np.logaddexp(0, -2 * m) if algorithm == "logit" else np.exp(-m)).mean() for m in margins]
    removed = np.bincount([tree.nodes["column"][0] for tree in model.model_.learners], -np.diff(losses), 4)
    np.testing.assert_allclose(model.importance().shares, removed / removed.sum(), atol=0.05)


@pytest.mark.parametrize(("task", "options"), [kind for kind in KINDS if kind[0] != "labels"], ids=kind_name)
def test_noise_comes_last_under_every_algorithm(task, options):
    found = booster(task, max_depth=2, **options).fit(*mixed(task, 1000)).importance()
    assert found.shares.sum() == pytest.approx(1) and found.ranking[0].name == "a" and found.shares.argmin() == 3


def test_nine_columns_of_noise_get_little():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 10))
    model = booster("two", n_estimators=200).fit(X, X[:, 4] + random.normal(0, 0.7, 2000) > 0)
    assert model.importance().shares[4] > 0.8 > model.feature_importances_[4]
    assert model.importance().selected[0] == 4


def test_columns_are_selected_in_order_and_only_if_they_change_a_vote():
    X, y = mixed("two")
    model = booster("two", n_estimators=30, class_weight={"no": 9}).fit(X, y)
    used = [t.nodes["column"][0] for t in model.model_.learners if np.ptp(t.leaf_votes.values)]
    assert len(used) < 30 and model.importance().selected == list(X.columns[list(dict.fromkeys(used))])
    assert not booster("two").fit(np.ones((3, 1)), [0, 0, 1]).importance().shares.any()


@pytest.mark.parametrize("share", [0, 1])
def test_the_noise_in_a_rare_class_counts_little(share):
    random = np.random.default_rng(3)
    X = np.column_stack([random.normal(size=30_000), random.integers(60, size=(30_000, 3))])
    y = random.poisson(0.15 * np.exp(0.25 * X[:, 0])).clip(max=3)
    assert np.bincount(y)[3] < 30
    assert AdaBoostClassifierCV(additive_share=share, random_state=0).fit(X, y).importance().shares[0] > 0.85


def test_splits_that_the_ridge_silences_count_little():
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 3))
    y = random.random(len(X)) < 0.003 * np.exp(X[:, 0])
    assert AdaBoostClassifierCV(additive_share=0.3, random_state=0).fit(X, y).importance().shares[0] > 0.7


def test_logitboost_is_credited_with_the_log_loss_that_it_removed_where_classes_are_uneven():
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 3))
    y = np.where(random.random(len(X)) < 0.002 * np.exp(X[:, 1]), 2, X[:, 0] + random.normal(0, 3, len(X)) > 0)
    model = booster("many", algorithm="logit", n_estimators=60, learning_rate=0.3).fit(X, y)
    assert model.importance().shares[0] > 0.8 and model.importance().shares[1] > 2 * model.importance().shares[2]


def test_a_term_gets_the_loss_that_it_removes():
    X = np.random.default_rng(0).integers(2, size=(20_000, 2))
    shares = AdditiveRegressor(random_state=0).fit(X, X @ [3, 1]).importance().shares
    np.testing.assert_allclose(shares, [0.9, 0.1], atol=0.01)
    # Both move the log odds by as much, but only the first takes its few rows to where mistakes are made.
    X = np.random.default_rng(0).random((100_000, 2)) < 0.1
    y = np.random.default_rng(1).logistic(size=len(X)) < X @ [3, -3] - 3

    def saved(j):
        return log_loss(y, np.full(len(y), y.mean())) - log_loss(
            y, np.where(X[:, j], *(y[X[:, j] == v].mean() for v in (1, 0)))
        )

    shares = AdditiveClassifier(random_state=0).fit(X, y).importance().shares
    assert shares[0] == pytest.approx(saved(0) / (saved(0) + saved(1)), abs=0.03)


@pytest.mark.parametrize(
    ("name", "kind"), [("hpc_jobs", "classes"), ("credit_data", "classes"), ("deliveries", "amount")]
)
def test_a_searched_model_broadly_agrees_with_permutation_on_held_out_rows(table, name, kind):
    X, y = table(f"{name}.csv.gz")
    X["serial"], held = np.random.default_rng(0).permutation(len(X)), np.arange(len(X)) % 3 == 0
    search, scoring = (AdaBoostRegressorCV, "r2") if kind == "amount" else (AdaBoostClassifierCV, "neg_log_loss")
    model = search(random_state=0).fit(X[~held], y[~held])
    found = permutation_importance(model, X[held], y[held], scoring=scoring, n_repeats=2, random_state=0)
    theirs, ours = found.importances_mean.clip(0), model.importance().shares
    assert np.abs(ours - theirs / theirs.sum()).sum() / 2 < 0.2 and ours[-1] < 0.05


def test_margins_are_schapires():
    X, y = mixed("two")
    model = booster("two").fit(X, y)
    expected = np.where(y == "yes", 1, -1) * scores_of(model, X)[:, 0] / (model.estimator_weights_.sum() / 2)
    np.testing.assert_allclose(model.margins(X, y), expected)
    X, y = mixed("many")
    model = booster("many").fit(X, y)
    votes, own = scores_of(model, X) / model.estimator_weights_.sum(), y[:, None] == model.classes_
    np.testing.assert_allclose(model.margins(X, y), votes[own] - np.where(own, 0, votes).max(axis=1), atol=1e-14)


@pytest.mark.parametrize(
    ("task", "options"),
    [*CLASSES, ("two", {"estimator": GaussianNB()}), ("many", {"estimator": GaussianNB(), "algorithm": "SAMME.R"})],
    ids=kind_name,
)
def test_a_margin_is_negative_just_where_the_model_is_wrong(task, options):
    X, y = mixed(task)
    X = X[["a", "noise"]]
    model = booster(task, **options).fit(X, y)
    margins, right = model.margins(X, y), model.predict(X) == y
    assert (margins[right] >= 0).all() and (margins[~right] <= 0).all() and (np.abs(margins) < 1).any()
    hard = model.hardest_rows(X, y, 5)
    assert hard.values.tolist() == np.sort(margins.reshape(len(y), -1).min(axis=1))[:5].tolist()
    assert all(actual != predicted for actual, predicted in zip(hard.actual, hard.predicted, strict=True))


def test_regression_has_hardest_rows_but_no_margins():
    X, y = mixed("amount")
    model = booster("amount").fit(X, y)
    assert model.hardest_rows(X, y, 999).rows.tolist() == np.argsort(-np.abs(model.predict(X) - y)).tolist()
    with pytest.raises(ValueError, match="residuals"):
        model.margins(X, y)


def test_flipped_labels_in_spambase_come_to_the_top(table):
    X, y = table("spambase.csv.gz")
    flipped = np.random.default_rng(0).permutation(len(y)) < len(y) // 20
    y = (y == "spam").to_numpy() ^ flipped
    hard = booster("two", n_estimators=200).fit(X, y).hardest_rows(X, y, 100)
    assert flipped[hard.rows].mean() > 0.8


def test_a_perfect_stump_has_all_the_importance_when_classes_are_uneven():
    X = np.random.default_rng(0).normal(size=(400, 2))
    np.testing.assert_array_equal(booster("two").fit(X, X[:, 1] > 1.3).importance().shares, [0, 1])
