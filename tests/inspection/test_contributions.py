from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from explained_models import SUMS, booster, kind_name, mixed, scores_of
from scipy.sparse import csr_array
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import make_problem
from stumpwise.boosting.train import train
from stumpwise.inspection.contributions import contributions
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor


def expected_vote(tree, row, known, n_scores, index=0):
    """Follow the row where its column is known, and otherwise both ways, by training rows."""
    node = tree.nodes[index]
    if node["column"] < 0:
        leaf, vote = tree.leaves.tolist().index(index), np.zeros(n_scores)
        values = tree.leaf_votes.values[leaf]
        vote[node["output"] : node["output"] + len(values)] = values
        return vote
    children, value = [node["left"], node["left"] + 1], row[node["column"]]
    if node["column"] not in known:
        votes = [expected_vote(tree, row, known, n_scores, child) for child in children]
        return np.average(votes, axis=0, weights=tree.nodes["rows"][children])
    if np.isnan(value):
        left = node["missing_left"]
    elif node["category_set"] >= 0:
        left = np.unpackbits(tree.sets[node["category_set"]], bitorder="little")[int(value)]
    else:
        left = value <= node["threshold"]
    return expected_vote(tree, row, known, n_scores, children[0 if left else 1])


def brute_force(model, row):
    """Shapley's definition, over every subset of the columns."""
    n, base = len(row), model.link.base
    worth = {
        frozenset(known): base + sum(expected_vote(tree, row, known, len(base)) for tree in model.learners)
        for size in range(n + 1)
        for known in combinations(range(n), size)
    }
    shares = [
        sum((worth[known | {j}] - worth[known]) / (n * comb(n - 1, len(known))) for known in worth if j not in known)
        for j in range(n)
    ]
    return np.array([*shares, worth[frozenset()]])


@pytest.mark.parametrize("depth", [1, 2, 7])
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("two", {}),
        ("many", {}),
        ("many", {"algorithm": "logit"}),
        ("many", {"multi_class": "ovo"}),
        ("labels", {"algorithm": "real"}),
        ("amount", {"algorithm": "squared", "subsample": 0.7}),
    ],
    ids=kind_name,
)
def test_they_are_shapleys_values(task, options, depth):
    X, y = mixed(task)
    model, new = booster(task, max_depth=depth, n_estimators=3, **options).fit(X, y), mixed(task, 4, seed=1)[0]
    new.loc[0, "colour"], new.loc[1, ["a", "b"]] = "unseen", np.nan
    expected = [brute_force(model.model_, row) for row in model.model_.schema.encode(new)]
    np.testing.assert_allclose(np.atleast_3d(model.contributions(new, to="votes")), expected, atol=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_trees_of_any_shapes_mix_and_a_side_may_have_no_rows(seed):
    X, y = mixed("many", seed=seed)
    shapes = [{"max_depth": 1}, {"max_depth": 9, "max_leaf_nodes": 12}, {"max_depth": 3}]
    models = [booster("many", n_estimators=2, **options).fit(X, y).model_ for options in shapes]
    forest = Forest.join([tree for model in models for tree in model.learners])
    left_leaves = [start + k for start, tree in zip(forest.starts, forest, strict=False) for k in tree.leaves if k % 2]
    forest.nodes["rows"][np.random.default_rng(seed).permutation(left_leaves)[:8]] = 0
    model, rows = replace(models[0], learners=forest), models[0].schema.encode(X[:5])
    np.testing.assert_allclose(
        contributions(model, rows, "votes"), [brute_force(model, row) for row in rows], atol=1e-11
    )


def test_long_paths_over_many_columns_are_exact_too():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 8))
    model = booster("amount", algorithm="squared", max_depth=30, n_estimators=1).fit(X, random.normal(size=300))
    np.testing.assert_allclose(model.contributions(X[:1])[0], brute_force(model.model_, X[0])[:, 0], atol=1e-12)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(("task", "options"), SUMS, ids=kind_name)
def test_they_add_up_to_the_decision(task, options, depth):
    X, y = mixed(task, 300)
    model = booster(task, max_depth=depth, **options).fit(X, y)
    values, decision = model.contributions(X), model.predict(X) if task == "amount" else model.decision_function(X)
    assert values.shape == (300, 5, *decision.shape[1:])
    np.testing.assert_allclose(values.sum(axis=1), decision, atol=1e-11)


@pytest.mark.parametrize(("task", "options"), [kind for kind in SUMS if kind[0] != "amount"], ids=kind_name)
def test_log_odds_add_up_to_the_probabilities(task, options):
    X, y = mixed(task)
    model = booster(task, max_depth=2, **options).fit(X, y)
    totals, expected = model.contributions(X, "log_odds").sum(axis=1), model.predict_proba(X)
    found = softmax(totals, axis=1) if task == "many" else expit(totals)
    np.testing.assert_allclose(found, expected[:, 1] if task == "two" else expected, atol=1e-12)


@pytest.mark.parametrize("offset", [-1.5, 0.7])
def test_an_offset_goes_to_the_base_value(offset):
    X, y = mixed("two")
    plain = booster("two").fit(X, y).model_
    model, rows = replace(plain, link=replace(plain.link, offset=offset)), plain.schema.encode(X)
    values = contributions(model, rows, "log_odds")
    expected = model.link.probabilities(Predictor(model).raw_scores(rows))[:, 1]
    np.testing.assert_allclose(values.sum(axis=1), logit(expected), atol=1e-11)
    np.testing.assert_array_equal(values[:, :-1], contributions(plain, rows, "log_odds")[:, :-1])


def test_log_odds_are_refused_where_there_are_none():
    with pytest.raises(ValueError, match="regressor has no log odds"):
        booster("amount", algorithm="squared").fit(*mixed("amount")).contributions(mixed("amount")[0], "log_odds")
    with pytest.raises(ValueError, match="one-vs-one"):
        booster("many", multi_class="ovo").fit(*mixed("many")).contributions(mixed("many")[0], "log_odds")


def test_the_manuals_shap_recipe_ends_at_the_models_log_odds():
    shap = pytest.importorskip("shap")
    from matplotlib import pyplot

    X, y = mixed("two")
    model = booster("two", n_estimators=50).fit(X, y)
    values = model.contributions(X, to="log_odds")
    explanation = shap.Explanation(values[:, :-1], values[:, -1], X.to_numpy(), feature_names=list(X))
    axes = shap.plots.waterfall(explanation[0], show=False)
    labels = [label.get_text() for own in axes.figure.axes for label in own.get_xticklabels()]
    total = f"{abs(logit(model.predict_proba(X)[0, 1])):.3f}".rstrip("0")
    assert any(total in label for label in labels)
    pyplot.close("all")


def test_a_stumps_contributions_average_zero_on_its_training_rows():
    X, y = mixed("two")
    np.testing.assert_allclose(booster("two").fit(X, y).contributions(X)[:, :-1].mean(axis=0), 0, atol=1e-13)


def test_sparse_rows_single_precision_and_threads_change_nothing():
    random = np.random.default_rng(0)
    X = (random.normal(size=(9000, 6)) * (random.random((9000, 6)) < 0.4)).astype(np.float32)
    model = booster("two", max_depth=4, n_estimators=50, n_jobs=1).fit(X, X[:, 0] + X[:, 1] * X[:, 2] > X[::-1, 0])
    expected = model.contributions(X.astype(float))
    model.set_params(n_jobs=2)
    for form in X, np.asfortranarray(X), csr_array(X):
        np.testing.assert_array_equal(model.contributions(form), expected)


def test_words_add_up_to_their_column():
    X = pd.DataFrame({"message": ["free cash", "free prize", "see you", "see me", "cash you", "me prize"], "n": 1.0})
    settings = Settings(n_estimators=5)
    model = train(settings, make_problem(Settings(text_features=["message"]), X, [1, 1, 0, 0, 1, 0]))
    rows, each = model.schema.encode(X), np.arange(model.schema.n_features)
    whole, apart = contributions(model, rows), contributions(model, rows, players=each)
    assert whole.shape == (6, 3) and whole[:, 0].any()
    np.testing.assert_allclose(whole[:, 0], apart[:, 2:-1].sum(axis=1), atol=1e-14)


def test_a_model_without_splits_has_only_a_base_value():
    model = booster("two").fit(np.ones((5, 2)), [0, 0, 0, 1, 1])
    assert model.contributions(np.ones((1, 2))).tolist() == [[0, 0, model.decision_function(np.ones((1, 2)))[0]]]
    assert not booster("two").fit(np.eye(2), [7, 7]).contributions(np.eye(2)).any()


def test_a_median_is_refused_and_its_mean_is_offered():
    X, y = mixed("amount")
    model = booster("amount").fit(X, y)
    with pytest.raises(ValueError, match="median.*to='votes'"):
        model.contributions(X)
    mean = np.average([tree.predict(X) for tree in model], axis=0, weights=model.model_.weights)
    np.testing.assert_allclose(model.contributions(X, to="votes").sum(axis=1), mean)
    assert "median" in str(model.why(X)) and model.why(X).accounts[0].total == pytest.approx(mean[0])


def test_other_models_that_are_not_sums_of_trees_are_refused():
    X, y = mixed("many")
    with pytest.raises(ValueError, match="one-vs-one.*to='votes'"):
        booster("many", multi_class="ovo").fit(X, y).contributions(X)
    with pytest.raises(ValueError, match="LogisticRegression.*permutation_importance"):
        booster("many", estimator=LogisticRegression()).fit(X[["a"]], y).contributions(X[["a"]])


@pytest.mark.parametrize("options", [{}, {"multi_class": "ovr"}, {"multi_class": "ovo"}], ids=kind_name)
def test_why_explains_the_lead_over_the_runner_up(options):
    X, y = mixed("many")
    model = booster("many", max_depth=2, **options).fit(X, y)
    for row in range(10):
        found = model.why(X, row)
        [account] = found.accounts
        assert found.answer == model.predict(X)[row] and account.subject.startswith(f"for {found.answer} over")
        assert account.average + sum(reason.points for reason in account.reasons) == pytest.approx(account.total)
        assert account.total >= -1e-12 or options.get("multi_class") == "ovo"


def test_why_names_the_rows_values():
    X, y = mixed("two")
    model = booster("two").fit(X, y)
    [account] = model.why(X, 3).accounts
    assert account.total == pytest.approx(scores_of(model, X)[3, 0])
    assert {reason.name: reason.value for reason in account.reasons}["colour"] == X.colour[3]
    with pytest.raises(ValueError, match="240 rows"):
        model.why(X, 240)


def test_the_shap_package_agrees_and_plots_them():
    shap = pytest.importorskip("shap")
    from matplotlib import pyplot
    from sklearn.tree import DecisionTreeRegressor

    random = np.random.default_rng(0)
    X = random.normal(size=(200, 5)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + X[:, 3] ** 2
    values = booster("amount", algorithm="squared", n_estimators=1, max_depth=4, min_samples_leaf=8).fit(X, y)
    values = values.contributions(X)
    theirs = shap.TreeExplainer(DecisionTreeRegressor(max_depth=4, min_samples_leaf=8).fit(X, y)).shap_values(X)
    np.testing.assert_allclose(values[:, :-1], theirs, atol=1e-6)
    shap.plots.waterfall(shap.Explanation(values[:, :-1], values[:, -1], X)[0], show=False)
    pyplot.close("all")
